"""Invalid rows and unknown labels in batch input, and the product's own output as input."""

import json
import re

import pytest

import kg_complete
from kg_core.errors import InputError
from tests.kg_core.readers.samples import INPUTS, NTRIPLES_TEXT, TRIPLES, describe_data, read_train_triples
from tests.support.files import write_rows
from tests.support.graphs import EDGE_CASE_LABELS

VALID_ROW = ("person 1", "speaks", "language 0")


def test_skipped_rows_have_an_error_line_in_source_order(kgc, model, model_directory, tmp_path):
    rows = [VALID_ROW, ("nobody", *VALID_ROW[1:]), (*VALID_ROW[:2], ""), (*VALID_ROW, *"abcd"), VALID_ROW]
    path = write_rows(tmp_path / "a.tsv", rows)
    assert kgc("classify", model_directory, path)[0] == 2
    status, stdout, stderr = kgc("classify", model_directory, path, "--skip_invalid", "--json")
    lines = list(map(json.loads, stdout.splitlines()))
    assert (status, [line["score"] is None for line in lines]) == (0, [False, True, True, True, False])
    assert [re.search(r"line (\d)", line["error"])[1] for line in lines[1:4]] == ["2", "3", "4"]
    assert "3 invalid rows skipped" in stderr
    assert kgc("classify", model_directory, path, "--skip_invalid", "--out", tmp_path / "a.csv")[0] == 0
    assert len((tmp_path / "a.csv").read_text().splitlines()) == 3
    assert "skipped" in kgc("classify", model_directory, path, "--skip_invalid")[1]

    path = write_rows(tmp_path / "b.tsv", [("nobody", "speaks", ""), ("person 1", "speaks", "")])
    _, stdout, _ = kgc("predict", model_directory, "--queries", path, "--skip_invalid", "--json")
    skipped, answered = map(json.loads, stdout.splitlines())
    assert (skipped["head"], skipped["answers"], answered) == ("nobody", [], model.predict("person 1", "speaks"))
    assert "There is no entity 'nobody'" in kgc("predict", model_directory, "--queries", path, "--skip_invalid")[1]


def test_batch_of_only_invalid_rows_has_only_errors(model):
    assert ["error" in row for row in model.classify([("nobody", "speaks", "x")], skip_invalid=True).rows] == [True]
    assert ["error" in row for row in model.predict_many([("nobody", "speaks", None)], skip_invalid=True)] == [True]


@pytest.mark.parametrize(
    ("file_name", "content", "line_number"),
    [
        ("a.csv", "a,r,b\n" * 300 + "a,r,b,c,d,e,f\nb,r,c\n", 301),
        ("a.csv", "head,relation,tail,label\na,r,b,1\na,r,c,maybe\nb,r,c,1\n", 3),
        ("a.jsonl", '["a", "r", "b"]\n["a", "r\n["b", "r", "c"]\n', 2),
        ("a.nt", NTRIPLES_TEXT.replace("\n", "\nnot a triple\n", 1) + "<a:a> <a:p> <a:b> .\n", 2),
    ],
    ids=["overlong", "label", "JSON Lines", "N-Triples"],
)
def test_invalid_line_is_skipped_only_on_request(tmp_path, file_name, content, line_number):
    (tmp_path / file_name).write_text(content)
    with pytest.raises(InputError, match=f"line {line_number}:"):
        describe_data(tmp_path / file_name)
    description = describe_data(tmp_path / file_name, skip_invalid=True)
    assert description["triples"] == 2
    assert re.search(f"1 invalid row skipped.*line {line_number}:", description["notes"][0])


def test_evaluation_ranks_and_counts_a_triple_with_an_unseen_entity():
    directory = INPUTS / "evaluate-test-unseen-entity"
    model = kg_complete.train(directory / "train.tsv", "distmult", dim=16, epochs=2)
    metrics = model.evaluate(directory / "later.tsv")
    assert (metrics["unseen_entity_triples"], metrics["queries"]) == (1, 6)
    assert "Ivyford" not in model.graph.entities.ids
    with pytest.raises(InputError, match="There is no entity"):
        model.evaluate([("x", "borders", "y")])


def test_query_with_one_cell_is_not_a_title(tmp_path):
    model = kg_complete.train([("a", "b"), ("b", "c")], "rotate", dim=2, epochs=1)
    predictions = model.predict_many(write_rows(tmp_path / "a.tsv", [(label, "", "") for label in "abc"]))
    assert [prediction["head"] for prediction in predictions] == ["a", "b", "c"]


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".nt"])
def test_output_reads_back_as_the_same_triples(plus_model, model, tmp_path, suffix):
    discovered = plus_model.missing(top=30, explain=True)
    classified = model.classify([*TRIPLES[:20], *(triple[::-1] for triple in TRIPLES[3:5])])
    prediction = model.predict(relation="speaks", tail="language 0", top=3)
    labels = [*EDGE_CASE_LABELS, "a; b | c", "-x", "GO:1"]
    edge_model = kg_complete.train(
        [(label, "r", labels[index - 1]) for index, label in enumerate(labels)], "rotate", dim=2, epochs=1
    )
    edge_prediction = edge_model.predict("007", "r", top=99, include_known=True)

    def list_triples(rows):
        return [(row["head"], row["relation"], row["tail"]) for row in rows if row.get("true", True)]

    assert 0 < len(list_triples(classified.rows)) < len(classified.rows)
    for source_model, results, expected in (
        (plus_model, discovered, list_triples(discovered.facts)),
        (model, classified, list_triples(classified.rows)),
        (model, prediction, [(answer["entity"], "speaks", "language 0") for answer in prediction["answers"]]),
        (edge_model, edge_prediction, [("007", "r", label) for label in labels]),
    ):
        source_model.write_predictions(results, tmp_path / f"a{suffix}", overwrite=True)
        assert read_train_triples(tmp_path / f"a{suffix}") == sorted(expected)


def test_review_column_added_to_the_output_labels_its_rows(model, tmp_path):
    model.write_predictions(model.classify(TRIPLES[:3]), tmp_path / "a.csv")
    lines = (tmp_path / "a.csv").read_text().splitlines()
    write_rows(tmp_path / "a.csv", zip(lines, ["Anna", "yes", "no", "yes"], strict=True), ",")
    assert read_train_triples(tmp_path / "a.csv") == [TRIPLES[0], TRIPLES[2]]
