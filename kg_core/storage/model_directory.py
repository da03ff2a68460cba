"""The model directory: data files, an HTML report, and a manifest that refers to the data files.

Data files are content-addressed, and the manifest is replaced last. A reader therefore sees either the complete old
model or the complete new one, however a write ends. Files of other programs are never modified. Writers hold the
directory's lock. Readers take no lock, so a read-only directory can be loaded.
"""

import hashlib
import json
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from kg_core.data.graph import Graph
from kg_core.errors import InputError
from kg_core.progress import log
from kg_core.runtime.deadline import NO_DEADLINE, Deadline
from kg_core.runtime.locking import LOCK_FILE, lock_directory
from kg_core.runtime.memory import check_memory_limit
from kg_core.storage.atomic import (
    WriteFn,
    build_json_writer,
    is_temporary_file,
    remove_abandoned_files,
    stage_file,
    write_atomically,
)
from kg_core.storage.graph_files import deserialize_graph, serialize_graph

FORMAT = "kg-complete model"
FORMAT_VERSION = 3
"""All versions have the same files. They differ in the keys of settings, weights, calibration and report."""
MANIFEST_FILE = "model.json"
REPORT_FILE = "report.html"
REPORT_MARKER = b'<meta name="generator" content="kg-complete">'
CHECKPOINT_DIRECTORY = "checkpoint.kgc"
RUN_FILE = "run.json"

_MANIFEST_SECTIONS = ("model", "settings", "report", "calibration")
_DATA_FILE = re.compile(r"(weights|triples|labels)-([0-9a-f]{16})\.(npz|json)")
_DIGEST_LENGTH = 16
_REPORT_HEADER_BYTES = 1000


@dataclass(frozen=True)
class StoredModel:
    """The contents of a model directory, under the names that its format version uses."""

    model: str
    """The model's name, such as `cone-plus`."""
    settings: dict[str, Any]
    report: Mapping[str, Any]
    calibration: Mapping[str, Any]
    graph: Graph
    arrays: dict[str, Any]
    """The weights, by slash-separated path."""
    has_checksum: bool = True
    """Whether the manifest was verified against its own checksum. Releases up to 0.4.0 wrote none."""
    version: int = FORMAT_VERSION


def _list_data_files(directory: Path) -> set[str]:
    return {path.name for path in directory.iterdir() if _DATA_FILE.fullmatch(path.name)}


def _has_unfinished_run(directory: Path) -> bool:
    return (directory / CHECKPOINT_DIRECTORY / RUN_FILE).exists()


def _has_foreign_manifest(directory: Path) -> bool:
    """Returns whether model.json is another program's. A corrupt one is recognized by the data files or its format."""
    if not (path := directory / MANIFEST_FILE).exists():
        return False
    if not path.is_file():
        return True
    try:
        return json.loads(path.read_bytes())["format"] != FORMAT
    except (KeyError, TypeError):
        return True
    except (ValueError, RecursionError):
        return not _list_data_files(directory) and FORMAT.encode() not in path.read_bytes()


def _is_replaceable_report(path: Path) -> bool:
    """Returns whether `path` is absent, or a report that kg-complete generated."""
    if not path.is_file():
        return not path.exists()
    with path.open("rb") as file:
        return REPORT_MARKER in file.read(_REPORT_HEADER_BYTES)


def _is_empty(directory: Path) -> bool:
    """Returns whether `directory` has only files left by a command that was killed before its first save."""
    paths = list(directory.iterdir())
    has_incomplete_write = any(map(is_temporary_file, paths))

    def is_ignored(path: Path) -> bool:
        if path.name == CHECKPOINT_DIRECTORY:
            return not _has_unfinished_run(directory)
        if path.name == REPORT_FILE:
            return has_incomplete_write and _is_replaceable_report(path)
        if _DATA_FILE.fullmatch(path.name):
            return has_incomplete_write
        return path.name == LOCK_FILE or is_temporary_file(path)

    return all(map(is_ignored, paths))


def check_destination(
    directory: Path, overwrite: bool, advice: str = "Give a new or empty directory, or --overwrite."
) -> None:
    """Raises InputError unless a model can be saved in `directory`, so that the error precedes training.

    Args:
        directory: Need not exist.
        overwrite: Whether the directory may be non-empty. Another program's model.json is rejected regardless.
        advice: The remedy in the error message for a non-empty directory.
    """
    try:
        if directory.exists() and not directory.is_dir():
            raise InputError(f"{directory} is a file. Give a new or empty directory.")
        if _has_foreign_manifest(directory):
            raise InputError(
                f"{directory / MANIFEST_FILE} is not a kg-complete model, and is never replaced. "
                "Give another directory."
            )
        if directory.exists() and not overwrite and not _is_empty(directory):
            if _has_unfinished_run(directory):
                raise InputError(
                    f"{directory} holds an unfinished run. Continue it with --resume, or give --overwrite."
                )
            contents = "a model" if (directory / MANIFEST_FILE).exists() else "other files"
            raise InputError(f"{directory} already holds {contents}. {advice}")
        existing_ancestor = next(path for path in (directory, *directory.absolute().parents) if path.exists())
        tempfile.TemporaryFile(dir=existing_ancestor).close()
    except OSError as error:
        raise InputError(f"Cannot write to {directory}: {error.strerror}.") from None


