"""The calls into a model family: fit, resize and fine-tune. No graph that a family receives has test triples."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from typing import Any

from kg_complete.model import Model
from kg_complete.registry import get_family, validate_model_overrides
from kg_complete.report.schema import TrainingReport, merge_limitations
from kg_core.config import Overrides
from kg_core.data.graph import Graph
from kg_core.data.splits import strip_test_split
from kg_core.errors import InputError, Interrupted
from kg_core.family import FitReport, FitResult
from kg_core.training.budget import TimeBudget
from kg_core.training.callbacks import Callback, ProgressCallback
from kg_core.training.loop import FitContext
from kg_core.training.trainer import StopReason

# An encoder's location may differ between hosts, so each family checks its digest instead.
_ENCODER_SETTINGS = ("text_encoder", "text_encoder_revision", "text_encoder_digest")


def validate_callbacks(callbacks: Iterable[Callback]) -> tuple[Callback, ...]:
    """Returns `callbacks` as a tuple. Raises InputError if one is not a `Callback`."""
    callbacks = tuple(callbacks)
    for callback in callbacks:
        if not isinstance(callback, Callback):
            raise InputError(f"callbacks must contain instances of kg_complete.Callback; got {callback!r}.")
    return callbacks


def has_diverged(model: Model) -> bool:
    return model.report["stop_reason"] == StopReason.NON_FINITE_LOSS


def _hash_config(config: Any) -> str:
    settings = {name: value for name, value in asdict(config).items() if name not in _ENCODER_SETTINGS}
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]


def _build_model(model_name: str, result: FitResult[Any], graph: Graph, seconds: float) -> Model:
    """Returns a model without a calibration or metrics."""
    report: TrainingReport = {**result.report, "valid": None, "test": None, "model": model_name, "seconds": seconds}
    scorer = get_family(model_name).build_scorer(result.config)
    return Model(model_name, asdict(result.config), scorer, result.weights, graph, report)


def fit_model(graph: Graph, model_name: str, overrides: Overrides, context: FitContext) -> Model:
    """Trains a model from its initial weights, without calibrating or evaluating it.

    Args:
        graph: The data. Of its test split only the size is used, to reserve the time to evaluate on it.
        model_name: A key of `FAMILIES`.
        overrides: The settings that the user has set.
        context: The budget, checkpoint store and callbacks. Its `is_interrupted` is updated.
    """
    family = get_family(model_name)
    training_graph = strip_test_split(graph)
    config = family.resolve_config(model_name, validate_model_overrides(model_name, overrides), training_graph)
    context.checkpoints.check_unchanged("the resolved config", _hash_config(config))
    stage_context = replace(context, budget=context.budget.reserve_postprocessing(graph))
    result = family.fit_model(config, training_graph, stage_context)
    context.is_interrupted = stage_context.is_interrupted
    return _build_model(model_name, result, graph, context.budget.elapsed_seconds)


def _resize_weights(model: Model, old_graph: Graph, graph: Graph) -> FitResult[Any]:
    family = get_family(model.name)
    resized = family.resize_model(FitResult(family.parse_config(model.settings), model.weights), old_graph, graph)
    return replace(resized, report=FitReport(stop_reason=StopReason.COMPLETED.value))


def _build_updated_model(previous: Model, result: FitResult[Any], graph: Graph, seconds: float) -> Model:
    """Returns the model of `result` with the calibration and the limitations of `previous`, but not its metrics."""
    model = _build_model(previous.name, result, graph, seconds)
    report = model.report | {"limitations": merge_limitations(previous.report, result.report)}
    return model.replace_results(report, previous.calibration.resize(len(graph.relations)))


def resize_model(model: Model, graph: Graph) -> Model:
    """Returns a model of `graph` without training. Its training triples must begin with those of `model.graph`."""
    resized = _resize_weights(model, strip_test_split(model.graph), strip_test_split(graph))
    return _build_updated_model(model, resized, graph, seconds=0.0)


def resize_and_fine_tune(
    model: Model, graph: Graph, budget: TimeBudget, callbacks: Sequence[Callback], *, is_major_change: bool
) -> Model:
    """Returns a model of `graph` that is also trained on the added triples. It writes no checkpoints.

    Args:
        model: The model to start from, which is not modified.
        graph: Its training triples must begin with those of `model.graph`.
        budget: The time limit, which includes evaluating on the held-out splits of `graph`.
        callbacks: The user's callbacks.
        is_major_change: See `ModelFamily.fine_tune_model`.

    Raises:
        Interrupted: A callback requested a stop.
    """
    old_graph = strip_test_split(model.graph)
    training_graph = strip_test_split(graph)
    context = FitContext(budget.reserve_postprocessing(graph), callbacks=[ProgressCallback(), *callbacks])
    result = _resize_weights(model, old_graph, training_graph)
    if len(graph.train) > len(old_graph.train):
        result = get_family(model.name).fine_tune_model(result, old_graph, training_graph, context, is_major_change)
    tuned = _build_updated_model(model, result, graph, budget.elapsed_seconds)
    if context.is_interrupted:
        raise Interrupted(tuned, is_saved=False)
    return tuned
