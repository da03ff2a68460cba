"""Each search operator, compared with its published algorithm on a quadratic cost with a stubbed local step."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ntn_jax.config import build_config
from ntn_jax.population import get_population_size
from ntn_jax.problem import Counters, Problem
from ntn_jax.searches.annealing import AnnealingSearch
from ntn_jax.searches.genetic import CROSSOVERS, GeneticSearch
from ntn_jax.searches.swarm import SwarmSearch
from ntn_jax.trainer import SEARCH_CLASSES
from tests.ntn_jax.problems import build_test_problem

KEYS = jax.random.split(jax.random.key(0), 400)


class QuadraticProblem:
    """A cost of ‖x‖², and a local step that applies `step_fn` to the population."""

    init_population = Problem.init_population

    def __init__(self, step_fn, **overrides):
        self.config = build_config(overrides, triple_count=100, has_text=False, default_corruptions="mixed")
        self.initial_params = {"x": jnp.ones((5, 2))}
        self.step_fn = step_fn
        self.local_step_sizes = []

    def compute_costs(self, population, counters):
        return (population["x"] ** 2).sum(axis=(1, 2)), counters

    def run_local_steps(self, population, counters):
        self.local_step_sizes.append(get_population_size(population))
        return {"x": jnp.asarray(self.step_fn(np.asarray(population["x"])), jnp.float32)}, counters


def build_random_step():
    rng = np.random.default_rng(0)
    return lambda population: population + rng.normal(size=population.shape)


def run_generations(search, generation_count):
    """Returns the state after each generation."""
    states = [search.init_state(KEYS[0], Counters())[0]]
    for key in KEYS[1:generation_count]:
        states.append(search.run_generation(key, states[-1], Counters())[0])
    return states


def test_annealing_accepts_worse_point_with_metropolis_probability():
    def increase_cost_by_one(population):
        return population * np.sqrt(1 + 1 / (population**2).sum())

    problem = QuadraticProblem(increase_cost_by_one, search="sa", temperature=2.0, cooling=1.0)
    states = run_generations(AnnealingSearch(problem), 400)
    cost_increases = np.diff([state.fitness for state in states])
    assert set(np.round(cost_increases)) == {0, 1}
    assert cost_increases.mean() == pytest.approx(np.exp(-1 / 2), abs=0.07)
    assert states[-1].best_fitness == states[0].fitness


def test_annealing_at_zero_temperature_accepts_exactly_the_better_points():
    factors = iter([1.0, 0.5, 1.5, 0.5, np.nan, 0.5])
    problem = QuadraticProblem(lambda population: population * next(factors), search="sa", temperature=0.0)
    states = run_generations(AnnealingSearch(problem), 6)
    assert [float(state.mean[0]) for state in states] == [1, 0.5, 0.5, 0.25, 0.25, 0.125]


def test_annealing_cools_once_per_equilibrium():
    problem = QuadraticProblem(build_random_step(), search="sa", temperature=1.0, cooling=0.1, equilibrium=2)
    states = run_generations(AnnealingSearch(problem), 5)
    assert [state.temperature for state in states] == pytest.approx([1, 0.1, 0.1, 0.01, 0.01])


@pytest.mark.parametrize("crossover", CROSSOVERS)
def test_genetic_search_keeps_best_individual(crossover):
    problem = QuadraticProblem(build_random_step(), search="ga", population=6, parents=3, crossover=crossover)
    states = run_generations(GeneticSearch(problem), 25)
    min_costs = [float(state.fitness.min()) for state in states]
    assert min_costs == sorted(min_costs, reverse=True)
    assert min_costs[-1] < min_costs[0]
    for state in states:
        np.testing.assert_allclose((state.population**2).sum(axis=1), state.fitness, rtol=1e-5)


@pytest.mark.parametrize("mutation_rate", [0.0, 0.3])
def test_children_inherit_from_best_parents_and_mutate(mutation_rate):
    individual_values = np.array([4.0, 1.0, 3.0, 2.0])[:, None, None]

    def assign_values(population):
        return np.broadcast_to(individual_values, population.shape)

    problem = QuadraticProblem(assign_values, search="ga", parents=2, crossover="rows", mutation=mutation_rate)
    children = np.asarray(run_generations(GeneticSearch(problem), 2)[1].population).reshape(4, 5, 2)
    assert set(np.round(children).ravel()) == {1, 2}
    assert (np.round(children[..., 0]) == np.round(children[..., 1])).all()
    assert 0.5 * mutation_rate <= np.mean(children != np.round(children)) <= mutation_rate


def test_crossovers_mix_whole_arrays_rows_or_elements():
    parents = jnp.stack([jnp.zeros((40, 30)), jnp.ones((40, 30))])
    children = {name: np.asarray(crossover(KEYS[0], parents)) for name, crossover in CROSSOVERS.items()}
    assert 0 < children["blend"].min() == pytest.approx(children["blend"].max())
    assert children["blend"].max() < 1
    assert set(children["rows"].mean(axis=1)) == set(children["uniform"].ravel()) == {0, 1}
    assert children["uniform"].std(axis=1).all()


def test_paper_preset_initializes_sequentially_and_refines_two_parents():
    paper_problem = QuadraticProblem(lambda population: population / 2, search="ga", preset="paper")
    initial_state, _ = run_generations(GeneticSearch(paper_problem), 2)
    assert initial_state.population[:, 0].tolist() == [1 / 2, 1 / 4, 1 / 8, 1 / 16]
    assert paper_problem.local_step_sizes == [1, 1, 1, 1, 2]

    default_problem = QuadraticProblem(lambda population: population / 2, search="ga")
    run_generations(GeneticSearch(default_problem), 2)
    assert default_problem.local_step_sizes == [4, 4]


@pytest.mark.parametrize("coefficient", ["cognitive", "social", "inertia"])
def test_particles_move_toward_best_positions_and_keep_velocity(coefficient):
    coefficients = {"inertia": 0.0, "cognitive": 0.0, "social": 0.0, coefficient: 1.0}
    problem = QuadraticProblem(build_random_step(), search="pso", **coefficients)
    search = SwarmSearch(problem)
    state, counters = search.init_state(KEYS[0], Counters())
    state = state.replace(population=state.population + 3, velocity=jnp.ones_like(state.velocity))
    problem.step_fn = lambda population: population
    next_state, _ = search.run_generation(KEYS[1], state, counters)

    targets = {"cognitive": state.population_best, "social": state.best_solution, "inertia": state.population + 1}
    fractions = np.asarray((next_state.population - state.population) / (targets[coefficient] - state.population))
    np.testing.assert_allclose(fractions, np.broadcast_to(fractions[:, :1], fractions.shape), atol=1e-3)
    assert 0 < fractions.min() <= fractions.max() <= 1.001
    np.testing.assert_array_equal(next_state.fitness_best, np.minimum(state.fitness_best, next_state.fitness))


@pytest.mark.parametrize("search_name", ["sa", "ga", "pso"])
@pytest.mark.slow
def test_generations_under_vmap_match_chunked_generations(town_graph, search_name):
    def run_two_generations(parallel):
        problem = build_test_problem(
            town_graph, search=search_name, population=3, dim=4, iterations=2, parallel=parallel, entities="free"
        )
        search = SEARCH_CLASSES[search_name](problem)
        keys = [jax.random.fold_in(jax.random.key(0), generation_number) for generation_number in (1, 2)]
        state, counters = search.run_generation(keys[1], *search.init_state(keys[0], Counters()))
        return *search.get_best_individual(state), counters

    vmap_best, vmap_cost, vmap_counters = run_two_generations("vmap")
    chunked_best, chunked_cost, chunked_counters = run_two_generations("chunks")
    assert float(vmap_cost) == pytest.approx(float(chunked_cost), rel=1e-3)
    assert vmap_counters == chunked_counters
    jax.tree.map(
        lambda actual, expected: np.testing.assert_allclose(actual, expected, atol=2e-3), vmap_best, chunked_best
    )


def test_each_individual_gets_own_batch_and_l2_weight(town_graph):
    problem = build_test_problem(town_graph, search="ga", population=3, dim=4, iterations=2, entities="free")
    population, counters = problem.init_population(Counters())
    vectors = population["entities"]["entity_offsets"]
    assert len({float(individual.sum()) for individual in vectors}) == 3
    assert counters.next_batch_index == Counters().next_batch_index + 3

    spread_problem = replace(problem, config=replace(problem.config, regularization_spread=1e5))
    spread_vectors = spread_problem.init_population(Counters())[0]["entities"]["entity_offsets"]
    np.testing.assert_array_equal(spread_vectors[1], vectors[1])
    assert np.linalg.norm(spread_vectors[2]) < 0.75 * np.linalg.norm(vectors[2])
