"""The frequency baseline, which scores a candidate by how often it answers the query's relation in train."""

import numpy as np

from kg_core.data.arrays import Triples, count_occurrences, pack_pairs, sort_unique_keys
from kg_core.data.graph import Graph, convert_to_queries, get_directed_relations
from kg_core.evaluation.link_prediction import compute_rank_metrics
from kg_core.evaluation.metrics import BaselineMetrics
from kg_core.evaluation.protocols import build_filter_index, shuffle_queries

_QUERY_BATCH_SIZE = 512


def evaluate_frequency_baseline(graph: Graph, triples: Triples, query_count: int) -> BaselineMetrics:
    """Returns filtered metrics on the first `query_count` queries that `evaluate_ranking` ranks for `triples`.

    Ranks are counted in sorted arrays, without scoring each candidate. Ties are treated as in `compute_ranks`.
    """
    train_queries, train_answers = convert_to_queries(graph.train)
    answer_keys = np.sort(pack_pairs(get_directed_relations(train_queries), train_answers))
    unique_answer_keys = sort_unique_keys(answer_keys)
    # A (directed relation, frequency) key for each entity that answers the directed relation in train.
    frequency_keys = np.sort(pack_pairs(unique_answer_keys >> 32, count_occurrences(answer_keys, unique_answer_keys)))

    queries, answers = (array[:query_count] for array in shuffle_queries(triples))
    directed_relations = get_directed_relations(queries)
    frequencies = count_occurrences(answer_keys, pack_pairs(directed_relations, answers))
    zeros = np.zeros_like(directed_relations)
    start_offsets = np.searchsorted(frequency_keys, pack_pairs(directed_relations, zeros))
    end_offsets = np.searchsorted(frequency_keys, pack_pairs(directed_relations + 1, zeros))
    query_keys = pack_pairs(directed_relations, frequencies)
    higher_counts = end_offsets - np.searchsorted(frequency_keys, query_keys, side="right")
    zero_frequency_counts = len(graph.entities) - (end_offsets - start_offsets)
    tie_counts = np.where(frequencies > 0, count_occurrences(frequency_keys, query_keys), zero_frequency_counts)
    ranks = 1 + higher_counts + tie_counts / 2

    # Subtracts the known answers, which include each query's own: 1 for a higher frequency, and 0.5 for a tie.
    filter_index = build_filter_index(graph, triples)
    for start in range(0, len(queries), _QUERY_BATCH_SIZE):
        batch_queries = queries[start : start + _QUERY_BATCH_SIZE]
        known_keys = sort_unique_keys(pack_pairs(*filter_index.find_answers(batch_queries)))
        rows = start + (known_keys >> 32)
        known_answers = known_keys & 0xFFFFFFFF
        known_frequencies = count_occurrences(answer_keys, pack_pairs(directed_relations[rows], known_answers))
        np.subtract.at(ranks, rows, (np.sign(known_frequencies - frequencies[rows]) + 1) / 2)

    relations = queries[:, 1]
    mrr_by_relation = {
        graph.relations.labels[relation]: float(np.mean(1 / ranks[relations == relation]))
        for relation in np.unique(relations).tolist()
    }
    return {**compute_rank_metrics(ranks), "mrr_by_relation": mrr_by_relation}
