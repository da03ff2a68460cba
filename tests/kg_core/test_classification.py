"""Triple classification: its labeled rows, thresholds, results and metrics."""

import json
from dataclasses import replace

import numpy as np
import pytest

import kg_complete
from kg_core.calibration.calibrators import fit_classification_calibrator
from kg_core.evaluation.classification import compute_classification_metrics
from kg_core.evaluation.protocols import build_labeled_validation
from tests.support.files import write_rows
from tests.support.graphs import build_town_triples, convert_to_labels

FALSE_TRIPLES = [(f"town {town}", "knows", f"person {person}") for town in range(6) for person in range(60)]


def test_classification_metrics_match_definitions():
    probabilities = np.array([0.95, 0.95, 0.65, 0.45, 0.15])
    metrics = compute_classification_metrics(probabilities, np.array([True, False, True, True, False]))
    assert metrics["reliability"][-1] == {"mean_probability": 0.95, "positive_fraction": 0.5, "count": 2}
    assert {key: value for key, value in metrics.items() if key != "reliability"} == pytest.approx(
        {"accuracy": 0.6, "f1": 2 / 3, "auc": 3.5 / 6, "ece": (0.9 + 0.35 + 0.55 + 0.15) / 5, "rows": 5}
    )
    assert compute_classification_metrics(probabilities, np.ones(5, bool))["auc"] is None


def test_corrupted_triples_differ_in_one_entity_and_are_not_known(town_graph):
    rows = build_labeled_validation(town_graph)
    false_triples = rows.triples[~rows.is_true]
    known_triples = set(convert_to_labels(town_graph, [*town_graph.train, *town_graph.valid]))
    assert len(false_triples) == len(town_graph.valid)
    assert known_triples.isdisjoint(convert_to_labels(town_graph, false_triples))
    assert ((false_triples != town_graph.valid).sum(axis=1) == 1).all()
    assert (false_triples[:, 1] == town_graph.valid[:, 1]).all()


def test_thresholds_depend_on_validation_labels_but_not_on_test_split(town_graph, model):
    def fit_calibrator(**splits):
        return fit_classification_calibrator(model.bound_scorer, replace(town_graph, **splits)).tolist()

    false_triples = town_graph.test[:, ::-1]
    default_thresholds = fit_calibrator()
    assert fit_calibrator(test_false=false_triples, test=false_triples) == default_thresholds
    assert fit_calibrator(valid_false=false_triples) != default_thresholds


def test_classify_keeps_row_order_and_reports_accuracy_of_labeled_rows(kgc, model, model_directory, tmp_path):
    rows = 2 * [
        (f"person {index}", "lives in", f"town {(index + shift) % 6}", 1 - shift)
        for index in range(20)
        for shift in (0, 1)
    ]
    triples = [row[:3] for row in rows]
    path = write_rows(tmp_path / "rows.tsv", rows)
    status, stdout, stderr = kgc("classify", model_directory, path, "--json")
    results = [json.loads(line) for line in stdout.splitlines()]
    assert status == 0
    assert [(result["head"], result["relation"], result["tail"]) for result in results] == triples
    assert all(result["true"] == (result["probability"] >= 0.5) for result in results)

    accuracy = np.mean([result["true"] == row[3] for result, row in zip(results, rows, strict=True)])
    assert accuracy > 0.8
    assert f"accuracy {accuracy:.4f}" in stderr
    assert "was trained on" in stderr
    _, summary, _ = kgc("classify", model_directory, path, "--json", "--summary")
    assert json.loads(summary)["accuracy"] == accuracy
    assert model.classify(triples) == (results, None)


def test_triple_score_is_mean_of_both_directions(model):
    def get_answer_score(entity, **query):
        answers = model.predict(relation="speaks", **query, top=999, include_known=True)["answers"]
        return next(answer["score"] for answer in answers if answer["entity"] == entity)

    tail_score = get_answer_score("language 2", head="person 1")
    head_score = get_answer_score("person 1", tail="language 2")
    (row,) = model.classify([("person 1", "speaks", "language 2")]).rows
    assert row["score"] == pytest.approx((tail_score + head_score) / 2, abs=1e-4)


def test_model_without_validation_split_returns_no_probabilities(kgc, tmp_path):
    triples = [("a", "r", "b")]
    model = kg_complete.train(triples, "rotate", dim=2, epochs=1, out=tmp_path / "run")
    assert model.predict("a", "r")["answers"][0]["probability"] is None
    status, stdout, stderr = kgc("classify", tmp_path / "run", write_rows(tmp_path / "rows", triples), "--json")
    assert status == 0
    assert json.loads(stdout)["true"] is None
    assert "no validation" in stderr


def test_false_triples_are_held_out_in_proportion_to_true_triples():
    true_triples = build_town_triples()
    graph = kg_complete.read_graph([(*row, 1) for row in true_triples] + [(*row, 0) for row in FALSE_TRIPLES])
    expected_count = len(FALSE_TRIPLES) * len(graph.valid) // len(true_triples)
    assert len(graph.valid_false) == len(graph.test_false) == expected_count
    held_out_triples = set(convert_to_labels(graph, [*graph.valid_false, *graph.test_false]))
    assert len(held_out_triples & set(FALSE_TRIPLES)) == 2 * expected_count


def test_labeled_validation_file_provides_false_triples(tmp_path):
    true_triples = build_town_triples()
    write_rows(tmp_path / "train.tsv", true_triples[2:])
    write_rows(tmp_path / "valid.tsv", true_triples[:2])
    labeled_rows = [(*true_triples[0], 1), (*true_triples[1], 1), (*FALSE_TRIPLES[0], -1)]
    write_rows(tmp_path / "valid_labelled.tsv", labeled_rows)
    graph = kg_complete.read_graph(tmp_path)
    assert convert_to_labels(graph, graph.valid) == true_triples[:2]
    assert convert_to_labels(graph, graph.valid_false) == FALSE_TRIPLES[:1]
