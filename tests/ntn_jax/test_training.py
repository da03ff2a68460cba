"""Training an NTN with each search."""

from dataclasses import replace

import pytest

import kg_complete
from kg_core.errors import InputError
from kg_core.training.loop import FitContext
from ntn_jax.config import SEARCHES
from ntn_jax.stage import MAX_EVALUATIONS_WITHOUT_IMPROVEMENT, EvaluationSteps, run_search
from tests.ntn_jax.problems import build_test_problem
from tests.support.models import assert_same_weights, record_compilations

SMALL_SETTINGS = {"dim": 8, "entities": "free"}


@pytest.mark.parametrize("search", SEARCHES)
def test_search_learns_records_history_and_saves(town_graph, search, tmp_path):
    with record_compilations() as function_names:
        model = kg_complete.train(town_graph, "ntn", search=search, generations=30, out=tmp_path, **SMALL_SETTINGS)
    assert sum("_run_chunk_local_steps" in name for name in function_names) <= 1
    assert model.report["test"]["mrr"] > 0.4
    history = model.report["history"]
    assert model.report["stop_reason"] == "completed"
    assert [record["number"] for record in history] == list(range(1, 31))
    assert history[-1]["cost"] < history[0]["cost"] / 3
    for key in ("evaluations", "seconds"):
        assert [record[key] for record in history] == sorted({record[key] for record in history})
    valid_mrrs = {record["number"]: record["valid_mrr"] for record in history if "valid_mrr" in record}
    assert valid_mrrs == dict.fromkeys(range(2, 31, 2))

    loaded_model = kg_complete.load(tmp_path)
    assert loaded_model.predict("person 3", "knows") == model.predict("person 3", "knows")
    assert loaded_model.embeddings().shape == (69, 8)
    assert loaded_model.embeddings(relations=True).shape == (3, 3 * (64 + 16 + 2))
    assert loaded_model.evaluate() == model.report["test"]


@pytest.mark.parametrize("search", SEARCHES)
def test_new_seed_and_learning_rate_compile_nothing(town_graph, search):
    def run_with_overrides(**overrides):
        problem = build_test_problem(town_graph, search=search, generations=3, **SMALL_SETTINGS, **overrides)
        return run_search(problem, town_graph, FitContext())

    first_result = run_with_overrides()
    with record_compilations() as function_names:
        second_result = run_with_overrides(seed=1, learning_rate=0.02)
    assert function_names == []
    assert second_result.report["history"][-1]["cost"] != first_result.report["history"][-1]["cost"]


def test_test_triples_affect_no_weight_or_threshold(town_graph):
    modified_graph = replace(town_graph, test=town_graph.test[:9, ::-1], test_false=town_graph.valid)
    model = kg_complete.train(town_graph, "ntn", **SMALL_SETTINGS)
    modified_model = kg_complete.train(modified_graph, "ntn", **SMALL_SETTINGS)
    assert_same_weights(modified_model, model)
    assert modified_model.calibration.to_json() == model.calibration.to_json()
    best_mrr = max(record.get("valid_mrr", 0) for record in model.report["history"])
    assert model.report["valid"]["mrr"] == pytest.approx(best_mrr, abs=0.05)


def test_search_stops_early_by_auc_if_validation_has_false_triples(town_graph):
    false_triples = town_graph.train[:200].copy()
    false_triples[:, 2] = false_triples[::-1, 2]
    graph = replace(town_graph, valid_false=false_triples)
    report = run_search(build_test_problem(graph, **SMALL_SETTINGS), graph, FitContext()).report
    assert report["stop_reason"] == "early_stop"
    assert not any("valid_mrr" in record for record in report["history"])
    aucs = {record["number"]: record["valid_auc"] for record in report["history"] if "valid_auc" in record}
    assert list(aucs) == list(range(8, len(report["history"]) + 1, 8))
    assert max(aucs, key=aucs.get) == len(report["history"]) - 8 * MAX_EVALUATIONS_WITHOUT_IMPROVEMENT


@pytest.mark.parametrize(
    ("generation_count", "expected_steps"),
    [(1, [1]), (3, [1, 2, 3]), (21, [*range(2, 21, 2), 21]), (1010, [*range(25, 1001, 25), 1010])],
)
def test_evaluation_steps_are_evenly_spaced_and_end_at_last_generation(generation_count, expected_steps):
    steps = EvaluationSteps(generation_count)
    assert list(steps) == steps[:] == expected_steps
    assert [step for step in range(generation_count + 30) if step in steps] == expected_steps


def test_evaluation_steps_are_not_materialized():
    steps = EvaluationSteps(10**15 + 1)
    assert (steps[-2], steps[-1]) == (10**15, 10**15 + 1)
    assert 10**15 in steps


@pytest.mark.slow
def test_graph_of_three_triples_trains():
    triples = [("a", "r", "b"), ("b", "r", "c"), ("c", "r", "c")]
    model = kg_complete.train(triples, "ntn", search="ga", dim=4, epochs=40)
    assert model.predict("a", "r", include_known=True)["answers"][0]["entity"] == "b"


def test_time_limit_ends_search(town_graph):
    report = kg_complete.train(town_graph, "ntn", search="pso", generations=10**6, minutes=0.1, **SMALL_SETTINGS).report
    assert report["stop_reason"] == "time_limit"
    assert report["test"]


def test_diverged_search_reports_non_finite_loss_and_keeps_finite_weights(town_graph):
    model = kg_complete.train(town_graph, "ntn", search="adam", learning_rate=1e30, **SMALL_SETTINGS)
    assert model.report["stop_reason"] == "non_finite_loss"
    assert model.predict("person 3", "knows")["answers"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"search": "lbfgs", "population": 8}, "--population does not apply to --search lbfgs"),
        ({"search": "ga", "population": 1}, "at least 2"),
        ({"search": "ga", "parents": 5}, "cannot exceed"),
        ({"epochs": 2, "generations": 3}, "--epochs or --generations, not both"),
        ({"entities": "text", "text_encoder": "none"}, "needs names"),
        ({"encoder": "gmn"}, "no setting 'encoder'"),
        ({"search": "pso", "population": 4096, "dim": 2048, "slices": 64}, "GB.*Lower --dim"),
    ],
)
def test_invalid_settings_are_rejected_by_name(town_graph, settings, message):
    with pytest.raises(InputError, match=message):
        kg_complete.train(town_graph, "ntn", **settings)
