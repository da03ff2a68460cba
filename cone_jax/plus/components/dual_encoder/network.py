"""The dual encoder's two towers. They read text, neighbors and relation counts, and have no weights per entity."""

from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cone_jax.encoders import compute_masked_softmax, normalize_l2
from cone_jax.plus.components.query_embedding import QueryEmbedding
from cone_jax.plus.config import PlusConfig
from cone_jax.plus.features.adjacency import EDGE_FEATURE_COUNT, FIRST_RELATION_EDGE_TYPE, TEXT_SIMILARITY
from cone_jax.plus.features.batches import MaskedBatch, compute_edge_mask
from cone_jax.plus.features.graph_features import GraphFeatures, compute_count_terms
from kg_core.data.graph import get_directed_relations
from kg_core.runtime.devices import WeightPath
from kg_core.runtime.hashing import apply_hash_dropout
from kg_core.scoring.scorer import Weights

LAYER_NAMES = ("anchor_kinds", "query_hidden", "query", "candidate_kinds", "candidate_hidden", "candidate")
"""The dense layers. Flax derives their initial values from these names, so a rename changes the result for a seed."""
RELATION_TABLE_PATHS: tuple[WeightPath, ...] = (
    ("edge_type_embeddings",),
    ("attention_queries_by_relation",),
    ("abstain_by_relation",),
    ("gates_by_relation",),
    ("scale_by_relation",),
    ("shift_by_relation",),
    ("score_params_by_relation",),
    ("profile_by_relation",),
)

_HEAD_COUNT = 4
_PROFILE_DIM = 48
_COUNT_EMBEDDING_DIM = 96
_EDGE_TYPE_DIM = 24
_INITIAL_LOGIT_SCALE = 20.0
_ENTITIES_PER_PASS = 1024


class EntityFeatures(NamedTuple):
    """Some entities' rows of `GraphFeatures`."""

    text: Float[Array, "batch text"]
    neighbor_text: Float[Array, "batch text"]
    relation_counts: Float[Array, "batch buckets"]

    def remove_triples(
        self, masked_counts: Float[Array, "batch buckets"], other_text: Float[Array, "batch text"]
    ) -> "EntityFeatures":
        """Removes triples that connect each entity to one other entity, whose text vector is `other_text`."""
        remaining_counts = self.relation_counts - masked_counts
        neighbor_text = self.neighbor_text - masked_counts.sum(axis=1, keepdims=True) * other_text
        return EntityFeatures(self.text, neighbor_text * remaining_counts.any(1, keepdims=True), remaining_counts)


class NeighborBatch(NamedTuple):
    """The lowest-cost edges of each anchor."""

    text: Float[Array, "batch edges text"]
    edge_types: Int[Array, "batch edges"]
    edge_features: Float[Array, "batch edges features"]
    is_valid: Bool[Array, "batch edges"]


class QueryInputs(NamedTuple):
    anchors: EntityFeatures
    directed_relations: Int[Array, " batch"]
    neighbors: NeighborBatch


