"""Labels are escaped, so that terminals and spreadsheets do not interpret them."""

import csv
import json
import logging

import pytest

import kg_complete
from tests.support.files import write_rows

CONTROL_CHARACTERS = "\x1b\x9b\u202e\u2066\u200f\u061c\u2028"
LABEL = f"x{CONTROL_CHARACTERS}y"
FORMULAS = ["=cmd", "+A1", "-2+3", "@A1", '"=1+1"']


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("model")
    kg_complete.train([("a", "r", label) for label in (LABEL, "-5", *FORMULAS)], "rotate", dim=2, epochs=1, out=path)
    return path


@pytest.mark.parametrize("json_flag", ["--json", "--nojson"])
def test_commands_escape_control_characters(kgc, directory, tmp_path, json_flag):
    data = write_rows(tmp_path / "triples.tsv", [(LABEL, "r", "a"), ("a", "r", LABEL)])
    for arguments in (
        ("info", data),
        ("classify", directory, data),
        ("predict", directory, "--head", "a", "--relation", "r", "--include_known"),
        ("predict", directory, "--head", "xy", "--relation", "r"),
    ):
        output = "".join(kgc(*arguments, json_flag)[1:])
        assert "\\u202e" in output
        assert not set(output) & set(CONTROL_CHARACTERS)


def test_json_escapes_decode_to_the_label(kgc, directory):
    stdout = kgc("predict", directory, "--tail", LABEL, "--relation", "r", "--json")[1]
    assert json.loads(stdout)["tail"] == LABEL


def test_python_logs_and_errors_escape_control_characters(directory, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("kg_complete"), "propagate", True)
    model = kg_complete.load(directory)
    with caplog.at_level(logging.INFO, "kg_complete"):
        kg_complete.extend(model, [(f"new {LABEL}", "r", "a")])
    with pytest.raises(kg_complete.InputError) as error:
        model.predict("xy", "r")
    for text in (caplog.text, str(error.value)):
        assert "\\u202e" in text
        assert not set(text) & set(CONTROL_CHARACTERS)


def test_projector_metadata_escapes_formulas(directory, tmp_path):
    kg_complete.load(directory).export(tmp_path / "vectors.tsv")
    with (tmp_path / "vectors.metadata.tsv").open(encoding="utf-8", newline="") as file:
        cells = {cell for row in csv.reader(file, delimiter="\t") for cell in row}
    assert cells == {"label", "name", "a", "-5", LABEL, *(f"'{formula}" for formula in FORMULAS)}
