"""The behavior that every model family must have."""

from dataclasses import replace

import numpy as np
import pytest

import kg_complete
from kg_complete.registry import FAMILIES
from kg_core.data.graph import convert_to_queries
from kg_core.data.triple_index import TripleIndex
from tests.support.faults import train_until_killed
from tests.support.graphs import convert_to_labels
from tests.support.models import assert_same_weights, record_compilations

# Each case is the overrides of a model, and changes to them that must need no compilation.
CASES = {
    "complex": ({"dim": 16, "epochs": 40}, {"learning_rate": 0.2, "relation_learning_rate": 0.02, "epochs": 3}),
    "cone-rotate": ({"dim": 16}, {"learning_rate": 0.2, "network_learning_rate": 0.001}),
    "jointly-cbow": ({"dim": 16, "epochs": 40}, {"network_learning_rate": 0.001}),
    "cone-plus": ({"dim": 16, "epochs": 20, "without": "complex"}, {"epochs": 2}),
    "ntn": ({"dim": 16, "entities": "free", "generations": 40}, {"learning_rate": 0.02, "generations": 3}),
}
NEW_TRIPLES = [("new person", "knows", f"person {index}") for index in (2, 8, 14, 20)]
NEW_TRIPLES += [triple[::-1] for triple in NEW_TRIPLES]


@pytest.fixture(scope="module", params=CASES)
def options(request):
    return {"model": request.param, **CASES[request.param][0]}


@pytest.fixture(scope="module")
def trained_model(town_graph, options):
    return kg_complete.train(town_graph, **options)


@pytest.fixture(scope="module")
def updated_model(trained_model):
    return kg_complete.update(trained_model, NEW_TRIPLES)


def replace_test_split(graph):
    return replace(graph, test=graph.test[:7, ::-1])


def test_cases_cover_every_family():
    assert {FAMILIES[name].config_class for name in CASES} == {entry.config_class for entry in FAMILIES.values()}


def test_saved_model_loads_with_the_same_weights_and_outputs(trained_model, tmp_path):
    trained_model.save(tmp_path)
    loaded = kg_complete.load(tmp_path)
    assert_same_weights(loaded, trained_model)
    assert loaded.scorer == trained_model.scorer
    assert loaded.predict("person 1", "knows") == trained_model.predict("person 1", "knows")
    assert loaded.evaluate() == trained_model.report["test"]


def test_killed_run_resumes_to_the_same_model(trained_model, town_graph, options, tmp_path):
    train_until_killed(7, town_graph, **options, out=tmp_path)
    assert not (tmp_path / "model.json").exists()
    resumed = kg_complete.train(town_graph, **options, out=tmp_path, resume=True)
    assert_same_weights(resumed, trained_model)
    assert resumed.report["test"] == trained_model.report["test"]


def test_training_ignores_test_triples(trained_model, town_graph, options):
    other_model = kg_complete.train(replace_test_split(town_graph), **options)
    assert_same_weights(other_model, trained_model)
    assert other_model.calibration.to_json() == trained_model.calibration.to_json()


def test_seed_and_learning_rates_need_no_compilation(trained_model, town_graph, options):
    with record_compilations() as function_names:
        other_model = kg_complete.train(town_graph, **options | CASES[trained_model.name][1], seed=1)
    assert function_names == []
    assert not np.array_equal(other_model.embeddings(), trained_model.embeddings())


def test_scoring_paths_agree(trained_model, town_graph):
    scorer = trained_model.bound_scorer
    queries, answers = convert_to_queries(np.concatenate([town_graph.test[:10], town_graph.train[:10]]))

    def score_all_entities(batch):
        chunks = batch.iter_candidate_chunks(TripleIndex(town_graph.train))
        return np.hstack([chunk.scores[: batch.query_count, : len(chunk.ids)] for chunk in chunks])

    (batch,) = scorer.iter_query_batches(queries)
    scores = score_all_entities(batch)
    answer_scores = scores[np.arange(len(queries)), answers]
    np.testing.assert_allclose(batch.score_answers(answers)[: len(queries)], answer_scores, atol=1e-4)
    single_query_scores = np.vstack(list(map(score_all_entities, scorer.iter_query_batches(queries, 1))))
    np.testing.assert_allclose(single_query_scores, scores, atol=1e-4)
    rows = trained_model.classify(convert_to_labels(town_graph, town_graph.test[:10])).rows
    expected = answer_scores.reshape(2, -1).mean(axis=0)[:10]
    np.testing.assert_allclose([row["score"] for row in rows], expected, atol=1e-4)


def test_update_learns_a_new_entity_and_keeps_the_accuracy(trained_model, updated_model):
    assert updated_model.graph.entities.labels == [*trained_model.graph.entities.labels, "new person"]
    assert updated_model.report["test"]["mrr"] > trained_model.report["test"]["mrr"] - 0.08
    assert "town 2" in [
        answer["entity"] for answer in updated_model.predict("new person", "lives in", top=5)["answers"]
    ]


def test_update_ignores_test_triples(trained_model, updated_model):
    other_model = kg_complete.update(replace(trained_model, graph=replace_test_split(trained_model.graph)), NEW_TRIPLES)
    assert_same_weights(other_model, updated_model)
