"""Exceptions that the commands report as one message, without a traceback."""

from typing import Any


class InputError(ValueError):
    """A file, name or setting is invalid. The message states the cause."""


class NonFiniteError(ArithmeticError):
    """A score or a loss is NaN or infinite."""


class Interrupted(KeyboardInterrupt):
    """SIGINT stopped training.

    Attributes:
        model: The best model so far.
        is_saved: Whether `model` was written to the output directory.
    """

    def __init__(self, model: Any, is_saved: bool) -> None:
        super().__init__()
        self.model = model
        self.is_saved = is_saved
