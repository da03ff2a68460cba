"""The refit, which fine-tunes an evaluated model on the splits that were sampled from the user's triples."""

import copy
import json
from dataclasses import replace

import numpy as np
import pytest

import kg_complete
from cone_jax.plus.config import IMPLIED_TRIPLE_BONUS
from kg_complete.pipeline.postprocessing import postprocess_model, refit_model
from kg_core.errors import InputError
from kg_core.training.budget import TimeBudget
from tests.support.files import write_rows
from tests.support.graphs import build_town_triples, convert_to_labels


@pytest.fixture(scope="module")
def holdout_graph(town_graph):
    return replace(town_graph, held_out=("valid", "test"))


@pytest.fixture(scope="module")
def refitted_directory(holdout_graph, tmp_path_factory):
    directory = tmp_path_factory.mktemp("refit")
    kg_complete.train(holdout_graph, "cone-rotate", dim=16, out=directory)
    return directory


def test_refit_keeps_the_metrics_and_thresholds(kgc, refitted_directory, model):
    stored_metrics = json.loads(kgc("evaluate", refitted_directory, "--json")[1])
    assert stored_metrics == model.report["test"] | {"measured_before": "refit"}
    assert "stored before the refit" in kgc("evaluate", refitted_directory)[1]
    calibration = kg_complete.load(refitted_directory).calibration
    np.testing.assert_array_equal(calibration.classification, model.calibration.classification)


def test_refitted_model_has_every_triple_in_train_and_evaluates_none(refitted_directory, town_graph):
    loaded = kg_complete.load(refitted_directory)
    assert sorted(convert_to_labels(loaded.graph, loaded.graph.train)) == build_town_triples()
    with pytest.raises(InputError, match="not trained on"):
        loaded.evaluate(convert_to_labels(town_graph, town_graph.test))


@pytest.mark.parametrize("options", [{"model": "complex"}, {"model": "ntn", "entities": "free", "generations": 30}])
def test_refit_raises_the_mrr_of_held_out_triples(holdout_graph, options):
    not_refitted = kg_complete.train(holdout_graph, dim=16, refit=False, **options)
    refitted = kg_complete.train(holdout_graph, dim=16, refit=True, **options)
    assert len(not_refitted.graph.test) > len(refitted.graph.test) == 0
    refitted_mrr = replace(refitted, graph=holdout_graph).evaluate_split("test")["mrr"]
    assert refitted_mrr > not_refitted.report["test"]["mrr"] + 0.05


def test_refitted_cone_plus_classifies_held_out_triples_as_true(plus_model, product_graph):
    model = refit_model(replace(plus_model, graph=replace(product_graph, held_out=("valid", "test"))), TimeBudget())
    assert all(row["true"] for row in model.classify(convert_to_labels(product_graph, product_graph.test)).rows)


def test_cone_plus_of_a_sampled_split_ranks_the_reverse_of_a_training_triple_first(plus_model, product_graph):
    labels = product_graph.entities.labels
    pairs = [
        (labels[head], labels[tail])
        for head, tail in product_graph.train[product_graph.train[:, 1] == 1][:, [0, 2]][:8]
    ]
    triples = [(head, "goes with", tail) for head, tail in pairs]
    reverses = [triple[::-1] for triple in triples]
    models = [
        kg_complete.extend(replace(plus_model, settings=plus_model.settings | {"has_implied_bonus": value}), triples)
        for value in (False, True)
    ]
    scores = [[row["score"] for row in model.classify(reverses).rows] for model in models]
    assert np.diff(scores, axis=0) == pytest.approx(IMPLIED_TRIPLE_BONUS, abs=1e-3)
    assert models[1].evaluate(reverses)["hits@1"] == 1


def test_refitted_model_has_discovery_probabilities(refitted_directory):
    triples, precision = kg_complete.load(refitted_directory).missing(top=50)
    assert all(0 < triple["probability"] < 1 for triple in triples)
    assert not {(triple["head"], triple["relation"], triple["tail"]) for triple in triples} & set(build_town_triples())
    expected_precision = pytest.approx(np.mean([triple["probability"] for triple in triples[:10]]))
    assert precision == {"against": "probabilities", "precision@10": expected_precision}


def test_refit_never_trains_on_a_provided_test_split(town_graph):
    graph = kg_complete.train(replace(town_graph, held_out=("valid",)), "cone-rotate", dim=16).graph
    assert graph.is_in_train(town_graph.valid).all()
    assert not graph.is_in_train(town_graph.test).any()


def test_update_inherits_and_marks_the_stored_metrics(refitted_directory, tmp_path):
    previous = kg_complete.load(refitted_directory)
    write_rows(tmp_path / "train.tsv", [("person 1", "knows", "person 2")])
    write_rows(tmp_path / "valid.tsv", [("person 2", "knows", "person 1")])
    updated = kg_complete.update(previous, tmp_path, out=tmp_path / "run")
    assert (updated.report["valid"]["queries"], updated.report["baseline"]) == (2, previous.report["baseline"])
    assert updated.evaluate() == previous.evaluate() | {"measured_before": "update"}


def test_postprocessing_returns_a_json_report_and_does_not_mutate_its_input(model, holdout_graph):
    trained = replace(model, graph=holdout_graph, report=model.report | {"valid": None, "test": None})
    expected_report = copy.deepcopy(trained.report)
    refitted = postprocess_model(
        trained, TimeBudget(), None, replaces_model=False, needs_calibration=True, will_refit=True
    )
    assert trained.report == expected_report
    assert refitted.report["refit"]["facts"] == len(holdout_graph.valid) + len(holdout_graph.test)
    assert json.loads(json.dumps(refitted.report)) == refitted.report
