"""Relation cardinalities, and overlaps between relations that leak held-out triples."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kg_core.data.arrays import Triples, pack_pairs, sort_unique_keys

RELATION_CATEGORIES = ("1-1", "1-N", "N-1", "N-N")
MANY_ANSWERS_THRESHOLD = 1.5
"""The mean number of answers per query from which a side of a relation counts as N."""
MIN_OVERLAP = 0.8

_MAX_COMPARED_RELATIONS = 2000
_MIN_COMPARED_TRIPLES = 5


def compute_answers_per_query(triples: Triples, relation_count: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Returns each relation's mean tails per head and mean heads per tail. Both are 1 if it has no triples."""
    triple_counts = np.maximum(np.bincount(triples[:, 1], minlength=relation_count), 1)

    def compute_mean_answers(anchor_column: int) -> NDArray[np.float64]:
        query_relations = sort_unique_keys(pack_pairs(triples[:, 1], triples[:, anchor_column])) >> 32
        return triple_counts / np.maximum(np.bincount(query_relations, minlength=relation_count), 1)

    return compute_mean_answers(0), compute_mean_answers(2)


def categorize_relations(triples: Triples, relation_count: int) -> NDArray[np.intp]:
    """Returns each relation's index in `RELATION_CATEGORIES`."""
    tails_per_head, heads_per_tail = compute_answers_per_query(triples, relation_count)
    return (tails_per_head >= MANY_ANSWERS_THRESHOLD) + 2 * (heads_per_tail >= MANY_ANSWERS_THRESHOLD)


class RelationOverlap(NamedTuple):
    """The relation `other` connects `fraction` of the entity pairs that `relation` connects, and so predicts them."""

    relation: int
    other: int
    kind: str
    """`duplicate` in the same direction. In the opposite one, `reverse`, or `symmetric` if `other` is `relation`."""
    fraction: float


def _count_shared_pairs(
    triples: Triples, selected_relations: NDArray[np.intp], entity_count: int, relation_count: int
) -> tuple[NDArray[np.int32], NDArray[np.int32]] | None:
    """Counts the entity pairs that each two of `selected_relations` both connect, ignoring self-loops.

    Returns:
        Two square matrices: the counts in the same direction, and in opposite directions. None if no pair is
        connected twice.
    """
    selected_count = len(selected_relations)
    column_count = 2 * selected_count
    relation_indices = np.full(relation_count, -1, np.int32)
    relation_indices[selected_relations] = np.arange(selected_count)
    heads, relations, tails = triples[(relation_indices[triples[:, 1]] >= 0) & (triples[:, 0] != triples[:, 2])].T

    # A key is an entry of the incidence matrix, with a row per unordered pair and a column per relation and direction.
    keys = (np.minimum(heads, tails).astype(np.int64) * entity_count + np.maximum(heads, tails)) * column_count
    keys += relation_indices[relations] + selected_count * (heads > tails)
    keys.sort()
    is_same_pair = np.diff(keys // max(column_count, 1)) == 0
    if not is_same_pair.any():
        return None
    from scipy.sparse import csr_array  # Slow to import.

    pairs, columns = np.divmod(keys[np.append(is_same_pair, False) | np.append(False, is_same_pair)], column_count)
    rows = np.cumsum(np.diff(pairs, prepend=pairs[0]) != 0)
    incidence = csr_array((np.ones(len(rows), np.int32), (rows, columns)), shape=(rows[-1] + 1, column_count))
    counts = (incidence.T @ incidence).toarray().reshape(2, selected_count, 2, selected_count)
    return counts[0, :, 0] + counts[1, :, 1], counts[0, :, 1] + counts[1, :, 0]


def compute_overlap_fractions(
    triples: Triples, entity_count: int, relation_count: int
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Compares the most frequent relations of `triples`, ignoring self-loops.

    Returns:
        The ids of the compared relations, and an array whose element [direction, i, j] is the fraction of the i-th
        one's entity pairs that the j-th connects too: in the same direction at index 0, and in the opposite one at 1.
    """
    triple_counts = np.bincount(triples[triples[:, 0] != triples[:, 2], 1], minlength=relation_count)
    selected_count = min(_MAX_COMPARED_RELATIONS, int(np.sum(triple_counts >= _MIN_COMPARED_TRIPLES)))
    relations = np.argsort(-triple_counts, kind="stable")[:selected_count]
    if (shared_pairs := _count_shared_pairs(triples, relations, entity_count, relation_count)) is None:
        return relations[:0], np.empty((2, 0, 0))
    fractions = np.stack(shared_pairs) / triple_counts[relations, None]
    np.fill_diagonal(fractions[0], 0)
    return relations, fractions


def find_relation_overlaps(triples: Triples, entity_count: int, relation_count: int) -> list[RelationOverlap]:
    """Returns, for each of the most frequent relations, its largest overlap of each kind that reaches `MIN_OVERLAP`."""
    relations, (same_direction, opposite_direction) = compute_overlap_fractions(triples, entity_count, relation_count)
    is_diagonal = np.eye(len(relations), dtype=bool)
    fractions_by_kind = {
        "symmetric": opposite_direction * is_diagonal,
        "reverse": opposite_direction * ~is_diagonal,
        "duplicate": same_direction,
    }
    return [
        RelationOverlap(int(relations[index]), int(relations[row.argmax()]), kind, float(row.max()))
        for kind, fractions in fractions_by_kind.items()
        for index, row in enumerate(fractions)
        if row.max() >= MIN_OVERLAP
    ]
