"""The steps that follow training: save, calibrate, evaluate, refit and compute diagnostics.

Each step returns a new model, and none mutates the report of its input.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

from kg_complete.model import Model
from kg_complete.pipeline.diagnostics import add_baseline, compute_diagnostics
from kg_complete.pipeline.fitting import has_diverged, resize_and_fine_tune
from kg_complete.report.schema import HELD_OUT_SPLITS, HeldOutSplit, RefitReport, TrainingReport
from kg_core.calibration.calibrators import Calibration, fit_classification_calibrator
from kg_core.calibration.suggestion_fitting import fit_suggestion_calibrator
from kg_core.data.graph import Graph, create_empty_triples, get_graph_size, is_major_change
from kg_core.errors import Interrupted
from kg_core.evaluation.metrics import SplitMetrics
from kg_core.progress import log
from kg_core.runtime.deadline import Deadline, Stopwatch
from kg_core.scoring.scorer import QUERY_BATCH_SIZE
from kg_core.storage.model_directory import MANIFEST_FILE, update_manifest
from kg_core.training.budget import Phase, TimeBudget
from kg_core.training.callbacks import Callback


def calibrate_model(model: Model, budget: TimeBudget, *, will_refit: bool = False) -> Model:
    """Fits the calibrators on the validation split.

    If the refit is to train on the test split, the suggestion calibrator is fitted on that too. No metric uses it.
    """
    scorer = model.bound_scorer
    graph = model.graph
    if includes_test := will_refit and "test" in graph.held_out:
        graph = replace(graph, valid=np.concatenate([graph.valid, graph.test]), test=create_empty_triples())
    classification = fit_classification_calibrator(scorer, model.graph)
    suggestion = fit_suggestion_calibrator(scorer, graph, budget.allocate_phase(Phase.CALIBRATION))
    if suggestion is not None:
        suggestion = suggestion._replace(includes_test=includes_test)
    return model.replace_results(calibration=Calibration(classification, suggestion, get_graph_size(model.graph)))


def _evaluate_model(model: Model, deadline: Deadline) -> tuple[Model, float | None]:
    """Evaluates each held-out split that has triples outside train. The splits share the time by their sizes.

    Returns:
        The model with the metrics in its report, and the seconds that one batch of queries took, or None if no split
        was evaluated.
    """
    graph = model.graph
    time_fractions = {"valid": len(graph.valid) / max(len(graph.valid) + len(graph.test), 1), "test": 1.0}
    metrics_by_split: dict[HeldOutSplit, SplitMetrics | None] = {}
    batch_seconds = None
    for split in HELD_OUT_SPLITS:
        metrics_by_split[split] = model.report[split]
        if len(graph.exclude_training_triples(graph.select_targets(getattr(graph, split)))):
            stopwatch = Stopwatch()
            metrics = model.evaluate_split(split, deadline.allocate_fraction(time_fractions[split]))
            batch_seconds = stopwatch.elapsed_seconds / ceil(metrics["queries"] / QUERY_BATCH_SIZE)
            metrics_by_split[split] = metrics
    report = model.report | {"valid": metrics_by_split["valid"], "test": metrics_by_split["test"]}
    return model.replace_results(report), batch_seconds


def _merge_held_out_splits(graph: Graph) -> Graph:
    """Returns `graph` with the splits that were sampled from the user's triples appended to train."""
    train = np.concatenate([graph.train, *(getattr(graph, split) for split in graph.held_out)])
    message = f"The model was then refitted on the {len(train) - len(graph.train):,} held-out triples too."
    empty_splits: dict[str, Any] = dict.fromkeys(graph.held_out, create_empty_triples())
    return replace(graph, train=train, held_out=(), notes=(*graph.notes, message), **empty_splits)


def _mark_before_refit(metrics: SplitMetrics | None) -> SplitMetrics | None:
    return None if metrics is None else metrics | {"measured_before": "refit"}


