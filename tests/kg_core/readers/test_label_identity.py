"""Which entity a label in an update denotes: by id, by name, as a blank node, or as an exported IRI."""

from dataclasses import replace

import pytest

import kg_complete
from kg_core.data.delta import apply_delta
from kg_core.errors import InputError
from kg_core.options import FileFormat
from kg_core.readers.delta import read_delta
from tests.support.graphs import convert_to_labels

EXPORTED_LABELS = [
    "GO:0008150",
    "a b",
    "a/b",
    "50%",
    "北京",
    "_:b0",
    "http://e.org/x",
    "<http://e.org/y>",
    "urn:isbn:1",
]


def add_triples(graph, data, *, names=None, descriptions=None, **file_format):
    """Returns the new graph and its added triples, by label."""
    new_graph = apply_delta(
        graph, read_delta(graph, data, {"names": names, "descriptions": descriptions}, FileFormat(**file_format))
    )
    return new_graph, set(convert_to_labels(new_graph, new_graph.train[len(graph.train) :]))


def write_addresses(path, *residents):
    """Writes a blank node _:b0, _:b1, ... for each (person, city)."""
    lines = (
        f"<http://e.org/{person}> <http://e.org/address> _:b{index} .\n"
        f"_:b{index} <http://e.org/city> <http://e.org/{city}> .\n"
        for index, (person, city) in enumerate(residents)
    )
    path.write_text("".join(lines))
    return path


def get_cities_by_person(graph):
    triples = [
        [label.removeprefix("http://e.org/") for label in row] for row in convert_to_labels(graph, graph.all_triples)
    ]
    return sorted(
        (person, city)
        for person, relation, address in triples
        for node, _, city in triples
        if relation == "address" and node == address
    )


@pytest.fixture
def film_graph():
    triples = [("1", "sequel", "2"), ("2", "sequel", "3"), ("3", "remake", "1")]
    return kg_complete.read_graph(triples, names={"1": "Alien", "2": "300", "3": "Heat"})


@pytest.mark.parametrize(
    ("triple", "message"),
    [
        (("300", "remake", "3"), "'300' is ambiguous.*entity '2'.*also uses ids, such as '3'"),
        (("Heat", "remake", "2"), "'Heat' is ambiguous.*also uses ids"),
        (("300", "remake", "77"), "'300' is ambiguous.*form of an id"),
    ],
)
def test_name_among_ids_is_rejected(film_graph, triple, message):
    with pytest.raises(InputError, match=message):
        add_triples(film_graph, [triple])


def test_name_among_ids_in_descriptions_is_rejected(film_graph):
    with pytest.raises(InputError, match="'300' is ambiguous"):
        add_triples(film_graph, None, descriptions={"300": "A new film.", "1": "An old film."})


def test_unambiguous_names_and_named_ids_are_accepted(film_graph):
    assert add_triples(film_graph, [("300", "remake", "Heat")])[1] == {("2", "remake", "3")}
    assert add_triples(film_graph, [("300", "remake", "3")], names={"300": "Up"})[1] == {("300", "remake", "3")}
    city_graph = kg_complete.read_graph([("New_York", "near", "Jersey_City")])
    assert add_triples(city_graph, [("Jersey_City", "near", "New York")])[1] == {("Jersey_City", "near", "New_York")}


def test_blank_nodes_are_scoped_to_their_file(tmp_path):
    graph = kg_complete.read_graph(write_addresses(tmp_path / "train.nt", ("alice", "Paris")))
    graph = add_triples(graph, write_addresses(tmp_path / "test.nt", ("bob", "Tokyo")))[0]
    expected = [("alice", "Paris"), ("bob", "Tokyo")]
    assert get_cities_by_person(graph) == get_cities_by_person(kg_complete.read_graph(tmp_path)) == expected


def test_rereading_a_file_adds_only_its_new_blank_nodes(tmp_path):
    graph = kg_complete.read_graph(write_addresses(tmp_path / "a.nt", ("alice", "Paris")))
    graph = add_triples(graph, write_addresses(tmp_path / "b.nt", ("bob", "Tokyo")))[0]
    assert not add_triples(graph, tmp_path / "b.nt")[1]
    graph = add_triples(graph, write_addresses(tmp_path / "a.nt", ("alice", "Paris"), ("cy", "Lima")))[0]
    assert get_cities_by_person(graph) == [("alice", "Paris"), ("bob", "Tokyo"), ("cy", "Lima")]


