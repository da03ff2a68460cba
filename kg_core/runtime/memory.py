"""Rejects a model that exceeds the size limit or the available memory, before it is allocated."""

import sys
from math import inf
from pathlib import Path

import psutil

from kg_core.errors import InputError

MAX_MODEL_BYTES = 64_000_000_000

_CGROUP_LIMIT_FILES = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def get_available_memory() -> float:
    """Returns the bytes that this process can still allocate, given physical memory, its cgroup and `ulimit -v`."""
    usage = psutil.Process().memory_info()
    limit_texts = [path.read_text().strip() for path in _CGROUP_LIMIT_FILES if path.is_file()]
    cgroup_limits = [int(text) for text in limit_texts if text.isdecimal()]
    available_bytes: float = min([psutil.virtual_memory().total, *cgroup_limits]) - usage.rss
    if sys.platform == "linux":
        address_limit = psutil.Process().rlimit(psutil.RLIMIT_AS)[0]
        available_bytes = min(
            available_bytes, inf if address_limit == psutil.RLIM_INFINITY else address_limit - usage.vms
        )
    return available_bytes


def check_memory_limit(
    model_bytes: float, peak_bytes: float, advice: str, available_bytes: float | None = None
) -> None:
    """Raises InputError if the weights exceed `MAX_MODEL_BYTES`, or the peak usage exceeds the available memory.

    Args:
        model_bytes: Size of the weights.
        peak_bytes: Estimated peak memory usage.
        advice: The remedy, which is appended to the error message.
        available_bytes: Memory of the accelerator. Defaults to the host's available memory.
    """
    if model_bytes > MAX_MODEL_BYTES:
        raise InputError(
            f"The model's weights take {model_bytes / 1e9:,.1f} GB, "
            f"which exceeds the limit of {MAX_MODEL_BYTES / 1e9:,.0f} GB. {advice}"
        )
    available_bytes = available_bytes or get_available_memory()
    if peak_bytes > available_bytes:
        raise InputError(
            f"This needs about {peak_bytes / 1e9:,.1f} GB of memory, "
            f"but {max(available_bytes, 0) / 1e9:,.1f} GB is available. {advice}"
        )
