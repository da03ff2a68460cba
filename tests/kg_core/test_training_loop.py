"""The training loop and the time budget, with a scripted trainer and a simulated clock."""

from dataclasses import dataclass, replace
from math import nan

import numpy as np
import pytest

from kg_core.errors import InputError
from kg_core.runtime import deadline
from kg_core.runtime.deadline import Deadline, take_until
from kg_core.storage.checkpoints import (
    CHECKPOINT_VERSION,
    CheckpointStore,
    flatten_state,
    read_run_metadata,
    unflatten_state,
)
from kg_core.training.budget import TimeBudget
from kg_core.training.callbacks import Callback, CheckpointCallback
from kg_core.training.loop import FitContext, run_stage
from kg_core.training.stage import StageCost, StageSpec, Validator, space_evaluations_by_work
from kg_core.training.trainer import StepMetrics

SPEC = StageSpec("stage", 100, lambda total: sorted({*range(10, total, 10), total}), StageCost(scores_per_query=100))


class SimulatedClock:
    def __init__(self):
        self.now = 0.0

    def monotonic(self):
        return self.now


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(deadline, "time", simulated_clock := SimulatedClock())
    return simulated_clock


@dataclass(frozen=True)
class CountingTrainer:
    """Its only weight counts the steps."""

    clock: SimulatedClock
    step_seconds: float = 0.0
    compile_seconds: float = 0.0
    divergence_step: int = 10**9
    steps_per_epoch = 10
    max_steps_per_call = 4

    def init_state(self):
        return {"count": np.zeros(1)}

    def run_steps(self, state, start_step, step_count, total_steps):
        assert (state["count"][0], step_count) == (start_step, min(step_count, total_steps - start_step, 4))
        self.clock.now += step_count * self.step_seconds + (0 if start_step else self.compile_seconds)
        loss = nan if start_step + step_count >= self.divergence_step else 1.0
        return {"count": state["count"] + step_count}, StepMetrics(loss)

    def get_weights(self, state):
        return state

    def serialize_state(self, state):
        return flatten_state(state)

    def deserialize_state(self, arrays):
        return unflatten_state(arrays, self.init_state())


class ScriptedValidationSet:
    def __init__(self, metric_at_step):
        self._metric_at_step = metric_at_step

    def __len__(self):
        return 1

    def compute_mrr(self, state, query_limit=None):
        return self._metric_at_step(state["count"][0])


class RecordingCallback(Callback):
    def __init__(self, stop_step=10**9):
        self.evaluations = []
        self._stop_step = stop_step
        self._step = 0

    def on_evaluation(self, metrics):
        self.evaluations.append(metrics)

    def on_steps_end(self, event):
        self._step = event.step

    def is_stop_requested(self):
        return self._step >= self._stop_step


def build_validator(metric_at_step):
    return Validator(ScriptedValidationSet(metric_at_step), lambda state: state)


def compute_peaked_metric(step):
    """Returns a validation metric whose maximum is at step 30."""
    return 1 - abs(step - 30) / 1000


def summarize_result(result):
    return result.stop_reason, result.step_count, result.best_step, result.weights["count"][0]


@pytest.mark.parametrize(
    ("metric_at_step", "changes", "expected"),
    [
        (compute_peaked_metric, {}, ("early_stop", 70, 30, 30)),
        (lambda step: 0.5, {}, ("completed", 100, 100, 100)),
        (compute_peaked_metric, {"stops_early": False}, ("completed", 100, 100, 100)),
        (lambda step: step / 1000, {"initial_metric": 0.5}, ("completed", 100, 0, 0)),
    ],
    ids=["peak", "ties", "fixed length", "below the initial metric"],
)
def test_stage_keeps_the_best_weights(clock, metric_at_step, changes, expected):
    result = run_stage(replace(SPEC, **changes), CountingTrainer(clock), build_validator(metric_at_step), FitContext())
    assert summarize_result(result) == expected


@pytest.mark.parametrize(("divergence_step", "expected_step"), [(1, 0), (25, 20)])
def test_divergence_keeps_the_last_evaluated_weights(clock, divergence_step, expected_step):
    result = run_stage(SPEC, CountingTrainer(clock, divergence_step=divergence_step), None, FitContext())
    assert (result.stop_reason, result.weights["count"][0]) == ("non_finite_loss", expected_step)


def test_callback_receives_each_evaluation(clock):
    callback = RecordingCallback()
    run_stage(SPEC, CountingTrainer(clock), build_validator(compute_peaked_metric), FitContext(callbacks=[callback]))
    received = [(metrics.step, metrics.epoch, metrics.valid_metric) for metrics in callback.evaluations]
    assert received == [(step, step / 10, compute_peaked_metric(step)) for step in range(10, 71, 10)]


