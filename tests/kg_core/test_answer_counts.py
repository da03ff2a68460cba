"""The rates of missing answers, against a plain version of their formula."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kg_complete
from kg_core.calibration.answer_counts import RATE_FEATURE, AnswerCountModel
from kg_core.data.graph import convert_to_queries
from kg_core.data.implications import find_implications


def build_count_model(graph, triples):
    return AnswerCountModel(graph, triples, find_implications(triples[:0], len(graph.entities), len(graph.relations)))


def sample_graph(seed):
    """No query has more than three answers, so each count has its own bucket."""
    rng = np.random.default_rng(seed)
    pairs = [
        (relation, *pair)
        for relation in "aaabbc"
        for pair in zip(rng.permutation(12)[:7], rng.permutation(12), strict=False)
    ]
    triples = [(f"e{head}", relation, f"e{tail}") for relation, head, tail in pairs]
    return kg_complete.read_graph(
        triples, types={f"e{index}": f"t{index % 2}" for index in range(9)}, columns="1,2,3", holdout=0
    )


def compute_reference_log_rates(graph, entity, directed_relation):
    counts = Counter(
        (anchor, 2 * relation + side) for anchor, relation, side in convert_to_queries(graph.train)[0].tolist()
    )
    signatures = {*counts, *((owner, f"type {type_id}") for owner, type_id in graph.types.rows.tolist())}
    count = counts[entity, directed_relation]

    def compute_rate(members, prior_rate):
        histogram = Counter(counts[member, directed_relation] for member in members if member != entity)
        return ((count + 1) * histogram[count + 1] + prior_rate) / (histogram[count] + 1)

    overall_rate = compute_rate(range(len(graph.entities)), count + 0.5)
    rates = [
        compute_rate([member for member, other in signatures if other == signature], overall_rate)
        for owner, signature in signatures
        if owner == entity and signature != directed_relation
    ]
    log_rates = np.log(rates or [overall_rate])
    return [np.log(overall_rate), log_rates.mean(), log_rates.min(), log_rates.max()]


@settings(max_examples=8)
@given(st.integers(0, 999))
def test_rates_match_the_plain_formula(seed):
    graph = sample_graph(seed)
    model = build_count_model(graph, graph.train)
    for directed_relation, log_rates in model.iter_log_rates(graph.target_ids):
        entities = range(len(graph.entities))
        expected = np.array([compute_reference_log_rates(graph, entity, directed_relation) for entity in entities])
        queries = np.array([(entity, *divmod(directed_relation, 2)) for entity in entities], np.int32)
        assert model.compute_features(queries)[:, :4] == pytest.approx(expected)
        assert log_rates == pytest.approx(expected[:, RATE_FEATURE])


def test_stored_answer_has_the_features_of_a_graph_without_it():
    graph = sample_graph(0)
    model = build_count_model(graph, graph.train)
    for row, (head, relation, tail) in enumerate(graph.train):
        query = np.array([[head, relation, 0]], np.int32)
        expected = build_count_model(graph, np.delete(graph.train, row, axis=0)).compute_features(query)
        # The other columns also depend on the signatures of the tail, which loses a triple too.
        if head != tail:
            assert model.compute_features(query, True)[0, [0, 4, 5, 6]] == pytest.approx(expected[0, [0, 4, 5, 6]])
