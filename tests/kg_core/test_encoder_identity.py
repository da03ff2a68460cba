"""The sentence encoder's identity, its caches, and what a model reports when it lacks a component."""

import os
import re
import shutil
import subprocess
import sys
import time

import huggingface_hub.constants
import huggingface_hub.file_download
import numpy as np
import pytest

import kg_complete
from kg_core.errors import InputError
from kg_core.options import DEFAULT_TEXT_ENCODER
from tests.support.files import ROOT, write_rows
from tests.support.graphs import build_product_data, build_town_triples
from tests.support.text_encoders import write_text_encoder

TRIPLES, DESCRIPTIONS = build_product_data()
TEXTS = [*DESCRIPTIONS, *DESCRIPTIONS.values()]
NEW_DESCRIPTION = {"new product": TEXTS[-1]}
NTN_OPTIONS = {"model": "ntn", "dim": 8, "generations": 1, "refit": False}
PLUS_OPTIONS = {"without": "rotate,complex,pointer", "epochs": 1, "refit": False}


@pytest.fixture(scope="module")
def graph():
    return kg_complete.read_graph(TRIPLES, descriptions=DESCRIPTIONS, holdout=0)


@pytest.fixture
def hub_requests(tmp_path, monkeypatch):
    """Mocks the Hub with an empty cache, and returns the list of requested URLs. Each request times out."""
    requests = []

    def raise_timeout(url, **options):
        requests.append(url)
        raise TimeoutError("timed out")

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)  # In case a request bypasses the mock.
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", raise_timeout)
    monkeypatch.setattr(huggingface_hub.file_download, "get_hf_file_metadata", raise_timeout)
    return requests


def cache_hub_encoder(directory, name, revision, seed=0):
    repository = directory / "hub" / f"models--{name.replace('/', '--')}"
    write_text_encoder(repository / "snapshots" / revision, TEXTS, seed=seed)
    (repository / "refs").mkdir(exist_ok=True)
    (repository / "refs" / "main").write_text(revision)


def train_entity_embeddings(graph, encoder):
    return kg_complete.train(graph, text_encoder=encoder, **NTN_OPTIONS).embeddings()


@pytest.mark.parametrize("options", [NTN_OPTIONS, PLUS_OPTIONS], ids=["ntn", "cone-plus"])
def test_local_encoder_is_found_from_any_directory_and_verified(graph, tmp_path, monkeypatch, options):
    write_text_encoder(tmp_path / "encoder", TEXTS, external_data=True)
    monkeypatch.chdir(tmp_path)
    kg_complete.train(graph, text_encoder="encoder", out="model", **options)
    monkeypatch.chdir(tmp_path / "model")
    model = kg_complete.load(".")
    expected = kg_complete.extend(model, descriptions=NEW_DESCRIPTION).embeddings()

    moved_directory = str(shutil.move(tmp_path / "encoder", tmp_path / "moved"))
    with pytest.raises(InputError, match=r"does not exist\. Give --text_encoder"):
        kg_complete.extend(model, descriptions=NEW_DESCRIPTION)
    relocated_model = kg_complete.extend(model, descriptions=NEW_DESCRIPTION, text_encoder=moved_directory)
    np.testing.assert_array_equal(relocated_model.embeddings(), expected)

    write_text_encoder(tmp_path / "encoder", TEXTS, seed=1, external_data=True)
    for function in (kg_complete.extend, kg_complete.update):
        with pytest.raises(InputError, match=r"has the digest \w+, but the model was trained with"):
            function(model, descriptions=NEW_DESCRIPTION)


def test_vector_cache_keys_on_external_weights(graph, tmp_path):
    encoders = [write_text_encoder(tmp_path / str(seed), TEXTS, seed=seed, external_data=True) for seed in (2, 3)]
    assert len({(tmp_path / str(seed) / "onnx/model.onnx").read_bytes() for seed in (2, 3)}) == 1
    assert not np.allclose(*(train_entity_embeddings(graph, encoder) for encoder in encoders))


@pytest.mark.parametrize("corrupt", [lambda data: data[:-200], lambda data: data[:-900] + bytes(300) + data[-600:]])
def test_corrupt_vector_cache_is_recomputed(graph, tmp_path, monkeypatch, corrupt):
    monkeypatch.setattr("kg_core.text.encoder.user_cache_path", lambda name: tmp_path)
    encoder = write_text_encoder(tmp_path / "encoder", TEXTS)
    expected = train_entity_embeddings(graph, encoder)
    (path,) = (tmp_path / "text").iterdir()
    content = path.read_bytes()
    path.write_bytes(corrupt(content))
    np.testing.assert_array_equal(train_entity_embeddings(graph, encoder), expected)
    assert path.stat().st_size == len(content)


