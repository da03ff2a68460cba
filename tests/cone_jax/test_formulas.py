"""Compares the optimized code with reference implementations. Axis sizes differ, so that a swapped axis fails."""

from dataclasses import replace
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cone_jax import distances
from cone_jax.config import INNER_PRODUCT_DECODERS, TEXT_MODELS, build_config
from cone_jax.decoders import compute_image_shape
from cone_jax.family import build_scorer
from cone_jax.initialization import add_encoder_weights, init_decoder_weights
from cone_jax.losses import LOSS_FUNCTIONS
from cone_jax.neighbors import NeighborTable
from cone_jax.network import PADDING_ID, DenseGroup, label_dense_params
from kg_core.runtime.hashing import apply_hash_dropout
from kg_core.training.optimizers import apply_row_adagrad

ENTITY_COUNT = 7
RELATION_COUNT = 3
DIM = 12
QUERIES = np.array([[0, 1, 0], [3, 2, 1], [6, 0, 0], [2, 1, 1], [5, 0, 1]], np.int32)
NEIGHBOR_LISTS = ([1, 2, 3, 4, 6], [0], [4, 5], [6, 0, 1], [2, 1], [3], [])
NEIGHBOR_IDS = np.array([[*ids, *[PADDING_ID] * (6 - len(ids))] for ids in NEIGHBOR_LISTS])


def build_test_config(model_name, **overrides):
    return build_config(model_name, {"dim": DIM} | overrides, ENTITY_COUNT, RELATION_COUNT, 10)


def sample_weights(config):
    weights = init_decoder_weights(config)
    if config.encoder:
        neighbors = NeighborTable(NEIGHBOR_IDS, NEIGHBOR_IDS < 0)
        weights = add_encoder_weights(config, weights, neighbors, np.array([[0, 0, 1]]))
    rng = np.random.default_rng(0)
    params = {key: weights[key] for key in ("tables", "dense_params")}
    return weights | jax.tree.map(lambda array: 0.5 * rng.normal(size=np.shape(array)).astype(np.float32), params)


