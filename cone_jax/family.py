"""The `ModelFamily` of CoNE, its decoders and the models that encode words."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from cone_jax.config import ConeConfig, build_config
from cone_jax.memory_usage import MEMORY_ADVICE, estimate_model_bytes, estimate_training_bytes
from cone_jax.network import ConeScorer
from cone_jax.presets import apply_preset, get_preset
from kg_core.config import Overrides, strip_dynamic_fields
from kg_core.data.graph import Graph
from kg_core.family import FitResult
from kg_core.progress import log
from kg_core.runtime.devices import store_weights
from kg_core.runtime.memory import check_memory_limit

if TYPE_CHECKING:
    from kg_core.training.loop import FitContext


def resolve_config(model_name: str, overrides: Overrides, graph: Graph) -> ConeConfig:
    overrides = apply_preset(model_name, overrides)
    config = build_config(model_name, overrides, len(graph.entities), len(graph.relations), len(graph.train))
    check_memory_limit(estimate_model_bytes(config), estimate_training_bytes(config, len(graph.train)), MEMORY_ADVICE)
    return config


def parse_config(settings: Mapping[str, Any]) -> ConeConfig:
    return ConeConfig(**settings)


def build_scorer(config: ConeConfig) -> ConeScorer:
    return ConeScorer(strip_dynamic_fields(config))


def fit_model(config: ConeConfig, graph: Graph, context: "FitContext") -> FitResult[ConeConfig]:
    from cone_jax.fitting import fit_weights

    if config.preset:
        log.info(get_preset(config.decoder, config.preset).format_summary())
    weights, report = fit_weights(config, graph, context)
    return FitResult(config, store_weights(weights), report)


def resize_model(previous: FitResult[ConeConfig], old_graph: Graph, graph: Graph) -> FitResult[ConeConfig]:
    from cone_jax.resizing import resize_weights

    config, weights = resize_weights(previous.config, previous.weights, old_graph, graph)
    return FitResult(config, store_weights(weights), previous.report)


def fine_tune_model(
    resized: FitResult[ConeConfig], old_graph: Graph, graph: Graph, context: "FitContext", is_major_change: bool
) -> FitResult[ConeConfig]:
    """Trains all weights on the added triples and a replay sample. `is_major_change` has no effect."""
    from cone_jax.fine_tuning import fine_tune_weights

    weights, report = fine_tune_weights(resized.config, resized.weights, old_graph, graph, context)
    return FitResult(resized.config, store_weights(weights), report)
