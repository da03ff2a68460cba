"""Candidate triples as answers to queries, with the features from which their probabilities are calibrated."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kg_core.calibration.answer_counts import COUNT_FEATURE_COUNT, RATE_FEATURE, AnswerCountModel
from kg_core.data.arrays import Floats, Ids, Mask, Queries, Triples, find_keys, pack_pairs
from kg_core.data.graph import Graph, convert_to_queries, convert_to_triples
from kg_core.data.implications import Implications
from kg_core.data.triple_index import TripleIndex, pack_queries
from kg_core.scoring.scorer import BoundScorer
from kg_core.scoring.top_k import NO_ANSWERS, SCORE_FEATURE_COUNT, AnswerPairs, find_top_answers

FEATURE_COUNT = SCORE_FEATURE_COUNT + 2 * COUNT_FEATURE_COUNT + 1
"""Those of the score, the counts of the query, the counts of the opposite query, and whether the triple is a loop."""
QUERY_RATE_FEATURE = SCORE_FEATURE_COUNT + RATE_FEATURE


class Candidates(NamedTuple):
    """Each array has a row per answer. A stored triple has the features that it would have if it alone were missing."""

    rows: NDArray[np.intp]
    """The index of the answer's query among those that were searched."""
    queries: Queries
    answers: Ids
    scores: Floats
    features: Floats

    @property
    def triples(self) -> Triples:
        return convert_to_triples(self.queries, self.answers)

    def select_rows(self, rows: Any) -> "Candidates":
        return Candidates(*(array[rows] for array in self))


def concatenate_candidates(batches: Sequence[Candidates]) -> Candidates:
    empty = Candidates(
        NO_ANSWERS[0], np.empty((0, 3), np.int32), NO_ANSWERS[1], np.empty(0), np.empty((0, FEATURE_COUNT))
    )
    return Candidates(*map(np.concatenate, zip(empty, *batches, strict=True)))


