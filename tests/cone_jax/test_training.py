import time
from dataclasses import replace

import numpy as np
import pytest

import kg_complete
from cone_jax.config import TEXT_MODELS, build_config
from cone_jax.initialization import add_encoder_weights, init_decoder_weights
from cone_jax.neighbors import sample_composite_neighbors
from cone_jax.train_step import LearningRates, StepRange, run_train_steps
from cone_jax.trainer import ConeTrainer, build_sampler
from kg_core.config import strip_dynamic_fields
from kg_core.errors import InputError
from kg_core.evaluation.validation import ValidationSet
from kg_core.training.stage import MAX_EVALUATION_COUNT
from tests.support.graphs import convert_to_labels
from tests.support.models import record_compilations

RANDOM_RANKING_MRR = 0.07


def count_train_step_compilations(function_names):
    return sum(run_train_steps.__name__ in function_name for function_name in function_names)


def list_evaluations(report):
    return [evaluation for stage in report["stages"] for evaluation in stage["history"]]


@pytest.mark.parametrize(
    ("model_name", "overrides", "expected_stage_names"),
    [
        *((f"cone-{decoder}", {}, ["decoder", "encoder"]) for decoder in ("transe", "complex", "conve")),
        ("cone-rotate", {"encoder": "gcn", "norm": 1, "pretrain": False}, ["encoder"]),
        ("cone-transe", {"encoder": "cbow", "loss": "margin", "sampling": "bernoulli", "pretrain": False}, ["encoder"]),
        ("conve", {"loss": "bce"}, ["decoder"]),
        ("distmult", {}, ["decoder"]),
        ("analogy", {}, ["decoder"]),
        *((model_name, {"pretrain": False, "neighbors": 7}, ["encoder"]) for model_name in TEXT_MODELS),
    ],
    ids=str,
)
def test_models_learn_and_compile_once_per_stage(town_graph, model_name, overrides, expected_stage_names):
    with record_compilations() as function_names:
        model = kg_complete.train(town_graph, model_name, dim=18, epochs=150, **overrides)
    stages = model.report["stages"]
    assert overrides.items() <= model.settings.items()
    assert model.report["test"]["mrr"] > 6 * RANDOM_RANKING_MRR
    assert [(stage["name"], stage["epochs"]) for stage in stages] == [(name, 150) for name in expected_stage_names]
    assert count_train_step_compilations(function_names) == len(stages)


@pytest.mark.parametrize(
    "triples",
    [[("a", "r", "b"), ("b", "r", "c"), ("c", "r", "c")], [("a", "r", "a")]],
    ids=["three triples", "one self-loop"],
)
def test_tiny_graphs_train_with_finite_loss(triples):
    graph = kg_complete.read_graph(triples, names={"a": "Ann", "isolated": "Ida"})
    with record_compilations() as function_names:
        model = kg_complete.train(graph, "cone-rotate", dim=4, batch_size=5)
    assert count_train_step_compilations(function_names) == 2
    assert all(np.isfinite(evaluation["loss"]) for evaluation in list_evaluations(model.report))
    assert (model.report["stop_reason"], model.report["test"]) == ("completed", None)
    assert len(model.predict(head="Ida", relation="r", top=99)["answers"]) == len(graph.entities)


def test_seed_and_learning_rates_change_weights_without_recompilation(town_graph):
    def train_entity_table(**overrides):
        return kg_complete.train(town_graph, "cone-rotate", dim=16, epochs=1, **overrides).weights["tables"]["entity"]

    default_table = train_entity_table()
    changes = {"seed": 1, "learning_rate": 0.05, "relation_learning_rate": 0.02, "network_learning_rate": 0.001}
    with record_compilations() as function_names:
        for field_name, value in changes.items():
            assert not np.array_equal(train_entity_table(**{field_name: value}), default_table), field_name
    assert count_train_step_compilations(function_names) == 0


def test_fine_tuning_shares_one_compilation_with_accumulator_estimation(town_graph):
    model = kg_complete.train(town_graph, "rotate", dim=16, epochs=1)
    with record_compilations() as function_names:
        kg_complete.update(model, [("new person", "knows", "person 1")])
    assert count_train_step_compilations(function_names) <= 1


def test_saved_weights_have_best_validation_mrr(town_graph, model, model_directory):
    loaded = kg_complete.load(model_directory)
    best_mrr = max(evaluation["valid_mrr"] for evaluation in list_evaluations(model.report))
    validation_set = ValidationSet(town_graph)
    assert validation_set.compute_mrr(loaded.bound_scorer) == pytest.approx(best_mrr)
    assert loaded.evaluate() == model.report["test"] == loaded.report["test"]


def test_early_stopping_restores_weights_of_best_evaluation(town_graph, monkeypatch):
    mrr_values = iter([0.2, 0.5, 0.4, 0.3, 0.4, 0.1])
    evaluated_tables = []

    def compute_stub_mrr(self, scorer, query_limit=None):
        evaluated_tables.append(np.array(scorer.weights["tables"]["entity"]))
        return next(mrr_values)

    monkeypatch.setattr(ValidationSet, "compute_mrr", compute_stub_mrr)
    model = kg_complete.train(town_graph, "rotate", dim=16)
    assert model.report["stop_reason"] == "early_stop"
    np.testing.assert_array_equal(model.weights["tables"]["entity"], evaluated_tables[1])


