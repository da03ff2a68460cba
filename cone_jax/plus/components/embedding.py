"""The components `rotate` and `complex`: CoNE's decoders, each trained alone."""

from dataclasses import replace
from math import log
from operator import itemgetter
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cone_jax.config import ConeConfig, build_config, compute_default_epochs
from cone_jax.memory_usage import estimate_model_bytes, estimate_training_bytes
from cone_jax.network import ConeScorer
from cone_jax.plus.components.base import (
    CandidateBlocks,
    Component,
    FeatureSpec,
    MemoryEstimate,
    QueryFeatures,
    TrainingInputs,
    TrainingJob,
)
from cone_jax.plus.components.query_embedding import QueryEmbedding
from cone_jax.plus.config import LARGE_ENTITY_COUNT, SMALL_TRIPLE_COUNT, GraphSize, PlusConfig
from cone_jax.plus.features.graph_features import GraphFeatures
from kg_core.config import Overrides
from kg_core.data.graph import Graph
from kg_core.runtime.devices import WeightPath
from kg_core.scoring.scorer import Weights
from kg_core.training.stage import StageCost

_FORWARDED_FLAGS = ("seed", "dim", "epochs", "batch_size", "negatives")
# The default length is capped at the larger of these two.
_MAX_STEP_COUNT = 6000
_MAX_EPOCH_COUNT = 3
_IMPUTATION_NEIGHBOR_COUNT = 4
_IMPUTATION_EDGE_COUNT = 4 * _IMPUTATION_NEIGHBOR_COUNT


@jax.jit
def _compute_candidate_offsets(vectors: Float[Array, "... dim"], biases: Float[Array, "..."]) -> Float[Array, "... 1"]:
    """Returns the terms of a squared-distance score that depend only on the candidate."""
    return (biases - jnp.sum(vectors**2, axis=-1))[..., None]


def impute_isolated_entities(params: Weights, features: GraphFeatures) -> Weights:
    """Gives each entity without training triples the mean rows of its first text neighbors that have some."""
    adjacency = jax.device_get(features.adjacency)
    has_triples = np.asarray(features.relation_counts).max(axis=1) > 0
    isolated_ids = np.flatnonzero(~has_triples)
    columns = np.arange(_IMPUTATION_EDGE_COUNT)
    neighbor_ids = adjacency.targets.take(adjacency.offsets[isolated_ids, None] + columns, mode="clip")
    is_selected = (columns < adjacency.cumulative_counts[isolated_ids, -1:]) & has_triples[neighbor_ids]
    is_selected &= is_selected.cumsum(axis=1) <= _IMPUTATION_NEIGHBOR_COUNT
    is_imputed = is_selected.any(axis=1)
    neighbor_ids = neighbor_ids[is_imputed]
    is_selected = is_selected[is_imputed]
    neighbor_counts = is_selected.sum(axis=1)
    tables = jax.tree.map(np.array, params["tables"])
    for table in tables.values():
        table[isolated_ids[is_imputed]] = sum(
            (table[neighbor_ids[:, column]].T * is_selected[:, column] / neighbor_counts).T for column in columns
        )
    return params | {"tables": tables}


