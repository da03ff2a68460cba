"""Features without parameters: a candidate's degree, its count as an answer, and whether it is the anchor."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from cone_jax.plus.components.base import CandidateBlocks, Component, FeatureSpec, QueryFeatures
from cone_jax.plus.components.query_embedding import QueryEmbedding
from cone_jax.plus.features.graph_features import COUNT_TERM_COUNT, GraphFeatures, compute_degree_terms
from kg_core.scoring.scorer import Weights

_COUNT_FEATURES = ("answered_once", "answered_twice", "log_answer_count")
"""In the order of `compute_count_terms`."""
_DEGREE_FEATURES = ("log_degree", "is_isolated")
"""In the order of `compute_degree_terms`."""


@jax.jit
def _compute_degree_columns(relation_counts: Array) -> dict[str, Array]:
    terms = compute_degree_terms(relation_counts)
    return {name: term[..., None] for name, term in zip(_DEGREE_FEATURES, terms, strict=True)}


class PriorsComponent(Component):
    @property
    def feature_specs(self) -> tuple[FeatureSpec, ...]:
        return tuple(FeatureSpec(name) for name in (*_COUNT_FEATURES, *_DEGREE_FEATURES, "is_anchor"))

    def precompute_tables(self, weights: Weights, features: GraphFeatures) -> Weights:
        return _compute_degree_columns(features.relation_counts)

    def encode_queries(self, weights: Weights, features: GraphFeatures, queries: Array) -> QueryFeatures:
        ones = jnp.ones((len(queries), 1))
        zero_embedding = QueryEmbedding.from_vectors(ones[:, :0])
        dense = {
            name: zero_embedding._replace(count_weights=ones * one_hot)
            for name, one_hot in zip(_COUNT_FEATURES, jnp.eye(COUNT_TERM_COUNT), strict=True)
        }
        dense |= dict.fromkeys(_DEGREE_FEATURES, QueryEmbedding.from_vectors(ones))
        dense["is_anchor"] = zero_embedding._replace(self_biases=ones[:, 0])
        return QueryFeatures(dense)

    def encode_candidates(self, weights: Weights, features: GraphFeatures, ids: Array) -> CandidateBlocks:
        if tables := self.get_precomputed_tables(weights):
            return {name: [table[ids]] for name, table in tables.items()}
        return {name: [column] for name, column in _compute_degree_columns(features.relation_counts[ids]).items()}
