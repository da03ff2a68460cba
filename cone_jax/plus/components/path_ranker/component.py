"""The path ranker as a member of the ensemble."""

from collections.abc import Mapping
from dataclasses import replace
from math import ceil, log2

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cone_jax.plus.components.base import (
    Component,
    FeatureSpec,
    QueryFeatures,
    SparseFeatures,
    TrainingInputs,
    TrainingJob,
)
from cone_jax.plus.components.path_ranker.attribution import WeightedPaths, attribute_score
from cone_jax.plus.components.path_ranker.beam_search import Beam, find_paths
from cone_jax.plus.components.path_ranker.network import (
    RELATION_TABLE_PATHS,
    PathBatch,
    RelationPathParams,
    build_path_batch,
    compute_path_scores,
    compute_path_weights,
    compute_relation_params,
    compute_rule_logits,
    get_length_indices,
    sum_path_weights,
)
from cone_jax.plus.config import DENSE_TRIPLES_PER_ENTITY, GraphSize, PlusConfig
from cone_jax.plus.features.adjacency import Adjacency
from cone_jax.plus.features.graph_features import GraphFeatures
from kg_core.data.arrays import Ids
from kg_core.data.graph import get_directed_relations
from kg_core.scoring.scorer import Weights
from kg_core.tasks.explanation import PathAttribution
from kg_core.training.stage import StageCost

# The fewer edges an entity has, the longer its paths can be before there are too many.
_DENSE_BEAM_WIDTHS = (256, 768, 256)
_SPARSE_BEAM_WIDTHS = (256, 512, 512, 256)
_FEW_EDGES_BEAM_WIDTHS = (128, 256, 512, 512, 256)
_RULE_BUCKETS_PER_TRIPLE = 8
_MIN_RULE_BUCKET_COUNT = 1 << 12
_MAX_RULE_BUCKET_COUNT = 1 << 19
_INITIAL_WEIGHT = 0.8
_MAX_STEP_COUNT = 2400
_SCORES_PER_PATH = 80


def _round_up_to_power_of_two(value: float) -> int:
    return 2 ** ceil(log2(max(value, 1)))


