"""Simultaneous, failed and killed writes to a model directory or an output file."""

import errno
import json
import os
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import kg_complete
from kg_core.errors import InputError
from tests.support.files import ROOT, read_files, write_rows
from tests.support.graphs import build_town_triples
from tests.support.models import assert_same_weights, shift_weights

KILL_AT_RENAME = """
import itertools, os, pathlib, sys
from launch.kgc import main
rename = pathlib.Path.replace
counter = itertools.count()
kill_index = int(sys.argv.pop(1))
pathlib.Path.replace = lambda *paths: os._exit(9) if next(counter) == kill_index else rename(*paths)
main()
"""


@pytest.fixture(scope="module")
def decoder_model():
    return kg_complete.train(build_town_triples(), "distmult", dim=8, epochs=5, refit=False)


@pytest.fixture
def directory(decoder_model, tmp_path):
    decoder_model.save(tmp_path / "model")
    return tmp_path / "model"


def run_until_killed(rename_index, *arguments):
    command = [sys.executable, "-c", KILL_AT_RENAME, *map(str, (rename_index, *arguments))]
    assert subprocess.run(command, cwd=ROOT, capture_output=True).returncode == 9


def test_simultaneous_in_place_updates_are_all_applied(directory, tmp_path):
    processes = []
    for label in ("new a", "new b"):
        data = write_rows(tmp_path / f"{label}.tsv", [(label, "knows", "person 1")])
        command = [sys.executable, "-m", "launch.update", directory, data, "--out", directory, "--overwrite"]
        processes.append(subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL))
    assert [process.wait() for process in processes] == [0, 0]
    assert {"new a", "new b"} <= set(kg_complete.load(directory).graph.entities.labels)
    assert len(read_files(directory)) == 5


def test_train_with_overwrite_locks_out_an_update(directory, monkeypatch):
    evaluate_split = kg_complete.Model.evaluate_split
    errors = []

    def update_during_training(*arguments):
        monkeypatch.undo()
        with ThreadPoolExecutor() as executor:
            options = {"out": directory, "overwrite": True, "minutes": 0.01}
            errors.append(executor.submit(kg_complete.update, directory, [("a", "knows", "b")], **options).exception())
        return evaluate_split(*arguments)

    monkeypatch.setattr(kg_complete.Model, "evaluate_split", update_during_training)
    kg_complete.train(build_town_triples(), "distmult", dim=8, epochs=5, refit=False, out=directory, overwrite=True)
    assert "another command was writing" in str(errors[0])


def test_load_during_writes_returns_a_complete_model(decoder_model, directory):
    models = [decoder_model, shift_weights(decoder_model, 1)]
    stop_event = threading.Event()

    def save_repeatedly():
        while not stop_event.is_set():
            for model in models:
                model.save(directory, overwrite=True)

    with ThreadPoolExecutor() as executor:
        writer = executor.submit(save_repeatedly)
        try:
            tables = [kg_complete.load(directory).weights["tables"]["entity"] for _ in range(200)]
        finally:
            stop_event.set()
        writer.result()
    assert {np.asarray(table).tobytes() for table in tables} == {
        np.asarray(model.weights["tables"]["entity"]).tobytes() for model in models
    }


def test_load_retries_if_the_model_is_replaced_after_the_manifest_is_read(decoder_model, directory, monkeypatch):
    read_bytes = Path.read_bytes

    def read_then_replace(path):
        content = read_bytes(path)
        monkeypatch.undo()
        shift_weights(decoder_model, 1).save(directory, overwrite=True)
        return content

    monkeypatch.setattr(Path, "read_bytes", read_then_replace)
    assert_same_weights(kg_complete.load(directory), shift_weights(decoder_model, 1))


@pytest.mark.parametrize("prefix", ["weights", "labels", "report.html", "model.json"])
def test_failed_rename_keeps_the_previous_directory(decoder_model, directory, monkeypatch, prefix):
    original_files = read_files(directory)
    rename = Path.replace

    def fail_for_prefix(path, target):
        if target.name.startswith(prefix):
            raise OSError(errno.EIO, "Input/output error")
        return rename(path, target)

    monkeypatch.setattr(Path, "replace", fail_for_prefix)
    with pytest.raises(OSError, match="Input/output"):
        replace(shift_weights(decoder_model, 1), report={}).save(directory, overwrite=True)
    assert read_files(directory) == original_files


