"""Adds triples, entities and text to a trained model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from kg_complete.loading import load
from kg_complete.model import Model
from kg_complete.pipeline.fitting import has_diverged, resize_and_fine_tune, resize_model, validate_callbacks
from kg_complete.pipeline.postprocessing import calibrate_model, postprocess_model
from kg_complete.report.schema import HeldOutSplit, TrainingReport, merge_limitations
from kg_core.calibration.calibrators import blend_calibrations
from kg_core.data.delta import apply_delta
from kg_core.data.graph import MAJOR_GROWTH, Graph, create_empty_triples, get_graph_size, is_major_change
from kg_core.data.splits import MIN_SPLIT_SIZE, select_validation_rows
from kg_core.evaluation.metrics import SplitMetrics
from kg_core.options import FileFormat, FileOptions
from kg_core.progress import log
from kg_core.readers.delta import read_delta
from kg_core.readers.records import Attributes, FilePath, Rows, Texts
from kg_core.runtime.distributed import check_single_process
from kg_core.storage.model_directory import MANIFEST_FILE, lock_destination
from kg_core.training.budget import TimeBudget
from kg_core.training.callbacks import Callback

_TIME_FRACTION_BEFORE_RECALIBRATION = 0.7
# Reports store this text, and a later update removes it by equality.
_STALE_CALIBRATION_LIMITATION = (
    "The probabilities are out of date: the graph has grown by over a fifth since they were fitted, and the update "
    "had too few triples to fit them on. Update with a larger batch or with a valid file, or train again."
)


def _get_stored_metrics(report: TrainingReport, split: HeldOutSplit, graph: Graph) -> SplitMetrics | None:
    """Returns the metrics that `report` stored before a refit emptied `split`, unless `graph` has that split again."""
    metrics = report[split]
    if metrics is None or "measured_before" not in metrics or len(getattr(graph, split)):
        return None
    return metrics | {"measured_before": "update"}


def _inherit_stored_metrics(model: Model, previous_report: TrainingReport) -> Model:
    """Returns `model` with those results of `previous_report` that it has no held-out triples to compute again."""
    report = model.report | {
        "valid": _get_stored_metrics(previous_report, "valid", model.graph),
        "test": _get_stored_metrics(previous_report, "test", model.graph),
    }
    if report["test"] is not None and "baseline" in previous_report:
        report = report | {"baseline": previous_report["baseline"]}
    return model.replace_results(report)


def _read_extended_graph(
    graph: Graph, triples: Rows | None, overrides: Mapping[str, Any], file_format: FileFormat
) -> Graph:
    """Returns `graph` with the additions, and logs a summary of them."""
    extended = apply_delta(graph, read_delta(graph, triples, overrides, file_format))
    for message in extended.notes[len(graph.notes) :]:
        log.info(message)
    return extended


def _relocate_encoder(model: Model, text_encoder: str | None) -> Model:
    """Returns `model` with the encoder's new location. The digest is kept, so only the same encoder is accepted."""
    if text_encoder is None or model.settings.get("text_encoder", "none") in ("none", text_encoder):
        return model
    location = str(Path(text_encoder).resolve()) if Path(text_encoder).is_dir() else text_encoder
    return replace(model, settings=model.settings | {"text_encoder": location, "text_encoder_revision": None})


def _mark_calibration(model: Model, *, is_stale: bool) -> Model:
    """Returns `model` with or without the limitation that its calibration is stale."""
    limitations = [text for text in merge_limitations(model.report) if text != _STALE_CALIBRATION_LIMITATION]
    if is_stale:
        limitations.append(_STALE_CALIBRATION_LIMITATION)
    return model.replace_results(model.report | {"limitations": limitations})


def _fine_tune_and_recalibrate(
    model: Model, graph: Graph, valid_rows: NDArray[np.intp], budget: TimeBudget, callbacks: Sequence[Callback]
) -> Model:
    """For a graph without a validation split: holds out `valid_rows` of train, calibrates, then trains on them too."""
    log.info(f"Holding out {len(valid_rows):,} of the new triples to fit the probabilities again.")
    valid = graph.train[valid_rows]
    reduced_graph = replace(graph, train=np.delete(graph.train, valid_rows, axis=0), valid=create_empty_triples())
    first_budget = budget.scale_limit(_TIME_FRACTION_BEFORE_RECALIBRATION)
    tuned = resize_and_fine_tune(model, reduced_graph, first_budget, callbacks, is_major_change=True)
    if has_diverged(tuned):
        return tuned
    fitted = calibrate_model(replace(tuned, graph=replace(reduced_graph, valid=valid)), budget).calibration
    graph = replace(graph, train=np.concatenate([reduced_graph.train, valid]))
    calibration = blend_calibrations(tuned.calibration, fitted, valid, len(graph.relations))
    tuned = tuned.replace_results(calibration=calibration._replace(graph_size=get_graph_size(graph)))
    return resize_and_fine_tune(tuned, graph, budget, callbacks, is_major_change=False)


