"""An encoder aggregates the embeddings of an entity's neighbors, or of its words, into one unit vector."""

from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from cone_jax.config import ConeConfig
from cone_jax.decoders import RelationRows, Vectors
from cone_jax.distances import EPSILON

_CNN_POOL_SIZE = 4


class NeighborEmbeddings(NamedTuple):
    """The embeddings of each anchor's neighbors or words."""

    vectors: Float[Array, "batch neighbors dim"]
    is_valid: Bool[Array, "batch neighbors"]
    """False for padding and for masked edges."""

    def compute_weighted_sum(self, weights: Float[Array, "batch neighbors"]) -> Vectors:
        return jnp.einsum("bk,bkd->bd", weights.astype(self.vectors.dtype), self.vectors)


def normalize_l2(vectors: Vectors) -> Vectors:
    return vectors * jax.lax.rsqrt(jnp.sum(vectors**2, axis=1, keepdims=True) + EPSILON)


def compute_masked_softmax(
    logits: Float[Array, "batch neighbors"], is_valid: Bool[Array, "batch neighbors"]
) -> Float[Array, "batch neighbors"]:
    """Returns each row's softmax over its valid entries. A row without any gives zeros, with a finite gradient."""
    return jax.nn.softmax(jnp.where(is_valid, logits, jnp.finfo(logits.dtype).min)) * is_valid


def _init_identity(key: Array, shape: tuple[int, ...], dtype: DTypeLike = jnp.float32) -> Array:
    return jnp.eye(shape[0], dtype=dtype)


class Encoder(nn.Module):
    """Maps anchor embeddings, relation rows and `NeighborEmbeddings` to unit vectors."""

    config: ConeConfig
    relation_param_names: ClassVar[tuple[str, ...]] = ()
    """The parameters with a row per relation and direction."""


class CBOW(Encoder):
    """The sum of the neighbors."""

    def __call__(self, anchors: Vectors, relation_rows: RelationRows, neighbors: NeighborEmbeddings) -> Vectors:
        return normalize_l2(neighbors.compute_weighted_sum(neighbors.is_valid))


class GCN(Encoder):
    """One graph convolution: tanh(W mean(entity and neighbors) + b)."""

    @nn.compact
    def __call__(self, anchors: Vectors, relation_rows: RelationRows, neighbors: NeighborEmbeddings) -> Vectors:
        total = anchors + neighbors.compute_weighted_sum(neighbors.is_valid)
        mean = total / (1 + neighbors.is_valid.sum(axis=1, keepdims=True))
        return normalize_l2(jnp.tanh(nn.Dense(self.config.dim, kernel_init=_init_identity, name="linear")(mean)))


class GMN(Encoder):
    """The graph memory network (Eq. 1-4), with one set of weights for all its layers.

    Keys and values are never materialized: W_k is folded into the attention query, and W_v is applied after the
    weighted sum. So a query costs K·d + d² rather than K·d².
    """

    relation_param_names: ClassVar[tuple[str, ...]] = ("relations",)

    @nn.compact
    def __call__(self, anchors: Vectors, relation_rows: RelationRows, neighbors: NeighborEmbeddings) -> Vectors:
        config = self.config
        dim = config.dim
        normal_init = nn.initializers.normal(0.01)
        linear = nn.Dense(dim, kernel_init=normal_init, name="linear")
        value_kernel = self.param("values", _init_identity, (dim, dim))
        relations = self.param("relations", normal_init, (2 * config.relation_count, dim))[relation_rows]
        if config.attention == "paper":
            key_kernel = self.param("keys", _init_identity, (dim, dim))
            key_weights, entity_weights, relation_weights = self.param("attention", normal_init, (3, dim))
            attention_bias = self.param("attention_bias", nn.initializers.zeros, ())

        hidden = anchors
        for _ in range(config.layers):
            projected = jax.nn.leaky_relu(linear(hidden))
            if config.attention == "paper":
                query_terms = projected @ entity_weights + relations @ relation_weights + attention_bias
                logits = jax.nn.leaky_relu(neighbors.vectors @ (key_kernel @ key_weights) + query_terms[:, None])
            else:
                # Neighbor embeddings are free parameters, so they serve as keys without W_k.
                logits = jnp.einsum("bkd,bd->bk", neighbors.vectors, projected + relations)
            attention = compute_masked_softmax(logits, neighbors.is_valid)
            hidden = normalize_l2(projected + neighbors.compute_weighted_sum(attention) @ value_kernel)
        return hidden


