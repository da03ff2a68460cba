"""The search spaces of `kgc tune`."""

from collections.abc import Mapping
from typing import Any

from cone_jax.config import BILINEAR_DECODERS, MODEL_NAMES, TEXT_MODELS, get_decoder_name
from kg_complete.registry import validate_model_overrides
from kg_core.config import Overrides, read_overrides
from kg_core.errors import InputError
from kg_core.readers.records import FilePath

type SearchSpace = dict[str, Any]
"""By setting name, a list of choices or a range: a dict with `low`, `high` and optionally `log`."""


def _build_log_range(low: float, high: float) -> dict[str, Any]:
    return {"low": low, "high": high, "log": True}


def _has_gmn_encoder(model_name: str, overrides: Overrides) -> bool:
    return model_name.startswith("cone-") and overrides.get("encoder", "gmn") == "gmn"


def _build_default_space(model_name: str, overrides: Overrides) -> SearchSpace:
    if model_name == "ntn":
        return {
            "dim": [50, 100, 200],
            "slices": [2, 3, 4],
            "regularization": _build_log_range(1e-5, 1e-2),
            "negatives": [5, 10, 20],
        }
    space: SearchSpace = {
        "dim": [100, 200, 400],
        "negatives": [128, 256, 512, 1024, 2048],
        "batch_size": [128, 256, 512, 1024],
    }
    if model_name not in MODEL_NAMES:
        return space
    decoder_name = get_decoder_name(model_name)
    space |= {"learning_rate": _build_log_range(0.03, 0.5), "relation_learning_rate": _build_log_range(0.003, 0.05)}
    if decoder_name in BILINEAR_DECODERS:
        space["regularization"] = _build_log_range(0.003, 0.3)
    elif decoder_name == "conve":
        space |= {"dropout": {"low": 0.0, "high": 0.5}, "network_learning_rate": _build_log_range(3e-4, 1e-2)}
    else:
        space |= {"temperature": _build_log_range(0.3, 4.0), "norm": [1, 2]}
    if model_name != decoder_name:
        space |= {"neighbors": [5, 10, 20, 40], "entity_dropout": {"low": 0.0, "high": 0.7}}
    if _has_gmn_encoder(model_name, overrides):
        space["layers"] = [1, 2, 3]
    return space


def _build_paper_space(model_name: str, overrides: Overrides) -> SearchSpace:
    """The CoNE paper's grid. Its learning rate is Adam's, so here it applies to the relations and the network."""
    if model_name not in MODEL_NAMES:
        raise InputError(f"--space paper is the CoNE paper's grid, which does not apply to --model {model_name}.")
    decoder_name = get_decoder_name(model_name)
    learning_rates = [0.0001, 0.0005, 0.001]
    space: SearchSpace = {"dim": [100, 200, 400, 600], "relation_learning_rate": learning_rates}
    if decoder_name in ("transe", "rotate"):
        space["margin"] = [3, 6, 9, 12, 24]
    if model_name.startswith("cone-") or model_name in (*TEXT_MODELS, "conve"):
        space["network_learning_rate"] = learning_rates
    if model_name != decoder_name:
        space["neighbors"] = [5, 10, 20]
    if _has_gmn_encoder(model_name, overrides):
        space["layers"] = [1, 3, 5]
    return space


def _check_values(model_name: str, setting_name: str, values: Any) -> None:
    """Raises InputError unless `values` is a list or a range of valid values of the setting."""
    is_range = isinstance(values, dict) and {"low", "high"} <= values.keys() <= {"low", "high", "log"}
    if not is_range and not (isinstance(values, list) and values):
        raise InputError(
            f'--space: {setting_name} needs a list, or a range such as {{"low": 0.1, "high": 1, "log": true}}; '
            f"got {values!r}."
        )
    for value in (values["low"], values["high"]) if is_range else values:
        validate_model_overrides(model_name, {setting_name: value})
    if is_range and not (values["low"] < values["high"] and (values["low"] > 0 or not values.get("log"))):
        raise InputError(
            f"--space: low of {setting_name} must be below high, and above 0 in a log range; got {values!r}."
        )


def resolve_search_space(model_name: str, source: FilePath | Mapping[str, Any], overrides: Overrides) -> SearchSpace:
    """Returns the validated space, without the settings that `overrides` fixes.

    `source` is "default", "paper", the path of a JSON file, or a mapping.
    """
    if source == "default":
        space = _build_default_space(model_name, overrides)
    elif source == "paper":
        space = _build_paper_space(model_name, overrides)
    else:
        space = read_overrides(source)
    for setting_name, values in space.items():
        _check_values(model_name, setting_name, values)
    space = {setting_name: values for setting_name, values in space.items() if setting_name not in overrides}
    if not space:
        raise InputError("There is no setting left to tune. Omit some of the flags, or give another --space.")
    return space
