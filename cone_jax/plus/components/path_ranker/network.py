"""The path ranker's score: each path has a positive and a negative weight for its endpoint, set by its rule.

A rule is a query's directed relation and a path's sequence of edge types. Rules are hashed into one table, of which
training updates only the rows that a batch reads. Each last axis of size 2 is (positive, negative).
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from numpy.typing import NDArray

from cone_jax.plus.components.path_ranker.beam_search import Beam
from cone_jax.plus.config import PlusConfig
from cone_jax.plus.features.adjacency import EDGE_FEATURE_COUNT, FIRST_RELATION_EDGE_TYPE, Adjacency
from kg_core.runtime.devices import WeightPath
from kg_core.runtime.hashing import hash_integers
from kg_core.scoring.scorer import Weights

PATH_FEATURE_COUNT = 2 + 2 * EDGE_FEATURE_COUNT
"""A constant, the intermediate entities' log degree, the earlier edges' summed features, and the last edge's."""
RELATION_TABLE_PATHS: tuple[WeightPath, ...] = (
    ("dense_params", "output_scale_by_relation"),
    ("dense_params", "feature_weights_by_relation"),
    ("dense_params", "direct_edge_bias_by_relation"),
)

_EDGE_FEATURE_SCALES = (2, 0.3, 0.3, 0.4, 0.7)
_INITIAL_LOGIT = -2.0
_MAX_LOGIT = 30.0


class PathBatch(NamedTuple):
    """The beams of all lengths, concatenated along the path axis."""

    endpoints: Int[Array, "batch paths"]
    is_valid: Bool[Array, "batch paths"]
    segment_ids: Int[Array, "batch paths"]
    """The index of the path that represents all of the query's valid paths with the same endpoint."""
    has_direct_edge: Bool[Array, "batch paths"]
    """At each representative, whether a training triple connects the anchor to the endpoint."""
    rule_ids: list[Int[Array, "batch width 2"]]
    """For each length, the table rows of the exact rule and of a coarser one."""
    features: list[Float[Array, "batch width features"]]

    @property
    def is_representative(self) -> Bool[Array, "batch paths"]:
        return self.is_valid & (self.segment_ids == jnp.arange(self.endpoints.shape[1]))


def _compute_rule_ids(config: PlusConfig, adjacency: Adjacency, directed_relations: Array, beam: Beam) -> Array:
    """The coarse rule has only the last edge type, the length, and which edges reverse the previous edge's type."""
    edge_types = [adjacency.edge_types[indices] for indices in beam.edge_indices]
    length = len(edge_types)
    reversal_bits = sum(
        ((edge_types[index] == edge_types[index + 1] ^ 1) << index for index in range(length - 1)),
        jnp.full_like(edge_types[0], 1 << length),
    )
    exact_hashes = hash_integers(directed_relations[:, None], *edge_types)
    coarse_hashes = hash_integers(directed_relations[:, None], edge_types[-1], reversal_bits, -jnp.ones((), int))
    return (jnp.stack([exact_hashes, coarse_hashes], axis=-1) % config.rule_bucket_count).astype(jnp.int32)


def _compute_path_features(adjacency: Adjacency, beam: Beam) -> Float[Array, "batch width features"]:
    scales = jnp.array(_EDGE_FEATURE_SCALES)
    edge_features = [adjacency.edge_features[indices].astype(jnp.float32) * scales for indices in beam.edge_indices]
    intermediate_log_degree = sum(
        (jnp.log(adjacency.cumulative_counts[ids, -1] + 1.0) / 3 - 1 for ids in beam.targets[:-1]),
        jnp.zeros(beam.costs.shape),
    )
    earlier_features = sum(edge_features[:-1], jnp.zeros_like(edge_features[0]))
    return jnp.dstack([jnp.ones(beam.costs.shape), intermediate_log_degree, earlier_features, edge_features[-1]])


def _compute_segment_ids(endpoints: Array, is_valid: Array, entity_count: int) -> Int[Array, "batch paths"]:
    """Groups paths by endpoint with one reused buffer and no sort. Stale entries of the buffer are never read."""
    path_indices = jnp.arange(endpoints.shape[1])

    def group_row(buffer: Array, row_endpoints: Array) -> tuple[Array, Array]:
        buffer = buffer.at[row_endpoints].set(path_indices, mode="promise_in_bounds")
        return buffer, buffer[row_endpoints]

    buffer = jnp.zeros(entity_count + 1, jnp.int32)
    return jax.lax.scan(group_row, buffer, jnp.where(is_valid, endpoints, entity_count))[1]


