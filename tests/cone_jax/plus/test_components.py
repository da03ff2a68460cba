"""The path ranker against reference loops, and the memory use of the components' train steps."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cone_jax.plus.components.dual_encoder.trainer import build_dual_encoder_trainer
from cone_jax.plus.components.masked_trainer import FrozenInputs, run_train_steps
from cone_jax.plus.components.path_ranker import beam_search
from cone_jax.plus.components.path_ranker.network import build_path_batch, compute_relation_params
from cone_jax.plus.components.path_ranker.trainer import build_path_ranker_trainer, sample_paths
from cone_jax.plus.config import GraphSize, build_shared_config
from cone_jax.plus.features.bloom_filter import build_bloom_filter
from cone_jax.plus.features.graph_features import get_graph_features
from kg_core.data.graph import convert_to_queries, get_directed_relations
from tests.cone_jax.plus.graphs import build_features, build_random_graph, get_edge_indices

find_paths = jax.jit(beam_search.find_paths, static_argnums=2)


def enumerate_paths(adjacency, anchor, length):
    """Returns the edge indices of each simple path, and for length 1 also of each self-loop."""
    paths = [((), (anchor,))]
    for step in range(length):
        paths = [
            ((*edge_indices, index), (*visited, adjacency.targets[index]))
            for edge_indices, visited in paths
            if len(set(visited)) == len(visited)
            for index in get_edge_indices(adjacency, visited[-1])
            if step == 0 or adjacency.targets[index] not in visited
        ]
    return {edge_indices for edge_indices, _ in paths}


def list_valid_paths(beam, row):
    return list(map(tuple, np.dstack(beam.edge_indices)[row][np.asarray(beam.is_valid[row])].tolist()))


def test_wide_beam_has_all_simple_paths():
    adjacency = jax.device_get(build_features(build_random_graph(30, 3, 45)).adjacency)
    beams = find_paths(adjacency, np.arange(30), (16, 64, 512))
    for anchor in range(30):
        for length, beam in enumerate(beams, 1):
            assert sorted(list_valid_paths(beam, anchor)) == sorted(enumerate_paths(adjacency, anchor, length))


def test_narrow_beam_has_lowest_cost_paths():
    adjacency = jax.device_get(build_features(build_random_graph(40, 2, 400)).adjacency)
    beam = find_paths(adjacency, np.arange(40), (64, 50))[1]

    def compute_cost(path):
        return adjacency.costs[list(path)].sum()

    for anchor in range(40):
        beam_paths = set(list_valid_paths(beam, anchor))
        all_paths = enumerate_paths(adjacency, anchor, 2)
        assert len(beam_paths) > 25
        assert beam_paths < all_paths
        assert max(map(compute_cost, beam_paths)) <= min(map(compute_cost, all_paths - beam_paths))


def test_path_features_match_reference_loop(plus_model, product_graph):
    config = plus_model.scorer.config
    params = jax.device_get(plus_model.weights["pointer"])
    adjacency = get_graph_features(plus_model.weights).adjacency
    queries = convert_to_queries(product_graph.test)[0][:1]
    relations = get_directed_relations(queries)
    entity_count = len(product_graph.entities)
    beams = find_paths(adjacency, queries[:, 0], config.beam_widths)
    paths = jax.device_get(jax.jit(build_path_batch, static_argnums=0)(config, adjacency, relations, beams))
    relation_params = jax.device_get(compute_relation_params(config, params["dense_params"], relations))
    values = plus_model.bound_scorer.call_method("compute_feature_values", queries, np.arange(entity_count)[None])
    for length_index, beam in enumerate(jax.device_get(beams)):
        sums = np.zeros((entity_count, 2))
        for index in np.flatnonzero(beam.is_valid[0]):
            coefficients = params["rules"][paths.rule_ids[length_index][0, index]].sum(axis=0).reshape(2, -1)
            coefficients += relation_params.feature_weights[0, length_index].T
            logits = coefficients @ paths.features[length_index][0, index] - length_index - 2
            sums[beam.targets[-1][0, index]] += np.exp(logits)
        names = [f"pointer.{sign}_paths_{length_index + 1}" for sign in ("positive", "negative")]
        expected = np.log1p(sums) * relation_params.output_scale[0, length_index]
        np.testing.assert_allclose(
            np.asarray(values)[0][:, list(map(config.feature_names.index, names))], expected, atol=1e-3
        )


def test_path_sample_is_unbiased_and_continuous():
    expected_counts = np.array([0, 0.05, 0.5, 1, 0.99, 3, 0.2, 0], np.float32)

    @jax.jit
    def sample_counts(expected_counts):
        indices, counts = jax.vmap(lambda seed: sample_paths(expected_counts, 6, seed))(np.arange(100_000))
        return jax.vmap(lambda *sample: jnp.bincount(*sample, length=len(expected_counts)))(indices, counts)

    counts = np.asarray(sample_counts(expected_counts))
    np.testing.assert_allclose(counts.mean(axis=0), expected_counts, rtol=0.05)
    assert np.abs(sample_counts(expected_counts * 1.001) - counts).max() < 0.01


@pytest.mark.parametrize("build_trainer", [build_dual_encoder_trainer, build_path_ranker_trainer])
def test_train_step_allocates_no_batch_by_entities_matrix(build_trainer):
    config = build_shared_config({"negatives": 32}, GraphSize(1000, 2, 500))
    config = replace(config, relation_bucket_count=4, neighbors=8, beam_widths=(8, 8), rule_bucket_count=4096)

    def measure_temporary_bytes(entity_count):
        graph = build_random_graph(entity_count, 2, 500)
        frozen = FrozenInputs(build_features(graph), build_bloom_filter(graph.train), {})
        trainer = build_trainer(config, graph, frozen, None)
        batches = jax.tree.map(lambda array: array[None], trainer.sampler.sample_batch(0))
        lowered = run_train_steps.lower(trainer.train_step, config, trainer.init_state(), frozen, batches, 0, 0, 1, 1)
        return lowered.compile().memory_analysis().temp_size_in_bytes

    # Scores for 64 queries would take 256 bytes per entity.
    assert measure_temporary_bytes(201_000) - measure_temporary_bytes(1000) < 200_000 * 16
