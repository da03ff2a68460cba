"""The path ranker's training: a softmax over path endpoints and shared negatives, on top of a frozen dual encoder."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from cone_jax.losses import compute_cross_entropy
from cone_jax.plus.components.dual_encoder.network import apply_dual_encoder, build_masked_inputs
from cone_jax.plus.components.masked_trainer import (
    FrozenInputs,
    MaskedBatchTrainer,
    StepContext,
    TrainState,
    init_adam_state,
)
from cone_jax.plus.components.path_ranker.beam_search import find_paths
from cone_jax.plus.components.path_ranker.network import (
    PATH_FEATURE_COUNT,
    PathBatch,
    PathRanker,
    build_path_batch,
    compute_path_scores,
    compute_path_weights,
    compute_relation_params,
    compute_rule_logits,
    sum_path_weights,
)
from cone_jax.plus.components.query_embedding import score_all_pairs, score_counts, score_paired
from cone_jax.plus.config import PlusConfig
from cone_jax.plus.features.batches import MaskedBatch, MaskedBatchSampler
from cone_jax.plus.features.bloom_filter import query_bloom_filter
from cone_jax.plus.features.graph_features import get_answer_buckets
from kg_core.data.graph import Graph, get_directed_relations
from kg_core.runtime.devices import replicate_arrays
from kg_core.runtime.hashing import hash_integers
from kg_core.scoring.scorer import Weights
from kg_core.training.optimizers import ParameterGroup, apply_row_adagrad, build_dense_optimizer

DUAL_ENCODER_KEYS = ("reader", "candidate_embeddings")
"""The weights that a train step reads from `FrozenInputs.weights`, if the model has them."""

_BATCH_SIZE = 64
_MAX_NEGATIVE_COUNT = 512
_SAMPLER_SEED_OFFSET = 3
_DENSE_LEARNING_RATE = 0.02
_RULE_LEARNING_RATE = 0.03
_INITIAL_RULE_ACCUMULATOR = 0.02
_SAMPLED_PATHS_PER_QUERY = 64
_MIN_MAGNITUDE = 1e-20
_DUAL_ENCODER_SCORE_WEIGHT = 0.4
"""The dual encoder has partly memorized train. At its full weight, it would leave too little loss to learn from."""


def _compute_dual_encoder_scores(
    config: PlusConfig, frozen: FrozenInputs, batch: MaskedBatch, paths: PathBatch
) -> tuple[Array, Array, Array]:
    """Returns the scores of the answers, the endpoints and the negatives, which are 0 without a dual encoder."""
    anchors = batch.queries[:, 0]
    if not frozen.weights:
        batch_size = len(anchors)
        return jnp.zeros(batch_size), jnp.zeros(paths.endpoints.shape), jnp.zeros((batch_size, len(batch.negatives)))
    params, candidate_embeddings = (frozen.weights[key] for key in DUAL_ENCODER_KEYS)
    counts = frozen.features.relation_counts
    query_inputs, answer_inputs = build_masked_inputs(config, frozen.features, batch)
    embedding, answer_vectors = apply_dual_encoder(config, params, query_inputs, answer_inputs)
    buckets = get_answer_buckets(query_inputs.directed_relations, config.relation_bucket_count)
    answer_counts = answer_inputs.relation_counts[jnp.arange(len(anchors)), buckets]
    answer_scores = score_paired(embedding, answer_vectors, answer_counts, anchors == batch.answers)
    endpoints = jnp.where(paths.is_representative, paths.endpoints, 0)  # The other paths all read one cached row.
    endpoint_scores = jax.lax.map(lambda row: candidate_embeddings[row[0]] @ row[1], (endpoints, embedding.vectors))
    endpoint_scores += score_counts(embedding.count_weights, counts[endpoints, buckets[:, None]])
    endpoint_scores += (paths.endpoints == anchors[:, None]) * embedding.self_biases[:, None]
    shared_scores = score_all_pairs(embedding, candidate_embeddings[batch.negatives], counts[batch.negatives], buckets)
    return answer_scores, endpoint_scores, shared_scores


def _compute_negative_mask(
    frozen: FrozenInputs, batch: MaskedBatch, paths: PathBatch
) -> Bool[Array, "batch paths+negatives"]:
    """Returns which endpoints, and then which shared negatives, count as wrong answers. Each entity counts once."""
    anchors = batch.queries[:, :1]
    relations = get_directed_relations(batch.queries)[:, None]
    negative_count = len(batch.negatives)
    entity_count = len(frozen.features.relation_counts)
    entity_columns = jnp.full(entity_count, negative_count).at[batch.negatives].set(jnp.arange(negative_count))
    is_negative = ~query_bloom_filter(frozen.bloom_filter, anchors, relations, batch.negatives)
    is_negative &= batch.negatives != anchors
    endpoint_columns = jnp.where(paths.is_representative, entity_columns[paths.endpoints], negative_count)
    is_negative = is_negative.at[jnp.arange(len(anchors))[:, None], endpoint_columns].set(False, mode="drop")
    is_known_endpoint = query_bloom_filter(frozen.bloom_filter, anchors, relations, paths.endpoints)
    return jnp.hstack([paths.is_representative & ~is_known_endpoint, is_negative])


def sample_paths(
    expected_counts: Float[Array, " paths"], capacity: int, seed: Array
) -> tuple[Int[Array, " capacity"], Float[Array, " capacity"]]:
    """Draws a Poisson sample whose fractional counts are unbiased, and continuous in `expected_counts`.

    A path enters the sample with a count of 0, so a rounding error changes the result only by a similar amount. With
    integer counts, it would replace whole paths, and the difference would grow with every step of training.

    Args:
        expected_counts: Nonnegative, with a sum of at most `capacity`.
        capacity: The length of the results. Further paths are dropped, which is rare, because a path takes one entry
            whatever its count.
        seed: An integer scalar.

    Returns:
        The indices of the sampled paths, and their counts. Padding has a count of 0.
    """
    path_count = len(expected_counts)
    thresholds = ((hash_integers(seed, jnp.arange(path_count)) >> 8) + 0.5) / 2**24
    sampled_counts = jnp.cumsum(expected_counts > thresholds)
    entries = jnp.arange(capacity)
    indices = jnp.minimum(jnp.searchsorted(sampled_counts, entries, side="right"), path_count - 1)
    expected_counts = expected_counts[indices]
    # The mean of max(expected_counts - thresholds, 0) over uniform thresholds, divided by expected_counts.
    normalizers = jnp.where(expected_counts < 1, expected_counts / 2, 1 - 0.5 / expected_counts)
    counts = (expected_counts - thresholds[indices]) / normalizers
    return indices, jnp.where(entries < sampled_counts[-1], counts, 0)


def _update_rule_table(
    table_and_accumulators: tuple[Array, Array],
    paths: PathBatch,
    logit_gradients: Float[Array, "batch paths 2"],
    context: StepContext,
) -> tuple[Array, Array]:
    """Applies an Adagrad step to the rule table, and returns the table and its accumulators.

    Most paths have almost no gradient, so the step uses an importance sample in proportion to its magnitude.
    """
    sample_size = _SAMPLED_PATHS_PER_QUERY * len(logit_gradients)
    gradients = logit_gradients.reshape(-1, 2)
    magnitudes = jnp.abs(gradients).sum(axis=1)
    unit_magnitude = jnp.maximum(magnitudes.sum() / sample_size, _MIN_MAGNITUDE)
    indices, counts = sample_paths(magnitudes / unit_magnitude, sample_size, hash_integers(context.seed, context.step))
    # A path acts as `counts` gradients of the unit magnitude. Scaling both its gradient and its learning rate by the
    # square root multiplies both its update and its term of the accumulator by `counts`.
    scales = jnp.sqrt(counts)
    gradients = (
        gradients[indices] * (scales * unit_magnitude / jnp.maximum(magnitudes[indices], _MIN_MAGNITUDE))[:, None]
    )
    features = jnp.hstack(paths.features).reshape(len(magnitudes), -1)[indices]
    row_gradients = jnp.repeat((gradients[:, :, None] * features[:, None]).reshape(sample_size, -1), 2, axis=0)
    rule_ids = jnp.hstack(paths.rule_ids).reshape(-1, 2)[indices].ravel()
    learning_rates = context.learning_rate_scale * _RULE_LEARNING_RATE * jnp.repeat(scales, 2)
    return apply_row_adagrad(table_and_accumulators, rule_ids, row_gradients, learning_rates)


def _build_optimizer(learning_rate_scale: ArrayLike) -> optax.GradientTransformation:
    return build_dense_optimizer({"dense": ParameterGroup(learning_rate_scale * _DENSE_LEARNING_RATE)}, "dense")


def _run_train_step(
    config: PlusConfig, state: TrainState, frozen: FrozenInputs, batch: MaskedBatch, context: StepContext
) -> tuple[TrainState, Array]:
    adjacency = frozen.features.adjacency
    relations = get_directed_relations(batch.queries)
    beams = find_paths(adjacency, batch.queries[:, 0], config.beam_widths, batch)
    paths = build_path_batch(config, adjacency, relations, beams)
    answer_offsets, endpoint_offsets, shared_scores = (
        _DUAL_ENCODER_SCORE_WEIGHT * scores for scores in _compute_dual_encoder_scores(config, frozen, batch, paths)
    )
    is_negative = _compute_negative_mask(frozen, batch, paths)

    def compute_summed_loss(dense_params: Weights, rule_logits: Array) -> Array:
        relation_params = compute_relation_params(config, dense_params, relations)
        summed_weights = sum_path_weights(config, paths, compute_path_weights(relation_params, paths, rule_logits))
        scores = compute_path_scores(relation_params, summed_weights).sum(axis=-1)
        scores += paths.has_direct_edge * relation_params.direct_edge_bias[:, None]
        answer_scores = answer_offsets + jnp.sum(scores * (paths.endpoints == batch.answers[:, None]), axis=1)
        negative_scores = jnp.hstack([endpoint_offsets + scores, shared_scores - batch.log_sampling_rates])
        return compute_cross_entropy(answer_scores, negative_scores, is_negative).sum()

    dense_params = state.params["dense_params"]
    loss, (dense_gradients, logit_gradients) = jax.value_and_grad(compute_summed_loss, (0, 1))(
        dense_params, compute_rule_logits(state.params["rules"], paths)
    )
    adam_state, accumulators = state.optimizer_state
    optimizer = _build_optimizer(context.learning_rate_scale)
    updates, adam_state = optimizer.update(dense_gradients, adam_state, dense_params)
    rules, accumulators = _update_rule_table((state.params["rules"], accumulators), paths, logit_gradients, context)
    params = {"dense_params": optax.apply_updates(dense_params, updates), "rules": rules}
    return TrainState(params, (adam_state, accumulators)), loss / len(relations)


def _init_params(config: PlusConfig) -> Weights:
    """All parameters start at 0."""
    shapes = jax.eval_shape(PathRanker(config).init, jax.random.key(0), np.zeros(1, np.int32))["params"]
    return {
        "dense_params": jax.tree.map(lambda array: np.zeros(array.shape, np.float32), shapes),
        "rules": np.zeros((config.rule_bucket_count, 2 * PATH_FEATURE_COUNT), np.float32),
    }


def build_path_ranker_trainer(
    config: PlusConfig, graph: Graph, frozen: FrozenInputs, params: Weights | None
) -> MaskedBatchTrainer:
    """Returns a trainer that starts from `params`, or from zeros if that is None."""
    sampler = MaskedBatchSampler(
        graph,
        batch_size=_BATCH_SIZE,
        negative_count=min(config.negatives, _MAX_NEGATIVE_COUNT),
        bucket_count=config.relation_bucket_count,
        seed=config.seed + _SAMPLER_SEED_OFFSET,
    )
    params = params or _init_params(config)
    # The accumulators are not saved. This estimate keeps the steps of a trained rule small relative to its norm.
    mean_squares = np.mean(np.square(np.asarray(params["rules"]) / _RULE_LEARNING_RATE), axis=1)
    accumulators = _INITIAL_RULE_ACCUMULATOR + mean_squares / 100
    state = TrainState(params, (init_adam_state(_build_optimizer(1.0), params["dense_params"]), accumulators))
    return MaskedBatchTrainer(_run_train_step, config, state, replicate_arrays(frozen), sampler)
