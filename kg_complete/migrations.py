"""Converts models of format versions 1 and 2 to the current format, in memory. No other module knows the old names.

Version 2 only added keys to version 1, so one conversion serves both.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from kg_core.calibration.answer_counts import ANSWER_COUNT_FEATURE, MIN_RATE_FEATURE, RATE_FEATURE
from kg_core.calibration.suggestions import build_default_calibrator
from kg_core.data.graph import Graph, create_empty_triples
from kg_core.scoring.top_k import SCORE_FEATURE_COUNT
from kg_core.storage.model_directory import FORMAT_VERSION, StoredModel

# The values that models had before these settings were stored.
_CONE_DEFAULTS = {
    "norm": 2,
    "squared": False,
    "dropout": 0.0,
    "feature_dropout": 0.0,
    "filters": 32,
    "centred": False,
    "interleaved": False,
    "encoder": None,
    "neighbors": 20,
    "layers": 1,
    "attention": "bilinear",
    "entity_dropout": 0.3,
    "gate_shift": 0.0,
    "pretrain": True,
    "neighbor_source": "composite",
    "hide_pair": False,
    "fallback": True,
    "vector_gate": False,
    "max_epochs": None,
    "log_negative_weight": 0.0,
}
_CONE_SETTING_NAMES = {
    "num_entities": "entity_count",
    "num_relations": "relation_count",
    "centred": "center_activations",
    "vector_gate": "per_dimension_gate",
}
_PLUS_SETTING_NAMES = {
    "num_relations": "relation_count",
    "parts": "components",
    "columns": "relation_bucket_count",
    "hidden": "hidden_dim",
    "widths": "beam_widths",
    "rules": "rule_bucket_count",
}
_NTN_SETTING_NAMES = {"stops_early": "early_stopping", "chained_start": "sequential_init"}
_LOGIT_EXCESS = 1.5
"""About how far the logit of a likely answer exceeds its log probability, which is what a log ratio needs."""
_CALIBRATION_BIN_NAMES = {"stated": "mean_probability", "found": "positive_fraction"}

# Regular expressions on an array's path and their replacements, applied in order.
_CONE_ARRAY_RULES = (
    (r"^shared/summary_length$", "shared/encoder_scale"),
    (r"^shared/", "dense_params/"),
)
_PLUS_ARRAY_RULES = (
    (r"^knowledge/memory/", "features/adjacency/"),
    (r"^knowledge/facts/", "features/triple_index/"),
    (r"^knowledge/", "features/"),
    (r"^(features/\w+)/starts$", r"\1/offsets"),
    (r"^features/adjacency/within$", "features/adjacency/cumulative_counts"),
    (r"^features/adjacency/ids$", "features/adjacency/targets"),
    (r"^features/adjacency/kinds$", "features/adjacency/edge_types"),
    (r"^features/adjacency/traits$", "features/adjacency/edge_features"),
    (r"^features/triple_index/links$", "features/triple_index/directed_relations"),
    (r"^features/counts$", "features/relation_counts"),
    (r"^projection/centre$", "pca/mean"),
    (r"^projection/directions$", "pca/components"),
    (r"^references$", "reference_entities"),
    (r"^candidates$", "candidate_embeddings"),
    (r"^mixer/shared$", "ensemble/global_weights"),
    (r"^mixer/gates$", "ensemble/gate_weights"),
    (r"^mixer/usual_cues$", "ensemble/query_feature_mean"),
    (r"^mixer/", "ensemble/"),
    (r"^pointer/shared/worth", "pointer/shared/output_scale"),
    (r"^pointer/shared/slopes", "pointer/shared/feature_weights"),
    (r"^pointer/shared/linked", "pointer/shared/direct_edge_bias"),
    (r"^(rotate|complex|pointer)/shared/", r"\1/dense_params/"),
    (r"^reader/probes", "reader/attention_queries"),
    (r"^reader/extras", "reader/score_params"),
    (r"^reader/kinds$", "reader/edge_type_embeddings"),
    (r"_by_link$", "_by_relation"),
)
# The ensemble's columns, whichever components the model kept. Two more follow for each path length.
_PLUS_FEATURE_NAMES = (
    "rotate.score",
    "complex.score",
    "reader.score",
    "reader.text_similarity",
    "priors.answered_once",
    "priors.answered_twice",
    "priors.log_answer_count",
    "priors.log_degree",
    "priors.is_isolated",
    "priors.is_anchor",
    "pointer.has_direct_edge",
    "pointer.direct_edge_bias",
)


def _rename_keys(mapping: Mapping[str, Any], new_names: Mapping[str, str]) -> dict[str, Any]:
    return {new_names.get(key, key): value for key, value in mapping.items()}


def _rename_arrays(arrays: Mapping[str, Any], rules: tuple[tuple[str, str], ...]) -> dict[str, Any]:
    renamed = {}
    for path, array in arrays.items():
        for pattern, replacement in rules:
            path = re.sub(pattern, replacement, path)
        renamed[path] = array
    return renamed


def _migrate_cone_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    return _rename_keys({**_CONE_DEFAULTS, **settings}, _CONE_SETTING_NAMES)


def _migrate_plus_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    decoders = [_migrate_cone_settings(decoder) for decoder in settings["decoders"]]
    feature_names = list(_PLUS_FEATURE_NAMES)
    for length in range(1, len(settings["widths"]) + 1):
        feature_names += [f"pointer.positive_paths_{length}", f"pointer.negative_paths_{length}"]
    return _rename_keys(settings, _PLUS_SETTING_NAMES) | {"decoders": decoders, "feature_names": feature_names}


def _migrate_calibration(calibration: Mapping[str, Any], graph: Graph) -> dict[str, Any]:
    """Builds an unfitted suggestion calibrator, for a model that has no validation split to fit one on.

    The weights `answers` gave an answer's probability if its query lacks one. The query's rate supplies that factor.
    """
    migrated = {"classification": calibration.get("triples")}
    if calibration.get("answers") is None:
        return migrated
    answer_weights = np.array(calibration["answers"], float)
    suggestion = build_default_calibrator(graph, create_empty_triples())
    columns = [*range(SCORE_FEATURE_COUNT), SCORE_FEATURE_COUNT + ANSWER_COUNT_FEATURE, -1]
    if answer_weights.shape != (len(suggestion.weights), len(columns)) or not np.isfinite(answer_weights).all():
        raise ValueError(f"the answer calibrator is not finite, or has the wrong shape {answer_weights.shape}")
    suggestion.weights[:, columns] = answer_weights
    suggestion.weights[:, -1] -= _LOGIT_EXCESS
    suggestion.weights[:, SCORE_FEATURE_COUNT + np.array([RATE_FEATURE, MIN_RATE_FEATURE])] = 0.5
    return migrated | {"suggestion": suggestion.to_json()}


def _migrate_calibration_bins(section: Mapping[str, Any]) -> dict[str, Any]:
    if not section.get("reliability"):
        return dict(section)
    return {**section, "reliability": [_rename_keys(row, _CALIBRATION_BIN_NAMES) for row in section["reliability"]]}


def migrate_report(report: Mapping[str, Any]) -> Any:
    """Returns a training report of any format version in the current one."""
    splits = {split: _migrate_calibration_bins(report[split]) for split in ("valid", "test") if report.get(split)}
    return _migrate_calibration_bins(report) | splits


def migrate_model(stored: StoredModel) -> StoredModel:
    """Returns `stored` in the current format. The arrays are renamed, never copied or changed."""
    if stored.version == FORMAT_VERSION:
        return stored
    if stored.model == "ntn":
        settings = _rename_keys(stored.settings, _NTN_SETTING_NAMES)
        arrays = stored.arrays
    elif stored.model == "cone-plus":
        settings = _migrate_plus_settings(stored.settings)
        arrays = _rename_arrays(stored.arrays, _PLUS_ARRAY_RULES)
    else:
        settings = _migrate_cone_settings(stored.settings)
        arrays = _rename_arrays(stored.arrays, _CONE_ARRAY_RULES)
    return replace(
        stored,
        version=FORMAT_VERSION,
        settings=settings,
        arrays=arrays,
        calibration=_migrate_calibration(stored.calibration, stored.graph),
        report=migrate_report(stored.report),
    )
