"""Nearest-neighbor search over the text vectors of entities, by inner product."""

from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import NDArray

from kg_core.data.arrays import Ids, Mask, pad_rows
from kg_core.text.encoder import TextVectors

NEIGHBOR_COUNT = 24
MAX_GROUP_SIZE = 50_000
"""The search is exact within a group. Larger sets are partitioned, so that the cost is not quadratic."""

_BATCH_SIZE = 128
_COVARIANCE_SAMPLE_SIZE = 10_000


def _partition_entities(vectors: TextVectors, ids: NDArray[np.intp]) -> Iterator[NDArray[np.intp]]:
    """Splits `ids` recursively at the median of the first principal component, down to `MAX_GROUP_SIZE`."""
    if len(ids) <= MAX_GROUP_SIZE:
        yield ids
        return
    sample = vectors[ids[:: len(ids) // _COVARIANCE_SAMPLE_SIZE + 1]]
    principal_component = np.linalg.eigh(np.cov(sample.T))[1][:, -1].astype(np.float32)
    for half in np.array_split(ids[np.argsort(vectors[ids] @ principal_component)], 2):
        yield from _partition_entities(vectors, half)


@partial(jax.jit, static_argnames="top_k")
def _find_top_indices(
    vectors: Float[Array, "group dim"], row_batches: Int[Array, "batches rows"], top_k: int
) -> Int[Array, "batches*rows top_k"]:
    return jax.lax.map(lambda rows: jax.lax.top_k(vectors[rows] @ vectors.T, top_k)[1], row_batches).reshape(-1, top_k)


def find_similar_pairs(vectors: TextVectors, is_requested: Mask) -> Ids:
    """Finds the `NEIGHBOR_COUNT` nearest neighbors of entities.

    Args:
        vectors: The text vector of each entity. An entity with a zero vector has no text, and is in no pair.
        is_requested: Whether to search for the neighbors of each entity.

    Returns:
        Rows of (entity, neighbor).
    """
    pairs_by_group = [np.empty((0, 2), np.intp)]
    for group in _partition_entities(vectors, np.flatnonzero(vectors.any(axis=1))):
        if len(rows := np.flatnonzero(is_requested[group]).astype(np.int32)):
            top_k = min(NEIGHBOR_COUNT + 1, len(group))  # The top results include the entity itself.
            row_batches = pad_rows(rows, len(rows) + -len(rows) % _BATCH_SIZE).reshape(-1, _BATCH_SIZE)
            neighbors = np.asarray(_find_top_indices(jnp.asarray(vectors[group]), row_batches, top_k))[: len(rows)]
            pairs_by_group.append(group[np.column_stack([np.repeat(rows, top_k), neighbors.ravel()])])
    pairs = np.concatenate(pairs_by_group).astype(np.int32)
    return pairs[pairs[:, 0] != pairs[:, 1]]
