"""Simulated annealing (Algorithm 2): a local step generates a proposal, and the Metropolis rule tests it."""

from typing import Any

from evosax.algorithms import SimulatedAnnealing
from jaxtyping import Array

from ntn_jax.population import tile_individual
from ntn_jax.problem import Counters, Problem
from ntn_jax.searches.base import EvosaxSearch


class AnnealingSearch(EvosaxSearch):
    """One Markov chain. Each generation makes `config.population` proposals and tests the best of them."""

    def __init__(self, problem: Problem) -> None:
        hyperparameters = {
            "temperature_init": problem.config.temperature,
            "boltzmann_constant": 1.0,
            "temperature_limit": 0.0,
        }
        super().__init__(problem, SimulatedAnnealing, hyperparameters)

    def init_state(self, key: Array, counters: Counters) -> tuple[Any, Counters]:
        # evosax starts at an infinite cost, so the first proposal is accepted, as in line 1 of the algorithm.
        state = self._algorithm.init(key, self._problem.initial_params, self._hyperparameters)
        return self.run_generation(key, state, counters)

    def run_generation(self, key: Array, state: Any, counters: Counters) -> tuple[Any, Counters]:
        config = self._problem.config
        population = tile_individual(self._unravel_individual(state.mean), config.population)
        proposals, counters = self._problem.run_local_steps(population, counters)
        is_at_equilibrium = (int(state.generation_counter) + 1) % config.equilibrium == 0
        temperature_decay = config.cooling if is_at_equilibrium else 1.0
        return self._evaluate_population(key, proposals, state, counters, temperature_decay=temperature_decay)
