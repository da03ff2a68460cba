"""Symmetric, inverse and duplicate relations, as rules by which one triple implies another on the same entities."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kg_core.data.arrays import Floats, Ids, Mask, Triples, contains_keys, expand_ranges, pack_pairs
from kg_core.data.relation_statistics import MIN_OVERLAP, compute_overlap_fractions

_MIN_CONVERSE_CONFIDENCE = 0.5
_MIN_LIFT = 3
"""A rule's confidence must be this multiple of the fraction of all entity pairs that its head connects."""
_EQUIVALENCE_CONFIDENCE = 0.95
"""A rule that holds this often, and whose converse does too, needs no lift."""


class Implications(NamedTuple):
    """Rules `body(X, Z) => head(X, Z)`, or `body(Z, X) => head(X, Z)` if reversed, by descending confidence."""

    bodies: Ids
    heads: Ids
    is_reversed: Mask
    confidences: Floats

    def match_heads(self, relations: Ids) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Returns the index of each rule whose head is one of `relations`, after the index of that relation."""
        order = np.argsort(self.heads, kind="stable")
        start_offsets = np.searchsorted(self.heads[order], relations)
        end_offsets = np.searchsorted(self.heads[order], relations, side="right")
        rows, indices = expand_ranges(start_offsets, end_offsets - start_offsets)
        return rows, order[indices]

    def apply_rules(self, triples: Triples) -> tuple[NDArray[np.intp], NDArray[np.intp], Triples]:
        """Returns each triple that one of `triples` implies, after the row of that premise and the rule's index."""
        is_loop = triples[:, 0] == triples[:, 2]
        rows, rules = self.invert_rules().match_heads(np.where(is_loop, -1, triples[:, 1]))
        conclusions = np.where(self.is_reversed[rules, None], triples[rows, ::-1], triples[rows])
        conclusions[:, 1] = self.heads[rules]
        return rows, rules, conclusions

    def mask_paired(self, relation_count: int) -> Mask:
        """Returns whether each relation both implies and is implied by some relation, which may be itself."""
        is_mutual = contains_keys(pack_pairs(self.bodies, self.heads), pack_pairs(self.heads, self.bodies))
        return np.bincount(self.heads[is_mutual], minlength=relation_count) > 0

    def invert_rules(self) -> "Implications":
        """Returns rules whose `apply_rules` lists the premises that would imply a triple."""
        return self._replace(bodies=self.heads, heads=self.bodies)


def find_implications(triples: Triples, entity_count: int, relation_count: int) -> Implications:
    """Returns the rules that hold in `MIN_OVERLAP` of their cases, and those of their converses that hold in half.

    In a dense graph many relations overlap by chance, and those rules are omitted.
    """
    relations, fractions = compute_overlap_fractions(triples, entity_count, relation_count)
    converse_fractions = fractions.swapaxes(1, 2)
    densities = np.bincount(triples[:, 1], minlength=relation_count)[relations] / entity_count**2
    is_rule = (np.maximum(fractions, converse_fractions) >= MIN_OVERLAP) & (fractions >= _MIN_CONVERSE_CONFIDENCE)
    is_equivalence = np.minimum(fractions, converse_fractions) >= _EQUIVALENCE_CONFIDENCE
    indices = np.argwhere(is_equivalence | is_rule & (fractions >= _MIN_LIFT * densities))
    directions, bodies, heads = indices[np.argsort(-fractions[*indices.T], kind="stable")].T
    relation_ids = relations.astype(np.int32)
    confidences = fractions[directions, bodies, heads]
    return Implications(relation_ids[bodies], relation_ids[heads], directions == 1, confidences)
