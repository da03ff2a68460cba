"""Per-relation Platt scaling of triple scores, which sets the thresholds of triple classification."""

from kg_core.calibration.logistic import compute_logits, fit_logistic, sigmoid
from kg_core.data.arrays import Floats, Triples
from kg_core.evaluation.classification import compute_classification_metrics
from kg_core.evaluation.metrics import ClassificationMetrics
from kg_core.evaluation.protocols import LabeledTriples
from kg_core.scoring.scorer import BoundScorer
from kg_core.scoring.triples import compute_triple_scores


def fit_thresholds(scores: Floats, rows: LabeledTriples, relation_count: int) -> Floats:
    """Returns the slope and intercept of each relation's logit. Its threshold is the score whose logit is 0."""
    return fit_logistic(scores[:, None], rows.is_true, rows.triples[:, 1], relation_count, monotonic_feature_count=1)


def compute_triple_logits(thresholds: Floats | None, triples: Triples, scores: Floats) -> Floats:
    """Returns logits, which are comparable across relations, or `scores` if `thresholds` is None."""
    return scores if thresholds is None else compute_logits(thresholds[triples[:, 1]], scores[:, None])


def compute_triple_probabilities(thresholds: Floats, triples: Triples, scores: Floats) -> Floats:
    return sigmoid(compute_triple_logits(thresholds, triples, scores))


def evaluate_classification(scorer: BoundScorer, thresholds: Floats, rows: LabeledTriples) -> ClassificationMetrics:
    """Scores `rows`, classifies them with `thresholds`, and compares the results with their labels."""
    scores = compute_triple_scores(scorer, rows.triples)
    return compute_classification_metrics(compute_triple_probabilities(thresholds, rows.triples, scores), rows.is_true)
