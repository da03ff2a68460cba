"""The forward pass of BERT, RoBERTa, XLM-RoBERTa and DistilBERT in Flax, with weights from a safetensors file."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from numpy.typing import NDArray

from kg_core.text.pooling import pool_tokens

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": partial(nn.gelu, approximate=False),
    "gelu_new": nn.gelu,
    "relu": nn.relu,
}
_BERT_MODULES = {
    "query": "encoder.layer.{}.attention.self.query",
    "key": "encoder.layer.{}.attention.self.key",
    "value": "encoder.layer.{}.attention.self.value",
    "attention_output": "encoder.layer.{}.attention.output.dense",
    "attention_norm": "encoder.layer.{}.attention.output.LayerNorm",
    "hidden": "encoder.layer.{}.intermediate.dense",
    "output": "encoder.layer.{}.output.dense",
    "output_norm": "encoder.layer.{}.output.LayerNorm",
}
_DISTILBERT_MODULES = {
    "query": "transformer.layer.{}.attention.q_lin",
    "key": "transformer.layer.{}.attention.k_lin",
    "value": "transformer.layer.{}.attention.v_lin",
    "attention_output": "transformer.layer.{}.attention.out_lin",
    "attention_norm": "transformer.layer.{}.sa_layer_norm",
    "hidden": "transformer.layer.{}.ffn.lin1",
    "output": "transformer.layer.{}.ffn.lin2",
    "output_norm": "transformer.layer.{}.output_layer_norm",
}
_DISTILBERT_KEYS = {
    "dim": "hidden_size",
    "hidden_dim": "intermediate_size",
    "n_heads": "num_attention_heads",
    "n_layers": "num_hidden_layers",
    "activation": "hidden_act",
}
_MODEL_TYPES = ("bert", "roberta", "xlm-roberta", "distilbert")
_LENGTH_MULTIPLE = 16
"""Texts are padded to a multiple of this, and each length is compiled once."""
_CPU_TOKENS_PER_BATCH = 1024
_ACCELERATOR_TOKENS_PER_BATCH = 32_768


class TransformerConfig(NamedTuple):
    vocabulary_size: int
    position_count: int
    dim: int
    hidden_dim: int
    head_count: int
    layer_count: int
    activation: str
    epsilon: float


class _Layer(nn.Module):
    config: TransformerConfig

    @nn.compact
    def __call__(self, inputs: Float[Array, "batch tokens dim"], mask: Array) -> tuple[Array, None]:
        config = self.config
        normalize = partial(nn.LayerNorm, config.epsilon, use_fast_variance=False)
        queries, keys, values = (
            nn.Dense(config.dim, name=name)(inputs).reshape(*inputs.shape[:2], config.head_count, -1)
            for name in ("query", "key", "value")
        )
        attended = nn.dot_product_attention(queries, keys, values, mask=mask).reshape(inputs.shape)
        attended = normalize(name="attention_norm")(inputs + nn.Dense(config.dim, name="attention_output")(attended))
        hidden = _ACTIVATIONS[config.activation](nn.Dense(config.hidden_dim, name="hidden")(attended))
        return normalize(name="output_norm")(attended + nn.Dense(config.dim, name="output")(hidden)), None


class Transformer(nn.Module):
    """Its position embeddings start at the first token, and include the embedding of the only token type."""

    config: TransformerConfig

    @nn.compact
    def __call__(
        self, token_ids: Int[Array, "batch tokens"], is_token: Bool[Array, "batch tokens"]
    ) -> Float[Array, "batch tokens dim"]:
        config = self.config
        vectors = nn.Embed(config.vocabulary_size, config.dim, name="words")(token_ids)
        positions = jnp.minimum(jnp.arange(token_ids.shape[1]), config.position_count - 1)
        vectors += nn.Embed(config.position_count, config.dim, name="positions")(positions)
        vectors = nn.LayerNorm(config.epsilon, use_fast_variance=False, name="norm")(vectors)
        layers = nn.scan(
            _Layer,
            variable_axes={"params": 0},
            split_rngs={"params": True},
            in_axes=nn.broadcast,
            length=config.layer_count,
        )
        return layers(config, name="layers")(vectors, is_token[:, None, None])[0]


def _convert_weights(tensors: Mapping[str, Array], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the parameters of `Transformer`, given the tensors and the config.json of a Hugging Face model."""
    # The checkpoint of a model with a task head has a prefix, and the oldest have other names for a norm's parameters.
    prefix = next(name for name in tensors if name.endswith("embeddings.word_embeddings.weight"))
    prefix = prefix.removesuffix("embeddings.word_embeddings.weight")
    tensors = {
        name.removeprefix(prefix).replace(".gamma", ".weight").replace(".beta", ".bias"): tensor.astype(jnp.float32)
        for name, tensor in tensors.items()
    }

    def convert_module(name: str) -> dict[str, Array]:
        weight = tensors[f"{name}.weight"]
        return {"scale" if weight.ndim == 1 else "kernel": weight.T, "bias": tensors[f"{name}.bias"]}

    positions = tensors["embeddings.position_embeddings.weight"]
    if settings["model_type"].endswith("roberta"):
        positions = positions[settings["pad_token_id"] + 1 :]
    if (token_types := tensors.get("embeddings.token_type_embeddings.weight")) is not None:
        positions += token_types[0]
    modules = _DISTILBERT_MODULES if settings["model_type"] == "distilbert" else _BERT_MODULES
    layers = [
        {name: convert_module(pattern.format(index)) for name, pattern in modules.items()}
        for index in range(settings["num_hidden_layers"])
    ]
    return {
        "words": {"embedding": tensors["embeddings.word_embeddings.weight"]},
        "positions": {"embedding": positions},
        "norm": convert_module("embeddings.LayerNorm"),
        "layers": jax.tree.map(lambda *arrays: jnp.stack(arrays), *layers),
    }


