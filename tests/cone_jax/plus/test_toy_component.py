"""Adds a trainable component to cone-plus with this one module and one registry entry."""

from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
import pytest

import kg_complete
from cone_jax.plus.components.base import Component, FeatureSpec, QueryFeatures, TrainingJob
from cone_jax.plus.components.query_embedding import QueryEmbedding
from cone_jax.plus.registry import COMPONENTS
from kg_core.data.graph import convert_to_queries, get_directed_relations
from kg_core.errors import InputError
from kg_core.training.trainer import StepMetrics

BUILT_IN_NAMES = ",".join(COMPONENTS)


@dataclass(frozen=True)
class ToyTrainer:
    """Gradient descent on the squared error to `targets`."""

    targets: np.ndarray
    steps_per_epoch = 1
    max_steps_per_call = 1

    def init_state(self):
        return {"answer_rates": np.zeros_like(self.targets)}

    def run_steps(self, state, start_step, step_count, total_steps):
        errors = state["answer_rates"] - self.targets
        return {"answer_rates": state["answer_rates"] - errors / 2}, StepMetrics(float(np.mean(errors**2)))

    def get_weights(self, state):
        return state

    def serialize_state(self, state):
        return state

    def deserialize_state(self, arrays):
        return dict(arrays)


class ToyComponent(Component):
    """Scores a candidate by the fraction of the triples of the query's directed relation that it answers."""

    is_fine_tuned_after_minor_change = True

    @property
    def feature_specs(self):
        return (FeatureSpec("answer_rate", initial_weight=5.0, is_nonnegative=True),)

    @property
    def entity_table_paths(self):
        return ((self.name, "answer_rates"),)

    def build_training_job(self, inputs):
        queries, answers = convert_to_queries(inputs.graph.train)
        counts = np.zeros((len(inputs.graph.entities), 2 * len(inputs.graph.relations)), np.float32)
        np.add.at(counts, (answers, get_directed_relations(queries)), 1)
        return TrainingJob(ToyTrainer(counts / counts.sum(axis=0)), default_step_count=10, scores_per_step=counts.size)

    def resize_params(self, params, old_graph, graph):
        new_entity_count = len(graph.entities) - len(old_graph.entities)
        new_relation_count = len(graph.relations) - len(old_graph.relations)
        padding = (0, new_entity_count), (0, 2 * new_relation_count)
        return self.config, {"answer_rates": np.pad(params["answer_rates"], padding)}

    def encode_queries(self, weights, features, queries):
        one_hot = jnp.eye(2 * self.config.relation_count)[get_directed_relations(queries)]
        return QueryFeatures({"answer_rate": QueryEmbedding.from_vectors(one_hot)})

    def encode_candidates(self, weights, features, ids):
        return {"answer_rate": [weights[self.name]["answer_rates"][ids]]}


def register_toy_component(monkeypatch):
    monkeypatch.setitem(COMPONENTS, "toy", f"{__name__}:ToyComponent")


def get_scores(model, head, relation):
    answers = model.predict(head, relation, top=999)["answers"]
    return {answer["entity"]: answer["score"] for answer in answers}


def test_registered_component_is_trained_saved_loaded_and_updated(town_graph, tmp_path, monkeypatch):
    register_toy_component(monkeypatch)
    options = {"dim": 16, "without": "complex,reader,pointer", "text_encoder": "none"}
    model = kg_complete.train(town_graph, **options, out=tmp_path)
    assert model.report["parts"] == ["rotate", "toy"]
    assert [(stage["name"], stage["steps"]) for stage in model.report["stages"]][1:] == [("toy", 10)]
    assert "toy.answer_rate" in model.settings["feature_names"]

    loaded_model = kg_complete.load(tmp_path)
    scores = get_scores(loaded_model, "person 1", "lives in")
    assert scores == get_scores(model, "person 1", "lives in")
    zero_weights = model.weights | {"toy": {"answer_rates": np.zeros_like(model.weights["toy"]["answer_rates"])}}
    scores_without_toy = get_scores(replace(model, weights=zero_weights), "person 1", "lives in")
    assert scores["town 0"] - scores["person 0"] > 0.1 + scores_without_toy["town 0"] - scores_without_toy["person 0"]

    updated_model = kg_complete.update(loaded_model, [(f"person {index}", "visits", "museum") for index in range(5)])
    graph = updated_model.graph
    answer_rates = updated_model.weights["toy"]["answer_rates"]
    assert answer_rates[graph.entities.ids["museum"], 2 * graph.relations.ids["visits"]] == pytest.approx(1, abs=0.01)
    assert updated_model.predict("person 30", "visits", top=1)["answers"][0]["entity"] == "museum"

    monkeypatch.undo()
    with pytest.raises(InputError, match="has the component 'toy'"):
        kg_complete.load(tmp_path)


def test_model_saved_without_component_keeps_its_scores(plus_model, plus_directory, product_graph, monkeypatch):
    query = product_graph.entities.labels[0], "sold in"
    expected_scores = get_scores(plus_model, *query)
    register_toy_component(monkeypatch)
    assert get_scores(kg_complete.load(plus_directory), *query) == expected_scores


def test_without_flag_accepts_registered_component(town_graph, monkeypatch):
    with pytest.raises(InputError, match="--without takes some of"):
        kg_complete.train(town_graph, without="toy")
    register_toy_component(monkeypatch)
    with pytest.raises(InputError, match="at least one component"):
        kg_complete.train(town_graph, without=f"{BUILT_IN_NAMES},toy")
