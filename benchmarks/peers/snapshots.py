"""Saves a peer's weights during training, for time_to_accuracy.py to evaluate."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

# The interval between snapshots is a fraction of the elapsed time, capped at a fraction of the timeout.
_INTERVAL_FRACTION = 0.15
_MAX_INTERVAL_FRACTION = 0.07


def write_snapshots(epoch_weights: Iterable[dict[str, Any]], output_directory: Path, options: dict[str, Any]) -> None:
    """Writes `snapshot-SECONDS.npz` files until the timeout. SECONDS excludes the time spent writing snapshots.

    Args:
        epoch_weights: Trains an epoch per item, and yields `entity` and `relations` in the layout of cone_jax.
        output_directory: Where to write the files.
        options: Has `start_time`, a `time.time()` value, and `timeout`, in seconds.
    """
    start_time = options["start_time"]
    next_snapshot_seconds = 0.0
    for weights in epoch_weights:
        elapsed_seconds = time.time() - start_time
        if elapsed_seconds > options["timeout"]:
            break
        if elapsed_seconds >= next_snapshot_seconds:
            np.savez(output_directory / f"snapshot-{elapsed_seconds:.1f}.npz", **weights)
            start_time = time.time() - elapsed_seconds
            interval = min(_INTERVAL_FRACTION * elapsed_seconds, _MAX_INTERVAL_FRACTION * options["timeout"])
            next_snapshot_seconds = elapsed_seconds + interval
    print("{}")  # `run_peer` parses the last line as JSON.
