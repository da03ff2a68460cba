"""Fits log ratios to samples of held-out and of absent triples, by logistic regression with a saturating link.

No group of absent triples is more than all true, so the ratios level off at the inverse of the absent ratio.
"""

from typing import Any, NamedTuple

import numpy as np

from kg_core.calibration.logistic import compute_softplus_and_sigmoid
from kg_core.data.arrays import Floats, Mask

_SATURATION_EXPONENT = 4


def saturate_logs(log_values: Floats) -> tuple[Floats, Floats]:
    """Returns a smooth min(x, 0) of `log_values`, and its derivative."""
    softplus, slopes = compute_softplus_and_sigmoid(-_SATURATION_EXPONENT * log_values)
    return -softplus / _SATURATION_EXPONENT, slopes


class RatioExamples(NamedTuple):
    """Each array has a row per example."""

    design: Any
    """A dense or sparse matrix."""
    is_held_out: Mask
    offsets: Floats
    """The log of the rate at which such stored triples were sampled, over that at which such absent ones were."""


def _compute_losses(log_ratios: Floats, examples: RatioExamples, log_absent_ratio: float) -> tuple[Floats, Floats]:
    """Returns the negative log likelihood of each example's label, and its derivative by the log ratio."""
    log_probabilities, slopes = saturate_logs(log_ratios + log_absent_ratio)
    logits = log_probabilities - log_absent_ratio + examples.offsets
    softplus, probabilities = compute_softplus_and_sigmoid(logits)
    return softplus - examples.is_held_out * logits, (probabilities - examples.is_held_out) * slopes


def fit_log_ratios(
    examples: RatioExamples, absent_ratio: float, prior_weights: Floats, l2_weights: Floats, initial_weights: Floats
) -> tuple[Floats, Floats]:
    """Fits the weights of `examples.design` under a Gaussian prior.

    Returns:
        The weights, and the loss of each example with an equal part of the penalty.
    """
    from scipy.optimize import minimize  # Slow to import, and not needed to use a saved model.

    log_absent_ratio = np.log(absent_ratio)

    def evaluate_weights(weights: Floats) -> tuple[Floats, Floats]:
        losses, gradients = _compute_losses(examples.design @ weights, examples, log_absent_ratio)
        deviations = weights - prior_weights
        penalty = np.sum(l2_weights * deviations**2) / 2
        return losses + penalty / len(losses), gradients @ examples.design + l2_weights * deviations

    def compute_loss_and_gradient(weights: Floats) -> tuple[float, Floats]:
        losses, gradient = evaluate_weights(weights)
        return float(losses.sum()), gradient

    options = {"maxiter": 200, "ftol": 1e-7}
    weights = minimize(compute_loss_and_gradient, initial_weights, jac=True, method="L-BFGS-B", options=options).x
    return weights, evaluate_weights(weights)[0]
