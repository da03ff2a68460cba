"""The initial weights of a decoder, and of an encoder that is added to one."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from cone_jax.config import ConeConfig
from cone_jax.encoders import NeighborEmbeddings
from cone_jax.neighbors import NeighborTable, WordHashes
from cone_jax.network import PADDING_ID, ConeNetwork, EncoderInputs, build_entity_embeddings
from kg_core.config import strip_dynamic_fields
from kg_core.data.arrays import Triples
from kg_core.data.graph import compute_degrees
from kg_core.scoring.scorer import Weights

ENCODER_DISABLED_LOGIT = 40.0
"""A gate logit whose sigmoid is exactly 1 in float32."""

_INITIAL_GATE_LOGIT = 1.0
_UNSEEN_ENTITY_GATE_LOGIT = -4.0
_NEIGHBOR_INIT_BOUND = 0.01


@partial(jax.jit, static_argnames="config")
def _init_network(config: ConeConfig, seed: int) -> Weights:
    queries = jnp.zeros((1, 3), jnp.int32)
    anchors = build_entity_embeddings(queries[:, 0], jnp.zeros((1, config.dim)), None)
    neighbors = NeighborEmbeddings(jnp.zeros((1, 1, config.dim)), jnp.ones((1, 1), bool))
    encoder_inputs = EncoderInputs(neighbors, jnp.zeros(1))
    variables = ConeNetwork(config).init(jax.random.key(seed), anchors, queries, encoder_inputs, training=False)
    return dict(variables["params"])


def _init_dense_params(config: ConeConfig) -> Weights:
    return jax.device_get(_init_network(strip_dynamic_fields(config), config.seed))


def init_decoder_weights(config: ConeConfig) -> Weights:
    """Returns the initial weights of the decoder alone, as host arrays."""
    entity_table = np.random.default_rng(config.seed).standard_normal((config.entity_count, config.dim), np.float32)
    entity_table *= config.init_scale
    tables: dict[str, np.ndarray] = {"entity": entity_table}
    if config.entity_bias:
        tables["bias"] = np.zeros(config.entity_count, np.float32)
    return {"tables": tables, "dense_params": _init_dense_params(config.remove_encoder())}


def add_encoder_weights(
    config: ConeConfig,
    decoder_weights: Weights,
    neighbors: NeighborTable,
    train: Triples,
    word_vocabulary: WordHashes | None = None,
) -> Weights:
    """Returns `decoder_weights` with an initialized encoder, whose gates favor each entity's own embedding.

    Args:
        config: The config of a model with an encoder.
        decoder_weights: Initial or pretrained host arrays, which the result shares.
        neighbors: The encoder's inputs.
        train: The training triples.
        word_vocabulary: The vocabulary that `neighbors` indexes, if its entries are words.
    """
    entity_table = decoder_weights["tables"]["entity"]
    is_in_train = compute_degrees(train, config.entity_count) > 0
    # The gate of an entity without training triples gets no gradient, so it is initialized to favor the encoder.
    gate_logits = np.where(is_in_train, _INITIAL_GATE_LOGIT, _UNSEEN_ENTITY_GATE_LOGIT)
    gate_logits[neighbors.ids[:, 0] == PADDING_ID] = ENCODER_DISABLED_LOGIT
    if config.per_dimension_gate:
        gate_logits = np.repeat(gate_logits[:, None], config.dim, axis=1)
    row_count = len(entity_table if word_vocabulary is None else word_vocabulary)
    neighbor_table = np.random.default_rng([config.seed, 1]).random((row_count, config.dim), np.float32)
    neighbor_table *= 2 * _NEIGHBOR_INIT_BOUND
    neighbor_table -= _NEIGHBOR_INIT_BOUND
    mean_norm = np.sqrt(np.einsum("nd,nd->n", entity_table, entity_table))[is_in_train].mean()
    return {
        "tables": {**decoder_weights["tables"], "neighbor": neighbor_table, "gate": gate_logits.astype(np.float32)},
        "dense_params": {**_init_dense_params(config), **decoder_weights["dense_params"], "encoder_scale": mean_norm},
        "neighbors": neighbors.ids,
        **({} if word_vocabulary is None else {"words": word_vocabulary}),
    }


def remove_encoder_weights(weights: Weights) -> Weights:
    """The inverse of `add_encoder_weights`."""
    return {
        "tables": {name: table for name, table in weights["tables"].items() if name not in ("neighbor", "gate")},
        "dense_params": {
            name: params for name, params in weights["dense_params"].items() if name not in ("encoder", "encoder_scale")
        },
    }


def disable_encoder(weights: Weights) -> Weights:
    """Returns `weights` with saturated gates, so that they score as the decoder alone does."""
    gate_logits = np.full_like(weights["tables"]["gate"], ENCODER_DISABLED_LOGIT)
    return {**weights, "tables": {**weights["tables"], "gate": gate_logits}}


def is_encoder_disabled(weights: Weights) -> bool:
    return bool(np.all(np.asarray(weights["tables"]["gate"]) == ENCODER_DISABLED_LOGIT))