@contextmanager
def lock_destination(directory: Path | None, overwrite: bool, deadline: Deadline = NO_DEADLINE) -> Iterator[None]:
    """Checks that a model may be saved in `directory`, and holds its lock until the context exits.

    Does nothing if `directory` is None. `deadline` limits the wait for another writer.
    """
    if directory is None:
        yield
        return
    check_destination(directory, overwrite)
    with lock_directory(directory, deadline):
        check_destination(directory, overwrite)  # Another writer may have finished during the wait.
        yield


def _compute_file_digest(file: BinaryIO) -> str:
    return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LENGTH]  # type: ignore[call-overload]


def _compute_checksum(manifest: dict[str, Any]) -> str:
    """Returns a digest of the manifest's values, which does not depend on whitespace or the order of keys."""
    content = {key: value for key, value in manifest.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:_DIGEST_LENGTH]


@contextmanager
def _replace_report(path: Path, report_html: str) -> Iterator[None]:
    """Replaces report.html, and restores the previous one if the context raises OSError."""
    if not _is_replaceable_report(path):
        log.warning(f"{path} was not generated by kg-complete, so it is not replaced.")
        yield
        return
    previous_content = path.read_bytes() if path.exists() else None
    permission_source = path if path.exists() else path.with_name(MANIFEST_FILE)
    with stage_file(permission_source, lambda file: file.write(report_html.encode())) as staged_path:
        staged_path.replace(path)
    try:
        yield
    except OSError:
        with suppress(OSError):
            if previous_content is None:
                path.unlink()
            else:
                write_atomically(path, lambda file: file.write(previous_content))
        raise


def _commit_model(directory: Path, manifest: dict[str, Any], report_html: str, staged_files: dict[str, Path]) -> None:
    """Renames the data files, then the report, then the manifest, whose rename is the commit point.

    `staged_files` maps the final name of each new data file to its temporary file. Afterward, the data files that the
    current manifest does not need are deleted: the old ones on success, and the new ones on failure.
    """
    manifest = manifest | {"checksum": _compute_checksum(manifest)}
    previous_files = _list_data_files(directory)
    with stage_file(directory / MANIFEST_FILE, build_json_writer(manifest, indent=1)) as staged_manifest:
        try:
            for name, staged_path in staged_files.items():
                staged_path.replace(directory / name)
            with _replace_report(directory / REPORT_FILE, report_html):
                staged_manifest.replace(directory / MANIFEST_FILE)
        finally:
            is_committed = not staged_manifest.exists()
            retained_files = set(manifest["files"].values()) if is_committed else previous_files
            for name in _list_data_files(directory) - retained_files:
                (directory / name).unlink()
    remove_abandoned_files(directory)


def _build_data_writers(stored: StoredModel) -> dict[tuple[str, str], WriteFn]:
    """Returns the writer of each data file, by its role and its file extension."""
    labels, triples = serialize_graph(stored.graph)
    return {
        ("weights", "npz"): lambda file: np.savez(file, **stored.arrays),
        ("triples", "npz"): lambda file: np.savez(file, **triples),
        ("labels", "json"): build_json_writer(labels),
    }


def write_model(directory: Path, stored: StoredModel, report_html: str, overwrite: bool = False) -> None:
    """Saves a model atomically. Raises InputError if `check_destination` rejects `directory`."""
    with lock_destination(directory, overwrite), ExitStack() as stack:
        # Without a manifest, abandoned temporary files are what marks the data files as those of an incomplete write.
        if (directory / MANIFEST_FILE).exists():
            remove_abandoned_files(directory)
        file_names = {}
        staged_files = {}
        for (role, extension), write_content in _build_data_writers(stored).items():
            previous_names = [name for name in _list_data_files(directory) if name.startswith(role)]
            permission_source = directory / min(previous_names, default=MANIFEST_FILE)
            staged_path = stack.enter_context(stage_file(permission_source, write_content))
            with staged_path.open("rb") as file:
                file_names[role] = f"{role}-{_compute_file_digest(file)}.{extension}"
            staged_files[file_names[role]] = staged_path
        sections = {key: getattr(stored, key) for key in _MANIFEST_SECTIONS}
        manifest = {"format": FORMAT, "version": stored.version, "files": file_names, **sections}
        _commit_model(directory, manifest, report_html, staged_files)


def update_manifest(directory: Path, report_html: str, **sections: Mapping[str, Any]) -> None:
    """Replaces the `report` or `calibration` section and the HTML report, without rewriting the data files.

    Training saves the model before it computes either section.
    """
    with lock_directory(directory):
        _commit_model(directory, _read_manifest(directory) | sections, report_html, {})


