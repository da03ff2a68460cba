"""`apply_delta`: how added triples and labels change a graph's splits."""

import numpy as np
import pytest

from kg_core.data.delta import GraphDelta, apply_delta
from kg_core.data.graph import FALSE_SPLITS, SPLITS, Graph
from kg_core.data.vocabulary import Vocabulary


def build_vocabulary(kind, labels):
    return Vocabulary(kind, list(labels), [""] * len(labels), [""] * len(labels))


def build_triples(*rows):
    return np.array(rows, np.int32).reshape(-1, 3)


def get_splits(graph):
    return {split: list(map(tuple, getattr(graph, split).tolist())) for split in SPLITS + FALSE_SPLITS}


def build_delta(graph, **rows_by_split):
    triples_by_split = {split: build_triples(*rows) for split, rows in rows_by_split.items()}
    return GraphDelta(graph.entities, graph.relations, triples_by_split)


@pytest.fixture
def graph():
    return Graph(
        build_vocabulary("entity", "abcd"),
        build_vocabulary("relation", "r"),
        train=build_triples((2, 0, 3), (0, 0, 1)),
        valid=build_triples((0, 0, 2), (1, 0, 2)),
        test=build_triples((1, 0, 3)),
        valid_false=build_triples((3, 0, 0)),
        test_false=build_triples((3, 0, 1)),
        train_false=build_triples((2, 0, 2)),
        held_out=("valid", "test"),
        notes=("Graph note.",),
        repeats=2,
    )


def test_empty_delta_preserves_every_split(graph):
    updated_graph = apply_delta(graph, build_delta(graph))
    assert get_splits(updated_graph) == get_splits(graph)
    assert updated_graph.held_out == graph.held_out
    assert updated_graph.notes == ("Graph note.", "New triples: 0. New entities: 0. New relations: 0.")


def test_new_training_triples_are_appended_in_order_without_known_ones(graph):
    updated_graph = apply_delta(graph, build_delta(graph, train=[(3, 0, 2), (0, 0, 1), (1, 0, 0)]))
    assert get_splits(updated_graph) == get_splits(graph) | {"train": [(2, 0, 3), (0, 0, 1), (3, 0, 2), (1, 0, 0)]}
    assert updated_graph.train.dtype == np.int32


def test_new_training_triples_are_removed_from_all_other_splits(graph):
    original_splits = get_splits(graph)
    new_rows = [(0, 0, 2), (1, 0, 3), (3, 0, 0), (3, 0, 1), (2, 0, 2)]
    updated_graph = apply_delta(graph, build_delta(graph, train=new_rows, test=[(2, 0, 2)]))
    assert get_splits(updated_graph) == {
        "train": original_splits["train"] + new_rows,
        "valid": [(1, 0, 2)],
        "test": [],
        "train_false": [],
        "valid_false": [],
        "test_false": [],
    }
    assert updated_graph.notes[-1].startswith("2 of the triples had been held out.")
    assert get_splits(graph) == original_splits


def test_evaluation_triples_are_merged_without_duplicates(graph):
    updated_graph = apply_delta(graph, build_delta(graph, valid=[(0, 0, 3), (1, 0, 2)], test_false=[(2, 0, 0)]))
    assert get_splits(updated_graph) == get_splits(graph) | {
        "valid": [(0, 0, 2), (0, 0, 3), (1, 0, 2)],
        "test_false": [(2, 0, 0), (3, 0, 1)],
    }


def test_result_has_the_extended_vocabularies_and_a_summary(graph):
    entities = build_vocabulary("entity", "abcdwxyz")
    relations = build_vocabulary("relation", "rs")
    delta = GraphDelta(entities, relations, {"train": build_triples((7, 1, 0))}, notes=("Delta note.",), repeats=3)
    updated_graph = apply_delta(graph, delta)
    assert (updated_graph.entities, updated_graph.relations, updated_graph.repeats) == (entities, relations, 5)
    assert updated_graph.notes == (
        "Graph note.",
        "Delta note.",
        "New triples: 1. New entities: 4 (w, x, y, ...). New relations: 1 (s).",
    )
