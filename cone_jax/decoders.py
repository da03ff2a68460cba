"""A decoder maps an entity embedding and a relation to a query vector, which a similarity compares with candidates.

`relation_rows` are `relation + relation_count * direction`: the relations, followed by their reciprocals. So a head
query is a tail query of another row. A complex vector stores its real parts followed by its imaginary parts.
"""

from collections.abc import Callable
from math import isqrt, pi
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from cone_jax import distances
from cone_jax.config import BILINEAR_DECODERS, INNER_PRODUCT_DECODERS, ConeConfig
from cone_jax.distances import EPSILON, PairwiseFn
from kg_core.runtime.hashing import apply_hash_dropout

type Vectors = Float[Array, "batch dim"]
type RelationRows = Int[Array, " batch"]

PENALTY_COLLECTION = "penalties"
"""The Flax collection into which a decoder sows its regularization terms."""

_TYPICAL_FEATURE_ACTIVATION = 0.4
_TYPICAL_OUTPUT_ACTIVATION = 1.1
_PROJECTION_SCALE = 10.0
_OUTPUT_SCALE = 0.3


class Similarity(NamedTuple):
    """Two implementations of one formula."""

    score_all_pairs: PairwiseFn
    score_paired: Callable[[Vectors, Vectors], Float[Array, " batch"]]
    """Scores each query against the candidate in the same row."""


def _compute_squared_moduli(vectors: Vectors) -> Float[Array, "batch half"]:
    real, imaginary = jnp.split(vectors, 2, axis=1)
    return real**2 + imaginary**2


def _negate_distance(compute_distances: PairwiseFn, compute_norms: Callable[[Vectors], Array]) -> Similarity:
    return Similarity(
        lambda queries, candidates: -compute_distances(queries, candidates),
        lambda queries, candidates: -compute_norms(queries - candidates),
    )


def get_similarity(config: ConeConfig) -> Similarity:
    """Returns the inner product or the negated distance that `config` selects. Higher values are better."""
    if config.decoder in INNER_PRODUCT_DECODERS:
        return Similarity(distances.compute_inner_products, jnp.vecdot)
    if config.squared:
        return Similarity(
            distances.compute_negative_squared_distances,
            lambda queries, candidates: -jnp.vecdot(queries - candidates, queries - candidates),
        )
    if config.norm == 2:
        return _negate_distance(
            distances.compute_euclidean_distances, lambda vectors: jnp.sqrt(jnp.vecdot(vectors, vectors) + EPSILON)
        )
    if config.decoder == "transe":
        return _negate_distance(distances.compute_l1_distances, lambda vectors: jnp.abs(vectors).sum(axis=1))
    return _negate_distance(
        distances.compute_complex_l1_distances,
        lambda vectors: jnp.sqrt(_compute_squared_moduli(vectors) + EPSILON).sum(axis=1),
    )


def _multiply_complex(left: Vectors, right: Vectors) -> Vectors:
    left_real, left_imaginary = jnp.split(left, 2, axis=1)
    right_real, right_imaginary = jnp.split(right, 2, axis=1)
    real = left_real * right_real - left_imaginary * right_imaginary
    imaginary = left_real * right_imaginary + left_imaginary * right_real
    return jnp.hstack([real, imaginary])


class Decoder(nn.Module):
    """Maps the embeddings of the queries' entities, the anchors, and their relation rows to query vectors."""

    config: ConeConfig
    relation_param_names: ClassVar[tuple[str, ...]] = ("relations",)
    """The parameters with a row per relation, or per relation and direction."""

    def create_relation_table(self, row_count: int, width: int, initializer: nn.initializers.Initializer) -> Array:
        return self.param("relations", initializer, (row_count, width))


class TransE(Decoder):
    """h + r. The reciprocal of r is -r."""

    @nn.compact
    def __call__(self, anchors: Vectors, relation_rows: RelationRows, training: bool) -> Vectors:
        config = self.config
        # Stored at ten times its scale, so that one learning rate suits both translations and RotatE's angles.
        table = 0.1 * self.create_relation_table(config.relation_count, config.dim, nn.initializers.normal(0.1))
        return anchors + jnp.vstack([table, -table])[relation_rows]


