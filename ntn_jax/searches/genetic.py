"""The genetic algorithm (Algorithm 3): local steps, crossover of the best individuals, mutation and elitism."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from evosax.algorithms import SimpleGA
from jaxtyping import Array, Float

from ntn_jax.problem import Counters, Problem
from ntn_jax.searches.base import EvosaxSearch

_MUTATION_STANDARD_DEVIATION = 0.01
_BLEND_CONCENTRATION = 4.0

type Parents = Float[Array, "parents ..."]


def _blend_parents(key: Array, parents: Parents) -> Array:
    """Returns a random weighted mean. The parents were trained on different batches, so their noise partly cancels."""
    parent_weights = jax.random.dirichlet(key, jnp.full(len(parents), _BLEND_CONCENTRATION))
    return jnp.tensordot(parent_weights, parents, 1, precision="highest")


def _sample_from_parents(key: Array, parents: Parents, axis_count: int | None) -> Array:
    """Copies from a random parent for each index of the first `axis_count` axes. None selects all axes."""
    sample_shape = parents.shape[1:][:axis_count]
    parent_indices = jax.random.randint(key, sample_shape, 0, len(parents))
    trailing_shape = [1] * (parents.ndim - 1 - len(sample_shape))
    return jnp.take_along_axis(parents, parent_indices.reshape(1, *sample_shape, *trailing_shape), axis=0)[0]


CROSSOVERS: dict[str, Callable[[Array, Parents], Array]] = {
    "blend": _blend_parents,
    "rows": partial(_sample_from_parents, axis_count=1),
    "uniform": partial(_sample_from_parents, axis_count=None),
}


def _mutate_child(key: Array, child: Float[Array, " params"], mutation_rate: float) -> Float[Array, " params"]:
    index_key, noise_key = jax.random.split(key)
    mutation_count = round(mutation_rate * len(child))
    noise = _MUTATION_STANDARD_DEVIATION * jax.random.normal(noise_key, (mutation_count,))
    return child.at[jax.random.randint(index_key, (mutation_count,), 0, len(child))].add(noise)


class _ElitistGA(SimpleGA):
    """evosax's GA with operators that respect the rows of the parameters. The best individual always survives."""

    def __init__(
        self, *arguments: Any, parent_count: int, crossover: str, mutation_rate: float, **options: Any
    ) -> None:
        super().__init__(*arguments, **options)
        self._parent_count = parent_count
        self._crossover = CROSSOVERS[crossover]
        self._mutation_rate = mutation_rate

    def _ask(self, key: Array, state: Any, params: Any) -> tuple[Array, Any]:
        parents = jax.vmap(self._unravel_solution)(state.population[jnp.argsort(state.fitness)[: self._parent_count]])

        def create_child(child_key: Array) -> Array:
            crossover_key, mutation_key = jax.random.split(child_key)
            # All arrays use one key, so that the arrays of a relation come from the same parents.
            child = jax.tree.map(partial(self._crossover, crossover_key), parents)
            return _mutate_child(mutation_key, self._ravel_solution(child), self._mutation_rate)

        return jax.vmap(create_child)(jax.random.split(key, self.population_size)), state

    def _tell(self, key: Array, population: Array, fitness: Array, state: Any, params: Any) -> Any:
        # The best individual so far replaces the worst one, unless the population contains it.
        elite_index = jnp.where(state.best_fitness < fitness.min(), fitness.argmax(), fitness.argmin())
        return state.replace(
            population=population.at[elite_index].set(state.best_solution),
            fitness=fitness.at[elite_index].set(state.best_fitness),
        )


class GeneticSearch(EvosaxSearch):
    def __init__(self, problem: Problem) -> None:
        config = problem.config
        super().__init__(
            problem,
            _ElitistGA,
            hyperparameters={},
            parent_count=config.parents,
            crossover=config.crossover,
            mutation_rate=config.mutation,
        )

    def run_generation(self, key: Array, state: Any, counters: Counters) -> tuple[Any, Counters]:
        config = self._problem.config
        flat_population = state.population
        if config.refine_parents_only:
            flat_population = flat_population[jnp.argsort(state.fitness)[: config.parents]]
        population, counters = self._problem.run_local_steps(self._unravel_population(flat_population), counters)
        state, counters = self._evaluate_population(key, population, state, counters)
        del population  # The state has a copy, so this one can be freed before the children are allocated.
        children, state = self._algorithm.ask(key, state, self._hyperparameters)
        return self._evaluate_population(key, children, state, counters)
