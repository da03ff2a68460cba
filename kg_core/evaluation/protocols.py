"""Evaluation protocols: which triples are ranked or classified, in which order, and which answers are filtered."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kg_core.data.arrays import Ids, Mask, Queries, Triples
from kg_core.data.corruption import DOMAIN_SAMPLING_RATES, TripleCorrupter
from kg_core.data.graph import Graph, convert_to_queries, deduplicate_triples
from kg_core.data.relation_statistics import categorize_relations
from kg_core.data.statistics import LeakageStatistics, compute_leakage_statistics
from kg_core.data.triple_index import TripleIndex
from kg_core.errors import InputError

MIN_FALSE_TRIPLE_COUNT = 10
"""A validation split with fewer false triples than this is treated as unlabeled."""

_MAX_THRESHOLD_ROW_COUNT = 50_000
_MIN_VALIDATION_QUERY_COUNT = 512
_MAX_VALIDATION_QUERY_COUNT = 10_000
_MAX_VALIDATION_SCORE_COUNT = 300_000_000
_MIN_CALIBRATION_QUERY_COUNT = 1024
_MAX_CALIBRATION_QUERY_COUNT = 8192
_MAX_CALIBRATION_SCORE_COUNT = 100_000_000


class EvaluationSet(NamedTuple):
    """All that an evaluation needs besides the model."""

    triples: Triples
    """The true triples to rank. None of them is in train."""
    false_triples: Triples
    filter_index: TripleIndex
    """The triples whose answers do not count toward a filtered rank."""
    relation_labels: Sequence[str]
    relation_categories: NDArray[np.intp]
    """Each relation's index in `RELATION_CATEGORIES`."""
    leakage: LeakageStatistics
    excluded_count: int
    """The number of requested triples that were excluded because they are in train."""
    candidate_ids: Ids | None = None
    """The sorted ids of the only entities to rank among."""


class LabeledTriples(NamedTuple):
    triples: Triples
    is_true: Mask


def build_filter_index(graph: Graph, triples: Triples) -> TripleIndex:
    """Returns the index of the filtered setting: every split of `graph`, and the evaluated `triples`."""
    return TripleIndex(np.concatenate([graph.all_triples, graph.undirected.add_reverses(triples)]))


def build_evaluation_set(graph: Graph, triples: Triples, false_triples: Triples) -> EvaluationSet:
    """Builds the filtered protocol for those of `triples` that are not in train.

    An undirected edge is evaluated once, whichever directions `triples` has.

    Raises:
        InputError: No triple remains.
    """
    if graph.undirected:
        triples, false_triples = (
            deduplicate_triples(graph.undirected.orient_triples(rows)) for rows in (triples, false_triples)
        )
    held_out_triples = graph.exclude_training_triples(triples)
    if not len(held_out_triples):
        raise InputError("The test triples include no true triple that the model was not trained on.")
    return EvaluationSet(
        triples=held_out_triples,
        false_triples=false_triples,
        filter_index=build_filter_index(graph, held_out_triples),
        relation_labels=graph.relations.labels,
        relation_categories=categorize_relations(graph.train, len(graph.relations)),
        leakage=compute_leakage_statistics(graph, held_out_triples),
        excluded_count=len(triples) - len(held_out_triples),
    )


def label_triples(true_triples: Triples, false_triples: Triples) -> LabeledTriples:
    triples = np.concatenate([true_triples, false_triples])
    return LabeledTriples(triples, np.arange(len(triples)) < len(true_triples))


def has_labeled_validation(graph: Graph) -> bool:
    """Whether the validation split has enough false triples, and a true triple that is not in train."""
    return len(graph.valid_false) >= MIN_FALSE_TRIPLE_COUNT and len(graph.exclude_training_triples(graph.valid)) > 0


def get_validation_prior(graph: Graph) -> float:
    """Returns the fraction of true rows among those that the classification calibrator was fitted on.

    A refit moves the true validation triples to train, but the sampled splits have the true fraction of all the rows.
    """
    if len(graph.valid_false) < MIN_FALSE_TRIPLE_COUNT:
        return 0.5  # Each true triple had one corruption.
    if true_count := len(graph.exclude_training_triples(graph.valid)):
        return true_count / (true_count + len(graph.valid_false))
    false_count = len(graph.train_false) + len(graph.valid_false) + len(graph.test_false)
    return len(graph.all_triples) / (len(graph.all_triples) + false_count)


def add_corrupted_triples(graph: Graph, triples: Triples) -> LabeledTriples:
    """Returns `triples` and up to one corruption of each. No corruption is in `triples`, train or validation."""
    corrupter = TripleCorrupter(graph.train, len(graph.entities), len(graph.relations))
    known_triples = np.concatenate([graph.train, graph.valid, triples])
    return label_triples(triples, corrupter.corrupt_triples(triples, known_triples, DOMAIN_SAMPLING_RATES["mixed"]))


def build_labeled_validation(graph: Graph) -> LabeledTriples:
    """Returns the rows that classification thresholds are fitted on, subsampled to `_MAX_THRESHOLD_ROW_COUNT`.

    The false rows are those of the validation split if it is labeled, and otherwise corruptions.
    """
    true_triples = graph.exclude_training_triples(graph.valid)
    if has_labeled_validation(graph):
        rows = label_triples(true_triples, graph.valid_false)
    else:
        rows = add_corrupted_triples(graph, true_triples)
    sample = np.sort(np.random.default_rng(0).permutation(len(rows.triples))[:_MAX_THRESHOLD_ROW_COUNT])
    return LabeledTriples(rows.triples[sample], rows.is_true[sample])


def shuffle_queries(triples: Triples) -> tuple[Queries, Ids]:
    """Returns both queries of each triple and their answers, in a fixed order whose prefixes are uniform samples."""
    queries, answers = convert_to_queries(triples)
    order = np.random.default_rng(0).permutation(len(queries))
    return queries[order], answers[order]


def get_validation_query_count(entity_count: int) -> int:
    """Returns the maximum number of validation queries to rank, which decreases as `entity_count` grows."""
    query_count = _MAX_VALIDATION_SCORE_COUNT // entity_count
    return int(np.clip(query_count, _MIN_VALIDATION_QUERY_COUNT, _MAX_VALIDATION_QUERY_COUNT))


def get_calibration_query_count(graph: Graph) -> int:
    """Returns the size of each sample that the suggestion calibrator is fitted on, a multiple of the batch size."""
    query_count = min(2 * len(graph.valid), _MAX_CALIBRATION_SCORE_COUNT // len(graph.entities))
    query_count = int(np.clip(query_count, _MIN_CALIBRATION_QUERY_COUNT, _MAX_CALIBRATION_QUERY_COUNT))
    return query_count // _MIN_VALIDATION_QUERY_COUNT * _MIN_VALIDATION_QUERY_COUNT
