"""The dual encoder as a member of the ensemble."""

from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Array

from cone_jax.memory_usage import estimate_score_bytes
from cone_jax.plus.components.base import (
    CandidateBlocks,
    Component,
    FeatureSpec,
    MemoryEstimate,
    QueryFeatures,
    TrainingInputs,
    TrainingJob,
)
from cone_jax.plus.components.dual_encoder.network import (
    RELATION_TABLE_PATHS,
    apply_dual_encoder,
    build_query_inputs,
    compute_candidate_embeddings,
)
from cone_jax.plus.components.query_embedding import QueryEmbedding
from cone_jax.plus.config import SMALL_ENTITY_COUNT, GraphSize, PlusConfig, build_static_config
from cone_jax.plus.features.graph_features import GraphFeatures
from kg_core.runtime.devices import WeightPath
from kg_core.scoring.scorer import BoundScorer, Weights
from kg_core.training.stage import StageCost

_LARGE_HIDDEN_DIM = 512
_DEFAULT_EPOCH_COUNT = 4
_MAX_STEP_COUNT = 1600


class DualEncoderComponent(Component):
    """The model stores the output of the candidate tower, so that scoring runs only the query tower."""

    pruning_priority = 30
    relation_table_paths = RELATION_TABLE_PATHS

    @property
    def feature_specs(self) -> tuple[FeatureSpec, ...]:
        return FeatureSpec("score", initial_weight=0.3, is_nonnegative=True), FeatureSpec("text_similarity")

    @property
    def time_limit_priority(self) -> int:
        """Above the path ranker's only with a sentence encoder, without which this component gains less."""
        return 20 if self.config.text_encoder == "none" else 40

    @property
    def weight_keys(self) -> tuple[str, ...]:
        return self.name, "candidate_embeddings"

    @property
    def entity_table_paths(self) -> tuple[WeightPath, ...]:
        return (("candidate_embeddings",),)

    def adapt_config(self, size: GraphSize, features: GraphFeatures) -> PlusConfig:
        max_edge_count = int(np.asarray(features.adjacency.cumulative_counts)[:, -1].max())
        config = replace(self.config, neighbors=min(self.config.neighbors, max_edge_count))
        if config.text_encoder != "none" and size.entity_count > SMALL_ENTITY_COUNT:
            return replace(config, hidden_dim=_LARGE_HIDDEN_DIM)
        return config

    def estimate_memory(self, size: GraphSize) -> MemoryEstimate:
        config = self.config
        score_bytes = estimate_score_bytes(config.batch_size, config.negatives, size.entity_count, size.triple_count)
        return MemoryEstimate(training_bytes=score_bytes)

    def estimate_cost(self, entity_count: int) -> StageCost:
        return StageCost(entity_count, training_weight=2.0, training_compile_units=4.0, scoring_compile_units=2.0)

    def build_training_job(self, inputs: TrainingInputs) -> TrainingJob:
        from cone_jax.plus.components.dual_encoder.trainer import build_dual_encoder_trainer
        from cone_jax.plus.components.masked_trainer import FrozenInputs, TrainState, compute_step_count

        frozen = FrozenInputs(inputs.features, inputs.bloom_filter, {})
        trainer = build_dual_encoder_trainer(self.config, inputs.graph, frozen, inputs.weights.get(self.name))

        def bind_scorer(state: TrainState) -> BoundScorer:
            return inputs.bind_scorer(self.finalize_weights(state.params, trainer.frozen_inputs.features))

        step_count = compute_step_count(inputs, _DEFAULT_EPOCH_COUNT * trainer.sampler.steps_per_epoch, _MAX_STEP_COUNT)
        return TrainingJob(trainer, step_count, 4 * trainer.sampler.batch_size * self.config.hidden_dim, bind_scorer)

    def finalize_weights(self, params: Weights, features: GraphFeatures) -> Weights:
        embeddings = compute_candidate_embeddings(build_static_config(self.config), params, features)
        return {self.name: params, "candidate_embeddings": embeddings}

    def encode_queries(self, weights: Weights, features: GraphFeatures, queries: Array) -> QueryFeatures:
        inputs = build_query_inputs(self.config, features, queries)
        embedding = apply_dual_encoder(self.config, weights[self.name], inputs, None)[0]
        return QueryFeatures({"score": embedding, "text_similarity": QueryEmbedding.from_vectors(inputs.anchors.text)})

    def encode_candidates(self, weights: Weights, features: GraphFeatures, ids: Array) -> CandidateBlocks:
        return {"score": [weights["candidate_embeddings"][ids]], "text_similarity": [features.text[ids]]}

    def get_embeddings(self, weights: Weights, of_relations: bool) -> Any:
        if of_relations:
            return weights[self.name]["shift_by_relation"].reshape(self.config.relation_count, -1)
        return weights["candidate_embeddings"]
