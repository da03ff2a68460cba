"""The callbacks that a user passes to `train` and `update`."""

from dataclasses import replace

import pytest

import kg_complete
from tests.support.models import assert_same_weights, train_plus

NEW_TRIPLES = [("person 1", "knows", "person 2")]


class RecordingCallback(kg_complete.Callback):
    """Records every evaluation, and requests a stop once it has seen one of `stop_stage`."""

    def __init__(self, stop_stage=None):
        self.evaluations = []
        self._stop_stage = stop_stage

    def on_evaluation(self, metrics):
        assert isinstance(metrics, kg_complete.EvaluationMetrics)
        self.evaluations.append(metrics)

    def is_stop_requested(self):
        return self._stop_stage in self.list_stages()

    def list_stages(self):
        return list(dict.fromkeys(metrics.stage for metrics in self.evaluations))

    def assert_matches_stages(self, report):
        actual = [(metrics.stage, metrics.step, metrics.loss, metrics.valid_metric) for metrics in self.evaluations]
        expected = [
            (stage["name"], row["step"], row["loss"], row["valid_mrr"])
            for stage in report["stages"]
            for row in stage["history"]
        ]
        assert actual == expected


def test_callback_receives_cone_evaluations_and_changes_no_weight(town_graph, model):
    callback = RecordingCallback()
    trained = kg_complete.train(town_graph, "cone-rotate", dim=16, callbacks=[callback])
    assert callback.list_stages() == ["decoder", "encoder"]
    callback.assert_matches_stages(trained.report)
    assert_same_weights(trained, model)


def test_callback_receives_ntn_evaluations(town_graph):
    callback = RecordingCallback()
    report = kg_complete.train(town_graph, "ntn", dim=8, entities="free", callbacks=[callback]).report
    assert callback.list_stages() == ["search"]
    expected = [(row["number"], row["valid_mrr"]) for row in report["history"] if "valid_mrr" in row]
    assert [(metrics.step, metrics.valid_metric) for metrics in callback.evaluations] == expected


def test_callback_receives_cone_plus_evaluations(product_graph):
    callback = RecordingCallback()
    trained = train_plus(product_graph, epochs=1, callbacks=[callback])
    assert callback.list_stages() == ["rotate", "complex", "reader", "pointer"]
    callback.assert_matches_stages(trained.report)


def test_callback_receives_update_evaluations(model):
    callback = RecordingCallback()
    updated = kg_complete.update(model, NEW_TRIPLES, callbacks=[callback])
    assert callback.list_stages() == ["update"]
    callback.assert_matches_stages(updated.report)


@pytest.mark.parametrize(
    ("stop_stage", "expected_stages"), [("decoder", ["decoder"]), ("update", ["decoder", "encoder", "update"])]
)
def test_stop_request_in_training_or_refit_saves_a_resumable_run(town_graph, tmp_path, stop_stage, expected_stages):
    options = {"data": replace(town_graph, held_out=("valid", "test")), "model": "cone-rotate", "dim": 16}
    callback = RecordingCallback(stop_stage)
    with pytest.raises(kg_complete.Interrupted) as raised:
        kg_complete.train(**options, out=tmp_path, callbacks=[callback])
    assert callback.list_stages() == expected_stages
    assert raised.value.is_saved
    assert raised.value.model.report["test"]["queries"] == 2 * len(town_graph.test)
    assert_same_weights(kg_complete.load(tmp_path), raised.value.model)
    assert kg_complete.train(**options, out=tmp_path, resume=True).report["refit"]["stop_reason"] == "completed"


def test_stop_request_in_update_saves_nothing(model, tmp_path):
    with pytest.raises(kg_complete.Interrupted) as raised:
        kg_complete.update(model, NEW_TRIPLES, out=tmp_path / "new", callbacks=[RecordingCallback("update")])
    assert not raised.value.is_saved
    assert not (tmp_path / "new").exists()


def test_train_rejects_a_callback_of_another_type(town_graph):
    with pytest.raises(kg_complete.InputError, match=r"instances of kg_complete\.Callback"):
        kg_complete.train(town_graph, callbacks=[print])
