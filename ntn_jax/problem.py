"""The optimization problem of every search: local steps on new batches, and costs on one evaluation batch."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from kg_core.data.arrays import Triples
from kg_core.data.graph import Graph
from kg_core.runtime.deadline import NO_DEADLINE, Deadline
from kg_core.runtime.devices import copy_to_host, replicate_arrays, store_weights
from kg_core.runtime.distributed import broadcast_value
from kg_core.runtime.sharding import map_shards
from kg_core.scoring.scorer import Weights
from ntn_jax.batches import Batch, BatchSampler
from ntn_jax.config import NtnConfig
from ntn_jax.entities import EntityFeatures, compute_entity_vectors, init_entity_params, init_offset_params
from ntn_jax.lbfgs import LbfgsConfig, run_lbfgs
from ntn_jax.memory_usage import check_search_memory, choose_chunk_size
from ntn_jax.network import init_layers
from ntn_jax.objective import Costs, Objective, compute_cost, population_cost
from ntn_jax.population import (
    Params,
    Population,
    concatenate_populations,
    get_population_size,
    select_individuals,
    tile_individual,
)

_EVALUATION_BATCH_INDEX = 0

_init_layers_compiled = jax.jit(init_layers, static_argnums=(1, 2, 3))
_compute_entity_vectors_compiled = jax.jit(compute_entity_vectors, static_argnums=2)


class Counters(NamedTuple):
    """The work of a search so far. Each method of `Problem` that does work returns the updated counters."""

    next_batch_index: int = _EVALUATION_BATCH_INDEX + 1
    cost_evaluation_count: int = 0
    """With or without the gradient."""

    def add_work(self, *, batch_count: int = 0, cost_evaluation_count: int = 0) -> "Counters":
        return Counters(self.next_batch_index + batch_count, self.cost_evaluation_count + cost_evaluation_count)


@partial(jax.jit, static_argnames=("objective", "lbfgs_config"))
def _run_chunk_local_steps(
    objective: Objective,
    lbfgs_config: LbfgsConfig,
    chunk: Population,
    batches: Batch,
    l2_weights: Array,
    features: EntityFeatures,
    initial_step_size: float,
) -> tuple[Population, Array]:
    """Returns the updated individuals and their cost evaluation counts. Each has its own batch and L2 weight."""

    def run_shard(
        shard: tuple[Population, Batch, Array], features: EntityFeatures, initial_step_size: Array
    ) -> tuple[Population, Array]:
        def run_local_step(individual: Params, batch: Batch, l2_weight: Array) -> tuple[Params, Array]:
            def compute_batch_cost(params: Params) -> Array:
                return compute_cost(objective, params, features, batch, l2_weight)

            return run_lbfgs(compute_batch_cost, individual, lbfgs_config, initial_step_size)

        if get_population_size(shard[0]) > 1:
            return jax.vmap(run_local_step)(*shard)
        # Under vmap, even of one individual, each step of the line search takes three cost evaluations.
        return tile_individual(run_local_step(*select_individuals(shard, 0)), 1)

    return map_shards(run_shard, (chunk, batches, l2_weights), features, initial_step_size)


@dataclass(frozen=True, eq=False)
class Problem:
    """The cost function of one graph, and the parameters from which every individual starts."""

    config: NtnConfig
    objective: Objective
    initial_params: Params
    features: EntityFeatures
    sampler: BatchSampler
    evaluation_batch: Batch
    """It is constant, so the costs that a search has stored stay comparable."""
    steps_per_epoch: float
    """Local steps of one individual."""
    chunk_size: int
    """How many individuals each device runs under one vmap."""

    def compute_costs(self, population: Population, counters: Counters) -> tuple[Costs, Counters]:
        """Returns each individual's cost on the evaluation batch."""
        population_size = get_population_size(population)
        chunk_size = None if self.chunk_size >= max(population_size, 2) else self.chunk_size
        costs = population_cost(
            self.objective, population, self.features, self.evaluation_batch, self.config.regularization, chunk_size
        )
        return costs, counters.add_work(cost_evaluation_count=population_size)

    def run_local_steps(self, population: Population, counters: Counters) -> tuple[Population, Counters]:
        """Applies the local step to each individual, on a new batch of its own."""
        config = self.config
        population_size = get_population_size(population)
        lbfgs_config = LbfgsConfig(config.iterations, config.precondition)
        exponents = np.linspace(-1, 1, population_size) if population_size > 1 else np.zeros(1)
        l2_weights = (config.regularization * config.regularization_spread**exponents).astype(np.float32)
        chunk_count = -(-population_size // (self.chunk_size * jax.device_count()))
        chunks = []
        for indices in np.array_split(np.arange(population_size), chunk_count):
            batches = [self.sampler.sample_batch(counters.next_batch_index + offset) for offset in range(len(indices))]
            chunk, evaluation_counts = _run_chunk_local_steps(
                self.objective,
                lbfgs_config,
                select_individuals(population, indices) if chunk_count > 1 else population,
                jax.tree.map(lambda *arrays: np.stack(arrays), *batches),
                l2_weights[indices],
                self.features,
                config.learning_rate,
            )
            chunks.append(chunk)
            evaluation_count = int(np.sum(copy_to_host(evaluation_counts)))
            counters = counters.add_work(batch_count=len(batches), cost_evaluation_count=evaluation_count)
        return (concatenate_populations(chunks) if chunk_count > 1 else chunks[0]), counters

    def init_population(self, counters: Counters) -> tuple[Population, Counters]:
        """Derives all individuals from `initial_params`, because unrelated embeddings cannot be recombined."""
        if not self.config.sequential_init:
            return self.run_local_steps(tile_individual(self.initial_params, self.config.population), counters)
        latest = tile_individual(self.initial_params, 1)
        sequence = []
        for _ in range(self.config.population):
            latest, counters = self.run_local_steps(latest, counters)
            sequence.append(latest)
        return concatenate_populations(sequence), counters

    def compute_weights(self, individual: Params) -> Weights:
        """Converts an individual to the weights of `NtnScorer`, which contain the final entity vectors."""
        table = _compute_entity_vectors_compiled(individual["entities"], self.features, self.objective.entity_count)
        return store_weights({"entities": table, "layers": individual["layers"]})


def build_problem(
    config: NtnConfig,
    graph: Graph,
    deadline: Deadline = NO_DEADLINE,
    *,
    initial_weights: Weights | None = None,
    replay_triples: Triples | None = None,
) -> Problem:
    """Builds the problem of training or fine-tuning a model of `graph`.

    Args:
        config: The model's config.
        graph: Corruptions are always filtered against all of its training triples.
        deadline: Limits the encoding of entity text.
        initial_weights: The weights of a trained model to start from. The L2 penalty then shrinks the entity vectors
            toward that model's, rather than toward zero.
        replay_triples: If provided, batches are sampled from these triples instead of all training triples.

    Raises:
        InputError: The search does not fit in memory.
    """
    entity_count = len(graph.entities)
    relation_count = len(graph.relations)
    check_search_memory(config, graph)
    chunk_size = broadcast_value(choose_chunk_size(config, graph))
    if initial_weights is None:
        entity_params, features = init_entity_params(graph.entities, config, deadline)
        layers = _init_layers_compiled(jax.random.key(config.seed), relation_count, config.dim, config.slices)
    else:
        entity_params, features = init_offset_params(initial_weights["entities"])
        layers = initial_weights["layers"]
    sampler = BatchSampler(
        graph.train,
        entity_count,
        relation_count,
        batch_size=config.batch_size,
        negative_count=config.negatives,
        corruption_type=config.corruptions,
        seed=config.seed,
        replay_triples=replay_triples,
    )
    return Problem(
        config=config,
        objective=Objective(entity_count, loops_over_blocks=jax.default_backend() == "cpu"),
        initial_params=replicate_arrays({"entities": entity_params, "layers": layers}),
        features=replicate_arrays(features),
        sampler=sampler,
        evaluation_batch=replicate_arrays(sampler.sample_batch(_EVALUATION_BATCH_INDEX)),
        steps_per_epoch=len(graph.train if replay_triples is None else replay_triples) / config.batch_size,
        chunk_size=chunk_size,
    )
