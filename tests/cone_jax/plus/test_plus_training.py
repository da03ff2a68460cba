"""cone-plus through the public API."""

import logging
import time
from dataclasses import replace

import numpy as np
import pytest

import kg_complete
from cone_jax.plus.registry import COMPONENTS
from kg_core.errors import InputError
from tests.support.graphs import build_product_data, convert_to_labels
from tests.support.models import assert_same_weights, train_plus


def test_default_model_is_cone_plus_and_outperforms_its_decoders(plus_model):
    report = plus_model.report
    assert (report["model"], report["parts"]) == ("cone-plus", ["rotate", "complex", "reader", "pointer"])
    assert report["test"]["by_relation"]["is a"]["mrr"] > 0.9
    assert report["valid"]["mrr"] > 0.1 + max(stage["valid_mrr"] for stage in report["stages"][:2])


def test_loaded_model_gives_same_predictions_and_explanations(plus_model, plus_directory, product_graph):
    loaded_model = kg_complete.load(plus_directory)
    query = {"head": product_graph.entities.labels[0], "relation": "sold in"}
    assert loaded_model.scorer == plus_model.scorer
    assert loaded_model.predict(**query, explain=True) == plus_model.predict(**query, explain=True)
    assert loaded_model.evaluate() == plus_model.report["test"]


def test_training_triple_is_classified_true_and_ranked_first(plus_model, product_graph):
    triples = convert_to_labels(product_graph, product_graph.train)
    assert all(row["true"] for row in plus_model.classify(triples).rows)
    head, relation, tail = next(triple for triple in triples if triple[1] == "is a")
    (answer,) = plus_model.predict(head, relation, top=1, include_known=True, explain=True)["answers"]
    assert answer["evidence"][0] == [[head, relation, tail]]


def test_html_report_shows_paths(plus_model, plus_directory):
    path = next(path for triple in plus_model.report["suggestions"] for path in triple["reasons"])
    assert path["text"] in (plus_directory / "report.html").read_text("utf-8")


def test_embeddings_concatenate_those_of_components(plus_model, product_graph):
    for of_relations, vocabulary in ((False, product_graph.entities), (True, product_graph.relations)):
        dims = [
            plus_model.embeddings(relations=of_relations, part=name).shape[1]
            for name in ("rotate", "complex", "reader")
        ]
        assert plus_model.embeddings(relations=of_relations).shape == (len(vocabulary), sum(dims))


@pytest.mark.slow
def test_test_triples_affect_neither_weights_nor_calibration(plus_model, product_graph):
    other_model = train_plus(replace(product_graph, test=product_graph.test[:7, ::-1]))
    assert_same_weights(plus_model, other_model)
    assert plus_model.calibration.to_json() == other_model.calibration.to_json()


@pytest.mark.slow
def test_random_triples_give_metrics_of_random_ranking():
    triples = np.random.default_rng(0).integers([300, 3, 300], size=(4000, 3))
    metrics = kg_complete.train(kg_complete.read_graph(triples, holdout=0.3), dim=16, without="complex").report["test"]
    assert metrics["mrr"] == pytest.approx(np.mean(1 / np.arange(1, 297)), abs=0.008)
    assert metrics["mr"] == pytest.approx(148, abs=10)


@pytest.mark.slow
def test_three_triples_with_self_loop_and_isolated_entity_train():
    graph = kg_complete.read_graph([("a", "r", "b"), ("b", "r", "c"), ("c", "r", "c")], names={"a": "Ann", "x": "Ida"})
    model = kg_complete.train(graph, dim=4, text_encoder="none")
    assert (model.report["stop_reason"], model.report["test"]) == ("completed", None)
    answers = model.predict(head="Ida", relation="r", top=99, explain=True)["answers"]
    assert [(answer["probability"], answer["evidence"]) for answer in answers] == [(None, [])] * 4
    assert len(model.missing(top=99).facts) == 9  # One for each pair of entities but the stored self-loop.


def test_expired_time_limit_gives_model_with_one_component(town_graph):
    model = kg_complete.train(town_graph, dim=16, minutes=1, start_time=time.monotonic() - 61)
    assert (model.report["stop_reason"], model.report["parts"]) == ("time_limit", ["rotate"])
    assert model.predict(head="person 1", relation="knows", explain=True)["answers"][0]["evidence"] == []


@pytest.mark.slow
def test_unavailable_encoder_is_an_error_only_if_requested(monkeypatch, caplog):
    def raise_connection_error(*arguments, **options):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *arguments, **options: None)
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", raise_connection_error)
    monkeypatch.setattr(logging.getLogger("kg_complete"), "propagate", True)
    triples, descriptions = build_product_data()
    graph = kg_complete.read_graph(triples, descriptions=descriptions)
    with pytest.raises(InputError, match="Cannot fetch"):
        kg_complete.train(graph, text_encoder="someone/model")
    report = kg_complete.train(graph, without="rotate,complex,reader").report
    assert "without the sentence encoder" in caplog.text
    assert (report["text_encoder"], report["parts"]) == ("none", ["pointer"])
    assert report["test"]["by_relation"]["is a"]["mrr"] > 0.7  # Mention edges need no encoder.


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"without": "text"}, "--without takes some of"),
        ({"without": ",".join(COMPONENTS)}, "at least one component"),
        ({"dim": 7}, "must be even"),
        ({"encoder": "gcn"}, "--model cone-rotate"),
    ],
)
def test_invalid_override_raises_error_that_names_it(town_graph, overrides, message):
    with pytest.raises(InputError, match=message):
        kg_complete.train(town_graph, **overrides)
