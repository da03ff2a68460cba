"""Generates false triples by replacing the head or the tail of true ones."""

import numpy as np
from numpy.typing import NDArray

from kg_core.data.arrays import Ids, Triples, contains_keys, pack_pairs, sort_unique_keys
from kg_core.data.graph import convert_to_queries, get_directed_relations, pack_triples

DOMAIN_SAMPLING_RATES = {"uniform": 0.0, "mixed": 0.5, "position": 1.0}
"""For each corruption type, the probability that a replacement is sampled from the relation's domain."""

_ATTEMPT_COUNT = 8


class TripleCorrupter:
    """Samples replacement entities.

    The domain of a directed relation is the set of entities that answer it in the training triples.
    """

    def __init__(self, train: Triples, entity_count: int, relation_count: int) -> None:
        queries, answers = convert_to_queries(train)
        self._domain_keys = sort_unique_keys(pack_pairs(get_directed_relations(queries), answers))
        self._domain_entities = (self._domain_keys & 0xFFFFFFFF).astype(np.int32)
        self._domain_sizes = np.bincount(self._domain_keys >> 32, minlength=2 * relation_count)
        self._domain_offsets = np.cumsum(self._domain_sizes) - self._domain_sizes
        self._entity_count = entity_count
        self._relation_count = len(self._domain_sizes) // 2

    def sample_entities(
        self, directed_relations: NDArray[np.integer], domain_sampling_rate: float, rng: np.random.Generator
    ) -> Ids:
        """Samples one entity for each element of `directed_relations`.

        It comes from the relation's domain with probability `domain_sampling_rate`, and otherwise from all entities.
        """
        entities = rng.integers(self._entity_count, size=directed_relations.shape, dtype=np.int32)
        if domain_sampling_rate:
            # A domain of one entity contains no replacement for that entity.
            has_alternative = self._domain_sizes[directed_relations] > 1
            uses_domain = (rng.random(directed_relations.shape) < domain_sampling_rate) & has_alternative
            selected_relations = directed_relations[uses_domain]
            indices = self._domain_offsets[selected_relations] + rng.integers(self._domain_sizes[selected_relations])
            entities[uses_domain] = self._domain_entities[indices]
        return entities

    def compute_domain_match_rate(self, triples: Triples) -> float:
        """Returns the fraction of `triples` whose head and tail are both in the relation's domains."""
        queries, answers = convert_to_queries(triples)
        is_in_domain = contains_keys(pack_pairs(get_directed_relations(queries), answers), self._domain_keys)
        return float(is_in_domain.reshape(2, -1).all(axis=0).mean())

    def corrupt_triples(self, triples: Triples, known_triples: Triples, domain_sampling_rate: float) -> Triples:
        """Returns one corruption of each of `triples` that is not in `known_triples`. The result is deterministic.

        A triple is omitted if all `_ATTEMPT_COUNT` of its sampled corruptions are known.
        """
        rng = np.random.default_rng(0)
        attempts = np.tile(triples, (_ATTEMPT_COUNT, 1))
        replaces_head = rng.integers(2, size=len(attempts))
        replacements = self.sample_entities(2 * attempts[:, 1] + replaces_head, domain_sampling_rate, rng)
        attempts[np.arange(len(attempts)), 2 - 2 * replaces_head] = replacements
        attempt_keys = pack_triples(attempts, self._entity_count, self._relation_count)
        known_keys = pack_triples(known_triples, self._entity_count, self._relation_count)
        false_rows = np.flatnonzero(~contains_keys(attempt_keys, known_keys))
        _, first_indices = np.unique(false_rows % len(triples), return_index=True)
        return attempts[false_rows[first_indices]]
