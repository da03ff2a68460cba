"""Hierarchical logistic regression."""

import numpy as np
import pytest

from kg_core.calibration.logistic import compute_logits, fit_logistic, sigmoid


def test_sigmoid_matches_definition_without_overflow():
    logits = np.linspace(-30, 30, 13)
    np.testing.assert_allclose(sigmoid(logits), 1 / (1 + np.exp(-logits)), rtol=1e-12)
    with np.errstate(over="raise", invalid="raise"):
        assert sigmoid(np.array([-1e4, 1e4])).tolist() == [0, 1]


def test_large_groups_get_own_weights_and_small_group_gets_shared_weights():
    rng = np.random.default_rng(0)
    groups = np.append(np.repeat([0, 1], 8000), [2, 2])
    scores = rng.normal(30, 2, (16002, 1))
    expected_slopes = np.array([1.0, 2.0, 1.0])
    expected_thresholds = np.array([29.0, 31.0, 30.0])
    is_true = rng.random(len(groups)) < sigmoid(expected_slopes[groups] * (scores[:, 0] - expected_thresholds[groups]))
    weights = fit_logistic(scores, is_true, groups, 4, monotonic_feature_count=1)
    thresholds = -weights[:, 1] / weights[:, 0]
    np.testing.assert_allclose(weights[:2, 0], expected_slopes[:2], rtol=0.1)
    np.testing.assert_allclose(thresholds[:2], expected_thresholds[:2], atol=0.1)
    assert thresholds[0] < thresholds[3] < thresholds[1]
    assert thresholds[2] == pytest.approx(thresholds[3], abs=1)


def test_monotonic_feature_gets_positive_slope_despite_inverted_labels():
    scores = np.arange(10.0)[:, None]
    (weights,) = fit_logistic(scores, scores[:, 0] < 5, np.zeros(10, int), 1, monotonic_feature_count=1)
    assert weights[0] > 0


def test_small_separable_sample_does_not_saturate_probabilities():
    scores = np.arange(10.0)[:, None]
    (weights,) = fit_logistic(scores, scores[:, 0] > 4, np.zeros(10, int), 1, monotonic_feature_count=1)
    assert sigmoid(compute_logits(weights, scores)).max() < 0.99
