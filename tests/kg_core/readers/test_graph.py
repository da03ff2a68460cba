"""`read_graph` on dataset directories, text attributes, Unicode variants and published files."""

import csv

import pytest

import kg_complete
from kg_core.data.vocabulary import derive_name
from kg_core.errors import InputError
from kg_core.options import EDGE_LIST_RELATION
from tests.kg_core.readers.samples import TRIPLES
from tests.support.files import SHARED, write_rows
from tests.support.graphs import convert_to_labels

PUBLISHED_FILES = SHARED / "real-files"


def test_directory_provides_splits_and_text_attributes(tmp_path):
    write_rows(tmp_path / "train.tsv", [("Q1", "P1", "Q2"), ("Q2", "P1", "Q3")])
    write_rows(tmp_path / "valid.csv", [("Q1", "P1", "Q3")], ",")
    write_rows(tmp_path / "names.csv", [("id", "name"), ("Q1", "Ann"), ("Q9", "Ida")], ",")
    write_rows(tmp_path / "descriptions.tsv", [("Q2", 'Knows "Ann", and  more')])
    write_rows(tmp_path / "relation_names.tsv", [("P1", "knows")])
    graph = kg_complete.read_graph(tmp_path)
    assert (len(graph.train), convert_to_labels(graph, graph.valid), len(graph.test)) == (2, [("Q1", "P1", "Q3")], 0)
    assert (graph.entities.labels, graph.entities.names) == (["Q1", "Q2", "Q3", "Q9"], ["Ann", "", "", "Ida"])
    assert (graph.entities.descriptions[1], graph.relations.names) == ('Knows "Ann", and more', ["knows"])
    assert [kg_complete.describe(graph)[key] for key in ("entities", "relations", "triples")] == [3, 1, 3]


def test_columns_option_preserves_truth_labels_of_held_out_files(tmp_path):
    write_rows(tmp_path / "train.tsv", [(head, tail, relation) for head, relation, tail in TRIPLES])
    write_rows(tmp_path / "valid.tsv", [("town 1", "town 2", "knows", 1), ("town 1", "town 3", "knows", -1)])
    graph = kg_complete.read_graph(tmp_path, columns="1,3,2")
    assert convert_to_labels(graph, graph.valid) == [("town 1", "knows", "town 2")]
    assert convert_to_labels(graph, graph.valid_false) == [("town 1", "knows", "town 3")]


def test_requested_truth_column_takes_precedence_over_a_fourth_boolean_column(tmp_path):
    write_rows(tmp_path / "train.tsv", [("a", "b", 1, 0), ("b", "c", 1, 1)])
    write_rows(tmp_path / "valid.tsv", [("a", "c", 1, 0), ("c", "a", 0, 1)])
    graph = kg_complete.read_graph(tmp_path, columns="1,,2,3")
    assert convert_to_labels(graph, graph.valid) == [("a", EDGE_LIST_RELATION, "c")]
    assert convert_to_labels(graph, graph.valid_false) == [("c", EDGE_LIST_RELATION, "a")]


def test_unicode_variants_are_merged_and_a_single_variant_is_unchanged():
    triples = [("Zo\u00eb", "r", "New York"), ("Zoe\u0308", "r", "New\u00a0York"), ("Le\u0301a", "r", "new york")]
    graph = kg_complete.read_graph(triples, descriptions={"L\u00e9a": "A cook.", "new york": "A cake."})
    assert convert_to_labels(graph, graph.train) == [triples[2], triples[0]]
    assert graph.entities.descriptions == ["A cook.", "", "", "A cake."]


def test_names_are_derived_from_readable_labels_but_not_from_opaque_ids():
    assert [derive_name(label) for label in ("New_York", "http://example.org/a#Caf%C3%A9")] == ["New York", "Café"]
    assert not any(map(derive_name, ["00260881", "Q42", "/m/027rn", "GO:0008150", "http://example.org/Q5"]))


@pytest.mark.skipif(not PUBLISHED_FILES.exists(), reason="The published files are not part of the project.")
def test_published_files_give_expected_counts_or_require_columns():
    for expected in csv.DictReader((PUBLISHED_FILES / "expected.tsv").read_text("utf-8").splitlines(), delimiter="\t"):
        path = PUBLISHED_FILES / expected["file"]
        if expected["entities"] == "ambiguous":
            with pytest.raises(InputError, match="--columns"):
                kg_complete.read_graph(path)
            continue
        graph = kg_complete.read_graph(path)
        expected_triple = expected["one_head"], expected["one_relation"], expected["one_tail"]
        assert expected_triple in convert_to_labels(graph, graph.all_triples)
        description = kg_complete.describe(graph)
        expected_counts = [int(expected[key]) for key in ("entities", "relations", "distinct_triples")]
        assert [description[key] for key in ("entities", "relations", "triples")] == expected_counts, path.name
