"""Exclusive locks between processes. The operating system releases a lock when its process is killed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from math import inf
from pathlib import Path

from kg_core.errors import InputError
from kg_core.progress import log
from kg_core.runtime.deadline import NO_DEADLINE, Deadline

LOCK_FILE = ".lock.kgc"

_locked_directories: ContextVar[frozenset[Path]] = ContextVar("locked_directories", default=frozenset())


@contextmanager
def lock_file(path: Path, timeout: float) -> Iterator[None]:
    """Locks `path`, and deletes it on release. Raises TimeoutError after `timeout` seconds."""
    from filelock import FileLock  # Slow to import, and only writers need it.

    with FileLock(path, timeout=-1 if timeout == inf else timeout):
        try:
            yield
        finally:
            # filelock retries if the file that it locked has been unlinked. Windows deletes it on release instead.
            with suppress(OSError):
                path.unlink()


@contextmanager
def lock_directory(directory: Path, deadline: Deadline = NO_DEADLINE) -> Iterator[None]:
    """Waits until no other process or thread writes to `directory`. Reentrant.

    Args:
        directory: Created if absent, and removed again if nothing is written to it.
        deadline: Waiting beyond it raises InputError.
    """
    if (resolved_path := directory.resolve()) in _locked_directories.get():
        yield
        return
    with ExitStack() as stack:
        for path in reversed([path for path in (resolved_path, *resolved_path.parents) if not path.exists()]):
            stack.callback(_remove_if_empty, path)
        try:
            stack.enter_context(lock_file(resolved_path / LOCK_FILE, timeout=0))
        except TimeoutError:
            log.info(f"Waiting for another command to finish writing to {directory}.")
            try:
                stack.enter_context(lock_file(resolved_path / LOCK_FILE, max(deadline.remaining_seconds, 0)))
            except TimeoutError:
                raise InputError(f"--minutes expired while another command was writing to {directory}.") from None
        token = _locked_directories.set(_locked_directories.get() | {resolved_path})
        stack.callback(_locked_directories.reset, token)
        yield


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()
