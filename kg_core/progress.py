"""Progress reporting on stderr: a progress bar in a terminal, and log records everywhere."""

import logging

from tqdm import tqdm

from kg_core.escaping import escape_control_characters


def _escape_message(record: logging.LogRecord) -> bool:
    """A logging filter that escapes control characters: messages quote labels, and handlers may write to a terminal."""
    record.msg = escape_control_characters(record.getMessage())
    record.args = None
    return True


log = logging.getLogger("kg_complete")
log.addFilter(_escape_message)


def create_progress_bar(description: str, total: int, unit: str = "step") -> tqdm:
    """Returns a progress bar that is disabled unless stderr is a terminal, and is erased when it closes."""
    return tqdm(desc=description, total=total, unit=unit, disable=None, leave=False, dynamic_ncols=True)
