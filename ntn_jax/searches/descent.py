"""Searches with one individual: L-BFGS on successive batches (Algorithm 1), and Adam as a baseline."""

from functools import partial
from typing import Any, NamedTuple

import jax
import optax
from jax.typing import ArrayLike
from jaxtyping import Array

from kg_core.training.optimizers import ParameterGroup, build_dense_optimizer
from ntn_jax.batches import Batch
from ntn_jax.entities import EntityFeatures
from ntn_jax.objective import Costs, Objective, compute_cost
from ntn_jax.population import Params, Population, select_individuals, tile_individual
from ntn_jax.problem import Counters, Problem


class LbfgsState(NamedTuple):
    population: Population
    """Of size 1."""
    costs: Costs


class LbfgsSearch:
    """A generation is one local step."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem

    def _build_state(self, population: Population, counters: Counters) -> tuple[LbfgsState, Counters]:
        costs, counters = self._problem.compute_costs(population, counters)
        return LbfgsState(population, costs), counters

    def init_state(self, key: Array, counters: Counters) -> tuple[LbfgsState, Counters]:
        return self._build_state(*self._problem.init_population(counters))

    def run_generation(self, key: Array, state: LbfgsState, counters: Counters) -> tuple[LbfgsState, Counters]:
        return self._build_state(*self._problem.run_local_steps(state.population, counters))

    def get_best_individual(self, state: LbfgsState) -> tuple[Params, Array]:
        return select_individuals((state.population, state.costs), 0)


class AdamState(NamedTuple):
    params: Params
    optimizer_state: Any
    cost: Array


def _build_optimizer(learning_rate: ArrayLike) -> optax.GradientTransformation:
    """Returns Adam for all parameters. It has no weight decay, because the cost includes the L2 penalty."""
    return build_dense_optimizer({"all": ParameterGroup(learning_rate)}, labels="all")


@partial(jax.jit, static_argnames="objective", donate_argnames="optimizer_state")
def _run_adam_step(
    objective: Objective,
    params: Params,
    optimizer_state: Any,
    features: EntityFeatures,
    batch: Batch,
    l2_weight: float,
    learning_rate: float,
) -> tuple[Any, Any]:
    gradients = jax.grad(compute_cost, 1)(objective, params, features, batch, l2_weight)
    updates, optimizer_state = _build_optimizer(learning_rate).update(gradients, optimizer_state, params)
    return optax.apply_updates(params, updates), optimizer_state


class AdamSearch:
    """A generation computes as many gradients as the shortest possible local step, each on a new batch."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem

    def _run_steps(self, params: Params, optimizer_state: Any, counters: Counters) -> tuple[AdamState, Counters]:
        problem = self._problem
        config = problem.config
        for _ in range(config.iterations + 1):
            params, optimizer_state = _run_adam_step(
                problem.objective,
                params,
                optimizer_state,
                problem.features,
                problem.sampler.sample_batch(counters.next_batch_index),
                config.regularization,
                config.learning_rate,
            )
            counters = counters.add_work(batch_count=1, cost_evaluation_count=1)
        costs, counters = problem.compute_costs(tile_individual(params, 1), counters)
        return AdamState(params, optimizer_state, costs[0]), counters

    def init_state(self, key: Array, counters: Counters) -> tuple[AdamState, Counters]:
        params = self._problem.initial_params
        return self._run_steps(params, _build_optimizer(self._problem.config.learning_rate).init(params), counters)

    def run_generation(self, key: Array, state: AdamState, counters: Counters) -> tuple[AdamState, Counters]:
        return self._run_steps(state.params, state.optimizer_state, counters)

    def get_best_individual(self, state: AdamState) -> tuple[Params, Array]:
        return state.params, state.cost
