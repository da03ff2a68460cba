"""Finds the paths between two entities, and counts the entity pairs that a sequence of relations connects.

A step is a directed relation: `2 * relation` from head to tail, and `2 * relation + 1` from tail to head. A path
visits no entity twice.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from kg_core.data.arrays import Ids, Triples, expand_ranges, pack_pairs
from kg_core.data.graph import convert_to_queries, get_directed_relations

type Steps = tuple[int, ...]
type Paths = NDArray[np.int32]
"""Rows of alternating steps and intermediate entities, such as (step, entity, step)."""

MAX_PATH_LENGTH = 3

_MAX_EXPANDED_EDGES = 100_000
_MAX_CACHED_MATRIX_BYTES = 1 << 28


class PathIndex:
    """The edges of `triples` by source entity and step, without self-loops.

    The edges of `undirected_relations`, which `triples` has in both directions, have only their forward step.
    """

    def __init__(self, triples: Triples, entity_count: int, undirected_relations: Ids) -> None:
        queries, targets = convert_to_queries(triples[triples[:, 0] != triples[:, 2]])
        is_kept = (queries[:, 2] == 0) | ~np.isin(queries[:, 1], undirected_relations)
        keys = pack_pairs(queries[:, 0], get_directed_relations(queries))[is_kept]
        order = np.argsort(keys, kind="stable")
        self.entity_count = entity_count
        self._undirected_relations = undirected_relations
        self._keys = keys[order]
        self._steps = self._keys.astype(np.int32)
        self._targets = targets[is_kept][order]
        self._offsets = np.searchsorted(self._keys, np.arange(entity_count + 1) << 32)
        self._edges_by_step = np.argsort(self._steps, kind="stable")
        self._sorted_steps = self._steps[self._edges_by_step]
        self.get_matrix = lru_cache(max(_MAX_CACHED_MATRIX_BYTES // (8 * entity_count), 8))(self._build_matrix)

    def reverse_steps(self, steps: Any) -> Any:
        return np.where(np.isin(steps // 2, self._undirected_relations), steps, steps ^ 1)

    def get_edges(self, entity: int) -> tuple[Ids, Ids]:
        """Returns the step and the target of each edge of `entity`."""
        rows = slice(self._offsets[entity], self._offsets[entity + 1])
        return self._steps[rows], self._targets[rows]

    def find_targets(self, entities: Ids, steps: Ids) -> tuple[NDArray[np.intp], Ids]:
        """Returns, for each edge with one of the (entity, step) pairs, the index of that pair and the edge's target."""
        keys = pack_pairs(entities, steps)
        start_offsets = np.searchsorted(self._keys, keys)
        rows, edges = expand_ranges(start_offsets, np.searchsorted(self._keys, keys, side="right") - start_offsets)
        return rows, self._targets[edges]

    def _build_matrix(self, step: int) -> csr_array:
        """Returns the adjacency matrix of `step`."""
        edges = self._edges_by_step[slice(*np.searchsorted(self._sorted_steps, [step, step + 1]))]
        coordinates = (self._keys[edges] >> 32).astype(np.int32), self._targets[edges]
        return csr_array((np.ones(len(edges), np.int32), coordinates), shape=(self.entity_count, self.entity_count))

    def _extend_paths(self, paths: Paths, start: int, end: int) -> Paths:
        """Appends each edge of each path's last entity, those of the lowest degrees first, up to a total limit."""
        degrees = self._offsets[paths[:, -1] + 1] - self._offsets[paths[:, -1]]
        order = np.argsort(degrees, kind="stable")
        order = order[np.cumsum(degrees[order]) <= _MAX_EXPANDED_EDGES]
        rows, edges = expand_ranges(self._offsets[paths[order, -1]], degrees[order])
        paths = np.column_stack([paths[order][rows], self._steps[edges], self._targets[edges]])
        return paths[(paths[:, -1] != start) & (paths[:, -1] != end)]

    def find_paths(self, start: int, end: int, length: int) -> Paths:
        """Returns the paths of `length` edges. Of those with three, some that pass through a hub may be missing."""
        steps, targets = self.get_edges(start)
        if length == 1:
            return steps[targets == end, None]
        paths = np.column_stack([steps, targets])[targets != end]
        if length == MAX_PATH_LENGTH:
            paths = self._extend_paths(paths, start, end)
        last_steps, last_entities = self.get_edges(end)
        order = np.argsort(last_entities, kind="stable")
        start_offsets = np.searchsorted(last_entities[order], paths[:, -1])
        match_counts = np.searchsorted(last_entities[order], paths[:, -1], side="right") - start_offsets
        rows, edges = expand_ranges(start_offsets, match_counts)
        return np.column_stack([paths[rows], self.reverse_steps(last_steps[order[edges]])])

    def count_walks(self, steps: Steps) -> int:
        """Returns the largest number of walks along any prefix of `steps`, which bounds the cost of `count_paths`."""
        walk_counts = np.ones(self.entity_count)
        largest_count = 0
        for step in steps:
            walk_counts = self.get_matrix(int(self.reverse_steps(step))) @ walk_counts
            largest_count = max(largest_count, int(walk_counts.sum()))
        return largest_count

    def count_paths(self, steps: Steps) -> csr_array:
        """Returns the number of paths along `steps` between each two entities. It stores no zeros."""
        first, *others = map(self.get_matrix, steps)
        counts = first @ others[0] if others else first.copy()
        if len(others) == 2:
            second, third = others
            # Inclusion-exclusion removes the walks that return to the first entity, or visit the last one twice.
            return_counts = counts.diagonal()
            revisit_counts = second.multiply(third.T).sum(axis=1)
            both = first.multiply(second.T).multiply(third)
            counts = (
                counts @ third - third.multiply(return_counts[:, None]) - first.multiply(revisit_counts) + both
            ).tocsr()
        sources = np.repeat(np.arange(self.entity_count), np.diff(counts.indptr))
        counts.data[counts.indices == sources] = 0
        counts.eliminate_zeros()
        return counts
