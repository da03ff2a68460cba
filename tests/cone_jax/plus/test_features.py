"""The adjacency index, the masked batches and the Bloom filter, each against a reference computation."""

from collections import Counter
from dataclasses import replace

import jax
import numpy as np
import pytest

import kg_complete
from cone_jax.plus.components.dual_encoder.network import build_masked_inputs
from cone_jax.plus.components.path_ranker.beam_search import find_paths
from cone_jax.plus.config import GraphSize, build_shared_config
from cone_jax.plus.features.adjacency import (
    FIRST_RELATION_EDGE_TYPE,
    MENTION_EDGE_TYPE,
    NAME_EDGE_TYPE,
    build_adjacency,
    build_text_edges,
)
from cone_jax.plus.features.batches import MaskedBatchSampler
from cone_jax.plus.features.bloom_filter import build_bloom_filter, query_bloom_filter
from cone_jax.plus.features.graph_features import count_relations
from kg_core.data.graph import convert_to_queries, get_directed_relations
from kg_core.data.triple_index import exclude_triples
from kg_core.text import nearest_neighbors
from kg_core.text.nearest_neighbors import NEIGHBOR_COUNT, find_similar_pairs
from tests.cone_jax.plus.graphs import build_features, build_graph, build_random_graph, get_edge_indices
from tests.support.models import encode_as_word_sums


def build_sampler(graph, batch_size, negative_count):
    bucket_count = 2 * len(graph.relations)
    return MaskedBatchSampler(
        graph, batch_size=batch_size, negative_count=negative_count, bucket_count=bucket_count, seed=0
    )


def test_adjacency_has_typed_edges_for_each_triple_and_mention():
    graph = kg_complete.read_graph(
        [("red oak", "is a", "tree"), ("tree", "has", "leaf")], descriptions={"oak": "A tree.", "leaf": "Green."}
    )
    vectors = np.zeros((len(graph.entities), 0), np.float32)
    ids = graph.entities.ids
    text_edges = build_text_edges(graph.entities, vectors, np.empty((0, 2), np.int32))
    adjacency = build_adjacency(graph.train, text_edges, vectors)
    edges = {
        (source, adjacency.edge_types[index], adjacency.targets[index])
        for source in ids.values()
        for index in get_edge_indices(adjacency, source)
    }
    forward_edges = {
        (ids["tree"], FIRST_RELATION_EDGE_TYPE, ids["leaf"]),
        (ids["red oak"], FIRST_RELATION_EDGE_TYPE + 2, ids["tree"]),
        (ids["oak"], MENTION_EDGE_TYPE, ids["tree"]),
        (ids["red oak"], NAME_EDGE_TYPE, ids["oak"]),
    }
    assert edges == forward_edges | {(target, edge_type + 1, source) for source, edge_type, target in forward_edges}


def test_adjacency_orders_rare_edge_type_of_hub_first():
    graph = kg_complete.read_graph([("0", "b", "999"), *(("0", "a", str(tail)) for tail in range(1, 99))], holdout=0)
    adjacency = jax.device_get(build_features(graph).adjacency)
    assert graph.entities.labels[adjacency.targets[0]] == "999"
    expected_counts = [np.sum(adjacency.costs[:99] <= cost) for cost in range(adjacency.cumulative_counts.shape[1])]
    assert adjacency.cumulative_counts[0].tolist() == expected_counts


