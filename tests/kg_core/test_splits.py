"""Sampling of the validation and test splits, and their leakage statistics."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kg_complete
from kg_core.data.graph import SPLITS
from kg_core.errors import InputError
from tests.support.graphs import build_town_triples, convert_to_labels


@given(st.integers(0, 999), st.integers(5, 300))
def test_splits_partition_the_triples_and_keep_every_label_in_train(seed, entity_count):
    triples = np.random.default_rng(seed).integers([entity_count, 30, entity_count], size=(250, 3)).astype(str)
    graph = kg_complete.read_graph(triples)
    assert sorted(convert_to_labels(graph, graph.all_triples)) == sorted(set(map(tuple, triples.tolist())))
    assert len(np.unique(graph.train[:, [0, 2]])) == len(graph.entities)
    assert len(np.unique(graph.train[:, 1])) == len(graph.relations)
    assert len(graph.valid) == len(graph.test) > 0


def test_splits_do_not_depend_on_row_order():
    graph = kg_complete.read_graph(build_town_triples())
    reversed_graph = kg_complete.read_graph(build_town_triples()[::-1])
    assert all(np.array_equal(getattr(graph, split), getattr(reversed_graph, split)) for split in SPLITS)


def test_notes_state_the_reduced_split_size_of_a_sparse_graph():
    star_triples = [("hub", "has", f"leaf {index}") for index in range(400)]
    assert "no estimate" in kg_complete.read_graph(star_triples).notes[-1]
    graph = kg_complete.read_graph(star_triples + [(f"leaf {index}", "likes", f"leaf {index}") for index in range(21)])
    assert len(graph.test) == 10
    assert "Held out 10 triples" in graph.notes[-1]


def test_describe_reports_the_fraction_of_test_triples_with_a_reverse_in_train():
    triples = build_town_triples()
    train = [triple for index, triple in enumerate(triples) if index % 9]
    expected_fraction = np.mean([(tail, "knows", head) in train for head, _, tail in triples[::9]])
    graph = kg_complete.read_graph(train, test=triples[::9], holdout=0)
    assert kg_complete.describe(graph)["cautions"]["test"]["reverse_in_train"] == expected_fraction > 0


def sample_pairs(seed, count=600):
    """Returns distinct pairs without their reverses."""
    pairs = np.sort(np.random.default_rng(seed).integers(150, size=(count, 2)))
    return sorted({(f"e{head}", f"e{tail}") for head, tail in pairs.tolist() if head != tail})


def list_pairs(graph, split, relation=None):
    triples = convert_to_labels(graph, getattr(graph, split))
    return {frozenset((head, tail)) for head, label, tail in triples if relation in (None, label)}


COPIES = {
    "symmetric": lambda head, tail: [(tail, "r", head)],
    "inverse": lambda head, tail: [(tail, "s", head)],
    "duplicate": lambda head, tail: [(head, "s", tail)],
    "several": lambda head, tail: [(head, "s", tail), (tail, "t", head), (head, "u", tail)],
}


@pytest.mark.parametrize("method", ["random", "entity"])
@pytest.mark.parametrize("kind", COPIES)
def test_triple_is_held_out_with_its_copies(kind, method):
    triples = [triple for head, tail in sample_pairs(0) for triple in [(head, "r", tail), *COPIES[kind](head, tail)]]
    graph = kg_complete.read_graph(triples, split=method, holdout=0.2)
    assert sorted(convert_to_labels(graph, graph.all_triples)) == sorted(triples)
    assert sum(len(list_pairs(graph, split)) for split in SPLITS) == len(sample_pairs(0))
    assert [len(graph.valid), len(graph.test)] == pytest.approx([0.1 * len(triples)] * 2, rel=0.2)


def test_symmetric_relation_is_held_out_at_the_rate_of_other_relations():
    triples = [
        triple for pair in sample_pairs(0, 2000) for triple in ((pair[0], "r", pair[1]), (pair[1], "r", pair[0]))
    ]
    triples += [(head, "s", tail) for head, tail in sample_pairs(1, 4400)]
    graph = kg_complete.read_graph(triples, holdout=0.2)
    assert 1 - np.bincount(graph.train[:, 1]) / np.bincount(graph.all_triples[:, 1]) == pytest.approx(
        [0.2] * 2, abs=0.03
    )


def test_triple_of_a_broader_relation_is_held_out_with_the_narrower_one_only():
    pairs = sample_pairs(0)
    triples = [(head, "contains", tail) for head, tail in pairs] + [
        (head, "capital", tail) for head, tail in pairs[::4]
    ]
    graph = kg_complete.read_graph(triples, holdout=0.4)
    assert not list_pairs(graph, "test", "contains") & list_pairs(graph, "train", "capital")
    assert list_pairs(graph, "test", "capital") & list_pairs(graph, "train", "contains")


def test_entity_split_leaves_no_triple_of_a_held_out_entity_in_train():
    graph = kg_complete.read_graph([(head, "r", tail) for head, tail in sample_pairs(0)], split="entity", holdout=0.2)
    assert graph.has_unseen_entity(np.concatenate([graph.valid, graph.test])).all()
    assert "by entity" in graph.notes[-1]


def test_time_split_orders_the_splits_by_first_timestamp():
    days = {pair: 1 + index % 20 for index, pair in enumerate(sample_pairs(0))}
    rows = [
        {"head": head, "relation": "r", "tail": tail, "date": f"2020-01-{day:02}"} for (head, tail), day in days.items()
    ]
    rows += [row | {"date": "2020-02-01"} for row in rows[::7]]
    rows += [row | {"head": row["tail"], "tail": row["head"], "date": "2020-03-01"} for row in rows]
    graph = kg_complete.read_graph(rows, split="time", holdout=0.2)
    days = {frozenset(pair): day for pair, day in days.items()}
    assert [{days[pair] for pair in list_pairs(graph, split)} for split in SPLITS] == [
        set(range(1, 17)),
        {17, 18},
        {19, 20},
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "time"}, "needs timestamps"),
        ({"split": "latest"}, "one of random, entity, time"),
        ({"split": "entity", "holdout": 0}, "--holdout above 0"),
        ({"split": "entity", "holdout": 0.01}, "too small"),
        ({"split": "entity", "valid": build_town_triples()[:1]}, "without a validation split"),
        ({"target": "speaks,knws"}, "knows"),
        ({"target": "speaks", "valid": build_town_triples()[:1]}, "no triple of --target speaks"),
    ],
)
def test_impossible_split_is_rejected_with_its_cause(options, message):
    with pytest.raises(InputError, match=message):
        kg_complete.read_graph(build_town_triples(), **options)
