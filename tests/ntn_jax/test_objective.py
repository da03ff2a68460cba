"""The NTN's score, cost and gradient, compared with reference loops."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import kg_complete
from kg_core.data.graph import convert_to_queries
from ntn_jax.network import NtnScorer
from ntn_jax.objective import compute_cost, population_cost
from ntn_jax.population import select_individuals
from ntn_jax.problem import Counters
from tests.ntn_jax.problems import build_test_problem, list_examples
from tests.support.models import STUB_ENCODER

NAMES = {"a": "red fox", "b": "red deer", "c": "Fox", "e": "sea fox cub"}
TRIPLES = [("a", "r", "b"), ("b", "r", "c"), ("c", "s", "a"), ("e", "s", "7"), ("a", "s", "e"), ("7", "r", "7")]
WORDS_BY_ENTITY = [["7"], ["red", "fox"], ["red", "deer"], ["fox"], ["sea", "fox", "cub"]]
DIM = 4
SLICE_COUNT = 2
L2_WEIGHT = 0.03


def build_small_problem(entity_source):
    graph = kg_complete.read_graph(TRIPLES, names=NAMES)
    return build_test_problem(graph, dim=DIM, slices=SLICE_COUNT, negatives=3, batch_size=9, entities=entity_source)


def sample_params(template, leading_shape=()):
    rng = np.random.default_rng(0)
    return jax.tree.map(
        lambda array: 0.5 * rng.normal(size=(*leading_shape, *array.shape)).astype(np.float32), template
    )


def compute_reference_vectors(entity_source, params, text):
    if entity_source == "free":
        return params["entity_offsets"]
    vocabulary = ["red", "fox"] if entity_source == "text" else ["7", "red", "fox", "deer", "sea", "cub"]
    word_means = jnp.stack(
        [
            sum((params["words"][vocabulary.index(word)] for word in words if word in vocabulary), jnp.zeros(DIM))
            / len(words)
            for words in WORDS_BY_ENTITY
        ]
    )
    if entity_source == "words":
        return word_means
    return word_means + text[:, :DIM] + text @ params["projection"] + params["entity_offsets"]


def compute_reference_score(layers, vectors, triple):
    head_id, relation, tail_id = triple
    head = vectors[head_id]
    tail = vectors[tail_id]
    tensor, linear, bias, outputs = (layers[name][relation] for name in ("tensor", "linear", "bias", "outputs"))
    head_and_tail = jnp.concatenate([head, tail])
    return sum(
        outputs[k] * jnp.tanh(head @ tensor[:, k] @ tail + jnp.concatenate(linear[:, k]) @ head_and_tail + bias[k])
        for k in range(SLICE_COUNT)
    )


def compute_reference_cost(params, entity_source, problem):
    vectors = compute_reference_vectors(entity_source, params["entities"], problem.features.text)
    examples = list_examples(problem.evaluation_batch)
    hinge_losses = []
    for example in examples:
        scores = {
            candidate: compute_reference_score(params["layers"], vectors, example.build_triple(candidate))
            for candidate in {example.answer, *example.replacements}
        }
        hinge_losses += [
            jnp.maximum(0, 1 - scores[example.answer] + scores[replacement])
            for replacement in example.replacements
            if replacement != example.answer
        ]
    squared_norm = sum((array**2).sum() for array in jax.tree.leaves(params))
    return sum(hinge_losses) / len(examples) + L2_WEIGHT / 2 * squared_norm


@pytest.mark.parametrize("entity_source", ["free", "words", "text"])
def test_cost_and_gradient_match_reference_loop(entity_source, monkeypatch):
    stub_vectors = np.random.default_rng(0).normal(size=(5, 6)).astype(np.float32)
    monkeypatch.setattr("ntn_jax.entities.encode_texts", lambda *arguments: stub_vectors)
    monkeypatch.setattr("ntn_jax.entities.find_stored_encoder", lambda settings: STUB_ENCODER)
    monkeypatch.setattr("kg_core.text.encoder_files.find_text_encoder", lambda name: STUB_ENCODER)
    monkeypatch.setattr("kg_core.text.encoder.has_text", lambda vocabulary: True)
    problem = build_small_problem(entity_source)
    params = sample_params(problem.initial_params)
    arguments = (problem.features, problem.evaluation_batch, L2_WEIGHT)
    expected_cost, expected_gradient = jax.value_and_grad(compute_reference_cost)(params, entity_source, problem)
    for loops_over_blocks in (True, False):
        objective = problem.objective._replace(loops_over_blocks=loops_over_blocks)
        cost, gradient = jax.value_and_grad(compute_cost, 1)(objective, params, *arguments)
        np.testing.assert_allclose([cost, compute_cost(objective, params, *arguments)], expected_cost, rtol=1e-5)
        jax.tree.map(
            lambda actual, expected: np.testing.assert_allclose(actual, expected, atol=1e-5),
            gradient,
            expected_gradient,
        )


@pytest.mark.parametrize("population_size", [1, 8, 64])
def test_population_cost_matches_loop_over_individuals(population_size):
    problem = build_small_problem("words")
    population = sample_params(problem.initial_params, (population_size,))
    arguments = (problem.features, problem.evaluation_batch, L2_WEIGHT)
    expected_costs = [
        compute_cost(problem.objective, select_individuals(population, index), *arguments)
        for index in range(population_size)
    ]
    assert len(set(map(float, expected_costs))) == population_size
    for chunk_size in (None, 1, 3):
        costs = population_cost(problem.objective, population, *arguments, chunk_size)
        np.testing.assert_allclose(costs, expected_costs, rtol=1e-5)


def test_individual_with_nan_has_infinite_cost():
    problem = build_small_problem("free")
    population = sample_params(problem.initial_params, (2,))
    population["layers"]["bias"][1] = np.nan
    costs, counters = problem.compute_costs(population, Counters())
    assert np.isinf(costs).tolist() == [False, True]
    assert counters.cost_evaluation_count == 2


def test_scorer_matches_formula_in_both_directions():
    params = sample_params(build_small_problem("free").initial_params)
    vectors = params["entities"]["entity_offsets"]
    weights = jax.device_put({"entities": vectors, "layers": params["layers"]})
    queries, answers = convert_to_queries(np.array([[0, 1, 3], [2, 0, 4], [1, 1, 1]], np.int32))
    expected_scores = np.zeros((len(queries), len(vectors)))
    for row, (anchor, relation, predicts_head) in enumerate(queries):
        for candidate in range(len(vectors)):
            triple = (candidate, relation, anchor) if predicts_head else (anchor, relation, candidate)
            expected_scores[row, candidate] = compute_reference_score(params["layers"], vectors, triple)

    scorer = NtnScorer()
    encoded = scorer.encode_queries(weights, queries)
    np.testing.assert_allclose(scorer.score_candidates(weights, encoded, np.arange(5)), expected_scores, atol=1e-5)
    answer_scores = scorer.score_answers(weights, encoded, answers)
    np.testing.assert_allclose(answer_scores, expected_scores[range(6), answers], atol=1e-5)
