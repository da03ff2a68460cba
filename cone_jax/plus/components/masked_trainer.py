"""The trainer of the components that learn from masked batches. No step scores more than its batch's candidates."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array, Float

from cone_jax.plus.components.base import TrainingInputs
from cone_jax.plus.config import PlusConfig, build_static_config
from cone_jax.plus.features.batches import MaskedBatch, MaskedBatchSampler
from cone_jax.plus.features.graph_features import GraphFeatures
from kg_core.runtime.devices import copy_to_host, replicate_arrays
from kg_core.runtime.sharding import constrain_replicated, constrain_sharded
from kg_core.scoring.scorer import Weights
from kg_core.storage.checkpoints import flatten_state, unflatten_state
from kg_core.training.optimizers import compute_learning_rate_scale
from kg_core.training.trainer import StepMetrics, run_compiled_steps

_FINE_TUNING_STEP_FRACTION = 0.25
_MIN_STEP_COUNT = 100


class FrozenInputs(NamedTuple):
    """What a train step reads and never changes."""

    features: GraphFeatures
    bloom_filter: Array
    weights: Weights
    """Of the other components that the step scores with."""


class TrainState(NamedTuple):
    params: Weights
    optimizer_state: Any


class StepContext(NamedTuple):
    seed: Array
    step: Array
    learning_rate_scale: Array


type TrainStep = Callable[[PlusConfig, TrainState, FrozenInputs, MaskedBatch, StepContext], tuple[TrainState, Array]]
"""Returns the next state and the batch's mean loss. It is a static argument, so it must be a module-level function."""


@partial(jax.jit, static_argnames=("train_step", "static_config"), donate_argnames="state")
def run_train_steps(
    train_step: TrainStep,
    static_config: PlusConfig,
    state: TrainState,
    frozen_inputs: FrozenInputs,
    batches: MaskedBatch,
    seed: Array,
    start_step: Array,
    step_count: Array,
    total_steps: Array,
) -> tuple[TrainState, Float[Array, ""]]:
    """Runs consecutive train steps in one compiled call.

    Args:
        train_step: The component's step function.
        static_config: The result of `build_static_config`.
        state: Donated, so the caller must not use it again.
        frozen_inputs: Passed to every step.
        batches: Stacked along a leading step axis. Only the first `step_count` are used.
        seed: The config's seed.
        start_step: The index of the first step in its stage.
        step_count: The number of steps to run.
        total_steps: The length of the stage, which determines the learning rate schedule.

    Returns:
        The new state, and the mean loss of the steps.
    """

    def run_step(state: TrainState, index: Array) -> tuple[TrainState, Array]:
        batch = MaskedBatch(*(array[index] for array in batches))
        queries, answers = constrain_sharded((batch.queries, batch.answers), like=state)
        batch = batch._replace(queries=queries, answers=answers)
        step = start_step + index
        context = StepContext(seed, step, compute_learning_rate_scale(step, total_steps))
        next_state, loss = train_step(static_config, state, frozen_inputs, batch, context)
        return constrain_replicated(next_state, like=state), loss

    return run_compiled_steps(run_step, state, step_count)


def init_adam_state(optimizer: optax.GradientTransformation, params: Weights) -> optax.OptState:
    """Returns the initial state on the host. It is all zeros, so nothing needs to be compiled."""
    return jax.tree.map(lambda array: np.zeros(array.shape, array.dtype), jax.eval_shape(optimizer.init, params))


def compute_step_count(inputs: TrainingInputs, preferred_step_count: int, max_step_count: int) -> int:
    """Returns the default length of a stage, which is shorter in fine-tuning."""
    step_count = min(preferred_step_count, max_step_count)
    if inputs.old_graph is not None:
        step_count = int(_FINE_TUNING_STEP_FRACTION * step_count)
    return max(step_count, _MIN_STEP_COUNT)


def _copy_to_devices(state: TrainState) -> TrainState:
    """Returns new buffers, which `run_train_steps` may donate."""
    return replicate_arrays(jax.tree.map(np.array, state))


@dataclass(frozen=True, eq=False)
class MaskedBatchTrainer:
    """A `Trainer` whose state is replicated, and whose batches are sharded by query."""

    train_step: TrainStep
    config: PlusConfig
    initial_state: TrainState
    frozen_inputs: FrozenInputs
    """Replicated on the devices."""
    sampler: MaskedBatchSampler
    max_steps_per_call: int = 16

    @property
    def steps_per_epoch(self) -> float:
        return self.sampler.steps_per_epoch

    def init_state(self) -> TrainState:
        return _copy_to_devices(self.initial_state)

    def run_steps(
        self, state: TrainState, start_step: int, step_count: int, total_steps: int
    ) -> tuple[TrainState, StepMetrics]:
        batches = [self.sampler.sample_batch(start_step + index) for index in range(step_count)]
        batches += batches[-1:] * (self.max_steps_per_call - step_count)  # Padding, so that all calls have one shape.
        state, loss = run_train_steps(
            self.train_step,
            build_static_config(self.config),
            state,
            self.frozen_inputs,
            MaskedBatch(*map(np.stack, zip(*batches, strict=True))),
            *map(np.int32, (self.config.seed, start_step, step_count, total_steps)),
        )
        return state, StepMetrics(float(loss))

    def get_weights(self, state: TrainState) -> Weights:
        return state.params

    def serialize_state(self, state: TrainState) -> dict[str, Any]:
        return flatten_state(copy_to_host(state))

    def deserialize_state(self, arrays: Mapping[str, Any]) -> TrainState:
        return _copy_to_devices(unflatten_state(arrays, self.initial_state))
