"""The dual encoder's training: a sampled softmax over shared negatives and hard negatives."""

from functools import partial

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from cone_jax.losses import compute_cross_entropy
from cone_jax.plus.components.dual_encoder.network import (
    LAYER_NAMES,
    DualEncoder,
    EntityFeatures,
    apply_dual_encoder,
    build_masked_inputs,
    gather_entity_features,
)
from cone_jax.plus.components.masked_trainer import (
    FrozenInputs,
    MaskedBatchTrainer,
    StepContext,
    TrainState,
    init_adam_state,
)
from cone_jax.plus.components.query_embedding import QueryEmbedding, score_all_pairs, score_counts, score_paired
from cone_jax.plus.config import PlusConfig, build_static_config
from cone_jax.plus.features.adjacency import Adjacency
from cone_jax.plus.features.batches import MaskedBatch, MaskedBatchSampler
from cone_jax.plus.features.bloom_filter import query_bloom_filter
from cone_jax.plus.features.graph_features import GraphFeatures, get_answer_buckets
from kg_core.data.graph import Graph
from kg_core.runtime.devices import replicate_arrays
from kg_core.runtime.hashing import hash_integers
from kg_core.scoring.scorer import Weights
from kg_core.training.optimizers import ParameterGroup, build_dense_optimizer

_SAMPLER_SEED_OFFSET = 2
_HARD_NEGATIVE_SEED_OFFSET = 9
_WARMUP_STEP_COUNT = 30
_LAYER_LEARNING_RATE = 0.002
_LAYER_WEIGHT_DECAY = 0.1
_TABLE_LEARNING_RATE = 0.016
_QUERIES_PER_ANCHOR_NEGATIVE = 8
_HARD_NEGATIVE_LOG_WEIGHT = 1.5


def _sample_hard_negatives(
    config: PlusConfig, adjacency: Adjacency, batch: MaskedBatch, seed: Array
) -> Int[Array, "batch 3"]:
    """Samples two neighbors of each anchor and one of its answer. Shared negatives are rarely as similar."""
    sources = jnp.column_stack([batch.queries[:, 0], batch.queries[:, 0], batch.answers])
    hashes = (hash_integers(seed, jnp.arange(sources.size).reshape(sources.shape)) >> 8).astype(jnp.int32)
    neighbor_counts = adjacency.cumulative_counts[sources, -1].clip(1, config.neighbors)
    return adjacency.targets[adjacency.offsets[sources] + hashes % neighbor_counts]


