"""Link prediction metrics, overall and by side, relation category and relation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kg_core.data.relation_statistics import RELATION_CATEGORIES
from kg_core.errors import InputError
from kg_core.evaluation.metrics import RankingMetrics, RankMetrics, RelationMetrics
from kg_core.evaluation.protocols import EvaluationSet, shuffle_queries
from kg_core.runtime.deadline import NO_DEADLINE, Deadline
from kg_core.scoring.ranking import compute_ranks
from kg_core.scoring.scorer import BoundScorer

_SIDES = ("tail", "head")
_RESAMPLE_COUNT = 500
_RECIPROCAL_DECIMALS = 2


def _bootstrap_mrr(ranks: NDArray[np.float64]) -> list[float]:
    """Returns the 95% percentile interval of the MRR over resamples of the queries.

    Only the count of each reciprocal rank is drawn, so the time does not grow with the number of queries.
    """
    reciprocals = 1 / ranks
    _, groups, counts = np.unique(reciprocals.round(_RECIPROCAL_DECIMALS), return_inverse=True, return_counts=True)
    resampled_counts = np.random.default_rng(0).multinomial(len(ranks), counts / len(ranks), _RESAMPLE_COUNT)
    means = resampled_counts @ (np.bincount(groups, reciprocals) / counts) / len(ranks)
    return np.quantile(means, [0.025, 0.975]).tolist()


def compute_rank_metrics(ranks: NDArray[np.float64]) -> RankMetrics:
    """Returns the MRR, mean rank and hits@k of a nonempty array of `ranks`, which start at 1."""
    return {
        "mrr": float(np.mean(1 / ranks)),
        "mrr_interval": _bootstrap_mrr(ranks),
        "mr": float(ranks.mean()),
        "hits@1": float(np.mean(ranks <= 1)),
        "hits@3": float(np.mean(ranks <= 3)),
        "hits@10": float(np.mean(ranks <= 10)),
        "queries": len(ranks),
    }


def evaluate_ranking(
    scorer: BoundScorer, evaluation_set: EvaluationSet, deadline: Deadline = NO_DEADLINE
) -> RankingMetrics:
    """Ranks the head and the tail of each triple, or a random sample of them if `deadline` does not allow all.

    With `candidate_ids`, only the queries whose answer is a candidate are ranked, and only among the candidates.
    """
    queries, answers = shuffle_queries(evaluation_set.triples)
    candidate_ids = evaluation_set.candidate_ids
    if candidate_ids is not None:
        is_candidate = np.isin(answers, candidate_ids)
        if not is_candidate.any():
            raise InputError("--candidates has no head or tail of the triples to rank.")
        queries, answers = queries[is_candidate], answers[is_candidate]
    ranks = compute_ranks(scorer, queries, answers, evaluation_set.filter_index, deadline, candidate_ids)
    ranked_count = len(ranks.filtered)
    _, relations, sides = queries[:ranked_count].T
    categories = evaluation_set.relation_categories[relations]

    def compute_group_metrics(
        groups: NDArray[np.integer], names: Sequence[str], rows: Any = slice(None)
    ) -> dict[str, RankMetrics]:
        return {
            names[group]: compute_rank_metrics(ranks.filtered[rows][groups[rows] == group])
            for group in np.unique(groups[rows])
        }

    def compute_relation_metrics(rows: NDArray[np.intp]) -> RelationMetrics:
        return {**compute_rank_metrics(ranks.filtered[rows]), "by_side": compute_group_metrics(sides, _SIDES, rows)}

    return {
        **compute_rank_metrics(ranks.filtered),
        "sampled": ranked_count < len(queries),
        "raw": compute_rank_metrics(ranks.raw),
        "by_side": compute_group_metrics(sides, _SIDES),
        "by_category": compute_group_metrics(categories, RELATION_CATEGORIES),
        "by_side_and_category": compute_group_metrics(
            sides * len(RELATION_CATEGORIES) + categories,
            [f"{side} {category}" for side in _SIDES for category in RELATION_CATEGORIES],
        ),
        "by_relation": {
            evaluation_set.relation_labels[relation]: compute_relation_metrics(np.flatnonzero(relations == relation))
            for relation in np.unique(relations)
        },
        **evaluation_set.leakage,
    }
