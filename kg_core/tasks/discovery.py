"""Discovery of the most probable missing triples of a whole graph.

Scoring every triple would take days. Discovery asks the queries that most probably lack an answer, and scores the best
of their answers, and the triples that stored ones imply, in both directions.
"""

from typing import NamedTuple, cast

import numpy as np

from kg_core.calibration.answer_counts import RATE_FEATURE
from kg_core.calibration.candidates import Candidates, concatenate_candidates
from kg_core.calibration.suggestions import list_implied_triples
from kg_core.data.arrays import Floats, Ids, Mask
from kg_core.data.graph import convert_to_queries
from kg_core.evaluation.metrics import DiscoveryPrecision
from kg_core.progress import create_progress_bar
from kg_core.runtime.deadline import NO_DEADLINE, Deadline, take_until
from kg_core.scoring.scorer import QUERY_BATCH_SIZE
from kg_core.scoring.top_k import REFERENCE_COUNT, choose_batch_size
from kg_core.scoring.triples import compute_triple_scores
from kg_core.tasks.patterns import Pattern, drop_redundant, find_patterns, spread_patterns
from kg_core.tasks.suggestion import Suggester, Suggestions

MAX_DISCOVERED_TRIPLES = 100_000

_DEPTHS = (10, 100, 1000)
_MIN_QUERY_COUNT = 2048
_MAX_QUERY_COUNT = 16_384
_MAX_SCORE_COUNT = 700_000_000
_MIN_POOL_SIZE = 2000
_POOL_SIZE_FACTOR = 2


class Discovery(NamedTuple):
    suggestions: Suggestions
    patterns: list[Pattern]


class DiscoveryLimits(NamedTuple):
    query_count: int
    pool_size: int
    """The number of answers that may be scored in the other direction too."""
    deadline: Deadline = NO_DEADLINE
    """The search stops before a batch of queries that would end after it."""


def get_default_limits(entity_count: int, top_k: int) -> DiscoveryLimits:
    """Returns the limits for discovering `top_k` triples. The query count decreases as `entity_count` grows."""
    query_count = int(np.clip(_MAX_SCORE_COUNT // entity_count, _MIN_QUERY_COUNT, _MAX_QUERY_COUNT))
    return DiscoveryLimits(max(query_count, top_k), max(_MIN_POOL_SIZE, _POOL_SIZE_FACTOR * top_k))


def _search_queries(
    suggester: Suggester, relations: Ids, entity_ids: Ids | None, limits: DiscoveryLimits
) -> tuple[Candidates, Candidates]:
    """Returns the best answers as distinct triples, and all the answers that the search found.

    Queries are asked by descending rate, until a batch whose rates are below 1 has no answer among the best.
    """
    finder = suggester.finder
    queries, log_rates = finder.select_queries(relations, limits.query_count, entity_ids)
    top_k = max(REFERENCE_COUNT, -(-2 * limits.pool_size // len(queries)))
    batch_size = choose_batch_size(limits.query_count, min(top_k, finder.scorer.entity_count))
    batches: list[Candidates] = []
    probabilities = np.empty(0)
    with create_progress_bar("queries", len(queries), unit="query") as progress_bar:
        for batch in take_until(finder.iter_candidates(queries, top_k, batch_size), limits.deadline):
            progress_bar.update(min(batch_size, len(queries) - len(batches) * batch_size))
            batch_probabilities = suggester.estimate_probabilities(batch)
            better_count = np.sum(probabilities > batch_probabilities.max(initial=0))
            # The two queries of a triple may both find it.
            if better_count >= 2 * limits.pool_size and log_rates[len(batches) * batch_size] < 0:
                break
            batches.append(batch)
            probabilities = np.append(probabilities, batch_probabilities)
    found = concatenate_candidates(batches)
    order = np.argsort(-probabilities, kind="stable")
    triples = finder.graph.undirected.orient_triples(found.triples[order])
    distinct_indices = np.sort(np.unique(triples, axis=0, return_index=True)[1])
    return found.select_rows(order[distinct_indices[: limits.pool_size]]), found


def _list_implied(suggester: Suggester, relations: Ids, entity_ids: Ids | None, max_count: int) -> Suggestions:
    """Returns the most probable absent triples that stored ones imply. Among equals, the higher rates come first."""
    finder = suggester.finder
    triples, rules, is_stored = list_implied_triples(finder.graph, finder.triples, finder.implications)
    is_selected: Mask = ~is_stored & np.isin(triples[:, 1], relations)
    if entity_ids is not None:
        is_selected &= np.isin(triples[:, [0, 2]], entity_ids).any(axis=1)
    triples = triples[is_selected]
    probabilities = suggester.implied_probabilities[rules[is_selected]]
    queries = finder.normalize_queries(convert_to_queries(triples)[0])
    log_rates = finder.counts.compute_features(queries)[:, RATE_FEATURE].reshape(2, -1).sum(axis=0)
    rows = np.lexsort((-log_rates, -probabilities))[:max_count]
    return Suggestions(triples[rows], np.zeros(len(rows)), probabilities[rows], *suggester.find_premises(triples[rows]))


def discover_triples(
    suggester: Suggester, relations: Ids, top_k: int, limits: DiscoveryLimits, entity_ids: Ids | None = None
) -> Discovery:
    """Finds the most probable triples that the graph lacks, and orders them by `spread_patterns`.

    Args:
        suggester: The calibrated model.
        relations: The ids of the relations to search.
        top_k: Maximum number of triples to return.
        limits: The bounds on the search.
        entity_ids: If set, each triple has one of these entities as its head or tail.
    """
    finder = suggester.finder
    pool, found = _search_queries(suggester, relations, entity_ids, limits)
    searched = suggester.rate_candidates(pool, QUERY_BATCH_SIZE, found)
    implied = _list_implied(suggester, relations, entity_ids, limits.pool_size)
    suggestions = implied.append_rows(searched)
    suggestions = suggestions._replace(triples=finder.graph.undirected.orient_triples(suggestions.triples))
    suggestions = suggestions.select_rows(np.argsort(-suggestions.probabilities, kind="stable"))
    suggestions = drop_redundant(suggestions, finder.graph, finder.implications)
    rows = spread_patterns(suggestions, top_k)
    listed = suggestions.select_rows(rows)
    listed = listed._replace(scores=compute_triple_scores(finder.scorer, listed.triples))
    return Discovery(listed, find_patterns(suggestions, rows, finder.graph))


def compute_precision(values: Floats | Mask, against: str) -> DiscoveryPrecision:
    """Returns the means of the prefixes of `values`, which has an element for each listed triple."""
    precisions = {f"precision@{depth}": float(values[:depth].mean()) for depth in _DEPTHS if depth <= len(values)}
    return cast(DiscoveryPrecision, {"against": against, **precisions})
