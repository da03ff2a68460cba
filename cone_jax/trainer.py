"""The `Trainer` of a decoder, alone or with its encoder."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from cone_jax.config import ConeConfig
from cone_jax.initialization import init_decoder_weights
from cone_jax.neighbors import NeighborTable
from cone_jax.network import ConeScorer
from cone_jax.train_step import LearningRates, StepRange, TrainState, init_optimizer_state, run_train_steps
from kg_core.config import strip_dynamic_fields
from kg_core.data.arrays import Triples
from kg_core.runtime.devices import copy_to_host, replicate_arrays, shard_rows
from kg_core.scoring.scorer import BoundScorer, Weights, bind_scorer
from kg_core.storage.checkpoints import flatten_state, unflatten_state
from kg_core.training.sampling import BatchSampler
from kg_core.training.trainer import StepMetrics

type Accumulators = dict[str, np.ndarray]
"""Adagrad's sum of squared gradients for each row, by table name."""

_INITIAL_ACCUMULATOR_BY_TABLE = {"entity": 1e-12, "bias": 1e-12, "neighbor": 1e-12, "gate": 1e-3}
# The work of a query besides scoring its negatives, expressed as a minimum number of scores.
_MIN_SCORES_PER_QUERY = 1024


def init_accumulators(tables: Mapping[str, Any]) -> Accumulators:
    """Returns Adagrad's initial accumulator for each row of each table."""
    return {
        name: np.full(len(table), _INITIAL_ACCUMULATOR_BY_TABLE[name], np.float32) for name, table in tables.items()
    }


def build_sampler(config: ConeConfig, triples: Triples, known_triples: Triples | None = None) -> BatchSampler:
    """Returns a sampler of `triples`. `known_triples`, by default `triples`, are what `filter_negatives` excludes."""
    return BatchSampler(
        triples,
        config.entity_count,
        batch_size=config.batch_size,
        negative_count=config.negatives,
        bernoulli=config.sampling == "bernoulli",
        seed=config.seed,
        known_triples=known_triples,
    )


def _copy_to_devices(state: TrainState) -> TrainState:
    """Returns `state` in new buffers, which `run_train_steps` may donate."""
    tables, accumulators, dense_params, optimizer_state = jax.tree.map(np.array, copy_to_host(state))
    return TrainState(*shard_rows((tables, accumulators)), *replicate_arrays((dense_params, optimizer_state)))


class ConeTrainer:
    """Trains the entity tables with row-wise Adagrad, and the dense parameters with Adam."""

    max_steps_per_call = 32

    def __init__(
        self,
        config: ConeConfig,
        sampler: BatchSampler,
        initial_weights: Weights | None = None,
        neighbors: NeighborTable | None = None,
        initial_accumulators: Accumulators | None = None,
    ) -> None:
        """Copies the training data to the devices.

        Args:
            config: The model and its learning rates.
            sampler: Selects the batches.
            initial_weights: None for a new decoder. `init_state` then creates its weights, so the trainer holds no
                extra copy of the tables.
            neighbors: The encoder's inputs, if `config` has an encoder.
            initial_accumulators: For the tables that continue from earlier training.
        """
        self.sampler = sampler
        self._config = config
        self._static_config = strip_dynamic_fields(config)
        self._initial_weights = initial_weights
        self._initial_accumulators = initial_accumulators or {}
        self._neighbors = shard_rows(neighbors)
        self._dataset = replicate_arrays(sampler.build_dataset(config.filter_negatives))

    @property
    def steps_per_epoch(self) -> int:
        return self.sampler.steps_per_epoch

    @property
    def scores_per_step(self) -> int:
        """The work of a step, in scores of one query against one candidate."""
        return self.sampler.batch_size * max(self.sampler.negative_count, _MIN_SCORES_PER_QUERY)

    def _build_initial_state(self) -> TrainState:
        weights = self._initial_weights or init_decoder_weights(self._config)
        accumulators: dict[str, Any] = init_accumulators(weights["tables"]) | self._initial_accumulators
        optimizer_state = init_optimizer_state(self._static_config, weights["dense_params"])
        return TrainState(weights["tables"], accumulators, weights["dense_params"], optimizer_state)

    def init_state(self) -> TrainState:
        return _copy_to_devices(self._build_initial_state())

    def run_steps(
        self, state: TrainState, start_step: int, step_count: int, total_steps: int
    ) -> tuple[TrainState, StepMetrics]:
        config = self._config
        padded_steps = start_step + np.minimum(np.arange(self.max_steps_per_call), step_count - 1)
        rates = config.learning_rate, config.relation_learning_rate, config.network_learning_rate
        state, loss = run_train_steps(
            self._static_config,
            state,
            self._neighbors,
            self._dataset,
            self.sampler.get_batch_indices(padded_steps),
            StepRange(start_step, step_count, float(total_steps)),
            LearningRates(*map(float, rates)),
            config.seed,
        )
        return state, StepMetrics(float(loss))

    def _copy_unpadded_to_host(self, arrays_by_table: Mapping[str, Any]) -> dict[str, Any]:
        """Removes the rows that sharding appended."""
        initial_tables = self._initial_weights["tables"] if self._initial_weights else {}
        row_counts = {name: len(table) for name, table in initial_tables.items()}
        return {
            name: array[: row_counts.get(name, self._config.entity_count)]
            for name, array in copy_to_host(arrays_by_table).items()
        }

    def get_weights(self, state: TrainState) -> Weights:
        """Returns the `tables` and `dense_params` under `weights`, and the `accumulators` for a later stage.

        The arrays are on the host, and may be views of the buffers of `state`.
        """
        return {
            "weights": {
                "tables": self._copy_unpadded_to_host(state.tables),
                "dense_params": copy_to_host(state.dense_params),
            },
            "accumulators": self._copy_unpadded_to_host(state.accumulators),
        }

    def bind_scorer(self, state: TrainState) -> BoundScorer:
        """Returns a scorer that shares the buffers of `state`, so it is valid until the next `run_steps`."""
        weights = {"tables": state.tables, "dense_params": state.dense_params}
        if self._neighbors is not None:
            weights["neighbors"] = self._neighbors.ids
        return bind_scorer(ConeScorer(self._static_config), weights, self._config.entity_count)

    def serialize_state(self, state: TrainState) -> dict[str, Any]:
        tables = self._copy_unpadded_to_host(state.tables)
        accumulators = self._copy_unpadded_to_host(state.accumulators)
        dense_params, optimizer_state = copy_to_host((state.dense_params, state.optimizer_state))
        return flatten_state(TrainState(tables, accumulators, dense_params, optimizer_state))

    def deserialize_state(self, arrays: Mapping[str, Any]) -> TrainState:
        return _copy_to_devices(unflatten_state(arrays, self._build_initial_state()))


def build_decoder_trainer(config: ConeConfig, train: Triples) -> ConeTrainer:
    """Returns the trainer of a newly initialized decoder, without any encoder that `config` has."""
    return ConeTrainer(config.remove_encoder(), build_sampler(config, train))
