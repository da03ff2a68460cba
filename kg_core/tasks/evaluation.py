"""Evaluation of a calibrated model on held-out triples."""

from kg_core.calibration.calibrators import Calibration
from kg_core.calibration.thresholds import evaluate_classification
from kg_core.data.arrays import Ids, Triples
from kg_core.data.graph import Graph
from kg_core.errors import InputError
from kg_core.evaluation.link_prediction import evaluate_ranking
from kg_core.evaluation.metrics import SplitMetrics
from kg_core.evaluation.protocols import build_evaluation_set, label_triples
from kg_core.runtime.deadline import NO_DEADLINE, Deadline
from kg_core.scoring.scorer import BoundScorer


def evaluate_triples(
    scorer: BoundScorer,
    graph: Graph,
    calibration: Calibration,
    triples: Triples,
    false_triples: Triples,
    deadline: Deadline = NO_DEADLINE,
    *,
    relation_id: int | None = None,
    candidate_ids: Ids | None = None,
) -> SplitMetrics:
    """Ranks `triples` and, given false triples and a classification calibrator, classifies both sets.

    Triples that are in train are excluded and counted. `deadline` limits the ranking to a random sample.
    `relation_id` selects the triples, and `candidate_ids` the entities to rank among.

    Raises:
        InputError: Every one of `triples` is in train.
    """
    if relation_id is not None:
        triples, false_triples = (rows[rows[:, 1] == relation_id] for rows in (triples, false_triples))
        if not len(triples):
            raise InputError("The test triples include none of --relation.")
    evaluation_set = build_evaluation_set(graph, triples, false_triples)._replace(candidate_ids=candidate_ids)
    excluded_count = evaluation_set.excluded_count
    if not len(evaluation_set.false_triples) or calibration.classification is None:
        return {**evaluate_ranking(scorer, evaluation_set, deadline), "learned_triples_left_out": excluded_count}
    # Classification runs first, because only the ranking can adapt to the remaining time.
    rows = label_triples(evaluation_set.triples, evaluation_set.false_triples)
    classification_metrics = evaluate_classification(scorer, calibration.classification, rows)
    ranking_metrics = evaluate_ranking(scorer, evaluation_set, deadline)
    return {**ranking_metrics, **classification_metrics, "learned_triples_left_out": excluded_count}
