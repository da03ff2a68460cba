"""Deadlines and durations. This is the only module of the library that reads the clock."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from math import inf


def _read_clock() -> float:
    return time.monotonic()


@dataclass(frozen=True)
class Deadline:
    """A point in time, as a `time.monotonic()` value. The default never expires."""

    end_time: float = inf

    @classmethod
    def create_after(cls, seconds: float) -> "Deadline":
        return cls(_read_clock() + seconds)

    @property
    def is_finite(self) -> bool:
        return self.end_time < inf

    @property
    def remaining_seconds(self) -> float:
        """Negative once the deadline has expired."""
        return self.end_time - _read_clock()

    @property
    def is_expired(self) -> bool:
        return self.remaining_seconds < 0

    def allocate_fraction(self, fraction: float) -> "Deadline":
        """Returns the deadline that expires after `fraction` of the remaining time."""
        return Deadline.create_after(fraction * self.remaining_seconds) if self.is_finite else self

    def reserve_seconds(self, seconds: float) -> "Deadline":
        """Returns the deadline that expires `seconds` earlier."""
        return Deadline(self.end_time - seconds)


NO_DEADLINE = Deadline()


@dataclass(frozen=True)
class Stopwatch:
    """Measures the time since `start_time`, which defaults to its creation."""

    start_time: float = field(default_factory=_read_clock)

    @property
    def elapsed_seconds(self) -> float:
        return _read_clock() - self.start_time


def take_until[Item](items: Iterable[Item], deadline: Deadline) -> Iterator[Item]:
    """Yields the first item, and then each further one that is expected to be ready before `deadline`.

    An item is expected to take as long as the previous one did, including the consumer's work on it.
    """
    stopwatch = Stopwatch()
    for item in items:
        yield item
        if stopwatch.elapsed_seconds > deadline.remaining_seconds:
            return
        stopwatch = Stopwatch()
