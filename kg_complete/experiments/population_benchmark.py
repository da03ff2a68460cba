"""A comparison of the NTN's searches across population sizes and seeds."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any, Literal, TypedDict

from kg_core.calibration.calibrators import fit_classification_calibrator
from kg_core.calibration.thresholds import evaluate_classification
from kg_core.config import Overrides, validate_overrides
from kg_core.data.arrays import Triples
from kg_core.data.graph import Graph
from kg_core.data.splits import strip_test_split
from kg_core.errors import InputError
from kg_core.evaluation.protocols import add_corrupted_triples, label_triples
from kg_core.family import GenerationRecord
from kg_core.progress import log
from kg_core.readers.graph import read_graph
from kg_core.readers.records import FilePath, Rows
from kg_core.runtime.deadline import NO_DEADLINE, Deadline, Stopwatch
from kg_core.runtime.distributed import check_single_process
from kg_core.scoring.scorer import Weights, bind_scorer
from kg_core.storage.atomic import build_json_writer, write_atomically
from kg_core.storage.model_directory import check_destination
from kg_core.training.budget import TimeBudget, check_minutes
from kg_core.training.loop import FitContext
from kg_core.training.trainer import StopReason
from ntn_jax.config import DEFAULT_BENCHMARK_SEARCHES, SEARCHES, NtnConfig, is_setting_applicable
from ntn_jax.family import resolve_config
from ntn_jax.network import NtnScorer
from ntn_jax.population import tile_individual
from ntn_jax.problem import Counters, Problem, build_problem
from ntn_jax.stage import run_search
from ntn_jax.trainer import SearchTrainer

_TIMING_REPEAT_COUNT = 3
_PLANNED_GENERATION_COUNT = 10**6


class _RunMeasurements(TypedDict):
    """The keys of a run that do not depend on the other runs. A None metric could not be measured."""

    search: str
    population: int
    seed: int
    cost: float | None
    """The lowest cost on the evaluation batch."""
    evaluations: int | None
    """Of the cost, with or without its gradient."""
    seconds: float | None
    generations: int
    candidates_per_second: float
    """Individuals whose cost is computed per second, at this population size."""
    valid_accuracy: float | None
    accuracy: float | None
    """On the test split."""
    stop_reason: str
    history: list[GenerationRecord]
    """Empty if the search diverged in its first generation."""


class BenchmarkRun(_RunMeasurements):
    """One search at one population size and seed. The `*_to_target` keys are None if it did not reach the target."""

    target_cost: float | None
    generations_to_target: int | None
    evaluations_to_target: int | None
    seconds_to_target: float | None


type RunMetric = Literal[
    "cost", "candidates_per_second", "accuracy", "generations_to_target", "evaluations_to_target", "seconds_to_target"
]
type RunGroups = dict[tuple[str, int], list[BenchmarkRun]]
"""The runs of each search and population size."""
type MetricSummary = tuple[float, float] | None
"""The mean and standard deviation over seeds, or None if no run has the metric."""


class GroupSummary(TypedDict):
    """The runs of one search and population size."""

    search: str
    population: int
    reached: int
    """How many of the runs reached the target cost."""
    cost: MetricSummary
    candidates_per_second: MetricSummary
    accuracy: MetricSummary
    generations_to_target: MetricSummary
    evaluations_to_target: MetricSummary
    seconds_to_target: MetricSummary


def _summarize_metric(runs: Sequence[BenchmarkRun], metric: RunMetric) -> MetricSummary:
    values = [value for run in runs if (value := run[metric]) is not None]
    if not values:
        return None
    return statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else 0.0


@dataclass(frozen=True)
class BenchmarkResult:
    runs: list[BenchmarkRun]
    target_cost: float | None
    """None if no target was provided and every run diverged in its first generation."""

    def group_runs(self) -> RunGroups:
        """Returns the runs by search and population size."""
        return {key: list(runs) for key, runs in groupby(self.runs, lambda run: (run["search"], run["population"]))}

    def summarize(self) -> list[GroupSummary]:
        """Returns the statistics over seeds of each search and population size."""
        return [
            GroupSummary(
                search=search,
                population=population_size,
                reached=sum(run["seconds_to_target"] is not None for run in runs),
                cost=_summarize_metric(runs, "cost"),
                candidates_per_second=_summarize_metric(runs, "candidates_per_second"),
                accuracy=_summarize_metric(runs, "accuracy"),
                generations_to_target=_summarize_metric(runs, "generations_to_target"),
                evaluations_to_target=_summarize_metric(runs, "evaluations_to_target"),
                seconds_to_target=_summarize_metric(runs, "seconds_to_target"),
            )
            for (search, population_size), runs in self.group_runs().items()
        ]


class _SearchBudget(TimeBudget):
    """A budget that gives all of its limit to the search, with no margin for printing results and exiting."""

    @property
    def deadline(self) -> Deadline:
        return NO_DEADLINE if self.minutes is None else Deadline(self.stopwatch.start_time + 60 * self.minutes)


def _compute_accuracies(graph: Graph, weights: Weights) -> tuple[float | None, float | None]:
    """Returns the validation and test accuracy. A split without false triples gets a corruption of each triple."""
    scorer = bind_scorer(NtnScorer(), weights, len(graph.entities))
    thresholds = fit_classification_calibrator(scorer, graph)

    def compute_accuracy(triples: Triples, false_triples: Triples) -> float | None:
        triples = graph.exclude_training_triples(triples)
        if thresholds is None or not len(triples):
            return None
        rows = label_triples(triples, false_triples) if len(false_triples) else add_corrupted_triples(graph, triples)
        return evaluate_classification(scorer, thresholds, rows)["accuracy"]

    return compute_accuracy(graph.valid, graph.valid_false), compute_accuracy(graph.test, graph.test_false)


def _measure_candidates_per_second(problem: Problem) -> float:
    population = tile_individual(problem.initial_params, problem.config.population)
    durations = []
    for _ in range(1 + _TIMING_REPEAT_COUNT):
        stopwatch = Stopwatch()
        costs, _ = problem.compute_costs(population, Counters())
        costs.block_until_ready()
        durations.append(stopwatch.elapsed_seconds)
    return problem.config.population / statistics.median(durations[1:])  # The first call may compile.


def _measure_run(config: NtnConfig, graph: Graph, minutes: float) -> _RunMeasurements:
    training_graph = strip_test_split(graph)
    problem = build_problem(config, training_graph)
    result = run_search(problem, training_graph, FitContext(budget=_SearchBudget(minutes)))
    history = result.report["history"]
    if result.report["stop_reason"] == StopReason.NON_FINITE_LOSS:
        log.warning(f"{config.search} with seed {config.seed} diverged in generation {len(history) + 1}.")
    candidates_per_second = _measure_candidates_per_second(problem)
    valid_accuracy, test_accuracy = _compute_accuracies(graph, result.weights) if history else (None, None)
    return _RunMeasurements(
        search=config.search,
        population=config.population,
        seed=config.seed,
        cost=min((record["cost"] for record in history), default=None),
        evaluations=history[-1]["evaluations"] if history else None,
        seconds=history[-1]["seconds"] if history else None,
        generations=len(history),
        candidates_per_second=candidates_per_second,
        valid_accuracy=valid_accuracy,
        accuracy=test_accuracy,
        stop_reason=result.report["stop_reason"],
        history=history,
    )


def _add_target_metrics(measurements: _RunMeasurements, target_cost: float | None) -> BenchmarkRun:
    records = (
        record for record in measurements["history"] if target_cost is not None and record["cost"] <= target_cost
    )
    first_record = next(records, None)
    return {
        **measurements,
        "target_cost": target_cost,
        "generations_to_target": first_record["number"] if first_record else None,
        "evaluations_to_target": first_record["evaluations"] if first_record else None,
        "seconds_to_target": first_record["seconds"] if first_record else None,
    }


def _resolve_configs(
    graph: Graph, searches: Sequence[str], population_sizes: Sequence[int], settings: Overrides
) -> list[NtnConfig]:
    """Returns the distinct configs of all searches and sizes. Each search gets the settings that apply to it."""
    if not searches or not population_sizes:
        raise InputError(
            f"--searches and --populations each need at least one value; got {searches!r} and {population_sizes!r}."
        )
    for search in searches:
        if search not in SEARCHES:
            raise InputError(f"Each of --searches must be one of {', '.join(SEARCHES)}; got {search!r}.")
    settings = validate_overrides(NtnConfig, settings)
    for name in settings:
        if not any(is_setting_applicable(name, search) for search in searches):
            raise InputError(f"--{name} applies to none of --searches {','.join(searches)}.")
    configs = []
    for search in searches:
        for population_size in population_sizes:
            requested = {**settings, "search": search, "population": population_size}
            overrides = {name: value for name, value in requested.items() if is_setting_applicable(name, search)}
            config = resolve_config("ntn", validate_overrides(NtnConfig, overrides), graph)
            if config.early_stopping:  # Only the time limit ends a run, and the run keeps its last weights.
                config = replace(config, early_stopping=False, generations=_PLANNED_GENERATION_COUNT)
            configs.append(config)
    return list(dict.fromkeys(configs))


def _write_results(result: BenchmarkResult, output_directory: Path) -> None:
    from kg_complete.experiments.plots import write_figures  # Matplotlib is slow to import.

    output_directory.mkdir(parents=True, exist_ok=True)
    write_atomically(output_directory / "runs.json", build_json_writer(result.runs))
    if result.target_cost is not None:
        write_figures(result.group_runs(), result.target_cost, output_directory)


def benchmark(
    data: Graph | Rows,
    searches: Sequence[str] = DEFAULT_BENCHMARK_SEARCHES,
    populations: Sequence[int] = (4,),
    seeds: int = 3,
    minutes: float = 0.5,
    *,
    target_cost: float | None = None,
    out: FilePath | None = None,
    **settings: Any,
) -> BenchmarkResult:
    """Runs each of the NTN's searches for the same time, at each population size and seed.

    Args:
        data: A graph, or anything that `read_graph` accepts.
        searches: The searches to compare.
        populations: The population sizes of `sa`, `ga` and `pso`. `lbfgs` and `adam` have one individual.
        seeds: The number of seeds, which count up from the setting `seed`.
        minutes: The time limit of each run's search. It excludes compilation.
        target_cost: The cost to which runs are timed. The default is the lowest cost that every run reached.
        out: A new or empty directory for runs.json and the figures.
        **settings: Settings of `--model ntn`. Each is used by the searches that it applies to.

    Returns:
        The runs, ordered by search, population size and seed.
    """
    check_single_process("benchmark")
    check_minutes(minutes)
    if seeds < 1:
        raise InputError(f"--seeds must be at least 1; got {seeds}.")
    output_directory = None if out is None else Path(out)
    if output_directory is not None:
        check_destination(output_directory, overwrite=False, advice="Give a new or empty directory.")
    graph = data if isinstance(data, Graph) else read_graph(data)
    training_graph = strip_test_split(graph)
    measurements = []
    for config in _resolve_configs(training_graph, searches, populations, settings):
        log.info(f"Compiling {config.search} with a population of {config.population}.")
        SearchTrainer(build_problem(config, training_graph)).compile_steps()
        for seed in range(config.seed, config.seed + seeds):
            measurements.append(_measure_run(replace(config, seed=seed), graph, minutes))

    if target_cost is None:
        target_cost = max((run["cost"] for run in measurements if run["cost"] is not None), default=None)
    result = BenchmarkResult([_add_target_metrics(run, target_cost) for run in measurements], target_cost)
    if output_directory is not None:
        _write_results(result, output_directory)
    return result
