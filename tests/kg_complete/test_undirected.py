"""An undirected edge holds in both directions in training, filtering, classification and suggestions."""

import numpy as np
import pytest

import kg_complete
from cone_jax.plus.features.batches import MaskedBatchSampler
from kg_core.data.splits import select_validation_rows
from tests.kg_core.readers.samples import INPUTS, TRIPLES
from tests.support.graphs import convert_to_labels

FRIENDS_FILE = INPUTS / "undirected-known-edges-suggested/friends.csv"
RELATION = "linked to"


def get_triple_set(triples):
    return set(map(tuple, triples.tolist()))


@pytest.fixture(scope="module")
def friends_model(tmp_path_factory):
    """RotatE, whose scores depend on the direction, as it is loaded from its directory."""
    directory = tmp_path_factory.mktemp("friends")
    kg_complete.train(FRIENDS_FILE, "rotate", dim=16, epochs=30, refit=False, out=directory)
    return kg_complete.load(directory)


def test_both_directions_are_in_one_split_and_count_once():
    graph = kg_complete.read_graph(INPUTS / "split-leaks-reverse-edges/both-ways.csv", undirected=True)
    for triples in (graph.train, graph.valid, graph.test):
        assert len(triples)
        assert get_triple_set(triples) == get_triple_set(triples[:, ::-1])
    description = kg_complete.describe(graph)
    assert description["triples"] == sum(description["splits"].values()) == len(graph.all_triples) / 2 == 482
    assert description["cautions"]["test"]["reverse_in_train"] == 0
    recalibration_triples = graph.train[select_validation_rows(graph, 0)]
    assert len(recalibration_triples)
    assert get_triple_set(recalibration_triples) == get_triple_set(recalibration_triples[:, ::-1])


def test_relation_may_have_directed_and_undirected_edges():
    rows = [("Source", "Target", "Type"), ("b", "a", "Undirected"), ("c", "b", "Directed"), ("c", "c", "Undirected")]
    graph = kg_complete.read_graph(rows)
    assert sorted(head + tail for head, _, tail in convert_to_labels(graph, graph.train)) == ["ab", "ba", "cb", "cc"]
    assert kg_complete.describe(graph)["triples"] == 3


def test_no_suggestion_is_a_known_edge_or_another_one_reversed(friends_model):
    graph = friends_model.graph
    known_edges = {frozenset(triple[::2]) for triple in convert_to_labels(graph, graph.all_triples)}
    suggested_edges = {frozenset((fact["head"], fact["tail"])) for fact in friends_model.missing(top=200).facts}
    assert len(suggested_edges) == 200
    assert known_edges.isdisjoint(suggested_edges)
    answers = friends_model.predict(head="m0_0", top=200)["answers"]
    assert answers == friends_model.predict(tail="m0_0", top=200)["answers"]
    assert known_edges.isdisjoint(frozenset(("m0_0", answer["entity"])) for answer in answers)


def test_classification_and_evaluation_do_not_depend_on_the_direction(friends_model):
    graph = friends_model.graph
    edges = [triple for triple in convert_to_labels(graph, graph.test) if triple[0] < triple[2]]
    reverses = [triple[::-1] for triple in edges]
    forward, backward = (
        [row["probability"] for row in friends_model.classify(rows).rows] for rows in (edges, reverses)
    )
    np.testing.assert_allclose(forward, backward, rtol=1e-5)
    assert friends_model.evaluate(reverses) == friends_model.evaluate()
    assert friends_model.evaluate()["queries"] == 2 * len(edges)


def test_added_edge_of_an_undirected_relation_is_undirected(friends_model):
    graph = kg_complete.extend(friends_model, [("new", RELATION, "m0_0"), ("new", "follows", "m0_1")]).graph
    new_triples = convert_to_labels(graph, graph.train[len(friends_model.graph.train) :])
    assert sorted(new_triples) == [("m0_0", RELATION, "new"), ("new", "follows", "m0_1"), ("new", RELATION, "m0_0")]


def test_training_query_never_sees_the_reverse_of_its_undirected_edge():
    rows = [("head", "relation", "tail", "directed"), *((*triple, triple[1] != "knows") for triple in TRIPLES)]
    graph = kg_complete.read_graph(rows)
    batch = MaskedBatchSampler(graph, batch_size=256, negative_count=8, bucket_count=8, seed=0).sample_batch(0)
    np.testing.assert_array_equal(batch.masks_pair, batch.queries[:, 1] == graph.relations.ids["knows"])
