"""Paths as evidence for predicted answers."""

from collections import Counter
from dataclasses import replace

import numpy as np

from kg_complete.registry import get_family
from kg_core.family import FitResult
from kg_core.text.encoder import build_entity_texts
from kg_core.text.mentions import find_mentioning_sentence
from kg_core.text.nearest_neighbors import NEIGHBOR_COUNT
from tests.support.graphs import build_product_data, convert_to_labels
from tests.support.models import encode_as_word_sums


def explain_test_triples(model, relation):
    """Returns a (triple, explained answer) pair for each test triple of `relation` whose tail is a top answer."""
    triples = [triple for triple in convert_to_labels(model.graph, model.graph.test) if triple[1] == relation]
    queries = [(head, relation, "") for head, _, _ in triples]
    predictions = model.predict_many(queries, include_known=True, explain=True, top=5)
    return [
        (triple, answer)
        for triple, prediction in zip(triples, predictions, strict=True)
        for answer in prediction["answers"]
        if answer["entity"] == triple[2]
    ]


def find_reference_neighbor_pairs(entities):
    """Returns the label pairs of each entity and its nearest neighbors by cosine of the centered stub text vectors."""
    vectors = encode_as_word_sums(build_entity_texts(entities))
    vectors -= vectors.mean(axis=0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    neighbor_ids = np.argsort(-vectors @ vectors.T, axis=1)[:, 1 : NEIGHBOR_COUNT + 1]
    return {
        (label, entities.labels[neighbor_id])
        for label, ids in zip(entities.labels, neighbor_ids, strict=True)
        for neighbor_id in ids
    }


def test_evidence_paths_consist_of_existing_edges_and_have_score_fractions(plus_model, product_graph):
    train_triples = set(convert_to_labels(product_graph, product_graph.train))
    _, descriptions = build_product_data()
    neighbor_pairs = find_reference_neighbor_pairs(product_graph.entities)
    edge_counts = Counter()
    explained_triples = explain_test_triples(plus_model, "is a") + explain_test_triples(plus_model, "sold in")
    for (head, _, tail), answer in explained_triples:
        fractions = [reason["share"] for reason in answer["reasons"]]
        assert fractions == sorted(fractions, reverse=True)
        assert 0 < sum(fractions) <= 1 + 1e-6
        assert len(fractions) == len(answer["evidence"])
        for path in answer["evidence"]:
            assert [head, *(edge[2] for edge in path)] == [*(edge[0] for edge in path), tail]
            for start, label, end in path:
                edge_type = label.removeprefix("inverse of ")
                source, target = (start, end) if edge_type == label else (end, start)
                if edge_type == "reads like":
                    assert (source, target) in neighbor_pairs
                elif edge_type == "mentions":
                    assert target in descriptions[source]
                else:
                    assert (source, edge_type, target) in train_triples
                edge_counts[edge_type] += 1
    assert edge_counts.total() > 50
    assert {"reads like", "mentions"} < edge_counts.keys()


def test_path_quotes_the_sentence_of_each_mention(plus_model):
    reasons = [
        (triple, reason) for triple, answer in explain_test_triples(plus_model, "is a") for reason in answer["reasons"]
    ]
    assert any(reason["quotes"] == [f"A fine {tail}."] for (_, _, tail), reason in reasons)
    assert all(len(reason["quotes"]) == reason["text"].count(" mentions ") for _, reason in reasons)
    text = "A Parisian painter. Born in the U.S. and raised in Paris. Died in Paris."
    assert find_mentioning_sentence(text, "paris") == "Born in the U.S. and raised in Paris."
    assert find_mentioning_sentence("他是画家。生于巴黎。", "巴黎") == "生于巴黎。"


def remove_training_triple(model, triple):
    """Returns `model` with its graph features rebuilt without `triple`, and its learned weights unchanged."""
    is_retained = [row != triple for row in convert_to_labels(model.graph, model.graph.train)]
    graph = replace(model.graph, train=model.graph.train[is_retained])
    family = get_family(model.name)
    rebuilt = family.resize_model(FitResult(family.parse_config(model.settings), model.weights), graph, graph)
    return replace(model, weights=rebuilt.weights, graph=graph)


def test_removing_top_path_from_graph_lowers_score(plus_model):
    explained_triples = explain_test_triples(plus_model, "goes with")
    triples_with_evidence = [(triple, answer) for triple, answer in explained_triples if answer["evidence"]]
    assert len(triples_with_evidence) > 10
    for (head, relation, tail), answer in triples_with_evidence[:2]:
        assert answer["evidence"][0] == [[head, "inverse of goes with", tail]]
        assert answer["reasons"][0]["text"] == f"{tail} | goes with | {head}"
        ablated_model = remove_training_triple(plus_model, (tail, relation, head))
        (ablated_answer,) = ablated_model.predict(head, relation, include_known=True, candidates=[tail])["answers"]
        assert ablated_answer["score"] < answer["score"] - answer["reasons"][0]["points"] / 2


def test_path_by_text_similarity_is_marked_and_printed_last(kgc, plus_model, plus_directory):
    (head, _, tail), answer = next(
        (triple, answer)
        for triple, answer in explain_test_triples(plus_model, "sold in") + explain_test_triples(plus_model, "is a")
        if len({reason["by_similarity"] for reason in answer["reasons"]}) == 2
    )
    assert all(reason["by_similarity"] == (" reads like " in reason["text"]) for reason in answer["reasons"])
    flags = "--head", head, "--tail", tail, "--include_known", "--top", 1, "--explain"
    lines = [line for line in kgc("predict", plus_directory, *flags)[1].splitlines() if "of the score" in line]
    is_marked = ["by text similarity" in line for line in lines]
    assert is_marked == sorted(is_marked) == [" reads like " in line for line in lines]
