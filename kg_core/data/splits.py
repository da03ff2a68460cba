"""Divides a graph into splits, and removes from it what training must not read."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from kg_core.data.arrays import contains_keys, pack_pairs
from kg_core.data.attributes import find_type_relations
from kg_core.data.graph import Graph, create_empty_triples
from kg_core.data.holdout import HOLDOUT_FUNCTIONS, HeldOutRows
from kg_core.data.triple_index import TripleIndex, exclude_triples
from kg_core.errors import InputError

MIN_SPLIT_SIZE = 5
MAX_SPLIT_SIZE = 10_000

_MAX_TARGET_FRACTION = 0.15
"""The largest fraction of the target relations' triples that a split gets, unless `holdout` asks for more."""
_SHORTFALL_FRACTION = 0.9
_SHORTFALL_CAUSES = {
    "random": "more would remove an entity or a relation from train",
    "entity": "the other entities have too many triples, or the last ones of a relation",
    "time": "a split ends between two timestamps, and a triple without one stays in train",
}


def select_validation_rows(graph: Graph, first_row: int) -> NDArray[np.intp]:
    """Returns the sorted indices of up to half the training triples from `first_row` on.

    Every entity and relation of the selected rows also occurs in the remaining ones. Both directions of an undirected
    edge are selected together.
    """
    new_edges = exclude_triples(
        graph.undirected.drop_reverses(graph.train[first_row:]),
        graph.undirected.orient_triples(graph.train[:first_row]),
    )
    new_edges = np.random.default_rng(0).permutation(new_edges)
    sampled_edges = new_edges[: min(len(new_edges) // 2, MAX_SPLIT_SIZE)]
    other_edges = exclude_triples(graph.undirected.drop_reverses(graph.train), sampled_edges)
    has_seen_entities = np.isin(sampled_edges[:, [0, 2]], other_edges[:, [0, 2]]).all(axis=1)
    has_seen_relation = np.isin(sampled_edges[:, 1], other_edges[:, 1])
    selected_triples = graph.undirected.add_reverses(sampled_edges[has_seen_entities & has_seen_relation])
    return first_row + np.flatnonzero(TripleIndex(selected_triples).contains_triples(graph.train[first_row:]))


def strip_test_split(graph: Graph) -> Graph:
    """Returns what training may read: no test triple, and no type or timestamp that reveals a held-out triple."""
    types = graph.types
    if type_relations := find_type_relations(graph.relations):
        held_out = graph.exclude_training_triples(np.concatenate([graph.valid, graph.test]))
        heads, _, tails = held_out[np.isin(held_out[:, 1], type_relations)].T
        type_ids = np.array(
            [types.vocabulary.ids.get(graph.entities.labels[tail], -1) for tail in tails.tolist()], np.int32
        )
        types = replace(types, rows=types.rows[~contains_keys(pack_pairs(*types.rows.T), pack_pairs(heads, type_ids))])
    timestamps = graph.timestamps
    if len(timestamps):
        timestamps = timestamps[graph.is_in_train(timestamps[:, :3].astype(np.int32))]
    return replace(
        graph, test=create_empty_triples(), test_false=create_empty_triples(), types=types, timestamps=timestamps
    )


def _get_requested_size(graph: Graph, holdout: float) -> int:
    requested_size = min(int(len(graph.train) * holdout / 2), MAX_SPLIT_SIZE)
    max_target_fraction = max(_MAX_TARGET_FRACTION, holdout / 2)
    return min(requested_size, int(max_target_fraction * len(graph.select_targets(graph.train))))


def _format_split_note(rows_by_split: HeldOutRows, splits: tuple[str, ...], requested_size: int, method: str) -> str:
    sizes = list(map(len, rows_by_split))
    note = f"Held out {sizes[0]:,} triples for valid"
    if "test" in splits:
        note += f" and {'as many' if sizes[0] == sizes[1] else format(sizes[1], ',')} for test"
    if method != "random":
        note += f", by {method}"
    if min(sizes) < _SHORTFALL_FRACTION * requested_size:
        note += f", not {requested_size:,}: {_SHORTFALL_CAUSES[method]}"
    return f"{note}."


def split_graph(graph: Graph, holdout: float, method: str = "random") -> Graph:
    """Takes `valid` from `train` if the graph has none, and also `test` if it has neither.

    Args:
        graph: Has one direction of each undirected edge, so that the other is never in a different split. Returned
            unchanged if it has a validation split.
        holdout: Twice the fraction of the training triples that each new split gets, up to `MAX_SPLIT_SIZE`.
            Each also gets that fraction of `train_false`.
        method: A key of `HOLDOUT_FUNCTIONS`.

    Returns:
        The graph, with a note that states the size of the splits, or why there are none.
    """
    if not 0 <= holdout <= 0.5:
        raise InputError(f"--holdout must be between 0 and 0.5; got {holdout}.")
    if method not in HOLDOUT_FUNCTIONS:
        raise InputError(f"--split must be one of {', '.join(HOLDOUT_FUNCTIONS)}; got {method!r}.")
    if method != "random" and (len(graph.valid) or not holdout):
        raise InputError(f"--split {method} needs data without a validation split, and a --holdout above 0.")
    if len(graph.valid) or not holdout:
        return graph
    has_test = len(graph.test) > 0
    splits = ("valid",) if has_test else ("valid", "test")
    split_count = len(splits)
    requested_size = _get_requested_size(graph, holdout)
    rows_by_split = HOLDOUT_FUNCTIONS[method](graph, requested_size, split_count)
    if (split_size := min(map(len, rows_by_split))) < MIN_SPLIT_SIZE:
        if method != "random":
            cause = "the graph is too small" if requested_size < MIN_SPLIT_SIZE else _SHORTFALL_CAUSES[method]
            raise InputError(f"--split {method} cannot hold out {MIN_SPLIT_SIZE} triples for each split: {cause}.")
        subject = "The target relations are" if graph.targets else "The graph is"
        cause = "small" if requested_size < MIN_SPLIT_SIZE else "sparse"
        consequence = "" if has_test else ", with no estimate of accuracy"
        note = f"{subject} too {cause} to hold out triples, so all are used for training{consequence}."
        return replace(graph, notes=(*graph.notes, note))

    false_split_size = len(graph.train_false) * split_size // len(graph.train)
    false_triples = np.random.default_rng(0).permutation(graph.train_false)
    held_out_false, train_false = np.split(false_triples, [false_split_size * split_count])
    return replace(
        graph,
        train=np.delete(graph.train, np.concatenate(rows_by_split), axis=0),
        valid=graph.train[np.sort(rows_by_split[0])],
        test=graph.test if has_test else graph.train[np.sort(rows_by_split[1])],
        train_false=train_false,
        valid_false=np.concatenate([graph.valid_false, held_out_false[::split_count]]),
        test_false=graph.test_false if has_test else np.concatenate([graph.test_false, held_out_false[1::2]]),
        held_out=splits,
        notes=(*graph.notes, _format_split_note(rows_by_split, splits, requested_size, method)),
    )
