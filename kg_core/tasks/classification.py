"""Triple classification."""

import numpy as np

from kg_core.calibration.calibrators import Calibration
from kg_core.calibration.logistic import sigmoid
from kg_core.calibration.thresholds import compute_triple_logits
from kg_core.data.arrays import Mask, Triples
from kg_core.data.graph import Graph
from kg_core.errors import InputError
from kg_core.evaluation.classification import compute_classification_metrics
from kg_core.evaluation.metrics import LabeledInputMetrics
from kg_core.evaluation.protocols import get_validation_prior
from kg_core.scoring.scorer import BoundScorer
from kg_core.scoring.triples import compute_triple_scores
from kg_core.tasks.results import ClassificationResult, build_classified_triples


def classify_triples(
    scorer: BoundScorer,
    graph: Graph,
    calibration: Calibration,
    triples: Triples,
    is_true: Mask | None,
    prior: float | None = None,
) -> ClassificationResult:
    """Classifies each of `triples` as true or false, and compares the results with the labels `is_true`, if any.

    Without a classification calibrator, the rows have only scores and there are no metrics. `prior` is the expected
    fraction of true triples, and defaults to that of the rows that the calibrator was fitted on.
    """
    if prior is not None and not 0 < prior < 1:
        raise InputError(f"--prior must be between 0 and 1, exclusive; got {prior}.")
    fitted_prior = get_validation_prior(graph)
    prior = fitted_prior if prior is None else prior
    scores = compute_triple_scores(scorer, triples)
    probabilities = None
    metrics: LabeledInputMetrics | None = None
    if calibration.classification is not None:
        log_odds_ratio = np.log(prior / (1 - prior)) - np.log(fitted_prior / (1 - fitted_prior))
        probabilities = sigmoid(compute_triple_logits(calibration.classification, triples, scores) + log_odds_ratio)
        if is_true is not None and len(triples):
            train_row_count = int(graph.is_in_train(triples).sum())
            metrics = {**compute_classification_metrics(probabilities, is_true), "rows_in_train": train_row_count}
    return ClassificationResult([*build_classified_triples(graph, triples, scores, probabilities, prior)], metrics)
