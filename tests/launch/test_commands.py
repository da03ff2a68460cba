"""The commands' output and exit statuses."""

import json

import pytest

import kg_complete
from kg_core.errors import InputError
from tests.support.files import write_rows
from tests.support.graphs import build_town_triples, convert_to_labels, split_each_triple_alone

RANKING_METRIC_KEYS = {"mrr", "mr", "hits@1", "hits@3", "hits@10", "queries"}


@split_each_triple_alone()
def test_info_train_and_evaluate_print_documented_json_keys(kgc, tmp_path):
    data_file = write_rows(tmp_path / "triples.tsv", build_town_triples())
    output_directory = tmp_path / "model"
    description = json.loads(kgc("info", data_file, "--json")[1])
    assert [description[key] for key in ("entities", "relations", "triples")] == [69, 3, len(build_town_triples())]

    flags = "--out", output_directory, "--model", "rotate", "--dim", 16, "--json"
    status, stdout, stderr = kgc("train", data_file, *flags)
    report = json.loads(stdout)
    assert (status, report["model"]) == (0, "rotate")
    assert report.keys() >= {"seconds", "stop_reason"}
    assert report["valid"].keys() >= RANKING_METRIC_KEYS
    assert "validation MRR" in stderr
    assert json.loads(kgc("evaluate", output_directory, "--json")[1]) == report["test"]
    evaluation_output = kgc("evaluate", output_directory)[1]
    for expected_text in ("Raw", "category N-N", "relation knows", "reverse"):
        assert expected_text in evaluation_output


def test_predict_resolves_names_and_filters_known_triples(kgc, model, model_directory):
    command = ("predict", model_directory, "--head", "PERSON_7", "--relation", "Lives In", "--top", 999, "--json")
    filtered = json.loads(kgc(*command)[1])
    unfiltered = json.loads(kgc(*command, "--include_known")[1])
    assert (filtered["head"], filtered["relation"], filtered["tail"]) == ("person 7", "lives in", None)
    assert (len(filtered["answers"]), len(unfiltered["answers"])) == (68, 69)
    assert unfiltered["answers"][0]["name"] == "town 1"
    assert filtered == model.predict("person 7", "lives in", top=999)


@pytest.mark.parametrize("header_rows", [[], [("head", "relation", "tail")]])
def test_predict_answers_query_file_in_order_with_duplicates(kgc, model, model_directory, tmp_path, header_rows):
    queries = [("person 1", "knows", ""), ("", "speaks", "language 0"), ("person 1", "knows", "")]
    query_file = write_rows(tmp_path / "queries.csv", header_rows + queries, ",")
    stdout = kgc("predict", model_directory, "--queries", query_file, "--json")[1]
    for line, query in zip(stdout.splitlines(), queries, strict=True):
        actual = json.loads(line)
        expected = model.predict(*query)
        assert actual | {"answers": []} == expected | {"answers": []}
        assert actual["answers"] == [pytest.approx(answer, abs=1e-4) for answer in expected["answers"]]


def test_ambiguous_name_error_lists_matching_labels():
    graph = kg_complete.read_graph([("Q1", "r", "Q2")], names={"Q1": "Paris", "Q2": "Paris"})
    with pytest.raises(InputError, match=r"(?s)shared.*Q1.*Q2"):
        graph.entities.resolve_id("paris")


@pytest.mark.usefixtures("model")
@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("frobnicate", "no command"),
        ("info missing.tsv", "Cannot read missing.tsv"),
        ("info", "Expected DATA"),
        ("train triples.tsv", "--out is required"),
        ("train triples.tsv --out MODEL", "already holds a model"),
        ("train triples.tsv --out .", "already holds other files"),
        ("train triples.tsv --out new --dimm 3", "Did you mean: dim"),
        ("train triples.tsv --out new --dim big", "--dim"),
        ("evaluate .", "not a model directory"),
        ("predict MODEL --head twon_1 --relation knows", "nearest are:\n  town 1"),
        ("predict MODEL --head town_1", "needs a relation"),
        ("predict MODEL --head town_1 --relation knows --top 0", "--top"),
        ("predict MODEL --queries triples.tsv", "triples.tsv, line 1"),
    ],
)
def test_invalid_input_prints_message_and_exits_with_status_2(
    kgc, model_directory, tmp_path, monkeypatch, command_line, expected_message
):
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "triples.tsv", build_town_triples())
    arguments = [model_directory if argument == "MODEL" else argument for argument in command_line.split()]
    status, stdout, stderr = kgc(*arguments)
    assert (status, stdout) == (2, "")
    assert expected_message in stderr
    assert [path.name for path in tmp_path.iterdir()] == ["triples.tsv"]


def test_diverged_training_saves_model_and_exits_with_status_1(kgc, town_graph, tmp_path):
    data_file = write_rows(tmp_path / "triples.tsv", convert_to_labels(town_graph, town_graph.all_triples))
    output_directory = tmp_path / "model"
    flags = "--out", output_directory, "--model", "rotate", "--dim", 4, "--learning_rate", 1e30
    status, _, stderr = kgc("train", data_file, *flags)
    assert status == 1
    assert "NaN or infinite" in stderr
    assert kgc("evaluate", output_directory)[0] == 0


def test_predict_escapes_control_characters_in_labels(kgc, tmp_path):
    kg_complete.train([("a", "r", "\x1b[2Jb")], "rotate", dim=2, epochs=1, out=tmp_path)
    stdout = kgc("predict", tmp_path, "--head", "a", "--relation", "r", "--include_known")[1]
    assert "\\x1b[2Jb" in stdout
    assert "\x1b" not in stdout
