"""What an update must preserve (neighbors, the negative filter) and what it must refresh (the calibration)."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import kg_complete
from kg_core.data.graph import convert_to_queries
from kg_core.training import replay, sampling
from ntn_jax import batches as ntn_batches
from tests.support.graphs import build_town_triples, convert_to_labels, mark_splits_as_provided

NEW_TRIPLE = ("person 1", "knows", "person 2")


def build_resident_triples(start_index, resident_count):
    """Returns the triples of new people, who live in the towns of `build_town_triples`."""
    return [
        (f"person {index}", relation, tail)
        for index in range(start_index, start_index + resident_count)
        for relation, tail in (
            ("lives in", f"town {index % 6}"),
            ("speaks", f"language {index % 6 // 2}"),
            *(("knows", f"person {(index + offset) % 60}") for offset in (6, 12, 18)),
        )
    ]


def build_directed_triples(graph):
    """Returns the set of (anchor, relation, predicts_head, answer) of the training split."""
    queries, answers = convert_to_queries(graph.train)
    return set(map(tuple, np.column_stack([queries, answers]).tolist()))


def record_calls(monkeypatch, target_class, method_name):
    """Returns a list that receives the instance and the result of each call of the method."""
    calls = []
    method = getattr(target_class, method_name)

    def call_method(instance, *arguments, **keywords):
        result = method(instance, *arguments, **keywords)
        calls.append((instance, result))
        return result

    monkeypatch.setattr(target_class, method_name, call_method)
    return calls


@pytest.mark.parametrize("source", ["composite", "shuffled"])
def test_extend_keeps_the_neighbors_of_unrelated_entities(town_graph, source):
    model = kg_complete.train(town_graph, "cone-rotate", dim=8, epochs=2, neighbors=3, neighbor_source=source)
    extended = kg_complete.extend(model, [NEW_TRIPLE, ("new", "knows", "person 1")])
    unrelated_ids = [index for index, label in enumerate(town_graph.entities.labels) if label not in NEW_TRIPLE]
    np.testing.assert_array_equal(
        np.asarray(extended.weights["neighbors"])[unrelated_ids], np.asarray(model.weights["neighbors"])[unrelated_ids]
    )
    assert extended.predict("person 9", "lives in", top=1)["answers"][0]["score"] == pytest.approx(
        model.predict("person 9", "lives in", top=1)["answers"][0]["score"], abs=1e-5
    )


def test_update_filters_negatives_against_all_training_triples(town_graph, monkeypatch):
    model = kg_complete.train(town_graph, "distmult", dim=8, epochs=2)
    monkeypatch.setattr(replay, "_MIN_OLD_TRIPLE_COUNT", 20)
    calls = record_calls(monkeypatch, sampling.BatchSampler, "build_dataset")
    known_triples = build_directed_triples(kg_complete.update(model, [NEW_TRIPLE]).graph)
    sampler, dataset = calls[-1]
    rows, window_starts = sampler.get_batch_indices([0])
    batch = jax.device_get(jax.device_put(dataset).build_batch(rows[0], window_starts[0], sampler.negative_count))
    expected = [[(*query, entity) in known_triples for entity in batch.negatives] for query in batch.queries.tolist()]
    np.testing.assert_array_equal(batch.is_known, expected)


def test_ntn_update_filters_corruptions_against_all_training_triples(town_graph, monkeypatch):
    model = kg_complete.train(town_graph, "ntn", dim=8, entities="free", generations=2, corruptions="position")
    monkeypatch.setattr(replay, "_MIN_OLD_TRIPLE_COUNT", 20)
    calls = record_calls(monkeypatch, ntn_batches.BatchSampler, "sample_batch")
    known_triples = build_directed_triples(kg_complete.update(model, [NEW_TRIPLE]).graph)
    corruptions = {
        (anchor, relation, predicts_head, replacement)
        for _, batch in calls
        for relation, predicts_head, rows, example_weights in zip(*batch, strict=True)
        for anchor, answer, *replacements in rows[example_weights > 0].tolist()
        for replacement in replacements
        if replacement != answer
    }
    assert len(corruptions) > 100
    assert not corruptions & known_triples


@pytest.mark.parametrize("is_refitted", [False, True])
def test_update_measures_growth_from_the_last_calibration(tmp_path, is_refitted):
    graph = kg_complete.read_graph(build_town_triples(), holdout=0.2)
    model = kg_complete.train(graph if is_refitted else mark_splits_as_provided(graph), "rotate", dim=16, out=tmp_path)
    resident_count = len(model.graph.train) * 12 // 100 // 5  # Each update adds 12%, at 5 triples per resident.
    is_recalibrated = []
    for index in range(3):
        triples = build_resident_triples(60 + index * resident_count, resident_count)
        updated = kg_complete.update(tmp_path, triples, out=tmp_path, overwrite=True)
        assert set(triples) <= set(convert_to_labels(updated.graph, updated.graph.train))
        weights = [each.calibration.suggestion.weights for each in (updated, model)]
        is_recalibrated.append(not np.array_equal(*weights))
        model = updated
    assert is_recalibrated == [False, True, False]
    true_row, false_row = model.classify([("person 7", "lives in", "town 1"), ("town 1", "lives in", "person 7")]).rows
    assert true_row["probability"] > 0.5 > false_row["probability"]


def test_update_too_small_to_recalibrate_reports_stale_probabilities():
    model = kg_complete.train(build_town_triples(), "rotate", dim=16)
    stale_model = kg_complete.update(kg_complete.extend(model, build_resident_triples(60, 20)), [NEW_TRIPLE])
    assert "probabilities are out of date" in stale_model.report["limitations"][0]
    assert kg_complete.update(stale_model, build_resident_triples(80, 8)).report["limitations"] == []


def test_evaluate_excludes_training_triples_from_the_test_split_and_from_provided_triples(town_graph):
    graph = replace(town_graph, test=np.concatenate([town_graph.test, town_graph.train[:9]]))
    model = kg_complete.train(graph, "rotate", dim=16)
    split_metrics = model.evaluate()
    provided_metrics = model.evaluate(convert_to_labels(graph, graph.test))
    assert (split_metrics["queries"], split_metrics["learned_triples_left_out"]) == (2 * len(town_graph.test), 9)
    assert split_metrics["mrr"] == pytest.approx(provided_metrics["mrr"]) == model.report["test"]["mrr"]
