"""Undirected edges. The splits store each as two triples, so every model trains and filters on both directions."""

from dataclasses import dataclass, field

import numpy as np

from kg_core.data.arrays import Ids, Mask, Triples, contains_keys


def _match_triples(triples: Triples, other_triples: Triples) -> Mask:
    """Returns whether each of `triples` is one of `other_triples`."""
    shape = tuple(np.maximum(triples.max(axis=0, initial=0), other_triples.max(axis=0, initial=0)) + 1)
    keys, other_keys = (np.ravel_multi_index(tuple(rows.T), shape) for rows in (triples, other_triples))
    return contains_keys(keys, other_keys)


def _orient_triples(triples: Triples, is_undirected: Mask | bool) -> Triples:
    return np.where((is_undirected & (triples[:, 0] > triples[:, 2]))[:, None], triples[:, ::-1], triples)


@dataclass(frozen=True, eq=False)
class UndirectedEdges:
    """The triples that hold in both directions. The canonical direction has the lower entity id as its head."""

    relations: Ids = field(default_factory=lambda: np.empty(0, np.int32))
    """The relations whose edges are all undirected, including any that the graph lacks."""
    edges: Triples = field(default_factory=lambda: np.empty((0, 3), np.int32))
    """The undirected edges of the other relations, in the canonical direction."""

    def __bool__(self) -> bool:
        return bool(len(self.relations) or len(self.edges))

    def contains_triples(self, triples: Triples) -> Mask:
        """Returns whether each of `triples` is undirected."""
        is_undirected = np.isin(triples[:, 1], self.relations)
        if len(self.edges):
            is_undirected |= _match_triples(_orient_triples(triples, True), self.edges)
        return is_undirected

    def orient_triples(self, triples: Triples) -> Triples:
        """Returns `triples` with the undirected ones in the canonical direction. The result may have duplicates."""
        return _orient_triples(triples, self.contains_triples(triples)) if self else triples

    def is_canonical(self, triples: Triples) -> Mask:
        """Returns whether each of `triples` is directed, or in the canonical direction."""
        return (triples[:, 0] <= triples[:, 2]) | ~self.contains_triples(triples)

    def drop_reverses(self, triples: Triples) -> Triples:
        """Returns one triple for each edge of `triples`, which has both directions of the undirected ones."""
        return triples[self.is_canonical(triples)] if self else triples

    def add_reverses(self, triples: Triples) -> Triples:
        """Returns the distinct `triples`, followed by each reverse of an undirected one that they lack."""
        if not self:
            return triples
        reverses = triples[self.contains_triples(triples), ::-1]
        return np.concatenate([triples, reverses[~_match_triples(reverses, triples)]])

    def add_edges(self, edges: Triples, directed_relations: Ids) -> "UndirectedEdges":
        """Returns a copy in which `edges` are undirected, as is each of their relations not in `directed_relations`."""
        relations = np.union1d(self.relations, np.setdiff1d(edges[:, 1], directed_relations)).astype(np.int32)
        other_edges = _orient_triples(edges[~np.isin(edges[:, 1], relations)], True)
        return UndirectedEdges(relations, np.unique(np.concatenate([self.edges, other_edges]), axis=0))
