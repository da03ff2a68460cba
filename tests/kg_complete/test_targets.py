"""--target, which restricts validation, testing and the report to some relations."""

import json
from dataclasses import replace

import numpy as np

import kg_complete
from kg_core.evaluation.validation import ValidationSet
from tests.support.files import write_rows
from tests.support.graphs import build_town_triples


def test_sampled_splits_have_only_the_targets():
    graph = kg_complete.read_graph(build_town_triples(), target="speaks, lives in")
    assert {graph.relations.labels[relation] for relation in graph.test[:, 1]} == {"speaks", "lives in"}
    assert len(graph.select_targets(graph.valid)) == len(graph.valid) == 18


def test_label_with_a_comma_is_one_target():
    triples = [
        (head, relation.replace("speaks", "speaks, writes"), tail) for head, relation, tail in build_town_triples()
    ]
    assert len(kg_complete.read_graph(triples, target="speaks, writes").targets) == 1


def test_training_validates_on_the_targets(town_graph):
    relation = town_graph.relations.ids["speaks"]
    graph = replace(town_graph, targets=(relation,))
    assert len(ValidationSet(graph)) == 2 * np.sum(graph.valid[:, 1] == relation) < len(ValidationSet(town_graph))


def test_commands_cover_the_targets_of_provided_splits(kgc, tmp_path):
    triples = np.random.default_rng(0).permutation(build_town_triples())
    for split, rows in zip(("valid", "test", "train"), np.split(triples, [50, 100]), strict=True):
        write_rows(tmp_path / f"{split}.tsv", rows)
    run = tmp_path / "run"
    flags = "--out", run, "--model", "rotate", "--dim", 16, "--epochs", 5, "--json"
    report = json.loads(kgc("train", tmp_path, "--target", "speaks", *flags)[1])
    assert [*report["valid"]["by_relation"], *report["test"]["by_relation"], *report["completeness"]] == ["speaks"] * 3
    assert {row["relation"] for row in report["rules"] + report["suggestions"]} == {"speaks"}
    assert json.loads(kgc("evaluate", run, "--json")[1]) == report["test"]
    assert list(json.loads(kgc("evaluate", run, "--relation", "knows", "--json")[1])["by_relation"]) == ["knows"]
    assert {triple["relation"] for triple in kg_complete.load(run).missing().facts} == {"speaks"}
    assert "changed in its targets" in kgc("train", tmp_path, "--resume", *flags)[2]
