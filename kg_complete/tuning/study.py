"""Hyperparameter search with Optuna, on the validation split only. It can be stopped at any time and resumed."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict

import jax
import optuna
from optuna.trial import FrozenTrial, TrialState

from kg_complete.pipeline.fitting import fit_model, has_diverged
from kg_complete.pipeline.request import build_run_request, diff_requests
from kg_complete.registry import DEFAULT_MODEL, FAMILIES, validate_model_overrides
from kg_complete.report.schema import RunRequest
from kg_complete.tuning.pruning import PruningCallback
from kg_complete.tuning.search_spaces import SearchSpace, resolve_search_space
from kg_core.config import Overrides, get_field_default, get_field_type, get_flag_fields
from kg_core.data.graph import Graph
from kg_core.data.splits import strip_test_split
from kg_core.errors import InputError, NonFiniteError
from kg_core.evaluation.validation import ValidationSet
from kg_core.options import DEFAULT_TRIAL_COUNT, DEFAULT_TUNING_MINUTES
from kg_core.progress import log
from kg_core.readers.graph import read_graph
from kg_core.readers.records import FilePath, Rows
from kg_core.runtime.distributed import check_single_process
from kg_core.runtime.locking import LOCK_FILE, lock_file
from kg_core.scoring.scorer import bind_scorer
from kg_core.storage.atomic import build_json_writer, write_atomically
from kg_core.storage.model_directory import check_destination
from kg_core.training.budget import TimeBudget, check_minutes
from kg_core.training.callbacks import ProgressCallback
from kg_core.training.loop import FitContext

BEST_CONFIG_FILE = "best.json"
STUDY_FILE = "trials.db"

_DEFAULT_TRIAL_TIME_FRACTION = 1 / 8
_MIN_DEFAULT_TRIAL_MINUTES = 0.5

type TrialStatus = Literal["complete", "pruned", "failed"]

_STATUS_BY_STATE: dict[TrialState, TrialStatus] = {TrialState.COMPLETE: "complete", TrialState.PRUNED: "pruned"}


class TrialRecord(TypedDict):
    number: int
    state: TrialStatus
    valid_mrr: float | None
    """None unless the trial is complete."""
    settings: dict[str, Any]
    """The sampled settings. Empty for the trial of the defaults."""
    cause: str
    """Why the trial failed. Empty for other trials."""


class TuningResult(NamedTuple):
    config: dict[str, Any]
    """The model name and its best settings, as `train(config=...)` takes them."""
    valid_mrr: float
    trials: list[TrialRecord]


def _suggest_settings(trial: optuna.Trial, model_name: str, space: SearchSpace) -> dict[str, Any]:
    flag_fields = get_flag_fields(FAMILIES[model_name].config_class)

    def suggest_value(name: str, values: Any) -> Any:
        if isinstance(values, list):
            return trial.suggest_categorical(name, values)
        if get_field_type(flag_fields[name]) is int:
            return trial.suggest_int(name, **values)
        return trial.suggest_float(name, **values)

    return {name: suggest_value(name, values) for name, values in space.items()}


def _train_and_validate(
    graph: Graph, model_name: str, overrides: Overrides, minutes: float, trial: optuna.Trial
) -> float:
    """Returns the validation MRR of a model trained within `minutes`. Raises `optuna.TrialPruned` if it is pruned."""
    context = FitContext(TimeBudget(minutes), callbacks=[ProgressCallback(), PruningCallback(trial)])
    model = fit_model(graph, model_name, overrides, context)
    if has_diverged(model):
        raise NonFiniteError("The loss turned NaN or infinite.")
    entity_count = len(graph.entities)
    scorer = bind_scorer(model.scorer, model.weights, entity_count)
    return ValidationSet(graph).compute_mrr(scorer)


def _list_finished_trials(study: optuna.Study) -> list[FrozenTrial]:
    """Returns the trials that completed, failed or were pruned, and not those whose process was stopped."""
    return [trial for trial in study.trials if "cause" in trial.user_attrs]


def _run_trial(
    study: optuna.Study, graph: Graph, model_name: str, space: SearchSpace, overrides: Overrides, minutes: float
) -> None:
    """Runs one trial of at most `minutes`, and records its result in `study`.

    The first trial to finish has the model's defaults, so that the best trial is never worse than those.
    """
    has_default_trial = any(not trial.params for trial in _list_finished_trials(study))
    trial = study.ask()
    settings = _suggest_settings(trial, model_name, space) if has_default_trial else {}
    log.info(f"Trial {trial.number}: {settings or 'the defaults'}")
    valid_mrr = None
    state = TrialState.COMPLETE
    cause = ""
    try:
        valid_mrr = _train_and_validate(graph, model_name, {**overrides, **settings}, minutes, trial)
    except optuna.TrialPruned:
        state = TrialState.PRUNED
    except (InputError, NonFiniteError, MemoryError, RuntimeError) as error:
        state = TrialState.FAIL
        cause = str(error) or type(error).__name__
    trial.set_user_attr("cause", cause)
    study.tell(trial, valid_mrr, state)
    summary = f"{state.name.lower()}. {cause}" if valid_mrr is None else f"validation MRR {valid_mrr:.4f}"
    log.info(f"Trial {trial.number}: {summary}")
    jax.clear_caches()  # Most trials compile for shapes of their own, and the executables would accumulate.


def _build_trial_record(trial: FrozenTrial) -> TrialRecord:
    return TrialRecord(
        number=trial.number,
        state=_STATUS_BY_STATE.get(trial.state, "failed"),
        valid_mrr=trial.value if trial.state == TrialState.COMPLETE else None,
        settings=trial.params,
        cause=trial.user_attrs.get("cause", "It was stopped."),
    )


def _open_study(directory: Path, request: RunRequest, graph: Graph, trial_minutes: float, seed: int) -> optuna.Study:
    """Creates the study in `directory`, or resumes it. Raises InputError if it was created for another request."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    # A path may contain characters that are reserved in a URL.
    file_uri = (directory / STUDY_FILE).absolute().as_uri().replace("%", "%25")
    study = optuna.create_study(
        storage=optuna.storages.RDBStorage(f"sqlite:///{file_uri}?uri=true"),
        study_name="tune",
        direction="maximize",
        pruner=optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=2),
        load_if_exists=True,
    )
    if "request" not in study.user_attrs:
        study.set_user_attr("trial_minutes", trial_minutes)
        study.set_user_attr("request", request)
    if differences := diff_requests(study.user_attrs["request"], request, graph):
        raise InputError(f"Cannot resume the search in {directory}: {'; '.join(differences)}.")
    for trial in study.get_trials(states=[TrialState.RUNNING]):
        study.tell(trial.number, state=TrialState.FAIL)
    # With the first run's seed, a resumed search would repeat its trials.
    study.sampler = optuna.samplers.TPESampler(seed=seed + len(study.trials), n_startup_trials=5)
    return study