@partial(jax.jit, static_argnums=(0, 1))
def _embed_batch(config: TransformerConfig, pooling: str, params: Any, token_ids: Array, is_token: Array) -> Array:
    return pool_tokens(Transformer(config).apply({"params": params}, token_ids, is_token), is_token, pooling)


class FlaxBackend:
    """Runs an encoder on JAX's default device. Raises ValueError for an architecture that it does not implement."""

    length_multiple = _LENGTH_MULTIPLE

    def __init__(self, weights_file: Path, config_file: Path, pooling: str) -> None:
        from safetensors.flax import load_file

        settings = json.loads(config_file.read_bytes())
        settings = {_DISTILBERT_KEYS.get(key, key): value for key, value in settings.items()}
        for key, default, choices in (
            ("model_type", None, _MODEL_TYPES),
            ("hidden_act", None, tuple(_ACTIVATIONS)),
            ("position_embedding_type", "absolute", ("absolute",)),
        ):
            if settings.get(key, default) not in choices:
                raise ValueError(f"its {key} is {settings.get(key)!r}, not one of {', '.join(choices)}")
        self._params = _convert_weights(load_file(weights_file), settings)
        self._config = TransformerConfig(
            vocabulary_size=len(self._params["words"]["embedding"]),
            position_count=len(self._params["positions"]["embedding"]),
            dim=settings["hidden_size"],
            hidden_dim=settings["intermediate_size"],
            head_count=settings["num_attention_heads"],
            layer_count=settings["num_hidden_layers"],
            activation=settings["hidden_act"],
            epsilon=settings.get("layer_norm_eps", 1e-12),
        )
        self._pooling = pooling
        is_cpu = jax.default_backend() == "cpu"
        self.tokens_per_batch = _CPU_TOKENS_PER_BATCH if is_cpu else _ACCELERATOR_TOKENS_PER_BATCH

    def embed_tokens(self, token_ids: NDArray[np.int64], is_token: NDArray[np.bool_]) -> NDArray[np.float32]:
        row_count, length = token_ids.shape
        padding = (0, max(self.tokens_per_batch // length - row_count, 0)), (0, 0)
        inputs = np.pad(token_ids.astype(np.int32), padding, "edge"), np.pad(is_token, padding, "edge")
        return np.asarray(_embed_batch(self._config, self._pooling, self._params, *inputs))[:row_count]
