"""Renders a training report as one HTML page that needs no script, other file or network."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from math import isfinite
from typing import Any

import jinja2
import numpy as np

from kg_complete.report.charts import Chart, build_chart
from kg_complete.report.schema import TrainingReport
from kg_core.data.graph import Graph
from kg_core.data.statistics import compute_graph_counts, format_split_warnings, select_report_split
from kg_core.data.vocabulary import Vocabulary
from kg_core.evaluation.metrics import CalibrationBin, Completeness
from kg_core.options import NO_PATHS_MESSAGE

_MAX_RELATION_COUNT = 2000
_MIN_PLOTTED_BIN_SIZE = 5
_CURVE_LABELS = {"valid_mrr": "Validation MRR", "valid_auc": "Validation AUC", "loss": "Training loss", "cost": "Cost"}


@cache
def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("kg_complete.report", ""), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"percent": "{:.0%}".format, "count": "{:,}".format, "metric": "{:.3f}".format}
    return environment.get_template("template.html")


def _iter_history_charts(name: str, x_label: str, x_key: str, history: Sequence[Mapping[str, Any]]) -> Iterator[Chart]:
    """Yields a chart for each metric that has a finite value in `history`."""
    for key, y_label in _CURVE_LABELS.items():
        points = [(row[x_key], row[key]) for row in history if row.get(key) is not None and isfinite(row[key])]
        if points:
            yield build_chart(f"{name}: {y_label[0].lower()}{y_label[1:]}", x_label, y_label, points)


def _iter_learning_curves(report: TrainingReport) -> Iterator[Chart]:
    for stage in report.get("stages", []):
        yield from _iter_history_charts(stage["name"], "Step", "step", stage.get("history", []))
    yield from _iter_history_charts("search", "Generation", "number", report.get("history", []))


def _build_reliability_diagram(bins: list[CalibrationBin]) -> Chart | None:
    """Returns None if no bin is large enough to plot."""
    plotted_bins = [row for row in bins if row["count"] >= _MIN_PLOTTED_BIN_SIZE]
    points = [(row["mean_probability"], row["positive_fraction"]) for row in plotted_bins]
    if not points:
        return None
    return build_chart("True or false", "Stated probability", "Share that were true", points, [(0, 0), (1, 1)])


def _list_completeness_rows(graph: Graph, report: TrainingReport) -> list[tuple[str, int, Completeness]]:
    """Returns the label, the number of triples and the completeness of each relation, the most frequent first."""
    counts = np.bincount(graph.undirected.drop_reverses(graph.all_triples)[:, 1], minlength=len(graph.relations))
    rows = [
        (label, int(counts[graph.relations.ids[label]]), row) for label, row in report.get("completeness", {}).items()
    ]
    return sorted(rows, key=lambda row: -row[1])[:_MAX_RELATION_COUNT]


def _get_display_name(vocabulary: Vocabulary, label: str) -> str:
    return vocabulary.get_display_name(vocabulary.ids[label])


def render_report(model_name: str, graph: Graph, report: TrainingReport, has_paths: bool) -> str:
    """Returns the HTML. A section is omitted if `report` lacks its keys, as that of an earlier release may."""
    split = select_report_split(report)
    metrics = report.get("test") if split == "test" else report.get("valid")
    metrics_by_relation = metrics.get("by_relation", {}) if metrics else {}
    relation_rows = sorted(metrics_by_relation.items(), key=lambda item: -item[1]["queries"])
    bins = metrics.get("reliability", []) if metrics else []
    return _load_template().render(
        model_name=model_name,
        report=report,
        has_paths=has_paths,
        no_paths_message=NO_PATHS_MESSAGE,
        counts=compute_graph_counts(graph),
        messages=graph.notes,
        split=split,
        metrics=metrics,
        warnings=list(format_split_warnings(split, metrics)) if metrics else [],
        relation_rows=relation_rows[:_MAX_RELATION_COUNT],
        learning_curves=list(_iter_learning_curves(report)),
        reliability_bins=bins,
        reliability_diagram=_build_reliability_diagram(bins),
        completeness_rows=_list_completeness_rows(graph, report),
        target_names=list(map(graph.relations.get_display_name, graph.targets)),
        get_entity_name=partial(_get_display_name, graph.entities),
        get_relation_name=partial(_get_display_name, graph.relations),
    )
