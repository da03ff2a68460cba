"""Hierarchical logistic regression: each group has its own weights, regularized toward weights that all share."""

import numpy as np
from numpy.typing import NDArray

from kg_core.data.arrays import Floats, Mask

_MIN_MONOTONIC_SLOPE = 1e-3
# The L2 penalties on a group's distance from the shared weights, and on the shared weights themselves.
_GROUP_L2_WEIGHT = 1.0
_SHARED_L2_WEIGHT = 0.02


def compute_logits(weights: Floats, features: Floats) -> Floats:
    """Returns a logit per row of `features`. The last axis of `weights` has the slopes, and then an intercept."""
    return np.sum(weights[..., :-1] * features, axis=-1) + weights[..., -1]


def compute_softplus_and_sigmoid(logits: Floats) -> tuple[Floats, Floats]:
    """Computes both from one exponential that cannot overflow, several times faster than `np.logaddexp` does."""
    exponentials = np.exp(-np.abs(logits))
    denominators = 1 + exponentials
    return np.maximum(logits, 0) + np.log(denominators), np.where(logits > 0, 1, exponentials) / denominators


def sigmoid(logits: Floats) -> Floats:
    return compute_softplus_and_sigmoid(logits)[1]


def fit_logistic(
    features: Floats,
    is_true: Mask,
    groups: NDArray[np.integer],
    group_count: int,
    monotonic_feature_count: int,
) -> Floats:
    """Fits a logistic regression for each group. A group with few rows or none stays near the shared weights.

    Args:
        features: A row of features per example.
        is_true: The label of each example.
        groups: The group of each example, below `group_count`.
        group_count: Number of groups.
        monotonic_feature_count: This many leading features get positive slopes, so probabilities keep their order.

    Returns:
        A row of weights per group, for `compute_logits`.
    """
    from scipy.optimize import Bounds, minimize  # Slow to import, and not needed to use a saved model.
    from scipy.sparse import csr_array

    feature_means = features.mean(axis=0, dtype=float)
    feature_stds = features.std(axis=0, dtype=float)
    feature_stds[feature_stds < 1e-9] = 1
    design = np.column_stack([(features - feature_means) / feature_stds, np.ones(len(features))])
    example_count, weight_count = design.shape
    # Platt's smoothed targets keep a small, linearly separable sample from producing probabilities of 0 and 1.
    targets = np.where(is_true, 1 - 1 / (is_true.sum() + 2), 1 / ((~is_true).sum() + 2))
    columns = groups[:, None] * weight_count + np.arange(weight_count)
    row_offsets = np.arange(example_count + 1) * weight_count
    grouped_design = csr_array(
        (design.ravel(), columns.ravel(), row_offsets), shape=(example_count, group_count * weight_count)
    )
    # The optimizer's parameters are the weights scaled by their curvature, so that groups of all sizes converge
    # together. The last row holds the shared weights.
    scales = np.sqrt(np.append(1 + np.bincount(groups, minlength=group_count) / 8, group_count))[:, None]

    def unscale_weights(parameters: Floats) -> Floats:
        return parameters.reshape(group_count + 1, weight_count) / scales

    def compute_loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        weights = unscale_weights(parameters)
        group_weights = weights[:-1]
        shared_weights = weights[-1]
        deviations = group_weights - shared_weights
        logits = grouped_design @ group_weights.ravel()
        softplus, probabilities = compute_softplus_and_sigmoid(logits)
        losses = softplus - targets * logits
        penalty = _GROUP_L2_WEIGHT * np.sum(deviations**2) + _SHARED_L2_WEIGHT * np.sum(shared_weights**2)

        logit_gradient = probabilities - targets
        group_gradient = (logit_gradient @ grouped_design).reshape(deviations.shape) + _GROUP_L2_WEIGHT * deviations
        shared_gradient = _SHARED_L2_WEIGHT * shared_weights - _GROUP_L2_WEIGHT * deviations.sum(axis=0)
        return np.sum(losses) + penalty / 2, (np.vstack([group_gradient, shared_gradient]) / scales).ravel()

    is_monotonic = np.arange(weight_count) < monotonic_feature_count
    lower_bounds = (np.where(is_monotonic, _MIN_MONOTONIC_SLOPE, -np.inf) * scales).ravel()
    result = minimize(
        compute_loss_and_gradient,
        np.maximum(lower_bounds, 0),
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(lower_bounds),
        tol=1e-7,
    )
    standardized_weights = unscale_weights(result.x)[:-1]
    slopes = standardized_weights[:, :-1] / feature_stds
    return np.column_stack([slopes, standardized_weights[:, -1] - slopes @ feature_means])
