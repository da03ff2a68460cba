"""The training loop of every model: it plans a stage, runs its steps, evaluates, and keeps the best weights.

A run resumes by starting again, and each stage then restores its state or its result from the checkpoint store. So
everything else must follow from the data, the config and the seed, or go through `get_or_record_decision`.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import isfinite

import jax
import numpy as np

from kg_core.errors import NonFiniteError
from kg_core.progress import log
from kg_core.runtime.deadline import NO_DEADLINE, Deadline, Stopwatch
from kg_core.runtime.devices import copy_to_host
from kg_core.runtime.distributed import broadcast_value, gather_values
from kg_core.scoring.scorer import QUERY_BATCH_SIZE, Weights
from kg_core.storage.checkpoints import Checkpoint, CheckpointStore
from kg_core.training.budget import TimeBudget
from kg_core.training.callbacks import Callback, EvaluationMetrics, ProgressCallback, StepEvent
from kg_core.training.stage import StagePlan, StageSpec, StageTimings, Validator
from kg_core.training.trainer import HistoryEntry, StageResult, StepMetrics, StopReason, Trainer

_TIMING_WINDOW_SECONDS = 0.5


@dataclass
class FitContext:
    """What the stages of one run share."""

    budget: TimeBudget = field(default_factory=TimeBudget)
    checkpoints: CheckpointStore = field(default_factory=CheckpointStore)
    callbacks: Sequence[Callback] = field(default_factory=lambda: [ProgressCallback()])
    is_interrupted: bool = False
    """The result of the latest `poll_interrupt`."""

    def poll_interrupt(self) -> bool:
        """Returns whether a callback of any process has requested a stop. All processes must call this together."""
        is_requested = self.is_interrupted or any(callback.is_stop_requested() for callback in self.callbacks)
        self.is_interrupted = any(gather_values(is_requested))
        return self.is_interrupted


@dataclass
class _StageProgress:
    """What a checkpoint records of a stage, besides its arrays."""

    plan: StagePlan
    best_metric: float | None
    step: int = 0
    best_step: int = 0
    evaluations_without_improvement: int = 0
    history: list[HistoryEntry] = field(default_factory=list)
    stop_reason: StopReason | None = None
    seconds: float = 0.0
    training_seconds: float = 0.0


class _StageRun[State]:
    """The mutable state of one `run_stage` call."""

    def __init__(
        self, spec: StageSpec, trainer: Trainer[State], validator: Validator[State] | None, context: FitContext
    ) -> None:
        self._spec = spec
        self._trainer = trainer
        self._context = context
        self._validator = validator if validator is not None and len(validator.validation_set) else None
        self._stopwatch = Stopwatch()
        self._progress = _StageProgress(StagePlan(spec.step_count), spec.initial_metric)
        self._best_weights: Weights = {}
        self._latest_metrics = StepMetrics(0.0)
        self._step_seconds = 0.0
        self._evaluation_seconds = 0.0
        self._state: State

    def _restore_checkpoint(self, checkpoint: Checkpoint) -> None:
        progress = _StageProgress(**checkpoint.metadata)
        progress.plan = StagePlan(*progress.plan)
        progress.history = [HistoryEntry(*entry) for entry in progress.history]
        progress.stop_reason = progress.stop_reason and StopReason(progress.stop_reason)
        self._progress = progress
        self._stopwatch = Stopwatch(self._stopwatch.start_time - progress.seconds)
        self._best_weights = checkpoint.arrays.get("best_weights", {})
        if progress.stop_reason is None:
            self._state = self._trainer.deserialize_state(checkpoint.arrays["state"])
        log.info(
            f"{self._spec.name}: resumed at {self._spec.step_unit} {progress.step:,} of {progress.plan.step_count:,}."
        )

    def _build_checkpoint(self) -> Checkpoint:
        """Returns the progress, the best weights and, unless the stage has finished, the trainer's state."""
        state = {} if self._progress.stop_reason else self._trainer.serialize_state(self._state)
        metadata = vars(self._progress) | {"seconds": self._stopwatch.elapsed_seconds}
        return Checkpoint(metadata, {"best_weights": self._best_weights, "state": state})

    def _record_history(self, valid_metric: float | None) -> None:
        """Appends a history entry for the current step, replacing any entry of the same step."""
        progress = self._progress
        if progress.history and progress.history[-1].step == progress.step:
            progress.history.pop()
        loss, cost_evaluation_count = self._latest_metrics
        entry = HistoryEntry(progress.step, loss, valid_metric, progress.training_seconds, cost_evaluation_count)
        progress.history.append(entry)

    def _run_steps(self, max_step_count: int) -> None:
        """Makes one call of the trainer. Raises NonFiniteError if its loss is NaN or infinite."""
        progress = self._progress
        step_count = min(max_step_count, self._trainer.max_steps_per_call)
        stopwatch = Stopwatch()
        self._state, metrics = self._trainer.run_steps(self._state, progress.step, step_count, progress.plan.step_count)
        if not isfinite(metrics.loss):
            raise NonFiniteError
        seconds = stopwatch.elapsed_seconds
        # The first call's time is mostly compilation, so it is no estimate of the step time.
        self._step_seconds = seconds / step_count if progress.step else 0.0
        self._latest_metrics = metrics
        progress.step += step_count
        progress.training_seconds += seconds
        if self._spec.records_every_call:
            self._record_history(None)

    def _measure_steps(self) -> float:
        """Runs the first steps of the stage to time them. Returns the seconds of the first, which compiles."""
        stopwatch = Stopwatch()
        self._run_steps(1)
        compile_seconds = stopwatch.elapsed_seconds
        window = Deadline.create_after(min(_TIMING_WINDOW_SECONDS, self._context.budget.deadline.remaining_seconds))
        needs_step_time = self._spec.may_shorten or self._spec.min_plan_fraction is not None
        # These steps are in the first half of any plan, where the learning rate does not depend on its length.
        while needs_step_time and broadcast_value(
            not window.is_expired and 4 * self._progress.step <= self._spec.step_count
        ):
            self._run_steps(self._progress.step)  # Doubling amortizes the overhead of a call.
        return compile_seconds

    def _measure_ranking(self) -> tuple[float, float]:
        """Returns the seconds to rank one validation query, and to compile that ranking."""
        if self._validator is None:
            return 0.0, 0.0
        validation_set = self._validator.validation_set
        scorer = self._validator.bind_scorer(self._state)
        durations = []
        for _ in range(2):
            stopwatch = Stopwatch()
            validation_set.compute_mrr(scorer, QUERY_BATCH_SIZE)
            durations.append(stopwatch.elapsed_seconds)
        query_seconds = durations[1] / min(QUERY_BATCH_SIZE, len(validation_set))
        if self._spec.stops_early:
            self._evaluation_seconds = query_seconds * len(validation_set)
        return query_seconds, max(durations[0] - durations[1], 0.0)

    def _plan_stage(self, is_resumed: bool) -> Deadline:
        """Fits the plan to the budget, and returns the time at which the stage must stop."""
        if not self._context.budget.deadline.is_finite:
            return NO_DEADLINE
        stopwatch = Stopwatch()
        compile_seconds = 0.0 if is_resumed else self._measure_steps()
        query_seconds, scoring_compile_seconds = self._measure_ranking()
        timings = StageTimings(
            compile_seconds=compile_seconds,
            step_seconds=self._step_seconds,
            query_seconds=query_seconds,
            scoring_compile_seconds=scoring_compile_seconds,
            evaluation_seconds=self._evaluation_seconds,
            setup_seconds=stopwatch.elapsed_seconds,
            completed_step_count=self._progress.step,
        )
        schedule = self._context.budget.plan_stage(self._spec, timings, self._progress.plan if is_resumed else None)
        self._progress.plan = StagePlan(*broadcast_value(schedule.plan))
        return schedule.deadline

    def _copy_weights(self, state: State) -> Weights:
        """Returns a host copy of the weights, which stays valid after the buffers of `state` are donated."""
        return jax.tree.map(np.array, copy_to_host(self._trainer.get_weights(state)))

    def _evaluate_state(self) -> None:
        """Keeps the current weights unless validation prefers earlier ones. A tie counts as an improvement."""
        progress = self._progress
        metric = None
        if self._validator is not None and self._spec.stops_early:
            stopwatch = Stopwatch()
            metric = broadcast_value(self._validator.evaluate_state(self._state))
            self._evaluation_seconds = min(self._evaluation_seconds or np.inf, stopwatch.elapsed_seconds)
            # Early stopping ignores the initial metric, which may be higher while the learning rate is high.
            is_stalled = any(
                metric < entry.valid_metric for entry in progress.history if entry.valid_metric is not None
            )
            progress.evaluations_without_improvement = progress.evaluations_without_improvement + 1 if is_stalled else 0
        self._record_history(metric)
        metrics = EvaluationMetrics(
            stage=self._spec.name,
            step=progress.step,
            total_steps=progress.plan.step_count,
            epoch=progress.step / self._trainer.steps_per_epoch,
            loss=self._latest_metrics.loss,
            metric_name=self._validator.metric_name if self._validator else "MRR",
            valid_metric=metric,
            seconds=self._stopwatch.elapsed_seconds,
        )
        for callback in self._context.callbacks:
            callback.on_evaluation(metrics)
        if metric is not None and progress.best_metric is not None and metric < progress.best_metric:
            return
        weights = self._copy_weights(self._state)
        # The sum of squares also detects weights that are finite but would overflow a score.
        if not all(np.isfinite(np.vdot(array, array)) for array in jax.tree.leaves(weights)):
            raise NonFiniteError
        self._best_weights = weights
        progress.best_metric = metric
        progress.best_step = progress.step

    def _get_stop_reason(self, is_out_of_time: bool) -> StopReason | None:
        progress = self._progress
        if progress.step >= progress.plan.step_count:
            return StopReason.TIME_LIMIT if progress.plan.is_shortened else StopReason.COMPLETED
        if is_out_of_time:
            return StopReason.TIME_LIMIT
        if progress.evaluations_without_improvement >= self._spec.max_evaluations_without_improvement:
            return StopReason.EARLY_STOP
        return None

    def _notify_steps_end(self, is_interrupted: bool) -> None:
        event = StepEvent(
            stage=self._spec.name,
            step=self._progress.step,
            total_steps=self._progress.plan.step_count,
            step_unit=self._spec.step_unit,
            is_finished=self._progress.stop_reason is not None,
            is_interrupted=is_interrupted,
            build_checkpoint=self._build_checkpoint,
        )
        for callback in self._context.callbacks:
            callback.on_steps_end(event)

    def _is_out_of_time(self, deadline: Deadline) -> bool:
        """Whether one more step and an evaluation would pass `deadline`."""
        return broadcast_value(bool(self._evaluation_seconds + self._step_seconds > deadline.remaining_seconds))

    def _run_until_stopped(self, deadline: Deadline, has_timed_steps: bool) -> None:
        """Runs steps and evaluations until the stage has a stop reason.

        Evaluation steps depend only on the plan, so a resumed stage evaluates at the same steps.

        Args:
            deadline: When the stage must stop.
            has_timed_steps: Whether `_plan_stage` has already run steps.
        """
        progress = self._progress
        evaluation_steps = self._spec.list_evaluation_steps(progress.plan.step_count)
        # The timed steps replace the first call, since they may have reached an evaluation or the deadline.
        skips_call = has_timed_steps
        while progress.stop_reason is None:
            next_index = bisect_left(evaluation_steps, progress.step if skips_call else progress.step + 1)
            evaluation_step = evaluation_steps[next_index]
            if not skips_call:
                available_seconds = deadline.remaining_seconds - self._evaluation_seconds
                max_step_count = max(1, available_seconds / max(self._step_seconds, 1e-6))
                self._run_steps(broadcast_value(int(min(evaluation_step - progress.step, max_step_count))))
            skips_call = False
            is_out_of_time = self._is_out_of_time(deadline)
            is_evaluated = progress.step >= evaluation_step or is_out_of_time
            if is_evaluated:
                self._evaluate_state()
                progress.stop_reason = self._get_stop_reason(is_out_of_time)
            is_interrupted = self._context.poll_interrupt()
            self._notify_steps_end(is_interrupted)
            if is_interrupted and progress.stop_reason is None:
                if not is_evaluated:  # After the checkpoint, because an uninterrupted run has no evaluation here.
                    self._evaluate_state()
                progress.stop_reason = StopReason.INTERRUPTED

    def run(self) -> StageResult:
        checkpoint = self._context.checkpoints.read_checkpoint(self._spec.name)
        if checkpoint is None:
            self._state = self._trainer.init_state()
        else:
            self._restore_checkpoint(checkpoint)
        progress = self._progress
        try:
            if progress.stop_reason is None:
                start_step = progress.step
                deadline = self._plan_stage(is_resumed=checkpoint is not None)
                self._run_until_stopped(deadline, has_timed_steps=progress.step > start_step)
        except NonFiniteError:
            progress.stop_reason = StopReason.NON_FINITE_LOSS
            self._notify_steps_end(is_interrupted=False)
        assert progress.stop_reason is not None
        return StageResult(
            name=self._spec.name,
            weights=self._best_weights or self._copy_weights(self._trainer.init_state()),
            stop_reason=progress.stop_reason,
            step_count=progress.step,
            planned_step_count=progress.plan.step_count,
            best_step=progress.best_step,
            best_metric=progress.best_metric,
            epochs=progress.step / self._trainer.steps_per_epoch,
            seconds=self._stopwatch.elapsed_seconds,
            history=tuple(progress.history),
            preempts_later_stages=progress.plan.preempts_later_stages,
        )


def run_stage[State](
    spec: StageSpec, trainer: Trainer[State], validator: Validator[State] | None, context: FitContext
) -> StageResult:
    """Trains one stage, or continues it from its checkpoint.

    Args:
        spec: The stage's length, evaluation schedule and costs.
        trainer: The training algorithm.
        validator: Selects the best weights if `spec.stops_early`, and times ranking for the budget. None if the
            stage's weights cannot be scored on their own.
        context: The run's budget, checkpoint store and callbacks.

    Returns:
        The best weights and the history. If the loss becomes NaN or infinite, the weights are the last good ones.
    """
    try:
        return _StageRun(spec, trainer, validator, context).run()
    finally:
        for callback in context.callbacks:
            callback.on_stage_end(spec.name)
