"""Array type aliases, int64 keys, and set operations on sorted arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Ids = NDArray[np.int32]
type Triples = NDArray[np.int32]
"""Rows of (head, relation, tail)."""
type Queries = NDArray[np.int32]
"""Rows of (anchor entity, relation, direction). The direction is 1 to predict the head, and 0 to predict the tail."""
type Floats = NDArray[np.floating[Any]]
type Mask = NDArray[np.bool_]


def sort_unique_keys(keys: NDArray[np.int64]) -> NDArray[np.int64]:
    """Equivalent to `np.unique`, which hashes and is many times slower on millions of keys."""
    sorted_keys = np.sort(keys)
    is_first = np.ones(len(keys), bool)
    is_first[1:] = sorted_keys[1:] != sorted_keys[:-1]
    return sorted_keys[is_first]


def pack_pairs(first: NDArray[np.integer], second: NDArray[np.integer]) -> NDArray[np.int64]:
    """Packs pairs of non-negative 32-bit ids into keys that sort by `first`, then by `second`."""
    return first.astype(np.int64) << 32 | second.astype(np.int64)


def contains_keys(keys: NDArray[np.int64], key_set: NDArray[np.int64]) -> Mask:
    """Returns whether each of `keys` is in `key_set`. Several times faster than `np.isin` for a large `key_set`."""
    return count_occurrences(np.sort(key_set), keys) > 0


def find_keys(keys: NDArray[np.int64], key_set: NDArray[np.int64]) -> tuple[Mask, NDArray[np.intp]]:
    """Returns whether each of `keys` is in `key_set`, and the indices there of those that are."""
    order = np.argsort(key_set, kind="stable")
    sorted_keys = key_set[order]
    is_found = count_occurrences(sorted_keys, keys) > 0
    return is_found, order[np.searchsorted(sorted_keys, keys[is_found])]


def count_occurrences(sorted_keys: NDArray[np.int64], keys: NDArray[np.int64]) -> NDArray[np.intp]:
    """Returns how often each of `keys` occurs in `sorted_keys`."""
    return np.searchsorted(sorted_keys, keys, side="right") - np.searchsorted(sorted_keys, keys)


def count_earlier_keys(keys: NDArray[np.integer]) -> NDArray[np.intp]:
    """Returns how many earlier elements of `keys` equal each one."""
    order = np.argsort(keys, kind="stable")
    counts = np.empty(len(keys), np.intp)
    counts[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return counts


def expand_ranges(
    start_offsets: NDArray[np.integer], lengths: NDArray[np.integer]
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Concatenates the ranges `[start_offsets[i], start_offsets[i] + lengths[i])`.

    Returns:
        For each element, the index `i` of its range, and its value.
    """
    range_indices = np.repeat(np.arange(len(start_offsets)), lengths)
    output_offsets = np.cumsum(lengths) - lengths
    return range_indices, np.arange(len(range_indices)) + (start_offsets - output_offsets)[range_indices]


def pad_rows(rows: NDArray[np.int32], row_count: int) -> NDArray[np.int32]:
    """Repeats the last row until there are `row_count`, so that a short batch causes no recompilation."""
    return rows[np.minimum(np.arange(row_count), len(rows) - 1)]
