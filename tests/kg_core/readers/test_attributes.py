"""Entity types, literals and timestamps: from each source, through a model directory, and in updates."""

import json
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kg_complete
from kg_core.data.splits import strip_test_split
from kg_core.data.values import parse_numbers, parse_timestamps
from tests.kg_core.readers.samples import TRIPLES, describe_data, list_literals, list_types
from tests.support.files import write_rows
from tests.support.graphs import convert_to_labels

EDGES = [("a", "r", "b"), ("b", "r", "c")]
TYPES = [("a", "Actor"), ("a", "Person"), ("b", "Film")]
LITERALS = [("a", "born", "1960-05-01"), ("b", "minutes", "124")]
LONG_TEXT = "A shark terrorizes a small island town in the summer, and three men set out to sea in order to catch it."
RDF_TYPE = "http://www.w3.org/1999/02/22-rdf-syntax-ns#type"

NODE_TABLES = {
    "Neo4j": [
        ("born:date", ":LABEL", "x:ID", "minutes:int"),
        ("1960-05-01", "Actor;Person", "a", ""),
        ("", "Film", "b", 124),
    ],
    "APOC": [("_id", "_labels", "born", "minutes"), ("a", ":Actor:Person", "1960-05-01", ""), ("b", ":Film", "", 124)],
    "KGX": [("id", "category", "born", "minutes"), ("a", "Actor|Person", "1960-05-01", ""), ("b", "Film", "", 124)],
    "pandas": [
        ("key", "type", "born", "minutes"),
        ("a", "['Actor', 'Person']", "1960-05-01", ""),
        ("b", "Film", "", 124),
    ],
}


@pytest.mark.parametrize("option", ["names", "types", "literals"])
@pytest.mark.parametrize("dialect", NODE_TABLES)
def test_node_table_gives_types_and_literals(tmp_path, dialect, option):
    graph = kg_complete.read_graph(EDGES, **{option: write_rows(tmp_path / "nodes.tsv", NODE_TABLES[dialect])})
    assert (list_types(graph), list_literals(graph)) == (TYPES, LITERALS)


@pytest.mark.parametrize("has_header", [False, True])
def test_directory_gives_types_literals_and_their_names(tmp_path, has_header):
    write_rows(tmp_path / "train.tsv", EDGES)
    write_rows(tmp_path / "types.tsv", [("entity", "type")] * has_header + TYPES)
    write_rows(tmp_path / "literals.csv", [("entity", "attribute", "value")] * has_header + LITERALS, ",")
    write_rows(tmp_path / "type_names.tsv", [("Film", "motion picture")])
    write_rows(tmp_path / "attribute_names.tsv", [("born", "date of birth")])
    graph = kg_complete.read_graph(tmp_path)
    assert (list_types(graph), list_literals(graph)) == (TYPES, LITERALS)
    assert (graph.types.vocabulary.names[1], graph.literals.attributes.names[0]) == ("motion picture", "date of birth")


def test_python_objects_give_types_and_literals():
    nodes = pd.DataFrame(
        {
            "id": ["a", "b"],
            "labels": [["Actor", "Person"], ["Film"]],
            "born": ["1960-05-01", None],
            "minutes": [None, 124],
        }
    )
    for types, literals in (
        (TYPES, LITERALS),
        ({"a": ("Actor", "Person"), "b": "Film"}, {"a": {"born": "1960-05-01"}, "b": {"minutes": 124}}),
        (nodes, None),
    ):
        graph = kg_complete.read_graph(EDGES, types=types, literals=literals)
        assert (list_types(graph), list_literals(graph)) == (TYPES, LITERALS)


def test_rdf_gives_types_literals_in_one_language_and_long_text_as_description(tmp_path):
    (tmp_path / "a.ttl").write_text(
        f'<a> a <Actor>, <Person>; <r> <b>. <b> a <Film>; <genre> "Grusel"@de, "horror"@en; <plot> "{LONG_TEXT}".'
    )
    graph = kg_complete.read_graph(tmp_path / "a.ttl")
    assert (list_types(graph), list_literals(graph)) == (TYPES, [("b", "genre", "horror")])
    assert RDF_TYPE in graph.relations.labels
    assert graph.entities.descriptions[graph.entities.ids["b"]] == LONG_TEXT
    assert "1 literals left out" in graph.notes[0]
    assert graph.notes[1] == "1 values of plot are long texts, and joined the descriptions."


