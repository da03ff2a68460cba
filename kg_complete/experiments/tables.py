"""The papers' tables, with reproduced values beside the published ones. Runs that are not cached are trained."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from kg_complete.experiments.published import (
    DATASET_SIZES,
    LINK_PREDICTION_TABLES,
    NEIGHBOR_COUNTS,
    NTN_SEARCHES,
    PARAMETER_COUNTS,
    PublishedTable,
)
from kg_complete.experiments.runs import ExperimentCache, TrainingRun, get_row_overrides, train_and_evaluate
from kg_complete.experiments.statistics import (
    compute_dataset_sizes,
    count_neighbors_by_source,
    count_parameters,
    plot_neighbor_counts,
    summarize_counts,
)
from kg_core.errors import InputError
from kg_core.options import DEFAULT_REPRODUCTION_DIRECTORY, DEFAULT_RUN_MINUTES
from kg_core.readers.records import FilePath
from kg_core.runtime.distributed import check_single_process
from kg_core.storage.model_directory import check_destination
from kg_core.training.budget import check_minutes

type MetricValues = Mapping[str, float | None]

_SEARCH_SEED_COUNT = 3
_SEARCH_RUN_KEY = {"model": "ntn"}


class ResultRow(TypedDict):
    """One row of a table on one dataset."""

    row: str
    dataset: str
    ours: MetricValues | None
    """None if the row has not been run."""
    paper: MetricValues
    note: str


class ResultTable(NamedTuple):
    title: str
    metrics: list[str]
    lines: list[ResultRow]


class _RowRequest(NamedTuple):
    row_name: str
    dataset: str
    metrics: Sequence[str]
    """The columns of the published table."""
    may_train: bool
    minutes: float


class _Measurement(NamedTuple):
    values: MetricValues | None
    note: str = ""


type _MeasureFn = Callable[[ExperimentCache, _RowRequest], _Measurement]

_NOT_RUN = _Measurement(None, "not run")


def _format_run_note(run: TrainingRun) -> str:
    epochs = " + ".join(f"{stage['epochs']:.3g}" for stage in run["stages"])
    notes = [f"{run['seconds']:.0f} s of {60 * run['minutes']:.0f}", f"{epochs} epochs"]
    if run.get("uses_encoder") is False:
        notes.append("encoder unused")
    if run["test"]["sampled"]:
        notes.append(f"{run['test']['queries']:,} queries sampled")
    if run["stop_reason"] == "non_finite_loss":
        notes.append("diverged")
    return "; ".join(notes)


def _measure_link_prediction(cache: ExperimentCache, request: _RowRequest) -> _Measurement:
    overrides = get_row_overrides(request.row_name)
    run: TrainingRun | None = cache.load_run(request.dataset, overrides)
    if not run:
        if not request.may_train:
            return _NOT_RUN
        run = train_and_evaluate(cache.load_graph(request.dataset), request.dataset, overrides, request.minutes)
        cache.save_run(request.dataset, overrides, run)
    test_metrics = run["test"]
    values: dict[str, Any] = {
        **test_metrics,
        **{group: metrics["hits@10"] for group, metrics in test_metrics["by_side_and_category"].items()},
        "raw hits@10": test_metrics["raw"]["hits@10"],
    }
    return _Measurement({metric: values.get(metric) for metric in request.metrics}, _format_run_note(run))


def _measure_dataset_sizes(cache: ExperimentCache, request: _RowRequest) -> _Measurement:
    return _Measurement(compute_dataset_sizes(cache.load_graph(request.dataset)))


def _measure_parameter_counts(cache: ExperimentCache, request: _RowRequest) -> _Measurement:
    overrides = get_row_overrides(request.row_name)
    model_name = overrides.pop("model")
    return _Measurement(count_parameters(cache.load_graph(request.dataset), model_name, overrides))


def _measure_neighbor_counts(cache: ExperimentCache, request: _RowRequest) -> _Measurement:
    counts_by_source = count_neighbors_by_source(cache.load_graph(request.dataset))
    summary = summarize_counts(counts_by_source[request.row_name])
    if request.row_name != "Composite":
        return _Measurement(summary)
    cache.output_directory.mkdir(parents=True, exist_ok=True)
    figure_path = cache.output_directory / f"figure5-{request.dataset}.png"
    plot_neighbor_counts(counts_by_source, figure_path)
    return _Measurement(summary, f"plotted in {figure_path}")


def _run_searches(cache: ExperimentCache, dataset: str, minutes: float) -> dict[str, Any]:
    """Benchmarks each search for `minutes`, divided among the seeds, and moves the plots to the dataset's directory.

    Returns:
        `minutes`, the `target` cost, and each search's summary under its name.
    """
    from kg_complete.experiments.population_benchmark import benchmark

    dataset_directory = cache.output_directory / dataset
    dataset_directory.mkdir(parents=True, exist_ok=True)
    # `benchmark` requires an empty output directory.
    with tempfile.TemporaryDirectory(dir=cache.output_directory) as temporary_directory:
        graph = cache.load_graph(dataset)
        result = benchmark(
            graph, seeds=_SEARCH_SEED_COUNT, minutes=minutes / _SEARCH_SEED_COUNT, out=temporary_directory
        )
        for path in Path(temporary_directory).iterdir():
            path.replace(dataset_directory / path.name)
    return {
        "minutes": minutes,
        "target": result.target_cost,
        **{group["search"]: group for group in result.summarize()},
    }


def _measure_search(cache: ExperimentCache, request: _RowRequest) -> _Measurement:
    """The target cost depends on all the searches, so they share one cached run."""
    run = cache.load_run(request.dataset, _SEARCH_RUN_KEY)
    if not run:
        if not request.may_train:
            return _NOT_RUN
        run = _run_searches(cache, request.dataset, request.minutes)
        cache.save_run(request.dataset, _SEARCH_RUN_KEY, run)
    mean_generations, _ = run[request.row_name]["generations_to_target"]
    mean_seconds, _ = run[request.row_name]["seconds_to_target"]
    values = {"generations": mean_generations, "seconds each": mean_seconds / mean_generations, "seconds": mean_seconds}
    note = (
        f"{_SEARCH_SEED_COUNT} seeds of {60 * run['minutes'] / _SEARCH_SEED_COUNT:.0f} s, "
        f"to a cost of {run['target']:.3f}; figures in {cache.output_directory / request.dataset}"
    )
    return _Measurement(values, note)


_TABLES: dict[str, tuple[PublishedTable, _MeasureFn]] = {
    "table3": (DATASET_SIZES, _measure_dataset_sizes),
    **{name: (table, _measure_link_prediction) for name, table in LINK_PREDICTION_TABLES.items()},
    "table9": (PARAMETER_COUNTS, _measure_parameter_counts),
    "figure5": (NEIGHBOR_COUNTS, _measure_neighbor_counts),
    "ntn": (NTN_SEARCHES, _measure_search),
}


def _resolve_names(parameter: str, requested_names: Sequence[str] | None, choices: Sequence[str]) -> list[str]:
    """Returns the `choices` that match `requested_names`, ignoring case, or all of them if none is requested."""
    choice_by_key = {choice.casefold(): choice for choice in choices}
    for name in requested_names or ():
        if name.casefold() not in choice_by_key:
            raise InputError(f"{parameter} must be one of {', '.join(choices)}; got {name!r}.")
    return [choice_by_key[name.casefold()] for name in requested_names or choices]


def reproduce(
    table: str,
    *,
    out: FilePath = DEFAULT_REPRODUCTION_DIRECTORY,
    data: FilePath | None = None,
    minutes: float = DEFAULT_RUN_MINUTES,
    datasets: Sequence[str] | None = None,
    rows: Sequence[str] | None = None,
    run: bool = True,
) -> ResultTable:
    """Reproduces a table or figure of either paper.

    Args:
        table: `table3` to `table9`, or only the number; `figure5`; `controls`; or `ntn`.
        out: The directory of cached runs and figures.
        data: A directory with a subdirectory per dataset. None downloads the datasets by name.
        minutes: The time limit of each run.
        datasets: The table's datasets to include. None includes all.
        rows: The rows that may be trained. None allows all. Cached rows are reported in either case.
        run: Whether to train the runs that `out` lacks.

    Returns:
        The title, the metric names, and a line for each dataset and row.
    """
    check_single_process("reproduce")
    check_minutes(minutes)
    (table_name,) = _resolve_names("TABLE", [f"table{table}" if str(table).isdecimal() else table], list(_TABLES))
    published, measure_row = _TABLES[table_name]
    trainable_rows = _resolve_names("--rows", rows, list(published.rows)) if run else []
    output_directory = Path(out)
    check_destination(output_directory, overwrite=True)
    cache = ExperimentCache(output_directory, None if data is None else Path(data))
    results = []
    for dataset in _resolve_names("--datasets", datasets, published.datasets):
        for row_name in published.rows:
            request = _RowRequest(row_name, dataset, published.metrics, row_name in trainable_rows, minutes)
            values, note = measure_row(cache, request)
            published_values = published.get_values(row_name, dataset)
            results.append(ResultRow(row=row_name, dataset=dataset, ours=values, paper=published_values, note=note))
    metric_names = next((result["ours"] for result in results if result["ours"]), published.metrics)
    return ResultTable(published.title, list(metric_names), results)
