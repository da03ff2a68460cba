"""Measures scaling from 1M to 10M triples, with ten triples per entity: `scale.py [read] [formats] [epoch] [default]`.

Times are of whole commands. Exits 1 if a target is missed. `default` takes half an hour.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from graphs import write_synthetic_graph
from timing import Measurement, ProcessResult, report_measurements, run_kgc

from kg_complete.report.schema import TrainingReport

TRIPLE_COUNTS = (1_000_000, 10_000_000)
FORMAT_EDGE_COUNTS = (250_000, 1_000_000)
DEFAULT_MODEL_MINUTES = 30


def run_training(data_file: Path, output_suffix: str, *flags: object) -> tuple[ProcessResult, TrainingReport]:
    """Runs `kgc train`, and prints a summary of its stages."""
    process = run_kgc("train", data_file, "--out", data_file.with_suffix(output_suffix), "--json", *flags)
    report = json.loads(process.stdout)
    stages = ", ".join(
        f"{stage['name']} {stage.get('seconds', 0):.0f} s for {stage['steps']:,} steps" for stage in report["stages"]
    )
    print(
        f"{process.seconds:.0f} s and {process.peak_gigabytes:.1f} GB: {stages}; test MRR {report['test']['mrr']:.3f}"
    )
    return process, report


def measure_reading(small_file: Path, large_file: Path) -> Iterator[Measurement]:
    small_process = run_kgc("info", small_file)
    large_process = run_kgc("info", large_file)
    yield Measurement("Reading, seconds", large_process.seconds, 20)
    yield Measurement("Reading, GB", large_process.peak_gigabytes, 2)
    yield Measurement("Reading, time ratio of 10M to 1M triples", large_process.seconds / small_process.seconds, 12)


def write_edge_formats(data_file: Path, edge_count: int) -> list[Path]:
    """Writes the first `edge_count` triples of `data_file` as JSON Lines and as GraphML."""
    json_path, graphml_path = (data_file.with_name(f"{edge_count}{suffix}") for suffix in (".jsonl", ".graphml"))
    with data_file.open() as lines, json_path.open("w") as json_file, graphml_path.open("w") as graphml_file:
        graphml_file.write('<graphml><key id="r" for="edge" attr.name="label"/><graph edgedefault="directed">\n')
        for index, (head, relation, tail) in enumerate(map(str.split, islice(lines, edge_count))):
            json_file.write(json.dumps({"id": index, "subject": head, "predicate": relation, "object": tail}) + "\n")
            graphml_file.write(f'<edge source="{head}" target="{tail}"><data key="r">{relation}</data></edge>\n')
        graphml_file.write("</graph></graphml>\n")
    return [json_path, graphml_path]


def measure_formats(small_file: Path, large_file: Path) -> Iterator[Measurement]:
    paths_by_size = [write_edge_formats(large_file, edge_count) for edge_count in FORMAT_EDGE_COUNTS]
    for small_path, large_path in zip(*paths_by_size, strict=True):
        small_process = run_kgc("info", small_path)
        large_process = run_kgc("info", large_path)
        print(f"{large_path.name}: {large_process.seconds:.1f} s")
        yield Measurement(f"1M edges of {large_path.suffix}, GB", large_process.peak_gigabytes, 1)
        time_ratio = large_process.seconds / small_process.seconds
        yield Measurement(f"{large_path.suffix}, time ratio of 1M to 250,000 edges", time_ratio, 4.8)


def measure_epoch(small_file: Path, large_file: Path) -> Iterator[Measurement]:
    flags = "--model", "cone-rotate", "--dim", 100, "--epochs", 1
    small_process, small_report = run_training(small_file, ".cone", *flags)
    large_process, large_report = run_training(large_file, ".cone", *flags)
    small_seconds = sum(stage["seconds"] for stage in small_report["stages"])
    large_seconds = sum(stage["seconds"] for stage in large_report["stages"])
    yield Measurement("One epoch of each stage, time ratio of 10M to 1M triples", large_seconds / small_seconds, 13)
    yield Measurement("The command, time ratio of 10M to 1M triples", large_process.seconds / small_process.seconds, 13)
    yield Measurement("The command, GB", large_process.peak_gigabytes, 8)


def measure_default_model(small_file: Path, large_file: Path) -> Iterator[Measurement]:
    process, report = run_training(large_file, ".plus", "--minutes", DEFAULT_MODEL_MINUTES)
    print(f"Components: {', '.join(report['parts'])}")
    yield Measurement("The default model, minutes", process.seconds / 60, DEFAULT_MODEL_MINUTES)
    yield Measurement("The default model, GB", process.peak_gigabytes, 12)


BENCHMARKS = {
    "read": measure_reading,
    "formats": measure_formats,
    "epoch": measure_epoch,
    "default": measure_default_model,
}


def main(benchmark_names: list[str]) -> int:
    with tempfile.TemporaryDirectory() as data_directory:
        files = [write_synthetic_graph(Path(data_directory), triple_count) for triple_count in TRIPLE_COUNTS]
        return report_measurements(
            measurement for name in benchmark_names or BENCHMARKS for measurement in BENCHMARKS[name](*files)
        )


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if set(sys.argv[1:]) <= BENCHMARKS.keys() else __doc__)
