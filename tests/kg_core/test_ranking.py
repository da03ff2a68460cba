import tracemalloc
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kg_core.data.graph import convert_to_queries, create_empty_triples
from kg_core.data.relation_statistics import RELATION_CATEGORIES, categorize_relations
from kg_core.data.triple_index import TripleIndex
from kg_core.errors import NonFiniteError
from kg_core.evaluation.link_prediction import compute_rank_metrics
from kg_core.runtime.deadline import NO_DEADLINE, Deadline
from kg_core.scoring.ranking import compute_ranks
from kg_core.scoring.scorer import CANDIDATE_CHUNK_SIZE, QUERY_BATCH_SIZE, BoundScorer
from kg_core.scoring.top_k import choose_batch_size, find_top_answers

ENTITY_COUNT = 23
RELATION_COUNT = 2
ID_BOUNDS = [ENTITY_COUNT, RELATION_COUNT, ENTITY_COUNT]
TRIPLE_LISTS = st.lists(st.tuples(*(st.integers(0, bound - 1) for bound in ID_BOUNDS)), min_size=1, max_size=80)
EMPTY_INDEX = TripleIndex(create_empty_triples())


@dataclass(frozen=True)
class TableScorer:
    """Reads scores from an array of shape (anchor, relation, side, candidate)."""

    entity_table_paths = ()

    def encode_queries(self, weights, queries):
        return weights["scores"][queries[:, 0], queries[:, 1], queries[:, 2]]

    def score_candidates(self, weights, encoded, candidates):
        return encoded[:, candidates]


def bind_table_scorer(scores):
    return BoundScorer(TableScorer(), {"scores": scores}, ENTITY_COUNT)


def sample_tied_scores(seed):
    shape = (ENTITY_COUNT, RELATION_COUNT, 2, ENTITY_COUNT)
    return np.random.default_rng(seed).integers(6, size=shape).astype(np.float32)


def find_reference_answers(triples, anchor, relation, predicts_head):
    pairs = [(head, tail) for head, triple_relation, tail in triples if triple_relation == relation]
    if predicts_head:
        return {head for head, tail in pairs if tail == anchor}
    return {tail for head, tail in pairs if head == anchor}


def compute_reference_rank(scores, answer, filtered_ids):
    competing_scores = [score for entity, score in enumerate(scores) if entity not in filtered_ids]
    return 1 + sum((score > scores[answer]) + (score == scores[answer]) / 2 for score in competing_scores)


def rank_triples(triples, scores, deadline=NO_DEADLINE):
    triples = np.array(triples, np.int32)
    return compute_ranks(bind_table_scorer(scores), *convert_to_queries(triples), TripleIndex(triples), deadline)


@given(TRIPLE_LISTS, st.integers(0, 99))
def test_ranks_match_reference_loop(triples, seed):
    scores = sample_tied_scores(seed)
    expected = [
        [
            compute_reference_rank(scores[tuple(query)], answer, filtered_ids)
            for filtered_ids in ({answer}, find_reference_answers(triples, *query))
        ]
        for query, answer in zip(*convert_to_queries(np.array(triples)), strict=True)
    ]
    ranks = rank_triples(triples, scores)
    assert np.column_stack([ranks.raw, ranks.filtered]).tolist() == expected
    assert ranks.filtered.min() >= 1
    assert ranks.raw.max() <= ENTITY_COUNT


def test_constant_scores_give_mean_rank():
    scores = np.zeros_like(sample_tied_scores(0))
    assert rank_triples([(0, 0, 1)], scores).filtered.tolist() == [(ENTITY_COUNT + 1) / 2] * 2


@pytest.mark.parametrize("candidate", [1, 9], ids=["answer", "other_candidate"])
@pytest.mark.parametrize("invalid_score", [np.nan, np.inf, -np.inf])
def test_non_finite_score_raises(invalid_score, candidate):
    scores = sample_tied_scores(0)
    scores[0, 0, 0, candidate] = invalid_score
    with pytest.raises(NonFiniteError):
        rank_triples([(0, 0, 1)], scores)
    with pytest.raises(NonFiniteError):
        find_top_answers(next(bind_table_scorer(scores).iter_query_batches(np.zeros((1, 3), np.int32))), EMPTY_INDEX, 3)


def test_expired_deadline_truncates_ranks_to_first_batch():
    triples = np.random.default_rng(0).integers(ID_BOUNDS, size=(600, 3))
    truncated_ranks = rank_triples(triples, sample_tied_scores(0), Deadline.create_after(-1)).filtered
    all_ranks = rank_triples(triples, sample_tied_scores(0)).filtered
    assert len(all_ranks) == 1200
    assert truncated_ranks.tolist() == all_ranks[:QUERY_BATCH_SIZE].tolist()


