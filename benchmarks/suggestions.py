"""Hides a fraction of a graph, trains on the rest with defaults, and compares `--missing` with the hidden triples.

DATA is a dataset, whose splits are merged, or a generated closed world: families, companies or blocks. Prints a JSON
line per run. Exits 1 if a target is missed.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from closed_worlds import GENERATORS, LabeledTriple
from graphs import convert_to_labels, write_rows
from timing import ROOT, run_kgc

import kg_complete

DEPTHS = (20, 100, 500, 1000)
CALIBRATED_DEPTHS = (100, 500)
COMPARED_DEPTHS = (100, 1000)
MAX_CALIBRATION_ERROR = 0.1


def write_dataset(data: str, hidden_fraction: float, seed: int, directory: Path) -> set[LabeledTriple]:
    """Writes the visible triples as one file, with the texts but without the types. Returns the hidden triples."""
    directory.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    if data in GENERATORS:
        triples = sorted(set(GENERATORS[data](rng)))
    else:
        graph = kg_complete.read_graph(data, holdout=0)
        triples = sorted(set(convert_to_labels(graph, graph.all_triples)))
        for file_name, labels, texts in (
            ("names.tsv", graph.entities.labels, graph.entities.names),
            ("descriptions.tsv", graph.entities.labels, graph.entities.descriptions),
            ("relation_names.tsv", graph.relations.labels, graph.relations.names),
        ):
            if rows := [(label, text) for label, text in zip(labels, texts, strict=True) if text not in ("", label)]:
                write_rows(directory / file_name, rows)
    hidden = {triples[index] for index in rng.permutation(len(triples))[: round(hidden_fraction * len(triples))]}
    write_rows(directory / "train.tsv", (triple for triple in triples if triple not in hidden))
    return hidden


def measure_suggestions(checkout: Path, dataset: Path, model: Path, hidden: set[LabeledTriple]) -> dict[str, Any]:
    """Returns the precision and the mean stated probability at each depth. A finished `model` is not trained again."""
    report = json.loads(run_kgc("train", dataset, "--out", model, "--resume", "--json", checkout=checkout).stdout)
    output = run_kgc("predict", model, "--missing", "--top", max(DEPTHS), "--json", checkout=checkout)
    rows = list(map(json.loads, output.stdout.splitlines()))
    is_true = [(row["head"], row["relation"], row["tail"]) in hidden for row in rows]
    probabilities = [row["probability"] or 0.0 for row in rows]
    return {
        "precision": {depth: round(float(np.mean(is_true[:depth])), 3) for depth in DEPTHS},
        "stated": {depth: round(float(np.mean(probabilities[:depth])), 3) for depth in DEPTHS},
        "train_seconds": round(report["seconds"]),
        "missing_seconds": round(output.seconds, 1),
    }


def run_benchmark(arguments: argparse.Namespace, work_directory: Path) -> Iterator[dict[str, Any]]:
    for data in arguments.data:
        for fraction in arguments.hidden:
            directory = work_directory / f"{Path(data).name}-{fraction:g}-{arguments.seed}"
            hidden = write_dataset(data, fraction, arguments.seed, directory / "data")
            result = measure_suggestions(ROOT, directory / "data", directory / "model", hidden)
            precision = result["precision"]
            if arguments.baseline:
                baseline = measure_suggestions(arguments.baseline, directory / "data", directory / "baseline", hidden)
                result["baseline"] = baseline
                meets_target = all(precision[depth] >= baseline["precision"][depth] for depth in COMPARED_DEPTHS)
            else:
                errors = [abs(precision[depth] - result["stated"][depth]) for depth in CALIBRATED_DEPTHS]
                meets_target = max(errors) <= MAX_CALIBRATION_ERROR
            yield {"data": Path(data).name, "hidden": fraction, **result, "meets_target": meets_target}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", metavar="DATA")
    parser.add_argument("--hidden", nargs="+", type=float, default=[0, 0.05, 0.2], help="The fractions to hide.")
    parser.add_argument("--seed", type=int, default=0, help="Selects the hidden triples and the generated graphs.")
    parser.add_argument(
        "--baseline", type=Path, help="A checkout of another commit. Its precision is then the target, not calibration."
    )
    parser.add_argument("--work_directory", type=Path, help="Keeps the datasets and the models for another run.")
    arguments = parser.parse_args()
    status = 0
    with tempfile.TemporaryDirectory() as temporary_directory:
        for result in run_benchmark(arguments, Path(arguments.work_directory or temporary_directory).absolute()):
            print(json.dumps(result), flush=True)
            status |= not result["meets_target"]
    return status


if __name__ == "__main__":
    sys.exit(main())
