"""The adjacency index: the typed edges of each entity, from the training triples and from the text.

Edge types come in (forward, backward) pairs: first those of `TEXT_EDGE_LABELS`, then those of the relations. So a
new relation renumbers no edge type.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kg_core.data.arrays import Floats, Ids, Triples, pack_pairs
from kg_core.data.vocabulary import Vocabulary
from kg_core.tasks.explanation import MENTION_LABEL, SIMILAR_TEXT_LABEL
from kg_core.text.mentions import find_name_matches

TEXT_EDGE_LABELS = (MENTION_LABEL, "is named with", SIMILAR_TEXT_LABEL)
MENTION_EDGE_TYPE = 0
NAME_EDGE_TYPE = 2
SIMILAR_TEXT_EDGE_TYPE = 4
FIRST_RELATION_EDGE_TYPE = 2 * len(TEXT_EDGE_LABELS)
EDGE_FEATURE_COUNT = 5
COST_LEVEL_COUNT = 16

# The columns of `edge_features`.
TEXT_SIMILARITY = 0
_LOG_FAN_OUT = 1
_LOG_RANK = 2
_LOG_MATCH_OFFSET = 3
_LOG_MATCH_LENGTH = 4

_TEXT_EDGE_COST = 1.5
_COST_RESOLUTION = 64
_PAIRS_PER_PASS = 2048


class Adjacency(NamedTuple):
    """Edges grouped by source entity, in ascending order of cost. The arrays are on the host or on a device.

    An edge's cost grows with the number of its source's edges of the same type, and with its rank among them by text
    similarity.
    """

    offsets: Any
    """The index of each entity's first edge."""
    cumulative_counts: Any
    """Entities x COST_LEVEL_COUNT: how many of an entity's edges have at most that cost. The last column counts all."""
    targets: Any
    edge_types: Any
    costs: Any
    edge_features: Any
    """Edges x EDGE_FEATURE_COUNT."""


class EdgeList(NamedTuple):
    """Edges in any order, with the features that do not depend on other edges."""

    sources: Ids
    targets: Ids
    edge_types: Ids
    edge_features: NDArray[np.float16]


def _build_edges(pairs: Ids, edge_types: Any, text_vectors: Floats) -> EdgeList:
    edge_features = np.zeros((len(pairs), EDGE_FEATURE_COUNT), np.float16)
    for start in range(0, len(pairs) if text_vectors.size else 0, _PAIRS_PER_PASS):
        rows = slice(start, start + _PAIRS_PER_PASS)
        edge_features[rows, TEXT_SIMILARITY] = np.vecdot(text_vectors[pairs[rows, 0]], text_vectors[pairs[rows, 1]])
    return EdgeList(pairs[:, 0], pairs[:, 1], np.broadcast_to(edge_types, len(pairs)).astype(np.int32), edge_features)


def _reverse_edges(edges: EdgeList) -> EdgeList:
    return EdgeList(edges.targets, edges.sources, edges.edge_types + 1, edges.edge_features)


def _concatenate_edges(edge_lists: list[EdgeList]) -> EdgeList:
    return EdgeList(*map(np.concatenate, zip(*edge_lists, strict=True)))


def build_text_edges(entities: Vocabulary, text_vectors: Floats, similar_pairs: Ids) -> EdgeList:
    """Returns the edges of `similar_pairs`, and those between a text and each entity whose name it contains."""
    edge_lists = [_build_edges(similar_pairs, SIMILAR_TEXT_EDGE_TYPE, text_vectors)]
    for edge_type, texts in ((MENTION_EDGE_TYPE, entities.descriptions), (NAME_EDGE_TYPE, entities.names)):
        matches = find_name_matches(entities.names, texts)
        edges = _build_edges(matches[:, :2], edge_type, text_vectors)
        match_offsets, match_lengths, homonym_counts = matches[:, 2:].T
        # A definition starts with its hypernym, whereas a compound name ends with it.
        if edge_type == NAME_EDGE_TYPE:
            match_offsets = np.array([len(name) for name in texts])[matches[:, 0]] - match_offsets - match_lengths
        edges.edge_features[:, _LOG_FAN_OUT] = np.log(homonym_counts)
        edges.edge_features[:, _LOG_MATCH_OFFSET] = np.log1p(np.maximum(match_offsets, 0) / 4)
        edges.edge_features[:, _LOG_MATCH_LENGTH] = np.log(match_lengths / 4)
        edge_lists += [edges, _reverse_edges(edges)]
    return _concatenate_edges(edge_lists)


