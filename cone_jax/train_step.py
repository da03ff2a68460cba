"""The compiled train step. Its cost depends on the batch, never on the number of entities.

Every `config` here is a result of `strip_dynamic_fields`.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from cone_jax.config import BILINEAR_DECODERS, ConeConfig
from cone_jax.decoders import PENALTY_COLLECTION, compute_n3_penalty
from cone_jax.encoders import NeighborEmbeddings
from cone_jax.losses import LOSS_FUNCTIONS
from cone_jax.neighbors import NeighborTable
from cone_jax.network import (
    PADDING_ID,
    ConeNetwork,
    DenseGroup,
    EncoderInputs,
    EntityEmbeddings,
    build_entity_embeddings,
    label_dense_params,
    score_all_pairs,
    score_paired,
)
from kg_core.runtime.sharding import constrain_replicated, constrain_sharded, update_sharded_rows, wrap_sharded_table
from kg_core.scoring.scorer import Weights
from kg_core.training.optimizers import (
    ParameterGroup,
    apply_row_adagrad,
    build_dense_optimizer,
    compute_learning_rate_scale,
)
from kg_core.training.sampling import Batch, BatchIndices, DeviceDataset
from kg_core.training.trainer import run_compiled_steps

_REPORTED_QUERY_COUNT = 64


class TrainState(NamedTuple):
    tables: dict[str, Array]
    """Sharded by rows."""
    accumulators: dict[str, Float[Array, " rows"]]
    """Adagrad's sum of squared gradients for each row of each table. Sharded as the tables are."""
    dense_params: Weights
    optimizer_state: optax.OptState
    """Of the dense parameters."""


class LearningRates(NamedTuple):
    tables: ArrayLike
    relations: ArrayLike
    network: ArrayLike


class StepRange(NamedTuple):
    """The steps of one compiled call, within a learning-rate schedule of `total_steps`."""

    start_step: int
    step_count: int
    total_steps: float
    """A float, because a large --epochs can exceed the range of int32."""


def _build_optimizer(config: ConeConfig, learning_rates: LearningRates) -> optax.GradientTransformation:
    groups: dict[str, ParameterGroup] = {
        DenseGroup.RELATIONS: ParameterGroup(learning_rates.relations),
        DenseGroup.NETWORK: ParameterGroup(learning_rates.network),
    }
    return build_dense_optimizer(groups, partial(label_dense_params, config))


@partial(jax.jit, static_argnames="config")
def init_optimizer_state(config: ConeConfig, dense_params: Weights) -> optax.OptState:
    """Returns Adam's initial state for `dense_params`. It does not depend on the learning rates."""
    return _build_optimizer(config, LearningRates(0.0, 0.0, 0.0)).init(dense_params)


def _concatenate_entity_ids(batch: Batch) -> Int[Array, " rows"]:
    """Returns the anchors, followed by the answers and the negatives."""
    return jnp.concatenate([batch.queries[:, 0], batch.answers, batch.negatives])


def _get_row_ids(
    config: ConeConfig, batch: Batch, neighbor_ids: Int[Array, "batch neighbors"] | None
) -> dict[str, Array]:
    """Returns the rows that the batch reads from each table."""
    entity_ids = _concatenate_entity_ids(batch)
    row_ids = {"entity": entity_ids}
    if config.entity_bias:
        row_ids["bias"] = entity_ids
    if neighbor_ids is not None:
        row_ids |= {"gate": entity_ids[: len(neighbor_ids)], "neighbor": neighbor_ids}
    return row_ids


def mask_target_edges(neighbors: NeighborTable, batch: Batch) -> Int[Array, "batch neighbors"]:
    """Returns each anchor's neighbor ids without the edge to its answer, which a test query would not have either."""
    neighbor_ids, is_single_edge = (wrap_sharded_table(jnp.asarray(array))[batch.queries[:, 0]] for array in neighbors)
    return jnp.where(is_single_edge & (neighbor_ids == batch.answers[:, None]), PADDING_ID, neighbor_ids)


