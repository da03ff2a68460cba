"""The memory that a search needs, and how many individuals a device can process at a time."""

from math import inf
from typing import NamedTuple

import jax

from kg_core.data.graph import Graph
from kg_core.runtime.memory import check_memory_limit, get_available_memory
from ntn_jax.config import NtnConfig

_BYTES_PER_VALUE = 4
# Approximate peaks, in copies of one individual's parameters.
_STORED_COPY_COUNT = 8
_LOCAL_STEP_COPY_COUNT = 32


class _MemoryEstimate(NamedTuple):
    model_bytes: int
    population_bytes: int
    local_step_bytes: int
    """For each individual of a chunk."""
    available_bytes: float

    def compute_peak_bytes(self, chunk_size: int) -> int:
        return self.population_bytes + chunk_size * self.local_step_bytes


def _is_cpu() -> bool:
    return jax.default_backend() == "cpu"


def _estimate_memory(config: NtnConfig, graph: Graph) -> _MemoryEstimate:
    param_count = len(graph.relations) * config.slices * config.dim**2 + len(graph.entities) * config.dim
    batch_value_count = config.batch_size * (2 + config.negatives) * (1 if _is_cpu() else 3 * config.dim)
    device_bytes = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", inf)
    return _MemoryEstimate(
        model_bytes=_BYTES_PER_VALUE * param_count,
        population_bytes=_BYTES_PER_VALUE * _STORED_COPY_COUNT * param_count * config.population,
        local_step_bytes=_BYTES_PER_VALUE * (_LOCAL_STEP_COPY_COUNT * param_count + batch_value_count),
        available_bytes=get_available_memory() if _is_cpu() else device_bytes,
    )


def _get_min_chunk_size(config: NtnConfig) -> int:
    return config.population if config.parallel == "vmap" else 1


def check_search_memory(config: NtnConfig, graph: Graph) -> None:
    """Raises InputError if the search exceeds the model size limit, or the memory even at its smallest chunk size."""
    estimate = _estimate_memory(config, graph)
    chunk_size = _get_min_chunk_size(config)
    advice = "Lower --dim, --slices or --population"
    advice += ", or give --parallel chunks." if chunk_size > 1 else "."
    check_memory_limit(estimate.model_bytes, estimate.compute_peak_bytes(chunk_size), advice, estimate.available_bytes)


def choose_chunk_size(config: NtnConfig, graph: Graph) -> int:
    """Returns how many individuals each device runs under one vmap.

    On an accelerator, this is the largest divisor of the population size that fits in memory. A CPU takes the minimum,
    because under vmap all individuals wait for the longest line search.
    """
    if _is_cpu():
        return _get_min_chunk_size(config)
    estimate = _estimate_memory(config, graph)
    max_chunk_size = config.population // 2 if config.parallel == "chunks" else config.population
    divisors = (size for size in range(max_chunk_size, 1, -1) if config.population % size == 0)
    return next((size for size in divisors if estimate.compute_peak_bytes(size) <= estimate.available_bytes), 1)
