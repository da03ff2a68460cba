"""The CoNE paper's results that need no training: dataset sizes, parameter counts and neighbor counts."""

import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from cone_jax.config import TEXT_MODELS, build_config
from cone_jax.initialization import add_encoder_weights, init_decoder_weights
from cone_jax.neighbors import build_neighbor_table, count_neighbors
from kg_core.config import Overrides
from kg_core.data.graph import SPLITS, Graph
from kg_core.data.statistics import compute_graph_counts
from kg_core.text.mentions import find_mention_pairs

type CountsBySource = Mapping[str, NDArray[np.intp]]
"""A count per entity, for each row of Figure 5."""

# The paper's d, K and word vocabulary size.
_DIM = 100
_MAX_NEIGHBOR_COUNT = 20
_WORD_COUNT = 76_758
_SPARSE_NEIGHBOR_COUNT = 5
_BAR_WIDTH = 0.4


def compute_dataset_sizes(graph: Graph) -> dict[str, int]:
    """Returns the columns of Table 3."""
    counts = compute_graph_counts(graph)
    split_sizes = {split: len(getattr(graph, split)) for split in SPLITS}
    return {"relations": counts["relations"], "entities": counts["entities"], **split_sizes}


def _count_elements(*trees: Any) -> int:
    return sum(map(np.size, jax.tree.leaves(trees)))


def _apply_parameter_formula(encoder_name: str, entity_count: int, relation_count: int) -> int:
    """Returns the parameter count by Table 9's formula for a text model's name, `gcn` or `gmn`."""
    entity_table_size = _DIM * entity_count
    neighbor_table_size = _MAX_NEIGHBOR_COUNT * entity_count
    word_input_size = _DIM * _WORD_COUNT + neighbor_table_size
    lstm_gate_size = 2 * _DIM**2 + _DIM
    encoder_sizes = {
        "dkrl": word_input_size + 3 * _DIM**2 + 2 * _DIM,
        "jointly-cbow": word_input_size + entity_table_size,
        "jointly-lstm": word_input_size + entity_table_size + 4 * lstm_gate_size,
        "jointly-att-lstm": word_input_size + entity_table_size + 5 * lstm_gate_size,
        "gcn": entity_table_size + entity_count**2 + _DIM**2 + _DIM,
        "gmn": entity_table_size + neighbor_table_size + 3 * _DIM**2 + 3 * _DIM,
    }
    return entity_table_size + _DIM * relation_count + encoder_sizes[encoder_name]


def count_parameters(graph: Graph, model_name: str, overrides: Overrides) -> dict[str, int]:
    """Returns the columns of Table 9: the sizes of an initialized model's arrays, and the paper's formula.

    As in the paper, the table of neighbor or word ids counts as parameters.
    """
    overrides = {**overrides, "dim": _DIM, "neighbors": _MAX_NEIGHBOR_COUNT}
    if model_name == "cone-transe" and "encoder" not in overrides:
        overrides["attention"] = "paper"
    config = build_config(model_name, overrides, len(graph.entities), len(graph.relations), len(graph.train))
    neighbors, word_vocabulary = build_neighbor_table(config, graph)
    weights = add_encoder_weights(config, init_decoder_weights(config), neighbors, graph.train, word_vocabulary)
    tables = weights["tables"]
    dense_params = weights["dense_params"]
    total_count = _count_elements(tables, dense_params, weights["neighbors"])
    counts_by_group = {
        "decoder": _count_elements(tables["entity"], dense_params["decoder"]),
        "extra info": _count_elements(tables["neighbor"], weights["neighbors"]),
        "encoder": _count_elements(dense_params.get("encoder")),
    }
    encoder_name = model_name if model_name in TEXT_MODELS else str(config.encoder)
    return counts_by_group | {
        "gates and biases": total_count - sum(counts_by_group.values()),
        "total": total_count,
        "by the formula": _apply_parameter_formula(encoder_name, len(graph.entities), len(graph.relations)),
    }


@lru_cache(maxsize=1)
def count_neighbors_by_source(graph: Graph) -> CountsBySource:
    """Returns each entity's number of description words, and of neighbors from triples, from mentions and from both."""
    entity_count = len(graph.entities)
    local_pairs = graph.train[:, [0, 2]]
    mention_pairs = find_mention_pairs(graph.entities)
    composite_counts = count_neighbors(np.concatenate([local_pairs, mention_pairs]), entity_count)
    return {
        "Description": np.array([len(re.findall(r"\w+", text)) for text in graph.entities.descriptions]),
        "Local": count_neighbors(local_pairs, entity_count),
        "Semantic": count_neighbors(mention_pairs, entity_count),
        "Composite": np.minimum(composite_counts, _MAX_NEIGHBOR_COUNT),
    }


def summarize_counts(counts: NDArray[np.intp]) -> dict[str, float]:
    """Returns the columns of Figure 5's table."""
    return {
        "mean": float(counts.mean()),
        "deviation": float(counts.std()),
        "share with 20": float(np.mean(counts >= _MAX_NEIGHBOR_COUNT)),
        "share with 5 or fewer": float(np.mean(counts <= _SPARSE_NEIGHBOR_COUNT)),
    }


def plot_neighbor_counts(counts_by_source: CountsBySource, path: Path) -> None:
    """Saves Figure 5 as an image at `path`."""
    from kg_complete.experiments.plots import create_figure  # Matplotlib is slow to import.

    sources = list(counts_by_source)
    summaries = list(map(summarize_counts, counts_by_source.values()))
    with create_figure(path, "Words and neighbors per entity", 3) as (distribution_axes, moment_axes, sparsity_axes):
        for source, counts in counts_by_source.items():
            if source != "Description":
                distribution_axes.plot(np.sort(counts)[::-1], label=source)
        distribution_axes.axhline(_MAX_NEIGHBOR_COUNT, color="gray", ls=":")
        distribution_axes.set(xlabel="Entities, by descending neighbor count", ylabel="Neighbors", yscale="log")
        distribution_axes.legend()

        positions = np.arange(len(sources))
        for offset, key in ((-_BAR_WIDTH / 2, "mean"), (_BAR_WIDTH / 2, "deviation")):
            moment_axes.bar(positions + offset, [summary[key] for summary in summaries], _BAR_WIDTH, label=key)
        moment_axes.set_xticks(positions, sources)
        moment_axes.legend()

        sparsity_axes.bar(sources, [100 * summary["share with 5 or fewer"] for summary in summaries])
        sparsity_axes.set(ylabel=f"Entities with {_SPARSE_NEIGHBOR_COUNT} or fewer, %")
