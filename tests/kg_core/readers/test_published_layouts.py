"""Small files in the layouts that people publish. Each is read correctly, or rejected with the flag that reads it."""

import re

import pytest

import kg_complete
from kg_core.errors import InputError
from tests.kg_core.readers.samples import INPUTS, describe_data, read_train_triples
from tests.support.files import SHARED

# The entities, relations and triples, and other expected values.
EXPECTED_COUNTS = {
    "sssom-not-read-as-fact/maps.sssom.tsv": (8, 1, 4, {"false_triples": 2}),
    "ids-per-type-merged/edges.csv": (8, 1, 8, {"self_loops": 0, "by_type": {"job": 4, "tool": 4}}),
    "weights-read-as-tails/visits.tsv": (16, 1, 21, {}),
    "rdflib-graph-literals/trees.ttl": (3, 1, 2, {"literals": 2}),
    "missing-relation-zero/ids.tsv": (25, 3, 155, {}),
    **{
        f"json-and-jsonl/{name}": (6, 2, 5, {})
        for name in ("apoc.json", "edges.jsonl", "extracted.json", "kgx.json", "node-link.json", "obograph.json")
    },
    **{
        f"graphml-and-gexf/towns.{suffix}": (6, 2, 5, {"undirected_triples": 0})
        for suffix in ("graphml", "gexf", "xml")
    },
    "obo": (3, 2, 3, {"named": 3, "described": 3}),
    **{
        f"openke-and-libkge-folders/{name}": (8, 2, 20, {"named": 8, "splits": {"train": 16, "valid": 2, "test": 2}})
        for name in ("openke", "libkge")
    },
    "extra-columns-no-header/dated.txt": (8, 2, 20, {"timestamped_triples": 20}),
    "extra-columns-no-header/weighted.tsv": (8, 2, 20, {"timestamped_triples": 0}),
    "extra-columns-no-header/assertions.csv": (8, 2, 20, {}),
    "some-rows-dated/facts.txt": (8, 2, 20, {"timestamped_triples": 5}),
    "spaces-not-detected/links.txt": (16, 1, 8, {}),
    "spaces-not-detected/aligned.txt": (8, 2, 20, {}),
    # Of its 19 undirected rows, 4 are another row reversed.
    "edge-list-with-other-properties/gephi.csv": (8, 1, 15, {"repeats": 4, "undirected_triples": 15}),
    "edge-list-with-other-properties/relationships.parquet": (8, 1, 19, {}),
    "primekg-and-sparql-headers/kg.csv": (8, 1, 8, {"named": 8, "types": 2}),
    "primekg-and-sparql-headers/query.csv": (8, 1, 19, {"named": 8}),
    "header-with-relation-in-the-middle/visits.csv": (20, 2, 38, {}),
    "neo4j-headers/id-spaces": (6, 2, 7, {"candidates": 6}),
    "neo4j-headers/neo-action.csv": (2, 1, 1, {"candidates": 2}),
    "neo4j-headers/apoc-usetypes.csv": (2, 1, 1, {"named": 2, "by_type": {"User": 2}}),
    "rdf-base-and-parquet/rel-prefix.ttl": (2, 1, 1, {}),
    "rdf-base-and-parquet/spare-binary.parquet": (3, 1, 2, {}),
    "rdf-base-and-parquet/spark.parquet": (2, 1, 1, {}),
    "explain-csv-unreadable/s.csv": (4, 1, 2, {}),
    "gephi-undirected/edges.csv": (300, 1, 803, {"undirected_triples": 803}),
    "weighted-edges-misread/weights.txt": (489, 1, 991, {}),
}


def get_counts(description):
    return [description[key] for key in ("entities", "relations", "triples")]


@pytest.mark.parametrize("name", EXPECTED_COUNTS)
def test_file_is_read_without_options(name):
    *counts, other_values = EXPECTED_COUNTS[name]
    description = describe_data(INPUTS / name)
    assert get_counts(description) == counts
    assert {key: description[key] for key in other_values} == other_values


@pytest.mark.parametrize(
    ("name", "columns", "counts"),
    [
        ("column-order-two-kinds/htr.tsv", "1,3,2", [20, 2, 38]),
        ("column-order-two-kinds/rht.tsv", "2,1,3", [20, 2, 38]),
        ("list-skips-order-check/edges.tsv", "1,3,2", [8, 2, 20]),
        ("weighted-edges-misread/ratings.csv", "1,2", None),
    ],
)
def test_first_suggested_columns_are_the_right_ones_for_a_file_and_a_list(name, columns, counts):
    rows = [tuple(re.split("[\t,]", line)) for line in (INPUTS / name).read_text().splitlines()]
    for source in (INPUTS / name, rows):
        with pytest.raises(InputError) as error:
            describe_data(source)
        assert re.search(r"--columns ([\d,]*\d)", str(error.value))[1] == columns
        edges = {row[:2] for row in rows}
        expected_counts = counts or [len({label for edge in edges for label in edge}), 1, len(edges)]
        assert get_counts(describe_data(source, columns=columns)) == expected_counts


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("extra-columns-no-header/weighted.tsv", "weights unused: column 4"),
        ("extra-columns-no-header/assertions.csv", "columns 3,2,4; left out: column 1, column 5"),
        ("edge-list-with-other-properties/gephi.csv", "weights unused: 'weight'; left out: 'season'"),
    ],
)
def test_unused_columns_are_reported(name, message):
    assert message in describe_data(INPUTS / name)["notes"][0]


