"""The samples that a suggestion calibrator is fitted on: held-out triples, and absent ones at known sampling rates."""

from typing import NamedTuple

import numpy as np

from kg_core.calibration.candidates import QUERY_RATE_FEATURE, CandidateFinder, Candidates, concatenate_candidates
from kg_core.data.arrays import Floats, Ids, Mask, Triples
from kg_core.data.graph import pack_triples
from kg_core.runtime.deadline import Deadline, take_until
from kg_core.scoring.scorer import QUERY_BATCH_SIZE
from kg_core.scoring.top_k import RANK_FEATURE, REFERENCE_COUNT

_MIN_LOG_RATIO = -2.0
"""An absent triple below this log ratio says little about the missing ratio, so its other query is not asked."""


class AbsentAnswers(NamedTuple):
    """The top answers to a priority sample of queries."""

    candidates: Candidates
    log_threshold: float
    """The priority of the first query that was not asked."""

    def get_log_probabilities(self, candidates: Candidates) -> Floats:
        """Returns the log of the probability that the sample would have the query of each of `candidates`."""
        return np.minimum(candidates.features[:, QUERY_RATE_FEATURE] - self.log_threshold, 0)


class AbsentTriples(NamedTuple):
    """A priority sample of the distinct triples of `answers`, as the answers to both of their queries."""

    answers: AbsentAnswers
    sides: tuple[Candidates, Candidates]
    log_threshold: float

    def get_probabilities(self, sides: list[Candidates], log_ratios: list[Floats]) -> Floats:
        """Returns the probability that the sample would have each triple, through either of its two `sides`."""
        left, right = (
            (is_top_answer(side) & (side_ratios > _MIN_LOG_RATIO))
            * np.exp(self.answers.get_log_probabilities(side) + np.minimum(side_ratios - self.log_threshold, 0))
            for side, side_ratios in zip(sides, log_ratios, strict=True)
        )
        return left + right - left * right


def is_top_answer(candidates: Candidates) -> Mask:
    """Returns whether each answer is among those that `sample_absent_answers` takes from a query."""
    return np.rint(np.expm1(-candidates.features[:, RANK_FEATURE])) < REFERENCE_COUNT


def _get_log_threshold(priorities: Floats, sample_size: int) -> float:
    return float(priorities[sample_size]) if sample_size < len(priorities) else -np.inf


def score_held_out(finder: CandidateFinder, triples: Triples, deadline: Deadline) -> tuple[Candidates, Candidates]:
    """Scores both sides of as many of `triples` as `deadline` allows."""
    chunk_size = QUERY_BATCH_SIZE // 2 if deadline.is_finite else len(triples)
    chunks = np.split(triples, range(chunk_size, len(triples), chunk_size))
    pairs = take_until((finder.score_triples(chunk, QUERY_BATCH_SIZE) for chunk in chunks), deadline)
    left, right = map(concatenate_candidates, zip(*pairs, strict=True))
    return left, right


def sample_absent_answers(
    finder: CandidateFinder, relations: Ids, query_count: int, rng: np.random.Generator, deadline: Deadline
) -> AbsentAnswers:
    """Asks up to `query_count` queries of `relations`, sampled in proportion to their rates of missing answers."""
    queries, priorities = finder.select_queries(relations, query_count + 1, rng=rng)
    search = finder.iter_candidates(queries[:query_count], REFERENCE_COUNT, QUERY_BATCH_SIZE)
    batches = list(take_until(search, deadline))
    asked_count = min(len(batches) * QUERY_BATCH_SIZE, query_count)
    return AbsentAnswers(concatenate_candidates(batches), _get_log_threshold(priorities, asked_count))


def sample_absent_triples(
    finder: CandidateFinder,
    answers: AbsentAnswers,
    log_ratios: Floats,
    query_count: int,
    rng: np.random.Generator,
    deadline: Deadline,
) -> AbsentTriples:
    """Samples up to `query_count` of `answers` in proportion to their ratios, and asks their other queries."""
    candidates = answers.candidates
    priorities = log_ratios + rng.standard_exponential(len(log_ratios))
    order = np.argsort(-priorities)
    order = order[log_ratios[order] > _MIN_LOG_RATIO]
    chunks = np.array_split(order[:query_count], query_count // QUERY_BATCH_SIZE if deadline.is_finite else 1)
    searches = (finder.score_opposites(candidates.select_rows(rows), QUERY_BATCH_SIZE, candidates) for rows in chunks)
    opposites = concatenate_candidates(list(take_until(searches, deadline)))
    graph = finder.graph
    keys = pack_triples(graph.undirected.orient_triples(opposites.triples), len(graph.entities), len(graph.relations))
    _, rows = np.unique(keys, return_index=True)
    sides = candidates.select_rows(order[rows]), opposites.select_rows(rows)
    return AbsentTriples(answers, sides, _get_log_threshold(priorities[order], len(keys)))
