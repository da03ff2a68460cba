"""`extend` and `update`, and entities that training never saw."""

import json
from dataclasses import replace

import pytest

import kg_complete
from cone_jax import family as cone_family
from cone_jax.plus import family as plus_family
from cone_jax.plus.features.adjacency import MENTION_EDGE_TYPE
from cone_jax.plus.features.text_features import encode_entity_text, update_text_features
from kg_core.data.delta import apply_delta
from kg_core.errors import InputError
from kg_core.options import FileFormat
from kg_core.readers.delta import read_delta
from tests.support.files import read_files, write_rows
from tests.support.graphs import build_product_data, build_town_triples, convert_to_labels
from tests.support.models import stub_text_encoder

AISLE_BY_CATEGORY = {head: tail for head, relation, tail in build_product_data()[0] if relation == "kept in"}
CATEGORY, AISLE = next(iter(AISLE_BY_CATEGORY.items()))
OTHER_CATEGORY = next(category for category, aisle in AISLE_BY_CATEGORY.items() if aisle != AISLE)
NEW_ENTITY_TRIPLES = [("new person", "knows", f"person {index}") for index in (2, 8, 14, 20)]
NEW_ENTITY_TRIPLES += [triple[::-1] for triple in NEW_ENTITY_TRIPLES]


@pytest.fixture(autouse=True)
def stubbed_text_encoder(monkeypatch):
    stub_text_encoder(monkeypatch)


def predict_labels(model, *query, top=1, **options):
    return [answer["entity"] for answer in model.predict(*query, top=top, **options)["answers"]]


def build_edge_set(edges):
    return set(zip(edges.sources, edges.targets, edges.edge_types, strict=True))


def extend_graph(graph, triples=None, descriptions=None):
    return apply_delta(graph, read_delta(graph, triples, {"descriptions": descriptions}, FileFormat()))


def test_extend_predicts_for_a_new_entity_from_one_description_or_triple(plus_model):
    triples = [("linked", "is a", CATEGORY), ("other", "is a", OTHER_CATEGORY)]
    extended = kg_complete.extend(plus_model, triples, descriptions={"described": f"A fine {CATEGORY}."})
    assert predict_labels(extended, "described", "is a") == [CATEGORY]
    assert predict_labels(extended, "linked", "is a", include_known=True) == [CATEGORY]
    assert predict_labels(extended, "linked", "sold in") == predict_labels(extended, "described", "sold in") == [AISLE]
    assert "described" in predict_labels(extended, None, "is a", CATEGORY, top=2)
    assert "linked" not in plus_model.graph.entities.ids

    # Both directions are checked, so that neither a tie nor a preference for one entity passes.
    for aisle, expected_order in (
        (AISLE, ["linked", "other"]),
        (AISLE_BY_CATEGORY[OTHER_CATEGORY], ["other", "linked"]),
    ):
        first, second = extended.predict(None, "sold in", aisle, candidates=["linked", "other"])["answers"]
        assert [first["entity"], second["entity"]] == expected_order
        assert first["score"] > second["score"]


def test_predict_command_accepts_a_description_of_a_new_entity(kgc, plus_model, plus_directory):
    query_flags = ["--head", "novelty", "--relation", "is a", "--description", f"A fine {CATEGORY}."]
    status, stdout, _ = kgc("predict", plus_directory, *query_flags, "--explain", "--top", 1)
    assert status == 0
    assert f"1.  {CATEGORY}" in stdout
    assert f"novelty mentions {CATEGORY}" in stdout


def test_incremental_text_edges_match_a_full_encoding(plus_model, product_graph):
    descriptions = {"novelty": f"A fine {CATEGORY}.", product_graph.entities.labels[0]: "Something else."}
    graph = extend_graph(product_graph, descriptions=descriptions)
    config = plus_family.parse_config(plus_model.settings)
    actual = build_edge_set(update_text_features(config, plus_model.weights, product_graph, graph).edges)
    expected = build_edge_set(encode_entity_text(graph, None).edges)
    assert len(actual & expected) > 0.97 * len(actual | expected)
    new_entity_id = len(product_graph.entities)
    expected_mentions = {edge for edge in expected if edge[0] == new_entity_id and edge[2] == MENTION_EDGE_TYPE}
    assert expected_mentions
    assert expected_mentions <= actual


