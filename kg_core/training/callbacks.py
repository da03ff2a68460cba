"""Hooks into the training loop, and those for checkpoints, SIGINT and progress."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from kg_core.progress import create_progress_bar, log
from kg_core.runtime.deadline import Deadline, Stopwatch
from kg_core.runtime.distributed import broadcast_value
from kg_core.storage.checkpoints import Checkpoint, CheckpointStore

CHECKPOINT_INTERVAL_SECONDS = 10.0
_MAX_CHECKPOINT_TIME_FRACTION = 0.025


@dataclass(frozen=True)
class EvaluationMetrics:
    """The state of a stage at one of its evaluations."""

    stage: str
    step: int
    total_steps: int
    epoch: float
    loss: float
    """The mean training loss of the latest steps."""
    metric_name: str
    """`MRR`, or `AUC` for an NTN whose validation split has false triples."""
    valid_metric: float | None
    """None if the stage does not select its weights on validation."""
    seconds: float
    """Since the start of the stage."""


@dataclass(frozen=True)
class StepEvent:
    """The state of a stage after a call of its trainer."""

    stage: str
    step: int
    total_steps: int
    step_unit: str
    is_finished: bool
    is_interrupted: bool
    build_checkpoint: Callable[[], Checkpoint]
    """Copies the state to the host. If any process calls it, all must."""


class Callback:
    """Base class of the training loop's observers. Every hook does nothing by default."""

    def on_evaluation(self, metrics: EvaluationMetrics) -> None:
        """Called at each evaluation of each stage."""

    def on_steps_end(self, event: StepEvent) -> None:
        """Called after each call of the trainer, and after any evaluation that was due then."""

    def on_stage_end(self, stage: str) -> None:
        """Called when a stage ends for any reason, including an exception."""

    def is_stop_requested(self) -> bool:
        """Whether to interrupt the run as Ctrl-C does. Polled after each call of the trainer."""
        return False


class CheckpointCallback(Callback):
    """Writes a checkpoint periodically, and when a stage finishes or is interrupted."""

    def __init__(self, store: CheckpointStore) -> None:
        self._store = store
        self._next_write = Deadline.create_after(CHECKPOINT_INTERVAL_SECONDS)

    def on_steps_end(self, event: StepEvent) -> None:
        if not self._store.is_persistent:
            return
        if event.is_finished or event.is_interrupted or broadcast_value(self._next_write.is_expired):
            stopwatch = Stopwatch()
            self._store.write_checkpoint(event.stage, event.build_checkpoint())
            write_fraction = stopwatch.elapsed_seconds / (CHECKPOINT_INTERVAL_SECONDS or float("inf"))
            interval_scale = max(1, write_fraction / _MAX_CHECKPOINT_TIME_FRACTION)
            self._next_write = Deadline.create_after(interval_scale * CHECKPOINT_INTERVAL_SECONDS)


class InterruptCallback(Callback):
    """Turns the first SIGINT into a request to stop, once there are trained weights to keep."""

    def __init__(self) -> None:
        self._has_trained = False
        self._is_stop_requested = False

    def on_steps_end(self, event: StepEvent) -> None:
        self._has_trained = True
        if event.is_interrupted:
            log.info("Stopping with the best weights so far. Press Ctrl-C again to quit at once.")

    def is_stop_requested(self) -> bool:
        return self._is_stop_requested

    def _handle_signal(self, *_: object) -> None:
        if self._is_stop_requested or not self._has_trained:
            raise KeyboardInterrupt
        self._is_stop_requested = True

    @contextmanager
    def handle_sigint(self) -> Iterator[None]:
        """Installs the signal handler, unless this is not the main thread or the program has its own."""
        is_main_thread = threading.current_thread() is threading.main_thread()
        if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return
        signal.signal(signal.SIGINT, self._handle_signal)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)


class ProgressCallback(Callback):
    """Shows a progress bar for each stage, and logs each evaluation."""

    def __init__(self) -> None:
        self._bar: Any = None

    def on_evaluation(self, metrics: EvaluationMetrics) -> None:
        message = f"{metrics.stage}: epoch {metrics.epoch:.1f}, loss {metrics.loss:.4f}"
        if metrics.valid_metric is not None:
            message += f", validation {metrics.metric_name} {metrics.valid_metric:.4f}"
        log.info(message)

    def on_steps_end(self, event: StepEvent) -> None:
        if self._bar is None:
            self._bar = create_progress_bar(event.stage, event.total_steps, event.step_unit)
        self._bar.update(event.step - self._bar.n)

    def on_stage_end(self, stage: str) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
