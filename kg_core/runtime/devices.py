"""Device selection and array placement. With several devices, entity tables are sharded by rows.

Training uses the devices of all hosts. Scoring uses only the local host's devices.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from kg_core.errors import InputError
from kg_core.options import DEVICE_KINDS

type WeightPath = tuple[str, ...]
"""The keys that lead from the root of nested dicts to an array or a subtree."""

MESH_AXIS = "devices"
SHARDED_BY_ROWS = PartitionSpec(MESH_AXIS)
REPLICATED = PartitionSpec()

_PACKAGE_EXTRAS = {"gpu": "cuda", "tpu": "tpu"}


def use_device(kind: str) -> None:
    """Requires JAX to run on `kind`: "cpu", "gpu" or "tpu". Must be called before JAX initializes its backend.

    Raises:
        InputError: `kind` is unknown, or JAX runs on another backend.
    """
    if kind not in DEVICE_KINDS:
        raise InputError(f"--device must be one of {', '.join(DEVICE_KINDS)}; got {kind!r}.")
    if kind == "cpu":
        jax.config.update("jax_platforms", "cpu")
    if (backend := jax.default_backend()) != kind:
        if extra := _PACKAGE_EXTRAS.get(kind):
            advice = f"If the machine has one, install kg-complete with its [{extra}] extra."
        else:
            advice = "Call use_device before any other use of JAX."
        raise InputError(f"A {kind.upper()} was asked for, but JAX is running on a {backend.upper()}. {advice}")


def copy_to_host(tree: Any) -> Any:
    """Returns `tree` with NumPy arrays, which may be read-only views.

    If any array spans several hosts, all processes must call this.
    """

    def copy_array(array: Any) -> np.ndarray:
        spans_hosts = isinstance(array, jax.Array) and not array.is_fully_addressable
        return process_allgather(array, tiled=True) if spans_hosts else np.asarray(array)

    return jax.tree.map(copy_array, tree)


def _put_array(array: Any, spec: PartitionSpec, devices: Sequence[Any] | None) -> jax.Array:
    devices = devices or jax.devices()
    if len(devices) == 1 and jax.process_count() == 1:
        return jax.device_put(array)
    sharding = NamedSharding(Mesh(np.array(devices), (MESH_AXIS,)), spec)
    if isinstance(array, jax.Array) and array.sharding.is_equivalent_to(sharding, array.ndim):
        return array
    host_array = copy_to_host(array)
    if spec == REPLICATED:
        return jax.make_array_from_callback(host_array.shape, sharding, host_array.__getitem__)
    row_count = len(host_array)
    padded_row_count = row_count + -row_count % len(devices)
    source_rows = np.minimum(np.arange(padded_row_count), row_count - 1)

    def get_shard(index: Any) -> np.ndarray:
        return host_array[source_rows[index[0]]]

    return jax.make_array_from_callback((padded_row_count, *host_array.shape[1:]), sharding, get_shard)


def replicate_arrays(tree: Any, devices: Sequence[Any] | None = None) -> Any:
    """Copies each array of `tree` to each of `devices`, which defaults to all devices."""
    return jax.tree.map(lambda array: _put_array(array, REPLICATED, devices), tree)


def shard_rows(tree: Any, devices: Sequence[Any] | None = None) -> Any:
    """Shards each array of `tree` by rows across `devices`, which defaults to all devices.

    The last row is repeated until the row count is a multiple of the device count.
    """
    return jax.tree.map(lambda array: _put_array(array, SHARDED_BY_ROWS, devices), tree)


def map_entity_tables(
    map_table: Callable[[Any], Any], map_other: Callable[[Any], Any], tree: Any, table_paths: Collection[WeightPath]
) -> Any:
    """Applies `map_table` to each array under one of `table_paths`, and `map_other` to all other arrays."""

    def map_array(path: Any, array: Any) -> Any:
        keys = tuple(getattr(entry, "key", None) for entry in path)
        is_table = any(keys[: len(table_path)] == table_path for table_path in table_paths)
        return map_table(array) if is_table else map_other(array)

    return jax.tree.map_with_path(map_array, tree)


def store_weights(tree: Any) -> Any:
    """Returns unsharded arrays for use after training.

    They stay on the device if there is only one. Otherwise they move to the host, because they may not fit on one.
    """
    return jax.device_put(tree) if jax.device_count() == 1 else copy_to_host(tree)