@pytest.mark.parametrize(
    "model_name", [pytest.param("cone-plus", marks=pytest.mark.slow), "cone-rotate", "complex", "jointly-cbow", "ntn"]
)
def test_update_learns_new_entities_and_relations_and_keeps_the_accuracy(town_graph, model, model_name, tmp_path):
    overrides = {"without": "complex"} if model_name == "cone-plus" else {}
    previous = model if model_name == model.name else kg_complete.train(town_graph, model_name, dim=16, **overrides)
    vote_triples = [(f"person {index}", "votes in", f"town {index % 6}") for index in range(48)]
    updated = kg_complete.update(previous, [*NEW_ENTITY_TRIPLES, *vote_triples], out=tmp_path)
    assert updated.graph.entities.labels[:-1] == town_graph.entities.labels
    assert updated.report["test"]["mrr"] > previous.report["test"]["mrr"] - 0.08
    assert "town 2" in predict_labels(updated, "new person", "lives in", top=5)
    correct_count = sum(
        predict_labels(updated, head, relation, include_known=True) == [tail]
        for head, relation, tail in vote_triples[:12]
    )
    assert correct_count > 8
    assert kg_complete.load(tmp_path).predict("new person", "speaks") == updated.predict("new person", "speaks")


def test_update_removes_added_triples_from_the_test_split(kgc, model, model_directory, town_graph, tmp_path):
    rows = [("head", "relation", "tail"), *convert_to_labels(town_graph, town_graph.test[:5])]
    data_path = write_rows(tmp_path / "new.csv", rows, ",")
    expected_files = read_files(model_directory)
    status, stdout, stderr = kgc("update", model_directory, data_path, "--out", tmp_path / "new", "--json")
    assert (status, json.loads(stdout)["test"]["queries"]) == (0, 2 * len(town_graph.test) - 10)
    assert "5 of the triples had been held out" in stderr
    assert read_files(model_directory) == expected_files
    assert "already holds a model" in kgc("update", model_directory, data_path, "--out", model_directory)[2]
    assert "nothing to add" in kgc("update", model_directory, "--out", tmp_path / "other")[2]


def test_family_functions_receive_no_test_triples(town_graph, monkeypatch):
    test_counts_by_function = {}

    def record_test_counts(function):
        def call_function(*arguments):
            graphs = [argument for argument in arguments if isinstance(argument, kg_complete.Graph)]
            test_counts_by_function[function.__name__] = [len(graph.test) + len(graph.test_false) for graph in graphs]
            return function(*arguments)

        return call_function

    for name in ("resolve_config", "fit_model", "resize_model", "fine_tune_model"):
        monkeypatch.setattr(cone_family, name, record_test_counts(getattr(cone_family, name)))
    graph = replace(town_graph, test_false=town_graph.test[:, ::-1])
    kg_complete.update(kg_complete.train(graph, "cone-rotate", dim=16, epochs=1), NEW_ENTITY_TRIPLES)
    expected = {"resolve_config": [0], "fit_model": [0], "resize_model": [0, 0], "fine_tune_model": [0, 0]}
    assert test_counts_by_function == expected


def test_added_triples_resolve_by_label_or_by_exact_name():
    names = {"Q1": "Ann", "Q2": "Bo", "Q3": "Bo", "Q4": "Cy"}
    graph = kg_complete.read_graph([("Q1", "r", "Q2"), ("Q3", "r", "Q4")], names=names)
    by_label = extend_graph(graph, [("Q1", "r", "Q3"), ("Q0", "s", "Q1"), ("Q1", "r", "Q2")])
    assert convert_to_labels(by_label, by_label.train[2:]) == [("Q1", "r", "Q3"), ("Q0", "s", "Q1")]
    by_name = extend_graph(graph, [("Ann", "r", "Cy"), ("Di", "s", "Ann")])
    assert convert_to_labels(by_name, by_name.train[2:]) == [("Q1", "r", "Q4"), ("Di", "s", "Q1")]
    with pytest.raises(InputError, match="shared"):
        extend_graph(graph, [("Ann", "r", "Bo")])


def test_update_with_only_training_triples_keeps_the_metrics(model, town_graph):
    training_triples = set(convert_to_labels(town_graph, town_graph.train))
    known_triples = [triple for triple in build_town_triples() if triple in training_triples]
    assert kg_complete.update(model, known_triples).report["test"] == model.report["test"]