@pytest.fixture(scope="module")
def label_model():
    """A model whose entities include `EXPORTED_LABELS`."""
    graph = kg_complete.read_graph([(label, "is a", "thing") for label in EXPORTED_LABELS])
    return kg_complete.train(graph, "rotate", dim=2, epochs=1)


@pytest.mark.parametrize("options", [{}, {"base_iri": "http://e.org/id_"}])
def test_exported_ntriples_are_read_back_as_known_labels(label_model, tmp_path, options):
    label_model.write_predictions(label_model.predict("thing", "is a", top=99), tmp_path / "answers.nt", **options)
    graph, triples = add_triples(label_model.graph, tmp_path / "answers.nt")
    assert triples == {("thing", "is a", label) for label in (*EXPORTED_LABELS, "thing")}
    assert graph.entities == label_model.graph.entities
    assert {row["tail"] for row in label_model.classify(tmp_path / "answers.nt").rows} == {*EXPORTED_LABELS, "thing"}


def test_foreign_iris_are_new_unless_under_base_iri(label_model, tmp_path):
    (tmp_path / "new.nt").write_text("<http://o.org/new> <http://o.org/is%20a> <http://o.org/thing> .\n")
    expected = {("http://o.org/new", "http://o.org/is%20a", "http://o.org/thing")}
    assert add_triples(label_model.graph, tmp_path / "new.nt")[1] == expected
    assert add_triples(label_model.graph, tmp_path / "new.nt", base_iri="http://o.org/")[1] == {
        ("new", "is a", "thing")
    }


@pytest.mark.parametrize("is_names_file", [False, True])
def test_text_of_a_blank_node_does_not_rename_that_of_another_file(tmp_path, is_names_file):
    graph = kg_complete.read_graph(write_addresses(tmp_path / "a.nt", ("alice", "Paris")))
    path = tmp_path / "b.nt"
    path.write_text(
        "<http://e.org/bob> <http://e.org/city> <http://e.org/Paris> .\n"
        '_:b0 <http://www.w3.org/2000/01/rdf-schema#label> "Other" .\n'
    )
    entities = add_triples(graph, path, names=path if is_names_file else None)[0].entities
    assert entities.names[entities.ids["_:b0"]] == ""
    assert entities.names.count("Other") == 1


def test_new_iri_that_ends_in_a_known_label_is_a_new_entity(tmp_path):
    graph = kg_complete.read_graph([("http://e.org/Q1", "http://e.org/knows", "7")])
    triple = "http://e.org/Q1", "http://e.org/knows", "http://e.org/Q27"
    (tmp_path / "new.nt").write_text("<{}> <{}> <{}> .\n".format(*triple))
    assert add_triples(graph, tmp_path / "new.nt")[1] == {triple}


def test_base_iri_without_a_delimiter_is_inferred_if_it_decodes_every_term(tmp_path):
    graph = kg_complete.read_graph([("1", "knows", "2")])
    (tmp_path / "new.nt").write_text("<http://e.org/id2> <http://e.org/idknows> <http://e.org/id1> .\n")
    assert add_triples(graph, tmp_path / "new.nt")[1] == {("2", "knows", "1")}


def test_prefixed_id_is_exported_under_base_iri(label_model, tmp_path):
    triple = {"head": "GO:0008150", "relation": "is a", "tail": "urn:isbn:1"}
    label_model.write_predictions([triple], tmp_path / "a.nt", base_iri="http://e.org/")
    assert (tmp_path / "a.nt").read_text() == "<http://e.org/GO%3A0008150> <http://e.org/is%20a> <urn:isbn:1> .\n"


def test_missing_accepts_the_relation_label_zero():
    triples = [(index, index % 3, (index + 1) % 12) for index in range(12)]
    model = kg_complete.train(triples, "rotate", dim=2, epochs=1)
    assert {triple["relation"] for triple in model.missing(relation=0, top=200).facts} == {"0"}


def test_duplicate_count_is_saved(label_model, tmp_path):
    replace(label_model, graph=replace(label_model.graph, repeats=3)).save(tmp_path)
    assert kg_complete.describe(kg_complete.load(tmp_path).graph)["repeats"] == 3
