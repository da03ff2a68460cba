"""The interface between a model and the training loop."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple, Protocol, TypedDict

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from kg_core.scoring.scorer import Weights


class StopReason(StrEnum):
    COMPLETED = "completed"
    EARLY_STOP = "early_stop"
    TIME_LIMIT = "time_limit"
    INTERRUPTED = "interrupted"
    NON_FINITE_LOSS = "non_finite_loss"


class StepMetrics(NamedTuple):
    """The result of one `run_steps` call."""

    loss: float
    """The mean over the call's steps."""
    cost_evaluation_count: int | None = None
    """For a search, how often the cost has been evaluated since the first step."""


class Trainer[State](Protocol):
    """A training algorithm as pure functions of its state. It holds no mutable state and reads no clock.

    What a step does depends only on the state, the seed and the step's index, so a resumed run repeats exactly.
    """

    @property
    def steps_per_epoch(self) -> float: ...

    @property
    def max_steps_per_call(self) -> int: ...

    def init_state(self) -> State:
        """Returns the state before the first step, in new buffers."""

    def run_steps(self, state: State, start_step: int, step_count: int, total_steps: int) -> tuple[State, StepMetrics]:
        """Runs at most `max_steps_per_call` steps of a schedule of `total_steps`. May donate the buffers of `state`."""

    def get_weights(self, state: State) -> Weights:
        """Returns what the stage keeps if `state` is its best, as nested dicts of arrays."""

    def serialize_state(self, state: State) -> dict[str, Any]:
        """Returns host arrays by path (see `flatten_state`), which do not depend on the number of devices."""

    def deserialize_state(self, arrays: Mapping[str, Any]) -> State: ...


class HistoryEntry(NamedTuple):
    step: int
    loss: float
    valid_metric: float | None
    training_seconds: float
    """Spent in `run_steps` since the first step, without evaluations and checkpoints."""
    cost_evaluation_count: int | None


class EvaluationRecord(TypedDict):
    step: int
    loss: float
    valid_mrr: float | None


class StageReport(TypedDict, total=False):
    """A stage in the training report. One that was skipped has only `name`, `stop_reason` and `steps`."""

    name: str
    epochs: float
    seconds: float
    stop_reason: str
    planned_steps: int
    steps: int
    best_step: int
    valid_mrr: float | None
    history: list[EvaluationRecord]


@dataclass(frozen=True)
class StageResult:
    name: str
    weights: Weights
    """`Trainer.get_weights` at `best_step`, on the host."""
    stop_reason: StopReason
    step_count: int
    planned_step_count: int
    best_step: int
    """0 if no evaluation improved on the initial weights."""
    best_metric: float | None
    epochs: float
    seconds: float
    history: tuple[HistoryEntry, ...]
    preempts_later_stages: bool
    """Whether the stage took the time of the later stages, because they would have had too little."""

    def build_report(self) -> StageReport:
        """Returns the stage's entry in the training report. Its validation metric must be the MRR."""
        return StageReport(
            name=self.name,
            epochs=self.epochs,
            seconds=self.seconds,
            stop_reason=self.stop_reason.value,
            planned_steps=self.planned_step_count,
            steps=self.step_count,
            best_step=self.best_step,
            valid_mrr=self.best_metric,
            history=[
                EvaluationRecord(step=entry.step, loss=entry.loss, valid_mrr=entry.valid_metric)
                for entry in self.history
            ],
        )


def combine_stop_reasons(reasons: Sequence[str]) -> str:
    """Returns a run's stop reason from those of its stages: the most severe, or else the last."""
    for reason in (StopReason.NON_FINITE_LOSS, StopReason.INTERRUPTED, StopReason.TIME_LIMIT):
        if reason in reasons:
            return reason.value
    return str(reasons[-1] if reasons else StopReason.COMPLETED)


def run_compiled_steps[State](
    train_step: Callable[[State, Array], tuple[State, Array]], state: State, step_count: Array | int
) -> tuple[State, Float[Array, ""]]:
    """Applies `train_step(state, index)` for each index below `step_count`, inside compiled code.

    `step_count` may be traced, so that calls of any length share one compilation.

    Returns:
        The final state, and the mean of the steps' losses.
    """

    def run_step(index: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        state, loss = train_step(carry[0], index)
        return state, carry[1] + loss / step_count

    return jax.lax.fori_loop(0, step_count, run_step, (state, jnp.zeros(())))
