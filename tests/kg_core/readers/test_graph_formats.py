"""JSON, GraphML, GEXF, OBO, Parquet directories, and the graph objects of other libraries."""

import json
import re

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import rdflib
from hypothesis import given
from hypothesis import strategies as st

import kg_complete
from kg_core.errors import InputError
from kg_core.readers.formats import json_graph, record_table
from tests.kg_core.readers.samples import (
    HEADER,
    INPUTS,
    TRIPLES,
    describe_data,
    list_literals,
    list_types,
    read_train_triples,
)
from tests.support.graphs import convert_to_labels

CHARACTERS = st.characters(exclude_categories=["Cs", "Cc", "Cn", "Zs", "Zl", "Zp", "Mn", "Mc", "Lo", "Cf"])
LABELS = st.text(CHARACTERS | st.sampled_from('"<&\\{!:'), min_size=1, max_size=5).filter(
    lambda label: label.isascii() or label.isidentifier()
)
TRIPLE_LISTS = st.lists(st.tuples(LABELS, LABELS.map("r{}".format), LABELS), min_size=1, max_size=6)


def build_networkx_graph(triples, graph_class=nx.MultiDiGraph):
    graph = graph_class()
    for head, relation, tail in triples:
        graph.add_edge(head, tail, label=relation)
    return graph


def write_json_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def write_obo(path, triples):
    def escape_label(label):
        return re.sub(r'(["\\{!])', r"\\\1", label)

    stanzas = (
        f"[Term]\nid: {head}\nrelationship: {relation} {tail} ! comment\n"
        for head, relation, tail in (map(escape_label, triple) for triple in triples)
    )
    path.write_text("format-version: 1.4\n\n" + "\n".join(stanzas))


WRITERS = {
    "a.graphml": lambda path, triples: nx.write_graphml(build_networkx_graph(triples), path),
    "a.gexf": lambda path, triples: nx.write_gexf(build_networkx_graph(triples), path),
    "node-link.json": lambda path, triples: path.write_text(
        json.dumps(nx.node_link_data(build_networkx_graph(triples)))
    ),
    "cytoscape.json": lambda path, triples: path.write_text(
        json.dumps(nx.cytoscape_data(build_networkx_graph(triples)))
    ),
    "a.jsonl": lambda path, triples: write_json_lines(path, (dict(zip(HEADER, row, strict=True)) for row in triples)),
    "a.obo": write_obo,
}


@pytest.mark.parametrize("file_name", WRITERS)
@given(triples=TRIPLE_LISTS)
def test_arbitrary_triples_round_trip(tmp_path_factory, file_name, triples):
    path = tmp_path_factory.mktemp("format") / file_name
    WRITERS[file_name](path, triples)
    assert read_train_triples(path) == sorted(set(triples))


SEED_FILES = sorted(
    path
    for name in ("json-and-jsonl", "graphml-and-gexf", "obo", "neo4j-headers", "spaces-not-detected")
    for path in (INPUTS / name).glob("*.*")
)
TOKENS = st.sampled_from(
    [b"", b"{}", b"[]", b"null", b"7", b'"', b"\n", b",", b"<node>", b"</graph>", b"\\ud800", b"\xff"]
)


@pytest.mark.parametrize("seed_file", SEED_FILES, ids=lambda path: path.name)
@given(edits=st.lists(st.tuples(st.floats(0, 1), st.integers(0, 20), TOKENS), min_size=1, max_size=3))
def test_corrupted_file_gives_a_graph_or_an_input_error(tmp_path_factory, seed_file, edits):
    content = seed_file.read_bytes()
    for fraction, length, token in edits:
        offset = int(fraction * len(content))
        content = content[:offset] + token + content[offset + length :]
    path = tmp_path_factory.mktemp("corrupted") / seed_file.name
    path.write_bytes(content)
    try:
        assert describe_data(path)["triples"] > 0
    except InputError as error:
        assert seed_file.name in str(error)


