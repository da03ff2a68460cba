"""Attributes the path ranker's score of an answer to the paths that end there."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cone_jax.plus.config import TRAINING_TRIPLE_BONUS
from cone_jax.plus.features.adjacency import FIRST_RELATION_EDGE_TYPE, TEXT_EDGE_LABELS, Adjacency
from kg_core.data.arrays import Ids
from kg_core.data.graph import get_directed_relations
from kg_core.tasks.explanation import MAX_PATH_COUNT, PathAttribution, PathEdge


class WeightedPaths(NamedTuple):
    """The paths of one query, or of a batch if each array has a leading query axis."""

    endpoints: Any
    """-1 for padding."""
    edge_indices: Any
    """Paths x the maximum length."""
    path_weights: Any
    """Paths x (positive, negative)."""
    output_scale: Any
    """Lengths x (positive, negative): the score per unit of log(1 + summed weights), with the ensemble's weights."""
    direct_edge_score: Any
    """Added if a training triple connects the anchor to the answer."""


def _build_path_edge(start: int, edge_type: int, end: int) -> PathEdge:
    is_backward = edge_type % 2 == 1
    if edge_type >= FIRST_RELATION_EDGE_TYPE:
        return PathEdge(start, (edge_type - FIRST_RELATION_EDGE_TYPE) // 2, end, is_backward)
    return PathEdge(start, TEXT_EDGE_LABELS[edge_type // 2], end, is_backward)


def attribute_score(
    paths: WeightedPaths, length_indices: NDArray[np.intp], adjacency: Adjacency, query: Ids, answer: int
) -> list[PathAttribution]:
    """Returns the `MAX_PATH_COUNT` largest contributions, among the paths whose removal would lower the score.

    Paths of one length share that length's score in proportion to their weights.

    Args:
        paths: Of one query, on the host.
        length_indices: The length minus 1 of each of `paths`.
        adjacency: On the host.
        query: Its anchor, relation and direction.
        answer: The entity whose score to attribute.
    """
    indices = np.flatnonzero(paths.endpoints == answer)
    length_indices = length_indices[indices]
    path_weights = paths.path_weights[indices].astype(float)
    edge_indices = paths.edge_indices[indices]
    sums_by_length = np.zeros(paths.output_scale.shape)
    np.add.at(sums_by_length, length_indices, path_weights)
    sums = sums_by_length[length_indices]
    scales = paths.output_scale[length_indices]
    contributions = np.sum(scales * np.log1p(sums) * path_weights / np.maximum(sums, 1e-30), axis=1)
    removal_losses = np.sum(scales * (np.log1p(sums) - np.log1p(np.maximum(sums - path_weights, 0))), axis=1)

    first_edge_types = adjacency.edge_types[edge_indices[:, 0]]
    is_direct = (length_indices == 0) & (first_edge_types >= FIRST_RELATION_EDGE_TYPE)
    contributions += is_direct * paths.direct_edge_score / max(is_direct.sum(), 1)
    if is_direct.sum() == 1:
        removal_losses += is_direct * paths.direct_edge_score
    is_query_triple = is_direct & (first_edge_types == FIRST_RELATION_EDGE_TYPE + get_directed_relations(query[None]))
    contributions += TRAINING_TRIPLE_BONUS * is_query_triple
    removal_losses += TRAINING_TRIPLE_BONUS * is_query_triple

    supporting = np.flatnonzero((contributions > 0) & (removal_losses > 0))
    total_contribution = float(contributions[supporting].sum())
    attributions = []
    for index in supporting[np.argsort(-contributions[supporting], kind="stable")][:MAX_PATH_COUNT]:
        path = edge_indices[index, : length_indices[index] + 1]
        entity_ids = [int(query[0]), *adjacency.targets[path].tolist()]
        edges = list(map(_build_path_edge, entity_ids, adjacency.edge_types[path].tolist(), entity_ids[1:]))
        attributions.append(PathAttribution(edges, float(contributions[index]), total_contribution))
    return attributions
