"""The local step: a few iterations of L-BFGS with a strong-Wolfe line search. Only this module imports jaxopt."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import Array

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    import jaxopt

_MAX_HISTORY_SIZE = 5
_MAX_LINE_SEARCH_STEPS = 25
_STEP_SIZE_INCREASE_FACTOR = 3.0
_PRECONDITIONER_DAMPING = 0.3


class LbfgsConfig(NamedTuple):
    """The static arguments of `run_lbfgs`."""

    iteration_count: int
    precondition: bool


def _compute_row_scales(gradient: Array) -> Array:
    """Returns a diagonal preconditioner under which all rows have gradients of similar size.

    Without it, a high-degree entity's gradient is thousands of times a low-degree entity's. The damping keeps the
    weight decay of a row that is absent from the batch from being amplified.
    """
    mean_squares = jnp.mean(gradient**2, axis=tuple(range(1, gradient.ndim)), keepdims=True)
    return (mean_squares + _PRECONDITIONER_DAMPING * mean_squares.mean() + 1e-24) ** -0.25


def run_lbfgs(
    compute_cost: Callable[[Any], Array], initial_params: Any, config: LbfgsConfig, initial_step_size: ArrayLike
) -> tuple[Any, Array]:
    """Minimizes a cost from `initial_params`, with an empty L-BFGS history.

    Args:
        compute_cost: Maps a pytree of parameters to a scalar.
        initial_params: The starting point.
        config: The number of iterations, and whether rows are scaled by their gradients.
        initial_step_size: With preconditioning, about how far the first trial step moves each weight. May be traced.

    Returns:
        A finite point whose cost is at most the initial cost, or else `initial_params`; and the number of cost
        evaluations.
    """
    with jax.default_matmul_precision("highest"):  # A line search compares costs that differ only slightly.
        initial_cost, gradient = jax.value_and_grad(compute_cost)(initial_params)
        scales = jax.tree.map(_compute_row_scales if config.precondition else lambda _: 1.0, gradient)

        def apply_offsets(offsets: Any) -> Any:
            return jax.tree.map(lambda param, scale, offset: param + scale * offset, initial_params, scales, offsets)

        def compute_offset_cost(offsets: Any) -> Array:
            return compute_cost(apply_offsets(offsets))

        # jaxopt's default line search caps the step at 1 and then skips the curvature test, which stalls on a hinge.
        line_search = jaxopt.ZoomLineSearch(
            compute_offset_cost, maxiter=_MAX_LINE_SEARCH_STEPS, increase_factor=_STEP_SIZE_INCREASE_FACTOR
        )
        solver = jaxopt.LBFGS(
            compute_offset_cost,
            linesearch=line_search,
            linesearch_init="max",
            history_size=min(max(config.iteration_count - 1, 1), _MAX_HISTORY_SIZE),
        )
        zero_offsets = optax.tree.zeros_like(initial_params)
        # The value and gradient are replaced, so the compiler eliminates the evaluation inside `init_state`.
        state = solver.init_state(zero_offsets)._replace(
            value=initial_cost,
            grad=jax.tree.map(jnp.multiply, gradient, scales),
            gamma=jnp.float32(initial_step_size if config.precondition else 1.0),
        )
        offsets, state = jax.lax.fori_loop(
            0, config.iteration_count, lambda _, carry: tuple(solver.update(*carry)), (zero_offsets, state)
        )
    # A line search that reaches its step limit raises no error, and may return NaN or a higher cost.
    is_accepted = (state.value <= initial_cost) & jnp.isfinite(state.value + optax.tree.vdot(offsets, offsets))
    return optax.tree.where(is_accepted, apply_offsets(offsets), initial_params), state.num_fun_eval