EXPECTED = [("Ann", "knows", "Bob"), ("Bob", "likes", "007")]
RECORDS = [dict(zip(("subject", "predicate", "object"), row, strict=True)) for row in EXPECTED]
JSON_DOCUMENTS = {
    "rows": json.dumps(EXPECTED),
    "padded labels": json.dumps([[f" {label} " for label in row] for row in EXPECTED]),
    "list properties": json.dumps(
        [record | {"facts": [], "evidence": [{"page": 1}], "error": ""} for record in RECORDS]
    ),
    "fenced": f"```json\n{json.dumps({'triples': RECORDS}, indent=1)}\n```",
    "one document per chunk": json.dumps([{"text": "...", "triplets": [record]} for record in RECORDS]),
    "unknown wrapper": json.dumps({"model": "x", "output": RECORDS}),
    "nested endpoints": json.dumps(
        {
            "relationships": [
                {
                    "source": {"id": head, "type": "T"},
                    "target": {"id": tail},
                    "type": relation,
                    "properties": {"source": "web"},
                }
                for head, relation, tail in EXPECTED
            ]
        }
    ),
    "node-link": json.dumps(
        {
            "nodes": [{"name": name, "id": name} for name in ("Ann", "Bob")] + [{"id": "007"}],
            "links": [
                {"source": "Ann", "target": "Bob", "type": "knows"},
                {"source": "Bob", "target": "007", "type": "likes"},
            ],
        }
    ),
}


@pytest.mark.parametrize("name", JSON_DOCUMENTS)
def test_json_layouts_give_the_same_triples(tmp_path, name):
    (tmp_path / "a.json").write_text(JSON_DOCUMENTS[name])
    assert read_train_triples(tmp_path / "a.json") == EXPECTED


def test_d3_links_refer_to_nodes_by_index():
    links = [{"source": 1, "target": 0, "value": 3}]
    graph = kg_complete.read_graph(
        {"nodes": [{"name": "Ann", "group": 1}, {"name": "Bob", "group": 2}], "links": links}
    )
    assert convert_to_labels(graph, graph.train) == [("Bob", "linked to", "Ann")]
    assert list_literals(graph) == [("Ann", "group", "1"), ("Bob", "group", "2")]


def test_sparql_results_decode_terms_and_keep_literals_apart(tmp_path):
    (tmp_path / "a.tsv").write_text('?s\t?p\t?o\n<a:a>\t<a:p>\t<a:b>\n<a:a>\t<a:age>\t"4"^^<a:int>\n')
    terms = [("uri", "a:p", "a:b"), ("literal", "a:age", "4")]
    bindings = [
        {
            "s": {"type": "uri", "value": "a:a"},
            "p": {"type": "uri", "value": predicate},
            "o": {"type": kind, "value": value},
        }
        for kind, predicate, value in terms
    ]
    (tmp_path / "a.json").write_text(json.dumps({"head": {"vars": ["s", "p", "o"]}, "results": {"bindings": bindings}}))
    for path in tmp_path.iterdir():
        graph = kg_complete.read_graph(path)
        assert (convert_to_labels(graph, graph.train), list_literals(graph)) == (
            [("a:a", "a:p", "a:b")],
            [("a:a", "a:age", "4")],
        )


def test_keys_that_first_occur_in_a_later_batch_stay_aligned(tmp_path, monkeypatch):
    monkeypatch.setattr(record_table, "_BATCH_SIZE", 7)
    records = [dict(zip(HEADER, row, strict=True)) for row in TRIPLES]
    records[30]["negated"] = True
    write_json_lines(tmp_path / "a.jsonl", records)
    assert read_train_triples(tmp_path / "a.jsonl") == TRIPLES[:30] + TRIPLES[31:]


@pytest.mark.parametrize("writer", [None, nx.write_graphml, nx.write_gexf])
def test_property_graph_gives_names_types_literals_and_direction(tmp_path, writer):
    source = nx.Graph()
    source.add_node("n1", label="Ann", type="Person", age=30)
    source.add_node("n2", label="Ely", type="Town")
    source.add_edge("n2", "n1", relation="near", weight=2.5, subject="geography")
    if writer:
        path = tmp_path / "a.xml"
        writer(source, path)
        source = path
    graph = kg_complete.read_graph(source)
    assert sorted(convert_to_labels(graph, graph.train)) == [("n1", "near", "n2"), ("n2", "near", "n1")]
    assert (graph.entities.names, list_types(graph)) == (["Ann", "Ely"], [("n1", "Person"), ("n2", "Town")])
    assert list_literals(graph) == [("n1", "age", "30")]