def _compute_loss(
    params: Weights, config: PlusConfig, frozen: FrozenInputs, batch: MaskedBatch, dropout_seed: Array
) -> Float[Array, ""]:
    features = frozen.features
    query_inputs, answer_inputs = build_masked_inputs(config, features, batch)
    batch_size = len(batch.answers)
    negative_count = len(batch.negatives)
    anchors = batch.queries[:, :1]
    relations = query_inputs.directed_relations
    # Only the first queries use their anchor as a negative.
    anchor_rows = slice(-(-batch_size // _QUERIES_PER_ANCHOR_NEGATIVE))
    hard_ids = _sample_hard_negatives(config, features.adjacency, batch, dropout_seed + _HARD_NEGATIVE_SEED_OFFSET)
    if not features.text.shape[1]:
        hard_ids = hard_ids[:, :0]  # Only their text could distinguish them from the answer.
    negative_inputs = gather_entity_features(features, jnp.concatenate([batch.negatives, hard_ids.ravel()]))
    candidate_inputs: EntityFeatures = jax.tree.map(
        lambda answers, negatives, all_anchors: jnp.vstack([answers, negatives, all_anchors[anchor_rows]]),
        answer_inputs,
        negative_inputs,
        query_inputs.anchors,
    )
    embedding, vectors = apply_dual_encoder(config, params, query_inputs, candidate_inputs, dropout_seed)
    answer_vectors, shared_vectors, hard_vectors, anchor_vectors = jnp.split(
        vectors, [batch_size, batch_size + negative_count, batch_size + negative_count + hard_ids.size]
    )

    buckets = get_answer_buckets(relations, config.relation_bucket_count)
    rows = jnp.arange(batch_size)
    is_loop = anchors[:, 0] == batch.answers
    answer_scores = score_paired(embedding, answer_vectors, answer_inputs.relation_counts[rows, buckets], is_loop)
    hard_scores = jnp.sum(embedding.vectors[:, None] * hard_vectors.reshape(*hard_ids.shape, vectors.shape[1]), axis=-1)
    hard_scores += score_counts(embedding.count_weights, features.relation_counts[hard_ids, buckets[:, None]])
    shared_counts = negative_inputs.relation_counts[:negative_count]
    shared_scores = score_all_pairs(embedding, shared_vectors, shared_counts, buckets) - batch.log_sampling_rates

    def is_negative(ids: Array) -> Array:
        return ~query_bloom_filter(frozen.bloom_filter, anchors, relations[:, None], ids) & (ids != anchors)

    losses = compute_cross_entropy(
        answer_scores,
        jnp.hstack([shared_scores, hard_scores + _HARD_NEGATIVE_LOG_WEIGHT]),
        jnp.hstack([is_negative(batch.negatives), is_negative(hard_ids)]),
    )

    # The anchor trains only the self bias. Otherwise its text would push each query away from its neighbors.
    first_queries = QueryEmbedding(*(array[anchor_rows] for array in embedding))
    anchor_counts = query_inputs.anchors.relation_counts[rows, buckets][anchor_rows]
    anchor_scores = score_paired(first_queries, anchor_vectors, anchor_counts, False)
    log_partitions = (answer_scores + losses)[anchor_rows]
    anchor_logits = jax.lax.stop_gradient(anchor_scores - log_partitions) + first_queries.self_biases
    return losses.mean() + jnp.mean(~is_loop[anchor_rows] * jax.nn.softplus(anchor_logits))


def _build_optimizer(params: Weights, learning_rate_scale: ArrayLike) -> optax.GradientTransformation:
    groups = {
        "layers": ParameterGroup(learning_rate_scale * _LAYER_LEARNING_RATE, _LAYER_WEIGHT_DECAY),
        "tables": ParameterGroup(learning_rate_scale * _TABLE_LEARNING_RATE),
    }
    return build_dense_optimizer(groups, dict.fromkeys(params, "tables") | dict.fromkeys(LAYER_NAMES, "layers"))


def _run_train_step(
    config: PlusConfig, state: TrainState, frozen: FrozenInputs, batch: MaskedBatch, context: StepContext
) -> tuple[TrainState, Array]:
    dropout_seed = hash_integers(context.seed, context.step)
    loss, gradients = jax.value_and_grad(_compute_loss)(state.params, config, frozen, batch, dropout_seed)
    warmup_scale = jnp.minimum((context.step + 1) / _WARMUP_STEP_COUNT, 1)
    optimizer = _build_optimizer(state.params, context.learning_rate_scale * warmup_scale)
    updates, optimizer_state = optimizer.update(gradients, state.optimizer_state, state.params)
    return TrainState(optax.apply_updates(state.params, updates), optimizer_state), loss


@partial(jax.jit, static_argnames="static_config")
def _init_params(static_config: PlusConfig, seed: Array, features: GraphFeatures, batch: MaskedBatch) -> Weights:
    inputs = build_masked_inputs(static_config, features, batch)
    return DualEncoder(static_config).init(jax.random.key(seed, impl="rbg"), *inputs, None)["params"]


def build_dual_encoder_trainer(
    config: PlusConfig, graph: Graph, frozen: FrozenInputs, params: Weights | None
) -> MaskedBatchTrainer:
    """Returns a trainer that starts from `params`, or from the seed's initial values if that is None."""
    sampler = MaskedBatchSampler(
        graph,
        batch_size=config.batch_size,
        negative_count=config.negatives,
        bucket_count=config.relation_bucket_count,
        seed=config.seed + _SAMPLER_SEED_OFFSET,
    )
    if params is None:
        batch = sampler.sample_batch(0)
        params = jax.device_get(_init_params(build_static_config(config), config.seed, frozen.features, batch))
    state = TrainState(params, init_adam_state(_build_optimizer(params, 1.0), params))
    return MaskedBatchTrainer(_run_train_step, config, state, replicate_arrays(frozen), sampler)
