"""The NTN paper's four figures from a benchmark's runs, and two that compare the searches at equal compute."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

if TYPE_CHECKING:
    from kg_complete.experiments.population_benchmark import RunGroups, RunMetric

_PAPER_GENERATION_COUNT = 10
_COST_LABEL = "Cost on the evaluation batch"


def _format_group_label(search: str, population_size: int) -> str:
    return search if population_size == 1 else f"{search} × {population_size}"


@contextmanager
def create_figure(path: Path, title: str, panel_count: int = 1) -> Iterator[list[Axes]]:
    """Yields a row of `panel_count` axes, and saves the figure to `path` on exit."""
    figure = Figure(figsize=(6 * panel_count, 4), layout="constrained")
    figure.suptitle(title)
    yield list(figure.subplots(1, panel_count, squeeze=False)[0])
    figure.savefig(path, dpi=130)


def _plot_cost_curves(
    axes: Axes,
    groups: "RunGroups",
    x_key: Literal["number", "evaluations", "seconds"],
    x_label: str,
    generation_limit: int | None = None,
) -> None:
    """Plots a line for each seed, colored by group."""
    for group_index, (group_key, runs) in enumerate(groups.items()):
        histories = [run["history"] for run in runs if run["history"]]
        for run_index, history in enumerate(histories):
            points = np.array([(record[x_key], record["cost"]) for record in history[:generation_limit]])
            label = _format_group_label(*group_key) if run_index == 0 else None
            axes.plot(*points.T, ".-", color=f"C{group_index}", markersize=3, linewidth=1, label=label)
    axes.set(xlabel=x_label, ylabel=_COST_LABEL)
    if axes.lines:
        axes.set_yscale("log")
        axes.legend()


def _plot_metric_bars(axes: Axes, groups: "RunGroups", metric: "RunMetric", y_label: str) -> None:
    """Plots each group's mean as a bar, and each seed as a dot."""
    for group_index, runs in enumerate(groups.values()):
        if values := [value for run in runs if (value := run[metric]) is not None]:
            axes.bar(group_index, np.mean(values), color=f"C{group_index}")
            axes.plot([group_index] * len(values), values, "k.")
    axes.set_xticks(range(len(groups)), [_format_group_label(*group_key) for group_key in groups], rotation=30)
    axes.set(ylabel=y_label)


def write_figures(groups: "RunGroups", target_cost: float, output_directory: Path) -> None:
    """Writes six PNG files to `output_directory`."""
    baseline_key = ("lbfgs", 1) if ("lbfgs", 1) in groups else next(iter(groups))
    baseline_title = f"Training cost with {_format_group_label(*baseline_key)}"
    target_title = f"Generations to a cost of {target_cost:.3f}"
    with create_figure(output_directory / "1-training-cost.png", baseline_title) as (axes,):
        _plot_cost_curves(axes, {baseline_key: groups[baseline_key]}, "number", "Generation")
    with create_figure(output_directory / "2-first-generations.png", "The first generations") as (axes,):
        _plot_cost_curves(axes, groups, "number", "Generation", _PAPER_GENERATION_COUNT)
    with create_figure(output_directory / "3-generations-to-target.png", target_title) as (axes,):
        _plot_metric_bars(axes, groups, "generations_to_target", "Generations")
    with create_figure(output_directory / "4-lowest-cost.png", "The lowest cost reached") as (axes,):
        _plot_metric_bars(axes, groups, "cost", _COST_LABEL)
    with create_figure(output_directory / "5-equal-expense.png", "Cost at equal expense", 2) as (left_axes, right_axes):
        _plot_cost_curves(left_axes, groups, "evaluations", "Cost evaluations")
        _plot_cost_curves(right_axes, groups, "seconds", "Seconds")
    with create_figure(output_directory / "6-throughput.png", "Candidates scored per second") as (axes,):
        _plot_metric_bars(axes, groups, "candidates_per_second", "Candidates per second")
