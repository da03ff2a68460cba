"""The `Trainer` of the NTN, whose step is one generation of a search."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import optax

from kg_core.runtime.devices import copy_to_host, replicate_arrays
from kg_core.scoring.scorer import BoundScorer, Weights, bind_scorer
from kg_core.storage.checkpoints import flatten_state, unflatten_state
from kg_core.training.trainer import StepMetrics
from ntn_jax.network import NtnScorer
from ntn_jax.population import Params
from ntn_jax.problem import Counters, Problem
from ntn_jax.searches.annealing import AnnealingSearch
from ntn_jax.searches.base import Search
from ntn_jax.searches.descent import AdamSearch, LbfgsSearch
from ntn_jax.searches.genetic import GeneticSearch
from ntn_jax.searches.swarm import SwarmSearch

SEARCH_CLASSES: dict[str, Callable[[Problem], Search[Any]]] = {
    "lbfgs": LbfgsSearch,
    "sa": AnnealingSearch,
    "ga": GeneticSearch,
    "pso": SwarmSearch,
    "adam": AdamSearch,
}

_update_moving_average = jax.jit(optax.incremental_update)


class TrainState(NamedTuple):
    search_state: Any
    """None before the first generation."""
    counters: Counters
    moving_average: Params
    """Of each generation's best individual. This is the trained model."""


class SearchTrainer:
    """Runs the search that `problem.config.search` names. Its loss is the best individual's cost."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._search = SEARCH_CLASSES[problem.config.search](problem)

    @property
    def steps_per_epoch(self) -> float:
        return self._problem.steps_per_epoch

    @property
    def max_steps_per_call(self) -> int:
        return 1

    def init_state(self) -> TrainState:
        """Returns a state that shares the problem's initial parameters, which no step donates."""
        return TrainState(None, Counters(), self._problem.initial_params)

    def run_steps(
        self, state: TrainState, start_step: int, step_count: int, total_steps: int
    ) -> tuple[TrainState, StepMetrics]:
        """Runs one generation. No search has a schedule that depends on `total_steps`."""
        if step_count != 1:
            raise ValueError(f"step_count must be 1, the trainer's max_steps_per_call; got {step_count}.")
        config = self._problem.config
        generation_number = start_step + 1
        key = jax.random.fold_in(jax.random.key(config.seed), generation_number)
        if state.search_state is None:
            search_state, counters = self._search.init_state(key, state.counters)
        else:
            search_state, counters = self._search.run_generation(key, state.search_state, state.counters)
        best_individual, cost = self._search.get_best_individual(search_state)
        # Early individuals are far from later ones, so the decay starts at 0 and rises to `config.averaging`.
        update_rate = max(1 - config.averaging, 4 / (generation_number + 3))
        moving_average = _update_moving_average(best_individual, state.moving_average, update_rate)
        metrics = StepMetrics(float(cost), counters.cost_evaluation_count)
        return TrainState(search_state, counters, moving_average), metrics

    def get_weights(self, state: TrainState) -> Weights:
        return self._problem.compute_weights(state.moving_average)

    def bind_scorer(self, state: TrainState) -> BoundScorer:
        return bind_scorer(NtnScorer(), self.get_weights(state), self._problem.objective.entity_count)

    def serialize_state(self, state: TrainState) -> dict[str, Any]:
        return flatten_state(copy_to_host(state))

    def deserialize_state(self, arrays: Mapping[str, Any]) -> TrainState:
        template = self.init_state()
        if arrays.keys() != flatten_state(template).keys():
            # The first generation creates the structure of the search's state, and compiles code that later ones use.
            template, _ = self.run_steps(template, 0, 1, 1)
        state = unflatten_state(arrays, template)
        return TrainState(
            replicate_arrays(state.search_state),
            Counters(*map(int, state.counters)),
            replicate_arrays(state.moving_average),
        )

    def compile_steps(self) -> None:
        """Compiles the search by running two generations, because the first differs from the later ones."""
        state = self.init_state()
        for step in range(2):
            state, _ = self.run_steps(state, step, 1, 2)
        jax.block_until_ready(self.get_weights(state))
