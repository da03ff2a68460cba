"""Times every feature, as a whole command and as a Python call: `features.py DATA [MODEL_DIRECTORY]`.

Without a directory, it first trains the default model. Most features have no peer, so each is compared with a
roofline bound: the time that this machine needs for its matrix products or its memory reads. Exits 1 if a startup
target is missed.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from graphs import convert_to_labels, write_rows
from timing import Measurement, report_measurements, resolve_data_argument, run_kgc, run_python

import kg_complete
from cone_jax.config import MODEL_NAMES, TEXT_MODELS, build_config
from cone_jax.initialization import add_encoder_weights, init_decoder_weights
from cone_jax.neighbors import build_neighbor_table
from cone_jax.trainer import ConeTrainer, build_sampler
from kg_complete.model import Model
from kg_core.data.graph import Graph
from kg_core.options import DEFAULT_TEXT_ENCODER
from kg_core.text.encoder import build_entity_texts, has_text, run_encoder, tokenize_texts
from kg_core.text.encoder_files import find_text_encoder

SAMPLE_SIZE = 1024
SINGLE_QUERY = "one query"
_MATRIX_SIZE = 2048
_MULTIPLY_ADDS_PER_TOKEN = 6 * 12 * 384**2
"""In the six layers of the default text encoder."""


class Roofline(NamedTuple):
    multiply_adds_per_second: float
    bytes_per_second: float


class Feature(NamedTuple):
    name: str
    min_seconds: float
    """The roofline bound."""
    python_call: Callable[[], Any]
    command: tuple[object, ...] = ()
    """The arguments of `kgc`, if the feature has a command."""
    python_repeat_count: int = 1
    command_repeat_count: int = 1


class FeatureTimes(NamedTuple):
    """Measured with a warm compilation cache."""

    python_seconds: float
    command_seconds: float | None


def measure_seconds(function: Callable[[], Any], repeat_count: int = 1) -> float:
    """Returns the median duration of `repeat_count` calls, after a warm-up call that compiles."""
    durations = []
    for _ in range(1 + repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations[1:])


def measure_roofline() -> Roofline:
    square_matrix = jnp.ones((_MATRIX_SIZE, _MATRIX_SIZE))
    tall_matrix = jnp.ones((16 * _MATRIX_SIZE, _MATRIX_SIZE))
    matmul_seconds = measure_seconds(lambda: (square_matrix @ square_matrix).block_until_ready(), 9)
    read_seconds = measure_seconds(lambda: (tall_matrix @ square_matrix[0]).block_until_ready(), 9)
    return Roofline(_MATRIX_SIZE**3 / matmul_seconds, tall_matrix.nbytes / read_seconds)


def iter_text_features(graph: Graph, roofline: Roofline) -> Iterator[Feature]:
    """Yields text encoding, if the graph has text. It bypasses the vector cache, and includes loading the encoder."""
    if has_text(graph.entities):
        texts = build_entity_texts(graph.entities)[:SAMPLE_SIZE]
        encoder = find_text_encoder(DEFAULT_TEXT_ENCODER)
        token_count = sum(map(len, tokenize_texts(texts, encoder.tokenizer_file)))
        min_seconds = token_count * _MULTIPLY_ADDS_PER_TOKEN / roofline.multiply_adds_per_second
        yield Feature(f"encode {len(texts):,} texts", min_seconds, partial(run_encoder, texts, encoder))


def build_training_call(trainer: ConeTrainer) -> Callable[[], None]:
    """Returns a function that makes one `run_steps` call. It keeps the new state, because the old one is donated."""
    state = trainer.init_state()

    def run_steps() -> None:
        nonlocal state
        state, _ = trainer.run_steps(state, 0, trainer.max_steps_per_call, 2 * trainer.max_steps_per_call)

    return run_steps


def iter_training_features(graph: Graph, roofline: Roofline) -> Iterator[Feature]:
    """Yields each model's train steps. Their bound counts only the three matrix products of queries and negatives."""
    for model_name in MODEL_NAMES:
        if model_name in TEXT_MODELS and not has_text(graph.entities):
            continue
        config = build_config(model_name, {}, len(graph.entities), len(graph.relations), len(graph.train))
        weights = init_decoder_weights(config)
        neighbors = None
        if config.encoder:
            neighbors, word_vocabulary = build_neighbor_table(config, graph)
            weights = add_encoder_weights(config, weights, neighbors, graph.train, word_vocabulary)
            if model_name == "cone-rotate":
                min_seconds = neighbors.ids.nbytes / roofline.bytes_per_second
                yield Feature("neighbors", min_seconds, partial(build_neighbor_table, config, graph))
        sampler = build_sampler(config, graph.train)
        trainer = ConeTrainer(config, sampler, weights, neighbors)
        step_count = trainer.max_steps_per_call
        multiply_add_count = 3 * step_count * sampler.batch_size * sampler.negative_count * config.dim
        min_seconds = multiply_add_count / roofline.multiply_adds_per_second
        yield Feature(f"{step_count} steps of {model_name}", min_seconds, build_training_call(trainer))


