"""Beam search for the lowest-cost paths from each anchor. The beam widths are fixed, so a hub costs no more time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from cone_jax.plus.features.adjacency import COST_LEVEL_COUNT, Adjacency
from cone_jax.plus.features.batches import MaskedBatch, compute_edge_mask

_MAX_EXTENDED_PATH_COUNT = 128
_COST_LIMIT_BIT_COUNT = 6


class Beam(NamedTuple):
    """Paths of one length. Each list has an item per edge of a path."""

    edge_indices: list[Int[Array, "batch width"]]
    targets: list[Int[Array, "batch width"]]
    costs: Int[Array, "batch width"]
    is_valid: Bool[Array, "batch width"]

    def select_paths(self, indices: Int[Array, "batch count"]) -> "Beam":
        return jax.tree.map(lambda array: jnp.take_along_axis(array, indices, axis=1, mode="clip"), self)


def _count_extensions(adjacency: Adjacency, endpoints: Array, beam: Beam, width: int) -> Int[Array, "batch paths"]:
    """Returns by how many edges to extend each path, so that the `width` lowest-cost longer paths are kept."""

    def count_below(cost_limits: Array) -> Array:
        max_edge_costs = cost_limits - 1 - beam.costs
        counts = adjacency.cumulative_counts[endpoints, max_edge_costs.clip(0, COST_LEVEL_COUNT - 1)]
        return jnp.where(beam.is_valid & (max_edge_costs >= 0), counts, 0)

    def bisect_limits(iteration: int, cost_limits: Array) -> Array:
        higher_limits = cost_limits + (1 << (_COST_LIMIT_BIT_COUNT - 1 - iteration))
        return jnp.where(count_below(higher_limits).sum(axis=1, keepdims=True) <= width, higher_limits, cost_limits)

    cost_limits = jax.lax.fori_loop(0, _COST_LIMIT_BIT_COUNT, bisect_limits, jnp.zeros((len(endpoints), 1), jnp.int32))
    counts = count_below(cost_limits)
    # Extensions that cost exactly the limit fill the rest of the beam, in the order of their paths.
    tied_counts = count_below(cost_limits + 1) - counts
    capacities = width - counts.sum(axis=1, keepdims=True) - (jnp.cumsum(tied_counts, axis=1) - tied_counts)
    return counts + capacities.clip(0, tied_counts)


def _extend_beam(adjacency: Adjacency, anchors: Array, beam: Beam, width: int) -> Beam:
    if beam.costs.shape[1] > _MAX_EXTENDED_PATH_COUNT:
        priorities = jnp.where(beam.is_valid, -beam.costs, -jnp.inf)
        beam = beam.select_paths(jax.lax.top_k(priorities, _MAX_EXTENDED_PATH_COUNT)[1])
    endpoints = beam.targets[-1] if beam.targets else anchors[:, None]
    extension_counts = _count_extensions(adjacency, endpoints, beam, width)
    end_offsets = jnp.cumsum(extension_counts, axis=1)
    columns = jnp.arange(width)
    parents = jnp.sum(end_offsets[:, :, None] <= columns, axis=1)
    is_valid = columns < end_offsets[:, -1:]
    edge_offsets = adjacency.offsets[endpoints] - end_offsets + extension_counts
    edge_indices = jnp.where(is_valid, jnp.take_along_axis(edge_offsets, parents, axis=1, mode="clip") + columns, 0)
    beam = beam.select_paths(parents)
    targets = adjacency.targets[edge_indices]
    # A path visits no entity twice, except for a single edge from the anchor to itself.
    if beam.targets:
        for visited in (anchors[:, None], *beam.targets):
            is_valid &= targets != visited
    costs = beam.costs + adjacency.costs[edge_indices]
    return Beam([*beam.edge_indices, edge_indices], [*beam.targets, targets], costs, is_valid)


def find_paths(
    adjacency: Adjacency, anchors: Int[Array, " batch"], beam_widths: tuple[int, ...], batch: MaskedBatch | None = None
) -> list[Beam]:
    """Returns a beam for each path length, from 1. In training, `batch` determines the masked first edges."""
    beam = Beam([], [], jnp.zeros((len(anchors), 1), jnp.int32), jnp.ones((len(anchors), 1), bool))
    beams: list[Beam] = []
    for width in beam_widths:
        beam = _extend_beam(adjacency, anchors, beam, width)
        if batch is not None and not beams:
            is_masked = compute_edge_mask(batch, beam.targets[0], adjacency.edge_types[beam.edge_indices[0]])
            beam = beam._replace(is_valid=beam.is_valid & ~is_masked)
        beams.append(beam)
        beam = beam._replace(is_valid=beam.is_valid & (beam.targets[-1] != anchors[:, None]))
    return beams
