"""The NTN's implementation of `kg_core.family.ModelFamily`.

Training modules are imported inside the functions that use them, so that loading a model stays fast.
"""

from collections.abc import Mapping
from dataclasses import replace
from math import ceil
from typing import TYPE_CHECKING, Any

from kg_core.config import Overrides
from kg_core.data.graph import Graph
from kg_core.family import FitResult
from ntn_jax.config import NtnConfig, build_config
from ntn_jax.network import NtnScorer

if TYPE_CHECKING:
    from kg_core.training.loop import FitContext

_FINE_TUNING_EPOCHS = 6
_FINE_TUNING_LEARNING_RATE = 0.004
_MIN_FINE_TUNING_GENERATIONS = 12


def resolve_config(model_name: str, overrides: Overrides, graph: Graph) -> NtnConfig:
    """Returns the config for validated `overrides`, with the identity of the text encoder if the model uses one."""
    from kg_core.text.encoder import has_text
    from kg_core.text.encoder_files import find_text_encoder
    from ntn_jax.batches import infer_corruption_type
    from ntn_jax.memory_usage import check_search_memory

    config = build_config(overrides, len(graph.train), has_text(graph.entities), infer_corruption_type(graph))
    check_search_memory(config, graph)
    if config.entities != "text":
        return config
    return replace(config, **find_text_encoder(config.text_encoder).get_settings())


def parse_config(settings: Mapping[str, Any]) -> NtnConfig:
    return NtnConfig(**settings)


def build_scorer(config: NtnConfig) -> NtnScorer:
    """Returns the scorer, which reads all its dimensions from the weights rather than from `config`."""
    return NtnScorer()


def fit_model(config: NtnConfig, graph: Graph, context: "FitContext") -> FitResult[NtnConfig]:
    from ntn_jax.problem import build_problem
    from ntn_jax.stage import run_search

    context.checkpoints.check_unchanged("the text encoder", config.text_encoder_digest)
    return run_search(build_problem(config, graph, context.budget.deadline), graph, context)


def resize_model(previous: FitResult[NtnConfig], old_graph: Graph, graph: Graph) -> FitResult[NtnConfig]:
    from ntn_jax.resizing import resize_weights

    return replace(previous, weights=resize_weights(previous.config, previous.weights, old_graph, graph))


def fine_tune_model(
    resized: FitResult[NtnConfig], old_graph: Graph, graph: Graph, context: "FitContext", is_major_change: bool
) -> FitResult[NtnConfig]:
    """Trains the layers and offsets to the entity vectors with Adam, whichever search trained the model."""
    from kg_core.training.replay import sample_replay_triples
    from ntn_jax.problem import build_problem
    from ntn_jax.stage import run_search

    config = resized.config
    replay_triples = sample_replay_triples(graph.train, len(old_graph.train), len(graph.entities), config.seed)
    batch_size = min(config.batch_size, 2 * len(replay_triples))
    generation_count = ceil(_FINE_TUNING_EPOCHS * len(replay_triples) / batch_size / (config.iterations + 1))
    fine_tuning_config = replace(
        config,
        search="adam",
        learning_rate=_FINE_TUNING_LEARNING_RATE,
        generations=max(generation_count, _MIN_FINE_TUNING_GENERATIONS),
        batch_size=batch_size,
        population=1,
        parallel=None,
        early_stopping=False,
    )
    problem = build_problem(fine_tuning_config, graph, initial_weights=resized.weights, replay_triples=replay_triples)
    return replace(run_search(problem, graph, context), config=config)
