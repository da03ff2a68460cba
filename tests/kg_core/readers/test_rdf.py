"""RDF syntaxes, text literals and blank nodes."""

import gzip
import json
import re

import pytest

import kg_complete
from kg_core.errors import InputError
from tests.kg_core.readers.samples import NTRIPLES_TEXT, RDFS, read_train_triples
from tests.support.graphs import convert_to_labels

RDF_FILES = {
    "a.nt": NTRIPLES_TEXT,
    "a.nq.gz": NTRIPLES_TEXT.replace(" .\n", " <http://e.org/graph> .\n"),
    "a.ttl": "\ufeff@prefix e: <http://e.org/> .\r\n" + NTRIPLES_TEXT.replace("<http://e.org/knows>", "e:knows"),
    "turtle.owl": NTRIPLES_TEXT,
    "a.owl": f"""<?xml version="1.0" encoding="ISO-8859-1"?><!DOCTYPE r:RDF [<!ENTITY e "http://e.org/">]>
        <r:RDF xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:s="{RDFS}" xmlns:e="&e;">
        <r:Description r:about="&e;v1.2/a" e:age="007"><e:knows r:resource="&e;b.c"/>
        <s:label xml:lang="fr">Anne</s:label><s:label xml:lang="en-GB">Ann</s:label>
        <s:comment>Says "hi" . &lt;a> .</s:comment></r:Description>
        <r:Description r:about="&e;knows" s:label="is a friend of"/></r:RDF>""",
    "a.jsonld": json.dumps(
        {
            "@context": {"e": "http://e.org/", "s": RDFS},
            "@graph": [
                {
                    "@id": "e:v1.2/a",
                    "e:knows": {"@id": "e:b.c"},
                    "e:age": "007",
                    "undefined": {"@id": "e:z"},
                    "s:label": [{"@value": "Anne", "@language": "fr"}, {"@value": "Ann", "@language": "en-GB"}],
                    "s:comment": 'Says "hi" . <a> .',
                },
                {"@id": "e:knows", "s:label": "is a friend of"},
            ],
        }
    ),
}


@pytest.mark.parametrize("file_name", RDF_FILES)
def test_each_syntax_gives_triples_names_and_descriptions(tmp_path, file_name):
    content = RDF_FILES[file_name].encode()
    (tmp_path / file_name).write_bytes(gzip.compress(content) if file_name.endswith(".gz") else content)
    graph = kg_complete.read_graph(tmp_path / file_name)
    assert convert_to_labels(graph, graph.train) == [("http://e.org/v1.2/a", "http://e.org/knows", "http://e.org/b.c")]
    assert (graph.entities.names, graph.relations.names) == (["b.c", "Ann"], ["is a friend of"])
    assert graph.entities.descriptions == ["", 'Says "hi" . <a> .']
    assert (graph.literals.attributes.labels, graph.literals.values) == (["http://e.org/age"], ["007"])
    assert "3 literals used as names or descriptions; 1 literals left out" in graph.notes[0]


def test_anonymous_node_labels_are_deterministic_and_differ_between_files(tmp_path):
    (tmp_path / "a.ttl").write_text(f"<a:a> <a:p> [ <a:p> _:x ], ( <a:b> <a:c> ), _:{'f' * 32} .")
    (tmp_path / "b.ttl").write_text("<a:b> <a:p> [ <a:p> _:x ] .")
    assert read_train_triples(tmp_path / "a.ttl") == read_train_triples(tmp_path / "a.ttl")
    entities = kg_complete.read_graph(tmp_path / "a.ttl").entities
    other_entities = kg_complete.read_graph(tmp_path / "b.ttl").entities
    assert {*entities.labels} & {*other_entities.labels} == {"_:x", "a:b"}
    assert f"_:{'f' * 32}" in entities.labels
    assert not any(name for label, name in zip(entities.labels, entities.names, strict=True) if label.startswith("_:"))


@pytest.mark.parametrize(
    ("file_name", "content", "message"),
    [
        ("a.ttl", "<a:a> <a:p> <a:b> .\n<a:a> <a:p> .", "a.ttl, line 2: cannot parse it as Turtle"),
        ("a.nt", '<a:a> <a:p> "only text" .', "contains no true triples"),
        ("a.xml", "<html >\n</html>", "XML, but not RDF/XML"),
        ("a.json", '{"edges": []}', "contains no edges"),
    ],
)
def test_invalid_rdf_is_rejected_with_its_cause(tmp_path, file_name, content, message):
    (tmp_path / file_name).write_text(content)
    with pytest.raises(InputError, match=re.escape(message)):
        read_train_triples(tmp_path / file_name)
