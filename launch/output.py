"""Writes results: as tables and sentences for a terminal, as JSON lines, or to the --out file."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kg_core.escaping import escape_control_characters, format_json_line

from .command import Command, ExitStatus, log

if TYPE_CHECKING:
    from kg_complete.model import Model
    from kg_complete.report.schema import TrainingReport

# By metric key: the column title and the format spec.
_RANKING_COLUMNS = {
    "mrr": ("MRR", ".4f"),
    "hits@1": ("Hits@1", ".4f"),
    "hits@3": ("Hits@3", ".4f"),
    "hits@10": ("Hits@10", ".4f"),
    "mr": ("MR", ",.1f"),
    "queries": ("Queries", ","),
}
_CLASSIFICATION_METRIC_NAMES = {"accuracy": "accuracy", "f1": "F1", "auc": "AUC", "ece": "calibration error"}


def print_json(value: Any) -> None:
    print(format_json_line(value))


def print_escaped(line: str) -> None:
    """Prints a line that contains user input, such as a label or a path."""
    print(escape_control_characters(line))


def print_summary(command: Command, summary: str) -> None:
    """Prints a sentence about the results. Under --json it goes to stderr, so that stdout is only JSON lines."""
    if command.flags.json:
        log.info(summary)
    else:
        print(summary)


def format_table(rows: Sequence[Sequence[str]], alignments: str) -> Iterator[str]:
    """Yields a line for each row. `alignments` has `<` (left) or `>` (right) for each column."""
    escaped_rows = [list(map(escape_control_characters, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*escaped_rows, strict=True)]
    for row in escaped_rows:
        cells = (f"{cell:{alignment}{width}}" for cell, alignment, width in zip(row, alignments, widths, strict=True))
        yield "  ".join(cells).rstrip()


def print_table(rows: Sequence[Sequence[str]], alignments: str) -> None:
    for line in format_table(rows, alignments):
        print(line)


def print_ranking_metrics(metrics_by_title: Mapping[str, Mapping[str, Any]]) -> None:
    rows = [["", *(title for title, _ in _RANKING_COLUMNS.values()), "MRR, 95% interval"]]
    for title, metrics in metrics_by_title.items():
        interval = " to ".join(f"{bound:.3f}" for bound in metrics.get("mrr_interval", ()))
        rows.append([title, *(format(metrics[key], spec) for key, (_, spec) in _RANKING_COLUMNS.items()), interval])
    print_table(rows, "<" + ">" * (len(_RANKING_COLUMNS) + 1))


def format_probability(probability: float | None) -> str:
    return "" if probability is None else f"{probability:.1%}"


def format_classification_metrics(metrics: Mapping[str, Any]) -> str:
    values = [
        f"{name} {metrics[key]:.4f}" for key, name in _CLASSIFICATION_METRIC_NAMES.items() if metrics[key] is not None
    ]
    summary = f"On {metrics['rows']:,} labeled rows: {', '.join(values)}."
    if training_row_count := metrics.get("rows_in_train"):
        summary += f" The model was trained on {training_row_count:,} of them, which inflates the metrics."
    return summary


def print_split_warnings(split: str, metrics: Mapping[str, Any]) -> None:
    from kg_core.data.statistics import format_split_warnings  # It imports NumPy, which --help must not load.

    for warning in format_split_warnings(split, metrics):
        print(warning)


def _print_training_summary(report: "TrainingReport", output_directory: str) -> None:
    stop_reason = report["stop_reason"].replace("_", " ")
    print_escaped(f"Saved {report['model']} in {output_directory} after {report['seconds']:.0f} s ({stop_reason}).")
    splits = {"valid": report["valid"], "test": report["test"]}
    if metrics_by_split := {split: metrics for split, metrics in splits.items() if metrics}:
        print_ranking_metrics(metrics_by_split)
        for split, metrics in metrics_by_split.items():
            if "accuracy" in metrics:
                print(f"{split}: {format_classification_metrics(metrics)}")
        last_split = list(metrics_by_split)[-1]
        print_split_warnings(last_split, metrics_by_split[last_split])
    elif report["stop_reason"] != "interrupted":
        print("No triples were held out, so there is no estimate of accuracy.")
    for limitation in report.get("limitations", ()):
        print(limitation)
    print_escaped(f"The report is {Path(output_directory, 'report.html')}.")


def print_training_report(command: Command, report: "TrainingReport") -> ExitStatus:
    """Prints the result of `train` or `update`. Returns FAILURE if training diverged."""
    if command.flags.json:
        print_json(report)
    elif report.get("kept_previous_model"):
        print_escaped(f"Training diverged, so nothing was saved: {command.flags.out} keeps its previous model.")
    else:
        _print_training_summary(report, command.flags.out)
    return ExitStatus.FAILURE if report["stop_reason"] == "non_finite_loss" else ExitStatus.SUCCESS


def write_output_file(command: Command, model: "Model", results: Any) -> None:
    """Writes `results`, of any type that `Model.write_predictions` takes, to --out."""
    flags = command.flags
    model.write_predictions(results, flags.out, overwrite=flags.overwrite, base_iri=flags.base_iri)
    log.info(f"Wrote {flags.out}.")