@contextmanager
def lock_model(directory: Path) -> Iterator[None]:
    """Holds the lock of a directory that has a model, so that no writer replaces it. Raises InputError otherwise."""
    read_report(directory)
    with lock_destination(directory, overwrite=True):
        yield


def write_report(directory: Path, report_html: str) -> Path:
    """Replaces report.html alone, and returns its path. Raises InputError if it is another program's."""
    path = directory / REPORT_FILE
    if not _is_replaceable_report(path):
        raise InputError(f"{path} was not generated by kg-complete, and is never replaced. Move it first.")
    with _replace_report(path, report_html):
        return path


@contextmanager
def translate_read_errors(directory: Path, subject: str = "model") -> Iterator[None]:
    """Converts any error from missing or malformed contents to an InputError that reports `subject` as damaged."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # JSON, zip, NumPy, Flax and Jinja errors share no other base class.
        cause = str(error).partition("\n")[0]
        raise InputError(f"The {subject} in {directory} is damaged ({type(error).__name__}: {cause}).") from None


def _read_manifest(directory: Path) -> dict[str, Any]:
    if not (directory / MANIFEST_FILE).is_file():
        if _has_unfinished_run(directory):
            raise InputError(f"{directory} holds no model yet. Finish its run with kgc train --resume.")
        raise InputError(f"{directory} is not a model directory: it has no {MANIFEST_FILE}. Create one with kgc train.")
    manifest = json.loads((directory / MANIFEST_FILE).read_bytes())
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise InputError(f"{directory / MANIFEST_FILE} does not describe a kg-complete model.")
    if manifest["version"] > FORMAT_VERSION:
        raise InputError(
            f"The model in {directory} has format version {manifest['version']}, but this release reads versions up "
            f"to {FORMAT_VERSION}. Upgrade kg-complete."
        )
    if "checksum" in manifest and manifest["checksum"] != _compute_checksum(manifest):
        raise InputError(
            f"The model in {directory} is damaged: {MANIFEST_FILE} does not match its checksum. Was it edited?"
        )
    return manifest


def read_report(directory: Path) -> dict[str, Any]:
    """Returns the training report as it is stored, without reading the data files."""
    with translate_read_errors(directory):
        return _read_manifest(directory)["report"]


def _get_manifest_identity(directory: Path) -> tuple[int, int] | None:
    """Returns a value that changes whenever the manifest is replaced."""
    with suppress(FileNotFoundError, NotADirectoryError):
        status = (directory / MANIFEST_FILE).stat()
        return status.st_ino, status.st_mtime_ns
    return None


@contextmanager
def _open_model(directory: Path) -> Iterator[tuple[dict[str, Any], dict[str, BinaryIO]]]:
    """Yields the manifest and its open data files by role, which stay readable if a writer then replaces the model."""
    while True:
        identity = _get_manifest_identity(directory)
        manifest = _read_manifest(directory)
        if not all(map(_DATA_FILE.fullmatch, manifest["files"].values())):
            raise ValueError(f"{MANIFEST_FILE} names unexpected files")
        with ExitStack() as stack:
            try:
                files: dict[str, BinaryIO] = {
                    role: stack.enter_context((directory / name).open("rb")) for role, name in manifest["files"].items()
                }
            except FileNotFoundError:
                if identity == _get_manifest_identity(directory):
                    raise
                continue  # A writer replaced the model after the manifest was read.
            yield manifest, files
            return


def read_arrays(file: BinaryIO) -> dict[str, Any]:
    """Reads an .npz archive without unpickling. Raises InputError if its arrays would exceed the memory limits."""
    with np.load(file, allow_pickle=False) as archive:
        total_bytes = sum(member.file_size for member in archive.zip.infolist())
        advice = f"Train with a lower --dim, or open {Path(file.name).parent} on a larger machine."
        check_memory_limit(total_bytes, 2 * total_bytes, advice)
        return dict(archive)


def read_model(directory: Path) -> StoredModel:
    """Verifies and reads a model of any version up to `FORMAT_VERSION`, without migrating it.

    Raises:
        InputError: The directory contains no model, or the model is corrupt, too large or of a newer version.
    """
    with translate_read_errors(directory), _open_model(directory) as (manifest, files):
        for role, name in manifest["files"].items():
            if f"-{_compute_file_digest(files[role])}." not in name:
                raise InputError(f"The model in {directory} is damaged: {name} does not match its checksum.")
            files[role].seek(0)
        return StoredModel(
            graph=deserialize_graph(json.load(files["labels"]), read_arrays(files["triples"])),
            arrays=read_arrays(files["weights"]),
            has_checksum="checksum" in manifest,
            version=manifest["version"],
            **{key: manifest[key] for key in _MANIFEST_SECTIONS},
        )
