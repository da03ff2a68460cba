"""The margin cost, Σᵢ Σ_c max(0, 1 - g(Tᵢ) + g(Tᵢ,c)) / N + (λ/2)‖θ‖², of one individual or a population."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from kg_core.runtime.sharding import constrain_replicated, map_shards
from ntn_jax.batches import Batch
from ntn_jax.entities import EntityFeatures, compute_entity_vectors
from ntn_jax.network import LayerParams, project_queries, select_layer
from ntn_jax.population import Params, Population

type Scalar = Float[Array, ""]
type Costs = Float[Array, " individuals"]


class Objective(NamedTuple):
    """The static arguments of the cost."""

    entity_count: int
    loops_over_blocks: bool = True
    """A loop keeps each block in a CPU's cache. On an accelerator, one vmap over all blocks is faster."""


def _compute_hinge_loss(layer: LayerParams, vectors: Float[Array, "rows entities dim"], block: Batch) -> Scalar:
    scores = project_queries(layer, vectors[:, 0], jnp.asarray(block.predicts_head)).score_paired(vectors[:, 1:])
    is_corrupted = block.entities[:, 2:] != block.entities[:, 1:2]
    return jnp.sum(jax.nn.relu(1 - scores[:, :1] + scores[:, 1:]) * is_corrupted * block.example_weights[:, None])


def _gather_block_inputs(
    layers: LayerParams, table: Float[Array, "entities dim"], block: Batch
) -> tuple[LayerParams, Float[Array, "rows entities dim"]]:
    return select_layer(layers, jnp.asarray(block.relations)), table[block.entities]


def _compute_block_loss(layers: LayerParams, table: Float[Array, "entities dim"], block: Batch) -> Scalar:
    return _compute_hinge_loss(*_gather_block_inputs(layers, table, block), block)


def _count_nonempty_blocks(batch: Batch) -> Array:
    return jnp.count_nonzero(batch.example_weights[:, 0])


def _select_block(batch: Batch, index: Array) -> Batch:
    return jax.tree.map(lambda array: jnp.asarray(array)[index], batch)


@jax.custom_vjp
def _sum_block_losses(layers: LayerParams, table: Float[Array, "entities dim"], batch: Batch) -> Scalar:
    def add_block(index: Array, total_loss: Scalar) -> Scalar:
        return total_loss + _compute_block_loss(layers, table, _select_block(batch, index))

    return jax.lax.fori_loop(0, _count_nonempty_blocks(batch), add_block, jnp.zeros(()))


def _sum_block_losses_and_gradients(
    layers: LayerParams, table: Float[Array, "entities dim"], batch: Batch
) -> tuple[Scalar, Any]:
    """Accumulates each block's gradient in place. Autodiff would store every block's vectors for a backward pass."""

    def add_block(index: Array, carry: tuple[Scalar, Any]) -> tuple[Scalar, Any]:
        total_loss, (layer_gradients, table_gradient) = carry
        block = _select_block(batch, index)
        loss, (layer_gradient, vector_gradients) = jax.value_and_grad(_compute_hinge_loss, (0, 1))(
            *_gather_block_inputs(layers, table, block), block
        )
        layer_gradients = jax.tree.map(
            lambda stacked, gradient: stacked.at[block.relations].add(gradient), layer_gradients, layer_gradient
        )
        return total_loss + loss, (layer_gradients, table_gradient.at[block.entities].add(vector_gradients))

    initial_carry = (jnp.zeros(()), optax.tree.zeros_like((layers, table)))
    return jax.lax.fori_loop(0, _count_nonempty_blocks(batch), add_block, initial_carry)


_sum_block_losses.defvjp(
    _sum_block_losses_and_gradients, lambda gradients, cotangent: (*optax.tree.scale(cotangent, gradients), None)
)


@partial(jax.jit, static_argnames="objective")
def compute_cost(
    objective: Objective, params: Params, features: EntityFeatures, batch: Batch, regularization: ArrayLike
) -> Scalar:
    """Returns one individual's cost on `batch`, with λ = `regularization`.

    A replacement that equals the answer is not a corruption, and is masked.
    """
    table = compute_entity_vectors(params["entities"], features, objective.entity_count)
    if objective.loops_over_blocks:
        hinge_loss = _sum_block_losses(params["layers"], table, batch)
    else:
        hinge_loss = jax.vmap(partial(_compute_block_loss, params["layers"], table))(batch).sum()
    return hinge_loss + regularization / 2 * optax.tree.vdot(params, params)


@partial(jax.jit, static_argnames=("objective", "chunk_size"))
def population_cost(
    objective: Objective,
    population: Population,
    features: EntityFeatures,
    batch: Batch,
    regularization: ArrayLike,
    chunk_size: int | None = None,
) -> Costs:
    """Computes the cost of each individual. Each device processes its shard of the population.

    Args:
        objective: The static arguments of the cost.
        population: The individuals, stacked along the first axis as in evosax.
        features: The entities' words and text vectors.
        batch: The triples and corruptions on which all individuals are evaluated.
        regularization: λ, the weight of the L2 penalty.
        chunk_size: How many individuals a device processes at a time. None runs all of them under one vmap.

    Returns:
        A cost per individual, with infinity in place of NaN.
    """

    def compute_shard_costs(shard: Population, *shared_arguments: Any) -> Costs:
        def compute_individual_cost(params: Params) -> Scalar:
            return compute_cost(objective, params, *shared_arguments)

        if chunk_size is None:
            return jax.vmap(compute_individual_cost)(shard)
        return jax.lax.map(compute_individual_cost, shard, batch_size=chunk_size if chunk_size > 1 else None)

    with jax.default_matmul_precision("highest"):
        costs = map_shards(compute_shard_costs, population, features, batch, regularization)
    return constrain_replicated(jnp.where(jnp.isnan(costs), jnp.inf, costs), like=population)