def build_path_batch(
    config: PlusConfig, adjacency: Adjacency, directed_relations: Array, beams: list[Beam]
) -> PathBatch:
    """Concatenates the beams of `find_paths`, groups their paths by endpoint, and computes their rules and features."""
    endpoints = jnp.hstack([beam.targets[-1] for beam in beams])
    is_valid = jnp.hstack([beam.is_valid for beam in beams])
    segment_ids = _compute_segment_ids(endpoints, is_valid, len(adjacency.offsets))
    is_triple = beams[0].is_valid & (adjacency.edge_types[beams[0].edge_indices[0]] >= FIRST_RELATION_EDGE_TYPE)
    rows = jnp.arange(len(endpoints))[:, None]
    triple_counts = jnp.zeros(endpoints.shape).at[rows, segment_ids[:, : is_triple.shape[1]]].add(is_triple)
    rule_ids = [_compute_rule_ids(config, adjacency, directed_relations, beam) for beam in beams]
    features = [_compute_path_features(adjacency, beam) for beam in beams]
    return PathBatch(endpoints, is_valid, segment_ids, triple_counts > 0, rule_ids, features)


class RelationPathParams(NamedTuple):
    """The parameters of each query's directed relation, which apply to paths of any rule."""

    feature_weights: Float[Array, "batch lengths features 2"]
    output_scale: Float[Array, "batch lengths 2"]
    """Multiplies the log of the summed path weights. It has the sign of its column."""
    direct_edge_bias: Float[Array, " batch"]


class PathRanker(nn.Module):
    """Each parameter is a global value plus an offset per directed relation."""

    config: PlusConfig

    @nn.compact
    def __call__(self, directed_relations: Array) -> RelationPathParams:
        def get_param(name: str, *shape: int) -> Array:
            offsets = self.param(f"{name}_by_relation", nn.initializers.zeros, (2 * self.config.relation_count, *shape))
            return offsets[directed_relations] + self.param(name, nn.initializers.zeros, shape)

        length_count = len(self.config.beam_widths)
        return RelationPathParams(
            feature_weights=get_param("feature_weights", length_count, PATH_FEATURE_COUNT, 2),
            output_scale=jnp.exp(get_param("output_scale", length_count, 2) / 2) * jnp.array([1, -1]),
            direct_edge_bias=2 * get_param("direct_edge_bias"),
        )


def compute_relation_params(config: PlusConfig, dense_params: Weights, directed_relations: Array) -> RelationPathParams:
    """Applies `PathRanker` to each query's directed relation."""
    relation_params: Any = PathRanker(config).apply({"params": dense_params}, directed_relations)
    return relation_params


def compute_rule_logits(
    rule_table: Float[Array, "rules 2*features"], paths: PathBatch
) -> Float[Array, "batch paths 2"]:
    """Returns the term of each path's logits that depends on its rules."""
    logits = []
    for rule_ids, features in zip(paths.rule_ids, paths.features, strict=True):
        # A gather followed by an unrolled sum is four times as fast as a reduction over so short an axis.
        rows = jax.lax.optimization_barrier(rule_table.at[rule_ids].get(mode="promise_in_bounds"))
        terms = [
            (rows[..., 0, column] + rows[..., 1, column]) * features[..., column % PATH_FEATURE_COUNT]
            for column in range(2 * PATH_FEATURE_COUNT)
        ]
        logits.append(jnp.dstack([sum(terms[:PATH_FEATURE_COUNT]), sum(terms[PATH_FEATURE_COUNT:])]))
    return jnp.hstack(logits)


def compute_path_weights(
    relation_params: RelationPathParams, paths: PathBatch, rule_logits: Array
) -> Float[Array, "batch paths 2"]:
    """Returns each path's two nonnegative weights. Each edge after the first subtracts 1 from the logits."""
    relation_logits = [
        features @ relation_params.feature_weights[:, length_index] - length_index
        for length_index, features in enumerate(paths.features)
    ]
    logits = rule_logits + jnp.hstack(relation_logits) + _INITIAL_LOGIT
    return jnp.exp(jnp.minimum(logits, _MAX_LOGIT)) * paths.is_valid[..., None]


def get_length_indices(config: PlusConfig) -> NDArray[np.intp]:
    """Returns the length minus 1 of the path at each index of a `PathBatch`."""
    return np.repeat(np.arange(len(config.beam_widths)), config.beam_widths)


def sum_path_weights(
    config: PlusConfig, paths: PathBatch, path_weights: Array
) -> Float[Array, "batch paths lengths 2"]:
    """Returns at each representative the summed weights of its endpoint's paths of each length, and elsewhere 0."""
    batch_size, path_count = paths.endpoints.shape
    length_count = len(config.beam_widths)
    segments = jnp.arange(batch_size)[:, None] * path_count + paths.segment_ids
    cells = segments * length_count + get_length_indices(config)
    sums = jnp.zeros((batch_size * path_count * length_count, 2)).at[cells].add(path_weights, mode="promise_in_bounds")
    return sums.reshape(batch_size, path_count, length_count, 2)


def compute_path_scores(
    relation_params: RelationPathParams, summed_weights: Float[Array, "batch paths lengths 2"]
) -> Float[Array, "batch paths 2*lengths"]:
    """Returns the positive and the negative score of each length, which grow with the log of the summed weights."""
    return (jnp.log(1 + summed_weights) * relation_params.output_scale[:, None]).reshape(*summed_weights.shape[:2], -1)
