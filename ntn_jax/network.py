"""The Neural Tensor Network, g(h, r, t) = uᵀ tanh(hᵀW t + V [h; t] + b), and its scorer.

The terms that depend on a query's anchor are computed once, as a projection that all candidates share.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from kg_core.runtime.devices import WeightPath
from kg_core.scoring.scorer import Weights

type LayerParams = dict[str, Any]
"""The parameters of a `TensorLayer`, for one relation or stacked by relation."""


class QueryProjection(NamedTuple):
    """The score of a candidate c is Σₖ output_weightsₖ tanh(vectorsₖ · c + offsetsₖ)."""

    vectors: Float[Array, "batch slices dim"]
    offsets: Float[Array, "batch slices"]
    output_weights: Float[Array, "batch slices"]

    def score_paired(self, candidates: Float[Array, "batch count dim"]) -> Float[Array, "batch count"]:
        """Scores each query against its own candidates."""
        return self._apply_output_layer(jnp.einsum("bkd,bcd->bkc", self.vectors, candidates))

    def score_all_pairs(self, candidates: Float[Array, "count dim"]) -> Float[Array, "batch count"]:
        """Scores every query against every candidate."""
        return self._apply_output_layer(self.vectors @ candidates.T)

    def _apply_output_layer(self, products: Float[Array, "batch slices count"]) -> Float[Array, "batch count"]:
        # XLA fuses an unrolled sum into one pass, but not a reduction over such a short axis.
        terms = [
            self.output_weights[:, index, None] * jnp.tanh(products[:, index] + self.offsets[:, index, None])
            for index in range(products.shape[1])
        ]
        return sum(terms[1:], terms[0])


class TensorLayer(nn.Module):
    """The network of one relation."""

    slice_count: int

    @nn.compact
    def __call__(self, anchors: Float[Array, "batch dim"], predicts_head: Int[Array, ""]) -> QueryProjection:
        dim = anchors.shape[1]
        tensor = self.param("tensor", nn.initializers.normal((6 * dim) ** -0.5), (dim, self.slice_count, dim))
        linear = self.param("linear", nn.initializers.zeros, (2, self.slice_count, dim))
        bias = self.param("bias", nn.initializers.zeros, (self.slice_count,))
        output_weights = self.param("outputs", nn.initializers.ones, (self.slice_count,))

        tensor = jax.lax.cond(predicts_head, lambda: tensor.transpose(2, 1, 0), lambda: tensor)
        anchor_weights, candidate_weights = jnp.where(predicts_head, linear[::-1], linear)
        vectors = (anchors @ tensor.reshape(dim, -1)).reshape(-1, self.slice_count, dim) + candidate_weights
        offsets = anchors @ anchor_weights.T + bias
        return QueryProjection(vectors, offsets, jnp.broadcast_to(output_weights, vectors.shape[:2]))


def init_layers(key: Array, relation_count: int, dim: int, slice_count: int) -> LayerParams:
    """Returns the initial parameters of `relation_count` layers, stacked along the first axis."""

    def init_layer(layer_key: Array) -> Any:
        return TensorLayer(slice_count).init(layer_key, jnp.zeros((1, dim)), jnp.zeros((), int))["params"]

    return jax.vmap(init_layer)(jax.random.split(key, relation_count))


def select_layer(layers: LayerParams, relation: Int[Array, ""]) -> LayerParams:
    return jax.tree.map(lambda stacked: stacked[relation], layers)


def project_queries(
    layer: LayerParams, anchors: Float[Array, "batch dim"], predicts_head: Int[Array, ""]
) -> QueryProjection:
    """Applies one relation's `layer` to queries that all predict the same side."""
    return cast(QueryProjection, TensorLayer(len(layer["bias"])).apply({"params": layer}, anchors, predicts_head))


@dataclass(frozen=True)
class NtnScorer:
    """The `Scorer` of the weights `{"entities": a vector per entity, "layers": parameters stacked by relation}`."""

    @property
    def entity_table_paths(self) -> tuple[WeightPath, ...]:
        return (("entities",),)

    def encode_queries(self, weights: Weights, queries: Int[Array, "batch 3"]) -> QueryProjection:
        def encode_query(query: Int[Array, " 3"]) -> QueryProjection:
            layer = select_layer(weights["layers"], query[1])
            projection = project_queries(layer, weights["entities"][query[0]][None], query[2])
            return QueryProjection(*(array[0] for array in projection))

        if jax.default_backend() == "cpu":
            return jax.lax.map(encode_query, queries)  # A single tensor fits in the cache.
        return jax.vmap(encode_query)(queries)

    def score_candidates(
        self, weights: Weights, encoded: QueryProjection, candidates: Int[Array, " chunk"]
    ) -> Float[Array, "batch chunk"]:
        return encoded.score_all_pairs(weights["entities"][candidates])

    def score_answers(
        self, weights: Weights, encoded: QueryProjection, answers: Int[Array, " batch"]
    ) -> Float[Array, " batch"]:
        return encoded.score_paired(weights["entities"][answers][:, None])[:, 0]

    def get_embeddings(self, weights: Weights, of_relations: bool) -> dict[str, Any]:
        if not of_relations:
            return {"ntn": weights["entities"]}
        arrays = [weights["layers"][name] for name in ("tensor", "linear", "bias", "outputs")]
        return {"ntn": jnp.hstack([array.reshape(len(array), -1) for array in arrays])}
