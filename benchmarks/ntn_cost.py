"""Times the NTN's cost and gradient at d = 100, k = 3, on 20,000 triples x 10 corruptions: `ntn_cost.py DATA`."""

import statistics
import sys
import timeit

import jax

import kg_complete
from ntn_jax.family import resolve_config
from ntn_jax.objective import compute_cost
from ntn_jax.problem import Problem, build_problem

compute_cost_and_gradient = jax.jit(jax.value_and_grad(compute_cost, 1), static_argnums=0)


def measure_seconds_per_call(problem: Problem) -> float:
    arguments = (problem.objective, problem.initial_params, problem.features, problem.evaluation_batch, 1e-4)
    durations = timeit.repeat(lambda: jax.block_until_ready(compute_cost_and_gradient(*arguments)), number=1, repeat=16)
    return statistics.median(durations[1:])  # The first call compiles.


def main(data: str) -> None:
    graph = kg_complete.read_graph(data)
    for entities in ("free", "words", "text"):
        overrides = {"entities": entities, "dim": 100, "slices": 3, "batch_size": 20_000, "negatives": 10}
        problem = build_problem(resolve_config("ntn", overrides, graph), graph)
        print(f"--entities {entities:6}{measure_seconds_per_call(problem):.3f} s")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