def _compute_batch_loss(
    config: ConeConfig,
    rows: dict[str, Array],
    dense_params: Weights,
    batch: Batch,
    neighbor_ids: Array | None,
    dropout_key: Array,
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """Returns the total loss of the batch as a function of its table `rows`, and the mean loss of a sample to report.

    Training needs only the gradient of the total, so XLA omits its logarithms, which would be a third of a step.
    """
    batch_size = len(batch.answers)
    embeddings = build_entity_embeddings(_concatenate_entity_ids(batch), rows["entity"], rows.get("bias"))
    split_fields = [jnp.split(array, [batch_size, 2 * batch_size]) for array in embeddings]
    anchors, answers, negatives = map(EntityEmbeddings, *constrain_replicated(split_fields, like=dense_params))
    encoder_inputs = None
    if neighbor_ids is not None:
        encoder_inputs = EncoderInputs(NeighborEmbeddings(rows["neighbor"], neighbor_ids != PADDING_ID), rows["gate"])
    anchors, answers, encoder_inputs, is_known = constrain_sharded(
        (anchors, answers, encoder_inputs, batch.is_known), like=dense_params
    )
    encoded, decoder_penalties = ConeNetwork(config).apply(
        {"params": dense_params},
        anchors,
        batch.queries,
        encoder_inputs,
        training=True,
        rngs={"dropout": dropout_key},
        mutable=PENALTY_COLLECTION,
    )
    positive_scores = score_paired(config, encoded, answers)
    negative_scores = score_all_pairs(config, encoded.embeddings, negatives)
    is_negative = ~is_known & (negatives.ids != anchors.ids[:, None])  # The anchor has its own loss term below.
    compute_loss = LOSS_FUNCTIONS[config.loss]
    total_loss = compute_loss(positive_scores, negative_scores, is_negative, config).sum()
    sample = slice(_REPORTED_QUERY_COUNT)
    sample_losses = compute_loss(positive_scores[sample], negative_scores[sample], is_negative[sample], config)
    if config.self_negative:
        self_scores = score_paired(config, encoded, anchors)
        is_anchor_negative = batch.queries[:, 0] != batch.answers
        self_losses = is_anchor_negative * jax.nn.softplus(self_scores - positive_scores)
        total_loss += config.self_negative * jnp.sum(self_losses)
    if config.regularization:
        compute_penalty: Callable[[Array], Array] = (
            partial(compute_n3_penalty, config.decoder) if config.decoder in BILINEAR_DECODERS else jnp.square
        )
        penalties = [compute_penalty(anchors.vectors), compute_penalty(answers.vectors)]
        penalties += jax.tree.leaves(decoder_penalties)
        total_loss += config.regularization * sum(penalty.sum() for penalty in penalties)
    return total_loss, sample_losses.mean()


def _train_on_batch(
    config: ConeConfig,
    state: TrainState,
    neighbors: NeighborTable | None,
    batch: Batch,
    learning_rates: LearningRates,
    dropout_key: Array,
) -> tuple[TrainState, Float[Array, ""]]:
    neighbor_ids = None if neighbors is None else mask_target_edges(neighbors, batch)
    row_ids = _get_row_ids(config, batch, neighbor_ids)
    rows = {name: wrap_sharded_table(state.tables[name])[ids] for name, ids in row_ids.items()}
    compute_gradients = jax.grad(partial(_compute_batch_loss, config), argnums=(0, 1), has_aux=True)
    (row_gradients, dense_gradients), loss = compute_gradients(
        rows, state.dense_params, batch, neighbor_ids, dropout_key
    )
    tables = {}
    accumulators = {}
    for name, ids in row_ids.items():
        table_and_accumulators = state.tables[name], state.accumulators[name]
        tables[name], accumulators[name] = update_sharded_rows(
            apply_row_adagrad, table_and_accumulators, ids, row_gradients[name], learning_rates.tables
        )
    optimizer = _build_optimizer(config, learning_rates)
    updates, optimizer_state = optimizer.update(dense_gradients, state.optimizer_state, state.dense_params)
    dense_params = optax.apply_updates(state.dense_params, updates)
    return TrainState(tables, accumulators, *constrain_replicated((dense_params, optimizer_state), like=state)), loss


@partial(jax.jit, static_argnames="config", donate_argnames="state")
def run_train_steps(
    config: ConeConfig,
    state: TrainState,
    neighbors: NeighborTable | None,
    dataset: DeviceDataset,
    batch_indices: BatchIndices,
    steps: StepRange,
    learning_rates: LearningRates,
    seed: int,
) -> tuple[TrainState, Float[Array, ""]]:
    """Trains on the first `steps.step_count` batches of `batch_indices`, and donates the buffers of `state`.

    Args:
        config: The static config.
        state: The state before `steps.start_step`.
        neighbors: The encoder's inputs, or None for a decoder alone.
        dataset: The arrays that `batch_indices` index.
        batch_indices: A fixed number of batches, so that calls of any length share one compilation.
        steps: The position in the schedule.
        learning_rates: The peak rates of the schedule.
        seed: Seed of the dropout masks.

    Returns:
        The new state, and the mean of the steps' losses.
    """
    negative_count = min(config.negatives, config.entity_count)

    def run_step(state: TrainState, index: Array) -> tuple[TrainState, Array]:
        step = steps.start_step + index
        dropout_key = jax.random.fold_in(jax.random.key(seed), step)
        batch = dataset.build_batch(batch_indices.rows[index], batch_indices.window_starts[index], negative_count)
        scale = compute_learning_rate_scale(step, steps.total_steps)
        scaled_rates = LearningRates(*(scale * rate for rate in learning_rates))
        batch = constrain_replicated(batch, like=state)
        return _train_on_batch(config, state, neighbors, batch, scaled_rates, dropout_key)

    return run_compiled_steps(run_step, state, steps.step_count)