class RotatE(Decoder):
    """h ∘ r with |r| = 1. The reciprocal of r is the opposite rotation."""

    @nn.compact
    def __call__(self, anchors: Vectors, relation_rows: RelationRows, training: bool) -> Vectors:
        config = self.config
        angles = self.create_relation_table(config.relation_count, config.dim // 2, nn.initializers.uniform(2 * pi))
        angles = jnp.vstack([angles, -angles])
        return _multiply_complex(anchors, jnp.hstack([jnp.cos(angles), jnp.sin(angles)])[relation_rows])


def _split_real_and_complex(decoder: str, vectors: Vectors) -> tuple[Vectors, Vectors]:
    """Returns the columns that a bilinear decoder treats as real numbers, and those that it treats as complex."""
    dim = vectors.shape[1]
    real_count = {"complex": 0, "distmult": dim, "analogy": dim - dim // 4 * 2}[decoder]
    return vectors[:, :real_count], vectors[:, real_count:]


def compute_n3_penalty(decoder: str, vectors: Vectors) -> Float[Array, " batch"]:
    """Returns the sum of the cubed moduli of each row (Lacroix et al. 2018)."""
    real_columns, complex_columns = _split_real_and_complex(decoder, vectors)
    squares = jnp.hstack([real_columns**2, _compute_squared_moduli(complex_columns)])
    return jnp.sum(squares * jnp.sqrt(squares + EPSILON), axis=1)


class Bilinear(Decoder):
    """h ∘ r, whose inner product with t is Re(Σ h r conj(t)).

    DistMult's dimensions are all real, and ComplEx's all complex. ANALOGY has half of each, which is the
    block-diagonal form of its commuting normal matrices.
    """

    @nn.compact
    def __call__(self, anchors: Vectors, relation_rows: RelationRows, training: bool) -> Vectors:
        config = self.config
        table = self.create_relation_table(2 * config.relation_count, config.dim, nn.initializers.normal(0.1))
        relations = table[relation_rows]
        self.sow(PENALTY_COLLECTION, "relations", compute_n3_penalty(config.decoder, relations))
        anchor_real, anchor_complex = _split_real_and_complex(config.decoder, anchors)
        relation_real, relation_complex = _split_real_and_complex(config.decoder, relations)
        return jnp.hstack([anchor_real * relation_real, _multiply_complex(anchor_complex, relation_complex)])


def compute_image_shape(dim: int) -> tuple[int, int]:
    """Returns the height and width to which ConvE reshapes a vector, so that two stacked images are nearly square."""
    height = next(side for side in range(max(isqrt(dim // 2), 1), 0, -1) if dim % side == 0)
    return height, dim // height


def _extract_patches(images: Float[Array, "batch height width"]) -> Float[Array, "patches 9"]:
    """Returns every 3 x 3 window. Convolution is then a matrix product, whose gradient is much faster on a CPU."""
    if min(images.shape[1:]) < 3:
        images = jnp.pad(images, ((0, 0), (1, 1), (1, 1)))
    _, height, width = images.shape
    shifted = [
        images[:, row : height - 2 + row, column : width - 2 + column] for row in range(3) for column in range(3)
    ]
    return jnp.stack(shifted, axis=-1).reshape(-1, 9)


def _reshape_to_images(inputs: Float[Array, "batch 2*dim"], interleaved: bool) -> Float[Array, "batch height width"]:
    """Stacks the entity's rows above the relation's, or interleaves them so that every window covers both."""
    height, width = compute_image_shape(inputs.shape[1] // 2)
    halves = inputs.reshape(-1, 2, height, width)
    return (halves.swapaxes(1, 2) if interleaved else halves).reshape(-1, 2 * height, width)


def _init_antisymmetric_filters(key: Array, shape: tuple[int, ...], dtype: DTypeLike = jnp.float32) -> Array:
    """Pairs each filter with its negation, so that ReLU discards no information."""
    half = nn.initializers.orthogonal()(key, (shape[0], shape[1] // 2), dtype)
    return jnp.hstack([half, -half])


def _init_projection_kernel(
    filters: Float[Array, "9 filters"], dim: int, interleaved: bool
) -> Float[Array, "features dim"]:
    """Projects each filter pair back to the entity dimensions in its window. A random projection converges slowly.

    The pair's difference reconstructs the entity. With interleaved rows the kernel takes the pair's sum, and because
    |h + r| is about sign(r) h + |r|, ConvE initially behaves like DistMult.
    """
    basis = jax.lax.optimization_barrier(jnp.eye(dim, 2 * dim))  # XLA takes minutes to constant-fold this.
    filters = jnp.tile(jnp.split(filters, 2, axis=1)[0], 2) if interleaved else filters
    responses = (_extract_patches(_reshape_to_images(basis, interleaved)) @ filters).reshape(dim, -1)
    return _PROJECTION_SCALE * (responses / jnp.sum(responses**2, axis=1, keepdims=True)).T


class ConvE(Decoder):
    """f(vec(f([h; r] * ω)) W), with ReLU for f.

    With `center_activations`, the typical value of each f is subtracted. The next bias could learn that offset, but
    until it has, the gradients of all inputs are correlated and training converges slowly.
    """

    @nn.compact
    def __call__(self, anchors: Vectors, relation_rows: RelationRows, training: bool) -> Vectors:
        config = self.config
        dropout_seeds = jax.random.bits(self.make_rng("dropout"), (3,)) if training else [None] * 3
        relation_init = nn.initializers.normal(2.0 if config.interleaved else 1.0)
        relations = self.create_relation_table(2 * config.relation_count, config.dim, relation_init)[relation_rows]
        inputs = jnp.hstack([nn.LayerNorm(name="input_norm")(anchors), relations])
        images = _reshape_to_images(apply_hash_dropout(inputs, config.dropout, dropout_seeds[0]), config.interleaved)
        convolution = nn.Dense(config.filters, kernel_init=_init_antisymmetric_filters, name="filters")
        features = jax.nn.relu(convolution(_extract_patches(images)))
        if config.center_activations:
            features -= _TYPICAL_FEATURE_ACTIVATION
        features = apply_hash_dropout(features.reshape(len(anchors), -1), config.feature_dropout, dropout_seeds[1])

        def init_kernel(*_: object) -> Array:
            return _init_projection_kernel(convolution.variables["params"]["kernel"], config.dim, config.interleaved)

        hidden = nn.Dense(config.dim, kernel_init=init_kernel, name="projection")(features)
        hidden = apply_hash_dropout(hidden, config.dropout, dropout_seeds[2])
        outputs = jax.nn.relu(nn.LayerNorm(bias_init=nn.initializers.ones, name="output_norm")(hidden))
        return _OUTPUT_SCALE * (outputs - _TYPICAL_OUTPUT_ACTIVATION) if config.center_activations else outputs


DECODER_CLASSES: dict[str, type[Decoder]] = {
    "transe": TransE,
    "rotate": RotatE,
    "conve": ConvE,
    **dict.fromkeys(BILINEAR_DECODERS, Bilinear),
}
