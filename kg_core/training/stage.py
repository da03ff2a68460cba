"""The description of a training stage, and the plan that the time budget makes of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kg_core.evaluation.validation import ValidationSet
from kg_core.runtime.deadline import Deadline
from kg_core.scoring.scorer import BoundScorer

MAX_EVALUATION_COUNT = 10
MAX_EVALUATIONS_WITHOUT_IMPROVEMENT = 4


@dataclass(frozen=True)
class StageCost:
    """The relative costs of training and scoring with one stage's model. None of them is a time.

    The budget converts them to seconds by the rates that it measures. A compile unit is the compilation of a plain
    decoder's train step.
    """

    scores_per_query: float
    """The work of ranking one query, in scores of one candidate."""
    training_weight: float = 1.0
    """The stage's fraction of the training time, relative to the other stages of the run."""
    training_compile_units: float = 1.0
    scoring_compile_units: float = 0.0
    """What the stage adds to the compilation of an ensemble's scorer."""


@dataclass(frozen=True)
class Validator[State]:
    """How the loop evaluates a trainer's state."""

    validation_set: ValidationSet
    bind_scorer: Callable[[State], BoundScorer]
    metric_name: str = "MRR"
    compute_metric: Callable[[BoundScorer], float] | None = None
    """Higher is better. None selects the filtered MRR on `validation_set`."""

    def evaluate_state(self, state: State) -> float:
        return (self.compute_metric or self.validation_set.compute_mrr)(self.bind_scorer(state))


@dataclass(frozen=True)
class StageSpec:
    """What a model family requests of one stage."""

    name: str
    step_count: int
    list_evaluation_steps: Callable[[int], Sequence[int]]
    """Returns the ascending steps at which to evaluate, given the planned step count, which must be the last."""
    cost: StageCost
    stops_early: bool = True
    """Whether validation selects the weights and may end the stage. Otherwise the last weights are kept."""
    may_shorten: bool = True
    """Whether the budget may plan fewer steps, so that the learning-rate schedule ends before the deadline."""
    max_evaluations_without_improvement: int = MAX_EVALUATIONS_WITHOUT_IMPROVEMENT
    initial_metric: float | None = None
    """The validation metric of the initial weights, which are kept unless an evaluation reaches it."""
    records_every_call: bool = False
    """Whether the history has an entry for each `run_steps` call, and not only for each evaluation."""
    step_unit: str = "step"
    later_costs: tuple[StageCost, ...] = ()
    """Of the stages that follow, for which time is reserved."""
    ensemble_costs: tuple[StageCost, ...] = ()
    """Of all the components that the final model scores with. Empty if it scores as this stage does."""
    min_plan_fraction: float | None = None
    """If set, the later stages are optional. This stage then takes their time if its allocation covers less than this
    fraction of its steps, or if theirs would go mostly to compilation."""


class StagePlan(NamedTuple):
    """A stage's length, as fitted to the time limit. It is recorded, so that a resumed stage keeps it."""

    step_count: int
    is_shortened: bool = False
    preempts_later_stages: bool = False


class StageTimings(NamedTuple):
    """Measured at the start of a stage that has a deadline."""

    compile_seconds: float
    step_seconds: float
    """0 if there was no time to measure it."""
    query_seconds: float
    """For ranking one query; 0 if the stage cannot be validated."""
    scoring_compile_seconds: float
    evaluation_seconds: float
    setup_seconds: float
    """All the time spent on these measurements."""
    completed_step_count: int


class StageSchedule(NamedTuple):
    plan: StagePlan
    deadline: Deadline
    """When the stage must stop, even if it has not completed its plan."""


def space_evaluations_by_work(step_count: int, *, scores_per_step: int, scores_per_evaluation: int) -> list[int]:
    """Returns evenly spaced evaluation steps, few enough that validation is at most about a third of the work.

    Work is counted in scores rather than timed, so that a run without a time limit is reproducible.

    Args:
        step_count: The planned number of steps. The last evaluation is at this step.
        scores_per_step: Number of candidate scores that one training step computes.
        scores_per_evaluation: Number of candidate scores that one evaluation computes.
    """
    evaluation_count = np.clip(step_count * scores_per_step // (2 * scores_per_evaluation + 1), 1, MAX_EVALUATION_COUNT)
    return np.unique(np.linspace(0, step_count, int(evaluation_count) + 1).astype(int))[1:].tolist()
