import csv
import json
from dataclasses import replace
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyoxigraph
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import kg_complete
from kg_core.errors import InputError
from kg_core.options import DEFAULT_BASE_IRI
from tests.support.graphs import EDGE_CASE_LABELS, convert_to_labels

LABELS = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), min_size=1, max_size=8)
FORMULA_LABELS = ["=1+1", "'=1+1", "@A1", "+A1", "-2+3", "-5"]
SYNTAX_LABELS = ["\t=1", "<script>", "_:b1", "http://e.org/a#b", "a\r\nb", " a"]


@pytest.fixture(scope="module")
def cycle_model():
    """A model of 12 entities and one relation."""
    return kg_complete.train([(index, "r", (index + 1) % 12) for index in range(12)], "rotate", dim=2, epochs=1)


def read_csv_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_export_writes_labels_and_embeddings_in_each_format(kgc, model, model_directory, tmp_path):
    for suffix in ("parquet", "npz", "tsv"):
        assert kgc("export", model_directory, "--out", tmp_path / f"e.{suffix}")[0] == 0
    table = pq.read_table(tmp_path / "e.parquet").to_pydict()
    arrays = np.load(tmp_path / "e.npz")
    header, *metadata = (line.split("\t") for line in (tmp_path / "e.metadata.tsv").read_text().splitlines())
    assert header == ["label", "name"]
    assert table["label"] == arrays["labels"].tolist() == [row[0] for row in metadata] == model.graph.entities.labels
    for vectors in (table["vector"], arrays["vectors"], np.loadtxt(tmp_path / "e.tsv", np.float32)):
        np.testing.assert_array_equal(vectors, model.weights["tables"]["entity"])

    kgc("export", model_directory, "--relations", "--out", tmp_path / "r.npz")
    expected_vectors = model.weights["dense_params"]["decoder"]["relations"]
    np.testing.assert_array_equal(np.load(tmp_path / "r.npz")["vectors"], expected_vectors)


@pytest.mark.parametrize(
    ("command", "flags", "output_name", "existing_name"),
    [("export", [], "e.tsv", "e.metadata.tsv"), ("predict", ["--missing"], "p.csv", "p.csv")],
)
def test_output_file_requires_overwrite_flag_and_supported_suffix(
    kgc, model, model_directory, tmp_path, command, flags, output_name, existing_name
):
    existing_path = tmp_path / existing_name
    existing_path.write_text("original")
    arguments = command, model_directory, *flags, "--out"
    assert "already exists" in kgc(*arguments, tmp_path / output_name)[2]
    assert existing_path.read_text() == "original"
    assert kgc(*arguments, tmp_path / output_name, "--overwrite")[0] == 0
    assert existing_path.read_text() != "original"
    assert "must end in" in kgc(*arguments, tmp_path / "a.doc")[2]


def test_prediction_files_match_json_output(kgc, model, model_directory, tmp_path):
    arguments = "predict", model_directory, "--tail", "town 1", "--relation", "lives in", "--top", 3
    for suffix in ("csv", "jsonl", "nt"):
        assert kgc(*arguments, "--out", tmp_path / f"p.{suffix}", "--base_iri", "http://e.org/")[:2] == (0, "")
    _, stdout, _ = kgc(*arguments, "--json")
    assert (tmp_path / "p.jsonl").read_text() == stdout
    expected = [(answer["entity"], "town 1", answer["probability"]) for answer in json.loads(stdout)["answers"]]
    rows = read_csv_rows(tmp_path / "p.csv")
    assert [(row["head"], row["tail"], float(row["probability"])) for row in rows] == expected
    triples = list(pyoxigraph.parse(path=tmp_path / "p.nt"))
    assert [unquote(triple.subject.value) for triple in triples] == [f"http://e.org/{row[0]}" for row in expected]


def test_ntriples_file_omits_triples_classified_as_false(model, tmp_path):
    result = model.classify([("person 1", "lives in", "town 1"), ("town 1", "lives in", "language 1")])
    model.write_predictions(result, tmp_path / "true.nt")
    assert len((tmp_path / "true.nt").read_text().splitlines()) == 1


@settings(max_examples=25)
@given(st.lists(LABELS, min_size=12, max_size=12, unique=True), LABELS)
@example(EDGE_CASE_LABELS, "=r")
@example(FORMULA_LABELS + SYNTAX_LABELS, "r")
def test_labels_round_trip_through_read_save_predict_and_export(cycle_model, tmp_path_factory, labels, relation):
    directory = tmp_path_factory.mktemp("labels")
    columns = {"head": labels, "relation": [relation] * 12, "tail": labels[1:] + labels[:1]}
    pq.write_table(pa.table(columns), directory / "triples.parquet")
    graph = kg_complete.read_graph(directory / "triples.parquet")
    replace(cycle_model, graph=graph, report={}).save(directory / "run")
    model = kg_complete.load(directory / "run")
    prediction = model.predict(labels[0], relation, top=99, include_known=True)
    assert {answer["entity"] for answer in prediction["answers"]} == set(labels)

    for suffix in ("parquet", "npz", "tsv"):
        model.export(directory / f"e.{suffix}")
    assert pq.read_table(directory / "e.parquet")["label"].to_pylist() == sorted(labels)
    assert np.load(directory / "e.npz")["labels"].tolist() == sorted(labels)
    assert [line.count(b"\t") for line in (directory / "e.metadata.tsv").read_bytes().splitlines()] == [1] * 13

    for suffix in ("csv", "jsonl", "nt"):
        model.write_predictions(prediction, directory / f"p.{suffix}")
    assert json.loads((directory / "p.jsonl").read_bytes()) == prediction
    terms = (triple.object for triple in pyoxigraph.parse(path=directory / "p.nt"))
    for term, row, answer in zip(terms, read_csv_rows(directory / "p.csv"), prediction["answers"], strict=True):
        label = answer["entity"]
        assert label in (str(term), term.value, unquote(term.value.removeprefix(DEFAULT_BASE_IRI)))
        assert row["tail"] == label or (row["tail"] == f"'{label}" and label.lstrip("'")[0] in "=+-@\t\r\n")
        assert row["tail"][0] not in "=@\t\r"
        assert row["tail_name"][0] not in "=@\t\r"


def test_reading_prediction_csv_removes_formula_escapes(cycle_model, tmp_path):
    labels = [*FORMULA_LABELS, *EDGE_CASE_LABELS[:6]]
    model = replace(cycle_model, graph=kg_complete.read_graph([(label, "r", labels[0]) for label in labels]))
    model.write_predictions(model.predict("=1+1", "r", top=99, include_known=True), tmp_path / "p.csv")
    written_tails = {row["tail"] for row in read_csv_rows(tmp_path / "p.csv")}
    assert {"'=1+1", "''=1+1", "'@A1", "'+A1", "'-2+3", "-5"} <= written_tails
    graph = kg_complete.read_graph(tmp_path / "p.csv")
    assert set(convert_to_labels(graph, graph.train)) == {("=1+1", "r", label) for label in labels}


def test_embeddings_rejects_component_that_model_lacks(model):
    with pytest.raises(InputError, match="--part must be one of rotate"):
        model.embeddings(part="reader")
