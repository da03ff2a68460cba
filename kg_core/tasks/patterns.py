"""Orders a list of suggestions so that it repeats no edge, and no pattern fills it."""

import heapq
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kg_core.data.arrays import Floats, Triples, count_earlier_keys, find_keys, pack_pairs
from kg_core.data.graph import Graph, pack_triples
from kg_core.data.implications import Implications
from kg_core.tasks.suggestion import Suggestions

_MAX_PROBABILITY_RATIO = 3
"""A triple is never deferred in favor of one that is less probable by more than this factor."""


class Pattern(NamedTuple):
    text: str | None
    size: int
    """The number of its triples that are at least half as probable as its best."""


class _Quota(NamedTuple):
    """Among the first n triples, a pattern may have `initial_count + fraction * n`."""

    initial_count: int
    fraction: float


_ENTITY_QUOTA = _Quota(3, 0.07)
_IMPLIED_QUOTA = _Quota(3, 0.15)
_RELATION_QUOTA = _Quota(5, 0.4)


def drop_redundant(suggestions: Suggestions, graph: Graph, implications: Implications) -> Suggestions:
    """Removes each triple that an earlier one equals, reverses or implies.

    A symmetric relation may be stored in one direction only, so a reverse is removed under any relation.
    """

    def pack_edges(triples: Triples) -> NDArray[np.int64]:
        edges = np.where(triples[:, :1] > triples[:, 2:], triples[:, ::-1], triples)
        return pack_triples(edges, len(graph.entities), len(graph.relations))

    suggestions = suggestions.select_rows(np.sort(np.unique(pack_edges(suggestions.triples), return_index=True)[1]))
    premise_rows, _, conclusions = implications.apply_rules(suggestions.triples)
    is_listed, rows = find_keys(pack_edges(conclusions), pack_edges(suggestions.triples))
    is_kept = np.ones(len(suggestions.triples), bool)
    is_kept[rows[premise_rows[is_listed] < rows]] = False
    return suggestions.select_rows(is_kept)


def find_patterns(suggestions: Suggestions, rows: NDArray[np.intp], graph: Graph) -> list[Pattern]:
    """Returns the largest pattern of each of `rows`. `suggestions` are in descending order of probability."""
    heads, relations, tails = suggestions.triples.T
    sizes = []
    for keys in (pack_pairs(relations, heads), pack_pairs(relations, tails), suggestions.rules):
        _, first_rows, groups = np.unique(keys, return_index=True, return_inverse=True)
        is_member = (keys >= 0) & (suggestions.probabilities >= suggestions.probabilities[first_rows[groups]] / 2)
        sizes.append(is_member * np.bincount(groups, is_member)[groups].astype(int))

    def build_pattern(row: int, row_sizes: list[int]) -> Pattern:
        if (size := max(row_sizes)) <= _ENTITY_QUOTA.initial_count:
            return Pattern(None, 1)
        head, tail = map(graph.entities.get_display_name, (heads[row], tails[row]))
        relation, premise = map(graph.relations.get_display_name, (relations[row], suggestions.premises[row, 1]))
        variables = "X, Z" if suggestions.premises[row, 0] == heads[row] else "Z, X"
        texts = f"{head} | {relation} | ?", f"? | {relation} | {tail}", f"{premise}({variables}) => {relation}(X, Z)"
        return Pattern(texts[row_sizes.index(size)], size)

    return list(map(build_pattern, rows.tolist(), np.column_stack(sizes)[rows].tolist()))


def _compute_release_indices(suggestions: Suggestions) -> Floats:
    """Returns the first index of the list at which each triple is within the quotas of all its patterns."""

    def apply_quota(keys: NDArray[np.integer], quota: _Quota) -> Floats:
        return (count_earlier_keys(keys) + 1 - quota.initial_count) / quota.fraction

    heads, relations, tails = suggestions.triples.T
    is_implied = suggestions.rules >= 0
    indices = np.maximum.reduce(
        [
            apply_quota(pack_pairs(relations, heads), _ENTITY_QUOTA),
            apply_quota(pack_pairs(relations, tails), _ENTITY_QUOTA),
            is_implied * apply_quota(is_implied.astype(int), _IMPLIED_QUOTA),
        ]
    )
    # A triple that is deferred anyway uses its relation's quota only once it is listed.
    order = np.argsort(np.maximum(indices, np.arange(len(indices))), kind="stable")
    indices[order] = np.maximum(indices[order], apply_quota(relations[order], _RELATION_QUOTA))
    return indices


def spread_patterns(suggestions: Suggestions, top_k: int) -> NDArray[np.intp]:
    """Returns the rows of the first `top_k` triples of the list. `suggestions` are in descending order of probability.

    A pattern is a relation, a relation with one head or one tail, or being implied. Its repeats are deferred.
    """
    probabilities = suggestions.probabilities.tolist()
    waiting = sorted(enumerate(_compute_release_indices(suggestions).tolist()), key=lambda item: -item[1])
    released: list[int] = []
    listed: dict[int, None] = {}
    best_row = 0
    while len(listed) < min(top_k, len(probabilities)):
        while waiting and waiting[-1][1] <= len(listed) + 1:
            heapq.heappush(released, waiting.pop()[0])
        while released and released[0] in listed:
            heapq.heappop(released)
        while best_row in listed:
            best_row += 1
        has_alternative = released and probabilities[released[0]] * _MAX_PROBABILITY_RATIO >= probabilities[best_row]
        listed[released[0] if has_alternative else best_row] = None
    return np.array(list(listed), np.intp)