def extract_text_edges(adjacency: Adjacency) -> EdgeList:
    """Returns the edges that come from the text, and not from a triple. `adjacency` must be on the host."""
    sources = np.repeat(np.arange(len(adjacency.offsets), dtype=np.int32), adjacency.cumulative_counts[:, -1])
    edges = EdgeList(sources, adjacency.targets, adjacency.edge_types, adjacency.edge_features)
    is_text_edge = adjacency.edge_types < FIRST_RELATION_EDGE_TYPE
    return EdgeList(*(array[is_text_edge] for array in edges))


def build_adjacency(train: Triples, text_edges: EdgeList, text_vectors: Floats) -> Adjacency:
    """Indexes `text_edges` and both directions of `train`.

    `text_vectors` has a row per entity, and no columns if the model has no sentence encoder.
    """
    triple_edges = _build_edges(train[:, [0, 2]], FIRST_RELATION_EDGE_TYPE + 2 * train[:, 1], text_vectors)
    edges = _concatenate_edges([triple_edges, _reverse_edges(triple_edges), text_edges])
    sources, targets, edge_types, edge_features = edges

    # A hash breaks ties in similarity, so that low ids are not favored.
    hashes = (targets.astype(np.uint32) * np.uint32(2654435761) + sources.astype(np.uint32) * np.uint32(40503)) >> 8
    distances = ((1 - edge_features[:, TEXT_SIMILARITY].astype(np.float32)) * 2047).clip(0).astype(np.int64)
    group_keys = pack_pairs(sources, edge_types)
    order = np.lexsort((distances << 24 | hashes, group_keys))
    group_offsets = np.flatnonzero(np.diff(group_keys[order], prepend=-1))
    group_sizes = np.diff(group_offsets, append=len(order))
    ranks = np.empty(len(order), np.float32)
    ranks[order] = 1 + np.arange(len(order)) - np.repeat(group_offsets, group_sizes)
    fan_outs = np.empty(len(order), np.float32)
    fan_outs[order] = np.repeat(group_sizes, group_sizes)

    is_triple = edge_types >= FIRST_RELATION_EDGE_TYPE
    edge_features[is_triple, _LOG_FAN_OUT] = np.log(fan_outs[is_triple])
    # Among triples, a gap in the ranks would reveal the edge that training masks.
    edge_features[:, _LOG_RANK] = np.log(ranks) * ~is_triple
    exact_costs = np.log2(ranks) + np.where(is_triple, np.log2(fan_outs) / 2, _TEXT_EDGE_COST)
    fixed_point_costs = (_COST_RESOLUTION * exact_costs + _COST_RESOLUTION // 2).astype(np.int32)
    costs = np.minimum(fixed_point_costs // _COST_RESOLUTION, COST_LEVEL_COUNT - 1).astype(np.int8)
    order = order[np.argsort(pack_pairs(sources, fixed_point_costs)[order], kind="stable")]
    cells = sources.astype(np.int64) * COST_LEVEL_COUNT + costs
    counts = np.bincount(cells, minlength=len(text_vectors) * COST_LEVEL_COUNT).reshape(-1, COST_LEVEL_COUNT)
    counts = counts.cumsum(axis=1, dtype=np.int32)
    offsets = counts[:, -1].cumsum(dtype=np.int32) - counts[:, -1]
    return Adjacency(offsets, counts, targets[order], edge_types[order], costs[order], edge_features[order])
