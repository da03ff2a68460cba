"""The division of `--minutes` among the phases and stages of a run, by rates measured on the running machine."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from math import inf, isfinite

from kg_core.data.graph import Graph
from kg_core.errors import InputError
from kg_core.evaluation.protocols import get_calibration_query_count
from kg_core.runtime.deadline import NO_DEADLINE, Deadline, Stopwatch
from kg_core.training.stage import StageCost, StagePlan, StageSchedule, StageSpec, StageTimings

# Plans use this fraction of their time, and estimates are multiplied by this margin, because rates vary.
_PLANNED_FRACTION = 0.9
_ESTIMATE_MARGIN = 1.25
_MAX_POSTPROCESSING_FRACTION = 1 / 3
# Calibration and evaluation compile the scorer for other batch shapes than validation does.
_POSTPROCESSING_COMPILATION_COUNT = 2
# Fitting an ensemble ranks validation once more than calibration and evaluation do.
_ENSEMBLE_QUERY_FACTOR = 1.5
_MIN_LATER_TIME_PER_SETUP = 2.0
_REPORT_FRACTION = 0.04
_REPORT_AND_REFIT_FRACTION = 0.12


class Phase(Enum):
    """A step of a run, other than a training stage, that can be truncated or skipped."""

    TEXT_ENCODING = auto()
    ENSEMBLE_FITTING = auto()
    CALIBRATION = auto()


_REMAINING_FRACTION_BY_PHASE = {
    Phase.TEXT_ENCODING: 0.6,
    Phase.ENSEMBLE_FITTING: 1 / 4,
    Phase.CALIBRATION: 1 / 2,
}


@dataclass
class MeasuredRates:
    """The slowest rates measured so far in a run. Each is 0 until a stage with a deadline has measured it."""

    seconds_per_compile_unit: float = 0.0
    seconds_per_score: float = 0.0
    scoring_compile_seconds: float = 0.0


def check_minutes(minutes: float | None, flag: str = "--minutes") -> None:
    """Raises InputError, which names `flag`, unless `minutes` is None or finite and positive."""
    if minutes is not None and not (isfinite(minutes) and minutes > 0):
        raise InputError(f"{flag} must be above 0; got {minutes}.")


def count_postprocessing_queries(graph: Graph) -> int:
    """Returns the work of calibrating and evaluating a model of `graph`, in ranked queries."""
    calibration_query_count = 2 * get_calibration_query_count(graph) if len(graph.valid) else 0
    # A triple poses two queries, and a top-k search costs as much as two rankings.
    return 2 * (calibration_query_count + len(graph.valid) + len(graph.test))


@dataclass(frozen=True)
class TimeBudget:
    """The time limit of a command. Budgets derived from it share its stopwatch and its measured rates."""

    minutes: float | None = None
    """None for no limit."""
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    postprocessing_query_count: int = 0
    """Training reserves the time to rank this many queries."""
    rates: MeasuredRates = field(default_factory=MeasuredRates)

    def __post_init__(self) -> None:
        check_minutes(self.minutes)

    @classmethod
    def create(cls, minutes: float | None, start_time: float | None = None) -> "TimeBudget":
        """Returns a budget of `minutes` from `start_time`, a `time.monotonic()` value that defaults to now."""
        return cls(minutes, Stopwatch() if start_time is None else Stopwatch(start_time))

    @property
    def elapsed_seconds(self) -> float:
        return self.stopwatch.elapsed_seconds

    @property
    def deadline(self) -> Deadline:
        """The end of the limit, less a margin for printing the results and exiting."""
        if self.minutes is None:
            return NO_DEADLINE
        seconds = 60 * self.minutes
        return Deadline(self.stopwatch.start_time + seconds - min(1.0 + 0.01 * seconds, 0.25 * seconds))

    def scale_limit(self, fraction: float) -> "TimeBudget":
        """Returns the budget that ends after `fraction` of this one's limit."""
        return replace(self, minutes=self.minutes and fraction * self.minutes)

    def reserve_report(self, will_refit: bool) -> "TimeBudget":
        """Returns the budget for training, calibration and evaluation, which leaves time for the report and refit."""
        return self.scale_limit(1 - (_REPORT_AND_REFIT_FRACTION if will_refit else _REPORT_FRACTION))

    def reserve_postprocessing(self, graph: Graph) -> "TimeBudget":
        """Returns a budget whose stages leave time to calibrate and evaluate on the held-out splits of `graph`."""
        return replace(self, postprocessing_query_count=count_postprocessing_queries(graph))

    def allocate_phase(self, phase: Phase) -> Deadline:
        """Returns the deadline of a phase that starts now."""
        return self.deadline.allocate_fraction(_REMAINING_FRACTION_BY_PHASE[phase])

    def _estimate_compile_seconds(self, costs: Sequence[StageCost]) -> float:
        return self.rates.seconds_per_compile_unit * sum(cost.training_compile_units for cost in costs)

    def _estimate_postprocessing_seconds(self, costs: Sequence[StageCost], remaining_seconds: float) -> float:
        """Returns the time to calibrate and evaluate a model that scores with all of `costs`.

        The ranking time is capped at a fraction of `remaining_seconds`, because ranking can use a sample.
        """
        if not self.postprocessing_query_count:
            return 0.0
        compile_units = sum(cost.scoring_compile_units for cost in costs)
        query_count = self.postprocessing_query_count * (_ENSEMBLE_QUERY_FACTOR if compile_units else 1)
        query_seconds = self.rates.seconds_per_score * sum(cost.scores_per_query for cost in costs)
        ranking_seconds = _ESTIMATE_MARGIN * query_seconds * query_count
        ranking_seconds += _POSTPROCESSING_COMPILATION_COUNT * self.rates.scoring_compile_seconds
        ranking_seconds = min(ranking_seconds, _MAX_POSTPROCESSING_FRACTION * remaining_seconds)
        return self.rates.seconds_per_compile_unit * compile_units + ranking_seconds

    def has_time_for(self, pending_costs: Sequence[StageCost], ensemble_costs: Sequence[StageCost]) -> bool:
        """Whether there is time to compile the pending stages and then to postprocess an ensemble.

        Before any stage has measured its rates, this is true unless the deadline has expired.
        """
        remaining_seconds = self.deadline.remaining_seconds
        postprocessing_seconds = self._estimate_postprocessing_seconds(ensemble_costs, remaining_seconds)
        return self._estimate_compile_seconds(pending_costs) + postprocessing_seconds < remaining_seconds

    def record_compilation(self, cost: StageCost, seconds: float) -> None:
        """Records that the train step of a stage of `cost` took `seconds` to compile."""
        rate = seconds / cost.training_compile_units
        self.rates.seconds_per_compile_unit = max(self.rates.seconds_per_compile_unit, rate)

    def _record_rates(self, spec: StageSpec, timings: StageTimings) -> None:
        self.record_compilation(spec.cost, timings.compile_seconds)
        rates = self.rates
        rates.seconds_per_score = max(rates.seconds_per_score, timings.query_seconds / spec.cost.scores_per_query)
        rates.scoring_compile_seconds = max(rates.scoring_compile_seconds, timings.scoring_compile_seconds)

    def plan_stage(self, spec: StageSpec, timings: StageTimings, plan: StagePlan | None = None) -> StageSchedule:
        """Fits a stage into its fraction of the remaining time.

        Args:
            spec: The requested stage.
            timings: Its measured rates, which later estimates use too.
            plan: The plan of a resumed stage, which is kept.

        Returns:
            The number of steps to run, and the time at which the stage must stop.
        """
        if not self.deadline.is_finite:
            return StageSchedule(plan or StagePlan(spec.step_count), NO_DEADLINE)
        self._record_rates(spec, timings)
        seconds = self.deadline.remaining_seconds
        seconds -= self._estimate_postprocessing_seconds(spec.ensemble_costs or [spec.cost], seconds)
        if spec.min_plan_fraction is None:
            seconds -= self._estimate_compile_seconds(spec.later_costs)
        if plan is not None:
            return StageSchedule(plan, Deadline.create_after(seconds))

        fraction = spec.cost.training_weight / sum(cost.training_weight for cost in (spec.cost, *spec.later_costs))
        preempts = spec.min_plan_fraction is not None and (
            (1 - fraction) * seconds <= _MIN_LATER_TIME_PER_SETUP * timings.setup_seconds
            or fraction * seconds <= spec.min_plan_fraction * spec.step_count * timings.step_seconds
        )
        if not preempts:
            seconds *= fraction
        step_count = _estimate_max_step_count(spec, timings, _PLANNED_FRACTION * seconds)
        if step_count >= spec.step_count:
            plan = StagePlan(spec.step_count, preempts_later_stages=preempts)
        else:
            # The steps that were timed must stay in the first half, where the schedule is constant.
            plan = StagePlan(max(int(step_count), 2 * timings.completed_step_count), True, preempts)
        return StageSchedule(plan, Deadline.create_after(seconds))


def _estimate_max_step_count(spec: StageSpec, timings: StageTimings, seconds: float) -> float:
    """Returns how many steps fit in `seconds` with their evaluations, or infinity if the plan cannot be shortened."""
    if not spec.may_shorten or not timings.step_seconds:
        return inf
    step_count = min(spec.step_count, seconds / timings.step_seconds)
    evaluation_count = len(spec.list_evaluation_steps(max(int(step_count), 1)))
    return min(step_count, (seconds - evaluation_count * timings.evaluation_seconds) / timings.step_seconds)