def _write_best_config(study: optuna.Study, directory: Path, fixed_config: dict[str, Any]) -> TuningResult | None:
    """Writes best.json and returns the result so far, or returns None if no trial is complete."""
    if not study.get_trials(states=[TrialState.COMPLETE]):
        return None
    config = fixed_config | study.best_params
    write_atomically(directory / BEST_CONFIG_FILE, build_json_writer(config, indent=1))
    return TuningResult(config, study.best_value, [_build_trial_record(trial) for trial in study.trials])


def tune(
    data: Graph | Rows,
    model: str = DEFAULT_MODEL,
    *,
    out: FilePath,
    minutes: float = DEFAULT_TUNING_MINUTES,
    trials: int = DEFAULT_TRIAL_COUNT,
    trial_minutes: float | None = None,
    space: FilePath | Mapping[str, Any] = "default",
    resume: bool = False,
    start_time: float | None = None,
    **overrides: Any,
) -> TuningResult:
    """Searches for the settings with the highest validation MRR, and writes them to `out`/best.json.

    Args:
        data: A graph, or anything that `read_graph` takes. Its test split is not used.
        model: The model name.
        out: The directory for the study and best.json.
        minutes: The time limit of this call.
        trials: Stop once this many trials have finished, including those of earlier calls.
        trial_minutes: The time limit of each trial. Defaults to an eighth of the first call's `minutes`, at least 0.5.
        space: "default", "paper", the path of a JSON file, or a mapping. See `SearchSpace`.
        resume: Whether to continue the study in `out`. The data and settings must be the same.
        start_time: The `time.monotonic()` value from which `minutes` counts. Defaults to now.
        **overrides: The settings that are fixed in every trial.

    Raises:
        InputError: An argument is invalid, the graph has no validation triples, or no trial is complete.
    """
    check_single_process("tune")
    budget = TimeBudget.create(minutes, start_time)
    check_minutes(trial_minutes, "--trial_minutes")
    overrides = validate_model_overrides(model, overrides)
    search_space = resolve_search_space(model, space, overrides)
    if trials < 1:
        raise InputError(f"--trials must be at least 1; got {trials}.")
    output_directory = Path(out)
    has_study = (output_directory / STUDY_FILE).exists()
    if has_study and not resume:
        raise InputError(
            f"{output_directory} already holds a search. Continue it with --resume, or give a new directory."
        )
    check_destination(output_directory, overwrite=has_study, advice="Give a new or empty directory.")
    graph = strip_test_split(data if isinstance(data, Graph) else read_graph(data))
    if not len(graph.exclude_training_triples(graph.valid)):
        raise InputError("Tuning needs validation triples that are not in the training split, and the graph has none.")

    output_directory.mkdir(parents=True, exist_ok=True)
    request = build_run_request(graph, model, overrides, space=search_space, trial_minutes=trial_minutes)
    fixed_config = {"model": model} | overrides
    seed = overrides.get("seed", get_field_default(get_flag_fields(FAMILIES[model].config_class)["seed"]))
    default_trial_minutes = max(_DEFAULT_TRIAL_TIME_FRACTION * minutes, _MIN_DEFAULT_TRIAL_MINUTES)
    try:
        with lock_file(output_directory / LOCK_FILE, timeout=0):
            study = _open_study(output_directory, request, graph, trial_minutes or default_trial_minutes, seed)
            max_trial_minutes = study.user_attrs["trial_minutes"]
            # A trial that is much shorter than the others would not be comparable with them.
            min_trial_minutes = min(max_trial_minutes / 2, minutes / 4)
            while len(_list_finished_trials(study)) < trials:
                remaining_minutes = budget.deadline.remaining_seconds / 60
                if remaining_minutes < min_trial_minutes and study.trials:
                    break
                limit_minutes = min(max_trial_minutes, max(remaining_minutes, min_trial_minutes))
                _run_trial(study, graph, model, search_space, overrides, limit_minutes)
                _write_best_config(study, output_directory, fixed_config)
    except TimeoutError:
        raise InputError(f"Another search is running in {output_directory}.") from None
    result = _write_best_config(study, output_directory, fixed_config)
    if result is None:
        raise InputError(f"No trial finished. The last: {_build_trial_record(study.trials[-1])['cause']}")
    return result
