"""An exact index from queries to their known answers, in NumPy."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from kg_core.data.arrays import Ids, Mask, Queries, Triples, contains_keys, expand_ranges, pack_pairs
from kg_core.data.graph import convert_to_queries, get_directed_relations


def pack_queries(queries: Queries) -> NDArray[np.int64]:
    """Packs each query into a key that sorts by anchor, then by directed relation."""
    return pack_pairs(queries[:, 0], get_directed_relations(queries))


class AnswerIndex(Protocol):
    def find_answers(self, queries: Queries) -> tuple[NDArray[np.intp], Ids]:
        """Returns two arrays with an element per answer: its row in `queries`, and its entity id."""


class TripleIndex:
    """The answers to the head and tail queries of a set of triples."""

    def __init__(self, triples: Triples) -> None:
        queries, answers = convert_to_queries(triples)
        keys = pack_queries(queries)
        order = np.argsort(keys)
        self._keys = keys[order]
        self._answers = answers[order]

    def find_answers(self, queries: Queries) -> tuple[NDArray[np.intp], Ids]:
        """Returns two arrays with an element per known answer: its row in `queries`, ascending, and its entity id."""
        keys = pack_queries(queries)
        start_offsets = np.searchsorted(self._keys, keys)
        end_offsets = np.searchsorted(self._keys, keys, side="right")
        row_indices, answer_indices = expand_ranges(start_offsets, end_offsets - start_offsets)
        return row_indices, self._answers[answer_indices]

    def contains_triples(self, triples: Triples) -> Mask:
        """Returns whether each of `triples` is in the index."""
        tail_queries = triples * np.array([1, 1, 0], np.int32)
        _, unique_rows, query_indices = np.unique(pack_queries(tail_queries), return_index=True, return_inverse=True)
        known_keys = pack_pairs(*self.find_answers(tail_queries[unique_rows]))
        return contains_keys(pack_pairs(query_indices, triples[:, 2]), known_keys)


def exclude_triples(triples: Triples, excluded_triples: Triples) -> Triples:
    """Returns the rows of `triples` that are not in `excluded_triples`, in order."""
    candidates = excluded_triples[np.isin(excluded_triples[:, 0], triples[:, 0], kind="table")]
    return triples[~TripleIndex(candidates).contains_triples(triples)]
