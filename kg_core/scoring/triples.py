"""Scores of complete triples."""

import numpy as np

from kg_core.data.arrays import Floats, Triples
from kg_core.data.graph import convert_to_queries
from kg_core.errors import NonFiniteError
from kg_core.scoring.scorer import BoundScorer


def _compute_directed_scores(scorer: BoundScorer, triples: Triples) -> Floats:
    queries, answers = convert_to_queries(triples)
    scores = np.empty(len(queries))
    for batch in scorer.iter_query_batches(queries):
        scores[batch.rows] = np.asarray(batch.score_answers(answers[batch.rows]))[: batch.query_count]
    if not np.isfinite(scores).all():
        raise NonFiniteError("The model produced a NaN or infinite score, so its triples cannot be classified.")
    return scores.reshape(2, -1).mean(axis=0)


def compute_triple_scores(scorer: BoundScorer, triples: Triples) -> Floats:
    """Returns the mean of each triple's scores as the answer to its tail query and to its head query.

    The score of an undirected edge is also averaged over its two directions.

    Raises:
        NonFiniteError: A score is NaN or infinite.
    """
    is_undirected = scorer.undirected.contains_triples(triples)
    all_scores = _compute_directed_scores(scorer, np.concatenate([triples, triples[is_undirected, ::-1]]))
    scores, reverse_scores = np.split(all_scores, [len(triples)])
    scores[is_undirected] = (scores[is_undirected] + reverse_scores) / 2
    return scores