def test_cached_hub_encoder_makes_no_request_and_keeps_its_revision(graph, hub_requests, tmp_path):
    first_revision = "a" * 40
    second_revision = "b" * 40
    cache_hub_encoder(tmp_path, "some/encoder", first_revision)
    model = kg_complete.train(graph, text_encoder="some/encoder", **NTN_OPTIONS)
    expected = kg_complete.extend(model, descriptions=NEW_DESCRIPTION).embeddings()
    cache_hub_encoder(tmp_path, "some/encoder", second_revision, seed=1)
    np.testing.assert_array_equal(kg_complete.extend(model, descriptions=NEW_DESCRIPTION).embeddings(), expected)
    assert hub_requests == []


def test_stalled_hub_gets_one_request_for_the_pinned_revision(graph, hub_requests, tmp_path):
    cache_hub_encoder(tmp_path, DEFAULT_TEXT_ENCODER, "f" * 40)
    with pytest.raises(InputError, match=r"Cannot fetch.*timed out"):
        kg_complete.train(graph, **NTN_OPTIONS)
    (url,) = hub_requests
    assert "/resolve/751bff37182d3f1213fa05d7196b954e230abad9/" in url


def test_onnx_runtime_is_imported_only_to_encode_and_without_telemetry(tmp_path):
    script = """
import os, sys
import kg_complete
sys.addaudithook(
    lambda event, arguments: event == "import"
    and arguments[0] == "onnxruntime"
    and print(phase, os.environ.get("ORT_DISABLE_TELEMETRY"))
)
phase = "without text"
triples = [(a, "r", b) for a, b in zip("abcdefghijklm", "bcdefghijklma")]
kg_complete.train(triples, "ntn", dim=2, generations=1, entities="free", out=sys.argv[1])
kg_complete.load(sys.argv[1]).predict("a", "r")
phase = "with text"
kg_complete.train(triples, "ntn", dim=2, generations=1, text_encoder=sys.argv[2])
"""
    encoder = write_text_encoder(tmp_path / "encoder", "abcdefghijklm")
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}
    environment.pop("ORT_DISABLE_TELEMETRY", None)
    command = [sys.executable, "-c", script, tmp_path / "model", encoder]
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=True)
    assert result.stdout == "with text 1\n"


def test_summary_and_report_name_the_missing_encoder_through_updates(kgc, hub_requests, tmp_path):
    data = write_rows(tmp_path / "triples.tsv", TRIPLES)
    flags = "--without", "complex,reader,pointer", "--dim", 4, "--epochs", 1
    training_summary = kgc("train", data, "--out", tmp_path / "model", *flags)[1]
    new_triples = write_rows(tmp_path / "new.tsv", [("new product", *TRIPLES[0][1:])])
    update_summary = kgc("update", tmp_path / "model", new_triples, "--out", tmp_path / "updated")[1]
    html_reports = [(tmp_path / name / "report.html").read_text("utf-8") for name in ("model", "updated")]
    for output in (training_summary, update_summary, *html_reports):
        assert "has no sentence encoder" in output
        assert "--text_encoder" in output


@pytest.mark.parametrize(
    ("name", "message"), [("cone-plus", "complex, reader, pointer"), ("cone-rotate", "its encoder")]
)
def test_report_names_the_components_excluded_by_the_time_limit(tmp_path, name, message):
    start_time = time.monotonic() - 61
    kg_complete.train(build_town_triples(), name, dim=16, minutes=1, start_time=start_time, out=tmp_path, refit=False)
    report_html = (tmp_path / "report.html").read_text("utf-8")
    assert message in report_html
    assert "a higher --minutes" in report_html


def test_explain_states_that_the_model_has_no_paths(kgc, tmp_path):
    kg_complete.train(
        build_town_triples(), dim=16, epochs=1, without="complex,reader,pointer", refit=False, out=tmp_path
    )
    output = "".join(kgc("predict", tmp_path, "--head", "person 1", "--relation", "knows", "--explain")[1:])
    for message in (output, (tmp_path / "report.html").read_text("utf-8")):
        assert "model has no paths" in message
        assert not re.search("No path supports", message)