def test_graphml_defaults_nested_graphs_and_utf16(tmp_path):
    content = """<?xml version="1.0" encoding="UTF-16"?><graphml><key id="k" for="edge" attr.name="relation">
        <default>near</default></key><graph edgedefault="directed"><edge source="é" target="b"/><node id="g">
        <graph edgedefault="undirected"><edge source="b" target="c"><data key="k">by</data></edge></graph></node>
        <edge source="c" target="d"/></graph></graphml>"""
    (tmp_path / "a.graphml").write_text(content, "utf-16")
    expected = [("b", "by", "c"), ("c", "by", "b"), ("c", "near", "d"), ("é", "near", "b")]
    assert read_train_triples(tmp_path / "a.graphml") == expected


def test_networkx_keys_and_edge_views_give_relations():
    graph = nx.MultiDiGraph([(head, tail, relation, {}) for head, relation, tail in TRIPLES])
    assert read_train_triples(graph) == TRIPLES
    assert read_train_triples(build_networkx_graph(TRIPLES).edges(data=True)) == TRIPLES
    assert read_train_triples(build_networkx_graph(TRIPLES).edges(data="label"), columns="1,3,2") == TRIPLES


def test_rdflib_graph_equals_its_file(tmp_path):
    path = INPUTS / "rdflib-graph-literals/trees.ttl"
    parsed = rdflib.Graph().parse(path)
    expected = describe_data(path)
    for source in (parsed, list(parsed), rdflib.Dataset().parse(path, format="turtle")):
        assert describe_data(source) | {"notes": expected["notes"]} == expected


def test_pykeen_factories_and_in_memory_splits():
    base_class = type("CoreTriplesFactory", (), {"__module__": "pykeen.triples.triples_factory"})

    def build_factory(triples):
        return type("TriplesFactory", (base_class,), {"triples": np.array(triples), "entity_to_id": {}})()

    splits = {"train": TRIPLES[:-2], "valid": TRIPLES[-2:-1], "test": TRIPLES[-1:]}
    for graph in (
        kg_complete.read_graph(
            {split: build_factory(rows) for split, rows in splits.items()}, relation_names={"knows": "met"}
        ),
        kg_complete.read_graph(
            splits["train"], valid=splits["valid"], test=splits["test"], relation_names={"knows": "met"}
        ),
    ):
        assert {split: convert_to_labels(graph, getattr(graph, split)) for split in splits} == splits
        assert graph.relations.names[0] == "met"


def test_partitioned_parquet_is_one_table(tmp_path):
    pd.DataFrame(TRIPLES, columns=HEADER).to_parquet(tmp_path / "train.parquet", partition_cols=["relation"])
    (tmp_path / "train.parquet/_SUCCESS").touch()
    assert read_train_triples(tmp_path / "train.parquet") == read_train_triples(tmp_path) == TRIPLES


def test_obo_gives_types_synonyms_and_relation_names_without_obsolete_terms(tmp_path):
    (tmp_path / "a.obo").write_text(
        '[Term]\nid: A:1\nname: rim\\, outer ! x\nnamespace: part\nsynonym: "hoop!" EXACT []\nxref: B:1\n'
        'relationship: part_of A:2 {source="x"}\n\n[Term]\nid: A:3\nis_a: A:2\nis_obsolete: true\n\n'
        "[Typedef]\nid: part_of\nname: is part of\nis_a: overlaps\n"
    )
    graph = kg_complete.read_graph(tmp_path / "a.obo")
    assert (graph.entities.labels, graph.entities.names[0], graph.relations.names) == (
        ["A:1", "A:2"],
        "rim, outer",
        ["is part of"],
    )
    assert (list_types(graph), list_literals(graph)) == ([("A:1", "part")], [("A:1", "synonym", "hoop!")])
    assert "left out: 1 xref clauses, 1 obsolete terms" in graph.notes[0]


def test_json_document_past_its_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(json_graph, "MAX_DOCUMENT_BYTES", 100)
    (tmp_path / "a.json").write_text(json.dumps(TRIPLES))
    with pytest.raises(InputError, match=r"limit of 100 bytes.*JSON Lines"):
        read_train_triples(tmp_path / "a.json")