def test_diverged_training_keeps_the_previous_model(kgc, directory, tmp_path):
    original_files = read_files(directory)
    data = write_rows(tmp_path / "triples.tsv", build_town_triples())
    flags = "--model", "rotate", "--dim", 4, "--learning_rate", 1e30
    status, stdout, _ = kgc("train", data, "--out", directory, "--overwrite", *flags)
    assert (status, read_files(directory)) == (1, original_files)
    assert "nothing was saved" in stdout


def test_diverged_update_keeps_the_previous_model(decoder_model, directory):
    original_files = read_files(directory)
    unstable_model = replace(decoder_model, settings=decoder_model.settings | {"learning_rate": 1e30})
    updated_model = kg_complete.update(unstable_model, [("new", "knows", "person 1")], out=directory, overwrite=True)
    assert (updated_model.report["stop_reason"], read_files(directory)) == ("non_finite_loss", original_files)


@pytest.mark.parametrize("content", [json.dumps({"format": "layers-model"}), "[1]", "{}", "not JSON"])
def test_foreign_manifest_is_never_replaced(decoder_model, tmp_path, content):
    (tmp_path / "model.json").write_text(content)
    with pytest.raises(InputError, match="is not a kg-complete model"):
        decoder_model.save(tmp_path, overwrite=True)
    assert read_files(tmp_path) == {"model.json": content.encode()}


def test_truncated_manifest_can_be_overwritten(decoder_model, directory):
    (directory / "model.json").write_text("")
    decoder_model.save(directory, overwrite=True)
    assert_same_weights(kg_complete.load(directory), decoder_model)


@pytest.mark.skipif(os.name != "posix", reason="Requires POSIX file modes.")
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_overwrite_keeps_file_modes(decoder_model, directory, mode):
    def write_all_outputs(model):
        model.save(directory, overwrite=True)
        model.export(directory / "vectors.tsv", overwrite=True)
        model.write_predictions(model.predict("person 1", "knows"), directory / "answers.csv", overwrite=True)

    write_all_outputs(decoder_model)
    for path in directory.iterdir():
        path.chmod(mode)
    write_all_outputs(shift_weights(decoder_model, 1))
    assert [stat.S_IMODE(path.stat().st_mode) for path in directory.iterdir()] == [mode] * 8


def test_rerun_removes_the_files_of_a_killed_export(kgc, directory, tmp_path):
    (output_directory := tmp_path / "output").mkdir()
    (output_directory / ".partial-notes").write_text("user content")
    arguments = "export", directory, "--out", output_directory / "vectors.npz"
    run_until_killed(0, *arguments)
    assert len(read_files(output_directory)) > 1
    assert kgc(*arguments)[0] == 0
    assert read_files(output_directory).keys() == {".partial-notes", "vectors.npz"}


@pytest.mark.parametrize(("rename_index", "is_in_place"), [(2, False), (4, False), (2, True)])
def test_rerun_removes_the_files_of_a_killed_update(kgc, directory, tmp_path, rename_index, is_in_place):
    output_directory = directory if is_in_place else tmp_path / "updated"
    names = write_rows(tmp_path / "names.tsv", [("new", "New")])
    arguments = ["update", directory, "--names", names, "--out", output_directory, f"--overwrite={is_in_place}"]
    run_until_killed(rename_index, *arguments)
    assert kgc(*arguments)[0] == 0
    assert "new" in kg_complete.load(output_directory).graph.entities.labels
    assert len(read_files(output_directory)) == 5


def test_cleanup_keeps_the_temporary_file_of_a_live_writer(decoder_model, tmp_path):
    def export_while_writing():
        decoder_model.export(tmp_path / "vectors.npz")
        yield decoder_model.predict("person 1", "knows")

    decoder_model.write_predictions(export_while_writing(), tmp_path / "answers.jsonl")
    assert read_files(tmp_path).keys() == {"answers.jsonl", "vectors.npz"}
