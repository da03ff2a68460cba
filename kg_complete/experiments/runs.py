"""Runs of one model on one dataset, and the directory that caches their results as JSON files."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import jax

from cone_jax.config import BILINEAR_DECODERS, get_decoder_name
from kg_complete.pipeline.fitting import fit_model
from kg_core.config import Overrides
from kg_core.data.graph import Graph
from kg_core.evaluation.metrics import SplitMetrics
from kg_core.family import FitReport
from kg_core.progress import log
from kg_core.readers.graph import read_graph
from kg_core.storage.atomic import build_json_writer, write_atomically
from kg_core.storage.model_directory import translate_read_errors
from kg_core.training.budget import TimeBudget
from kg_core.training.loop import FitContext

_CONTROL_EPOCHS = 10
# The keys of a row's overrides, in this order, form the name of its cached file.
_OVERRIDES_BY_ROW: dict[str, Overrides] = {
    "DKRL (CNN)": {"model": "dkrl"},
    "Jointly (CBOW)": {"model": "jointly-cbow"},
    "Jointly (LSTM)": {"model": "jointly-lstm"},
    "Jointly (Att_LSTM)": {"model": "jointly-att-lstm"},
    "CoNE (CBOW)": {"model": "cone-transe", "encoder": "cbow"},
    "CoNE (GCN)": {"model": "cone-transe", "encoder": "gcn"},
    "CoNE (GMN)": {"model": "cone-transe"},
    "RotatE (Baseline)": {"model": "rotate"},
    **{f"CoNE (ComNei-{count})": {"model": "cone-rotate", "neighbors": count} for count in (3, 5, 10)},
    "CoNE (ComNei-20)": {"model": "cone-rotate"},
    "CoNE (LocNei-20)": {"model": "cone-rotate", "neighbor_source": "local"},
    "CoNE (SemNei-20)": {"model": "cone-rotate", "neighbor_source": "semantic"},
    # A cone- model trains two stages of `epochs` each, so the decoder gets twice as many.
    "Decoder alone": {"model": "rotate", "epochs": 2 * _CONTROL_EPOCHS},
    "Shuffled neighbours": {"model": "cone-rotate", "epochs": _CONTROL_EPOCHS, "neighbor_source": "shuffled"},
    "Composite neighbours": {"model": "cone-rotate", "epochs": _CONTROL_EPOCHS},
}
# For the datasets that have no preset of their own. WN18RR is WN18 without its inverse relations, so they share
# one. The FB15k-237 presets are too slow for a run on FB15k.
_PRESET_BY_DATASET = {"wn18": "wn18rr", "fb15k": None}


class TrainingRun(FitReport):
    """The cached result of training and testing one model on one dataset."""

    minutes: float
    """The time limit."""
    seconds: float
    settings: dict[str, Any]
    test: SplitMetrics
    """Without `by_relation`."""


def get_row_overrides(row_name: str) -> dict[str, Any]:
    """Returns the model name, under `model`, and the settings that define a row of a link prediction table."""
    return dict(_OVERRIDES_BY_ROW.get(row_name, {"model": row_name.lower()}))


class ExperimentCache:
    """The graphs that have been read, in memory, and the finished runs, on disk.

    Args:
        output_directory: Has a subdirectory of runs for each dataset.
        data_directory: Has a subdirectory of splits for each dataset. None downloads datasets by name.
    """

    def __init__(self, output_directory: Path, data_directory: Path | None) -> None:
        self.output_directory = output_directory
        self._data_directory = data_directory
        self._graphs: dict[str, Graph] = {}

    def load_graph(self, dataset: str) -> Graph:
        if dataset not in self._graphs:
            self._graphs[dataset] = read_graph(self._data_directory / dataset if self._data_directory else dataset)
        return self._graphs[dataset]

    def _get_run_path(self, dataset: str, overrides: Overrides) -> Path:
        file_stem = "_".join(f"{name}={value}" for name, value in overrides.items())
        return self.output_directory / dataset / f"{file_stem}.json"

    def load_run(self, dataset: str, overrides: Overrides) -> Any:
        """Returns what `save_run` stored for these arguments, or None."""
        path = self._get_run_path(dataset, overrides)
        if not path.is_file():
            return None
        with translate_read_errors(path, "run"):
            return json.loads(path.read_bytes())

    def save_run(self, dataset: str, overrides: Overrides, run: Mapping[str, Any]) -> None:
        path = self._get_run_path(dataset, overrides)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, build_json_writer(run, indent=1))


def train_and_evaluate(graph: Graph, dataset: str, row_overrides: Overrides, minutes: float) -> TrainingRun:
    """Trains a model and ranks the test split. It skips calibration, so nearly all the time goes to training.

    Args:
        graph: The dataset's graph.
        dataset: Its name, which selects the preset.
        row_overrides: The result of `get_row_overrides`.
        minutes: The time limit of training and ranking together.
    """
    budget = TimeBudget(minutes)
    overrides = dict(row_overrides)
    model_name = overrides.pop("model")
    if model_name not in BILINEAR_DECODERS:
        overrides["preset"] = _PRESET_BY_DATASET.get(dataset, dataset)
    if model_name != get_decoder_name(model_name):
        overrides["fallback"] = False  # A row reports the model that it names, even if its decoder alone is better.
    log.info(f"Training {model_name} on {dataset}, for up to {minutes:g} minutes: {overrides}")
    model = fit_model(graph, model_name, overrides, FitContext(budget))
    test_metrics = model.evaluate_split("test", budget.deadline)
    run = {
        "minutes": minutes,
        "seconds": budget.elapsed_seconds,
        "settings": model.settings,
        "test": {key: value for key, value in test_metrics.items() if key != "by_relation"},
        **{key: value for key, value in model.report.items() if key in FitReport.__optional_keys__},
    }
    jax.clear_caches()
    return cast(TrainingRun, run)