class EmbeddingComponent(Component):
    """The CoNE decoder that has the component's name. Its score must be an inner product or a squared distance."""

    initial_weight: ClassVar[float]
    is_fine_tuned_after_minor_change = True

    @property
    def _decoder_config(self) -> ConeConfig:
        return next(decoder for decoder in self.config.decoders if decoder.decoder == self.name)

    @property
    def feature_specs(self) -> tuple[FeatureSpec, ...]:
        return (FeatureSpec("score", self.initial_weight, is_nonnegative=True),)

    @property
    def entity_table_paths(self) -> tuple[WeightPath, ...]:
        return tuple((self.name, *path) for path in ConeScorer(self._decoder_config).entity_table_paths)

    def _build_decoder_config(self, overrides: Overrides, size: GraphSize) -> ConeConfig:
        default_dim = 200 if size.entity_count <= LARGE_ENTITY_COUNT else 100
        forwarded = {flag: overrides[flag] for flag in _FORWARDED_FLAGS if flag in overrides}
        return build_config(self.name, {"dim": default_dim} | forwarded, *size)

    def resolve_config(self, overrides: Overrides, size: GraphSize) -> PlusConfig:
        return replace(self.config, decoders=(*self.config.decoders, self._build_decoder_config(overrides, size)))

    def estimate_memory(self, size: GraphSize) -> MemoryEstimate:
        decoder = self._decoder_config
        return MemoryEstimate(estimate_model_bytes(decoder), estimate_training_bytes(decoder, size.triple_count))

    def build_training_job(self, inputs: TrainingInputs) -> TrainingJob:
        from cone_jax.fine_tuning import build_replay_trainer, compute_replay_step_count
        from cone_jax.trainer import build_decoder_trainer

        decoder = self._decoder_config
        if inputs.old_graph is None:
            trainer = build_decoder_trainer(decoder, inputs.graph.train)
            steps_per_epoch = trainer.sampler.steps_per_epoch
            max_step_count = max(_MAX_STEP_COUNT, _MAX_EPOCH_COUNT * steps_per_epoch)
            step_count = min(compute_default_epochs(decoder, steps_per_epoch) * steps_per_epoch, max_step_count)
        else:
            trainer = build_replay_trainer(decoder, inputs.weights[self.name], inputs.old_graph, inputs.graph)
            step_count = compute_replay_step_count(trainer.sampler.steps_per_epoch)
        return TrainingJob(trainer, step_count, trainer.scores_per_step, trainer.bind_scorer, itemgetter("weights"))

    def finalize_weights(self, params: Weights, features: GraphFeatures) -> Weights:
        return {self.name: impute_isolated_entities(params, features)}

    def resize_params(self, params: Weights, old_graph: Graph, graph: Graph) -> tuple[PlusConfig, Weights]:
        from cone_jax.resizing import resize_weights

        resized_decoder, params = resize_weights(self._decoder_config, params, old_graph, graph)
        decoders = (resized_decoder if decoder.decoder == self.name else decoder for decoder in self.config.decoders)
        return replace(self.config, decoders=tuple(decoders)), params

    def precompute_tables(self, weights: Weights, features: GraphFeatures) -> Weights:
        if not self._decoder_config.squared:
            return {}
        tables = weights[self.name]["tables"]
        return {"offsets": _compute_candidate_offsets(tables["entity"], tables["bias"])}

    def encode_queries(self, weights: Weights, features: GraphFeatures, queries: Array) -> QueryFeatures:
        encoded = ConeScorer(self._decoder_config).encode_queries(weights[self.name], queries)
        vectors = encoded.embeddings.vectors
        if self._decoder_config.squared:  # -‖q - c‖² is 2 q·c - ‖c‖², plus a term that all candidates share.
            vectors = jnp.column_stack([2 * vectors, jnp.ones(len(queries))])
        return QueryFeatures({"score": QueryEmbedding.from_vectors(vectors)._replace(self_biases=encoded.self_biases)})

    def encode_candidates(self, weights: Weights, features: GraphFeatures, ids: Array) -> CandidateBlocks:
        tables = weights[self.name]["tables"]
        vectors = tables["entity"][ids]
        if not self._decoder_config.squared:
            return {"score": [vectors]}
        if precomputed := self.get_precomputed_tables(weights):
            return {"score": [vectors, precomputed["offsets"][ids]]}
        return {"score": [vectors, _compute_candidate_offsets(vectors, tables["bias"][ids])]}

    def get_embeddings(self, weights: Weights, of_relations: bool) -> Any:
        return ConeScorer(self._decoder_config).get_embeddings(weights[self.name], of_relations)[self.name]


class RotateComponent(EmbeddingComponent):
    initial_weight = 0.6
    pruning_priority = 20

    @property
    def time_limit_priority(self) -> int:
        return 50

    def estimate_cost(self, entity_count: int) -> StageCost:
        return StageCost(entity_count, training_compile_units=1.0, scoring_compile_units=1.3)


class ComplexComponent(EmbeddingComponent):
    initial_weight = 0.4
    pruning_priority = 10

    @property
    def time_limit_priority(self) -> int:
        return 10

    def estimate_cost(self, entity_count: int) -> StageCost:
        return StageCost(entity_count, training_compile_units=1.3, scoring_compile_units=0.7)

    def _build_decoder_config(self, overrides: Overrides, size: GraphSize) -> ConeConfig:
        decoder = super()._build_decoder_config(overrides, size)
        # With unfiltered negatives that are scaled up to all entities, the softmax estimates an answer's probability.
        return replace(
            decoder,
            filter_negatives=False,
            log_negative_weight=max(log(size.entity_count / decoder.negatives), 0.0),
            regularization=0.04,
            learning_rate=0.2,
            relation_learning_rate=0.03,
            init_scale=0.1,
        )

    def resolve_config(self, overrides: Overrides, size: GraphSize) -> PlusConfig:
        """On a large or sparse graph, ComplEx would take longest and add least to another decoder."""
        is_sparse = not size.is_dense and size.triple_count >= SMALL_TRIPLE_COUNT
        if self.config.decoders and (size.entity_count > LARGE_ENTITY_COUNT or is_sparse):
            return self.config.select_components(set(self.config.components) - {self.name})
        return super().resolve_config(overrides, size)
