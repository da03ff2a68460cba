"""The local step, on analytic cost functions."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from ntn_jax.lbfgs import LbfgsConfig, run_lbfgs


def run_compiled_lbfgs(compute_cost, initial_point, iteration_count, precondition=False):
    config = LbfgsConfig(iteration_count, precondition)
    return jax.jit(lambda point: run_lbfgs(compute_cost, point, config, initial_step_size=0.01))(initial_point)


@pytest.mark.parametrize("precondition", [False, True])
def test_lbfgs_solves_ill_conditioned_problem_and_counts_evaluations(precondition):
    evaluated_points = []

    def append_point(point):
        evaluated_points.append(point)
        return point

    @jax.custom_jvp
    def record_evaluation(point):
        return jax.pure_callback(append_point, point, point)

    record_evaluation.defjvp(lambda primals, tangents: (record_evaluation(*primals), *tangents))

    def compute_cost(point):
        return 1e-4 * jnp.sum(jnp.arange(1, 7) ** 2 * (record_evaluation(point) - 5) ** 2)

    point, evaluation_count = run_compiled_lbfgs(compute_cost, jnp.zeros(6), 16, precondition)
    np.testing.assert_allclose(point, 5, atol=0.05)
    assert evaluation_count == len(evaluated_points)


@pytest.mark.parametrize(
    "compute_cost",
    [
        pytest.param(lambda x: jnp.nan * x.sum(), id="NaN cost"),
        pytest.param(lambda x: jnp.linalg.norm(x - 1), id="NaN gradient"),
        pytest.param(lambda x: jnp.where(x.sum() < 2.9, jnp.nan, x.sum()), id="NaN nearby"),
        pytest.param(lambda x: jnp.where(x.sum() < 2.9, -jnp.inf, x.sum()), id="infinity nearby"),
        pytest.param(lambda x: x.sum() - 2 * jax.lax.stop_gradient(x.sum()), id="gradient with wrong sign"),
        pytest.param(lambda x: 0 * x.sum(), id="constant cost"),
    ],
)
def test_lbfgs_never_returns_worse_or_non_finite_point(compute_cost):
    initial_point = jnp.ones(3)
    point, _ = run_compiled_lbfgs(compute_cost, initial_point, 3)
    assert np.isfinite(optax.tree.norm(point))
    assert (point == initial_point).all() or -np.inf < compute_cost(point) <= compute_cost(initial_point)
