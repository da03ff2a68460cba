"""Particle swarm optimization (Algorithm 4): each particle moves by its velocity, and then takes a local step."""

from typing import Any

from evosax.algorithms import PSO
from jaxtyping import Array

from ntn_jax.problem import Counters, Problem
from ntn_jax.searches.base import EvosaxSearch


class SwarmSearch(EvosaxSearch):
    def __init__(self, problem: Problem) -> None:
        config = problem.config
        hyperparameters = {
            "inertia_coeff": config.inertia,
            "cognitive_coeff": config.cognitive,
            "social_coeff": config.social,
        }
        super().__init__(problem, PSO, hyperparameters)

    def run_generation(self, key: Array, state: Any, counters: Counters) -> tuple[Any, Counters]:
        particles, state = self._algorithm.ask(key, state, self._hyperparameters)
        particles, counters = self._problem.run_local_steps(particles, counters)
        return self._evaluate_population(key, particles, state, counters)
