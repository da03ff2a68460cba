"""The record of a run's data and flags, and its comparison for `--resume`."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kg_complete.registry import FAMILIES, get_family
from kg_complete.report.schema import RunRequest
from kg_core.config import Overrides, get_field_default, get_flag_fields
from kg_core.data.arrays import Triples
from kg_core.data.graph import Graph


def _hash_values(values: Triples | Sequence[str]) -> str:
    content = values.tobytes() if isinstance(values, np.ndarray) else json.dumps(list(values)).encode()
    return hashlib.sha256(content).hexdigest()[:16]


def hash_graph(graph: Graph) -> dict[str, str]:
    """Returns a short hash of each section of `graph`. The keys are stored, and appear in error messages."""
    return {
        "entities": _hash_values(graph.entities.labels),
        "relations": _hash_values(graph.relations.labels),
        "training triples": _hash_values(graph.train),
        "validation triples": _hash_values(np.concatenate([graph.valid, graph.valid_false])),
        "test triples": _hash_values(np.concatenate([graph.test, graph.test_false])),
        **({"targets": _hash_values(np.array(graph.targets, np.int32))} if graph.targets else {}),
        "names": _hash_values([*graph.entities.names, *graph.relations.names]),
        "descriptions": _hash_values(graph.entities.descriptions),
    }


def build_run_request(graph: Graph, model_name: str, overrides: Overrides, **command_flags: Any) -> RunRequest:
    """Records validated `overrides`, and those of `command_flags` that are not None."""
    set_flags = {name: value for name, value in command_flags.items() if value is not None}
    return RunRequest(flags={**overrides, "model": model_name, **set_flags}, data=hash_graph(graph))


def drop_default_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a request's flags without the settings that equal their declared default, such as `--seed 0`."""
    entry = FAMILIES.get(flags["model"])
    flag_fields = get_flag_fields(entry.config_class) if entry else {}
    defaults = {name: get_field_default(spec) for name, spec in flag_fields.items()}
    return {name: value for name, value in flags.items() if value != defaults.get(name)}


def _resolve_config(flags: Mapping[str, Any], graph: Graph) -> Any:
    model_name = flags["model"]
    flag_fields = get_flag_fields(FAMILIES[model_name].config_class)
    overrides = {name: value for name, value in flags.items() if name in flag_fields}
    return get_family(model_name).resolve_config(model_name, overrides, graph)


def _diff_flags(previous: Mapping[str, Any], current: Mapping[str, Any]) -> list[str]:
    return [
        f"--{name} was {previous.get(name, 'its default')}, and is now {current.get(name, 'its default')}"
        for name in sorted({*previous, *current})
        if previous.get(name) != current.get(name)
    ]


def diff_requests(previous: RunRequest, current: RunRequest, graph: Graph) -> list[str]:
    """Returns a phrase for each difference that can change the result. `graph` is the data of `current`."""
    differences = _diff_flags(drop_default_flags(previous["flags"]), drop_default_flags(current["flags"]))
    section_names = current["data"] | previous["data"]
    if changed_sections := [name for name in section_names if previous["data"].get(name) != current["data"].get(name)]:
        differences.append(f"the data has changed in its {', '.join(changed_sections)}")
    if differences or "preset" not in current["flags"]:
        return differences
    # A setting that equals its declared default still has an effect if it overrides the preset.
    differences = _diff_flags(previous["flags"], current["flags"])
    if differences and _resolve_config(previous["flags"], graph) != _resolve_config(current["flags"], graph):
        return differences
    return []
