"""The probability of a suggestion, in a closed world whose model is a noisy table of the true triples."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import permutations

import jax.numpy as jnp
import numpy as np
import pytest

import kg_complete
from kg_complete.pipeline.postprocessing import calibrate_model
from kg_core.runtime.deadline import Stopwatch
from kg_core.training.budget import TimeBudget

PERSON_COUNT = 600


@dataclass(frozen=True)
class TripleScorer:
    """Reads scores from an array of shape (relation, head, tail)."""

    entity_table_paths = ()

    def encode_queries(self, weights, queries):
        anchors, relations, sides = queries.T
        return jnp.where(
            sides[:, None], weights["scores"][relations, :, anchors], weights["scores"][relations, anchors]
        )

    def score_candidates(self, weights, encoded, candidates):
        return encoded[:, candidates]

    def score_answers(self, weights, encoded, answers):
        return encoded[jnp.arange(len(answers)), answers]


def build_world():
    rng = np.random.default_rng(0)
    triples = set()
    for index in range(PERSON_COUNT):
        person = f"person {index}"
        triples |= {(person, "born in", f"town {rng.integers(40)}"), (person, "works for", f"firm {rng.integers(40)}")}
        triples |= {(person, "plays", f"game {game}") for game in rng.integers(30, size=rng.integers(1, 6))}
        triples |= {(person, "reads", f"book {book}") for book in rng.integers(60, size=3)}
    for index in range(0, PERSON_COUNT, 2):
        triples |= {
            (left, "married to", right) for left, right in permutations([f"person {index}", f"person {index + 1}"])
        }
    return sorted(triples)


@cache
def build_model(hidden_fraction, *, will_refit=True, minutes=None):
    """Returns a calibrated model, and the triples that were hidden from it."""
    rng = np.random.default_rng(1)
    world = build_world()
    hidden = {triple for triple in world if rng.random() < hidden_fraction}
    graph = kg_complete.read_graph([triple for triple in world if triple not in hidden], holdout=0.2)
    entities = graph.entities.ids
    scores = rng.normal(size=(len(graph.relations), len(entities), len(entities))).astype(np.float32)
    for head, relation, tail in world:
        scores[graph.relations.ids[relation], entities[head], entities[tail]] += 4.5
    report = {"valid": None, "test": None}
    model = kg_complete.Model("table", {}, TripleScorer(), {"scores": scores}, graph, report)
    budget = TimeBudget(minutes, Stopwatch(-np.inf) if minutes else Stopwatch())
    return calibrate_model(model, budget, will_refit=will_refit), hidden


def get_triple(result):
    return result["head"], result["relation"], result["tail"]


@pytest.mark.parametrize("will_refit", [True, False])
@pytest.mark.parametrize("hidden_fraction", [0, 0.05, 0.2])
def test_mean_probability_matches_the_precision_and_completeness_the_visible_fraction(hidden_fraction, will_refit):
    model, hidden = build_model(hidden_fraction, will_refit=will_refit)
    results = model.missing(top=500).facts
    for depth in (100, 500):
        precision = np.mean([get_triple(result) in hidden for result in results[:depth]])
        assert np.mean([result["probability"] for result in results[:depth]]) == pytest.approx(precision, abs=0.1)
    for completeness in model.predictor.suggester.estimate_completeness().values():
        assert completeness["estimate"] == pytest.approx(1 - hidden_fraction, abs=0.05)


def test_expired_deadline_leaves_a_smaller_unbiased_sample():
    model, _ = build_model(0.2, minutes=1)
    assert model.calibration.suggestion.example_count == 256
    completeness = model.predictor.suggester.estimate_completeness()[model.graph.relations.ids["plays"]]
    assert completeness["estimate"] == pytest.approx(0.8, abs=0.07)


def test_every_query_gives_a_triple_the_probability_that_discovery_does():
    model, _ = build_model(0.05)
    results = model.missing(top=30).facts + model.missing("married to", top=10).facts
    assert {result["implied_by"] is None for result in results} == {True, False}
    for column in range(3):
        queries = [
            tuple("" if index == column else label for index, label in enumerate(get_triple(result)))
            for result in results
        ]
        for result, prediction in zip(results, model.predict_many(queries), strict=True):
            (answer,) = (answer for answer in prediction["answers"] if answer["entity"] == get_triple(result)[column])
            assert (answer["probability"], answer["implied_by"]) == (
                pytest.approx(result["probability"]),
                result["implied_by"],
            )


def test_second_answer_of_a_functional_relation_is_improbable():
    model, _ = build_model(0.2)
    predictions = list(model.predict_many([(f"person {index}", "born in", "") for index in range(PERSON_COUNT)], top=1))
    second_answers = [reply["answers"][0]["probability"] for reply in predictions if reply["known"]]
    first_answers = [reply["answers"][0]["probability"] for reply in predictions if not reply["known"]]
    assert max(second_answers) < 0.1
    assert np.mean(first_answers) > 0.8
    assert not any("warning" in reply for reply in predictions)


def test_query_for_an_entity_of_the_wrong_type_has_a_warning_and_no_probable_answer():
    model, _ = build_model(0.2)
    reply = model.predict("town 3", "works for")
    assert "of the 40 entities that, like it, are the tail of 'born in', none is the head of" in reply["warning"]
    assert reply["answers"][0]["probability"] < 0.1
    types = {f"{kind} {index}": "thing" for kind in ("town", "firm") for index in range(40)}
    typed_model = replace(
        model, graph=replace(model.graph, types=kg_complete.read_graph(build_world(), types=types).types)
    )
    assert "80 entities that, like it, have the type 'thing'" in typed_model.predict("town 3", "plays")["warning"]


def test_list_has_a_symmetric_pair_once_and_labels_the_reverse_of_a_stored_triple():
    model, hidden = build_model(0.05)
    results = model.missing("married to", top=200).facts
    assert len({frozenset((result["head"], result["tail"])) for result in results}) == 200
    expected = {triple for triple in hidden if triple[1] == "married to" and triple[::-1] not in hidden}
    implied = [result for result in results if result["implied_by"]]
    assert set(map(get_triple, implied)) == expected
    for result in implied:
        assert result["implied_by"] == list(get_triple(result)[::-1])
        assert (result["pattern"], result["pattern_size"]) == ("married to(Z, X) => married to(X, Z)", len(expected))
