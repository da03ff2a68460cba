"""Selects the rows of the training split to hold out: at random, by entity or by time.

No method holds out a triple that a remaining one implies, such as its reverse or its copy under another relation.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from kg_core.data.arrays import Mask, Triples, contains_keys, find_keys, pack_pairs
from kg_core.data.graph import Graph, compute_degrees, pack_triples
from kg_core.data.implications import find_implications
from kg_core.errors import InputError

type Rows = NDArray[np.intp]
type HeldOutRows = list[Rows]
"""The row indices of each new split."""

_SEEDS_PER_HELD_OUT_TRIPLE = 3
_MIN_ENTITIES_PER_SPLIT = 3
_NEVER = np.iinfo(np.int64).max


def _find_rows(graph: Graph, rows: Rows, triples: Triples) -> tuple[Mask, Rows]:
    """Returns whether each of `triples` is in `graph.train[rows]`, and the indices into `rows` of those that are."""
    sizes = len(graph.entities), len(graph.relations)
    keys = pack_triples(graph.undirected.orient_triples(triples), *sizes)
    return find_keys(keys, pack_triples(graph.train[rows], *sizes))


def _link_implied_rows(graph: Graph, select_rows: Callable[[], Rows]) -> tuple[Rows, Rows, Rows]:
    """Returns the selected rows, and the indices among them of each premise and of the triple that it implies.

    A graph without implications has no rows, and `select_rows` is not called.
    """
    implications = find_implications(
        graph.undirected.add_reverses(graph.train), len(graph.entities), len(graph.relations)
    )
    rows = select_rows() if len(implications.heads) else np.empty(0, np.intp)
    premises, _, conclusions = implications.apply_rules(graph.train[rows])
    is_found, implied = _find_rows(graph, rows, conclusions)
    return rows, premises[is_found], implied


def _propagate_minimum(values: NDArray[np.int64], sources: Rows, destinations: Rows) -> None:
    """Lowers each of `values`, in place, to the least value that reaches it along the edges."""
    while (values[sources] < values[destinations]).any():
        np.minimum.at(values, destinations, values[sources])


def _find_removable_rows(triples: Triples) -> Rows:
    """Returns row indices that can all be removed without losing an entity or a relation, in a fixed random order.

    These are the rows that contain no first occurrence of an entity or a relation in a random permutation.
    """
    triple_count = len(triples)
    permutation = np.random.default_rng(0).permutation(triple_count)
    ranks = np.empty(triple_count, np.int32)
    ranks[permutation] = np.arange(triple_count, dtype=np.int32)
    is_required = np.zeros(triple_count, bool)
    for columns in ((0, 2), (1,)):
        first_ranks = np.full(triples.max() + 1, triple_count, np.int32)
        for column in columns:
            np.minimum.at(first_ranks, triples[:, column], ranks)
        is_required[first_ranks[first_ranks < triple_count]] = True
    # Nearly every row at the end is removable, so a prefix of the reversed order is closest to a uniform sample.
    return permutation[~is_required][::-1]


def _group_seeds(graph: Graph, seeds: Rows, removable_rows: Rows) -> tuple[Rows, NDArray[np.int64]]:
    """Adds to each of `seeds` the rows that imply it. Returns the rows, and the index of the first seed of each."""

    def pack_entity_pairs(triples: Triples) -> NDArray[np.int64]:
        return pack_pairs(np.minimum(triples[:, 0], triples[:, 2]), np.maximum(triples[:, 0], triples[:, 2]))

    def select_rows() -> Rows:
        return np.flatnonzero(contains_keys(pack_entity_pairs(graph.train), pack_entity_pairs(graph.train[seeds])))

    rows, premises, implied = _link_implied_rows(graph, select_rows)
    if not len(premises):
        return seeds, np.arange(len(seeds))
    from scipy.sparse import csgraph, csr_array  # Slow to import.

    is_usable = np.isin(rows, removable_rows, kind="table").astype(np.int64)
    _propagate_minimum(is_usable, premises, implied)
    # Triples that imply each other have one seed among them, or they would be held out more often than other triples.
    edges = csr_array((np.ones(len(premises), bool), (premises, implied)), shape=(len(rows), len(rows)))
    groups = csgraph.connected_components(edges, connection="strong")[1]
    is_first = np.zeros(len(rows), bool)
    is_first[np.unique(groups, return_index=True)[1]] = True
    seed_indices = np.full(len(rows), _NEVER)
    seed_indices[np.searchsorted(rows, seeds)] = np.arange(len(seeds))
    seed_indices[(is_usable == 0) | ~is_first] = _NEVER
    _propagate_minimum(seed_indices, implied, premises)
    return rows[seed_indices < _NEVER], seed_indices[seed_indices < _NEVER]


def _deal_groups(rows: Rows, group_keys: NDArray[np.int64], split_size: int, split_count: int) -> HeldOutRows:
    """Gives each group of rows in turn, by ascending key, to the smallest split, until it has no room for the next."""
    order = np.argsort(group_keys, kind="stable")
    split_size = min(split_size, len(rows) // split_count)
    splits: list[list[int]] = [[] for _ in range(split_count)]
    for group in np.split(rows[order], np.flatnonzero(np.diff(group_keys[order])) + 1):
        smallest_split = min(splits, key=len)
        if len(smallest_split) >= split_size:
            break
        smallest_split += group.tolist()
    return [np.array(split, np.intp) for split in splits]


def _mask_targets(graph: Graph) -> Mask:
    return np.isin(graph.train[:, 1], graph.target_ids, kind="table")


def select_random_rows(graph: Graph, split_size: int, split_count: int) -> HeldOutRows:
    """Samples triples of the target relations, such that every entity and relation still occurs in train."""
    removable_rows = _find_removable_rows(graph.train)
    seeds = removable_rows[_mask_targets(graph)[removable_rows]][
        : _SEEDS_PER_HELD_OUT_TRIPLE * split_size * split_count
    ]
    return _deal_groups(*_group_seeds(graph, seeds, removable_rows), split_size, split_count)


def select_entity_rows(graph: Graph, split_size: int, split_count: int) -> HeldOutRows:
    """Samples entities of the target relations, and selects all their triples. Every relation still occurs in train."""
    rng = np.random.default_rng(0)
    heads, relations, tails = graph.train.T
    entity_count = len(graph.entities)
    degrees = compute_degrees(graph.train, entity_count)
    is_eligible = compute_degrees(graph.select_targets(graph.train), entity_count) > 0
    is_eligible &= degrees <= split_size // _MIN_ENTITIES_PER_SPLIT
    # Each relation keeps one triple, between hubs if it has one.
    order = np.lexsort((rng.random(len(heads)), is_eligible[heads].astype(int) + is_eligible[tails]))
    is_eligible[graph.train[order[np.unique(relations[order], return_index=True)[1]]][:, [0, 2]]] = False
    entity_ranks = np.where(is_eligible, rng.permutation(entity_count), entity_count)
    ranks = np.minimum(entity_ranks[heads], entity_ranks[tails])
    rows = np.flatnonzero(ranks < entity_count)
    return _deal_groups(rows, ranks[rows], split_size, split_count)


def select_latest_rows(graph: Graph, split_size: int, split_count: int) -> HeldOutRows:
    """Selects the latest triples, by the first timestamp of each or of a triple that implies it.

    Triples with one timestamp share a split. The sizes count the triples of the target relations.
    """
    if not len(graph.timestamps):
        raise InputError("--split time needs timestamps, such as a column of dates. The data has none.")
    all_rows = np.arange(len(graph.train))
    is_found, timed_rows = _find_rows(graph, all_rows, graph.timestamps[:, :3].astype(np.int32))
    times = np.full(len(all_rows), _NEVER)
    np.minimum.at(times, timed_rows, graph.timestamps[is_found, 3])
    times[times == _NEVER] = -_NEVER
    _propagate_minimum(times, *_link_implied_rows(graph, lambda: all_rows)[1:])

    distinct_times, counts = np.unique(times[_mask_targets(graph)], return_counts=True)
    offsets = np.append(0, np.cumsum(counts))
    splits: HeldOutRows = []
    end = len(distinct_times)
    end_time = _NEVER
    for earlier_split_count in range(split_count, 0, -1):
        if end <= earlier_split_count:
            return [all_rows[:0]] * split_count
        sizes = offsets[end] - offsets[earlier_split_count:end]
        end = earlier_split_count + int(np.argmin(np.abs(np.log(sizes / max(split_size, 1)))))
        splits.insert(0, np.flatnonzero((distinct_times[end] <= times) & (times < end_time)))
        end_time = distinct_times[end]
    return splits


HOLDOUT_FUNCTIONS: dict[str, Callable[[Graph, int, int], HeldOutRows]] = {
    "random": select_random_rows,
    "entity": select_entity_rows,
    "time": select_latest_rows,
}
"""Each takes a graph that has one direction of each undirected edge, the size of a split, and the number of splits."""
