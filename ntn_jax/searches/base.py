"""The interface of a search, and the base class of the searches that wrap an evosax algorithm."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from ntn_jax.population import Params, Population
from ntn_jax.problem import Counters, Problem


class Search[State](Protocol):
    """An algorithm that is built from a `Problem`. The caller owns the state, a pytree of arrays, and the counters."""

    def init_state(self, key: Array, counters: Counters) -> tuple[State, Counters]:
        """Runs the first generation."""

    def run_generation(self, key: Array, state: State, counters: Counters) -> tuple[State, Counters]:
        """Runs one further generation. May donate the buffers of `state`."""

    def get_best_individual(self, state: State) -> tuple[Params, Array]:
        """Returns the search's current solution, and its cost on the evaluation batch."""


class _CompiledAlgorithm(NamedTuple):
    algorithm: Any
    unravel_individual: Callable[[Array], Params]
    unravel_population: Callable[[Array], Population]


def _skip_metrics(*arguments: Any) -> dict[str, Any]:
    """Replaces evosax's default metrics, which copy two individuals in every generation."""
    return {}


@lru_cache(maxsize=8)
def _get_compiled_algorithm(
    algorithm_class: Any,
    population_size: int,
    tree_structure: Any,
    leaf_shapes: tuple[tuple[int, ...], ...],
    **static_options: Hashable,
) -> _CompiledAlgorithm:
    """Returns one instance for all searches of the same shapes, because evosax keys compiled code on its identity."""
    # The template is on the host, because evosax's compiled code closes over it, so it must not span hosts.
    template = jax.tree.unflatten(tree_structure, [np.zeros(shape, np.float32) for shape in leaf_shapes])
    algorithm = algorithm_class(population_size, template, metrics_fn=_skip_metrics, **static_options)
    unravel_individual = jax.jit(ravel_pytree(template)[1])
    return _CompiledAlgorithm(algorithm, unravel_individual, jax.jit(jax.vmap(unravel_individual)))


class EvosaxSearch:
    """A search whose state is that of an evosax algorithm, which stores the population and the best individual."""

    def __init__(
        self, problem: Problem, algorithm_class: Any, hyperparameters: dict[str, float], **static_options: Hashable
    ) -> None:
        """Wraps an algorithm.

        Args:
            problem: The problem to minimize.
            algorithm_class: A subclass of evosax's `EvolutionaryAlgorithm`.
            hyperparameters: Overrides of the algorithm's `default_params`. They are traced.
            static_options: Keyword arguments of `algorithm_class`, on which its compiled code depends.
        """
        leaves, tree_structure = jax.tree.flatten(problem.initial_params)
        leaf_shapes = tuple(leaf.shape for leaf in leaves)
        self._problem = problem
        self._algorithm, self._unravel_individual, self._unravel_population = _get_compiled_algorithm(
            algorithm_class, problem.config.population, tree_structure, leaf_shapes, **static_options
        )
        self._hyperparameters = self._algorithm.default_params.replace(**hyperparameters)

    def init_state(self, key: Array, counters: Counters) -> tuple[Any, Counters]:
        population, counters = self._problem.init_population(counters)
        costs, counters = self._problem.compute_costs(population, counters)
        return self._algorithm.init(key, population, costs, self._hyperparameters), counters

    def get_best_individual(self, state: Any) -> tuple[Params, Array]:
        return self._unravel_individual(state.best_solution), state.best_fitness

    def _evaluate_population(
        self, key: Array, population: Population, state: Any, counters: Counters, **hyperparameters: float
    ) -> tuple[Any, Counters]:
        """Computes the costs of `population` and passes them to the algorithm's `tell`."""
        costs, counters = self._problem.compute_costs(population, counters)
        state, _ = self._algorithm.tell(key, population, costs, state, self._hyperparameters.replace(**hyperparameters))
        return state, counters