class PathRankerComponent(Component):
    """Also a `PathExplainer`."""

    pruning_priority = 40
    relation_table_paths = RELATION_TABLE_PATHS
    max_queries_per_pass = 32

    @property
    def _path_feature_names(self) -> list[str]:
        """In the order of the last axis of `compute_path_scores`."""
        lengths = range(1, len(self.config.beam_widths) + 1)
        return [f"{sign}_paths_{length}" for length in lengths for sign in ("positive", "negative")]

    @property
    def feature_specs(self) -> tuple[FeatureSpec, ...]:
        """The path features have nonnegative weights, so a path's positive weight never lowers a score."""
        return (
            FeatureSpec("has_direct_edge"),
            FeatureSpec("direct_edge_bias", _INITIAL_WEIGHT),
            *(FeatureSpec(name, _INITIAL_WEIGHT, is_nonnegative=True) for name in self._path_feature_names),
        )

    @property
    def time_limit_priority(self) -> int:
        return 30

    def adapt_config(self, size: GraphSize, features: GraphFeatures) -> PlusConfig:
        edge_counts = np.asarray(features.adjacency.cumulative_counts)[:, -1]
        edge_count = int(edge_counts.sum())
        max_widths: tuple[int, ...] = _DENSE_BEAM_WIDTHS if size.is_dense else _SPARSE_BEAM_WIDTHS
        if edge_count < 2 * DENSE_TRIPLES_PER_ENTITY * size.entity_count:
            max_widths = _FEW_EDGES_BEAM_WIDTHS
        beam_widths = tuple(
            min(max_width, _round_up_to_power_of_two(min(int(edge_counts.max()) ** length, edge_count)))
            for length, max_width in enumerate(max_widths, 1)
        )
        bucket_count = _round_up_to_power_of_two(_RULE_BUCKETS_PER_TRIPLE * size.triple_count)
        bucket_count = min(max(bucket_count, _MIN_RULE_BUCKET_COUNT), _MAX_RULE_BUCKET_COUNT)
        return replace(self.config, beam_widths=beam_widths, rule_bucket_count=bucket_count)

    def estimate_cost(self, entity_count: int) -> StageCost:
        scores_per_query = entity_count + _SCORES_PER_PATH * sum(self.config.beam_widths)
        return StageCost(scores_per_query, training_weight=1.5, training_compile_units=3.3, scoring_compile_units=4.7)

    def build_training_job(self, inputs: TrainingInputs) -> TrainingJob:
        from cone_jax.plus.components.masked_trainer import FrozenInputs, compute_step_count
        from cone_jax.plus.components.path_ranker.trainer import DUAL_ENCODER_KEYS, build_path_ranker_trainer

        dual_encoder_weights = {key: inputs.weights[key] for key in DUAL_ENCODER_KEYS if key in inputs.weights}
        frozen = FrozenInputs(inputs.features, inputs.bloom_filter, dual_encoder_weights)
        trainer = build_path_ranker_trainer(self.config, inputs.graph, frozen, inputs.weights.get(self.name))
        step_count = compute_step_count(inputs, trainer.sampler.steps_per_epoch, _MAX_STEP_COUNT)
        return TrainingJob(trainer, step_count, trainer.sampler.batch_size * sum(self.config.beam_widths))

    def _find_weighted_paths(
        self, weights: Weights, adjacency: Adjacency, queries: Array
    ) -> tuple[list[Beam], PathBatch, RelationPathParams, Array]:
        """Finds the queries' paths. The last result is their `compute_path_weights`."""
        params = weights[self.name]
        relations = get_directed_relations(queries)
        relation_params = compute_relation_params(self.config, params["dense_params"], relations)
        beams = find_paths(adjacency, queries[:, 0], self.config.beam_widths)
        paths = build_path_batch(self.config, adjacency, relations, beams)
        rule_logits = compute_rule_logits(params["rules"], paths)
        return beams, paths, relation_params, compute_path_weights(relation_params, paths, rule_logits)

    def encode_queries(self, weights: Weights, features: GraphFeatures, queries: Array) -> QueryFeatures:
        _, paths, relation_params, path_weights = self._find_weighted_paths(weights, features.adjacency, queries)
        path_scores = compute_path_scores(relation_params, sum_path_weights(self.config, paths, path_weights))
        values = {name: path_scores[..., index] for index, name in enumerate(self._path_feature_names)}
        values["has_direct_edge"] = paths.has_direct_edge.astype(jnp.float32)
        values["direct_edge_bias"] = paths.has_direct_edge * relation_params.direct_edge_bias[:, None]
        return QueryFeatures(sparse=SparseFeatures(paths.endpoints, values))

    def compute_weighted_paths(
        self, weights: Weights, features: GraphFeatures, queries: Array, feature_weights: Mapping[str, Array]
    ) -> WeightedPaths:
        beams, paths, relation_params, path_weights = self._find_weighted_paths(weights, features.adjacency, queries)
        edge_indices = [
            jnp.pad(jnp.dstack(beam.edge_indices), ((0, 0), (0, 0), (0, len(beams) - length)))
            for length, beam in enumerate(beams, 1)
        ]
        path_feature_weights = jnp.column_stack([feature_weights[name] for name in self._path_feature_names])
        weighted_bias = feature_weights["direct_edge_bias"] * relation_params.direct_edge_bias
        return WeightedPaths(
            endpoints=jnp.where(paths.is_valid, paths.endpoints, -1),
            edge_indices=jnp.hstack(edge_indices),
            path_weights=path_weights,
            output_scale=relation_params.output_scale * path_feature_weights.reshape(len(queries), -1, 2),
            direct_edge_score=feature_weights["has_direct_edge"] + weighted_bias,
        )

    def attribute_answer(
        self, paths: WeightedPaths, adjacency: Adjacency, query: Ids, answer: int
    ) -> list[PathAttribution]:
        return attribute_score(paths, get_length_indices(self.config), adjacency, query, answer)
