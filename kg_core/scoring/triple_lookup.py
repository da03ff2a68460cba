"""Exact lookup of training triples inside compiled code.

A model that is trained with its target edge masked learns to predict absent triples, and may score an existing one
low. This lookup lets it add a bonus that ranks the training triples first.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from kg_core.data.arrays import Triples, pack_pairs
from kg_core.data.graph import convert_to_queries, get_directed_relations

type TripleLookup = dict[str, Any]
"""The arrays of `build_triple_lookup`, on the host or on a device."""

_ANSWERS_PER_ITERATION = 32


def build_triple_lookup(train: Triples, entity_count: int) -> TripleLookup:
    """Indexes both queries of each triple by their anchor entity, in compressed sparse row form.

    Returns:
        `directed_relations` and `answers`, sorted by anchor, directed relation and answer; and `offsets`, with which
        the entries of entity `i` are those in `offsets[i]:offsets[i + 1]`.
    """
    queries, answers = convert_to_queries(train)
    directed_relations = get_directed_relations(queries)
    order = np.lexsort((pack_pairs(directed_relations, answers), queries[:, 0]))
    offsets = np.searchsorted(queries[order, 0], np.arange(entity_count + 1)).astype(np.int32)
    return {"offsets": offsets, "directed_relations": directed_relations[order], "answers": answers[order]}


def _find_lower_bounds(lookup: TripleLookup, queries: Array, answers: Array) -> Int[Array, " batch"]:
    """Returns the index at which each (query, answer) pair is in `lookup`, or would be inserted, by binary search."""
    directed_relations = get_directed_relations(queries)

    def bisect_ranges(bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = low + (high - low) // 2
        middle_relations = lookup["directed_relations"][middle]
        middle_answers = lookup["answers"][middle]
        is_before = (low < high) & (
            (middle_relations < directed_relations)
            | ((middle_relations == directed_relations) & (middle_answers < answers))
        )
        return jnp.where(is_before, middle + 1, low), jnp.where(is_before, high, middle)

    bounds = lookup["offsets"][queries[:, 0]], lookup["offsets"][queries[:, 0] + 1]
    return jax.lax.while_loop(lambda bounds: jnp.any(bounds[0] < bounds[1]), bisect_ranges, bounds)[0]


def contains_answers(lookup: TripleLookup, queries: Array, answers: Int[Array, " batch"]) -> Bool[Array, " batch"]:
    """Returns whether each query and its answer form a triple of `lookup`."""
    return _find_lower_bounds(lookup, queries, answers) < _find_lower_bounds(lookup, queries, answers + 1)


def add_known_answer_bonus(
    scores: Float[Array, "batch chunk"],
    lookup: TripleLookup,
    queries: Int[Array, "batch 3"],
    candidates: Int[Array, " chunk"],
    columns: Int[Array, " entities"],
    bonus: float,
) -> Float[Array, "batch chunk"]:
    """Adds `bonus` to the score of each candidate that `lookup` has as an answer of the row's query.

    `columns` maps each entity id to its column of `scores`, or to an out-of-range column if it is not a candidate.
    """
    start_offsets = _find_lower_bounds(lookup, queries, candidates.min())
    end_offsets = _find_lower_bounds(lookup, queries, candidates.max() + 1)

    def add_bonus(iteration: Array, scores: Array) -> Array:
        indices = start_offsets[:, None] + iteration * _ANSWERS_PER_ITERATION + jnp.arange(_ANSWERS_PER_ITERATION)
        answer_columns = jnp.where(indices < end_offsets[:, None], columns[lookup["answers"][indices]], scores.shape[1])
        return scores.at[jnp.arange(len(scores))[:, None], answer_columns].add(bonus, mode="drop")

    iteration_count = -(-(end_offsets - start_offsets).max() // _ANSWERS_PER_ITERATION)
    return jax.lax.fori_loop(0, iteration_count, add_bonus, scores)
