"""Rules, their exact counts, and their use as evidence."""

import json
from itertools import pairwise, permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kg_complete
from kg_core.rules.mining import RuleMiner
from kg_core.tasks.rules import build_rule_evidence
from tests.support.graphs import convert_to_labels


def list_reference_edges(graph):
    """Returns (source, step, target) in both directions."""
    triples = [triple for triple in graph.train.tolist() if triple[0] != triple[2]]
    return {
        edge
        for head, relation, tail in triples
        for edge in ((head, 2 * relation, tail), (tail, 2 * relation + 1, head))
    }


def list_reference_paths(edges, entity_count, body):
    return [
        path
        for path in permutations(range(entity_count), len(body) + 1)
        if all((source, step, target) in edges for step, (source, target) in zip(body, pairwise(path), strict=True))
    ]


def count_reference_rule(edges, entity_count, rule):
    """Returns the number of cases and the support."""
    if rule.constants:
        cases = {(source, rule.constants[1]) for source, *edge in edges if edge == [rule.body[0], rule.constants[0]]}
    else:
        cases = {(path[0], path[-1]) for path in list_reference_paths(edges, entity_count, rule.body)}
    return len(cases), sum((source, rule.head, target) in edges for source, target in cases)


@settings(max_examples=8)
@given(st.integers(0, 999), st.booleans())
def test_counts_and_instances_match_brute_force(seed, is_undirected):
    triples = np.random.default_rng(seed).integers([7, 2, 7], size=(30, 3))
    graph = kg_complete.read_graph(triples, holdout=0, columns="1,2,3", header=False, undirected=is_undirected)
    edges = list_reference_edges(graph)
    entity_count = len(graph.entities)
    miner = RuleMiner(graph)
    rules = miner.mine_rules(0, top_k=40)
    assert {len(rule.body) for rule in rules if not rule.constants} >= {2, 3}
    matches = miner.find_matches(0, 1, 2, top_k=40)
    for rule in rules + [match.rule for match in matches]:
        assert (rule.case_count, rule.support) == count_reference_rule(edges, entity_count, rule)
    for rule, anchor, intermediate_entities in matches:
        if rule.constants:
            assert (anchor, rule.body[0], rule.constants[0]) in edges
            assert (anchor, rule.head // 2, rule.constants[1]) in ((0, 1, 2), (2, 1, 0))
        else:
            paths = list_reference_paths(edges, entity_count, rule.body)
            expected = [list(path[1:-1]) for path in paths if (path[0], path[-1]) == (0, 2)]
            assert sorted(intermediate_entities.tolist()) == expected


def test_rule_text_keeps_the_direction_of_each_triple():
    people = [f"person {index}" for index in range(4)]
    triples = [
        triple
        for person in people
        for triple in (
            (f"child of {person}", "has parent", person),
            (f"child of {person}", "born in", f"home of {person}"),
        )
    ]
    triples += [(person, "lives in", f"home of {person}") for person in people[1:]]
    graph = kg_complete.read_graph(triples, holdout=0)
    head, tail = (graph.entities.ids[label] for label in ("person 0", "home of person 0"))
    (match,) = RuleMiner(graph).find_matches(head, graph.relations.ids["lives in"], tail, top_k=3)
    assert build_rule_evidence(match, tail, graph) == {
        "relation": "lives in",
        "text": "has parent(Y, X), born in(Y, Z) => lives in(X, Z)",
        "support": 3,
        "cases": 4,
        "confidence": 0.75,
        "instances": ["child of person 0 | has parent | person 0; child of person 0 | born in | home of person 0"],
        "instance_count": 1,
    }


@pytest.mark.parametrize("side", ["head", "tail"])
def test_any_model_explains_with_instances_from_train_only(model, side):
    train_triples = set(convert_to_labels(model.graph, model.graph.train))
    head, relation, tail = next(row for row in convert_to_labels(model.graph, model.graph.test) if row[1] == "speaks")
    query = {"head": head, "candidates": [tail]} if side == "tail" else {"tail": tail, "candidates": [head]}
    (answer,) = model.predict(relation=relation, include_known=True, explain=True, **query)["answers"]
    assert answer["rules"][0]["confidence"] > 0.7
    for rule in answer["rules"]:
        assert rule["relation"] == relation
        assert {
            tuple(edge.split(" | ")) for instance in rule["instances"] for edge in instance.split("; ")
        } <= train_triples


def test_commands_list_rules_and_lead_explanations_with_one(kgc, model, model_directory):
    _, stdout, _ = kgc("rules", model_directory, "--relation", "knows", "--top", 3, "--json")
    rules = list(map(json.loads, stdout.splitlines()))
    assert rules == model.rules("knows", top=3)
    assert (len(rules), rules[0]["text"]) == (3, "knows(Z, X) => knows(X, Z)")
    assert {rule["relation"] for rule in model.rules()} == {"knows", "lives in", "speaks"}
    assert rules[0]["text"] in kgc("rules", model_directory)[1]
    lines = kgc(
        "predict", model_directory, "--missing", "--relation", "speaks", "--include_known", "--top", 1, "--explain"
    )[1].splitlines()
    assert " => " in lines[1]
    assert " held in " in lines[1]
