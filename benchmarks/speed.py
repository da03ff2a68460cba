"""Compares training and ranking throughput with PyTorch-BigGraph and PyKEEN: `speed.py DATA`.

Exits 1 if a target is missed. The targets were set for WN18RR on two CPU cores. The peers are installed in
.venv-peers on first use.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from peer_runner import run_peer, write_splits

import kg_complete
from kg_core.data.graph import Graph, create_empty_triples

REPEAT_COUNT = 3
EPOCH_COUNT = 2

LARGE_BATCH_OVERRIDES = {"dim": 200, "batch_size": 1024, "negatives": 2048}
SMALL_BATCH_OVERRIDES = {"dim": 200, "batch_size": 512, "negatives": 64}


class Comparison(NamedTuple):
    name: str
    rate: float
    baseline_name: str
    baseline_rate: float
    min_ratio: float

    @property
    def misses_target(self) -> bool:
        return self.rate < self.min_ratio * self.baseline_rate


def measure_training_rate(graph: Graph, model_name: str, overrides: dict[str, Any]) -> float:
    """Returns the median queries per second over whole epochs, including sampling, after a run that compiles."""
    training_graph = replace(graph, valid=create_empty_triples(), test=create_empty_triples())
    stages = [
        kg_complete.train(training_graph, model_name, epochs=EPOCH_COUNT, **overrides).report["stages"][-1]
        for _ in range(1 + REPEAT_COUNT)
    ]
    return statistics.median(stage["steps"] * overrides["batch_size"] / stage["seconds"] for stage in stages[1:])


def measure_ranking_rate(graph: Graph, model_name: str, overrides: dict[str, Any]) -> float:
    """Returns the queries per second of a whole `evaluate`, including filtering. `train` has already compiled it."""
    # After a refit, `evaluate` would return stored metrics without ranking.
    model = kg_complete.train(graph, model_name, epochs=1, refit=False, **overrides)
    start_time = time.perf_counter()
    query_count = model.evaluate()["queries"]
    return query_count / (time.perf_counter() - start_time)


def run_comparisons(graph: Graph, data_directory: str) -> Iterator[Comparison]:
    biggraph_rate = run_peer("time_biggraph.py", data_directory, LARGE_BATCH_OVERRIDES)["train"]
    complex_rate = measure_training_rate(graph, "complex", LARGE_BATCH_OVERRIDES)
    yield Comparison("ComplEx training, queries/s", complex_rate, "PyTorch-BigGraph", biggraph_rate, 1.5)
    for model_name, title, distance_overrides in (
        ("transe", "TransE-L1", {"norm": 1}),
        ("rotate", "RotatE-L2", {"norm": 2, "squared": False}),
    ):
        pykeen_rates = run_peer("time_pykeen.py", data_directory, {"model": model_name, **SMALL_BATCH_OVERRIDES})
        # Bernoulli sampling makes one query per triple, as PyKEEN does.
        overrides = {**SMALL_BATCH_OVERRIDES, **distance_overrides, "sampling": "bernoulli"}
        training_rate = measure_training_rate(graph, model_name, overrides)
        yield Comparison(f"{title} training, triples/s", training_rate, "PyKEEN", pykeen_rates["train"], 10)
        ranking_rate = measure_ranking_rate(graph, model_name, overrides)
        yield Comparison(f"{title} ranking, queries/s", ranking_rate, "PyKEEN", pykeen_rates["rank"], 10)
    decoder_rates = {"complex": complex_rate, "rotate": measure_training_rate(graph, "rotate", LARGE_BATCH_OVERRIDES)}
    encoder_overrides = {**LARGE_BATCH_OVERRIDES, "neighbors": 20, "layers": 1, "pretrain": False}
    for decoder, decoder_rate in decoder_rates.items():
        training_rate = measure_training_rate(graph, f"cone-{decoder}", encoder_overrides)
        yield Comparison(f"cone-{decoder} training, queries/s", training_rate, f"{decoder} alone", decoder_rate, 0.5)


def main(data: str) -> int:
    graph = kg_complete.read_graph(data)
    status = 0
    with tempfile.TemporaryDirectory() as data_directory:
        write_splits(graph, data_directory)
        for comparison in run_comparisons(graph, data_directory):
            name, rate, baseline_name, baseline_rate, min_ratio = comparison
            line = f"{name:34}{rate:9,.0f}   {baseline_name:17}{baseline_rate:9,.0f}"
            line += f"  {rate / baseline_rate:6.2f}x, target {min_ratio}x"
            if comparison.misses_target:
                line += " MISSED"
                status = 1
            print(line, flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
