"""Training a resized model on added triples, with a replay sample of the old ones against forgetting."""

from dataclasses import replace

import jax
import numpy as np

from cone_jax.config import ConeConfig
from cone_jax.fitting import build_fit_report, build_stage_spec
from cone_jax.initialization import is_encoder_disabled, remove_encoder_weights
from cone_jax.neighbors import NeighborTable, rebuild_neighbor_table
from cone_jax.network import PADDING_ID
from cone_jax.trainer import Accumulators, ConeTrainer, build_sampler, init_accumulators
from kg_core.data.arrays import Triples
from kg_core.data.graph import Graph, compute_degrees
from kg_core.evaluation.validation import ValidationSet
from kg_core.family import FitReport
from kg_core.scoring.scorer import Weights
from kg_core.training.loop import FitContext, run_stage
from kg_core.training.replay import sample_replay_triples
from kg_core.training.sampling import BatchSampler
from kg_core.training.stage import Validator

_REPLAY_EPOCHS = 4
_MIN_REPLAY_STEP_COUNT = 100
_DENSE_LEARNING_RATE_SCALE = 0.2
# The estimated accumulators are those of this many epochs on the old triples.
_ACCUMULATED_EPOCHS = 10
_USAGE_PSEUDOCOUNT = 0.1
_NEW_RELATION_LEARNING_RATE_SCALE = 5
_NEW_RELATION_STEP_COUNT = 192


def _run_fixed_steps(trainer: ConeTrainer, step_count: int) -> Weights:
    """Runs a short schedule without evaluation, and returns a copy of the trainer's `get_weights`."""
    state = trainer.init_state()
    for start_step in range(0, step_count, trainer.max_steps_per_call):
        call_step_count = min(trainer.max_steps_per_call, step_count - start_step)
        state, _ = trainer.run_steps(state, start_step, call_step_count, step_count)
    return jax.tree.map(np.array, trainer.get_weights(state))


def _estimate_accumulators(
    config: ConeConfig, weights: Weights, neighbors: NeighborTable | None, sampler: BatchSampler, old_train: Triples
) -> Accumulators:
    """Estimates Adagrad's accumulators, which are not saved, from a few steps with learning rates of zero.

    A row's estimate is proportional to its usage in `old_train`, so a frequent entity takes small steps and a new
    entity large ones.
    """
    frozen_config = replace(config, learning_rate=0.0, relation_learning_rate=0.0, network_learning_rate=0.0)
    step_count = ConeTrainer.max_steps_per_call
    measured = _run_fixed_steps(ConeTrainer(frozen_config, sampler, weights, neighbors), step_count)["accumulators"]
    accumulators = init_accumulators(weights["tables"])
    degrees = compute_degrees(old_train, config.entity_count) + _USAGE_PSEUDOCOUNT
    usage_counts = dict.fromkeys(accumulators, degrees)
    if neighbors is not None and config.neighbor_source == "words":  # Every entity that has a word uses its row.
        entity_ids, columns = np.nonzero(neighbors.ids != PADDING_ID)
        word_counts = np.bincount(neighbors.ids[entity_ids, columns], degrees[entity_ids], len(measured["neighbor"]))
        usage_counts["neighbor"] = word_counts / config.neighbors + _USAGE_PSEUDOCOUNT
    for name, values in accumulators.items():
        increment_per_query = float(np.sum(measured[name] - values)) / step_count / sampler.batch_size
        values += (_ACCUMULATED_EPOCHS * increment_per_query * usage_counts[name]).astype(np.float32)
    return accumulators


def _fit_new_relations(
    config: ConeConfig, weights: Weights, neighbors: NeighborTable | None, triples: Triples
) -> Weights:
    """Trains only the relation parameters on `triples`. Randomly initialized ones would displace their entities."""
    config = replace(
        config,
        learning_rate=0.0,
        network_learning_rate=0.0,
        relation_learning_rate=_NEW_RELATION_LEARNING_RATE_SCALE * config.relation_learning_rate,
    )
    trainer = ConeTrainer(config, build_sampler(config, triples), weights, neighbors)
    return _run_fixed_steps(trainer, _NEW_RELATION_STEP_COUNT)["weights"]


def build_replay_trainer(config: ConeConfig, weights: Weights, old_graph: Graph, graph: Graph) -> ConeTrainer:
    """Returns a trainer on the triples that `graph` adds to `old_graph`, mixed with a sample of the old ones.

    `config` and `weights` are the result of `resize_weights`. This function runs a few steps itself, to fit any new
    relations and to estimate the optimizer's state.
    """
    neighbors = rebuild_neighbor_table(config, graph, weights)
    new_relation_triples = graph.train[graph.train[:, 1] >= len(old_graph.relations)]
    if len(new_relation_triples):
        weights = _fit_new_relations(config, weights, neighbors, new_relation_triples)
    config = replace(
        config,
        relation_learning_rate=_DENSE_LEARNING_RATE_SCALE * config.relation_learning_rate,
        network_learning_rate=_DENSE_LEARNING_RATE_SCALE * config.network_learning_rate,
    )
    replay_triples = sample_replay_triples(graph.train, len(old_graph.train), config.entity_count, config.seed)
    sampler = build_sampler(config, replay_triples, known_triples=graph.train)
    accumulators = _estimate_accumulators(config, weights, neighbors, sampler, old_graph.train)
    return ConeTrainer(config, sampler, weights, neighbors, accumulators)


def compute_replay_step_count(steps_per_epoch: int) -> int:
    """Returns the length of a fine-tuning stage, given the steps per epoch of its replay triples."""
    return max(_REPLAY_EPOCHS * steps_per_epoch, _MIN_REPLAY_STEP_COUNT)


def fine_tune_weights(
    config: ConeConfig, weights: Weights, old_graph: Graph, graph: Graph, context: FitContext
) -> tuple[Weights, FitReport]:
    """Runs the `update` stage on the result of `resize_weights`. A disabled encoder is not trained."""
    if config.encoder and is_encoder_disabled(weights):
        trainer = build_replay_trainer(config.remove_encoder(), remove_encoder_weights(weights), old_graph, graph)
    else:
        trainer = build_replay_trainer(config, weights, old_graph, graph)
    validation_set = ValidationSet(graph)
    step_count = compute_replay_step_count(trainer.steps_per_epoch)
    spec = build_stage_spec("update", trainer, validation_set, step_count, stops_early=False)
    result = run_stage(spec, trainer, Validator(validation_set, trainer.bind_scorer), context)
    updated = {key: weights[key] | arrays for key, arrays in result.weights["weights"].items()}
    return weights | updated, build_fit_report([result])
