"""Exports of graph databases and tools, and edge lists."""

import pytest

import kg_complete
from kg_core.errors import InputError
from kg_core.options import EDGE_LIST_RELATION
from tests.kg_core.readers.samples import TRIPLES, read_train_triples
from tests.support.files import write_rows
from tests.support.graphs import convert_to_labels

EDGES = sorted({(head, tail) for head, _, tail in TRIPLES})
EDGE_TRIPLES = [(head, EDGE_LIST_RELATION, tail) for head, tail in EDGES]

# The header, and a template of each row.
EXPORTS = {
    "Neo4j": ("source,p:END_ID(Thing),:START_ID(Thing),type,:TYPE", "other,{tail},{head},other,{relation}"),
    "Gremlin": ("~id,~from,~to,~label,type:string", "{index},{head},{tail},{relation},other"),
    "KGTK": ("id,node1,label,node2,source", "{index},{head},{relation},{tail},other"),
    "KGX": ("id,subject,relation,predicate,object,negated", "{index},{head},other,{relation},{tail},False"),
    "Gephi": ("Source,Target,Type,Id,Label,Weight", "{head},{tail},Directed,{index},{relation},{index}"),
    "ids and names": ("source_type,source_id,relation,target_id,target_name", "other,{head},{relation},{tail},other"),
    "Gephi, unlabeled": ("Source,Target,Type,Id,Label,Weight", "{head},{tail},Directed,{index},,{index}"),
    "weighted edge list": ("source,target,weight", "{head},{tail},{index}"),
    "edge list with a numeric property": ("source,target,pmid", "{head},{tail},{index}"),
    "edge list with unknown names": ("gene,disease", "{head},{tail}"),
    "weights without a header": ("person 0,language 0,0.5", "{head},{tail},{index}.5"),
    "edge list with header": ("from,to", "{head},{tail}"),
}


@pytest.mark.parametrize("export", EXPORTS)
def test_export_columns_are_detected_without_options(tmp_path, export):
    header, row_template = EXPORTS[export]
    lines = [
        row_template.format(index=index, head=head, relation=relation, tail=tail)
        for index, (head, relation, tail) in enumerate(TRIPLES)
    ]
    path = write_rows(tmp_path / "a.csv", [[line] for line in (header, *lines)])
    assert read_train_triples(path) == (TRIPLES if "{relation}" in row_template else EDGE_TRIPLES)


def test_negated_kgx_edge_is_excluded_from_train(tmp_path):
    rows = [("subject", "negated", "predicate", "object"), ("a", "", "r", "b"), ("a", "True", "r", "c")]
    assert read_train_triples(write_rows(tmp_path / "a.tsv", rows)) == [("a", "r", "b")]


def test_names_are_extracted_from_kgtk_and_neo4j_exports(tmp_path):
    kgtk_rows = [("node1", "label", "node2", "node2;label", "label;label"), ("Q1", "P1", "Q2", "'Bo'@en", "'knows'@en")]
    graph = kg_complete.read_graph(write_rows(tmp_path / "kgtk.tsv", kgtk_rows))
    assert (graph.entities.names, graph.relations.names) == (["", "Bo"], ["knows"])

    apoc_lines = ["_id,_labels,name,_start,_end,_type", "0,:Person,Ann,,,", "1,:Town,Ely,,,", ",,,0,1,LIVES_IN"]
    apoc_path = write_rows(tmp_path / "apoc.csv", [[line] for line in apoc_lines])
    graph = kg_complete.read_graph(apoc_path)
    assert (convert_to_labels(graph, graph.train), graph.entities.names) == ([("0", "LIVES_IN", "1")], ["Ann", "Ely"])

    node_rows = [(":LABEL", "personId:ID", "title:string"), ("Person", "0", "Al")]
    nodes_path = write_rows(tmp_path / "nodes.csv", node_rows, ",")
    assert kg_complete.read_graph(apoc_path, names=nodes_path).entities.names == ["Al", "Ely"]


def test_equal_ids_in_different_neo4j_id_spaces_are_distinct_entities(tmp_path):
    rows = [(":START_ID(Actor)", ":END_ID(Film)", ":TYPE"), (1, 1, "IN"), (2, 1, "IN")]
    expected = [("Actor:1", "IN", "Film:1"), ("Actor:2", "IN", "Film:1")]
    assert read_train_triples(write_rows(tmp_path / "a.csv", rows, ",")) == expected


def test_edge_list_gets_one_default_relation(tmp_path):
    assert read_train_triples(EDGES) == read_train_triples(write_rows(tmp_path / "a.tsv", EDGES)) == EDGE_TRIPLES
    assert read_train_triples(write_rows(tmp_path / "b.tsv", TRIPLES), columns="1,3") == EDGE_TRIPLES
    (tmp_path / "c.txt").write_text("# A graph\n# Nodes: 3, edges: 2\n1 2\n2 3\n")
    assert read_train_triples(tmp_path / "c.txt") == [("1", EDGE_LIST_RELATION, "2"), ("2", EDGE_LIST_RELATION, "3")]


def test_predict_defaults_to_the_relation_of_an_edge_list():
    model = kg_complete.train([("a", "b"), ("b", "c")], "rotate", dim=2, epochs=1)
    assert model.predict(head="a") == model.predict("a", EDGE_LIST_RELATION)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(*edge, 1 + index % 5) for index, edge in enumerate(EDGES)], "head, tail, weight.*probably --columns 1,2,"),
        (
            [("source", "target", "label"), *((*edge, index % 2) for index, edge in enumerate(EDGES))],
            "which rows are true",
        ),
        (
            [
                ("source", "target", "weight", "book"),
                *((*edge, 2, "ab"[index % 2]) for index, edge in enumerate(EDGES)),
            ],
            "does not determine.*--columns 1,4,2.*--columns 1,2",
        ),
        (
            [
                ("from", "rel_id", "to", "type"),
                *((head, index, tail, relation) for index, (head, relation, tail) in enumerate(TRIPLES)),
            ],
            "'rel_id' differs",
        ),
        ([(f"Q{index}", f"name {index}") for index in range(30)], "not an edge list"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_ambiguous_edge_list_is_rejected(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        read_train_triples(write_rows(tmp_path / "a.tsv", rows))
