"""The fused scorer against the per-feature values, the addressing of features by name, and pruning."""

from dataclasses import replace

import jax
import numpy as np
import pytest

from cone_jax.network import ConeScorer
from cone_jax.plus import ensemble_fitting
from cone_jax.plus.config import TRAINING_TRIPLE_BONUS
from cone_jax.plus.scorer import build_plus_scorer
from kg_core.data.graph import convert_to_queries
from kg_core.scoring.scorer import bind_scorer

QUERY_COUNT = 32


@pytest.fixture(scope="module")
def queries(product_graph):
    return convert_to_queries(product_graph.test)[0][::5][:QUERY_COUNT]


@pytest.fixture(scope="module")
def candidate_ids(product_graph):
    return np.random.default_rng(0).permutation(len(product_graph.entities)).astype(np.int32)


def compute_scores(scorer, queries, candidate_ids):
    encoded = scorer.call_method("encode_queries", queries)
    return np.asarray(scorer.call_method("score_candidates", encoded, candidate_ids))


def test_fused_scores_equal_weighted_sum_of_feature_values(plus_model, product_graph, queries, candidate_ids):
    scorer = plus_model.bound_scorer
    config = plus_model.scorer.config
    entity_count = len(candidate_ids)
    encoded = scorer.call_method("encode_queries", queries)
    scores = compute_scores(scorer, queries, candidate_ids)
    values = scorer.call_method("compute_feature_values", queries, np.tile(candidate_ids, (QUERY_COUNT, 1)))
    values_by_name = dict(zip(config.feature_names, np.moveaxis(np.asarray(values), -1, 0), strict=True))
    assert {name for name, value in values_by_name.items() if not value.any()} <= {"priors.is_isolated"}

    feature_weights = scorer.call_method("compute_feature_weights", queries)
    expected = np.einsum("qcf,qf->qc", values, feature_weights) - encoded.baselines[:, None]
    triples = np.column_stack([queries[:, :2].repeat(entity_count, axis=0), np.tile(candidate_ids, QUERY_COUNT)])
    triples = np.where(queries[:, 2:].repeat(entity_count, axis=0), triples[:, ::-1], triples)
    is_in_train = product_graph.is_in_train(triples).reshape(QUERY_COUNT, -1)
    assert is_in_train.sum(axis=1).max() > 32  # The lookup of known answers then takes several passes.
    np.testing.assert_allclose(scores, expected + TRAINING_TRIPLE_BONUS * is_in_train, atol=1e-3)

    for decoder in config.decoders:
        decoder_scorer = bind_scorer(ConeScorer(decoder), plus_model.weights[decoder.decoder], entity_count)
        decoder_scores = compute_scores(decoder_scorer, queries, candidate_ids)
        assert np.ptp(decoder_scores - values_by_name[f"{decoder.decoder}.score"], axis=1).max() < 1e-3
    for columns in np.resize((0, 1, 2), QUERY_COUNT), scores.argmax(axis=1):
        answer_scores = scorer.call_method("score_answers", encoded, candidate_ids[columns])
        np.testing.assert_allclose(answer_scores, scores[np.arange(QUERY_COUNT), columns], atol=1e-3)


def test_scores_ignore_column_order_and_columns_of_absent_components(plus_model, queries, candidate_ids):
    config = plus_model.scorer.config
    columns = np.random.default_rng(0).permutation(len(config.feature_names))
    names = ("absent.score", *(config.feature_names[column] for column in columns))
    ensemble = jax.device_get(plus_model.weights["ensemble"])
    for key in ensemble.keys() - {"query_feature_mean"}:
        ensemble[key] = np.insert(ensemble[key][..., columns], 0, 7.0, axis=-1)
    scorer = build_plus_scorer(replace(config, feature_names=names))
    permuted_scorer = bind_scorer(scorer, plus_model.weights | {"ensemble": ensemble}, len(candidate_ids))
    expected = compute_scores(plus_model.bound_scorer, queries, candidate_ids)
    np.testing.assert_allclose(compute_scores(permuted_scorer, queries, candidate_ids), expected, atol=1e-4)


def test_component_without_gain_is_pruned(plus_model, product_graph, monkeypatch):
    monkeypatch.setattr(ensemble_fitting, "MIN_QUERY_COUNT_FOR_PRUNING", 10)
    rotate = plus_model.weights["rotate"]
    shuffled_tables = {name: np.random.default_rng(0).permutation(table) for name, table in rotate["tables"].items()}
    weights = plus_model.weights | {"rotate": rotate | {"tables": shuffled_tables}}
    fit = ensemble_fitting.fit_ensemble(plus_model.scorer.config, weights, product_graph)
    assert "rotate" not in fit.components
    assert "pointer" in fit.components
    assert fit.gains["rotate"] < 0.02
