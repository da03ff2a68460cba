"""Checkpoints, --resume, SIGINT and a full disk."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest

import kg_complete
from cone_jax import family as cone_family
from kg_complete.pipeline.request import build_run_request, diff_requests
from kg_core.errors import InputError
from kg_core.storage.checkpoints import CheckpointStore, read_run_metadata
from kg_core.storage.model_directory import CHECKPOINT_DIRECTORY
from kg_core.training.stage import StagePlan
from tests.released_models.generate import SETTINGS_BY_MODEL, build_data
from tests.support.faults import SimulatedKill, inject_at_rename, send_sigint, simulate_kill, train_until_killed
from tests.support.files import ROOT, read_files, write_rows
from tests.support.graphs import build_town_triples, split_each_triple_alone
from tests.support.models import assert_same_weights, train_plus

NTN_OPTIONS = {"model": "ntn", "dim": 8, "entities": "free", "generations": 6}


def assert_same_model(actual, expected):
    assert_same_weights(actual, expected)
    assert actual.calibration.to_json() == expected.calibration.to_json()
    assert actual.report["test"] == expected.report["test"]


@pytest.mark.slow
def test_run_killed_at_twenty_renames_resumes_to_the_same_model(tmp_path):
    options = {"data": build_town_triples(), "model": "cone-rotate", "dim": 16}
    with inject_at_rename(0, simulate_kill) as rename_counter:
        expected = kg_complete.train(**options, out=tmp_path / "uninterrupted")
    rename_count = next(rename_counter) - 1
    # The first renames create the checkpoint directory, and the last ones save the model.
    rename_numbers = [1, 2, 3, *range(rename_count - 14, rename_count + 1, 2)]
    rename_numbers += np.random.default_rng(0).choice(range(4, rename_count - 14), 9, replace=False).tolist()
    for rename_number in rename_numbers:
        output_directory = tmp_path / str(rename_number)
        train_until_killed(rename_number, **options, out=output_directory)
        kg_complete.train(**options, out=output_directory, resume=True)
        assert_same_model(kg_complete.load(output_directory), expected)
        assert not (output_directory / CHECKPOINT_DIRECTORY).exists()


@pytest.mark.parametrize("search", ["lbfgs", "sa", "ga", "pso", "adam"])
def test_ntn_search_resumes_to_the_same_model(town_graph, tmp_path, search):
    train_until_killed(7, town_graph, **NTN_OPTIONS, search=search, out=tmp_path)
    resumed = kg_complete.train(town_graph, **NTN_OPTIONS, search=search, out=tmp_path, resume=True)
    expected = kg_complete.train(town_graph, **NTN_OPTIONS, search=search)
    assert_same_model(resumed, expected)
    assert resumed.report["history"][-1]["evaluations"] == expected.report["history"][-1]["evaluations"]


@pytest.mark.slow
def test_cone_plus_resumes_in_each_component_and_after_sigint(plus_model, product_graph, tmp_path, monkeypatch):
    fault_by_stage = {"complex": simulate_kill, "reader": send_sigint, "pointer": simulate_kill}

    class FaultCallback(kg_complete.Callback):
        def on_steps_end(self, event):
            if event.step > 40 and event.stage in fault_by_stage:
                fault_by_stage.pop(event.stage)()

    monkeypatch.setattr("kg_core.training.callbacks.CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    for expected_error in (SimulatedKill, kg_complete.Interrupted, SimulatedKill):
        with pytest.raises(expected_error):
            train_plus(product_graph, out=tmp_path, resume=True, callbacks=[FaultCallback()])
    assert kg_complete.load(tmp_path).report["parts"] == ["rotate", "complex", "reader"]
    assert_same_model(train_plus(product_graph, out=tmp_path, resume=True), plus_model)


def test_killed_process_resumes_to_the_same_model(kgc, tmp_path):
    data_path = write_rows(tmp_path / "triples.tsv", build_town_triples())
    output_directory = tmp_path / "run"
    flags = [str(data_path), "--model", "rotate", "--dim", "16", "--epochs", "3000", "--norefit", "--json", "--out"]
    script = (
        "from kg_core.training import callbacks; callbacks.CHECKPOINT_INTERVAL_SECONDS = 0; "
        "from launch.kgc import main; main()"
    )
    with subprocess.Popen([sys.executable, "-c", script, "train", *flags, output_directory], cwd=ROOT) as process:
        while not (output_directory / CHECKPOINT_DIRECTORY / "decoder.npz").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert "--resume" in kgc("train", *flags, output_directory)[2]
    assert "--resume" in kgc("evaluate", output_directory)[2]
    assert "resumed at step" in kgc("train", *flags, output_directory, "--resume")[2]
    kgc("train", *flags, tmp_path / "uninterrupted")
    assert_same_model(kg_complete.load(output_directory), kg_complete.load(tmp_path / "uninterrupted"))


def test_resume_keeps_the_plan_that_was_fitted_to_the_time_limit(town_graph, tmp_path, monkeypatch):
    options = {"model": "rotate", "dim": 16, "max_epochs": 10**6, "out": tmp_path}
    train_until_killed(5, town_graph, **options, minutes=0.2)
    checkpoint = CheckpointStore(tmp_path, resumed_run=read_run_metadata(tmp_path)).read_checkpoint("decoder")
    expected_step_count = StagePlan(*checkpoint.metadata["plan"]).step_count
    monkeypatch.setattr("kg_core.training.stage.MAX_EVALUATION_COUNT", 1000)  # Early stopping then ends the run soon.
    (stage,) = kg_complete.train(town_graph, **options, resume=True).report["stages"]
    assert stage["planned_steps"] == expected_step_count < 10**6


@pytest.mark.parametrize("is_finished", [False, True])
def test_resume_rejects_and_names_a_changed_setting_or_changed_data(
    town_graph, model, model_directory, tmp_path, is_finished
):
    options = {"data": town_graph, "model": "cone-rotate", "dim": 16}
    output_directory = model_directory if is_finished else tmp_path
    if not is_finished:
        train_until_killed(5, **options, out=output_directory)
    renamed_entities = replace(town_graph.entities, names=town_graph.entities.names[::-1])
    for changes, message in (
        ({"dim": 8}, "--dim was 16, and is now 8"),
        ({"seed": 1}, "--seed was its default, and is now 1"),
        ({"model": "rotate"}, "--model was cone-rotate"),
        ({"refit": False}, "--refit was its default, and is now False"),
        ({"data": replace(town_graph, train=town_graph.train[1:])}, "changed in its training triples"),
        ({"data": replace(town_graph, entities=renamed_entities)}, "changed in its names"),
    ):
        with pytest.raises(InputError, match=message):
            kg_complete.train(**options | changes, out=output_directory, resume=True)
    assert_same_model(kg_complete.train(**options, seed=0, out=output_directory, resume=True), model)


def test_resume_rejects_a_changed_resolved_config(town_graph, tmp_path, monkeypatch):
    train_until_killed(5, town_graph, "rotate", dim=16, out=tmp_path)
    resolve_config = cone_family.resolve_config
    monkeypatch.setattr(
        cone_family, "resolve_config", lambda *arguments: replace(resolve_config(*arguments), learning_rate=0.5)
    )
    with pytest.raises(InputError, match="the resolved config has changed"):
        kg_complete.train(town_graph, "rotate", dim=16, out=tmp_path, resume=True)


def test_default_valued_setting_is_a_change_only_if_it_overrides_the_preset(town_graph):
    def diff_from_preset(**overrides):
        previous = build_run_request(town_graph, "ntn", {"preset": "paper"})
        current = build_run_request(town_graph, "ntn", {"preset": "paper", **overrides})
        return diff_requests(previous, current, town_graph)

    assert diff_from_preset(seed=0) == []
    assert diff_from_preset(precondition=True) == ["--precondition was its default, and is now True"]


@pytest.mark.parametrize("model_name", SETTINGS_BY_MODEL)
def test_resume_recognizes_the_finished_run_of_an_earlier_release(tmp_path, model_name):
    released_directory = ROOT / "tests" / "released_models" / "026a27d" / model_name
    directory = shutil.copytree(released_directory, tmp_path / "run")
    triples, descriptions = build_data()
    with split_each_triple_alone():
        graph = kg_complete.read_graph(triples, descriptions=descriptions, holdout=0.2)
    resumed = kg_complete.train(graph, model_name, **SETTINGS_BY_MODEL[model_name], seed=0, out=directory, resume=True)
    assert resumed.report == kg_complete.load(released_directory).report


def test_resume_rejects_foreign_files_and_a_corrupt_checkpoint(town_graph, tmp_path):
    write_rows(tmp_path / "user.tsv", [("a", "r", "b")])
    with pytest.raises(InputError, match="holds other files"):
        kg_complete.train(town_graph, "rotate", dim=16, out=tmp_path, resume=True)
    train_until_killed(5, town_graph, "rotate", dim=16, out=tmp_path / "run")
    (tmp_path / "run" / CHECKPOINT_DIRECTORY / "decoder.npz").write_bytes(b"PK\x03\x04")
    with pytest.raises(InputError, match=r"checkpoint in .* is damaged"):
        kg_complete.train(town_graph, "rotate", dim=16, out=tmp_path / "run", resume=True)


@pytest.mark.parametrize("flags", ["--model cone-rotate --dim 16", "--model ntn --dim 8 --entities free"])
@split_each_triple_alone()
def test_sigint_saves_the_best_model_so_far_and_resume_finishes_the_run(kgc, tmp_path, flags):
    data_path = write_rows(tmp_path / "triples.tsv", build_town_triples())
    command = ["train", data_path, *flags.split(), "--norefit", "--json", "--out"]
    with inject_at_rename(20, send_sigint):
        status, stdout, stderr = kgc(*command, tmp_path / "run")
    assert (status, json.loads(stdout)["stop_reason"]) == (130, "interrupted")
    assert "--resume" in stderr
    assert kg_complete.load(tmp_path / "run").evaluate()["mrr"] > 0.3
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert kgc(*command, tmp_path / "run", "--resume")[0] == kgc(*command, tmp_path / "uninterrupted")[0] == 0
    assert_same_model(kg_complete.load(tmp_path / "run"), kg_complete.load(tmp_path / "uninterrupted"))


def test_previous_model_survives_sigint_and_a_full_disk(town_graph, model, tmp_path):
    def raise_disk_full():
        raise OSError(errno.ENOSPC, "No space left on device")

    model.save(tmp_path)
    expected_files = read_files(tmp_path)
    for fault, expected_error in ((send_sigint, kg_complete.Interrupted), (raise_disk_full, OSError)):
        with inject_at_rename(6, fault), pytest.raises(expected_error):
            kg_complete.train(town_graph, "rotate", dim=16, out=tmp_path, overwrite=True)
        assert {name: (tmp_path / name).read_bytes() for name in expected_files} == expected_files
    assert kg_complete.train(town_graph, "rotate", dim=16, out=tmp_path, resume=True).name == "rotate"