def _update_model(model: Model, graph: Graph, budget: TimeBudget, callbacks: Sequence[Callback]) -> tuple[Model, bool]:
    """Returns the model fine-tuned on `graph`, and whether it must still be calibrated on the validation split."""
    old_size = get_graph_size(model.graph)
    calibrated_size = model.calibration.graph_size or old_size
    is_stale = is_major_change(calibrated_size, graph)
    model = _mark_calibration(model, is_stale=False)
    if len(graph.exclude_training_triples(graph.valid)):
        tuned = resize_and_fine_tune(model, graph, budget, callbacks, is_major_change=is_stale)
        return tuned, is_stale or not model.calibration.has_fitted_suggestions
    if is_stale and model.calibration.suggestion is not None:
        valid_rows = select_validation_rows(graph, old_size.train_count)
        if len(valid_rows) >= MIN_SPLIT_SIZE:
            return _fine_tune_and_recalibrate(model, graph, valid_rows, budget, callbacks), False
        model = _mark_calibration(model, is_stale=len(graph.train) > MAJOR_GROWTH * calibrated_size.train_count)
    is_major = is_major_change(old_size, graph)
    return resize_and_fine_tune(model, graph, budget, callbacks, is_major_change=is_major), False


def extend(
    model: Model,
    facts: Rows | None = None,
    *,
    names: Texts | None = None,
    descriptions: Texts | None = None,
    types: Attributes | None = None,
    literals: Attributes | None = None,
    text_encoder: str | None = None,
    **file_options: Unpack[FileOptions],
) -> Model:
    """Returns a model that also has these triples, entities and texts, without training. `model` is not modified.

    Args:
        model: A trained model.
        facts: The triples to add, in any form that `read_graph` takes.
        names: New or changed entity names by label, as a file or a mapping.
        descriptions: New or changed entity descriptions by label, as a file or a mapping.
        types: Types to add, in any form that `read_graph` takes.
        literals: Literals to add, likewise. An entity keeps its earlier values.
        text_encoder: The new location of the model's sentence encoder, if it has moved.
        **file_options: The format of the files.
    """
    overrides = {"names": names, "descriptions": descriptions, "types": types, "literals": literals}
    graph = _read_extended_graph(model.graph, facts, overrides, FileFormat(**file_options))
    return _inherit_stored_metrics(resize_model(_relocate_encoder(model, text_encoder), graph), model.report)


def update(
    model: Model | FilePath,
    facts: Rows | None = None,
    *,
    names: Texts | None = None,
    descriptions: Texts | None = None,
    types: Attributes | None = None,
    literals: Attributes | None = None,
    text_encoder: str | None = None,
    minutes: float | None = None,
    out: FilePath | None = None,
    overwrite: bool = False,
    callbacks: Iterable[Callback] = (),
    start_time: float | None = None,
    **file_options: Unpack[FileOptions],
) -> Model:
    """Extends a model as `extend` does, fine-tunes it on the new triples, and evaluates it as `train` does.

    The arguments that are not listed here are those of `extend`.

    Args:
        model: A model or its directory.
        minutes: The time limit of the whole call.
        out: The directory to save the result in. It is locked before `model` is read, so concurrent in-place updates
            run in sequence.
        overwrite: Whether to replace a model in `out`.
        callbacks: Observers of every fine-tuning stage. If one requests a stop, `Interrupted` is raised and nothing is
            saved.
        start_time: The `time.monotonic()` value from which `minutes` counts. Defaults to now.
    """
    check_single_process("update")
    budget = TimeBudget.create(minutes, start_time)
    file_format = FileFormat(**file_options)
    callbacks = validate_callbacks(callbacks)
    output_directory = None if out is None else Path(out)
    with lock_destination(output_directory, overwrite, budget.deadline):
        previous = _relocate_encoder(model if isinstance(model, Model) else load(model), text_encoder)
        overrides = {"names": names, "descriptions": descriptions, "types": types, "literals": literals}
        graph = previous.graph
        has_additions = any(source is not None for source in (facts, *overrides.values()))
        if has_additions or previous.calibration.has_fitted_suggestions or not len(graph.valid):
            graph = _read_extended_graph(graph, facts, overrides, file_format)
        updated, needs_calibration = _update_model(previous, graph, budget.reserve_report(will_refit=False), callbacks)
        return postprocess_model(
            _inherit_stored_metrics(updated, previous.report),
            budget,
            output_directory,
            replaces_model=output_directory is not None and (output_directory / MANIFEST_FILE).exists(),
            needs_calibration=needs_calibration,
        )
