"""Loads a model directory: read, migrate, build the scorer."""

from itertools import chain
from pathlib import Path
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import unflatten_dict

from kg_complete.migrations import migrate_model
from kg_complete.model import Model
from kg_complete.registry import get_family
from kg_complete.report.schema import TrainingReport
from kg_core.calibration.calibrators import Calibration
from kg_core.readers.records import FilePath
from kg_core.runtime.devices import store_weights
from kg_core.scoring.scorer import Weights
from kg_core.storage.model_directory import read_model, translate_read_errors


def _check_weights(model: Model) -> None:
    """Traces the scorer without running it, which raises if the weights' shapes do not match the settings."""

    def compute_scores(weights: Weights) -> jax.Array:
        encoded = model.scorer.encode_queries(weights, jnp.zeros((2, 3), jnp.int32))
        return model.scorer.score_candidates(weights, encoded, jnp.zeros(2, jnp.int32))

    jax.eval_shape(compute_scores, model.weights)


def _check_calibration(calibration: Calibration, relation_count: int) -> None:
    weights = calibration.classification
    if weights is not None and (weights.shape != (relation_count, 2) or not np.isfinite(weights).all()):
        raise ValueError(
            f"the classification calibrator must be finite and of shape {relation_count, 2}; got shape {weights.shape}"
        )


def _check_metrics(report: TrainingReport) -> None:
    for metrics in filter(None, (report["valid"], report["test"])):
        groups = [metrics[key].values() for key in ("by_side", "by_category", "by_relation")]
        for row in chain([metrics, metrics["raw"]], *groups):
            for key in ("mrr", "mr", "hits@1", "hits@3", "hits@10", "queries"):
                if not isinstance(row[key], int | float):
                    raise ValueError(f"the report's metric {key!r} must be a number; got {row[key]!r}")


def _check_consistency(model: Model) -> None:
    """Raises an exception if the settings, calibration or report do not match the model's weights and graph."""
    _check_weights(model)
    _check_calibration(model.calibration, len(model.graph.relations))
    _check_metrics(model.report)
    model.render_report()


def load(path: FilePath) -> Model:
    """Loads a directory written by `Model.save` or `kgc train`, in this release or an earlier one.

    The directory holds only arrays and JSON, so loading executes no code from it, and it is never modified.

    Raises:
        InputError: `path` is not a model directory, is corrupt, or has a newer format.
    """
    directory = Path(path)
    stored = read_model(directory)
    with translate_read_errors(directory):
        stored = migrate_model(stored)
    weights = store_weights(unflatten_dict(stored.arrays, sep="/"))
    with translate_read_errors(directory):
        family = get_family(stored.model)
        model = Model(
            name=stored.model,
            settings=stored.settings,
            scorer=family.build_scorer(family.parse_config(stored.settings)),
            weights=weights,
            graph=stored.graph,
            report=cast(TrainingReport, stored.report),
            calibration=Calibration.from_json(stored.calibration, stored.graph),
        )
        if not stored.has_checksum:
            _check_consistency(model)
    return model
