"""Trains a model by name, or resumes an unfinished run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import Any, NoReturn
from zlib import crc32

from kg_complete.loading import load
from kg_complete.migrations import migrate_report
from kg_complete.model import Model
from kg_complete.pipeline.fitting import fit_model, validate_callbacks
from kg_complete.pipeline.postprocessing import postprocess_model
from kg_complete.pipeline.request import build_run_request, diff_requests, drop_default_flags
from kg_complete.registry import DEFAULT_MODEL, validate_model_overrides
from kg_complete.report.schema import RunRequest
from kg_core.config import Overrides, read_overrides
from kg_core.data.graph import Graph
from kg_core.errors import InputError, Interrupted
from kg_core.progress import log
from kg_core.readers.graph import read_graph
from kg_core.readers.records import FilePath, Rows
from kg_core.runtime.distributed import check_processes_match, is_primary_process
from kg_core.storage.checkpoints import CheckpointStore, RunMetadata, read_run_metadata, remove_checkpoints
from kg_core.storage.model_directory import (
    MANIFEST_FILE,
    check_destination,
    lock_destination,
    read_report,
    translate_read_errors,
)
from kg_core.training.budget import TimeBudget
from kg_core.training.callbacks import Callback, CheckpointCallback, InterruptCallback, ProgressCallback
from kg_core.training.loop import FitContext
from kg_core.training.trainer import StopReason

_MAX_MINUTES_AFTER_INTERRUPT = 0.15
"""The time limit of postprocessing after SIGINT. Calibration and evaluation use the sample that fits this limit."""


def _format_changes(previous: RunRequest | None, request: RunRequest, graph: Graph) -> str:
    """Describes how `request` differs from `previous`, or returns "". An omitted --minutes keeps the recorded limit."""
    if previous is None:
        return "it does not record how it was trained"
    recorded_limit = {name: value for name, value in previous["flags"].items() if name == "minutes"}
    return "; ".join(diff_requests(previous, request | {"flags": recorded_limit | request["flags"]}, graph))


def _find_existing_run(
    directory: Path, request: RunRequest, graph: Graph, overwrite: bool
) -> Model | RunMetadata | None:
    """Returns the finished model or the unfinished run of `request` in `directory`, or None to start a new run.

    Raises:
        InputError: `directory` holds an unfinished run of another request, or its model and `overwrite` is not set.
    """
    if run := read_run_metadata(directory):
        if changes := _format_changes(run["request"], request, graph):
            raise InputError(
                f"Cannot resume the run in {directory}: {changes}. To start again, give --overwrite instead."
            )
        return run
    if (directory / MANIFEST_FILE).exists():
        with translate_read_errors(directory):
            previous_request = migrate_report(read_report(directory)).get("request")
        if not (changes := _format_changes(previous_request, request, graph)):
            log.info(f"The run in {directory} has already finished.")
            if is_primary_process():
                remove_checkpoints(directory)
            return load(directory)
        if not overwrite:
            raise InputError(
                f"{directory} holds another finished model: {changes}. Give a new directory, or --overwrite."
            )
    log.info(f"There is no checkpoint in {directory}, so training starts from the beginning.")
    return None


def _check_hosts_match(request: RunRequest, output_directory: Path | None, resumed_run: RunMetadata | None) -> None:
    """Raises InputError in every process unless all have the same data and flags, and agree on whether they resume."""
    # A setting that equals its declared default still has an effect if it overrides the preset.
    effective_flags = request["flags"] if "preset" in request["flags"] else drop_default_flags(request["flags"])
    flags = sorted(effective_flags.items())
    check_processes_match(request["data"], "their data")
    check_processes_match(crc32(repr([flags, output_directory is None]).encode()), "their flags")
    check_processes_match(resumed_run is None, "what --out holds. To resume, each must see the directory of process 0")


def _fit_interruptibly(
    graph: Graph,
    model_name: str,
    overrides: Overrides,
    budget: TimeBudget,
    checkpoints: CheckpointStore,
    callbacks: Sequence[Callback],
) -> tuple[Model, bool]:
    """Returns the trained model, and whether Ctrl-C or a callback interrupted its training."""
    interrupt_callback = InterruptCallback()
    built_in_callbacks = [interrupt_callback, ProgressCallback(), CheckpointCallback(checkpoints)]
    context = FitContext(budget, checkpoints, [*built_in_callbacks, *callbacks])
    with interrupt_callback.handle_sigint():
        model = fit_model(graph, model_name, overrides, context)
    return model, context.poll_interrupt()


def _raise_interrupted(model: Model, budget: TimeBudget, output_directory: Path | None) -> NoReturn:
    """Briefly calibrates and evaluates `model`, saves it in `output_directory`, and raises `Interrupted` with it."""
    minutes = min(budget.elapsed_seconds / 60 + _MAX_MINUTES_AFTER_INTERRUPT, budget.minutes or inf)
    model = model.replace_results(model.report | {"stop_reason": StopReason.INTERRUPTED.value})
    model = postprocess_model(
        model, replace(budget, minutes=minutes), output_directory, replaces_model=False, needs_calibration=True
    )
    raise Interrupted(model, is_saved=output_directory is not None)


def train(
    data: Graph | Rows,
    model: str | None = None,
    *,
    config: FilePath | Mapping[str, Any] | None = None,
    minutes: float | None = None,
    out: FilePath | None = None,
    overwrite: bool = False,
    resume: bool = False,
    refit: bool = True,
    callbacks: Iterable[Callback] = (),
    start_time: float | None = None,
    **overrides: Any,
) -> Model:
    """Trains, calibrates and evaluates a model.

    Args:
        data: A graph, or anything that `read_graph` takes.
        model: The model name. Defaults to the one in `config`, or else to cone-plus.
        config: Settings in a JSON file, such as `tune` writes, or in a mapping. `overrides` take precedence.
        minutes: The time limit of the whole call.
        out: The directory for the checkpoints and the model.
        overwrite: Whether to replace a model or an unfinished run in `out`.
        resume: Whether to continue from the checkpoints in `out`. The data and settings must be the same.
        refit: Whether to end by fine-tuning on the triples that were held out for evaluation.
        callbacks: Observers of every training stage, including those of the refit.
        start_time: The `time.monotonic()` value from which `minutes` counts. Defaults to now.
        **overrides: The model's settings, named as the flags of `kgc train`.

    Returns:
        The model, with its metrics in `report`.

    Raises:
        InputError: The data, a setting or `out` is invalid.
        Interrupted: On Ctrl-C or a callback's request. Its `model` is the best so far.
    """
    budget = TimeBudget.create(minutes, start_time)
    callbacks = validate_callbacks(callbacks)
    overrides = read_overrides(config) | overrides
    config_model_name = overrides.pop("model", DEFAULT_MODEL)
    model_name = model or str(config_model_name)
    overrides = validate_model_overrides(model_name, overrides)
    output_directory = None if out is None else Path(out)
    if resume and output_directory is None:
        raise InputError("--resume needs --out, the directory of the run.")
    if output_directory is not None:
        check_destination(output_directory, overwrite or resume)
    graph = data if isinstance(data, Graph) else read_graph(data)
    request = build_run_request(
        graph, model_name, overrides, minutes=minutes and float(minutes), refit=None if refit else False
    )

    writable_directory = output_directory if is_primary_process() else None
    with lock_destination(writable_directory, overwrite or resume, budget.deadline):
        existing_run = None
        if output_directory is not None and resume:
            existing_run = _find_existing_run(output_directory, request, graph, overwrite)
        if isinstance(existing_run, Model):
            return existing_run
        if existing_run is not None:
            request = existing_run["request"]
            budget = replace(budget, minutes=request["flags"].get("minutes"))
        elif output_directory is not None:
            check_destination(output_directory, overwrite)
        _check_hosts_match(request, output_directory, existing_run)

        checkpoints = CheckpointStore(output_directory, request, existing_run)
        will_refit = refit and bool(graph.held_out)
        trained, is_interrupted = _fit_interruptibly(
            graph, model_name, overrides, budget.reserve_report(will_refit), checkpoints, callbacks
        )
        trained = trained.replace_results(trained.report | {"request": request})
        if is_interrupted:  # A partly trained model must not replace a finished one.
            _raise_interrupted(trained, budget, None if checkpoints.replaces_model else writable_directory)
        trained = postprocess_model(
            trained,
            budget,
            writable_directory,
            replaces_model=checkpoints.replaces_model,
            needs_calibration=True,
            will_refit=will_refit,
            callbacks=callbacks,
        )
        if writable_directory is not None:  # Only now, so that --resume repeats postprocessing that did not finish.
            remove_checkpoints(writable_directory)
        return trained