def test_interrupted_stage_resumes_to_the_uninterrupted_result(clock, tmp_path):
    def run_with_checkpoints(*callbacks):
        store = CheckpointStore(tmp_path, resumed_run=read_run_metadata(tmp_path))
        context = FitContext(checkpoints=store, callbacks=[CheckpointCallback(store), *callbacks])
        return run_stage(SPEC, CountingTrainer(clock), build_validator(compute_peaked_metric), context)

    assert summarize_result(run_with_checkpoints(RecordingCallback(stop_step=12))) == ("interrupted", 18, 18, 18)
    expected = run_stage(SPEC, CountingTrainer(clock), build_validator(compute_peaked_metric), FitContext())
    for _ in range(2):  # The second run finds the finished stage.
        resumed = run_with_checkpoints()
        assert (summarize_result(resumed), resumed.history) == (summarize_result(expected), expected.history)


def test_checkpoint_of_another_release_is_rejected(clock, tmp_path):
    store = CheckpointStore(tmp_path)
    run_stage(SPEC, CountingTrainer(clock), None, FitContext(checkpoints=store, callbacks=[CheckpointCallback(store)]))
    path = tmp_path / "checkpoint.kgc" / "run.json"
    path.write_text(path.read_text().replace(f'"version": {CHECKPOINT_VERSION}, ', ""))
    with pytest.raises(InputError, match=r"from another release.*--overwrite"):
        read_run_metadata(tmp_path)


@pytest.mark.parametrize("step_seconds", [0.01, 0.1, 1.0])
def test_plan_fills_the_time_limit_at_any_machine_speed(clock, step_seconds):
    context = FitContext(budget=TimeBudget.create(minutes=2))
    trainer = CountingTrainer(clock, step_seconds, compile_seconds=100 * step_seconds / 10)
    result = run_stage(replace(SPEC, step_count=10**5), trainer, None, context)
    assert (result.stop_reason, result.step_count) == ("time_limit", result.planned_step_count)
    assert 100 < clock.now < 120


def test_stage_leaves_later_stages_their_time_fraction_and_compile_time(clock):
    later_cost = StageCost(100, training_weight=3, training_compile_units=4)
    context = FitContext(budget=TimeBudget.create(minutes=2))
    spec = replace(SPEC, step_count=10**5, later_costs=(later_cost,))
    result = run_stage(spec, CountingTrainer(clock, 0.01, compile_seconds=5), None, context)
    available_seconds = 117.8 - 5.5 - 4 * 5
    assert result.step_count * 0.01 == pytest.approx(0.9 * available_seconds / 4, rel=0.02)
    assert context.budget.has_time_for([later_cost] * 4, [])
    assert not context.budget.has_time_for([later_cost] * 5, [])


@pytest.mark.parametrize(("step_count", "expected"), [(1000, False), (10**5, True)])
@pytest.mark.parametrize("may_shorten", [True, False])
def test_stage_preempts_optional_later_stages_if_it_would_be_undertrained(clock, step_count, expected, may_shorten):
    spec = replace(
        SPEC, step_count=step_count, later_costs=(SPEC.cost,), min_plan_fraction=0.25, may_shorten=may_shorten
    )
    result = run_stage(spec, CountingTrainer(clock, 0.01), None, FitContext(budget=TimeBudget.create(minutes=2)))
    assert result.preempts_later_stages == expected
    assert (clock.now > 100) == expected


def test_stage_that_cannot_be_shortened_stops_at_the_deadline(clock):
    spec = replace(SPEC, step_count=10**5, may_shorten=False)
    result = run_stage(spec, CountingTrainer(clock, 0.1), None, FitContext(budget=TimeBudget.create(minutes=1)))
    assert (result.stop_reason, result.planned_step_count) == ("time_limit", 10**5)
    assert result.best_step == result.step_count
    assert 58 < clock.now < 58.5


def test_expired_budget_allows_exactly_one_step(clock):
    context = FitContext(budget=TimeBudget.create(minutes=1, start_time=-100))
    result = run_stage(SPEC, CountingTrainer(clock, 0.1), build_validator(compute_peaked_metric), context)
    assert summarize_result(result) == ("time_limit", 1, 1, 1)


@pytest.mark.parametrize(("seconds", "expected"), [(-1, [0]), (7, [0, 1, 2]), (100, [0, 1, 2, 3, 4])])
def test_take_until_stops_before_an_item_would_pass_the_deadline(clock, seconds, expected):
    items = []
    for item in take_until(range(5), Deadline.create_after(seconds)):
        items.append(item)
        clock.now += 2
    assert items == expected


def test_evaluations_are_fewer_when_validation_is_expensive():
    assert space_evaluations_by_work(3, scores_per_step=100, scores_per_evaluation=0) == [1, 2, 3]
    assert space_evaluations_by_work(100, scores_per_step=10, scores_per_evaluation=200) == [50, 100]
    assert space_evaluations_by_work(100, scores_per_step=1, scores_per_evaluation=10**6) == [100]