def convert_to_complex(vector):
    return vector[: len(vector) // 2] + 1j * vector[len(vector) // 2 :]


def apply_leaky_relu(inputs):
    return np.where(inputs > 0, inputs, 0.01 * inputs)


def apply_sigmoid(inputs):
    return 1 / (1 + np.exp(-inputs))


def apply_dense(params, inputs):
    return inputs @ params["kernel"] + params["bias"]


def apply_layer_norm(params, inputs):
    return (inputs - inputs.mean()) / np.sqrt(inputs.var() + 1e-6) * params["scale"] + params["bias"]


def compute_reference_conve(config, params, anchor, relation):
    height, width = compute_image_shape(len(anchor))
    normalized_anchor = apply_layer_norm(params["input_norm"], anchor)
    image = np.vstack([vector.reshape(height, width) for vector in (normalized_anchor, relation)])
    if config.interleaved:
        image = np.array([image[row // 2 + height * (row % 2)] for row in range(2 * height)])
    image = np.pad(image, 1) if min(image.shape) < 3 else image
    offsets = np.ndindex(image.shape[0] - 2, image.shape[1] - 2)
    patches = [image[row : row + 3, column : column + 3].ravel() for row, column in offsets]
    features = np.maximum(np.concatenate([apply_dense(params["filters"], patch) for patch in patches]), 0)
    hidden = apply_dense(params["projection"], features - 0.4 if config.center_activations else features)
    outputs = np.maximum(apply_layer_norm(params["output_norm"], hidden), 0)
    return 0.3 * (outputs - 1.1) if config.center_activations else outputs


def compute_reference_analogy(anchor, relation, candidate):
    """hᵀ B t, where the diagonal of B has scalars followed by 2 x 2 scaled rotations."""
    pair_count = len(anchor) // 4
    matrix = np.diag(relation)
    for real_index in range(len(anchor) - 2 * pair_count, len(anchor) - pair_count):
        indices = [real_index, real_index + pair_count]
        real, imaginary = relation[indices]
        matrix[np.ix_(indices, indices)] = [[real, imaginary], [-imaginary, real]]
    return anchor @ matrix @ candidate


def compute_reference_similarity(config, params, anchor, relation_id, predicts_head, candidate):
    if config.decoder in INNER_PRODUCT_DECODERS:
        relation = params["relations"][relation_id + RELATION_COUNT * predicts_head]
        if config.decoder == "distmult":
            return np.sum(anchor * relation * candidate)
        if config.decoder == "analogy":
            return compute_reference_analogy(anchor, relation, candidate)
        if config.decoder == "complex":
            query = convert_to_complex(anchor) * convert_to_complex(relation)
            return np.sum(query * np.conj(convert_to_complex(candidate))).real
        return compute_reference_conve(config, params, anchor, relation) @ candidate
    head, tail = (candidate, anchor) if predicts_head else (anchor, candidate)
    relation = params["relations"][relation_id]
    if config.decoder == "transe":
        difference = head + 0.1 * relation - tail
    else:
        difference = convert_to_complex(head) * np.exp(1j * relation) - convert_to_complex(tail)
    return -(np.linalg.norm(difference, config.norm) ** (2 if config.squared else 1))


def compute_reference_gmn(config, params, hidden, relation_row, neighbors):
    relation = params["relations"][relation_row]
    for _ in range(config.layers):
        projected = apply_leaky_relu(apply_dense(params["linear"], hidden))
        if config.attention == "paper":
            inputs = [np.concatenate([vector @ params["keys"], projected, relation]) for vector in neighbors]
            logits = [apply_leaky_relu(params["attention"].ravel() @ row + params["attention_bias"]) for row in inputs]
        else:
            logits = [vector @ (projected + relation) for vector in neighbors]
        attention = np.exp(logits) / np.exp(logits).sum()
        values = [vector @ params["values"] for vector in neighbors]
        hidden = projected + sum(weight * value for weight, value in zip(attention, values, strict=True))
        hidden /= np.linalg.norm(hidden)
    return hidden


def compute_reference_cnn(params, words):
    pairs = [np.tanh(apply_dense(params["pairs"], np.append(*pair))) for pair in pairwise([*words, np.zeros(DIM)])]
    pooled = [np.max(pairs[start : start + 4], axis=0) for start in range(0, len(pairs), 4)]
    return sum((np.tanh(apply_dense(params["phrases"], phrase)) for phrase in pooled), np.zeros(DIM))


def compute_reference_lstm(params, words, relation_row):
    cell = np.zeros(DIM)
    output = np.zeros(DIM)
    outputs = []
    for word in words:
        logits = apply_dense(params["inputs"], word) + output @ params["recurrent"]
        input_gate, forget_gate, output_gate, cell_input = np.split(logits, 4)
        cell = apply_sigmoid(forget_gate) * cell + apply_sigmoid(input_gate) * np.tanh(cell_input)
        output = apply_sigmoid(output_gate) * np.tanh(cell)
        outputs.append(output)
    if "attention" in params:
        relation_term = params["relations"][relation_row] @ params["for_relation"]["kernel"]
        outputs = [
            output * np.exp(np.tanh(output @ params["for_word"]["kernel"] + relation_term) @ params["attention"])
            for output in outputs
        ]
    return sum(outputs, np.zeros(DIM))


def compute_reference_anchor(config, weights, entity_id, relation_row):
    tables = weights["tables"]
    embedding = tables["entity"][entity_id].astype(float)
    if not config.encoder:
        return embedding
    params = weights["dense_params"].get("encoder")
    neighbors = [tables["neighbor"][neighbor_id].astype(float) for neighbor_id in NEIGHBOR_LISTS[entity_id]]
    if config.encoder == "gmn":
        output = compute_reference_gmn(config, params, embedding, relation_row, neighbors)
    elif config.encoder == "cnn":
        output = compute_reference_cnn(params, neighbors)
    elif "lstm" in config.encoder:
        output = compute_reference_lstm(params, neighbors, relation_row)
    elif config.encoder == "gcn":
        output = np.tanh(apply_dense(params["linear"], np.mean([embedding, *neighbors], axis=0)))
    else:
        output = sum(neighbors, np.zeros_like(embedding))
    gate = apply_sigmoid(tables["gate"][entity_id] - config.gate_shift)
    scaled_output = weights["dense_params"]["encoder_scale"] * output / (np.linalg.norm(output) or 1)
    return gate * embedding + (1 - gate) * scaled_output


@pytest.mark.parametrize(
    ("model_name", "overrides"),
    [
        ("transe", {"norm": 1}),
        ("transe", {"norm": 2, "squared": False}),
        ("rotate", {}),
        ("rotate", {"norm": 1}),
        ("rotate", {"squared": False}),
        ("complex", {}),
        ("distmult", {"dim": 7}),
        ("analogy", {}),
        ("analogy", {"dim": 7}),
        *((model_name, {}) for model_name in TEXT_MODELS),
        ("conve", {}),
        ("conve", {"center_activations": False, "interleaved": False, "filters": 32}),  # As in model format 1.
        ("conve", {"dim": 7, "feature_dropout": 0.5}),
        ("conve", {"dim": 1}),
        ("cone-rotate", {}),
        ("cone-rotate", {"layers": 3, "gate_shift": 1.0}),
        ("cone-transe", {"attention": "paper", "layers": 2}),
        ("cone-conve", {"encoder": "gcn"}),
        ("cone-complex", {"encoder": "cbow"}),
    ],
    ids=str,
)
def test_candidate_and_answer_scores_match_reference(model_name, overrides):
    config = build_test_config(model_name, **overrides)
    weights = sample_weights(config)
    entity_table = weights["tables"]["entity"]
    dense_params = weights["dense_params"]
    biases = weights["tables"].get("bias", np.zeros(ENTITY_COUNT))
    expected = np.zeros((len(QUERIES), ENTITY_COUNT))
    for row, candidate_id in np.ndindex(expected.shape):
        entity_id, relation_id, predicts_head = QUERIES[row]
        anchor = compute_reference_anchor(config, weights, entity_id, relation_id + RELATION_COUNT * predicts_head)
        similarity = compute_reference_similarity(
            config, dense_params["decoder"], anchor, relation_id, predicts_head, entity_table[candidate_id]
        )
        self_bias = dense_params["self_bias"][relation_id] if candidate_id == entity_id else 0
        expected[row, candidate_id] = similarity + biases[entity_id] + biases[candidate_id] + self_bias

    scorer = build_scorer(config)
    answers = np.array([4, 4, 0, 6, 5])
    encoded = jax.jit(scorer.encode_queries)(weights, QUERIES)
    candidate_scores = jax.jit(scorer.score_candidates)(weights, encoded, np.arange(ENTITY_COUNT))
    answer_scores = jax.jit(scorer.score_answers)(weights, encoded, answers)
    np.testing.assert_allclose(candidate_scores, expected, atol=2e-4)
    np.testing.assert_allclose(answer_scores, expected[np.arange(len(answers)), answers], atol=2e-4)


@pytest.mark.parametrize("model_name", ["cone-rotate", "conve", "jointly-att-lstm", "dkrl"])
def test_relation_group_has_exactly_the_params_that_scale_with_relation_count(model_name):
    config = build_test_config(model_name)
    params = sample_weights(config)["dense_params"]
    larger_params = sample_weights(replace(config, relation_count=RELATION_COUNT + 1))["dense_params"]
    expected = jax.tree.map(
        lambda array, larger: DenseGroup.NETWORK if array.shape == larger.shape else DenseGroup.RELATIONS,
        params,
        larger_params,
    )
    assert label_dense_params(config, params) == expected


REFERENCE_DISTANCES = {
    "compute_l1_distances": lambda query, candidate: jnp.abs(query - candidate).sum(),
    "compute_complex_l1_distances": lambda query, candidate: jnp.abs(convert_to_complex(query - candidate)).sum(),
    "compute_inner_products": jnp.dot,
    "compute_negative_squared_distances": lambda query, candidate: -((query - candidate) ** 2).sum(),
    "compute_euclidean_distances": lambda query, candidate: jnp.linalg.norm(query - candidate),
}


@pytest.mark.parametrize("function_name", REFERENCE_DISTANCES)
def test_custom_gradients_match_autodiff(function_name):
    rng = np.random.default_rng(0)
    shapes = (19, 38), (35, 38), (19, 35)
    queries, candidates, cotangent = (rng.normal(size=shape).astype(np.float32) for shape in shapes)

    def compute_value_and_gradients(compute_distances):
        value, vjp = jax.vjp(compute_distances, queries, candidates)
        return value, *vjp(cotangent)

    reference = jax.vmap(jax.vmap(REFERENCE_DISTANCES[function_name], (None, 0)), (0, None))
    actual_arrays = compute_value_and_gradients(getattr(distances, function_name))
    for actual, expected in zip(actual_arrays, compute_value_and_gradients(reference), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("function_name", REFERENCE_DISTANCES)
def test_zero_distance_has_finite_gradient(function_name):
    vectors = jnp.ones((2, 4))
    compute_distances = getattr(distances, function_name)
    gradients = jax.grad(lambda left, right: compute_distances(left, right).sum(), (0, 1))(vectors, vectors)
    assert np.isfinite(gradients).all()


@pytest.mark.parametrize("temperature", [0.0, 0.7])
@pytest.mark.parametrize("loss_name", LOSS_FUNCTIONS)
def test_losses_match_reference(loss_name, temperature):
    rng = np.random.default_rng(0)
    config = build_test_config("rotate", margin=1.5, temperature=temperature)
    positive_scores = rng.normal(size=4)
    negative_scores = rng.normal(size=(4, 6))
    is_negative = rng.random((4, 6)) < 0.7
    is_negative[0] = False
    expected = []
    for positive, row, mask in zip(positive_scores, negative_scores, is_negative, strict=True):
        negatives = row[mask]
        weights = np.exp(temperature * negatives) / np.exp(temperature * negatives).sum()
        prior = np.log(6)
        reference_losses = {
            "logistic": -np.log(apply_sigmoid(1.5 + positive)) - weights @ np.log(apply_sigmoid(-negatives - 1.5)),
            "margin": weights @ np.maximum(0, 1.5 - positive + negatives),
            "bce": -np.log(apply_sigmoid(positive - prior)) - np.log(1 - apply_sigmoid(negatives - prior)).sum(),
            "softmax": -np.log(np.exp(positive) / (np.exp(positive) + np.exp(negatives).sum())),
        }
        expected.append(reference_losses[loss_name])

    def compute_losses(scores):
        return LOSS_FUNCTIONS[loss_name](jnp.array(positive_scores), scores, is_negative, config)

    np.testing.assert_allclose(compute_losses(jnp.array(negative_scores)), expected, atol=1e-5)
    gradient = np.asarray(jax.grad(lambda scores: compute_losses(scores).sum())(jnp.array(negative_scores)))
    assert np.isfinite(gradient).all()
    assert not gradient[~is_negative].any()


def test_row_adagrad_updates_only_indexed_rows_and_sums_repeated_ids():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(6, 3))
    accumulators = rng.random(6)
    gradients = rng.normal(size=(4, 3))
    row_ids = np.array([4, 1, 4, 0])
    expected_table = table.copy()
    expected_accumulators = accumulators.copy()
    for row in set(row_ids):
        expected_accumulators[row] += (gradients[row_ids == row] ** 2).mean(axis=1).sum()
        expected_table[row] -= 0.1 * gradients[row_ids == row].sum(axis=0) / np.sqrt(expected_accumulators[row])

    actual_table, actual_accumulators = apply_row_adagrad(
        (jnp.array(table), jnp.array(accumulators)), row_ids, jnp.array(gradients), 0.1
    )
    np.testing.assert_allclose(actual_table, expected_table, atol=1e-6)
    np.testing.assert_allclose(actual_accumulators, expected_accumulators, atol=1e-6)


def test_hash_dropout_preserves_mean_and_is_independent_between_seeds():
    first, second = (np.asarray(apply_hash_dropout(jnp.ones((200, 300)), 0.25, jnp.uint32(seed))) for seed in (7, 8))
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert np.mean(first == 0) == pytest.approx(0.25, abs=0.01)
    assert np.mean((first == 0) & (second == 0)) == pytest.approx(0.25**2, abs=0.005)
