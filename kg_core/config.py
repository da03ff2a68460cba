"""Config fields that carry their help text and bounds, from which flags and validation are derived.

Each model family has one frozen dataclass of resolved values. User input is a mapping of overrides, which is
validated against that class.
"""

import difflib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, Field, dataclass, field, fields, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, get_args

from kg_core.errors import InputError

type Overrides = Mapping[str, Any]
"""The values that a user has set, by field name."""


@dataclass(frozen=True)
class Flag:
    """The user-facing declaration of a config field."""

    help: str
    choices: Sequence[Any]
    minimum: float
    maximum: float


def define_field(
    *,
    help: str | None = None,
    default: Any = MISSING,
    choices: Sequence[Any] = (),
    minimum: float = -math.inf,
    maximum: float = math.inf,
    is_static: bool = True,
) -> Any:
    """Declares a field of a config dataclass.

    Args:
        help: Help text of the flag. A field without one is internal, and users cannot set it.
        default: Omitted if the family's `resolve_config` derives the value from the model and the graph.
        choices: The allowed values, if they are few.
        minimum: Inclusive lower bound of a number.
        maximum: Inclusive upper bound of a number.
        is_static: Whether compiled code may depend on the value. See `strip_dynamic_fields`.
    """
    flag = None if help is None else Flag(help, choices, minimum, maximum)
    return field(default=default, metadata={"flag": flag, "is_static": is_static})


def get_flag_fields(config_class: type) -> dict[str, Field[Any]]:
    """Returns the fields that users can set, by name. Each has its `Flag` in `metadata["flag"]`."""
    return {spec.name: spec for spec in fields(config_class) if spec.metadata.get("flag")}


def get_field_default(spec: Field[Any]) -> Any:
    """Returns the declared default, or None if the value is derived."""
    return None if spec.default is MISSING else spec.default


def get_field_type(spec: Field[Any]) -> Any:
    """Returns `int` for a field of type `int` or `int | None`."""
    return (get_args(spec.type) or [spec.type])[0]


def _validate_value(spec: Field[Any], value: Any) -> Any:
    flag: Flag = spec.metadata["flag"]
    value_type = get_field_type(spec)
    if not isinstance(value, {int: Integral, float: Real}.get(value_type, value_type)):
        raise InputError(f"--{spec.name} must be of type {value_type.__name__}; got {value!r}.")
    if flag.choices and value not in flag.choices:
        raise InputError(f"--{spec.name} must be one of {', '.join(map(str, flag.choices))}; got {value!r}.")
    if value_type in (int, float) and not (math.isfinite(value) and flag.minimum <= value <= flag.maximum):
        is_bounded = flag.maximum < math.inf
        bounds = f"between {flag.minimum:,} and {flag.maximum:,}" if is_bounded else f"at least {flag.minimum:,}"
        raise InputError(f"--{spec.name} must be {bounds}; got {value}.")
    return value_type(value)  # A NumPy scalar is not JSON-serializable.


def validate_overrides(config_class: type, overrides: Overrides) -> dict[str, Any]:
    """Returns `overrides` with each value converted to its field's type, and without those that are None.

    Raises:
        InputError: A key is no flag of `config_class`, or a value has the wrong type or is out of range.
    """
    flag_fields = get_flag_fields(config_class)
    for name in sorted(overrides.keys() - flag_fields.keys()):
        hint = "".join(f" Did you mean {match!r}?" for match in difflib.get_close_matches(name, flag_fields, n=1))
        raise InputError(f"This model has no setting {name!r}.{hint}")
    return {name: _validate_value(flag_fields[name], value) for name, value in overrides.items() if value is not None}


def strip_dynamic_fields[Config](config: Config) -> Config:
    """Returns `config` as a static argument for `jax.jit`: fields declared with `is_static=False` are None.

    Configs that differ only in a seed, a learning rate or a training length then share their compiled code, which
    receives such values as arrays.
    """
    dynamic_fields = [spec.name for spec in fields(config) if not spec.metadata.get("is_static", True)]  # type: ignore[arg-type]
    return replace(config, **dict.fromkeys(dynamic_fields))  # type: ignore[type-var]


def read_overrides(source: Any) -> dict[str, Any]:
    """Returns the values in a JSON file or a mapping, by name. None gives an empty dict."""
    if source is None or isinstance(source, Mapping):
        return dict(source or {})
    try:
        overrides = json.loads(Path(source).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {source} as JSON: {getattr(error, 'strerror', None) or error}.") from None
    if not isinstance(overrides, dict):
        raise InputError(f'{source} must contain one JSON object, such as {{"dim": 100}}.')
    return overrides
