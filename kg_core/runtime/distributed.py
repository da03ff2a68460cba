"""Multi-process training. All processes run the same program, so they must take the same branches.

The broadcast and gather functions are collective: all processes must call them in the same order.
"""

import json
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import broadcast_one_to_all, process_allgather

from kg_core.errors import InputError

_MESSAGE_BYTES = 1024


def join_hosts(coordinator: str, processes: int, process_index: int) -> None:
    """Blocks until all processes have connected. Must be called before JAX initializes its backend.

    Args:
        coordinator: The HOST:PORT on which process 0 listens.
        processes: Number of processes.
        process_index: Index of this process, from 0.
    """
    host, _, port = coordinator.rpartition(":")
    if not host or not port.isdecimal():
        raise InputError(f"--coordinator must be the first process's HOST:PORT; got {coordinator!r}.")
    if not 0 <= process_index < processes:
        raise InputError(
            f"--process_index must be at least 0 and less than --processes ({processes}); got {process_index}."
        )
    # Without a bind address JAX listens on every interface, even if the coordinator is a loopback address.
    jax.distributed.initialize(
        coordinator,
        processes,
        process_index,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator,
    )


def is_primary_process() -> bool:
    return jax.process_index() == 0


def check_single_process(command: str) -> None:
    if jax.process_count() > 1:
        raise InputError(f"{command} runs in one process, on all its devices. Only train supports several processes.")


def _encode_message(value: Any) -> np.ndarray:
    return np.frombuffer(json.dumps(value).encode().ljust(_MESSAGE_BYTES), np.uint8)


def broadcast_value[Value](value: Value) -> Value:
    """Returns the primary process's `value`, whose JSON must be under 1 KB. Use it for clock-dependent decisions."""
    if jax.process_count() == 1:
        return value
    return json.loads(broadcast_one_to_all(_encode_message(value)).astype(np.uint8).tobytes())


def broadcast_arrays[Tree](tree: Tree) -> Tree:
    """Returns the primary process's pytree of arrays."""
    return tree if jax.process_count() == 1 else broadcast_one_to_all(tree)


def gather_values[Value](value: Value) -> list[Value]:
    """Returns the `value` of each process, by process index. Its JSON must be under 1 KB."""
    if jax.process_count() == 1:
        return [value]
    return [json.loads(message.tobytes()) for message in process_allgather(_encode_message(value))]


def check_processes_match(value: Any, description: str) -> None:
    """Raises InputError unless `value` is equal in all processes. `description` names it in the message."""
    values = gather_values(value)
    for process_index, process_value in enumerate(values[1:], 1):
        if process_value != values[0]:
            raise InputError(f"Processes 0 and {process_index} differ in {description}.")
