"""cone-plus as a `kg_core.family.ModelFamily`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from cone_jax.config import ConeConfig
from cone_jax.memory_usage import MEMORY_ADVICE
from cone_jax.plus.components.base import load_component, load_components
from cone_jax.plus.config import GraphSize, PlusConfig, build_shared_config, check_overrides, get_text_dim
from cone_jax.plus.ensemble import get_feature_specs, resize_ensemble
from cone_jax.plus.features.graph_features import (
    GraphFeatures,
    build_graph_features,
    build_implied_index,
    serialize_graph_features,
)
from cone_jax.plus.registry import COMPONENTS
from cone_jax.plus.scorer import PlusScorer, build_plus_scorer
from kg_core.config import Overrides
from kg_core.data.graph import Graph
from kg_core.errors import InputError
from kg_core.family import FitResult
from kg_core.progress import log
from kg_core.runtime.devices import store_weights
from kg_core.runtime.distributed import check_processes_match
from kg_core.runtime.memory import check_memory_limit
from kg_core.scoring.scorer import Weights

if TYPE_CHECKING:
    from cone_jax.plus.features.text_features import TextFeatures
    from kg_core.training.loop import FitContext

_REFERENCE_ENTITY_COUNT = 512
_ESTIMATED_TEXT_EDGES_PER_ENTITY = 30
_BYTES_PER_EDGE = 30


def _get_graph_size(graph: Graph) -> GraphSize:
    return GraphSize(len(graph.entities), len(graph.relations), len(graph.train))


def _check_memory(config: PlusConfig, graph: Graph) -> None:
    """Raises InputError if training would exceed the memory limit. The adjacency index's size is an estimate."""
    from kg_core.text.encoder import has_text

    size = _get_graph_size(graph)
    estimates = [component.estimate_memory(size) for component in load_components(config)]
    model_bytes = sum(estimate.model_bytes for estimate in estimates)
    model_bytes += 2 * size.triple_count * _BYTES_PER_EDGE + 2 * size.entity_count * config.relation_bucket_count
    advice = MEMORY_ADVICE
    if config.text_encoder != "none" and has_text(graph.entities):
        text_bytes = _ESTIMATED_TEXT_EDGES_PER_ENTITY * _BYTES_PER_EDGE + 8 * get_text_dim(size.entity_count)
        model_bytes += size.entity_count * text_bytes
        advice += " --text_encoder none also saves memory."
    check_memory_limit(model_bytes, 2 * model_bytes + max(estimate.training_bytes for estimate in estimates), advice)


def resolve_config(model_name: str, overrides: Overrides, graph: Graph) -> PlusConfig:
    """Resolves all fields but those that depend on the text encoder or the adjacency index, which `fit_model` sets."""
    check_overrides(model_name, overrides)
    size = _get_graph_size(graph)
    config = build_shared_config(overrides, size)
    for name in config.components:
        config = load_component(name, config).resolve_config(overrides, size)
    _check_memory(config, graph)
    return config


def parse_config(settings: Mapping[str, Any]) -> PlusConfig:
    if unknown_names := [name for name in settings["components"] if name not in COMPONENTS]:
        raise InputError(
            f"The model has the component {unknown_names[0]!r}, but this release has only {', '.join(COMPONENTS)}. "
            "Upgrade kg-complete."
        )
    values: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in settings.items()
    }
    values["decoders"] = tuple(ConeConfig(**decoder) for decoder in settings["decoders"])
    return PlusConfig(**values)


def build_scorer(config: PlusConfig) -> PlusScorer:
    return build_plus_scorer(config)


def _encode_text(config: PlusConfig, graph: Graph, context: "FitContext") -> "TextFeatures":
    """A resumed run keeps the first run's choice, whether or not the default encoder is available now."""
    from cone_jax.plus.features.text_features import encode_entity_text

    checkpoints = context.checkpoints
    if decision := checkpoints.get_decision("text"):
        text = encode_entity_text(graph, "none" if decision["limitation"] else config.text_encoder)
    else:
        text = encode_entity_text(graph, config.text_encoder, context.budget)
    digest = text.encoder_settings.get("text_encoder_digest")
    check_processes_match(digest, "their sentence encoder, or whether they could load it")
    decision = checkpoints.get_or_record_decision("text", lambda: {"limitation": text.limitation})
    checkpoints.check_unchanged("the text encoder, or its availability,", digest)
    return text._replace(limitation=decision["limitation"])


def _build_features(config: PlusConfig, graph: Graph, text: "TextFeatures") -> tuple[GraphFeatures, Weights]:
    """Returns the graph features, and the entries of the model's weights that store them."""
    features = build_graph_features(graph.train, text.vectors, text.edges, config.relation_bucket_count)
    stored = serialize_graph_features(features, graph.train)
    # A sampled test split has no implied triple either, so the model that it measures would only lose by the bonus.
    if config.has_implied_bonus and "test" not in graph.held_out:
        stored |= build_implied_index(graph)
    return features, {"features": stored, "pca": text.projection._asdict()}


def fit_model(config: PlusConfig, graph: Graph, context: "FitContext") -> FitResult[PlusConfig]:
    from cone_jax.plus.training import fit_components

    text = _encode_text(config, graph, context)
    config = replace(config, has_implied_bonus="valid" in graph.held_out, **text.encoder_settings)
    features, weights = _build_features(config, graph, text)
    shuffled_ids = np.random.default_rng(0).permutation(len(graph.entities))
    weights["reference_entities"] = shuffled_ids[:_REFERENCE_ENTITY_COUNT].astype(np.int32)
    log.info(f"The adjacency index has {len(graph.train):,} triples and {len(text.edges.targets):,} text edges.")
    limitations = [text.limitation] if text.limitation else []
    del text  # Frees the edge list, which the adjacency index has copied.
    for name in config.components:
        config = load_component(name, config).adapt_config(_get_graph_size(graph), features)
    config = replace(config, feature_names=tuple(get_feature_specs(config)))
    return fit_components(config, weights, features, graph, context, limitations)


def resize_model(previous: FitResult[PlusConfig], old_graph: Graph, graph: Graph) -> FitResult[PlusConfig]:
    """Rebuilds the graph features, so the components that read them use the new triples and text at once."""
    from cone_jax.plus.features.text_features import update_text_features

    text = update_text_features(previous.config, previous.weights, old_graph, graph)
    config = replace(previous.config, relation_count=len(graph.relations), **text.encoder_settings)
    features, weights = _build_features(config, graph, text)
    weights["reference_entities"] = previous.weights["reference_entities"]
    weights["ensemble"] = resize_ensemble(previous.weights["ensemble"], len(graph.relations) - len(old_graph.relations))
    params_by_name = {}
    for name in config.components:
        component = load_component(name, config)
        config, params_by_name[name] = component.resize_params(previous.weights.get(name, {}), old_graph, graph)
    for name, params in params_by_name.items():
        weights |= load_component(name, config).finalize_weights(params, features)
    return FitResult(config, store_weights(weights), previous.report)


def fine_tune_model(
    resized: FitResult[PlusConfig], old_graph: Graph, graph: Graph, context: "FitContext", is_major_change: bool
) -> FitResult[PlusConfig]:
    from cone_jax.plus.training import fine_tune_components

    return fine_tune_components(resized, old_graph, graph, context, is_major_change)
