"""The entities' text vectors and text edges: computed for a new model, and updated when the graph changes."""

from dataclasses import asdict
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from cone_jax.plus.config import PlusConfig, get_text_dim
from cone_jax.plus.features.adjacency import SIMILAR_TEXT_EDGE_TYPE, EdgeList, build_text_edges, extract_text_edges
from cone_jax.plus.features.graph_features import get_graph_features
from kg_core.data.arrays import Floats, Ids, Mask
from kg_core.data.graph import Graph
from kg_core.errors import InputError
from kg_core.options import DEFAULT_TEXT_ENCODER
from kg_core.progress import log
from kg_core.runtime.deadline import NO_DEADLINE
from kg_core.scoring.scorer import Weights
from kg_core.text.encoder import EncodingTimeoutError, build_entity_texts, encode_texts, has_text
from kg_core.text.encoder_files import RELOCATION_ADVICE, TextEncoder, find_stored_encoder, find_text_encoder
from kg_core.text.nearest_neighbors import find_similar_pairs
from kg_core.text.pca import PcaProjection, fit_pca
from kg_core.training.budget import Phase, TimeBudget

_PROBE_TEXT_COUNT = 16
_MIN_PROBE_COSINE = 0.99
_ENCODER_LOAD_FAILURE = (
    "The model has no sentence encoder, because the default one could not be loaded, so it is less accurate. "
    "Train again with access to huggingface.co, or give --text_encoder a local directory."
)
_ENCODER_TIMEOUT = (
    "The model has no sentence encoder, because encoding the text would have overrun --minutes, so it is less "
    "accurate. Train again with a higher --minutes, or without it."
)


class TextFeatures(NamedTuple):
    encoder_settings: dict[str, Any]
    """The name, revision and digest of the encoder, as fields of `PlusConfig`."""
    projection: PcaProjection
    vectors: Floats
    """A row per entity, of unit length or zero. There are no columns without an encoder."""
    edges: EdgeList
    limitation: str | None = None
    """Why the default encoder is not used, if it failed."""


def _normalize_rows(vectors: Floats) -> Floats:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6)


def encode_entity_text(graph: Graph, encoder_name: str | None, budget: TimeBudget | None = None) -> TextFeatures:
    """Encodes the text of all entities, and finds the edges that it implies.

    Args:
        graph: Only its entities are read.
        encoder_name: An encoder that must work, or "none". None selects the default encoder; if that fails, the
            result has no vectors and states the reason in `limitation`.
        budget: Limits the time for encoding. None for no limit.
    """
    encoder_settings = {"text_encoder": "none"}
    limitation = None
    projection = PcaProjection(np.zeros(0, np.float32), np.zeros((0, 0), np.float32))
    vectors: NDArray[Any] = np.zeros((len(graph.entities), 0), np.float32)
    if encoder_name != "none" and has_text(graph.entities):
        try:
            encoder = find_text_encoder(encoder_name or DEFAULT_TEXT_ENCODER)
            deadline = budget.allocate_phase(Phase.TEXT_ENCODING) if budget else NO_DEADLINE
            encoded = encode_texts(build_entity_texts(graph.entities), encoder, deadline)
            projection = fit_pca(encoded, get_text_dim(len(graph.entities)))
            vectors = _normalize_rows(projection.apply(encoded))
            encoder_settings = encoder.get_settings()
        except InputError as error:
            if encoder_name:
                raise
            log.warning(f"{error} Continuing without the sentence encoder, which is less accurate.")
            limitation = _ENCODER_TIMEOUT if isinstance(error, EncodingTimeoutError) else _ENCODER_LOAD_FAILURE
    edges = build_text_edges(graph.entities, vectors, find_similar_pairs(vectors, np.ones(len(vectors), bool)))
    return TextFeatures(encoder_settings, projection, vectors, edges, limitation)


def _check_reproduces_vectors(
    encoder: TextEncoder, texts: list[str], projection: PcaProjection, stored_vectors: Floats
) -> None:
    """Verifies the encoder of a model that records no digest, by encoding some of its `texts` again."""
    indices: NDArray[np.intp] = np.flatnonzero(stored_vectors.any(axis=1))[:_PROBE_TEXT_COUNT]
    encoded = encode_texts([texts[index] for index in indices], encoder)
    if (
        encoded.shape[1] != len(projection.mean)
        or np.vecdot(_normalize_rows(projection.apply(encoded)), stored_vectors[indices]).mean() < _MIN_PROBE_COSINE
    ):
        raise InputError(f"The text encoder {encoder.name} does not reproduce the model's vectors. {RELOCATION_ADVICE}")


def update_text_features(config: PlusConfig, weights: Weights, old_graph: Graph, graph: Graph) -> TextFeatures:
    """Encodes only the texts of `graph` that are new or changed, with the encoder that `config` records.

    The result's `encoder_settings` are empty if no text needed the encoder.
    """
    projection = PcaProjection(**jax.device_get(weights["pca"]))
    stored = jax.device_get(get_graph_features(weights))
    edges = extract_text_edges(stored.adjacency)
    new_entity_count = len(graph.entities) - len(old_graph.entities)
    # Without these annotations, mypy takes minutes to resolve NumPy's overloads.
    vectors: NDArray[np.float32] = np.pad(stored.text, ((0, new_entity_count), (0, 0)))
    texts = build_entity_texts(graph.entities)
    old_texts = build_entity_texts(old_graph.entities)
    is_changed: Mask = np.array(
        [new != old for new, old in zip(texts, old_texts + [""] * new_entity_count, strict=True)]
    )
    if not is_changed.any():
        return TextFeatures({}, projection, vectors, edges)
    encoder_settings = {}
    if config.text_encoder != "none":
        encoder = find_stored_encoder(asdict(config))
        if config.text_encoder_digest is None:
            _check_reproduces_vectors(encoder, old_texts, projection, stored.text)
        encoder_settings = encoder.get_settings()
        encoded = encode_texts([texts[index] for index in np.flatnonzero(is_changed)], encoder)
        vectors[is_changed] = _normalize_rows(projection.apply(encoded))
    pairs: Ids = np.column_stack([edges.sources, edges.targets])[edges.edge_types == SIMILAR_TEXT_EDGE_TYPE]
    # The nearest neighbors are searched again for each entity that was or is now similar to a changed one.
    is_stale: Mask = is_changed.copy()
    is_stale[pairs[is_changed[pairs[:, 1]], 0]] = True
    is_stale[find_similar_pairs(vectors, is_changed)[:, 1]] = True
    pairs = np.concatenate([pairs[~is_stale[pairs[:, 0]]], find_similar_pairs(vectors, is_stale)])
    return TextFeatures(encoder_settings, projection, vectors, build_text_edges(graph.entities, vectors, pairs))