def refit_model(model: Model, budget: TimeBudget, callbacks: Sequence[Callback] = ()) -> Model:
    """Fine-tunes an evaluated model on the splits that were sampled from the user's triples.

    The result keeps the calibration and the metrics, which get the key `measured_before`. If the refit diverges, the
    result is `model`.
    """
    graph = _merge_held_out_splits(model.graph)
    log.info("Refitting on the held-out triples.")
    is_major = is_major_change(get_graph_size(model.graph), graph)
    tuned = resize_and_fine_tune(model, graph, budget, callbacks, is_major_change=is_major)
    if has_diverged(tuned):
        log.warning("The refit diverged, so the model is kept as it was evaluated, without the held-out triples.")
        return model
    added_triple_count = len(graph.train) - len(model.graph.train)
    report: TrainingReport = model.report | {
        "valid": _mark_before_refit(model.report["valid"]),
        "test": _mark_before_refit(model.report["test"]),
        "refit": RefitReport(facts=added_triple_count, stop_reason=tuned.report["stop_reason"]),
        "limitations": tuned.report["limitations"],
        "seconds": budget.elapsed_seconds,
    }
    return tuned.replace_results(report, model.calibration._replace(graph_size=get_graph_size(graph)))


def _record_seconds(model: Model, budget: TimeBudget) -> Model:
    return model.replace_results(model.report | {"seconds": budget.elapsed_seconds})


def _write_results(model: Model, directory: Path | None) -> None:
    """Replaces the report and the calibration in `directory`, which already has the model's weights."""
    if directory is not None:
        sections = {"report": dict(model.report), "calibration": model.calibration.to_json()}
        update_manifest(directory, model.render_report(), **sections)


def postprocess_model(
    model: Model,
    budget: TimeBudget,
    output_directory: Path | None,
    *,
    replaces_model: bool,
    needs_calibration: bool,
    will_refit: bool = False,
    callbacks: Sequence[Callback] = (),
) -> Model:
    """Calibrates, evaluates, refits and saves a trained model.

    Args:
        model: The result of training or fine-tuning.
        budget: The time limit of the whole command.
        output_directory: Where to save the model, or None. The caller holds its lock.
        replaces_model: Whether `output_directory` holds another model. That one is replaced once, by the finished
            model, and never by one that diverged. Otherwise the weights are saved first, so that no later failure can
            lose them.
        needs_calibration: Whether to fit the calibrators on the validation split.
        will_refit: Whether to end with `refit_model`, unless training diverged.
        callbacks: The user's callbacks, for the refit.

    Raises:
        Interrupted: On Ctrl-C or a callback's request, with the result of the last completed step.
    """
    if has_diverged(model):
        log.warning(
            "The loss turned NaN or infinite, so training stopped at the last good weights. Lower the learning rates."
        )
        will_refit = False
    incremental_directory = None if replaces_model else output_directory
    evaluation_budget = budget.reserve_report(will_refit)
    model = _record_seconds(model, budget)
    try:
        if incremental_directory is not None:
            model.save(incremental_directory, overwrite=True)
        if needs_calibration:
            model = _record_seconds(calibrate_model(model, evaluation_budget, will_refit=will_refit), budget)
            _write_results(model, incremental_directory)
        model, batch_seconds = _evaluate_model(model, evaluation_budget.deadline)
        model = add_baseline(model)
        final_model = model
        if will_refit:
            _write_results(_record_seconds(model, budget), incremental_directory)
            final_model = refit_model(model, budget.reserve_report(will_refit=False), callbacks)
        final_model = _record_seconds(compute_diagnostics(final_model, budget, batch_seconds), budget)
        if has_diverged(model) and replaces_model and output_directory is not None:
            log.warning(f"{output_directory} keeps its previous model.")
            return final_model.replace_results(final_model.report | {"kept_previous_model": True})
        if output_directory is not None and (replaces_model or "refit" in final_model.report):
            final_model.save(output_directory, overwrite=True)
        else:
            _write_results(final_model, incremental_directory)
    except KeyboardInterrupt:
        is_saved = incremental_directory is not None and (incremental_directory / MANIFEST_FILE).exists()
        raise Interrupted(model, is_saved) from None
    return final_model