def iter_command_features(
    model: Model, data: str, model_directory: Path, temporary_directory: Path, roofline: Roofline
) -> Iterator[Feature]:
    graph = model.graph
    embeddings = model.embeddings()
    triples = convert_to_labels(graph, np.random.default_rng(0).permutation(graph.train)[:SAMPLE_SIZE])
    head, relation, tail = triples[0]
    new_triples = [("a new entity", relation, tail)]
    triples_file = write_rows(temporary_directory / "triples.tsv", triples)
    queries_file = write_rows(temporary_directory / "queries.tsv", [(*triple[:2], "") for triple in triples])
    new_triples_file = write_rows(temporary_directory / "new.tsv", new_triples)
    export_file = temporary_directory / "embeddings.npz"

    table_read_seconds = embeddings.nbytes / roofline.bytes_per_second
    query_seconds = embeddings.size / roofline.multiply_adds_per_second
    load_seconds = sum(path.stat().st_size for path in model_directory.iterdir()) / roofline.bytes_per_second
    graph_read_seconds = graph.all_triples.nbytes / roofline.bytes_per_second
    query_command = "predict", model_directory, "--head", head, "--relation", relation

    yield Feature("read", graph_read_seconds, lambda: kg_complete.read_graph(data), ("info", data))
    yield Feature("load", load_seconds, lambda: kg_complete.load(model_directory))
    yield Feature(
        SINGLE_QUERY,
        table_read_seconds,
        lambda: model.predict(head, relation),
        query_command,
        python_repeat_count=41,
        command_repeat_count=5,
    )
    yield Feature(
        f"{len(triples):,} queries",
        len(triples) * query_seconds,
        lambda: list(model.predict_many(queries_file)),
        ("predict", model_directory, "--queries", queries_file),
    )
    if model.name == "cone-plus":
        explain_command = *query_command, "--explain"
        yield Feature(
            "explain", table_read_seconds, lambda: model.predict(head, relation, explain=True), explain_command
        )
    if len(graph.test):
        yield Feature("evaluate", 2 * len(graph.test) * query_seconds, model.evaluate, ("evaluate", model_directory))
    yield Feature(
        "classify",
        2 * len(triples) * table_read_seconds / len(embeddings),
        lambda: model.classify(triples),
        ("classify", model_directory, triples_file),
    )
    yield Feature(
        "export",
        table_read_seconds,
        lambda: model.export(export_file, overwrite=True),
        ("export", model_directory, "--out", export_file, "--overwrite"),
    )
    yield Feature(
        "update",
        load_seconds + 2 * (len(graph.valid) + len(graph.test)) * query_seconds,
        lambda: kg_complete.update(model, new_triples),
        ("update", model_directory, new_triples_file, "--out", temporary_directory / "updated", "--overwrite"),
    )


def measure_feature(feature: Feature) -> FeatureTimes:
    """Times `feature`, and prints its row of the table."""
    python_seconds = measure_seconds(feature.python_call, feature.python_repeat_count)
    command_seconds = None
    if feature.command:
        command_seconds = measure_seconds(partial(run_kgc, *feature.command), feature.command_repeat_count)
    command_cell = "-" if command_seconds is None else f"{command_seconds:.2f}"
    bound_ratio = python_seconds / feature.min_seconds
    print(f"{feature.name:30}{command_cell:>10}{python_seconds:10.3f}{bound_ratio:16,.1f}", flush=True)
    return FeatureTimes(python_seconds, command_seconds)


def measure_startup(query_times: FeatureTimes) -> Iterator[Measurement]:
    assert query_times.command_seconds is not None
    jax_seconds = measure_seconds(lambda: run_python("-c", "import jax; jax.numpy.zeros(1).block_until_ready()"), 5)
    print(f"Starting JAX takes {jax_seconds:.2f} s")
    yield Measurement("kgc predict, relative to starting JAX", query_times.command_seconds / jax_seconds, 3)
    help_seconds = measure_seconds(lambda: run_kgc("--help"), 5)
    yield Measurement("kgc --help, relative to starting JAX", help_seconds / jax_seconds, 0.5)
    yield Measurement("One query, ms", 1000 * query_times.python_seconds, 10)


def main(data: str, trained_directory: str = "") -> int:
    data = resolve_data_argument(data)
    roofline = measure_roofline()
    gigaflops = 2 * roofline.multiply_adds_per_second / 1e9
    print(f"This machine: {gigaflops:.0f} GFLOP/s, {roofline.bytes_per_second / 1e9:.0f} GB/s")
    with tempfile.TemporaryDirectory() as temporary_directory:
        model_directory = Path(trained_directory or Path(temporary_directory, "model")).absolute()
        if not trained_directory:
            print(f"Training took {run_kgc('train', data, '--out', model_directory, cold_cache=True).seconds:.0f} s")
        model = kg_complete.load(model_directory)
        print(f"{'Seconds':30}{'Command':>10}{'Python':>10}{'Python / bound':>16}")
        features = iter_command_features(model, data, model_directory, Path(temporary_directory), roofline)
        times_by_feature = {feature.name: measure_feature(feature) for feature in features}
    for feature in chain(iter_text_features(model.graph, roofline), iter_training_features(model.graph, roofline)):
        measure_feature(feature)
    return report_measurements(measure_startup(times_by_feature[SINGLE_QUERY]))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else __doc__)
