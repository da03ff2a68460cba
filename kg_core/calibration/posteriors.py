"""Infers how many triples each relation lacks, from where its candidates' ratios level off.

The missing ratio is the number of missing triples per stored one. The absent ratio is the number of absent triples per
stored one among the best candidates. Those are missing triples, and exceptions that no model could tell from them. So
the absent ratio bounds the missing ratio, and relations that agree on it probably have no exceptions.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from kg_core.data.arrays import Floats, Mask

RATIOS = np.geomspace(5e-4, 3, 40)
"""The support of every distribution over a missing ratio or an absent ratio."""

_COMPLETE_PRIOR = 0.25
"""The prior probability that a small graph lacks nothing. Otherwise the missing fraction is Beta(1, 2)."""
_SMALL_ENTITY_COUNT = 1000
"""Beyond this, that probability falls with the square of the entity count."""
_FRACTION_PRIORS = {(0.01, 0.03): 0.6, (0.01, 0.4): 0.2, (0.15, 0.5): 0.2}
"""The prior of two fractions of the relations: whose missing ratio is not the graph's, and that have exceptions."""
_EXCEPTION_RATIOS = np.geomspace(0.005, 3, 100)
"""Equally likely numbers of exceptions per stored triple."""
_DEVIATION_SCALE = 1.5
_SQUARED_FRACTION_SCALE = 0.3
_MIN_LOG_LIKELIHOOD = -100


def _build_transitions(ratio: float) -> Floats:
    """Returns the matrix that moves each of `RATIOS` to the one nearest to its sum with `ratio`."""
    distances = np.abs(np.log(RATIOS) - np.log(RATIOS + ratio)[:, None])
    return np.eye(len(RATIOS))[distances.argmin(axis=1)]


class Posteriors(NamedTuple):
    """Each array has a column for each of `RATIOS`. All but the first have a row per relation."""

    overall: Floats
    """The distribution of the graph's missing ratio."""
    missing: Floats
    """That of each relation's, for the triples that no stored one implies."""
    absent: Floats
    """That of its absent ratio."""
    true: Floats
    """`absent`, times the fraction of those absent triples that are missing."""

    def add_missing_ratio(self, ratio: float) -> "Posteriors":
        """Returns the posteriors for a graph that lacks `ratio` more triples per stored one."""
        true = (self.true * RATIOS + self.absent * ratio) / (RATIOS + ratio)
        return Posteriors(*(rows @ _build_transitions(ratio) for rows in self._replace(true=true)))


def _build_kernel(centers: Floats, scale: float) -> Floats:
    """Returns a log-normal distribution over `RATIOS` for each of `centers`."""
    densities = np.exp(-((np.log(RATIOS / np.maximum(centers, RATIOS[0])[:, None]) / scale) ** 2) / 2)
    return densities / densities.sum(axis=1, keepdims=True)


@cache
def _build_exception_transitions() -> Floats:
    return np.mean(list(map(_build_transitions, _EXCEPTION_RATIOS)), axis=0)


class _Priors(NamedTuple):
    overall: Floats
    relation: Floats
    """A relation's missing ratio, with a row for each of the graph's."""
    paired_relation: Floats
    absent: Floats
    """Its absent ratio, with a row for each of its missing ratios."""


def _build_priors(complete_prior: float, deviating_fraction: float, exception_fraction: float) -> _Priors:
    """The result's `overall` is the joint probability with the two fractions."""
    fractions = RATIOS / (1 + RATIOS)
    incomplete = fractions * (1 - fractions) ** 2
    incomplete /= incomplete.sum()
    identity = np.eye(len(RATIOS))
    overall = incomplete + complete_prior * (identity[0] - incomplete)
    relation = identity + deviating_fraction * (_build_kernel(RATIOS, _DEVIATION_SCALE) - identity)
    return _Priors(
        overall=overall * _FRACTION_PRIORS[deviating_fraction, exception_fraction],
        relation=relation,
        paired_relation=(relation + _build_kernel(fractions**2 / (1 - fractions**2), _SQUARED_FRACTION_SCALE)) / 2,
        absent=identity + exception_fraction * (_build_exception_transitions() - identity),
    )


def _condition_priors(priors: _Priors, likelihoods: Floats, is_paired: Mask) -> tuple[float, Posteriors]:
    """Returns the log evidence and the posteriors."""

    def multiply_rows(rows: Floats, matrix: Floats, paired_matrix: Floats) -> Floats:
        products: Floats = rows @ matrix
        products[is_paired] = rows[is_paired] @ paired_matrix
        return products

    missing_likelihoods = likelihoods @ priors.absent.T
    overall_likelihoods = multiply_rows(missing_likelihoods, priors.relation.T, priors.paired_relation.T)
    log_posterior = np.log(overall_likelihoods).sum(axis=0) + np.log(priors.overall)
    log_evidence = np.logaddexp.reduce(log_posterior)
    overall = np.exp(log_posterior - log_evidence)
    # Each relation's prior, given the data of all the others.
    missing_priors = multiply_rows(overall / overall_likelihoods, priors.relation, priors.paired_relation)
    return log_evidence, Posteriors(
        overall=overall,
        missing=missing_priors * missing_likelihoods,
        absent=missing_priors @ priors.absent * likelihoods,
        true=(missing_priors * RATIOS) @ priors.absent * likelihoods / RATIOS,
    )


def infer_posteriors(log_likelihoods: Floats, is_paired: Mask, entity_count: int) -> Posteriors:
    """Returns the posteriors of a hierarchical model, in which most relations have the graph's missing ratio.

    Args:
        log_likelihoods: A row per relation, with a column for each absent ratio in `RATIOS`.
        is_paired: Whether each relation's triples come in pairs that imply each other. If triples are missing one by
            one, the fraction of pairs that is missing is the square of that of triples.
        entity_count: Of the graph.
    """
    likelihoods = np.exp(np.maximum(log_likelihoods - log_likelihoods.max(axis=1, keepdims=True), _MIN_LOG_LIKELIHOOD))
    complete_prior = _COMPLETE_PRIOR * min(_SMALL_ENTITY_COUNT / entity_count, 1) ** 2
    priors = (_build_priors(complete_prior, *fractions) for fractions in _FRACTION_PRIORS)
    log_evidence, posteriors = zip(*(_condition_priors(each, likelihoods, is_paired) for each in priors), strict=True)
    weights = np.exp(log_evidence - np.logaddexp.reduce(log_evidence))
    return Posteriors(*(np.tensordot(weights, arrays, 1) for arrays in zip(*posteriors, strict=True)))
