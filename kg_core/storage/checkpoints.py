"""The checkpoint directory of a training run: its metadata, and the latest state of each stage."""

import json
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from kg_core.errors import InputError
from kg_core.runtime.distributed import broadcast_value, is_primary_process
from kg_core.storage.atomic import build_json_writer, write_atomically
from kg_core.storage.model_directory import (
    CHECKPOINT_DIRECTORY,
    MANIFEST_FILE,
    RUN_FILE,
    read_arrays,
    translate_read_errors,
)

CHECKPOINT_VERSION = 2

_RESTART_ADVICE = "To start again, give --overwrite instead of --resume."


class Checkpoint(NamedTuple):
    metadata: dict[str, Any]
    """JSON-compatible values."""
    arrays: dict[str, Any]
    """Nested dicts of host arrays."""


class RunMetadata(TypedDict):
    version: int
    request: Any
    """The data and flags of the run, which a resumed run must match."""
    decisions: dict[str, Any]
    replaces_model: bool
    """Whether the output directory held another run's model when this run began."""


def _format_path(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def flatten_state(state: Any) -> dict[str, Any]:
    """Returns the leaves of a pytree by their path."""
    return {_format_path(path): leaf for path, leaf in jax.tree.leaves_with_path(state)}


def unflatten_state[State](arrays: Mapping[str, Any], template: State) -> State:
    """The inverse of `flatten_state`. Raises InputError unless `arrays` has the paths and shapes of `template`."""
    expected_shapes = {path: np.shape(leaf) for path, leaf in flatten_state(template).items()}
    if {path: np.shape(array) for path, array in arrays.items()} != expected_shapes:
        raise InputError(f"The checkpoint's arrays do not match the model. {_RESTART_ADVICE}")
    return jax.tree.map_with_path(lambda path, _: arrays[_format_path(path)], template)


def read_run_metadata(output_directory: Path) -> RunMetadata | None:
    """Returns the metadata of the unfinished run in `output_directory`, or None if there is none."""
    path = output_directory / CHECKPOINT_DIRECTORY / RUN_FILE
    if not path.is_file():
        return None
    with translate_read_errors(output_directory, "checkpoint"):
        run = json.loads(path.read_bytes())
        if run.get("version") != CHECKPOINT_VERSION:
            raise InputError(f"The checkpoint in {output_directory} is from another release. {_RESTART_ADVICE}")
        return RunMetadata(
            version=run["version"],
            request=run["request"],
            decisions=run["decisions"],
            replaces_model=run["replaces_model"],
        )


def remove_checkpoints(output_directory: Path) -> None:
    """Deletes the checkpoint directory. The run file goes first, because the rest is ignored without it."""
    directory = output_directory / CHECKPOINT_DIRECTORY
    if directory.is_dir():
        (directory / RUN_FILE).unlink(missing_ok=True)
        shutil.rmtree(directory)


class CheckpointStore:
    """Reads and writes the checkpoints of one run. The caller holds the lock of the output directory."""

    def __init__(
        self, output_directory: Path | None = None, request: Any = None, resumed_run: RunMetadata | None = None
    ) -> None:
        """Opens the store of a new or resumed run. A new run writes nothing before its first checkpoint.

        Args:
            output_directory: The model directory. If None, decisions are kept in memory and nothing is written.
            request: The data and flags of a new run, as JSON-compatible values.
            resumed_run: The result of `read_run_metadata`, to continue that run.
        """
        self._output_directory = output_directory
        self._has_directory = resumed_run is not None
        has_model = output_directory is not None and (output_directory / MANIFEST_FILE).exists()
        self._run = resumed_run or RunMetadata(
            version=CHECKPOINT_VERSION, request=request, decisions={}, replaces_model=has_model
        )

    @property
    def is_persistent(self) -> bool:
        return self._output_directory is not None

    @property
    def replaces_model(self) -> bool:
        """Whether the output directory held another run's model when this run began."""
        return self._run["replaces_model"]

    def get_decision(self, name: str) -> Any:
        """Returns the recorded decision, or None."""
        return self._run["decisions"].get(name)

    def get_or_record_decision[Decision](self, name: str, decide: Callable[[], Decision]) -> Decision:
        """Makes a choice that depends on the clock or the network once per run, and equal on all hosts.

        The result of `decide` must be JSON-compatible and under 1 KB.
        """
        if name not in self._run["decisions"]:
            self._run["decisions"][name] = broadcast_value(decide())
        return self._run["decisions"][name]

    def check_unchanged(self, description: str, value: Any) -> None:
        """Records a value that the run depends on. Raises InputError if the run has recorded another."""
        if self.get_or_record_decision(description, lambda: value) != value:
            raise InputError(f"Cannot resume: {description} has changed. {_RESTART_ADVICE}")

    def read_checkpoint(self, stage_name: str) -> Checkpoint | None:
        """Returns this run's latest checkpoint of the stage, or None. Raises InputError if it is corrupt."""
        if self._output_directory is None or not self._has_directory:
            return None
        path = self._output_directory / CHECKPOINT_DIRECTORY / f"{stage_name}.npz"
        if not path.is_file():
            return None
        with translate_read_errors(self._output_directory, "checkpoint"), path.open("rb") as file:
            arrays = read_arrays(file)
            return Checkpoint(json.loads(arrays.pop("metadata").tobytes()), unflatten_dict(arrays, sep="/"))

    def write_checkpoint(self, stage_name: str, checkpoint: Checkpoint) -> None:
        """Replaces the stage's checkpoint. Only the primary process writes."""
        if self._output_directory is None or not is_primary_process():
            return
        directory = self._output_directory / CHECKPOINT_DIRECTORY
        if not self._has_directory:
            remove_checkpoints(self._output_directory)
            directory.mkdir(mode=0o700)  # The model that the run will replace may be private.
            self._has_directory = True
        arrays = flatten_dict(checkpoint.arrays, sep="/")
        arrays["metadata"] = np.frombuffer(json.dumps(checkpoint.metadata).encode(), np.uint8)
        write_atomically(directory / RUN_FILE, build_json_writer(self._run))
        write_atomically(directory / f"{stage_name}.npz", lambda file: np.savez(file, **arrays))