def test_description_has_the_kind_and_range_of_each_attribute():
    values_by_attribute = {
        "zip": ["007", "010", "100"],
        "height": ["1,85", "1,6", "n/a"],
        "born": ["1960-05-01", "1955", "0000-00-00"],
    }
    literals = [
        (entity, name, value)
        for name, values in values_by_attribute.items()
        for entity, value in zip("abc", values, strict=True)
    ]
    summaries = describe_data(EDGES, literals=literals)["by_attribute"]
    assert {
        name: (summary["kind"], summary.get("range"), summary["unparsed"]) for name, summary in summaries.items()
    } == {
        "born": ("date", ["1955-01-01", "1960-05-01"], 1),
        "height": ("number", [1.6, 1.85], 1),
        "zip": ("category", None, 0),
    }


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1,234", "5"], [np.nan, 5]),
        (["1,234", "1,234,567.5"], [1234, 1234567.5]),
        (["1.234,5", "-0,5"], [1234.5, -0.5]),
        (["+1e3", ".5", "1e999", "x"], [1000, 0.5, np.nan, np.nan]),
    ],
)
def test_separators_of_numbers_are_inferred_from_the_whole_column(values, expected):
    np.testing.assert_array_equal(parse_numbers(pa.array(values)), expected)


@given(
    st.lists(st.datetimes(datetime(1000, 1, 1)), max_size=5),
    st.sampled_from(
        [
            "%Y-%m-%dT%H:%M:%SZ",
            "%Y/%m/%d",
            "%d.%m.%Y %H:%M",
            "%m/%d/%Y %I:%M %p",
            "%d/%m/%Y",
            "%d-%b-%Y",
            "%B %d, %Y",
            "%Y-%m",
            "%Y",
        ]
    ),
)
def test_dates_match_strptime(times, pattern):
    texts = [time.strftime(pattern) for time in (*times, datetime(2020, 3, 25))]
    assert parse_timestamps(pa.array(texts)).tolist() == [datetime.strptime(text, pattern) for text in texts]


def test_invalid_and_ambiguous_dates_are_missing():
    texts = ["01/02/2024", "2021-02-30", "5 Foo 2020", "2020-01-01T01:00+01:00", "1990-##-##", "1577836800"]
    assert parse_timestamps(pa.array(texts)).tolist() == [None] * 3 + [
        datetime(year, 1, 1) for year in (2020, 1990, 2020)
    ]
    description = describe_data([("s", "p", "o", "date"), *((*edge, texts[0]) for edge in EDGES)])
    assert "2 invalid or ambiguous times left out, such as '01/02/2024'" in description["notes"][0]


def test_training_sees_no_type_or_timestamp_of_a_held_out_triple():
    graph = kg_complete.read_graph(
        [("a", RDF_TYPE, "T", "2020-01-01"), ("a", "r", "b", "2020-01-02"), ("a", "r", "b", "2020-01-03")],
        valid=[("b", RDF_TYPE, "T", "2020-01-04")],
        test=[("a", RDF_TYPE, "U", "2020-01-05")],
    )
    training_graph = strip_test_split(graph)
    assert (len(graph.types.rows), list_types(training_graph)) == (3, [("a", "T")])
    assert len(graph.timestamps) == 5
    assert convert_to_labels(graph, training_graph.timestamps[:, :3]) == [("a", RDF_TYPE, "T"), *[("a", "r", "b")] * 2]


def test_attributes_survive_saving_and_grow_in_updates(kgc, tmp_path):
    path = write_rows(tmp_path / "a.tsv", [(*triple, "2020-01-02") for triple in TRIPLES])
    types_path = write_rows(tmp_path / "types.tsv", [("town 1", "Town")])
    literals_path = write_rows(tmp_path / "literals.tsv", [("town 1", "area", 5), ("town 1", "plot", LONG_TEXT)])
    flags = "--types", types_path, "--literals", literals_path
    description = json.loads(kgc("info", path, *flags, "--json")[1])
    assert [description[key] for key in ("types", "literals", "false_triples", "described")] == [1, 1, 0, 1]
    assert "area       number         1  5 to 5" in kgc("info", path, *flags)[1]
    assert kgc("train", path, *flags, "--model", "rotate", "--dim", 2, "--epochs", 1, "--out", tmp_path / "old")[0] == 0

    write_rows(types_path, [("town 1", "Capital"), ("hamlet", "Town")])
    write_rows(literals_path, [("town 2", "area", 7), ("town 1", "plot", LONG_TEXT)])
    write_rows(path, [("town 1", "knows", "hamlet", "2021-03-04")])
    assert kgc("update", tmp_path / "old", path, *flags, "--out", tmp_path / "new")[0] == 0
    extended = kg_complete.extend(kg_complete.load(tmp_path / "old"), path, types=types_path, literals=literals_path)
    for graph in (kg_complete.load(tmp_path / "new").graph, extended.graph):
        assert list_types(graph) == [("hamlet", "Town"), ("town 1", "Capital"), ("town 1", "Town")]
        assert list_literals(graph) == [("town 1", "area", "5"), ("town 2", "area", "7")]
        assert graph.entities.descriptions[graph.entities.ids["town 1"]] == LONG_TEXT
        days, counts = np.unique(graph.timestamps[:, 3].astype("datetime64[s]"), return_counts=True)
        assert (days.tolist(), counts.tolist()) == ([datetime(2020, 1, 2), datetime(2021, 3, 4)], [len(TRIPLES), 1])
