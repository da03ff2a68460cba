"""Saving and loading a model directory, and the detection of corruption."""

import errno
import json
import os
import shutil
from dataclasses import replace

import pytest

import kg_complete
from kg_core.errors import InputError
from kg_core.storage.model_directory import FORMAT_VERSION, read_model, write_model
from tests.support.files import read_files
from tests.support.models import assert_same_weights, shift_weights


@pytest.fixture
def directory(model, model_directory, tmp_path):
    """A copy of the saved `model`."""
    return shutil.copytree(model_directory, tmp_path / "copy")


@pytest.fixture
def modified_model(model):
    return shift_weights(model, 1)


def test_copied_directory_gives_the_same_predictions(model, directory):
    query = {"tail": "town 2", "relation": "lives in", "top": 99}
    assert kg_complete.load(directory).predict(**query) == model.predict(**query)


@pytest.mark.parametrize("prefix", ["weights", "triples", "labels", "model"])
@pytest.mark.parametrize("corruption", ["truncate", "delete"])
def test_load_rejects_a_truncated_or_missing_file(directory, prefix, corruption):
    (path,) = directory.glob(f"{prefix}*")
    if corruption == "truncate":
        path.write_bytes(path.read_bytes()[:-9])
    else:
        path.unlink()
    with pytest.raises(InputError, match=r"damaged|not a model directory"):
        kg_complete.load(directory)


def test_load_detects_one_flipped_bit(directory):
    (path,) = directory.glob("weights*")
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="checksum"):
        kg_complete.load(directory)


def test_load_rejects_a_newer_format_version(directory):
    manifest = json.loads((directory / "model.json").read_text())
    assert manifest["version"] == FORMAT_VERSION
    (directory / "model.json").write_text(json.dumps(manifest | {"version": FORMAT_VERSION + 1}))
    with pytest.raises(InputError, match="Upgrade"):
        kg_complete.load(directory)


def test_load_rejects_pickled_arrays(directory):
    stored = replace(read_model(directory), arrays={"payload": {"an": "object"}})
    write_model(directory, stored, "", overwrite=True)
    with pytest.raises(InputError, match="allow_pickle"):
        kg_complete.load(directory)


def test_save_requires_overwrite_and_preserves_other_files(modified_model, directory):
    (directory / "notes.txt").write_text("user content")
    original_files = read_files(directory)
    with pytest.raises(InputError, match="already holds a model"):
        modified_model.save(directory)
    assert read_files(directory) == original_files

    modified_model.save(directory, overwrite=True)
    assert_same_weights(kg_complete.load(directory), modified_model)
    assert (directory / "notes.txt").read_text() == "user content"
    assert len(read_files(directory)) == len(original_files)


@pytest.mark.parametrize("successful_write_count", range(5))
def test_full_disk_preserves_the_previous_model(modified_model, directory, monkeypatch, successful_write_count):
    original_files = read_files(directory)
    remaining_writes = iter(range(successful_write_count))

    def fsync_until_full(descriptor):
        if next(remaining_writes, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync_until_full)
    with pytest.raises(OSError, match="No space"):
        modified_model.save(directory, overwrite=True)
    assert read_files(directory) == original_files


def test_train_saves_the_model_before_evaluating_it(town_graph, tmp_path, monkeypatch):
    def raise_memory_error(*arguments):
        raise MemoryError

    monkeypatch.setattr(kg_complete.Model, "evaluate_split", raise_memory_error)
    with pytest.raises(MemoryError):
        kg_complete.train(town_graph, "rotate", dim=16, out=tmp_path)
    assert kg_complete.load(tmp_path).predict(head="person 1", relation="knows")["answers"]
