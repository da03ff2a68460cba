"""Fits a `SuggestionCalibrator` to tell validation triples from absent ones."""

from functools import partial

import numpy as np

from kg_core.calibration.candidates import CandidateFinder, Candidates, concatenate_candidates
from kg_core.calibration.density_ratio import RatioExamples, fit_log_ratios
from kg_core.calibration.posteriors import RATIOS
from kg_core.calibration.ratio_samples import (
    AbsentAnswers,
    is_top_answer,
    sample_absent_answers,
    sample_absent_triples,
    score_held_out,
)
from kg_core.calibration.suggestions import (
    SuggestionCalibrator,
    build_default_calibrator,
    pair_log_ratios,
)
from kg_core.data.arrays import Floats, Mask
from kg_core.data.graph import Graph, get_directed_relations
from kg_core.data.triple_index import exclude_triples
from kg_core.evaluation.protocols import get_calibration_query_count
from kg_core.runtime.deadline import NO_DEADLINE, Deadline
from kg_core.scoring.scorer import BoundScorer

_SHARED_L2_WEIGHT = 1.0
_RELATION_L2_WEIGHT = 6.0
_INTERCEPT_L2_WEIGHT = 0.01
_PAIR_L2_WEIGHTS = np.array([10.0, 10.0, _INTERCEPT_L2_WEIGHT])
# Weights that are fitted for too low an absent ratio flatten the log ratios, which hides where they level off. So the
# first fit assumes a high one, and the second an upper quantile of the first one's posterior.
_FIRST_ABSENT_RATIO = 0.3
_SECOND_QUANTILE = 0.95


def _fit_weights(
    positives: tuple[Candidates, Candidates],
    absent: AbsentAnswers,
    log_holdout_rates: Floats,
    default_weights: Floats,
    absent_ratio: float,
) -> Floats:
    """Returns `SuggestionCalibrator.weights`. A directed relation has its own intercept and slope of the score."""
    from scipy.sparse import csr_array, hstack  # Slow to import, and not needed to use a saved model.

    examples = concatenate_candidates(
        [*(side.select_rows(is_top_answer(side)) for side in positives), absent.candidates]
    )
    if not (example_count := len(examples.answers)):
        return default_weights
    held_out_features = np.concatenate([side.features for side in positives])
    means = held_out_features.mean(axis=0)
    scales = np.maximum(held_out_features.std(axis=0), examples.features.std(axis=0))
    scales[scales < 1e-9] = 1
    shared = np.column_stack([(examples.features - means) / scales, np.ones(example_count)])
    group_count, shared_count = default_weights.shape
    own_columns = 2 * get_directed_relations(examples.queries)[:, None] + np.arange(2)
    row_offsets = 2 * np.arange(example_count + 1)
    own = csr_array((shared[:, [0, -1]].ravel(), own_columns.ravel(), row_offsets), (example_count, 2 * group_count))

    prior_weights = np.zeros(shared_count + 2 * group_count)
    prior_weights[: shared_count - 1] = default_weights[0, :-1] * scales
    l2_weights = np.full(len(prior_weights), _RELATION_L2_WEIGHT)
    l2_weights[: shared_count - 1] = _SHARED_L2_WEIGHT
    l2_weights[shared_count - 1] = _INTERCEPT_L2_WEIGHT
    ratio_examples = RatioExamples(
        design=hstack([csr_array(shared), own], "csr"),
        is_held_out=np.arange(example_count) < example_count - len(absent.candidates.answers),
        offsets=log_holdout_rates[examples.queries[:, 1]] - absent.get_log_probabilities(examples),
    )
    fitted, _ = fit_log_ratios(ratio_examples, absent_ratio, prior_weights, l2_weights, prior_weights)

    weights = np.tile(fitted[:shared_count], (group_count, 1))
    weights[:, [0, -1]] += fitted[shared_count:].reshape(-1, 2)
    slopes = weights[:, :-1] / scales
    return np.column_stack([slopes, weights[:, -1] - slopes @ means])


