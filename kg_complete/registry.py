"""The config class and the family module of each model name. Imports no JAX."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from cone_jax import config as cone_config
from cone_jax.plus import config as plus_config
from kg_core.config import Overrides, get_flag_fields, validate_overrides
from kg_core.errors import InputError
from ntn_jax import config as ntn_config

if TYPE_CHECKING:
    from kg_core.family import ModelFamily

DEFAULT_MODEL = "cone-plus"


class FamilyEntry(NamedTuple):
    config_class: type
    check_overrides: Callable[[str, Overrides], None]
    """Given the model name and its overrides, raises InputError for the conflicts that do not depend on the graph."""
    module_name: str
    """The module that implements `ModelFamily`."""


_PLUS_ENTRY = FamilyEntry(plus_config.PlusConfig, plus_config.check_overrides, "cone_jax.plus.family")
_CONE_ENTRY = FamilyEntry(cone_config.ConeConfig, cone_config.check_overrides, "cone_jax.family")
_NTN_ENTRY = FamilyEntry(ntn_config.NtnConfig, ntn_config.check_overrides, "ntn_jax.family")

FAMILIES: dict[str, FamilyEntry] = {
    "cone-plus": _PLUS_ENTRY,
    **dict.fromkeys(cone_config.MODEL_NAMES, _CONE_ENTRY),
    "ntn": _NTN_ENTRY,
}


def _get_entry(model_name: str) -> FamilyEntry:
    if model_name not in FAMILIES:
        raise InputError(f"There is no model {model_name!r}. Choose from {', '.join(FAMILIES)}.")
    return FAMILIES[model_name]


def get_family(model_name: str) -> "ModelFamily[Any]":
    """Imports the model's family module. Raises InputError if there is no such model."""
    return cast("ModelFamily[Any]", import_module(_get_entry(model_name).module_name))


def validate_model_overrides(model_name: str, overrides: Overrides) -> dict[str, Any]:
    """Returns `overrides` with each value converted to its field's type, and without those that are None.

    Raises:
        InputError: The model or a setting is unknown, a value is invalid, or two values conflict. For a setting of
            another model, the message names that model.
    """
    entry = _get_entry(model_name)
    for setting_name in overrides:
        model_names = [name for name, other in FAMILIES.items() if setting_name in get_flag_fields(other.config_class)]
        if model_names and model_name not in model_names:
            example = "cone-rotate" if "cone-rotate" in model_names else model_names[0]
            raise InputError(
                f"--model {model_name} has no setting {setting_name!r}. "
                f"It applies to other models, such as --model {example}."
            )
    validated = validate_overrides(entry.config_class, overrides)
    entry.check_overrides(model_name, validated)
    return validated
