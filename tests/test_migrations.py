"""Model directories that released versions saved. released_models/generate.py records a release."""

import json
import shutil
from pathlib import Path

import pytest

import kg_complete
from kg_core.errors import InputError
from kg_core.storage.model_directory import FORMAT_VERSION
from tests.support.files import read_files
from tests.support.graphs import convert_to_labels
from tests.support.models import assert_same_weights
from tests.support.text_encoders import write_text_encoder

RELEASES = Path(__file__).parent / "released_models"
DIRECTORIES = sorted(path.parent for path in RELEASES.glob("*/*/model.json"))

each_released_model = pytest.mark.parametrize("directory", DIRECTORIES, ids=lambda path: "/".join(path.parts[-2:]))


def assert_nested_close(actual, expected):
    if isinstance(expected, dict):
        for key in expected:
            assert_nested_close(actual[key], expected[key])
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_nested_close(actual_item, expected_item)
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, abs=1e-5, rel=1e-6)  # float32 resolves 4e-6 at a score of 50.
    else:
        assert actual == expected


def drop_probability(result):
    """The probability of a suggestion had another definition in format 2."""
    return {key: value for key, value in result.items() if key != "probability"}


def test_every_family_is_recorded():
    assert {path.name for path in DIRECTORIES} == {"conve", "cone-rotate", "jointly-att-lstm", "cone-plus", "ntn"}


@each_released_model
def test_released_model_reproduces_recorded_outputs(directory):
    expected = json.loads(directory.with_suffix(".json").read_text())
    files = read_files(directory)
    model = kg_complete.load(directory)
    for query, prediction in zip(expected["queries"], expected["predictions"], strict=True):
        candidates = [answer["entity"] for answer in prediction["answers"]]
        answers = model.predict(*query, candidates=candidates, explain=model.name == "cone-plus")["answers"]
        answers.sort(key=lambda answer: candidates.index(answer["entity"]))
        assert_nested_close(answers, [drop_probability(answer) for answer in prediction["answers"]])
    triples = [(row["head"], row["relation"], row["tail"]) for row in expected["classified"]]
    assert_nested_close(model.classify(triples).rows, expected["classified"])
    triples = [(row["head"], row["relation"], row["tail"]) for row in expected["missing"]]
    assert_nested_close(model.classify(triples).rows, list(map(drop_probability, expected["missing"])))
    assert_nested_close(model.evaluate()["mrr"], expected["test_mrr"])
    assert read_files(directory) == files


@each_released_model
def test_released_model_gives_a_second_category_a_low_probability(directory):
    model = kg_complete.load(directory)
    triples = convert_to_labels(model.graph, model.graph.all_triples)
    queries = [(head, relation, "") for head, relation, _ in triples if relation == "is a"]
    assert all(0 < reply["answers"][0]["probability"] < 0.1 for reply in model.predict_many(queries))


def test_released_model_with_a_validation_split_is_calibrated_on_it(kgc, tmp_path):
    directory = RELEASES / "026a27d" / "cone-rotate"
    _, stdout, stderr = kgc("predict", directory, "--missing", "--json")
    assert "run kgc update" in stderr
    assert kgc("update", directory, "--out", tmp_path)[0] == 0
    assert kg_complete.load(tmp_path).calibration.suggestion.example_count > 0
    _, updated_stdout, stderr = kgc("predict", tmp_path, "--missing", "--json")
    assert (updated_stdout, "run kgc update" in stderr) == (stdout, False)


@each_released_model
def test_released_model_updates_in_place(directory, tmp_path, monkeypatch):
    monkeypatch.chdir(directory.parent)  # The release stored the text encoder's relative path.
    model_directory = shutil.copytree(directory, tmp_path / "model")
    graph = kg_complete.load(model_directory).graph
    product, category = next(
        (label, text.split()[-1])
        for label, text in zip(graph.entities.labels, graph.entities.descriptions, strict=True)
        if text
    )
    triples = [("novelty", "is a", category), ("novelty", "goes with", product), (product, "goes with", "novelty")]
    descriptions = {"novelty": f"A fine {category}"}
    report = kg_complete.update(
        model_directory, triples, descriptions=descriptions, out=model_directory, overwrite=True
    ).report
    updated = kg_complete.load(model_directory)
    assert report["stop_reason"] == "completed"
    assert updated.graph.entities.labels == [*graph.entities.labels, "novelty"]
    answers = updated.predict("novelty", "is a", top=8, include_known=True)["answers"]
    assert category in [answer["entity"] for answer in answers]
    assert all(0 < answer["probability"] < 1 for answer in updated.predict("novelty", "sold in")["answers"])


@each_released_model
def test_migrated_model_is_saved_in_the_current_format(directory, tmp_path):
    model = kg_complete.load(directory)
    model.save(tmp_path)
    reloaded = kg_complete.load(tmp_path)
    assert json.loads((tmp_path / "model.json").read_text())["version"] == FORMAT_VERSION
    assert_same_weights(reloaded, model)
    assert (reloaded.scorer, reloaded.report) == (model.scorer, model.report)
    assert all("mean_probability" in row for row in reloaded.report["reliability"])


def test_format_1_model_loads_with_defaults_for_absent_settings(tmp_path):
    directory = shutil.copytree(RELEASES / "026a27d" / "cone-rotate", tmp_path / "model")
    expected = kg_complete.load(directory)
    manifest = json.loads((directory / "model.json").read_text())
    del manifest["calibration"]["missing"]
    for name in ("filters", "centred", "interleaved", "gate_shift", "neighbor_source", "vector_gate", "fallback"):
        del manifest["settings"][name]
    report = {key: manifest["report"][key] for key in ("model", "seconds", "stop_reason", "stages", "valid", "test")}
    (directory / "model.json").write_text(json.dumps(manifest | {"version": 1, "report": report}))
    (directory / "report.html").unlink()
    kg_complete.load(directory).save(tmp_path / "saved")
    model = kg_complete.load(tmp_path / "saved")
    query = expected.graph.entities.labels[0], "is a"
    assert model.settings == expected.settings
    assert model.predict(*query) == expected.predict(*query)


def test_released_model_without_digest_rejects_another_encoder(tmp_path, monkeypatch):
    model = kg_complete.load(RELEASES / "026a27d" / "cone-plus")
    monkeypatch.chdir(tmp_path)
    write_text_encoder(tmp_path / "encoder", [*model.graph.entities.labels, "A fine"], seed=1)
    with pytest.raises(InputError, match="does not reproduce the model's vectors"):
        kg_complete.extend(model, descriptions={"novelty": "A fine thing"})


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [
        ("settings", "dim", 4),
        ("settings", "decoder", "unknown"),
        ("calibration", "triples", [[1.0, 0.0]]),
        ("calibration", "answers", [1.0]),
        ("report", "test", {"mrr": 1}),
        ("report", "stages", 3),
    ],
)
@pytest.mark.parametrize("is_released", [True, False])
def test_edited_manifest_is_reported_as_corruption(kgc, tmp_path, section, key, value, is_released):
    directory = tmp_path / "model"
    if is_released:
        shutil.copytree(RELEASES / "026a27d" / "conve", directory)
    else:
        kg_complete.load(RELEASES / "026a27d" / "conve").save(directory)
    manifest = json.loads((directory / "model.json").read_text())
    manifest[section][key] = value
    (directory / "model.json").write_text(json.dumps(manifest))
    status, _, stderr = kgc("predict", directory, "--missing")
    assert status == 2
    assert "is damaged" in stderr
