"""The probability that a triple is true, given that the data lacks it. docs/probabilities.md derives it.

A candidate's log ratio compares how many stored triples would look like it if they were missing with how many absent
triples do. The missing ratio is the number of missing triples per stored one. Their product is the probability, until
it nears 1. The missing ratio is uncertain, so the probability is a mean over its posterior.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from kg_core.calibration.candidates import FEATURE_COUNT, QUERY_RATE_FEATURE, Candidates
from kg_core.calibration.density_ratio import saturate_logs
from kg_core.calibration.logistic import compute_logits
from kg_core.calibration.posteriors import RATIOS, Posteriors, infer_posteriors
from kg_core.data.arrays import Floats, Ids, Mask, Triples, contains_keys
from kg_core.data.graph import Graph, get_directed_relations, pack_triples
from kg_core.data.implications import Implications, find_implications
from kg_core.scoring.top_k import RANK_FEATURE

_MAX_PROBABILITY = 0.99
_MAX_DISAGREEMENT = 6
_ARRAY_FIELDS = ("weights", "pair_weights", "log_likelihoods", "implication_ratios")
_SCALAR_FIELDS = ("example_count", "includes_test")


def pair_log_ratios(left: Floats, right: Floats) -> Floats:
    """Returns the inputs of `SuggestionCalibrator.pair_weights`, from the log ratios of a triple's two queries."""
    return np.column_stack(
        [(left + right) / 2, np.minimum(np.abs(left - right), _MAX_DISAGREEMENT), np.ones(len(left))]
    )


class SuggestionCalibrator(NamedTuple):
    weights: Floats
    """A row per directed relation, from a candidate's features to its log ratio, for `compute_logits`."""
    pair_weights: Floats
    """A row for each absent ratio in `RATIOS`, from `pair_log_ratios` to the log ratio of the triple."""
    log_likelihoods: Floats
    """A row per relation, with a column for each absent ratio."""
    implication_ratios: Floats
    """For each rule, the stored triples per absent one among those that it is the best rule for."""
    implications: Implications
    example_count: int = 0
    """The number of held-out triples that it was fitted on."""
    includes_test: bool = False
    """Whether those include test triples. Otherwise the fit took the test triples for missing ones."""

    def compute_log_ratios(self, candidates: Candidates) -> Floats:
        return compute_logits(self.weights[get_directed_relations(candidates.queries)], candidates.features)

    def infer_posteriors(self, graph: Graph) -> Posteriors:
        is_paired = self.implications.mask_paired(len(graph.relations))
        return infer_posteriors(self.log_likelihoods, is_paired, len(graph.entities))

    def compute_probabilities(self, true_posteriors: Floats, log_ratios: Floats, opposite_log_ratios: Floats) -> Floats:
        """Returns each triple's probability, given its row of `Posteriors.true` and the log ratios of its two sides."""
        log_products = pair_log_ratios(log_ratios, opposite_log_ratios) @ self.pair_weights.T + np.log(RATIOS)
        return _MAX_PROBABILITY * np.sum(np.exp(saturate_logs(log_products)[0]) * true_posteriors, axis=1)

    def compute_implied_probabilities(self, posteriors: Posteriors) -> Floats:
        """Returns, for each rule, the probability of an absent triple that it implies.

        If a triple and its premise tend to be missing together, the absent ones may be real exceptions to the rule. So
        the limit is halfway between 1 and the rule's confidence.
        """
        limits = _MAX_PROBABILITY * (1 + self.implications.confidences) / 2
        return np.minimum(np.outer(self.implication_ratios, RATIOS), limits[:, None]) @ posteriors.overall

    def add_test_split(self, graph: Graph) -> "SuggestionCalibrator":
        """Returns the calibrator of what all the splits of `graph` lack."""
        if self.includes_test or not len(graph.test):
            return self
        test_counts, all_counts = (
            np.bincount(triples[:, 1], minlength=len(graph.relations)) for triples in (graph.test, graph.all_triples)
        )

        def interpolate(values: Floats, test_count: np.intp, all_count: np.intp) -> Floats:
            fitted_ratios = (RATIOS * all_count + test_count + 1e-9) / np.maximum(all_count - test_count, 1)
            return np.interp(np.log(fitted_ratios), np.log(RATIOS), values)

        pair_columns = [interpolate(column, test_counts.sum(), all_counts.sum()) for column in self.pair_weights.T]
        log_likelihoods = np.array(list(map(interpolate, self.log_likelihoods, test_counts, all_counts)))
        return self._replace(pair_weights=np.column_stack(pair_columns), log_likelihoods=log_likelihoods)

    def resize(self, relation_count: int) -> "SuggestionCalibrator":
        """Returns the calibrator for `relation_count` relations, of which the new ones get the mean weights."""
        new_count = relation_count - len(self.log_likelihoods)
        return self._replace(
            weights=np.pad(self.weights, ((0, 2 * new_count), (0, 0)), "mean"),
            log_likelihoods=np.pad(self.log_likelihoods, ((0, new_count), (0, 0))),
        )

    def to_json(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name) for name in _ARRAY_FIELDS} | self.implications._asdict()
        scalars = {name: getattr(self, name) for name in _SCALAR_FIELDS}
        return {name: array.tolist() for name, array in arrays.items()} | scalars

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "SuggestionCalibrator":
        implications = Implications(
            np.array(stored["bodies"], np.int32),
            np.array(stored["heads"], np.int32),
            np.array(stored["is_reversed"], bool),
            np.array(stored["confidences"], float),
        )
        fields: dict[str, Any] = {name: np.array(stored[name], float) for name in _ARRAY_FIELDS}
        return cls(implications=implications, **fields, **{name: stored[name] for name in _SCALAR_FIELDS})


def list_implied_triples(graph: Graph, triples: Triples, implications: Implications) -> tuple[Triples, Ids, Mask]:
    """Returns the distinct triples that `triples` implies, the best rule of each, and whether `triples` has it."""
    _, rules, conclusions = implications.apply_rules(triples)
    order = np.argsort(rules, kind="stable")
    sizes = len(graph.entities), len(graph.relations)
    keys, first_indices = np.unique(pack_triples(conclusions[order], *sizes), return_index=True)
    rows = order[first_indices]
    return conclusions[rows], rules[rows].astype(np.int32), contains_keys(keys, pack_triples(triples, *sizes))


def build_default_calibrator(graph: Graph, triples: Triples) -> SuggestionCalibrator:
    """Returns a calibrator that is fitted on nothing, with the implications of `triples`."""
    weights = np.zeros((2 * len(graph.relations), FEATURE_COUNT + 1))
    weights[:, [RANK_FEATURE, QUERY_RATE_FEATURE]] = 1.5, 1.0
    implications = find_implications(triples, len(graph.entities), len(graph.relations))
    _, rules, is_stored = list_implied_triples(graph, triples, implications)
    stored_counts, absent_counts = (
        np.bincount(rules, mask, len(implications.heads)) for mask in (is_stored, ~is_stored)
    )
    return SuggestionCalibrator(
        weights=weights,
        pair_weights=np.tile([1.0, 0.0, 0.0], (len(RATIOS), 1)),
        log_likelihoods=np.zeros((len(graph.relations), len(RATIOS))),
        implications=implications,
        implication_ratios=(stored_counts + 0.5) / np.maximum(absent_counts, 1),
    )
