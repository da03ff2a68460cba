"""Atomic file writes: the content goes to a temporary file, which is then renamed."""

import json
import os
import re
import stat
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from kg_core.errors import InputError
from kg_core.runtime.locking import lock_file

_TEMPORARY_NAME = re.compile(r"(\.partial-[0-9a-f]{32})(\.lock)?")

type WriteFn = Callable[[BinaryIO], object]
"""Writes the content of a file that is open in binary mode."""


def is_temporary_file(path: Path) -> bool:
    return bool(_TEMPORARY_NAME.fullmatch(path.name))


def remove_abandoned_files(directory: Path) -> None:
    """Deletes the temporary files of killed processes. A live writer holds the lock of its temporary file."""
    with suppress(PermissionError):  # The directory may be writable but not listable.
        for name in {match[1] for path in directory.iterdir() if (match := _TEMPORARY_NAME.fullmatch(path.name))}:
            with suppress(OSError), lock_file(directory / f"{name}.lock", timeout=0):
                (directory / name).unlink()


def _copy_permissions(source: Path, destination: Path) -> None:
    status = source.stat()
    mode = stat.S_IMODE(status.st_mode)
    if status.st_gid != destination.stat().st_gid:
        try:
            os.chown(destination, -1, status.st_gid)
        except PermissionError:
            mode &= ~stat.S_IRWXG  # These permissions were granted to another group.
    destination.chmod(mode)


@contextmanager
def stage_file(target: Path, write_content: WriteFn) -> Iterator[Path]:
    """Writes a temporary file beside `target`, and deletes it unless the caller renames it.

    If `target` exists, the temporary file gets its mode and group before any content is written.
    """
    path = target.parent / f".partial-{uuid.uuid4().hex}"
    with lock_file(path.with_name(f"{path.name}.lock"), timeout=60):
        try:
            is_replacement = target.is_file()
            mode = 0o600 if is_replacement else 0o666
            with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                if is_replacement:
                    _copy_permissions(target, path)
                write_content(file)
                file.flush()
                os.fsync(file.fileno())
            yield path
        finally:
            path.unlink(missing_ok=True)


def write_atomically(path: Path, write_content: WriteFn) -> None:
    """Creates or replaces `path`. If the write fails or is killed, the previous content remains."""
    remove_abandoned_files(path.parent)
    with stage_file(path, write_content) as staged_path:
        staged_path.replace(path)


def build_json_writer(value: Any, indent: int | None = None) -> WriteFn:
    return lambda file: file.write(json.dumps(value, ensure_ascii=False, indent=indent).encode())


def check_suffix(path: Path, suffixes: Collection[str]) -> None:
    if path.suffix.lower() not in suffixes:
        raise InputError(f"--out must end in one of {', '.join(suffixes)}; got {path.name!r}.")


def check_new_file(path: Path, overwrite: bool) -> None:
    """Raises InputError unless the parent directory exists, and `path` is absent or a file that may be overwritten."""
    if not path.parent.is_dir():
        raise InputError(f"There is no directory {path.parent} to write {path.name} in.")
    if path.exists() and not (overwrite and path.is_file()):
        advice = "Give a new name, or --overwrite." if path.is_file() else "Give a new name."
        raise InputError(f"{path} already exists. {advice}")
