"""Discovery of the missing triples of a whole graph."""

import json

import numpy as np
import pytest

from kg_core.calibration.candidates import CandidateFinder
from kg_core.data.implications import find_implications
from kg_core.tasks.patterns import spread_patterns
from kg_core.tasks.suggestion import Suggestions
from tests.support.files import write_rows
from tests.support.graphs import convert_to_labels


def extract_triples(results):
    return [(result["head"], result["relation"], result["tail"]) for result in results]


def test_query_selection_prefers_anchors_with_held_out_answers(product_graph):
    relation_id = product_graph.relations.ids["is a"]
    held_out_triples = np.concatenate([product_graph.valid, product_graph.test])
    expected_anchors = {head for head, relation, _ in held_out_triples if relation == relation_id}
    train = product_graph.train
    implications = find_implications(train, len(product_graph.entities), len(product_graph.relations))
    finder = CandidateFinder(None, product_graph, train, implications)
    queries, _ = finder.select_queries(np.array([relation_id]), 2 * len(product_graph.entities))
    anchors = queries[queries[:, 2] == 0, 0][: len(expected_anchors)]
    assert len(expected_anchors & set(anchors)) > 0.7 * len(expected_anchors)


def build_suggestions(triples, probabilities, rule=-1):
    triples = np.array(triples, np.int32)
    return Suggestions(
        triples, np.zeros(len(triples)), np.array(probabilities), np.broadcast_to(rule, len(triples)), triples
    )


VARIED_TRIPLES = [(index, 1 + index % 5, index + 1) for index in range(200)]


@pytest.mark.parametrize(
    ("repeated_triples", "rule", "max_count"),
    [
        ([(index, 0, 0) for index in range(200)], -1, 10),
        ([(0, 0, index) for index in range(200)], -1, 10),
        ([(index, 0, index + 1) for index in range(200)], -1, 45),
        ([(index, 6 + index % 9, index + 1) for index in range(200)], 0, 18),
    ],
    ids=["tail", "head", "relation", "implied"],
)
def test_pattern_is_deferred_unless_the_alternatives_are_far_less_probable(repeated_triples, rule, max_count):
    def count_repeats(other_probability):
        rules = np.repeat([rule, -1], 200)
        suggestions = build_suggestions(
            repeated_triples + VARIED_TRIPLES, np.repeat([0.9, other_probability], 200), rules
        )
        rows = spread_patterns(suggestions, 999)
        assert sorted(rows) == list(range(400))
        assert spread_patterns(suggestions, 100).tolist() == rows[:100].tolist()
        return np.sum(rows[:100] < 200)

    assert count_repeats(0.5) == max_count
    assert count_repeats(0.05) == 100


def test_list_without_a_pattern_is_in_descending_order_of_probability():
    assert spread_patterns(build_suggestions(VARIED_TRIPLES, np.linspace(0.9, 0.1, 200)), 50).tolist() == list(
        range(50)
    )


def test_discovered_triples_are_new_and_the_precision_is_of_the_returned_list(plus_model, product_graph):
    result = plus_model.missing(top=200)
    known_triples = set(convert_to_labels(product_graph, product_graph.all_triples))
    assert len(set(extract_triples(result.facts)) - known_triples) == 200
    probabilities = [triple["probability"] for triple in result.facts]
    assert result.precision["precision@100"] == pytest.approx(np.mean(probabilities[:100]))
    assert result.precision["precision@100"] < 0.1  # The graph is complete.

    measured = plus_model.missing(top=50, include_known=True)
    assert not set(extract_triples(measured.facts)) & set(convert_to_labels(product_graph, product_graph.train))
    is_held_out = [triple in known_triples for triple in extract_triples(measured.facts)]
    assert measured.precision == {"against": "held_out", "precision@10": np.mean(is_held_out[:10])}
    assert measured.precision["precision@10"] >= 0.9
    assert np.mean([triple["probability"] for triple in measured.facts[:10]]) > 0.8


def test_discovery_is_restricted_by_relation_and_candidates(kgc, plus_model, plus_directory, product_graph, tmp_path):
    test_triples = convert_to_labels(product_graph, product_graph.test)
    head, relation, tail = next(triple for triple in test_triples if triple[1] == "is a")
    flags = "--missing", "--relation", relation, "--include_known", "--explain", "--json"
    _, stdout, _ = kgc("predict", plus_directory, *flags, "--candidates", write_rows(tmp_path / "c.txt", [[head]]))
    results = list(map(json.loads, stdout.splitlines()))
    assert extract_triples(results)[0] == (head, relation, tail)
    assert all(head in triple and relation in triple for triple in extract_triples(results))
    assert results[0]["evidence"]


def test_discovery_command_reports_precision(kgc, plus_model, plus_directory):
    _, stdout, _ = kgc("predict", plus_directory, "--missing", "--include_known", "--explain")
    assert "lower bounds" in stdout
    _, summary, _ = kgc("predict", plus_directory, "--missing", "--summary", "--json")
    assert json.loads(summary).keys() == {"against", "precision@10"}