class CandidateFinder:
    """Searches for the answers that `triples` neither has nor implies. As an `AnswerIndex`, it has both kinds."""

    def __init__(self, scorer: BoundScorer, graph: Graph, triples: Triples, implications: Implications) -> None:
        self.scorer = scorer
        self.graph = graph
        self.triples = triples
        self.implications = implications
        self.stored = TripleIndex(triples)

    @cached_property
    def counts(self) -> AnswerCountModel:
        return AnswerCountModel(self.graph, self.triples, self.implications)

    def normalize_queries(self, queries: Queries) -> Queries:
        """Returns `queries` with those of an undirected relation as tail queries, which have the same answers."""
        is_directed = ~np.isin(queries[:, 1], self.graph.undirected.relations)
        return np.column_stack([queries[:, :2], queries[:, 2] * is_directed]).astype(np.int32)

    def get_opposite_queries(self, queries: Queries, answers: Ids) -> Queries:
        """Returns the other query of each triple, whose answer is the anchor of this one."""
        return self.normalize_queries(np.column_stack([answers, queries[:, 1], 1 - queries[:, 2]]))

    def find_implied_answers(self, queries: Queries) -> tuple[NDArray[np.intp], Ids]:
        """Returns the answers that a stored triple implies, as `find_answers` does. They may repeat, or be stored."""
        rows, rules = self.implications.match_heads(queries[:, 1])
        directions = queries[rows, 2] ^ self.implications.is_reversed[rules]
        indices, answers = self.stored.find_answers(
            np.column_stack([queries[rows, 0], self.implications.bodies[rules], directions])
        )
        is_loop = answers == queries[rows[indices], 0]
        return rows[indices][~is_loop], answers[~is_loop]

    def find_answers(self, queries: Queries) -> tuple[NDArray[np.intp], Ids]:
        stored_rows, stored_answers = self.stored.find_answers(queries)
        implied_rows, implied_answers = self.find_implied_answers(queries)
        return np.append(stored_rows, implied_rows), np.append(stored_answers, implied_answers)

    def select_queries(
        self, relations: Ids, query_count: int, entity_ids: Ids | None = None, rng: np.random.Generator | None = None
    ) -> tuple[Queries, Floats]:
        """Returns the queries with the highest rates of missing answers, and their priorities, in descending order.

        A priority is the log rate. With `rng`, it is that of priority sampling (Duffield et al. 2007).
        """
        entities = np.arange(len(self.graph.entities)) if entity_ids is None else entity_ids
        keys = np.empty(0, np.int64)
        priorities = np.empty(0)
        for directed_relation, log_rates in self.counts.iter_log_rates(relations):
            new_priorities = log_rates[entities] + (0 if rng is None else rng.standard_exponential(len(entities)))
            rows = np.flatnonzero(new_priorities > (priorities.min() if len(keys) == query_count else -np.inf))
            keys = np.append(keys, pack_pairs(entities[rows], np.array([directed_relation])))
            priorities = np.append(priorities, new_priorities[rows])
            selected = np.argpartition(-priorities, min(query_count, len(keys)) - 1)[:query_count]
            keys, priorities = keys[selected], priorities[selected]
        order = np.lexsort((keys, -priorities))
        queries = np.column_stack([keys[order] >> 32, *np.divmod(keys[order].astype(np.int32), 2)])
        return queries.astype(np.int32), priorities[order]

    def iter_candidates(
        self,
        queries: Queries,
        top_k: int,
        batch_size: int,
        requested: AnswerPairs = NO_ANSWERS,
        candidate_ids: Ids | None = None,
    ) -> Iterator[Candidates]:
        """Yields the result of `find_top_answers` for each batch of normalized `queries`, with all the features."""
        requested_rows, requested_ids = requested
        for batch in self.scorer.iter_query_batches(queries, batch_size):
            start = batch.rows.start
            in_batch = (start <= requested_rows) & (requested_rows < batch.rows.stop)
            rows, answers, scores, score_features = find_top_answers(
                batch, self, top_k, (requested_rows[in_batch] - start, requested_ids[in_batch]), candidate_ids
            )
            answer_queries = batch.queries[rows]
            is_stored = self.stored.contains_triples(convert_to_triples(answer_queries, answers))
            features = [
                score_features,
                self.counts.compute_features(answer_queries, is_stored),
                self.counts.compute_features(self.get_opposite_queries(answer_queries, answers), is_stored),
                answers == answer_queries[:, 0],
            ]
            yield Candidates(start + rows, answer_queries, answers, scores, np.column_stack(features))

    def score_answers(
        self, queries: Queries, answers: Ids, batch_size: int, cached: Candidates | None = None
    ) -> Candidates:
        """Returns a candidate for each answer, in order. Those that `cached` has need no search."""
        scores = np.empty(len(answers))
        features = np.empty((len(answers), FEATURE_COUNT))
        is_pending = np.ones(len(answers), bool)
        if cached is not None:
            is_cached, rows = _match_answers(queries, answers, cached)
            scores[is_cached], features[is_cached] = cached.scores[rows], cached.features[rows]
            is_pending = ~is_cached
        pending = np.flatnonzero(is_pending)
        pending = pending[np.argsort(pack_queries(queries[pending]), kind="stable")]
        _, first_indices, rows = np.unique(pack_queries(queries[pending]), return_index=True, return_inverse=True)
        batches = self.iter_candidates(queries[pending[first_indices]], 0, batch_size, (rows, answers[pending]))
        _, _, _, scores[pending], features[pending] = concatenate_candidates(list(batches))
        return Candidates(np.arange(len(answers)), queries, answers, scores, features)

    def score_opposites(self, candidates: Candidates, batch_size: int, cached: Candidates | None = None) -> Candidates:
        """Returns the triple of each of `candidates` as the answer to its other query."""
        queries = self.get_opposite_queries(candidates.queries, candidates.answers)
        return self.score_answers(queries, candidates.queries[:, 0], batch_size, cached)

    def score_triples(self, triples: Triples, batch_size: int) -> tuple[Candidates, Candidates]:
        """Returns each triple as the answer to its tail query, and as the answer to its head query."""
        queries, answers = convert_to_queries(triples)
        candidates = self.score_answers(self.normalize_queries(queries), answers, batch_size)
        return candidates.select_rows(slice(len(triples))), candidates.select_rows(slice(len(triples), None))


def _match_answers(queries: Queries, answers: Ids, candidates: Candidates) -> tuple[Mask, NDArray[np.intp]]:
    """Returns whether each answer to its query is one of `candidates`, and the rows there of those that are."""
    query_indices = np.unique(pack_queries(np.concatenate([queries, candidates.queries])), return_inverse=True)[1]
    keys, candidate_keys = np.split(pack_pairs(query_indices, np.append(answers, candidates.answers)), [len(answers)])
    return find_keys(keys, candidate_keys)
