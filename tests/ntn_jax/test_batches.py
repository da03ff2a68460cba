"""The sampling of training triples and their corruptions."""

from dataclasses import replace

import numpy as np
import pytest

import kg_complete
from ntn_jax.batches import BatchSampler, infer_corruption_type
from tests.ntn_jax.problems import list_examples
from tests.support.graphs import build_town_triples


@pytest.mark.parametrize(
    ("corruption_type", "expected_town_fraction"), [("uniform", 6 / 69), ("mixed", (1 + 6 / 69) / 2), ("position", 1)]
)
def test_batch_contains_training_triples_and_requested_corruptions(town_graph, corruption_type, expected_town_fraction):
    train = set(map(tuple, town_graph.train.tolist()))
    entity_count = len(town_graph.entities)
    sampler = BatchSampler(
        town_graph.train, entity_count, 3, batch_size=301, negative_count=20, corruption_type=corruption_type, seed=0
    )
    examples = list_examples(sampler.sample_batch(0))
    assert len({(example.predicts_head, example.build_triple(example.answer)) for example in examples}) == 301
    for example in examples:
        assert example.build_triple(example.answer) in train
        assert not set(map(example.build_triple, set(example.replacements) - {example.answer})) & train

    lives_in = town_graph.relations.ids["lives in"]
    replacement_labels = [
        town_graph.entities.labels[entity_id]
        for example in examples
        if example.relation == lives_in and not example.predicts_head
        for entity_id in example.replacements
    ]
    town_fraction = np.mean([label.startswith("town") for label in replacement_labels])
    assert town_fraction == pytest.approx(expected_town_fraction, abs=0.07)


def test_corruption_type_is_inferred_from_false_validation_triples():
    graph = kg_complete.read_graph([triple for triple in build_town_triples() if triple[1] != "knows"], holdout=0.5)
    assert infer_corruption_type(graph) == "uniform"
    rng = np.random.default_rng(0)
    false_triples = np.tile(graph.valid, (4, 1))
    false_triples[:, 0] = rng.permutation(false_triples[:, 0])
    assert infer_corruption_type(replace(graph, valid_false=false_triples)) == "position"
    false_triples[:, 2] = rng.integers(len(graph.entities), size=len(false_triples))
    assert infer_corruption_type(replace(graph, valid_false=false_triples)) == "uniform"
