"""A false row never becomes a triple of the graph."""

import re

import pytest

from kg_core.errors import InputError
from tests.kg_core.readers.samples import HEADER, TRIPLES, describe_data, read_train_triples
from tests.support.files import write_rows

TRUE_TRIPLES = TRIPLES[5:]


def write_reviewed(tmp_path, name, true_cell, false_cell):
    """Writes the first five rows as false, between two other property columns."""
    rows = [(*triple, "web", false_cell if index < 5 else true_cell, index) for index, triple in enumerate(TRIPLES)]
    return write_rows(tmp_path / "a.csv", [(*HEADER, "origin", name, "row"), *rows], ",")


@pytest.mark.parametrize(
    ("name", "true_cell", "false_cell"),
    [
        ("negated:boolean", "false", "true"),
        ("negated:Bool(single)", "", "TRUE"),
        ("predicate_modifier", "", "Not"),
        ("wrong?", "", "x"),
        ("rejected", "no", "yes"),
        ("Correct", "Y", "N"),
        ("verdict", "accept", "reject"),
        ("ok", "WAHR", "FALSCH"),
    ],
)
@pytest.mark.parametrize("columns", [None, "1,2,3"])
def test_column_with_a_known_name_labels_the_rows(tmp_path, name, true_cell, false_cell, columns):
    path = write_reviewed(tmp_path, name, true_cell, false_cell)
    assert read_train_triples(path, columns=columns) == TRUE_TRIPLES
    assert describe_data(path, columns=columns)["false_triples"] == 5
    assert read_train_triples(path, columns="1,2,3,") == TRIPLES


@pytest.mark.parametrize(
    ("name", "true_cell", "false_cell"),
    [("Anna", "yes", "no"), ("geprüft", "ja", "nein"), ("comment", "Y", "N"), ("审核", "是", "否"), ("", "1", "0")],
)
def test_column_with_an_unknown_name_is_rejected_with_a_flag_for_each_meaning(tmp_path, name, true_cell, false_cell):
    path = write_reviewed(tmp_path, name, true_cell, false_cell)
    with pytest.raises(InputError, match="may indicate which rows are true") as error:
        read_train_triples(path)
    suggestions = re.findall(r"--columns (\S*\d)", str(error.value))
    assert [read_train_triples(path, columns=columns) for columns in suggestions] == [
        TRUE_TRIPLES,
        TRIPLES[:5],
        TRIPLES,
    ]


@pytest.mark.parametrize(("true_cell", "false_cell"), [("", "no"), ("no", "no"), ("x", ""), ("yes", "not sure")])
def test_incomplete_review_is_not_ignored(tmp_path, true_cell, false_cell):
    with pytest.raises(InputError, match="may indicate which rows are true"):
        read_train_triples(write_reviewed(tmp_path, "Anna", true_cell, false_cell))


def test_counts_and_constant_properties_are_not_truth_labels(tmp_path):
    for cells in (("degree", "1", "2"), ("weight", "1", "0"), ("inferred", "false", "false")):
        assert read_train_triples(write_reviewed(tmp_path, *cells)) == TRIPLES


def test_deletion_removes_the_earlier_rows_of_its_triple_only(tmp_path):
    rows = ["CREATE a b R", "DELETE a b R", "DELETE b c R", "CREATE b c R", "CREATE a b S"]
    path = write_rows(tmp_path / "a.csv", map(str.split, [":ACTION :START_ID :END_ID :TYPE", *rows]), ",")
    assert read_train_triples(path) == [("a", "S", "b"), ("b", "R", "c")]


def test_negation_applies_to_json_and_obo(tmp_path):
    edges = [{"subject": "a", "predicate": "r", "object": tail, "negated": tail == "c"} for tail in "bc"]
    assert read_train_triples({"edges": edges}) == [("a", "r", "b")]
    (tmp_path / "a.obo").write_text('[Term]\nid: a\nrelationship: r b\nrelationship: r c {cardinality="0"} ! lacks\n')
    assert read_train_triples(tmp_path / "a.obo") == [("a", "r", "b")]