class CNN(Encoder):
    """DKRL's encoder (Xie et al. 2016): a convolution over word pairs, max pooling, a second layer, and a mean."""

    @nn.compact
    def __call__(self, anchors: Vectors, relation_rows: RelationRows, words: NeighborEmbeddings) -> Vectors:
        dim = self.config.dim
        batch_size, word_count = words.is_valid.shape
        padding = -word_count % _CNN_POOL_SIZE
        vectors = jnp.pad(words.vectors * words.is_valid[..., None], ((0, 0), (0, padding + 1), (0, 0)))
        is_valid = jnp.pad(words.is_valid, ((0, 0), (0, padding))).reshape(batch_size, -1, _CNN_POOL_SIZE, 1)
        pairs = nn.Dense(dim, name="pairs")(jnp.dstack([vectors[:, :-1], vectors[:, 1:]]).reshape(-1, 2 * dim))
        pooled = jnp.where(is_valid, jnp.tanh(pairs).reshape(batch_size, -1, _CNN_POOL_SIZE, dim), -1).max(axis=2)
        phrases = jnp.tanh(nn.Dense(dim, kernel_init=_init_identity, name="phrases")(pooled))
        return normalize_l2(jnp.sum(phrases * is_valid[:, :, 0], axis=1))


class LSTM(Encoder):
    """Jointly's encoder (Xu et al. 2017): the sum of an LSTM's outputs over the words."""

    def compute_outputs(self, words: NeighborEmbeddings) -> NeighborEmbeddings:
        """Returns the LSTM's output at each word. Padding comes last, so it affects no valid output."""
        dim = self.config.dim
        batch_size, word_count = words.is_valid.shape
        # The input terms of all gates are one matrix product, outside the loop.
        input_terms = nn.Dense(4 * dim, name="inputs")(words.vectors.swapaxes(0, 1).reshape(-1, dim))
        recurrent_kernel = self.param("recurrent", nn.initializers.normal(0.5 / dim**0.5), (dim, 4 * dim))

        def run_cell(carry: tuple[Array, Array], input_term: Array) -> tuple[tuple[Array, Array], Array]:
            cell, output = carry
            logits = input_term + output @ recurrent_kernel
            input_gate, forget_gate, output_gate, cell_input = jnp.split(logits, 4, axis=1)
            cell = jax.nn.sigmoid(forget_gate) * cell + jax.nn.sigmoid(input_gate) * jnp.tanh(cell_input)
            output = jax.nn.sigmoid(output_gate) * jnp.tanh(cell)
            return (cell, output), output

        zeros = jnp.zeros((batch_size, dim))
        outputs = jax.lax.scan(run_cell, (zeros, zeros), input_terms.reshape(word_count, batch_size, -1))[1]
        return NeighborEmbeddings(outputs.swapaxes(0, 1), words.is_valid)

    @nn.compact
    def __call__(self, anchors: Vectors, relation_rows: RelationRows, words: NeighborEmbeddings) -> Vectors:
        return normalize_l2(self.compute_outputs(words).compute_weighted_sum(words.is_valid))


class AttentiveLSTM(LSTM):
    """The outputs zᵢ are weighted by the softmax of v · tanh(W zᵢ + U r)."""

    relation_param_names: ClassVar[tuple[str, ...]] = ("relations",)

    @nn.compact
    def __call__(self, anchors: Vectors, relation_rows: RelationRows, words: NeighborEmbeddings) -> Vectors:
        dim = self.config.dim
        normal_init = nn.initializers.normal(0.1)
        outputs = self.compute_outputs(words)
        relations = self.param("relations", normal_init, (2 * self.config.relation_count, dim))[relation_rows]
        relation_terms = nn.Dense(dim, use_bias=False, name="for_relation")(relations)[:, None]
        word_terms = nn.Dense(dim, use_bias=False, name="for_word")(outputs.vectors.reshape(-1, dim))
        hidden = jnp.tanh(word_terms.reshape(outputs.vectors.shape) + relation_terms)
        logits = hidden @ self.param("attention", normal_init, (dim,))
        return normalize_l2(outputs.compute_weighted_sum(compute_masked_softmax(logits, words.is_valid)))


ENCODER_CLASSES: dict[str, type[Encoder]] = {
    "gmn": GMN,
    "gcn": GCN,
    "cbow": CBOW,
    "cnn": CNN,
    "lstm": LSTM,
    "att-lstm": AttentiveLSTM,
}
