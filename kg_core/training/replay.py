"""Replay sampling, which limits catastrophic forgetting when a model is fine-tuned on new triples."""

import numpy as np

from kg_core.data.arrays import Triples
from kg_core.data.graph import compute_degrees

_NEW_TRIPLE_REPEAT_COUNT = 3
_OLD_TRIPLES_PER_NEW = 6
_MIN_OLD_TRIPLE_COUNT = 10_000
_SHARED_ENTITY_WEIGHT = 3


def sample_replay_triples(train: Triples, old_triple_count: int, entity_count: int, seed: int) -> Triples:
    """Builds a fine-tuning set from the new triples and a weighted sample of the old triples.

    Old triples that share an entity with a new triple have a higher weight, because fine-tuning affects them most.

    Args:
        train: Training triples. Rows from index `old_triple_count` onward are new.
        old_triple_count: Number of triples that the model was already trained on.
        entity_count: Size of the entity vocabulary, including new entities.
        seed: Seed of the sample.

    Returns:
        The sampled old triples, followed by `_NEW_TRIPLE_REPEAT_COUNT` copies of the new triples.
    """
    old_triples = train[:old_triple_count]
    new_triples = train[old_triple_count:]
    is_in_new_triple = compute_degrees(new_triples, entity_count) > 0
    entity_weights = is_in_new_triple / np.sqrt(np.maximum(compute_degrees(old_triples, entity_count), 1))
    triple_weights = 1 + _SHARED_ENTITY_WEIGHT * entity_weights[old_triples[:, [0, 2]]].sum(axis=1)
    sample_size = max(_OLD_TRIPLES_PER_NEW * len(new_triples), _MIN_OLD_TRIPLE_COUNT)
    # The rows with the smallest exponential keys are a weighted sample without replacement.
    sort_keys = np.random.default_rng(seed).exponential(size=old_triple_count) / triple_weights
    sampled_rows = np.argsort(sort_keys)[:sample_size]
    return np.concatenate([old_triples[sampled_rows], *[new_triples] * _NEW_TRIPLE_REPEAT_COUNT])