def test_gephi_file_has_a_triple_per_row_if_read_as_directed():
    assert describe_data(INPUTS / "edge-list-with-other-properties/gephi.csv", undirected=False)["triples"] == 19


def test_openke_and_libkge_ids_are_replaced_by_their_labels():
    directory = INPUTS / "openke-and-libkge-folders"
    assert ("Alderby", "trades with", "Gullhaven") in read_train_triples(directory / "openke")
    assert ("Alderby", "1", "Gullhaven") in read_train_triples(directory / "libkge")
    graph = kg_complete.read_graph(directory / "openke/train2id.txt", names=directory / "openke/entity2id.txt")
    assert (graph.relations.labels, graph.entities.names[0]) == (["0", "1"], "Alderby")


def test_owl_restrictions_become_triples():
    triples = [
        [label.partition("#")[2] for label in row] for row in read_train_triples(INPUTS / "owl-restrictions/parts.owl")
    ]
    part_pairs = [(head, tail) for head, relation, tail in triples if relation == "partOf"]
    assert part_pairs == [("Rim", "Wheel"), ("Spoke", "Wheel"), ("Wheel", "Bicycle")]
    assert {relation for _, relation, _ in triples} == {"partOf", "type"}


def test_xml_is_decoded_as_it_declares_and_relative_iris_do_not_depend_on_the_path():
    directory = INPUTS / "rdf-base-and-parquet"
    assert read_train_triples(directory / "latin1.rdf") == [("http://e/é", "http://e/p", "http://e/b")]
    assert read_train_triples(directory / "rel-prefix.ttl") == [("#a", "#knows", "#b")]


@pytest.mark.parametrize(
    ("triples_name", "option", "text_name", "expected"),
    [
        ("neo4j-headers/neo-id-options-second.csv", "names", "nodes-neo-id-options-second.csv", ["", "Ann", "Bob"]),
        ("neo4j-headers/neptune-card.csv", "names", "nodes-neptune-card.csv", ["marko", "lop"]),
        ("text-file-misreads/z.tsv", "names", "zn.csv", ["Bond", "Bill", "M"]),
        ("text-file-misreads/t.tsv", "descriptions", "nodes.csv", ["x", "y", "z"]),
        (
            "text-file-misreads/t.tsv",
            "descriptions",
            "excel.tsv",
            ["Mathematician. Wrote the first program.", "Broke codes, ran far", "Admiral"],
        ),
    ],
)
def test_texts_are_matched_to_their_entities(triples_name, option, text_name, expected):
    path = INPUTS / triples_name
    assert getattr(kg_complete.read_graph(path, **{option: path.with_name(text_name)}).entities, option) == expected


def test_graphrag_nodes_are_matched_by_title():
    directory = INPUTS / "edge-list-with-other-properties"
    description = describe_data(directory / "relationships.parquet", descriptions=directory / "entities.parquet")
    assert [description[key] for key in ("candidates", "described", "by_type")] == [8, 8, {"PLACE": 8}]


def test_row_without_a_relation_is_rejected_or_skipped():
    path = INPUTS / "one-blank-relation/graph.csv"
    with pytest.raises(InputError, match=r"line 4: the relation is missing\. --skip_invalid"):
        describe_data(path, columns="node_1,edge,node_2")
    description = describe_data(path, columns="node_1,edge,node_2", skip_invalid=True)
    assert description["triples"] == 18
    assert re.search("1 invalid row skipped.*line 4", description["notes"][0])


@pytest.mark.skipif(not (SHARED / "data/nobel").exists(), reason="The Nobel graph is not part of the project.")
def test_nobel_graph_has_its_types_and_literals():
    description = describe_data(SHARED / "data/nobel")
    assert description["triples"] == 26_574 - 8_295
    assert "http://dbpedia.org/ontology/Person" in description["by_type"]
    kinds = {label.rpartition("/")[2]: summary["kind"] for label, summary in description["by_attribute"].items()}
    assert [kinds[name] for name in ("birthDate", "year", "gender")] == ["date", "number", "category"]
