"""Evaluation of one relation or among candidates, confidence intervals, known answers and the prior."""

import json

import numpy as np
import pytest

from kg_core.errors import InputError
from kg_core.evaluation.link_prediction import compute_rank_metrics
from tests.support.files import write_rows
from tests.support.graphs import convert_to_labels


def test_interval_matches_a_bootstrap_over_queries():
    rng = np.random.default_rng(1)
    ranks = rng.zipf(1.5, 400).astype(float)
    expected = np.quantile((1 / rng.choice(ranks, (5000, len(ranks)))).mean(axis=1), [0.025, 0.975])
    np.testing.assert_allclose(compute_rank_metrics(ranks)["mrr_interval"], expected, atol=0.006)


def test_relation_has_the_metrics_of_its_row_on_both_sides(model):
    expected = model.evaluate()["by_relation"]["speaks"]
    metrics = model.evaluate(relation="speaks")
    assert list(metrics["by_relation"]) == ["speaks"]
    assert (metrics["mrr"], metrics["queries"]) == (pytest.approx(expected["mrr"]), expected["queries"])
    for side in ("head", "tail"):
        assert metrics["by_side"][side]["mrr"] == pytest.approx(expected["by_side"][side]["mrr"])


def test_ranks_among_candidates_match_the_scores_of_predictions(kgc, model, model_directory, tmp_path):
    graph = model.graph
    candidates = [f"person {index}" for index in range(0, 60, 2)]
    known_triples = set(convert_to_labels(graph, graph.all_triples))
    ranks = []
    for head, relation, tail in convert_to_labels(graph, graph.test):
        for query, answer in (({"head": head}, tail), ({"tail": tail}, head)):
            if relation == "knows" and answer in candidates:
                reply = model.predict(relation=relation, candidates=candidates, include_known=True, top=99, **query)
                known = [row["entity"] for row in reply["known"]]
                assert set(known) == {
                    triple[2 if "head" in query else 0]
                    for triple in known_triples
                    if triple[1] == relation and triple[0 if "head" in query else 2] in query.values()
                }
                answers = sorted(reply["answers"], key=lambda row: -row["score"])
                order = [row["entity"] for row in answers if row["entity"] == answer or row["entity"] not in known]
                ranks.append(1 + order.index(answer))
    path = write_rows(tmp_path / "candidates.txt", [[label] for label in candidates])
    metrics = json.loads(kgc("evaluate", model_directory, "--relation", "knows", "--candidates", path, "--json")[1])
    assert (metrics["queries"], metrics["mr"]) == (len(ranks), pytest.approx(np.mean(ranks)))
    with pytest.raises(InputError, match="--candidates has no head or tail"):
        model.evaluate(relation="knows", candidates=["town 1"])


def test_reply_to_a_relation_query_has_the_known_relations(model):
    assert model.predict("person 1", tail="town 1")["known"] == [{"entity": "lives in", "name": "lives in"}]


def test_prior_scales_the_odds_and_is_stated(kgc, model, model_directory, tmp_path):
    triples = [("person 1", "knows", f"person {index}") for index in range(2, 8)]
    default_rows, rows = (model.classify(triples, prior=prior).rows for prior in (None, 0.1))
    default_odds, odds = (
        [row["probability"] / (1 - row["probability"]) for row in each] for each in (default_rows, rows)
    )
    np.testing.assert_allclose(odds, np.divide(default_odds, 9))
    assert (default_rows[0]["prior"], rows[0]["prior"]) == (0.5, 0.1)
    assert (
        "assume that 0.1 of"
        in kgc("classify", model_directory, write_rows(tmp_path / "a.tsv", triples), "--prior", 0.1)[2]
    )
    with pytest.raises(InputError, match="--prior must be between 0 and 1"):
        model.classify(triples, prior=1)
