"""Sharding inside compiled code. The mesh is inferred from the inputs, and on one device nothing is sharded."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from kg_core.runtime.devices import MESH_AXIS, REPLICATED, SHARDED_BY_ROWS


def _get_mesh(tree: Any) -> Any:
    """Returns the largest mesh of any array in `tree`."""
    meshes = (jax.typeof(array).sharding.mesh for array in jax.tree.leaves(tree))
    return max(meshes, key=lambda mesh: mesh.size, default=jax.sharding.get_abstract_mesh())


def _get_row_count(tree: Any) -> int:
    return len(jax.tree.leaves(tree)[0])


def _constrain_tree(tree: Any, like: Any, spec: PartitionSpec) -> Any:
    if (mesh := _get_mesh(like)).size <= 1:
        return tree

    def constrain_array(array: jax.Array) -> jax.Array:
        is_divisible = array.ndim > 0 and len(array) % mesh.size == 0
        return jax.lax.with_sharding_constraint(array, NamedSharding(mesh, spec if is_divisible else REPLICATED))

    return jax.tree.map(constrain_array, tree)


def constrain_sharded(tree: Any, like: Any) -> Any:
    """Shards `tree` by rows on the mesh of `like`. An array whose rows do not divide evenly is replicated."""
    return _constrain_tree(tree, like, SHARDED_BY_ROWS)


def constrain_replicated(tree: Any, like: Any) -> Any:
    """Replicates `tree` on the mesh of `like`."""
    return _constrain_tree(tree, like, REPLICATED)


def _run_per_shard(function: Callable[..., Any], output_spec: PartitionSpec, sharded: Any, *replicated: Any) -> Any:
    input_specs = (SHARDED_BY_ROWS, *[REPLICATED] * len(replicated))
    sharded_function = jax.shard_map(
        function, mesh=_get_mesh(sharded), in_specs=input_specs, out_specs=output_spec, check_vma=False
    )
    return sharded_function(sharded, *replicated)


def map_shards(function: Callable[..., Any], sharded: Any, *replicated: Any) -> Any:
    """Runs `function(shard, *replicated)` on each device's rows of the pytree `sharded`, and concatenates the results.

    `function` must return one row for each row of its shard. Rows are padded to a multiple of the device count, and the
    results of the padding are discarded.
    """
    device_count = _get_mesh(sharded).size
    row_count = _get_row_count(sharded)
    if device_count <= 1 or row_count == 1:
        return function(sharded, *replicated)
    if padding_count := -row_count % device_count:
        source_rows = np.minimum(np.arange(row_count + padding_count), row_count - 1)
        sharded = jax.tree.map(lambda array: array[source_rows], sharded)
    results = _run_per_shard(function, SHARDED_BY_ROWS, sharded, *replicated)
    return constrain_sharded(jax.tree.map(lambda array: array[:row_count], results), like=sharded)


def _compute_local_indices(ids: jax.Array, shard_size: int) -> jax.Array:
    """Maps global row `ids` to indices into this device's shard. Rows of other shards map to `shard_size`."""
    indices = ids % (shard_size * jax.lax.axis_size(MESH_AXIS)) - shard_size * jax.lax.axis_index(MESH_AXIS)
    return jnp.where((indices >= 0) & (indices < shard_size), indices, shard_size)


@dataclass(frozen=True)
class ShardedTable:
    """A row-sharded array whose lookups transfer only the requested rows. XLA may otherwise all-gather the table."""

    array: jax.Array

    def __len__(self) -> int:
        return len(self.array)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def __getitem__(self, index: Any) -> jax.Array:
        def gather_rows(shard: jax.Array, ids: jax.Array, *columns: jax.Array) -> jax.Array:
            local_rows = shard.at[_compute_local_indices(ids, len(shard)), *columns].get(mode="fill", fill_value=0)
            return jax.lax.psum(local_rows, MESH_AXIS).astype(shard.dtype)

        return _run_per_shard(gather_rows, REPLICATED, self.array, *(index if isinstance(index, tuple) else [index]))


def wrap_sharded_table(table: Any) -> Any:
    """Prepares a row-sharded `table` for indexing by arrays of ids. On one device it is returned unchanged."""
    return ShardedTable(table) if _get_mesh(table).size > 1 else table


def update_sharded_rows(update: Callable[..., Any], tables: Any, ids: jax.Array, *arguments: Any) -> Any:
    """Computes `update(tables, ids, *arguments)`, each device on its own shard. `update` must drop out-of-range ids."""
    if _get_mesh(tables).size <= 1:
        return update(tables, ids, *arguments)

    def update_shard(shards: Any, ids: jax.Array, *arguments: Any) -> Any:
        return update(shards, _compute_local_indices(ids, _get_row_count(shards)), *arguments)

    return _run_per_shard(update_shard, SHARDED_BY_ROWS, tables, ids, *arguments)
