"""Negatives that a batch shares, and the filter that marks those that are known answers of each query."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from kg_core.data.arrays import Ids, Queries
from kg_core.data.triple_index import TripleIndex, pack_queries

_BYTES_PER_ANSWER = 32
_MIN_FILTER_BYTES = 1 << 24
_MAX_FILTER_BYTES = 1 << 28


def _count_window_bytes(negative_count: int) -> int:
    return -(-negative_count // 8) + 1  # A window may start inside a byte.


def build_negative_permutation(entity_count: int, negative_count: int, rng: np.random.Generator) -> Ids:
    """Returns a permutation of all entities, followed by its first `negative_count` entries again.

    A batch's negatives are a window of `negative_count` consecutive entries, so they are distinct.
    """
    permutation = rng.permutation(entity_count).astype(np.int32)
    return np.concatenate([permutation, permutation[:negative_count]])


class NegativeFilter(NamedTuple):
    """A bit array for each distinct query, with a bit per entry of the negative permutation, set for known answers.

    A query's mask is therefore one short slice. On large graphs the arrays overlap to save memory. A known answer is
    then still always masked, and the false positive rate is about 1 in 250.
    """

    offsets: Any
    """The start of each training query's bit array in `bits`, in bytes."""
    bits: Any

    def compute_mask(
        self, rows: Int[Array, " batch"], window_start: Int[Array, ""], negative_count: int
    ) -> Bool[Array, "batch negatives"]:
        """Returns which negatives of the window are known answers of each of the training queries `rows`."""

        def slice_window(start_offset: Array) -> Array:
            return jax.lax.dynamic_slice_in_dim(self.bits, start_offset, _count_window_bytes(negative_count))

        unaligned = jax.vmap(slice_window)(self.offsets[rows] + window_start // 8)
        shift = (window_start % 8).astype(jnp.uint8)
        # The barrier stops XLA from repeating the lookup for each bit.
        aligned = jax.lax.optimization_barrier(unaligned[:, :-1] << shift | unaligned[:, 1:] >> 8 - shift)
        return jnp.unpackbits(aligned, axis=1, count=negative_count) == 1


def build_negative_filter(
    queries: Queries, known: TripleIndex, permutation: Ids, negative_count: int
) -> NegativeFilter:
    """Sets the bit of every answer that `known` has for `queries`.

    `permutation` is the result of `build_negative_permutation` for `negative_count`.
    """
    entity_count = len(permutation) - negative_count
    keys, first_rows, key_indices_by_query = np.unique(pack_queries(queries), return_index=True, return_inverse=True)
    key_indices, answers = known.find_answers(queries[first_rows])
    bytes_per_query = entity_count // 8 + _count_window_bytes(negative_count)
    byte_limit = int(np.clip(_BYTES_PER_ANSWER * len(answers), _MIN_FILTER_BYTES, _MAX_FILTER_BYTES))
    stride = max(1, min(bytes_per_query, byte_limit // len(keys)))
    offsets = key_indices * stride
    bits = np.zeros(offsets.max() + bytes_per_query, np.uint8)

    def set_bits(start_offsets: np.ndarray, bit_indices: np.ndarray) -> None:
        np.bitwise_or.at(bits, start_offsets + bit_indices // 8, (128 >> bit_indices % 8).astype(np.uint8))

    permutation_indices = np.argsort(permutation[:entity_count])[answers]
    set_bits(offsets, permutation_indices)
    is_repeated = permutation_indices < negative_count
    set_bits(offsets[is_repeated], permutation_indices[is_repeated] + entity_count)
    return NegativeFilter((key_indices_by_query * stride).astype(np.int32), bits)
