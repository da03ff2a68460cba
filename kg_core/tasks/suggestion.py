"""Gives candidate triples their probabilities, which are the same whichever query finds a triple."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kg_core.calibration.candidates import CandidateFinder, Candidates
from kg_core.calibration.posteriors import RATIOS, Posteriors
from kg_core.calibration.suggestions import SuggestionCalibrator, list_implied_triples
from kg_core.data.arrays import Floats, Mask, Triples
from kg_core.evaluation.metrics import Completeness

_INTERVAL_QUANTILES = (0.95, 0.05)
_MIN_TWO_SIDED_PROBABILITY = 0.02
"""An answer that its own query makes less probable than this is not scored as the answer to its other query."""


class Suggestions(NamedTuple):
    """Each array has a row per triple."""

    triples: Triples
    scores: Floats
    probabilities: Floats
    rules: NDArray[np.intp]
    """The index of the implication by which a stored triple implies this absent one, or -1."""
    premises: Triples
    """That stored triple."""

    def select_rows(self, rows: Any) -> "Suggestions":
        return Suggestions(*(array[rows] for array in self))

    def append_rows(self, other: "Suggestions") -> "Suggestions":
        pairs: list[Any] = list(zip(self, other, strict=True))
        return Suggestions(*map(np.concatenate, pairs))


@dataclass(frozen=True, eq=False)
class Suggester:
    finder: CandidateFinder
    calibrator: SuggestionCalibrator
    posteriors: Posteriors
    has_probabilities: bool = True
    """If False, the calibrator's results only order the triples, and each query's answers keep the order of scores."""

    @cached_property
    def implied_probabilities(self) -> Floats:
        return self.calibrator.compute_implied_probabilities(self.posteriors)

    def estimate_completeness(self) -> dict[int, Completeness]:
        """Returns the completeness of each target relation that has triples, by id."""
        graph = self.finder.graph
        relation_count = len(graph.relations)
        stored_counts = np.bincount(self.finder.triples[:, 1], minlength=relation_count)
        implied, rules, is_stored = list_implied_triples(graph, self.finder.triples, self.finder.implications)
        implied_counts = np.bincount(implied[:, 1], self.implied_probabilities[rules] * ~is_stored, relation_count)
        fractions = 1 / (1 + RATIOS + (implied_counts / np.maximum(stored_counts, 1))[:, None])
        posteriors = self.posteriors.missing
        estimates = np.sum(fractions * posteriors, axis=1)
        columns = np.argmax(np.cumsum(posteriors, axis=1)[..., None] >= _INTERVAL_QUANTILES, axis=1)
        intervals = np.take_along_axis(fractions, columns, axis=1)
        return {
            relation: Completeness(estimate=float(estimates[relation]), interval=intervals[relation].tolist())
            for relation in graph.target_ids.tolist()
            if stored_counts[relation]
        }

    def find_premises(self, triples: Triples) -> tuple[NDArray[np.intp], Triples]:
        """Returns `Suggestions.rules` and `Suggestions.premises`, by the best rule for each of `triples`."""
        rows, rules, premises = self.finder.implications.invert_rules().apply_rules(triples)
        stored = self.finder.stored
        is_match: Mask = stored.contains_triples(premises) & ~stored.contains_triples(triples[rows])
        implied_rows, first_indices = np.unique(rows[is_match], return_index=True)
        best_rules = np.full(len(triples), -1)
        best_premises = np.zeros_like(triples)
        best_rules[implied_rows] = rules[is_match][first_indices]
        best_premises[implied_rows] = premises[is_match][first_indices]
        return best_rules, best_premises

    def estimate_probabilities(self, candidates: Candidates) -> Floats:
        """Returns the probabilities that follow from each candidate's own query alone."""
        log_ratios = self.calibrator.compute_log_ratios(candidates)
        true_posteriors = self.posteriors.true[candidates.queries[:, 1]]
        return self.calibrator.compute_probabilities(true_posteriors, log_ratios, log_ratios)

    def rate_candidates(self, candidates: Candidates, batch_size: int, cached: Candidates | None = None) -> Suggestions:
        """Scores the likely ones among `candidates` as answers to their other queries too, unless `cached` has that."""
        triples = candidates.triples
        rules, premises = self.find_premises(triples)
        probabilities = self.estimate_probabilities(candidates)
        rows = np.flatnonzero((probabilities >= _MIN_TWO_SIDED_PROBABILITY) & (rules < 0) & self.has_probabilities)
        likely = candidates.select_rows(rows)
        opposites = self.finder.score_opposites(likely, batch_size, cached)
        log_ratios = map(self.calibrator.compute_log_ratios, (likely, opposites))
        probabilities[rows] = self.calibrator.compute_probabilities(self.posteriors.true[triples[rows, 1]], *log_ratios)
        probabilities[rules >= 0] = self.implied_probabilities[rules[rules >= 0]]
        return Suggestions(triples, candidates.scores, probabilities, rules, premises)