@pytest.mark.parametrize("top_k", [1, 4, 100])
@pytest.mark.parametrize("query_count", [1, 180])
def test_top_answers_across_chunks_match_full_sort(top_k, query_count, monkeypatch):
    monkeypatch.setattr("kg_core.scoring.scorer.CANDIDATE_CHUNK_SIZE", 2)
    triples = np.random.default_rng(0).integers(ID_BOUNDS, size=(90, 3), dtype=np.int32)
    scores = sample_tied_scores(0)
    queries = convert_to_queries(triples)[0][:query_count]
    (batch,) = bind_table_scorer(scores).iter_query_batches(queries, choose_batch_size(query_count, top_k))
    answers = find_top_answers(batch, TripleIndex(triples), top_k)
    for row, query in enumerate(queries):
        row_scores = scores[tuple(query)]
        candidates = set(range(ENTITY_COUNT)) - find_reference_answers(triples, *query)
        expected_ids = sorted(candidates, key=lambda entity: (-row_scores[entity], entity))[:top_k]
        assert answers.ids[answers.rows == row].tolist() == expected_ids
        assert answers.scores[answers.rows == row].tolist() == row_scores[expected_ids].tolist()


def test_known_answer_has_the_features_that_it_would_have_if_it_were_unknown(monkeypatch):
    monkeypatch.setattr("kg_core.scoring.scorer.CANDIDATE_CHUNK_SIZE", 2)
    rng = np.random.default_rng(0)
    triples = np.array([(0, 0, tail) for tail in range(0, ENTITY_COUNT, 3)], np.int32)
    scorer = bind_table_scorer(rng.normal(size=sample_tied_scores(0).shape).astype(np.float32))
    (batch,) = scorer.iter_query_batches(np.zeros((1, 3), np.int32))
    requested = find_top_answers(batch, TripleIndex(triples), 0, (np.zeros(len(triples), int), triples[:, 2]))
    for row, tail in enumerate(triples[:, 2]):
        found = find_top_answers(batch, TripleIndex(np.delete(triples, row, axis=0)), ENTITY_COUNT)
        np.testing.assert_allclose(requested.features[row], found.features[found.ids == tail][0])


def count_device_bytes():
    return sum(array.nbytes for array in jax.live_arrays())


def test_ranking_million_entities_compiles_once_and_uses_memory_of_few_chunks():
    traced_chunk_sizes = []
    device_byte_counts = []

    class DistanceScorer:
        entity_table_paths = ()

        def encode_queries(self, weights, queries):
            return queries[:, :1]

        def score_candidates(self, weights, encoded, candidates):
            traced_chunk_sizes.append(len(candidates))
            return -jnp.abs(encoded - candidates).astype(float)

    class MemoryRecordingScorer(BoundScorer):
        def call_method(self, method_name, *arguments):
            result = super().call_method(method_name, *arguments)
            device_byte_counts.append(count_device_bytes())
            return result

    triples = np.array([[500_000, 0, 500_003], [500_000, 0, 500_001], [999_999, 0, 0]], np.int32)
    queries, answers = (array[:3] for array in convert_to_queries(triples))
    scorer = MemoryRecordingScorer(DistanceScorer(), {}, 1_000_000)
    initial_device_bytes = count_device_bytes()
    tracemalloc.start()
    try:
        ranks = compute_ranks(scorer, queries, answers, TripleIndex(triples))
        _, peak_host_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert ranks.raw.tolist() == [6.5, 2.5, 1_000_000]
    assert ranks.filtered.tolist() == [5.5, 2.5, 1_000_000]
    assert len(traced_chunk_sizes) == 1
    assert traced_chunk_sizes[0] <= CANDIDATE_CHUNK_SIZE
    chunk_bytes = 4 * QUERY_BATCH_SIZE * CANDIDATE_CHUNK_SIZE  # The scores of all entities take 245 chunks.
    assert max(device_byte_counts) - initial_device_bytes < 4 * chunk_bytes
    assert peak_host_bytes < 4 * chunk_bytes


def test_rank_metrics_match_definitions():
    metrics = compute_rank_metrics(np.array([1, 1.5, 4, 20]))
    lower_bound, upper_bound = metrics.pop("mrr_interval")
    assert 0.05 <= lower_bound < metrics["mrr"] < upper_bound <= 1
    assert metrics == pytest.approx(
        {
            "mrr": (1 + 1 / 1.5 + 0.25 + 0.05) / 4,
            "mr": 6.625,
            "hits@1": 0.25,
            "hits@3": 0.5,
            "hits@10": 0.75,
            "queries": 4,
        }
    )


def test_relation_categories_follow_answers_per_query():
    pairs_by_relation = [[(0, 1), (2, 3)], [(0, 1), (0, 2)], [(1, 0), (2, 0)], [(0, 2), (0, 3), (1, 2), (1, 3)]]
    triples = [(head, relation, tail) for relation, pairs in enumerate(pairs_by_relation) for head, tail in pairs]
    categories = categorize_relations(np.array(triples, np.int32), 4)
    assert [RELATION_CATEGORIES[index] for index in categories] == ["1-1", "1-N", "N-1", "N-N"]