@pytest.mark.parametrize("fallback", [True, False])
def test_fallback_disables_encoder_with_lower_validation_mrr(town_graph, monkeypatch, fallback):
    mrr_values = iter([*[0.9] * MAX_EVALUATION_COUNT, *np.linspace(0.1, 0.5, MAX_EVALUATION_COUNT)])
    monkeypatch.setattr(ValidationSet, "compute_mrr", lambda *arguments: next(mrr_values))
    report = kg_complete.train(town_graph, "cone-rotate", dim=16, fallback=fallback).report
    assert (report["stop_reason"], report["uses_encoder"]) == ("completed", not fallback)


def test_nan_loss_stops_training_with_last_finite_weights(town_graph, monkeypatch):
    run_steps = ConeTrainer.run_steps

    def run_diverging_steps(self, state, start_step, step_count, total_steps):
        if start_step + step_count > total_steps / 3:
            state = state._replace(tables={name: table * np.nan for name, table in state.tables.items()})
        return run_steps(self, state, start_step, step_count, total_steps)

    monkeypatch.setattr(ConeTrainer, "run_steps", run_diverging_steps)
    model = kg_complete.train(town_graph, "cone-rotate", dim=16)
    assert model.report["stop_reason"] == "non_finite_loss"
    assert model.report["test"]["mrr"] > 4 * RANDOM_RANKING_MRR


def test_time_limit_stops_long_run_and_leaves_time_for_test_split(town_graph):
    report = kg_complete.train(town_graph, "rotate", dim=16, epochs=10**9, minutes=0.05).report
    assert report["stop_reason"] == "time_limit"
    assert report["test"]["queries"] == 2 * len(town_graph.test)


def test_expired_time_limit_still_returns_model(town_graph):
    model = kg_complete.train(town_graph, "cone-rotate", dim=16, minutes=1, start_time=time.monotonic() - 61)
    assert model.report["stop_reason"] == "time_limit"
    assert model.predict(head="person 1", relation="knows")["answers"]


def test_entities_absent_from_train_are_ranked_and_counted(town_graph):
    unseen_id = town_graph.test[0, 0]
    train = town_graph.train[(town_graph.train[:, [0, 2]] != unseen_id).all(axis=1)]
    metrics = kg_complete.train(replace(town_graph, train=train), "cone-rotate", dim=16, epochs=2).report["test"]
    assert metrics["queries"] == 2 * len(town_graph.test)
    assert metrics["unseen_entity_triples"] == (town_graph.test[:, [0, 2]] == unseen_id).any(axis=1).sum()


def test_evaluate_excludes_training_triples(town_graph, model):
    metrics = model.evaluate(convert_to_labels(town_graph, [*town_graph.test, *town_graph.test, *town_graph.train[:5]]))
    assert metrics == model.report["test"] | {"learned_triples_left_out": 5}
    with pytest.raises(InputError, match="not trained on"):
        model.evaluate(convert_to_labels(town_graph, town_graph.train))


def test_train_step_memory_is_independent_of_entity_count():
    def measure_temporary_bytes(entity_count):
        triples = np.random.default_rng(0).integers([entity_count, 2, entity_count], size=(500, 3), dtype=np.int32)
        config = build_config("cone-rotate", {"dim": 8, "batch_size": 32, "negatives": 16}, entity_count, 2, 500)
        neighbors = sample_composite_neighbors(triples, np.empty((0, 2), np.int32), entity_count, 4, 0)
        weights = add_encoder_weights(config, init_decoder_weights(config), neighbors, triples)
        sampler = build_sampler(config, triples)
        lowered = run_train_steps.lower(
            strip_dynamic_fields(config),
            ConeTrainer(config, sampler, weights, neighbors).init_state(),
            neighbors,
            sampler.build_dataset(filter_negatives=True),
            sampler.get_batch_indices(range(2)),
            StepRange(0, 2, 2.0),
            LearningRates(0.1, 0.01, 0.01),
            0,
        )
        return lowered.compile().memory_analysis().temp_size_in_bytes

    assert measure_temporary_bytes(200_000) < measure_temporary_bytes(1000) + 100_000


@pytest.mark.parametrize(
    ("model_name", "overrides", "message"),
    [
        ("rotat", {}, "no model 'rotat'"),
        ("rotate", {"dim": 7}, "must be even"),
        ("rotate", {"dimm": 8}, "Did you mean 'dim'"),
        ("rotate", {"encoder": "gcn"}, "--encoder does not apply"),
        ("complex", {"norm": 1}, "--norm does not apply"),
        ("dkrl", {"encoder": "gcn"}, "--encoder does not apply to --model dkrl"),
        ("distmult", {"preset": "wn18rr"}, "has no --preset wn18rr"),
        ("conve", {"filters": 3}, "--filters must be even"),
        ("transe", {"squared": True}, "--squared needs --norm 2"),
        ("rotate", {"epochs": 1, "max_epochs": 2}, "not both"),
        ("rotate", {"epochs": 0}, "--epochs must be at least 1"),
        ("rotate", {"learning_rate": float("nan")}, "--learning_rate must be"),
        ("rotate", {"minutes": -1}, "--minutes must be above 0"),
    ],
)
def test_invalid_setting_is_rejected_by_name(town_graph, model_name, overrides, message):
    with pytest.raises(InputError, match=message):
        kg_complete.train(town_graph, model_name, **overrides)