def _fit_pairs(
    calibrator: SuggestionCalibrator, sides: list[Candidates], is_held_out: Mask, offsets: Floats
) -> SuggestionCalibrator:
    """Fits `pair_weights` for each absent ratio, and sums `log_likelihoods` from the losses."""
    examples = RatioExamples(pair_log_ratios(*map(calibrator.compute_log_ratios, sides)), is_held_out, offsets)
    relation_count = len(calibrator.log_likelihoods)
    weights = prior_weights = calibrator.pair_weights[0]
    pair_weights = np.empty_like(calibrator.pair_weights)
    log_likelihoods = np.empty_like(calibrator.log_likelihoods)
    for index, absent_ratio in enumerate(RATIOS):
        weights, losses = fit_log_ratios(examples, absent_ratio, prior_weights, _PAIR_L2_WEIGHTS, weights)
        pair_weights[index] = weights
        log_likelihoods[:, index] = -np.bincount(sides[0].queries[:, 1], losses, relation_count)
    # Both triples of a pair are examples, but they are one observation.
    log_likelihoods[calibrator.implications.mask_paired(relation_count)] /= 2
    return calibrator._replace(pair_weights=pair_weights, log_likelihoods=log_likelihoods)


def fit_suggestion_calibrator(
    scorer: BoundScorer, graph: Graph, deadline: Deadline = NO_DEADLINE
) -> SuggestionCalibrator | None:
    """Fits a calibrator on the validation split. It does not read the test split.

    Args:
        scorer: A model that was trained on `graph.train`.
        graph: Its graph.
        deadline: Each of the three samples ends in time for the others.

    Returns:
        None unless validation has a triple that train neither has nor implies.
    """
    valid = graph.exclude_training_triples(graph.valid)
    if not len(valid):
        return None
    stored = np.concatenate([graph.train, valid])
    default = build_default_calibrator(graph, stored)
    held_out = exclude_triples(graph.undirected.drop_reverses(valid), default.implications.apply_rules(graph.train)[2])
    if not len(held_out):
        return None
    finder = CandidateFinder(scorer, graph, stored, default.implications)
    query_count = get_calibration_query_count(graph)
    rng = np.random.default_rng(0)
    positives = score_held_out(finder, rng.permutation(held_out)[:query_count], deadline.allocate_fraction(0.3))
    stored_counts, sampled_counts = (
        np.bincount(triples[:, 1], minlength=len(graph.relations))
        for triples in (stored, graph.undirected.add_reverses(positives[0].triples))
    )
    log_holdout_rates = np.log(np.maximum(sampled_counts, 1) / np.maximum(stored_counts, 1))
    relations = np.flatnonzero(sampled_counts).astype(np.int32)
    answers = sample_absent_answers(finder, relations, query_count, rng, deadline.allocate_fraction(0.4))

    default = default._replace(example_count=len(positives[0].answers))
    fit_weights = partial(_fit_weights, positives, answers, log_holdout_rates, default.weights)
    first = default._replace(weights=fit_weights(_FIRST_ABSENT_RATIO))
    log_ratios = first.compute_log_ratios(answers.candidates)
    absent = sample_absent_triples(finder, answers, log_ratios, query_count, rng, deadline.allocate_fraction(0.6))
    sides = list(map(concatenate_candidates, zip(positives, absent.sides, strict=True)))
    probabilities = absent.get_probabilities(sides, list(map(first.compute_log_ratios, sides)))
    if not len(rows := np.flatnonzero(probabilities)):
        return first
    fit_pairs = partial(
        _fit_pairs,
        sides=[side.select_rows(rows) for side in sides],
        is_held_out=rows < default.example_count,
        offsets=log_holdout_rates[sides[0].queries[rows, 1]] - np.log(probabilities[rows]),
    )
    posterior = fit_pairs(first).infer_posteriors(graph).overall
    absent_ratio = RATIOS[np.argmax(np.cumsum(posterior) >= _SECOND_QUANTILE)]
    return fit_pairs(default._replace(weights=fit_weights(absent_ratio)))
