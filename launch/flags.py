"""The groups of flags that several commands share, and the functions that read them."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import kg_complete
from kg_complete.registry import DEFAULT_MODEL, FAMILIES
from kg_core.errors import InputError
from kg_core.options import DEFAULT_HOLDOUT, SPLIT_METHODS, FileFormat

from .command import Command

if TYPE_CHECKING:
    from kg_core.data.graph import Graph

_CONFIG_CLASSES = list(dict.fromkeys(entry.config_class for entry in FAMILIES.values()))
ANNOTATION_FLAGS = ("names", "descriptions", "types", "literals")


def define_annotation_flags(command: Command) -> None:
    command.define_flag(str, "names", None, "A file of entity ids and their names.")
    command.define_flag(str, "descriptions", None, "A file of entity ids and their descriptions.")
    command.define_flag(str, "types", None, "A file of entity ids and their types, a row for each type.")
    command.define_flag(str, "literals", None, "A file of entity ids, attributes and values, or a table of nodes.")


def define_text_encoder_flag(command: Command) -> None:
    command.define_flag(str, "text_encoder", None, "The new location of the model's sentence encoder, if it has moved.")


def define_data_flags(command: Command) -> None:
    define_annotation_flags(command)
    command.define_flag(
        float, "holdout", DEFAULT_HOLDOUT, "The fraction of triples to hold out if DATA has no validation split."
    )
    command.define_flag(
        str, "split", "random", f"What to hold out: triples, whole entities or the latest. {'|'.join(SPLIT_METHODS)}."
    )
    command.define_flag(str, "target", None, "The relations to validate, test and report on, separated by commas.")
    command.define_config_flags(FileFormat)


def read_graph_with_flags(command: Command, data: str) -> "Graph":
    """Reads `data` as the flags of `define_data_flags` specify."""
    options = command.get_flag_values("holdout", "split", "target", *ANNOTATION_FLAGS)
    return kg_complete.read_graph(data, **options, **command.get_set_flags(FileFormat))


def define_model_flags(command: Command) -> None:
    command.define_flag(str, "model", DEFAULT_MODEL, f"One of: {', '.join(FAMILIES)}.")
    for config_class in _CONFIG_CLASSES:
        model_names = [name for name, entry in FAMILIES.items() if entry.config_class is config_class]
        command.define_config_flags(config_class, f"Settings of {', '.join(model_names)}")


def get_model_overrides(command: Command) -> dict[str, Any]:
    """Returns those flags of `define_model_flags` that the command line contains, including `model`."""
    overrides: dict[str, Any] = {}
    for config_class in _CONFIG_CLASSES:
        overrides |= command.get_set_flags(config_class)
    if command.is_flag_set("model"):
        overrides["model"] = command.flags.model
    return overrides


def define_model_output_flags(command: Command) -> None:
    command.define_flag(str, "out", None, "The directory to save the model in. It must be new or empty.")
    command.define_switch("overwrite", "Replace the model in --out. Other files there are kept.")
    command.define_flag(float, "minutes", None, "A time limit for the whole command. Training is planned to fit it.")


def check_output_flag(command: Command, expected_value: str) -> None:
    """Raises InputError if --out is not set. The message describes it as `expected_value`."""
    if not command.flags.out:
        raise InputError(f"--out is required: {expected_value}.")


def define_prediction_output_flags(command: Command) -> None:
    command.define_flag(str, "out", None, "Write the results to this .csv, .jsonl or .nt file instead of stdout.")
    command.define_switch("overwrite", "Replace the --out file if it exists.")


def check_prediction_output_flags(command: Command) -> None:
    """Raises InputError if --out cannot be written, so that the command fails before it loads a model."""
    from kg_core.exporters.predictions import check_predictions_file

    if command.flags.out:
        check_predictions_file(Path(command.flags.out), command.flags.overwrite)


def split_list_flag(value: str) -> list[str]:
    """Returns the items of a comma-separated flag value."""
    return [item.strip() for item in value.split(",")]
