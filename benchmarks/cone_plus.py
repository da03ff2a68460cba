"""Runs an ablation or a measurement of cone-plus, and prints JSON lines: `cone_plus.py EXPERIMENT PATH`.

If PATH is a model directory:  components, speed
If PATH is a dataset:          no-text, shuffled, unseen, update

Exits 1 if a target is missed.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from graphs import convert_to_labels, write_rows
from timing import run_kgc

import kg_complete
from cone_jax.plus.ensemble_fitting import fit_ensemble
from cone_jax.plus.family import build_scorer, parse_config
from kg_core.data.arrays import Mask
from kg_core.data.graph import SPLITS, Graph
from kg_core.data.vocabulary import Vocabulary

type JsonLines = Iterator[dict[str, Any]]

UNSEEN_ENTITY_FRACTION = 0.1
NEW_TRIPLE_FRACTION = 0.05
MIN_QUERIES_PER_SECOND = 1000
SPEED_RUN_COUNT = 4


def list_test_queries(graph: Graph) -> list[tuple[str, str, str]]:
    triples = convert_to_labels(graph, graph.test)
    tail_queries = {(head, relation, "") for head, relation, _ in triples}
    head_queries = {("", relation, tail) for _, relation, tail in triples}
    return sorted(tail_queries | head_queries)


def ablate_components(model_directory: str) -> JsonLines:
    """Removes each component in turn and refits the ensemble.

    No component is retrained, so the path ranker is still the one that was trained on the dual encoder's scores.
    """
    model = kg_complete.load(model_directory)
    config = parse_config(model.settings)
    for component_name in config.components:
        ablated_config = config.select_components(set(config.components) - {component_name})
        ensemble = fit_ensemble(ablated_config, model.weights, model.graph, may_prune=False).ensemble
        ablated = replace(model, scorer=build_scorer(ablated_config), weights=model.weights | {"ensemble": ensemble})
        yield {"without": component_name, "mrr": ablated.evaluate()["mrr"]}


def measure_query_rate(model_directory: str) -> JsonLines:
    """Yields the queries per second of each run. The first includes compilation, so it has no target."""
    model = kg_complete.load(model_directory)
    queries = list_test_queries(model.graph)
    for run_index in range(SPEED_RUN_COUNT):
        start_time = time.monotonic()
        rate = len(list(model.predict_many(queries))) / (time.monotonic() - start_time)
        yield {"run": run_index, "queries_per_second": rate, "missed": run_index > 0 and rate < MIN_QUERIES_PER_SECOND}


def _train_with_entities(graph: Graph, entities: Vocabulary) -> JsonLines:
    model = kg_complete.train(replace(graph, entities=entities))
    yield {"mrr": _get_test_mrr(model), "seconds": model.report["seconds"]}


def _get_test_mrr(model: kg_complete.Model) -> float:
    test_metrics = model.report["test"]
    if test_metrics is None:
        sys.exit("This experiment needs a dataset with a test split.")
    return test_metrics["mrr"]


def train_without_text(data: str) -> JsonLines:
    graph = kg_complete.read_graph(data)
    empty_texts = [""] * len(graph.entities)
    return _train_with_entities(graph, replace(graph.entities, names=empty_texts, descriptions=empty_texts))


def train_with_shuffled_descriptions(data: str) -> JsonLines:
    """Each entity keeps its name, and gets the description of another."""
    graph = kg_complete.read_graph(data)
    permutation = np.random.default_rng(0).permutation(len(graph.entities)).tolist()
    descriptions = [graph.entities.descriptions[index] for index in permutation]
    return _train_with_entities(graph, replace(graph.entities, descriptions=descriptions))


def _select_texts(texts: Sequence[str], is_selected: Mask) -> list[str]:
    return [texts[index] for index in np.flatnonzero(is_selected).tolist()]


def evaluate_unseen_entities(data: str) -> JsonLines:
    """Trains without some entities, adds them with `extend`, and ranks their test triples."""
    graph = kg_complete.read_graph(data)
    entities = graph.entities
    is_seen = np.random.default_rng(0).random(len(entities)) >= UNSEEN_ENTITY_FRACTION
    new_ids = (np.cumsum(is_seen) - 1).astype(np.int32)
    seen_triples = {}
    unseen_triples = {}
    for split in SPLITS:
        triples = getattr(graph, split)
        has_seen_entities = is_seen[triples[:, 0]] & is_seen[triples[:, 2]]
        unseen_triples[split] = convert_to_labels(graph, triples[~has_seen_entities])
        seen_triples[split] = triples[has_seen_entities]
        seen_triples[split][:, [0, 2]] = new_ids[seen_triples[split][:, [0, 2]]]
    columns = (entities.labels, entities.names, entities.descriptions)
    seen_entities = Vocabulary("entity", *(_select_texts(column, is_seen) for column in columns))
    model = kg_complete.train(Graph(seen_entities, graph.relations, *seen_triples.values()))
    yield {"entities": "seen", "mrr": _get_test_mrr(model)}

    unseen_labels = _select_texts(entities.labels, ~is_seen)
    unseen_names = dict(zip(unseen_labels, _select_texts(entities.names, ~is_seen), strict=True))
    unseen_descriptions = dict(zip(unseen_labels, _select_texts(entities.descriptions, ~is_seen), strict=True))
    for input_name, new_triples, names, descriptions in (
        ("text", None, unseen_names, unseen_descriptions),
        ("links", unseen_triples["train"], dict.fromkeys(unseen_labels, ""), None),
        ("both", unseen_triples["train"], unseen_names, unseen_descriptions),
    ):
        extended = kg_complete.extend(model, new_triples, names=names, descriptions=descriptions)
        # Ranking filters the new entities' other triples, whether or not the model received them.
        entity_ids = extended.graph.entities.ids
        relation_ids = extended.graph.relations.ids
        filter_triples = [
            (entity_ids[head], relation_ids[relation], entity_ids[tail])
            for head, relation, tail in unseen_triples["train"] + unseen_triples["valid"]
        ]
        valid = np.vstack([extended.graph.valid, filter_triples], dtype=np.int32)
        metrics = replace(extended, graph=replace(extended.graph, valid=valid)).evaluate(unseen_triples["test"])
        yield {"entities": "unseen", "given": input_name, "mrr": metrics["mrr"], "queries": metrics["queries"]}


def measure_update(data: str, model_name: str = "cone-plus") -> JsonLines:
    """Times the whole `kgc update` command, for comparison with `kgc train` on all the data."""
    graph = kg_complete.read_graph(data)
    is_new = np.random.default_rng(0).random(len(graph.train)) < NEW_TRIPLE_FRACTION
    with tempfile.TemporaryDirectory() as temporary_directory:
        model_directory = Path(temporary_directory, "model")
        old_graph = replace(graph, train=graph.train[~is_new])
        # After a refit, the update would report the stored metrics.
        model = kg_complete.train(old_graph, model_name, out=model_directory, refit=False)
        triples_file = write_rows(Path(temporary_directory, "new.tsv"), convert_to_labels(graph, graph.train[is_new]))
        output_directory = Path(temporary_directory, "updated")
        process = run_kgc("update", model_directory, triples_file, "--out", output_directory, "--json")
        updated_mrr = json.loads(process.stdout)["test"]["mrr"]
        yield {"before": _get_test_mrr(model), "after": updated_mrr, "seconds": process.seconds}


EXPERIMENTS: dict[str, Callable[..., JsonLines]] = {
    "components": ablate_components,
    "speed": measure_query_rate,
    "no-text": train_without_text,
    "shuffled": train_with_shuffled_descriptions,
    "unseen": evaluate_unseen_entities,
    "update": measure_update,
}


def main() -> int:
    if len(sys.argv) < 3 or sys.argv[1] not in EXPERIMENTS:
        print(__doc__, file=sys.stderr)
        return 2
    status = 0
    for result in EXPERIMENTS[sys.argv[1]](*sys.argv[2:]):
        print(json.dumps(result), flush=True)
        if result.get("missed"):
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
