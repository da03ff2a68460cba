"""Queries for entities and for relations, with and without a list of candidates."""

import json

import numpy as np
import pytest

from kg_core.errors import InputError
from tests.support.files import write_rows
from tests.support.graphs import convert_to_labels


@pytest.mark.parametrize("include_known", [False, True])
def test_candidates_restrict_answers_without_changing_scores_or_probabilities(model, include_known):
    towns = [f"town {index}" for index in range(6)]
    all_answers = model.predict("person 7", "lives in", top=99, include_known=include_known)["answers"]
    restricted = model.predict("person 7", "lives in", top=4, include_known=include_known, candidates=towns * 2)
    assert restricted["answers"] == [pytest.approx(answer) for answer in all_answers if answer["entity"] in towns][:4]


def test_answer_probability_is_independent_of_top_and_include_known(model):
    query = {"tail": "person 8", "relation": "knows"}
    all_answers = model.predict(**query, top=999, include_known=True)["answers"]
    probabilities = [answer["probability"] for answer in all_answers]
    assert probabilities == sorted(probabilities, reverse=True)
    assert 0 < probabilities[-1] < 0.01 < probabilities[0] < 1
    for top_k in (1, 20):
        assert all(answer in all_answers for answer in model.predict(**query, top=top_k)["answers"])


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        ("c.txt", "town 3\nTOWN_4\n"),
        ("c.csv", '\ufeffName,\r\n"town 4",\r\n\r\ntown 3,\r\n'),
        ("c.tsv", "id\tnote\ntown 3\tbig\ntown 4\tsmall"),
    ],
)
def test_candidate_file_is_read_in_common_formats(kgc, model, model_directory, tmp_path, file_name, content):
    path = tmp_path / file_name
    path.write_text(content, "utf-8", newline="")
    query_flags = "--head", "person 7", "--relation", "lives in"
    _, stdout, _ = kgc("predict", model_directory, *query_flags, "--candidates", path, "--json")
    assert {answer["entity"] for answer in json.loads(stdout)["answers"]} == {"town 3", "town 4"}


@pytest.mark.parametrize(
    ("content", "message"), [("town 3\ntwon 4", "(?s)line 2.*town 4"), ("town 3, Texas", "Quote it")]
)
def test_invalid_candidate_file_is_rejected_with_remedy(model, tmp_path, content, message):
    (tmp_path / "c.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        model.predict("person 7", "lives in", candidates=tmp_path / "c.csv")


def test_relation_query_finds_true_relation_with_classification_score(plus_model, product_graph):
    triples = convert_to_labels(product_graph, product_graph.test)
    queries = [(head, "", tail) for head, _, tail in triples]
    predictions = list(plus_model.predict_many(queries, include_known=True, top=1))
    predicted_triples = [
        (prediction["head"], prediction["answers"][0]["entity"], prediction["tail"]) for prediction in predictions
    ]
    assert np.mean([actual == expected for actual, expected in zip(predicted_triples, triples, strict=True)]) > 0.9
    for prediction, row in zip(predictions, plus_model.classify(predicted_triples).rows, strict=True):
        assert prediction["relation"] is None
        assert prediction["answers"][0]["score"] == pytest.approx(row["score"], abs=1e-4)


def test_relation_query_filters_known_relation_and_explains_it_on_request(plus_model, product_graph):
    head, relation, tail = convert_to_labels(product_graph, product_graph.test)[0]
    assert relation not in [answer["entity"] for answer in plus_model.predict(head, tail=tail)["answers"]]
    (answer,) = plus_model.predict(head, tail=tail, include_known=True, candidates=[relation], explain=True)["answers"]
    top_path = answer["evidence"][0]
    assert (answer["entity"], top_path[0][0], top_path[-1][2]) == (relation, head, tail)


def test_query_file_may_mix_relation_and_entity_queries(kgc, model, model_directory, tmp_path):
    queries = [("person 1", "", "town 2"), ("", "speaks", "language 0"), ("person 2", "", "person 3")]
    _, stdout, _ = kgc("predict", model_directory, "--queries", write_rows(tmp_path / "q.tsv", queries), "--json")
    for line, query in zip(stdout.splitlines(), queries, strict=True):
        expected_answers = model.predict(*query)["answers"]
        assert json.loads(line)["answers"] == [pytest.approx(answer, abs=1e-4) for answer in expected_answers]


@pytest.mark.parametrize("fixture_name", ["plus_model", "model"])
def test_single_query_matches_batched_query(request, fixture_name):
    model = request.getfixturevalue(fixture_name)
    triples = convert_to_labels(model.graph, model.graph.test[:3])
    queries = [(*triple[:2], "") for triple in triples] + [("", *triple[1:]) for triple in triples]
    for include_known in (False, True):
        predictions = model.predict_many(queries, include_known=include_known)
        for query, prediction in zip(queries, predictions, strict=True):
            single_answers = model.predict(*query, include_known=include_known)["answers"]
            assert single_answers == [pytest.approx(answer, abs=1e-3) for answer in prediction["answers"]]
