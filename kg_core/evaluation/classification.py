"""Metrics of triple classification and of calibration."""

import numpy as np

from kg_core.data.arrays import Floats, Mask
from kg_core.evaluation.metrics import CalibrationBin, ClassificationMetrics

DECISION_THRESHOLD = 0.5
"""A triple with at least this probability is classified as true."""

_CALIBRATION_BIN_COUNT = 10


def _compute_auc(probabilities: Floats, is_true: Mask) -> float | None:
    positives = probabilities[is_true]
    negatives = np.sort(probabilities[~is_true])
    if not len(positives) or not len(negatives):
        return None
    # Twice the number of negatives below each positive, so that a tie counts as half.
    doubled_counts = np.searchsorted(negatives, positives) + np.searchsorted(negatives, positives, side="right")
    return float(doubled_counts.mean() / (2 * len(negatives)))


def compute_calibration_bins(probabilities: Floats, is_true: Mask) -> list[CalibrationBin]:
    """Divides the probabilities into ten bins of equal width, and returns the nonempty ones in ascending order."""
    bin_indices = np.minimum((probabilities * _CALIBRATION_BIN_COUNT).astype(int), _CALIBRATION_BIN_COUNT - 1)
    return [
        CalibrationBin(
            mean_probability=float(probabilities[is_in_bin].mean()),
            positive_fraction=float(is_true[is_in_bin].mean()),
            count=int(is_in_bin.sum()),
        )
        for is_in_bin in (bin_indices == index for index in np.unique(bin_indices))
    ]


def compute_classification_metrics(probabilities: Floats, is_true: Mask) -> ClassificationMetrics:
    """Compares nonempty `probabilities`, classified at `DECISION_THRESHOLD`, with their labels `is_true`."""
    is_predicted_true = probabilities >= DECISION_THRESHOLD
    f1_denominator = int(is_predicted_true.sum() + is_true.sum())
    bins = compute_calibration_bins(probabilities, is_true)
    total_error = sum(abs(row["mean_probability"] - row["positive_fraction"]) * row["count"] for row in bins)
    return ClassificationMetrics(
        accuracy=float(np.mean(is_predicted_true == is_true)),
        f1=2 * int(np.sum(is_predicted_true & is_true)) / f1_denominator if f1_denominator else None,
        auc=_compute_auc(probabilities, is_true),
        ece=total_error / len(is_true),
        reliability=bins,
        rows=len(is_true),
    )