class DualEncoder(nn.Module):
    """A score is the scaled cosine of two text vectors plus the inner product of two unnormalized profile vectors."""

    config: PlusConfig

    def _embed_relations(self, name: str, directed_relations: Array, dim: int, init_scale: float = 0.0) -> Array:
        shape = (2 * self.config.relation_count, dim)
        return self.param(name, nn.initializers.normal(init_scale), shape)[directed_relations]

    def _embed_entities(self, layer_name: str, entities: EntityFeatures) -> tuple[Array, Array, Array]:
        """Returns the inputs from the relation counts, from the text and from the neighbors' text."""
        has_relation, _, log_counts = compute_count_terms(entities.relation_counts)
        log_degrees = jnp.log1p(entities.relation_counts.sum(axis=1, keepdims=True))
        layer = nn.Dense(_COUNT_EMBEDDING_DIM, kernel_init=nn.initializers.normal(0.1), name=layer_name)
        count_embeddings = jnp.tanh(layer(jnp.hstack([has_relation, log_counts / 2, log_degrees / 2])))
        scale = entities.text.shape[1] ** 0.5 / 2
        return count_embeddings, scale * entities.text, scale * normalize_l2(entities.neighbor_text)

    def _apply_layer(self, name: str, dim: int, inputs: Array, dropout_seed: Array | None, **options: Any) -> Array:
        return nn.Dense(dim, name=name, **options)(apply_hash_dropout(inputs, self.config.dropout, dropout_seed))

    def _apply_output_layer(
        self, name: str, hidden: Array, residual: Array, dropout_seed: Array | None
    ) -> tuple[Array, Array]:
        """Returns the unit text vectors and the profile vectors."""
        text_dim = residual.shape[1]
        outputs = self._apply_layer(
            name, text_dim + _PROFILE_DIM, jax.nn.relu(hidden), dropout_seed, kernel_init=nn.initializers.normal(0.01)
        )
        return normalize_l2(residual + outputs[:, :text_dim] / 8), outputs[:, text_dim:] / 2

    def _attend_to_neighbors(self, relations: Array, neighbors: NeighborBatch) -> Float[Array, "batch heads text"]:
        edge_types = neighbors.edge_types
        edge_type_count = FIRST_RELATION_EDGE_TYPE + 2 * self.config.relation_count
        table = self.param("edge_type_embeddings", nn.initializers.normal(0.5), (edge_type_count, _EDGE_TYPE_DIM))
        similarities = neighbors.edge_features[..., TEXT_SIMILARITY]
        is_triple = edge_types >= FIRST_RELATION_EDGE_TYPE
        is_query_type = edge_types == FIRST_RELATION_EDGE_TYPE + relations[:, None]
        keys = jnp.dstack([table[edge_types], neighbors.edge_features, 4 * similarities, is_triple, 3 * is_query_type])
        key_dim = _EDGE_TYPE_DIM + EDGE_FEATURE_COUNT + 3
        queries = self._embed_relations("attention_queries_by_relation", relations, _HEAD_COUNT * key_dim, 0.1)
        queries = queries.reshape(-1, _HEAD_COUNT, key_dim)
        queries += self.param("attention_queries", nn.initializers.normal(0.3), (_HEAD_COUNT, key_dim))
        logits = jnp.einsum("bhk,bsk->bhs", queries, keys)
        # An extra logit without a value lets a head attend to no neighbor.
        logits = jnp.dstack([logits, self._embed_relations("abstain_by_relation", relations, _HEAD_COUNT)])
        is_valid = jnp.pad(neighbors.is_valid, ((0, 0), (0, 1)), constant_values=True)[:, None]
        return compute_masked_softmax(logits, is_valid)[..., :-1] @ neighbors.text

    def _encode_queries(self, inputs: QueryInputs, dropout_seed: Array | None) -> QueryEmbedding:
        anchors, relations, neighbors = inputs
        # Attention replaces the anchor's `neighbor_text`.
        layer_inputs = [*self._embed_entities("anchor_kinds", anchors)[:2]]
        residual = anchors.text
        if text_dim := anchors.text.shape[1]:
            head_outputs = self._attend_to_neighbors(relations, neighbors)
            layer_inputs.append(text_dim**0.5 / 2 * head_outputs.reshape(len(relations), -1))
            gates = self._embed_relations("gates_by_relation", relations, _HEAD_COUNT + 1)
            gated_heads = sum((0.3 + gates[:, [1 + head]]) * head_outputs[:, head] for head in range(_HEAD_COUNT))
            residual = (1 + gates[:, :1]) * residual + gated_heads
        hidden_dim = self.config.hidden_dim
        hidden = self._apply_layer("query_hidden", hidden_dim, jnp.hstack(layer_inputs), dropout_seed)
        hidden *= 1 + self._embed_relations("scale_by_relation", relations, hidden_dim)
        hidden += self._embed_relations("shift_by_relation", relations, hidden_dim, 0.3)
        text, profiles = self._apply_output_layer("query", hidden, residual, dropout_seed)
        # The columns are the log of the logit scale, the three count weights and the self bias.
        score_params = self._embed_relations("score_params_by_relation", relations, 5)
        score_params += self.param("score_params", nn.initializers.zeros, (5,))
        profiles += self._embed_relations("profile_by_relation", relations, _PROFILE_DIM, 0.1)
        logit_scales = _INITIAL_LOGIT_SCALE * jnp.exp(score_params[:, :1] / 4)
        return QueryEmbedding(jnp.hstack([logit_scales * text, profiles]), score_params[:, 1:4], 4 * score_params[:, 4])

    def _encode_candidates(self, candidates: EntityFeatures, dropout_seed: Array | None) -> Float[Array, "count dim"]:
        layer_inputs = jnp.hstack(self._embed_entities("candidate_kinds", candidates))
        hidden = self._apply_layer("candidate_hidden", self.config.hidden_dim * 3 // 4, layer_inputs, dropout_seed)
        return jnp.hstack(self._apply_output_layer("candidate", hidden, candidates.text, dropout_seed))

    @nn.compact
    def __call__(
        self, query_inputs: QueryInputs | None, candidate_inputs: EntityFeatures | None, dropout_seed: Array | None
    ) -> tuple[Any, Any]:
        return (
            None if query_inputs is None else self._encode_queries(query_inputs, dropout_seed),
            None if candidate_inputs is None else self._encode_candidates(candidate_inputs, dropout_seed),
        )


def apply_dual_encoder(
    config: PlusConfig,
    params: Weights,
    query_inputs: QueryInputs | None,
    candidate_inputs: EntityFeatures | None,
    dropout_seed: Array | None = None,
) -> Any:
    """Returns the `QueryEmbedding` and the candidates' vectors. Each is None if its input is.

    `dropout_seed` is an integer scalar in training, and None otherwise.
    """
    return DualEncoder(config).apply({"params": params}, query_inputs, candidate_inputs, dropout_seed)


def gather_entity_features(features: GraphFeatures, ids: Int[Array, " batch"]) -> EntityFeatures:
    """Without `features.neighbor_text`, the result is valid only for anchors, for which that field is not used."""
    text = features.text[ids]
    neighbor_text = jnp.zeros_like(text) if features.neighbor_text is None else features.neighbor_text[ids]
    return EntityFeatures(text, neighbor_text, features.relation_counts[ids].astype(jnp.float32))


def build_query_inputs(
    config: PlusConfig, features: GraphFeatures, queries: Int[Array, "batch 3"], batch: MaskedBatch | None = None
) -> QueryInputs:
    """Returns the inputs of the query tower. In training, `batch` determines the masked neighbors."""
    adjacency = features.adjacency
    anchors = queries[:, 0]
    columns = jnp.arange(config.neighbors)
    edge_indices = adjacency.offsets[anchors][:, None] + columns
    targets = adjacency.targets[edge_indices]
    edge_types = adjacency.edge_types[edge_indices]
    is_valid = columns < adjacency.cumulative_counts[anchors, -1:]
    if batch is not None:
        is_valid &= ~compute_edge_mask(batch, targets, edge_types)
    edge_features = adjacency.edge_features[edge_indices].astype(jnp.float32)
    neighbors = NeighborBatch(features.text[targets], edge_types, edge_features, is_valid)
    return QueryInputs(gather_entity_features(features, anchors), get_directed_relations(queries), neighbors)


def build_masked_inputs(
    config: PlusConfig, features: GraphFeatures, batch: MaskedBatch
) -> tuple[QueryInputs, EntityFeatures]:
    """Returns the inputs of the batch's queries and of their answers, each without the masked triples."""
    query_inputs = build_query_inputs(config, features, batch.queries, batch)
    anchors = query_inputs.anchors
    answers = gather_entity_features(features, batch.answers)
    return (
        query_inputs._replace(anchors=anchors.remove_triples(batch.masked_counts[0], answers.text)),
        answers.remove_triples(batch.masked_counts[1], anchors.text),
    )


@partial(jax.jit, static_argnames="static_config")
def compute_candidate_embeddings(
    static_config: PlusConfig, params: Weights, features: GraphFeatures
) -> Float[Array, "entities dim"]:
    """Returns the candidate tower's output for every entity. `features` must have `neighbor_text`."""

    def encode_pass(ids: Array) -> Array:
        return apply_dual_encoder(static_config, params, None, gather_entity_features(features, ids))[1]

    entity_count = len(features.text)
    pass_size = min(entity_count, _ENTITIES_PER_PASS)
    padded_ids = jnp.minimum(jnp.arange(entity_count + -entity_count % pass_size), entity_count - 1)
    return jnp.concatenate(jax.lax.map(encode_pass, padded_ids.reshape(-1, pass_size)))[:entity_count]
