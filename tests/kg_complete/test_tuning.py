"""`tune`: its study, pruning and search spaces."""

import json
from dataclasses import replace

import optuna
import pytest

import kg_complete
from kg_complete.registry import FAMILIES
from kg_complete.tuning import study
from kg_complete.tuning.pruning import PruningCallback
from kg_complete.tuning.search_spaces import resolve_search_space
from kg_core.errors import InputError
from tests.support.files import write_rows
from tests.support.graphs import build_town_triples


@pytest.fixture(autouse=True)
def persistent_jax_caches(monkeypatch):
    monkeypatch.setattr("jax.clear_caches", lambda: None)


def build_metrics(stage, step, total_steps, valid_metric):
    return kg_complete.EvaluationMetrics(
        stage, step, total_steps, epoch=0.0, loss=0.0, metric_name="MRR", valid_metric=valid_metric, seconds=0.0
    )


def test_tune_survives_a_failed_trial_resumes_and_writes_a_config_for_train(kgc, tmp_path):
    data_path = write_rows(tmp_path / "triples.tsv", build_town_triples())
    output_directory = tmp_path / "a b?%20c"
    space_path = tmp_path / "space.json"
    space_path.write_text(json.dumps({"learning_rate": [1e30], "dim": [8]}))
    command = ["tune", data_path, "--out", output_directory, "--model", "rotate", "--dim", 16]
    command += ["--space", space_path, "--json"]
    result = json.loads(kgc(*command, "--trials", 2)[1])
    assert [trial["state"] for trial in result["trials"]] == ["complete", "failed"]
    assert "NaN" in result["trials"][1]["cause"]
    assert "--resume" in kgc(*command)[2]
    assert "--dim was 16, and is now 4" in kgc(*command, "--resume", "--dim", 4)[2]
    resumed_result = json.loads(kgc(*command, "--resume", "--trials", 3)[1])
    assert (resumed_result["trials"][:2], len(resumed_result["trials"])) == (result["trials"], 3)

    config_path = output_directory / "best.json"
    assert json.loads(config_path.read_text()) == resumed_result["config"] == {"model": "rotate", "dim": 16}
    assert kgc("train", data_path, "--out", tmp_path / "run", "--config", config_path, "--norefit")[0] == 0
    trained = kg_complete.load(tmp_path / "run")
    assert (trained.name, trained.settings["dim"]) == ("rotate", 16)
    assert trained.report["stages"][0]["valid_mrr"] == resumed_result["valid_mrr"]


def test_tune_finds_the_optimum_prunes_and_passes_no_test_triples(town_graph, tmp_path, monkeypatch):
    def simulate_training(graph, model_name, overrides, minutes, trial):
        assert not len(graph.test)
        valid_mrr = 1 - abs(overrides.get("learning_rate", 0.0) - 0.6)
        callback = PruningCallback(trial)
        for step in range(1, 11):
            callback.on_evaluation(build_metrics("decoder", step, 10, valid_mrr))
        return valid_mrr

    monkeypatch.setattr(study, "_train_and_validate", simulate_training)
    options = {"out": tmp_path, "space": {"learning_rate": {"low": 0.0, "high": 1.0}}, "resume": True}
    for trial_count in (4, 25):
        result = kg_complete.tune(town_graph, "rotate", trials=trial_count, **options)
    assert result.config["learning_rate"] == pytest.approx(0.6, abs=0.1)
    assert {trial["state"] for trial in result.trials} == {"complete", "pruned"}
    assert len({str(trial["settings"]) for trial in result.trials}) == 25


def test_pruning_steps_align_across_trials_with_different_stages_and_lengths():
    optuna_study = optuna.create_study(pruner=optuna.pruners.NopPruner())
    for stages, total_steps in ((["first", "second", "third"], 10), (["first", "third"], 400)):
        callback = PruningCallback(optuna_study.ask())
        for stage in stages:
            callback.on_evaluation(build_metrics(stage, total_steps // 2, total_steps, 0.5))
            callback.on_evaluation(build_metrics(stage, total_steps, total_steps, None))
    assert [list(trial.intermediate_values) for trial in optuna_study.trials] == [[5, 15, 25], [5, 25]]


def test_tune_prunes_a_real_trial_and_stops_at_the_time_limit(town_graph, tmp_path, monkeypatch):
    monkeypatch.setattr("optuna.Trial.should_prune", lambda trial: trial.number == 1)
    options = {"dim": 16, "space": {"seed": [0]}, "out": tmp_path, "resume": True}
    assert kg_complete.tune(town_graph, "rotate", trials=2, **options).trials[1]["state"] == "pruned"
    assert len(kg_complete.tune(town_graph, "rotate", minutes=1, start_time=-1e9, **options).trials) == 2


def test_default_spaces_are_valid_and_the_paper_space_has_the_published_grid():
    assert all(resolve_search_space(model_name, "default", {}) for model_name in FAMILIES)
    grid = resolve_search_space("cone-rotate", "paper", {"margin": 6})
    assert (grid["dim"], grid["neighbors"], grid["layers"]) == ([100, 200, 400, 600], [5, 10, 20], [1, 3, 5])
    assert "margin" not in grid


@pytest.mark.parametrize(
    ("space", "message"),
    [({"dimm": [2]}, "Did you mean 'dim'"), ({"dim": 4}, "needs a list"), ({"dim": {"low": 8, "high": 4}}, "below")],
)
def test_invalid_space_is_rejected_before_any_trial(town_graph, tmp_path, space, message):
    with pytest.raises(InputError, match=message):
        kg_complete.tune(town_graph, "rotate", space=space, out=tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_tune_rejects_a_graph_without_validation_triples(town_graph, tmp_path):
    with pytest.raises(InputError, match="needs validation"):
        kg_complete.tune(replace(town_graph, valid=town_graph.valid[:0]), out=tmp_path)
