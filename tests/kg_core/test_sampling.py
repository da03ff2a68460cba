from collections import Counter

import jax
import numpy as np
import pytest

from kg_core.data.graph import convert_to_queries, deduplicate_triples
from kg_core.training import negative_filter
from kg_core.training.sampling import BatchSampler

NEGATIVE_COUNT = 13


def sample_triples(entity_count, triple_count):
    rng = np.random.default_rng(0)
    return deduplicate_triples(rng.integers([entity_count, 3, entity_count], size=(triple_count, 3), dtype=np.int32))


def build_sampler(triples, entity_count, **overrides):
    defaults = {"batch_size": 16, "negative_count": NEGATIVE_COUNT, "bernoulli": False, "seed": 0}
    return BatchSampler(triples, entity_count, **defaults | overrides)


def build_batches(sampler, steps):
    """Returns a `Batch` of host arrays with a leading axis of steps."""
    dataset = jax.device_put(sampler.build_dataset(filter_negatives=True))

    def build_batch(rows, window_start):
        return dataset.build_batch(rows, window_start, sampler.negative_count)

    return jax.device_get(jax.jit(jax.vmap(build_batch))(*sampler.get_batch_indices(steps)))


def collect_examples(queries, answers):
    """Returns the set of (anchor, relation, side, answer) tuples."""
    pairs = zip(queries.reshape(-1, 3).tolist(), answers.ravel().tolist(), strict=True)
    return {(*query, answer) for query, answer in pairs}


def compute_reference_mask(triples, batches):
    examples = collect_examples(*convert_to_queries(triples))
    return np.array(
        [
            [[(*query, negative) in examples for negative in negatives] for query in queries]
            for queries, negatives in zip(batches.queries.tolist(), batches.negatives.tolist(), strict=True)
        ]
    )


def test_epoch_covers_every_query_and_batch_depends_only_on_step():
    triples = sample_triples(30, 100)
    sampler = build_sampler(triples, 30)
    epoch = build_batches(sampler, range(sampler.steps_per_epoch))
    assert collect_examples(epoch.queries, epoch.answers) == collect_examples(*convert_to_queries(triples))

    sequential_batches = build_batches(sampler, range(40))
    single_batch = build_batches(build_sampler(triples, 30), [39])
    for sequential_array, single_array in zip(sequential_batches, single_batch, strict=True):
        np.testing.assert_array_equal(sequential_array[-1], single_array[0])


def test_filter_masks_exactly_the_known_answers_among_distinct_negatives():
    triples = sample_triples(30, 300)
    batches = build_batches(build_sampler(triples, 30), range(30))
    assert all(len(set(negatives)) == NEGATIVE_COUNT for negatives in batches.negatives)
    np.testing.assert_array_equal(batches.is_known, compute_reference_mask(triples, batches))


@pytest.mark.parametrize(
    ("limit_name", "limit", "entity_count", "triple_count", "min_rate", "max_rate"),
    [
        pytest.param("_MIN_FILTER_BYTES", 0, 2000, 3000, 1 / 350, 1 / 180, id="default_bytes_per_answer"),
        pytest.param("_MAX_FILTER_BYTES", 200, 30, 300, 0.1, 0.5, id="one_byte_per_query"),
    ],
)
def test_overlapping_filter_masks_all_known_answers_with_bounded_false_positive_rate(
    monkeypatch, limit_name, limit, entity_count, triple_count, min_rate, max_rate
):
    monkeypatch.setattr(negative_filter, limit_name, limit)
    triples = sample_triples(entity_count, triple_count)
    batches = build_batches(build_sampler(triples, entity_count), range(300))
    expected_mask = compute_reference_mask(triples, batches)
    assert all(len(set(negatives)) == NEGATIVE_COUNT for negatives in batches.negatives)
    assert expected_mask.sum() > 20
    assert batches.is_known[expected_mask].all()
    assert min_rate < batches.is_known[~expected_mask].mean() < max_rate


def test_negatives_cover_all_entities_evenly():
    sampler = build_sampler(sample_triples(101, 200), 101, negative_count=3)
    counts = np.bincount(build_batches(sampler, range(3000)).negatives.ravel(), minlength=101)
    assert counts.min() > counts.mean() / 2
    assert counts.max() < counts.mean() * 2


def test_bernoulli_sampling_mostly_corrupts_head_of_one_to_many_relation():
    triples = np.array([(head, 0, 100 + 9 * head + index) for head in range(100) for index in range(9)], np.int32)
    sampler = build_sampler(triples, 1000, bernoulli=True, batch_size=900)
    assert sampler.steps_per_epoch == 1
    side_counts = Counter(build_batches(sampler, range(10)).queries[..., 2].ravel().tolist())
    assert side_counts[1] / side_counts.total() == pytest.approx(0.9, abs=0.02)
