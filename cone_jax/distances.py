"""Distances from every query to every candidate, without a queries x candidates x dim array.

The Euclidean distance expands into a matrix product. The two L1 distances do not, and automatic differentiation would
materialize that array, so their forward and backward passes are loops that accumulate into one matrix.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

type PairwiseFn = Callable[[Float[Array, "batch dim"], Float[Array, "chunk dim"]], Float[Array, "batch chunk"]]

EPSILON = 1e-12
"""Added under square roots, so that a distance of zero has a finite gradient."""

_UNROLLED_TERM_COUNT = 16


def _sum_terms(compute_term: Callable[[Array, Array], Array], left: Array, right: Array) -> Array:
    """Returns Σᵢ compute_term(left[i], right[i]). Zero rows pad the inputs, so their term must be zero."""

    def group_rows(rows: Array) -> Array:
        padding = [(0, -len(rows) % _UNROLLED_TERM_COUNT)] + [(0, 0)] * (rows.ndim - 1)
        return jnp.pad(rows, padding).reshape(-1, _UNROLLED_TERM_COUNT, *rows.shape[1:])

    def add_group(total: Array, group: tuple[Array, Array]) -> tuple[Array, None]:
        # Unrolled terms fuse into one kernel, which reads and writes the total once.
        for index in range(_UNROLLED_TERM_COUNT):
            total = total + compute_term(group[0][index], group[1][index])
        return total, None

    zeros = jnp.zeros_like(jax.eval_shape(compute_term, left[0], right[0]))
    return lax.scan(add_group, zeros, (group_rows(left), group_rows(right)))[0]


def _attach_vjp(compute_distances: PairwiseFn, compute_vjp: Callable[[Array, Array, Array], Array]) -> PairwiseFn:
    """Returns `compute_distances` with a custom gradient.

    `compute_vjp(left, right, cotangent)` is the gradient for `left`. A distance is symmetric, so the same function
    gives the gradient for `right`.
    """

    def run_backward(residuals: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
        left, right = residuals
        return compute_vjp(left, right, cotangent), compute_vjp(right, left, cotangent.T)

    wrapped = jax.custom_vjp(compute_distances)
    wrapped.defvjp(lambda left, right: (compute_distances(left, right), (left, right)), run_backward)
    return wrapped


def _compute_l1(
    queries: Float[Array, "batch dim"], candidates: Float[Array, "chunk dim"]
) -> Float[Array, "batch chunk"]:
    return _sum_terms(lambda query, candidate: jnp.abs(query[:, None] - candidate), queries.T, candidates.T)


def _compute_l1_vjp(
    left: Float[Array, "n dim"], right: Float[Array, "m dim"], cotangent: Float[Array, "n m"]
) -> Float[Array, "n dim"]:
    columns = left.T

    def compute_term(right_row: Array, weight: Array) -> Array:
        return jnp.where(columns > right_row[:, None], weight, jnp.where(columns < right_row[:, None], -weight, 0.0))

    return _sum_terms(compute_term, right, cotangent.T).T


def _split_complex_columns(vectors: Float[Array, "n dim"]) -> Float[Array, "half 2 n"]:
    return jnp.stack(jnp.split(vectors.T, 2), axis=1)


def _compute_complex_l1(
    queries: Float[Array, "batch dim"], candidates: Float[Array, "chunk dim"]
) -> Float[Array, "batch chunk"]:
    def compute_term(query: Array, candidate: Array) -> Array:
        return jnp.sqrt((query[0][:, None] - candidate[0]) ** 2 + (query[1][:, None] - candidate[1]) ** 2)

    return _sum_terms(compute_term, _split_complex_columns(queries), _split_complex_columns(candidates))


def _compute_complex_l1_vjp(
    left: Float[Array, "n dim"], right: Float[Array, "m dim"], cotangent: Float[Array, "n m"]
) -> Float[Array, "n dim"]:
    left_real, left_imaginary = jnp.split(left.T, 2)

    def compute_component(component_index: int) -> Array:
        def compute_term(right_row: Array, weight: Array) -> Array:
            right_real, right_imaginary = jnp.split(right_row[:, None], 2)
            difference = (left_real - right_real, left_imaginary - right_imaginary)
            return difference[component_index] * weight * lax.rsqrt(difference[0] ** 2 + difference[1] ** 2 + EPSILON)

        return _sum_terms(compute_term, right, cotangent.T)

    return jnp.concatenate([compute_component(0), compute_component(1)]).T


compute_l1_distances = _attach_vjp(_compute_l1, _compute_l1_vjp)
"""Σ |q - c| over dimensions."""

compute_complex_l1_distances = _attach_vjp(_compute_complex_l1, _compute_complex_l1_vjp)
"""Σ |q - c| over complex dimensions, stored as the real parts followed by the imaginary parts."""


@jax.custom_vjp
def compute_inner_products(
    queries: Float[Array, "batch dim"], candidates: Float[Array, "chunk dim"]
) -> Float[Array, "batch chunk"]:
    """Returns q · c. The gradient transposes the small operand rather than the score matrix."""
    return queries @ candidates.T


def _compute_inner_product_vjp(residuals: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    queries, candidates = residuals
    # The barriers stop XLA from folding the transposes back into the slow product.
    return cotangent @ candidates, lax.optimization_barrier(lax.optimization_barrier(queries.T) @ cotangent).T


compute_inner_products.defvjp(
    lambda queries, candidates: (compute_inner_products(queries, candidates), (queries, candidates)),
    _compute_inner_product_vjp,
)


def compute_negative_squared_distances(
    queries: Float[Array, "batch dim"], candidates: Float[Array, "chunk dim"]
) -> Float[Array, "batch chunk"]:
    """Returns -‖q - c‖². The sign is built in, because a negation would cost a pass over the gradient."""
    products = compute_inner_products(2 * queries, candidates)
    return products - jnp.vecdot(queries, queries)[:, None] - jnp.vecdot(candidates, candidates)


def compute_euclidean_distances(
    queries: Float[Array, "batch dim"], candidates: Float[Array, "chunk dim"]
) -> Float[Array, "batch chunk"]:
    return jnp.sqrt(jnp.maximum(-compute_negative_squared_distances(queries, candidates), EPSILON))
