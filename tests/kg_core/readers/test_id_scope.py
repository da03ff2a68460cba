"""Ids that are local to a type or an id space, and ids that lost their leading zeros."""

import pytest

import kg_complete
from kg_core.data.delta import apply_delta
from kg_core.errors import InputError
from kg_core.options import FileFormat
from kg_core.readers.delta import read_delta
from kg_core.readers.records import read_labeled_ids
from tests.kg_core.readers.samples import INPUTS, list_types, read_train_triples
from tests.support.files import write_rows
from tests.support.graphs import convert_to_labels

TYPED_HEADER = ("head", "head_type", "relation", "tail", "tail_type")
SPACES_HEADER = (":START_ID(Person)", ":TYPE", ":END_ID(Film)")


def test_collision_in_one_file_prefixes_all_files_and_the_node_table(tmp_path):
    write_rows(tmp_path / "train.csv", [SPACES_HEADER, (1, "IN", 7), (2, "IN", 7)], ",")
    write_rows(tmp_path / "test.csv", [SPACES_HEADER, (1, "IN", 2)], ",")
    write_rows(tmp_path / "nodes.csv", [("name", "filmId:ID(Film)"), ("Jaws", 2), ("Heat", 7)], ",")
    entities = kg_complete.read_graph(tmp_path).entities
    assert entities.labels == ["Film:2", "Film:7", "Person:1", "Person:2"]
    assert entities.names[:2] == ["Jaws", "Heat"]


def test_later_files_get_the_prefixes_of_the_graph(tmp_path):
    graph = kg_complete.read_graph(INPUTS / "neo4j-headers/id-spaces")
    path = write_rows(tmp_path / "new.csv", [SPACES_HEADER, (8, "ACTED_IN", 9)], ",")
    updated = apply_delta(graph, read_delta(graph, path, {}, FileFormat()))
    assert convert_to_labels(updated, updated.train[-1:]) == [("Person:8", "ACTED_IN", "Film:9")]
    triples = read_labeled_ids([SPACES_HEADER, (1, "ACTED_IN", 3)], FileFormat(), graph).triples
    assert convert_to_labels(graph, triples) == [("Person:1", "ACTED_IN", "Film:3")]


def test_file_without_types_is_rejected_where_ids_need_them():
    with pytest.raises(InputError, match="does not state the types"):
        kg_complete.read_graph(INPUTS / "ids-per-type-merged/edges.csv", test=[(0, "used for", 2)])


def test_names_show_whether_an_id_with_two_types_is_one_entity():
    header = (*TYPED_HEADER, "head_name", "tail_name")
    rows = [header, (5, "actor", "in", 6, "film", "Ann", "Jaws"), (7, "studio", "hired", 5, "director", "Fox", "Ann")]
    assert read_train_triples(rows) == [("5", "in", "6"), ("7", "hired", "5")]
    rows[2] = (*rows[2][:-1], "Bob")
    assert read_train_triples(rows) == [("actor:5", "in", "film:6"), ("studio:7", "hired", "director:5")]


def test_readable_label_with_two_types_is_one_entity():
    rows = [TYPED_HEADER, ("Apple", "Company", "makes", "Mac", "Product"), ("Tim", "Person", "leads", "Apple", "Firm")]
    assert list_types(kg_complete.read_graph(rows))[:2] == [("Apple", "Company"), ("Apple", "Firm")]


@pytest.mark.parametrize(
    ("rows", "scoped_head"),
    [
        ([TYPED_HEADER, (5, "drug", "treats", 6, "disease"), (6, "drug", "treats", 7, "disease")], "drug:5"),
        ([("userId", "movieId", "rating"), (5, 6, 3.5), (6, 7, 4.5), (8, 7, 1.5)], "user:5"),
    ],
)
def test_numeric_id_with_two_scopes_needs_the_option(rows, scoped_head):
    with pytest.raises(InputError, match=r"'6' occurs as .*--id_scope type"):
        read_train_triples(rows)
    assert read_train_triples(rows, id_scope="type")[0][0] == scoped_head
    assert read_train_triples(rows, id_scope="global")[0][0] == "5"


def test_update_rejects_a_numeric_id_that_the_graph_has_with_another_type():
    graph = kg_complete.read_graph([TYPED_HEADER, (5, "drug", "treats", 6, "disease")])
    with pytest.raises(InputError, match="'6' occurs as 'disease' and 'drug'"):
        read_delta(graph, [TYPED_HEADER, (6, "drug", "treats", 9, "disease")], {}, FileFormat())


def test_leading_zeros_are_restored_only_for_ids_of_one_length():
    train = [("007", "r", "008"), ("008", "r", "100")]
    graph = kg_complete.read_graph(train, test=[(7, "r", 100)], types={8: "spy"})
    assert (convert_to_labels(graph, graph.test), list_types(graph)) == ([("007", "r", "100")], [("008", "spy")])
    assert kg_complete.read_graph(train, names={"007": "A", "7": "B"}).entities.labels == ["007", "008", "100", "7"]
    with pytest.raises(InputError, match="'7' occurs in no triple, but '007' does"):
        kg_complete.read_graph([*train, ("100", "r", "9")], names={"7": "A", "100": "B"})


def test_new_id_whose_name_is_a_known_label_stays_the_id():
    graph = kg_complete.read_graph([("Ann", "r", "Bob")])
    for names in ({"p9": "Ann"}, [("id", "name", "age"), ("p9", "Ann", 3)], [("p9", "Ann")]):
        entities = read_delta(graph, None, {"names": names}, FileFormat()).entities
        assert (entities.labels, entities.names) == (["Ann", "Bob", "p9"], ["Ann", "Bob", "Ann"])
