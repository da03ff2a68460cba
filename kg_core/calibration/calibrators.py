"""A model's maps from scores to probabilities."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from kg_core.calibration.suggestions import SuggestionCalibrator
from kg_core.calibration.thresholds import fit_thresholds
from kg_core.data.arrays import Floats, Triples
from kg_core.data.graph import Graph, GraphSize, get_graph_size
from kg_core.evaluation.protocols import build_labeled_validation
from kg_core.scoring.scorer import BoundScorer
from kg_core.scoring.triples import compute_triple_scores

# The numbers of validation triples, of a relation and in all, at which a new fit has the weight of the previous one.
_PREVIOUS_FIT_TRIPLE_COUNT = 10
_PREVIOUS_POSTERIOR_TRIPLE_COUNT = 200


class Calibration(NamedTuple):
    """Each calibrator is None if there was no validation data to fit it on."""

    classification: Floats | None = None
    """The weights of `fit_thresholds`, with a row per relation."""
    suggestion: SuggestionCalibrator | None = None
    graph_size: GraphSize | None = None
    """The size of the graph at the last fit, from which growth is measured."""

    @property
    def has_fitted_suggestions(self) -> bool:
        return self.suggestion is not None and self.suggestion.example_count > 0

    def to_json(self) -> dict[str, Any]:
        return {
            "classification": None if self.classification is None else self.classification.tolist(),
            "suggestion": None if self.suggestion is None else self.suggestion.to_json(),
            "graph_size": None if self.graph_size is None else self.graph_size._asdict(),
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], graph: Graph) -> "Calibration":
        """The inverse of `to_json`. If `stored` records no graph size, growth is measured from that of `graph`."""
        return cls(
            None if stored.get("classification") is None else np.array(stored["classification"], float),
            None if stored.get("suggestion") is None else SuggestionCalibrator.from_json(stored["suggestion"]),
            GraphSize(**stored["graph_size"]) if stored.get("graph_size") else get_graph_size(graph),
        )

    def resize(self, relation_count: int) -> "Calibration":
        """Returns the calibration for `relation_count` relations, of which the new ones get the mean weights."""
        classification = self.classification
        if classification is not None:
            classification = np.pad(classification, ((0, relation_count - len(classification)), (0, 0)), "mean")
        suggestion = None if self.suggestion is None else self.suggestion.resize(relation_count)
        return self._replace(classification=classification, suggestion=suggestion)


def blend_calibrations(previous: Calibration, fitted: Calibration, valid: Triples, relation_count: int) -> Calibration:
    """Moves each relation's weights from `previous` toward `fitted`, further the more triples `valid` has of it.

    This is for a validation split sampled from one update, which may cover only a few relations.
    """
    counts = np.bincount(valid[:, 1], minlength=relation_count)[:, None]
    fractions = counts / (counts + _PREVIOUS_FIT_TRIPLE_COUNT)
    overall_fraction = len(valid) / (len(valid) + _PREVIOUS_POSTERIOR_TRIPLE_COUNT)

    def interpolate(old: Floats, new: Floats, fraction: Floats | float) -> Floats:
        return old + fraction * (new - old)

    classification = previous.classification if fitted.classification is None else fitted.classification
    if previous.classification is not None and classification is not None:
        classification = interpolate(previous.classification, classification, fractions)
    old = previous.suggestion
    new = fitted.suggestion or old
    if old is not None and new is not None:
        new = new._replace(
            weights=interpolate(old.weights, new.weights, np.repeat(fractions, 2, axis=0)),
            pair_weights=interpolate(old.pair_weights, new.pair_weights, overall_fraction),
            log_likelihoods=interpolate(old.log_likelihoods, new.log_likelihoods, overall_fraction),
        )
    return fitted._replace(classification=classification, suggestion=new)


def fit_classification_calibrator(scorer: BoundScorer, graph: Graph) -> Floats | None:
    """Returns `Calibration.classification`, or None unless validation yields both true and false triples."""
    if not len(graph.exclude_training_triples(graph.valid)):
        return None
    rows = build_labeled_validation(graph)
    if rows.is_true.all():
        return None
    return fit_thresholds(compute_triple_scores(scorer, rows.triples), rows, len(graph.relations))
