"""Populations: the parameters of several individuals, stacked along the first axis of each array."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from kg_core.runtime.sharding import constrain_sharded

type Params = dict[str, Any]
"""One individual: `{"entities": EntityParams, "layers": LayerParams stacked by relation}`."""
type Population = dict[str, Any]


def get_population_size(population: Population) -> int:
    return len(jax.tree.leaves(population)[0])


@jax.jit
def select_individuals(stacked: Any, indices: Any) -> Any:
    """Indexes the first axis of each array: a scalar index gives an individual, and an array gives a population."""
    return jax.tree.map(lambda array: array[indices], stacked)


@jax.jit
def concatenate_populations(populations: list[Population]) -> Population:
    return constrain_sharded(jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *populations), like=populations)


@partial(jax.jit, static_argnames="population_size")
def tile_individual(individual: Params, population_size: int) -> Population:
    """Returns a population of copies of `individual`."""
    return jax.tree.map(lambda array: jnp.broadcast_to(array, (population_size, *array.shape)), individual)
