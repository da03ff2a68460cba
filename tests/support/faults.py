"""Injects a fault at a chosen write of a training run."""

import itertools
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

import kg_complete


class SimulatedKill(BaseException):
    pass


def simulate_kill():
    raise SimulatedKill


def send_sigint():
    signal.raise_signal(signal.SIGINT)


@contextmanager
def inject_at_rename(rename_number, action):
    """Calls `action` before the file rename of that number, counted from 1.

    The run writes a checkpoint after every call of its trainer. Yields the counter of renames.
    """
    rename = Path.replace
    counter = itertools.count(1)

    def count_and_rename(path, target):
        if next(counter) == rename_number:
            action()
        return rename(path, target)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("kg_core.training.callbacks.CHECKPOINT_INTERVAL_SECONDS", 0)
        patch.setattr(Path, "replace", count_and_rename)
        yield counter


def train_until_killed(rename_number, *arguments, train=kg_complete.train, **options):
    with inject_at_rename(rename_number, simulate_kill), pytest.raises(SimulatedKill):
        train(*arguments, **options)