@pytest.mark.parametrize("masks_pair", [False, True])
def test_masked_inputs_equal_those_of_graph_without_query_triple(masks_pair):
    graph = build_random_graph(8, 3, 50)
    vectors = np.random.default_rng(0).normal(size=(8, 4)).astype(np.float32)
    features = build_features(graph, vectors)
    sampler = build_sampler(graph, batch_size=999, negative_count=512)
    sampler.pair_masking_rate = float(masks_pair)
    batch = sampler.sample_batch(0)
    query_inputs, answer_inputs = build_masked_inputs(build_shared_config({}, GraphSize(8, 3, 50)), features, batch)
    neighbors = jax.device_get(query_inputs.neighbors)
    (beam,) = jax.jit(find_paths, static_argnums=2)(features.adjacency, batch.queries[:, 0], (64,), batch)
    assert (batch.queries[:, 0] == batch.answers).any()
    for row, ((anchor, relation, predicts_head), answer) in enumerate(zip(batch.queries, batch.answers, strict=True)):
        if masks_pair:
            unmasked = np.array([triple for triple in graph.train if {triple[0], triple[2]} != {anchor, answer}])
        else:
            query_triple = (answer, relation, anchor) if predicts_head else (anchor, relation, answer)
            unmasked = np.array([triple for triple in graph.train if tuple(triple) != query_triple])
        queries, targets = convert_to_queries(unmasked)
        for entity, inputs in ((anchor, query_inputs.anchors), (answer, answer_inputs)):
            np.testing.assert_array_equal(inputs.relation_counts[row], count_relations(unmasked, 8, 6)[entity])
            expected_text = vectors[targets[queries[:, 0] == entity]].sum(axis=0)
            np.testing.assert_allclose(inputs.neighbor_text[row], expected_text, atol=1e-4)
        is_from_anchor = queries[:, 0] == anchor
        neighbor_relations = neighbors.edge_types[row][neighbors.is_valid[row]] - FIRST_RELATION_EDGE_TYPE
        assert Counter(neighbor_relations) == Counter(get_directed_relations(queries[is_from_anchor]))
        path_targets = np.asarray(beam.targets[0])[row][np.asarray(beam.is_valid)[row]]
        assert Counter(path_targets) == Counter(targets[is_from_anchor])


def test_sampler_masks_pairs_only_if_validation_pairs_are_unconnected():
    pairs = np.arange(400, dtype=np.int32).reshape(-1, 2)
    graph = build_graph(400, 3, np.concatenate([np.insert(pairs, 1, relation, axis=1) for relation in (0, 1)]))
    connected_graph = replace(graph, valid=np.insert(pairs, 1, 2, axis=1))
    unconnected_graph = replace(graph, valid=np.insert(pairs[:-1] + 1, 1, 2, axis=1))
    assert build_sampler(connected_graph, 8, 8).pair_masking_rate == 0
    assert build_sampler(unconnected_graph, 8, 8).pair_masking_rate > 0.9


def test_negatives_are_distinct_and_match_their_sampling_rates():
    graph = build_graph(40, 1, np.array([(0, 0, tail) for tail in range(1, 30)], np.int32))
    sampler = build_sampler(graph, batch_size=4, negative_count=10)
    batches = [sampler.sample_batch(step) for step in range(2000)]
    assert all(len(set(batch.negatives)) == 10 for batch in batches)
    frequencies = np.bincount(np.concatenate([batch.negatives for batch in batches])) / 2000
    for batch in batches[:20]:
        np.testing.assert_allclose(np.exp(batch.log_sampling_rates), frequencies[batch.negatives], atol=0.04)
    assert frequencies[0] == 1


# 4096 triples fill a filter of 2^20 bits to its maximum load, and 4200 triples need the next size.
@pytest.mark.parametrize(("triple_count", "expected_rate"), [(4096, 1 / 128), (4200, 1 / 250)])
def test_bloom_filter_has_no_false_negatives_and_documented_false_positive_rate(triple_count, expected_rate):
    train = build_random_graph(5000, 4, triple_count).train
    bloom_filter = build_bloom_filter(train)

    def query_triples(triples):
        queries, answers = convert_to_queries(triples)
        return jax.jit(query_bloom_filter)(bloom_filter, queries[:, 0], get_directed_relations(queries), answers)

    assert query_triples(train).all()
    corrupted = train.repeat(50, axis=0)
    corrupted[:, 2] = np.random.default_rng(1).integers(5000, size=len(corrupted))
    assert float(query_triples(exclude_triples(corrupted, train)).mean()) == pytest.approx(expected_rate, rel=0.1)


def test_similar_pairs_are_exact_in_one_group_and_approximate_in_several(monkeypatch):
    vectors = encode_as_word_sums([f"topic{index % 5} topic{index % 5} word{index}" for index in range(200)] + [""])
    vectors[:-1] /= np.linalg.norm(vectors[:-1], axis=1, keepdims=True)
    nearest_ids = np.argsort(-vectors[:-1] @ vectors[:-1].T)[:, 1 : NEIGHBOR_COUNT + 1]
    exact_pairs = {(row, neighbor) for row in range(200) for neighbor in nearest_ids[row]}
    assert set(map(tuple, find_similar_pairs(vectors, np.ones(201, bool)))) == exact_pairs
    monkeypatch.setattr(nearest_neighbors, "MAX_GROUP_SIZE", 100)
    approximate_pairs = set(map(tuple, find_similar_pairs(vectors, np.ones(201, bool))))
    assert 0.6 < len(approximate_pairs & exact_pairs) / len(exact_pairs) < 1
