"""Measures the time to the validation MRR that each peer reaches in ten minutes: `time_to_accuracy.py DATA [MINUTES]`.

Times include startup, and kg-complete's ranking code evaluates all weights. A peer's time is that of its first
snapshot with its best MRR. kg-complete's is that of a whole `kgc train --model rotate`, including the test, with the
fewest epochs that reach this MRR. Exits 1 if that exceeds half of the peer's time.
"""

import json
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import cache
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from peer_runner import install_peers, run_peer, write_splits
from timing import Measurement, report_measurements, resolve_data_argument, run_kgc

import kg_complete
from cone_jax.config import build_config
from cone_jax.family import build_scorer
from kg_core.config import Overrides
from kg_core.data.graph import Graph, create_empty_triples
from kg_core.evaluation.link_prediction import evaluate_ranking
from kg_core.evaluation.protocols import build_evaluation_set
from kg_core.scoring.scorer import bind_scorer


class Peer(NamedTuple):
    script_name: str
    decoder: str
    decoder_overrides: Overrides
    """With these, `decoder` computes the peer's score function."""
    options: dict[str, Any]


class CurvePoint(NamedTuple):
    seconds: float
    valid_mrr: float


EPOCH_COUNTS = (1, 2, 4, 8, 16, 32)
MAX_TIME_RATIO = 0.5
PEERS = {
    "PyTorch-BigGraph": Peer("time_biggraph.py", "complex", {}, {"batch_size": 512, "negatives": 1024}),
    "PyKEEN": Peer(
        "time_pykeen.py",
        "rotate",
        {"squared": False, "entity_bias": False},
        {"batch_size": 1024, "negatives": 8, "margin": 3.0, "learning_rate": 0.005},
    ),
}


def measure_peer_curve(graph: Graph, peer: Peer, minutes: float) -> Iterator[CurvePoint]:
    """Trains `peer`, then yields a point for each of its snapshots, in no particular order."""
    entity_count = len(graph.entities)
    relation_count = len(graph.relations)
    config = build_config(peer.decoder, peer.decoder_overrides, entity_count, relation_count, len(graph.train))
    scorer = build_scorer(config)
    evaluation_set = build_evaluation_set(graph, graph.valid, create_empty_triples())
    with tempfile.TemporaryDirectory() as data_directory:
        write_splits(graph, data_directory)
        options = peer.options | {"entity_count": entity_count, "relation_count": relation_count, "dim": config.dim}
        run_peer(peer.script_name, data_directory, options | {"timeout": 60 * minutes, "start_time": time.time()})
        for path in Path(data_directory).glob("snapshot-*.npz"):
            snapshot = dict(np.load(path))
            dense_params = {"decoder": {"relations": snapshot["relations"]}, "self_bias": np.zeros(relation_count)}
            weights = {"tables": {"entity": snapshot["entity"]}, "dense_params": dense_params}
            metrics = evaluate_ranking(bind_scorer(scorer, weights, entity_count), evaluation_set)
            yield CurvePoint(float(path.stem.removeprefix("snapshot-")), metrics["mrr"])


@cache
def measure_kgc_training(data: str, epoch_count: int) -> CurvePoint:
    with tempfile.TemporaryDirectory() as model_directory:
        flags = "--model", "rotate", "--epochs", epoch_count, "--out", model_directory, "--json"
        start_time = time.time()
        process = run_kgc("train", data, *flags, cold_cache=True)
        seconds_to_save = next(Path(model_directory).glob("weights-*")).stat().st_mtime - start_time
    mrr = json.loads(process.stdout)["valid"]["mrr"]
    print(
        f"kg-complete, {epoch_count} epochs: {mrr:.3f} in {process.seconds:.0f} s, saved after {seconds_to_save:.0f} s",
        flush=True,
    )
    return CurvePoint(process.seconds, mrr)


def measure_time_ratios(graph: Graph, data: str, minutes: float) -> Iterator[Measurement]:
    for peer_name, peer in PEERS.items():
        curve = sorted(measure_peer_curve(graph, peer, minutes))
        print(f"{peer_name}:", ", ".join(f"{mrr:.3f} at {seconds:.0f} s" for seconds, mrr in curve), flush=True)
        best_point = max(curve, key=lambda point: point.valid_mrr)
        kgc_curve = (measure_kgc_training(data, epoch_count) for epoch_count in EPOCH_COUNTS)
        kgc_seconds = next((point.seconds for point in kgc_curve if point.valid_mrr >= best_point.valid_mrr), inf)
        name = f"Time to an MRR of {best_point.valid_mrr:.3f}, relative to {peer_name}'s {best_point.seconds:.0f} s"
        yield Measurement(name, kgc_seconds / best_point.seconds, MAX_TIME_RATIO)


def main(data: str, minutes: str = "10") -> int:
    graph = kg_complete.read_graph(data)
    install_peers()  # Before any peer's time starts.
    return report_measurements(measure_time_ratios(graph, resolve_data_argument(data), float(minutes)))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else __doc__)
