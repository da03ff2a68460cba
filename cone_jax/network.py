"""The encoder, gate and decoder as one Flax module, and the scorer that feeds it rows of the entity tables.

Per-entity weights are stored in tables outside the module, so that a step reads and updates only its batch's rows.
The weights of a model have these keys:

    tables: `entity`, and optionally `bias`. With an encoder, also `neighbor` and `gate`.
    dense_params: The parameters of `ConeNetwork`.
    neighbors: With an encoder, each entity's row indices into `tables["neighbor"]`.
    words: With a word encoder, the hash of the word in each row of `tables["neighbor"]`.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, ClassVar, NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import path_aware_map
from jaxtyping import Array, Float, Int

from cone_jax.config import ConeConfig
from cone_jax.decoders import DECODER_CLASSES, Vectors, get_similarity
from cone_jax.encoders import ENCODER_CLASSES, NeighborEmbeddings
from kg_core.runtime.devices import WeightPath
from kg_core.scoring.scorer import Weights

PADDING_ID = -1
"""Marks an unused entry of `weights["neighbors"]`."""


class EntityEmbeddings(NamedTuple):
    ids: Int[Array, " count"]
    vectors: Float[Array, "count dim"]
    biases: Float[Array, " count"]
    """Added to each score of the entity."""


class EncodedQueries(NamedTuple):
    embeddings: EntityEmbeddings
    """The query vectors, with the ids and biases of the queries' entities."""
    self_biases: Float[Array, " batch"]
    """Added where the candidate is the query's own entity, which a symmetric relation would always rank first."""


class EncoderInputs(NamedTuple):
    """The inputs of the encoder and the gate, besides the anchors' embeddings."""

    neighbors: NeighborEmbeddings
    gate_logits: Float[Array, "batch ..."]
    """One per anchor, or one per anchor and dimension."""


class ConeNetwork(nn.Module):
    """Mixes each anchor's embedding with the encoder's output by a gate, and decodes the result to a query vector."""

    config: ConeConfig

    @nn.compact
    def __call__(
        self,
        anchors: EntityEmbeddings,
        queries: Int[Array, "batch 3"],
        encoder_inputs: EncoderInputs | None,
        training: bool,
    ) -> EncodedQueries:
        config = self.config
        vectors = anchors.vectors
        relation_rows = queries[:, 1] + config.relation_count * queries[:, 2]
        if config.encoder and encoder_inputs is not None:
            gate_shift = 0.0 if training else config.gate_shift
            gates = jax.nn.sigmoid(encoder_inputs.gate_logits - gate_shift).reshape(len(vectors), -1)
            if training and config.entity_dropout:
                # A pretrained embedding has memorized its triples, which would leave the encoder no training signal.
                keep_mask = jax.random.uniform(self.make_rng("dropout"), (len(gates), 1)) >= config.entity_dropout
                keep_mask |= ~encoder_inputs.neighbors.is_valid.any(axis=1, keepdims=True)
                vectors = vectors * keep_mask
                gates = gates * keep_mask
            encoder = ENCODER_CLASSES[config.encoder](config, name="encoder")
            encoder_outputs = encoder(vectors, relation_rows, encoder_inputs.neighbors)
            # The encoder's output has unit norm, and entity embeddings do not.
            encoder_scale = self.param("encoder_scale", nn.initializers.ones, ())
            vectors = gates * vectors + (1 - gates) * encoder_scale * encoder_outputs
        vectors = DECODER_CLASSES[config.decoder](config, name="decoder")(vectors, relation_rows, training)
        self_biases = self.param("self_bias", nn.initializers.zeros, (config.relation_count,))
        return EncodedQueries(anchors._replace(vectors=vectors), self_biases[queries[:, 1]])


class DenseGroup(StrEnum):
    """The parameter groups of `ConeNetwork`. Each has its own learning rate."""

    RELATIONS = "relations"
    """Arrays of one block of `relation_count` rows, or of two if reciprocals have their own. An update resizes them."""
    NETWORK = "network"


