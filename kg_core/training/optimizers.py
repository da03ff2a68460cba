"""Row-wise Adagrad for embedding tables, Adam for dense parameters, and the learning-rate schedule of both."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import Array

_SAMPLED_COLUMN_COUNT = 32


class ParameterGroup(NamedTuple):
    """Hyperparameters of Adam for the parameters that a model assigns to the group. They may be traced."""

    learning_rate: ArrayLike
    weight_decay: float = 0.0


def compute_learning_rate_scale(step: ArrayLike, total_steps: ArrayLike) -> Array:
    """Returns 1 for the first half of `total_steps`, and then falls linearly to 0.

    optax's schedules need a static length, which would recompile the train step for each plan.
    """
    return jnp.minimum(1.0, 2 * (1 - jnp.asarray(step) / total_steps))


def build_dense_optimizer(groups: Mapping[str, ParameterGroup], labels: Any) -> optax.GradientTransformation:
    """Returns AdamW with the hyperparameters of each parameter's group.

    The state's structure does not depend on the learning rates, so a train step can build the optimizer from traced
    values.

    Args:
        groups: The parameter groups by name.
        labels: A pytree prefix of the parameters with a group name at each leaf, or a function that returns one.
    """
    optimizers = {
        name: optax.adamw(group.learning_rate, weight_decay=group.weight_decay) for name, group in groups.items()
    }
    return optax.partition(optimizers, labels)


def apply_row_adagrad(
    table_and_accumulators: tuple[Array, Array], row_ids: Array, gradients: Array, learning_rate: Array
) -> tuple[Array, Array]:
    """Updates the rows `row_ids` of a table by Adagrad, with one accumulator per row.

    A repeated id adds each of its gradients and their squares, so the ids need no sorting. Ids past the end of the
    table are ignored.

    Returns:
        The updated table and accumulators.
    """
    table, accumulators = table_and_accumulators
    row_axes = tuple(range(row_ids.ndim, gradients.ndim))
    # Neighbor gradients have K rows per query, so their mean square is estimated from the first columns.
    sampled_gradients = gradients[..., :_SAMPLED_COLUMN_COUNT] if gradients.ndim == 3 else gradients
    accumulators = accumulators.at[row_ids].add(jnp.mean(sampled_gradients**2, axis=row_axes))
    step_sizes = jnp.expand_dims(-learning_rate * jax.lax.rsqrt(accumulators[row_ids]), row_axes)
    return table.at[row_ids].add(step_sizes * gradients), accumulators