def label_dense_params(config: ConeConfig, dense_params: Weights) -> Any:
    """Returns `dense_params` with each array replaced by its `DenseGroup`."""
    relation_paths: set[WeightPath] = {("self_bias",)}
    relation_paths.update(("decoder", name) for name in DECODER_CLASSES[config.decoder].relation_param_names)
    if config.encoder:
        relation_paths.update(("encoder", name) for name in ENCODER_CLASSES[config.encoder].relation_param_names)
    return path_aware_map(
        lambda path, _: DenseGroup.RELATIONS if path in relation_paths else DenseGroup.NETWORK, dense_params
    )


def build_entity_embeddings(
    ids: Int[Array, " count"], vectors: Vectors, biases: Float[Array, " count"] | None
) -> EntityEmbeddings:
    """Returns the rows as `EntityEmbeddings`, with zero biases if `biases` is None."""
    return EntityEmbeddings(ids, vectors, jnp.zeros(len(vectors)) if biases is None else biases)


def score_all_pairs(
    config: ConeConfig, queries: EntityEmbeddings, candidates: EntityEmbeddings
) -> Float[Array, "batch chunk"]:
    """Scores every query against every candidate, without the self bias."""
    similarities = get_similarity(config).score_all_pairs(queries.vectors, candidates.vectors)
    return similarities + queries.biases[:, None] + candidates.biases


def score_paired(config: ConeConfig, encoded: EncodedQueries, answers: EntityEmbeddings) -> Float[Array, " batch"]:
    """Scores each query against the answer in the same row."""
    queries = encoded.embeddings
    biases = queries.biases + answers.biases + jnp.where(queries.ids == answers.ids, encoded.self_biases, 0.0)
    return get_similarity(config).score_paired(queries.vectors, answers.vectors) + biases


@dataclass(frozen=True)
class ConeScorer:
    """The `Scorer` of every model in this family. The encoder applies to the query's entity, not to candidates."""

    config: ConeConfig
    """A result of `strip_dynamic_fields`."""
    entity_table_paths: ClassVar[tuple[WeightPath, ...]] = (("tables",), ("neighbors",))

    def _gather_embeddings(self, weights: Weights, ids: Int[Array, " count"]) -> EntityEmbeddings:
        tables = weights["tables"]
        vectors = tables["entity"][ids]
        return build_entity_embeddings(ids, vectors, tables["bias"][ids] if self.config.entity_bias else None)

    def encode_queries(self, weights: Weights, queries: Int[Array, "batch 3"]) -> EncodedQueries:
        anchor_ids = queries[:, 0]
        encoder_inputs = None
        if self.config.encoder:
            neighbor_ids = weights["neighbors"][anchor_ids]
            neighbors = NeighborEmbeddings(weights["tables"]["neighbor"][neighbor_ids], neighbor_ids != PADDING_ID)
            encoder_inputs = EncoderInputs(neighbors, weights["tables"]["gate"][anchor_ids])
        anchors = self._gather_embeddings(weights, anchor_ids)
        variables = {"params": weights["dense_params"]}
        encoded = ConeNetwork(self.config).apply(variables, anchors, queries, encoder_inputs, training=False)
        return cast(EncodedQueries, encoded)

    def score_candidates(
        self, weights: Weights, encoded: EncodedQueries, candidates: Int[Array, " chunk"]
    ) -> Float[Array, "batch chunk"]:
        scores = score_all_pairs(self.config, encoded.embeddings, self._gather_embeddings(weights, candidates))
        return scores + jnp.where(encoded.embeddings.ids[:, None] == candidates, encoded.self_biases[:, None], 0.0)

    def score_answers(
        self, weights: Weights, encoded: EncodedQueries, answers: Int[Array, " batch"]
    ) -> Float[Array, " batch"]:
        return score_paired(self.config, encoded, self._gather_embeddings(weights, answers))

    def get_embeddings(self, weights: Weights, of_relations: bool) -> dict[str, Any]:
        """Returns the table by decoder name. A relation's row is concatenated with any row of its reciprocal."""
        table = weights["dense_params"]["decoder"]["relations"] if of_relations else weights["tables"]["entity"]
        block_count = len(table) // self.config.relation_count if of_relations else 1
        return {self.config.decoder: np.hstack(np.split(np.asarray(table), block_count))}
