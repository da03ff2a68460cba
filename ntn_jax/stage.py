"""The NTN's only training stage: its evaluation schedule, its validation metric and its report."""

from collections.abc import Sequence
from math import ceil
from typing import Any

from kg_core.calibration.thresholds import compute_triple_probabilities, fit_thresholds
from kg_core.data.graph import Graph
from kg_core.evaluation.classification import compute_classification_metrics
from kg_core.evaluation.protocols import build_labeled_validation, has_labeled_validation
from kg_core.evaluation.validation import ValidationSet
from kg_core.family import FitReport, FitResult, GenerationRecord
from kg_core.runtime.devices import store_weights
from kg_core.scoring.scorer import BoundScorer
from kg_core.scoring.triples import compute_triple_scores
from kg_core.training.loop import FitContext, run_stage
from kg_core.training.stage import StageCost, StageSpec, Validator
from kg_core.training.trainer import StageResult, StopReason
from ntn_jax.config import NtnConfig
from ntn_jax.problem import Problem
from ntn_jax.trainer import SearchTrainer, TrainState

MAX_EVALUATIONS_WITHOUT_IMPROVEMENT = 5
_TARGET_EVALUATION_COUNT = 20
_MAX_EVALUATION_INTERVAL = 25


class EvaluationSteps(Sequence[int]):
    """The evaluated generations: each multiple of an interval, and the last. It is lazy, as a `range` is."""

    def __init__(self, generation_count: int) -> None:
        interval = min(ceil(generation_count / _TARGET_EVALUATION_COUNT), _MAX_EVALUATION_INTERVAL)
        self._multiples = range(interval, generation_count + interval, interval)
        self._generation_count = generation_count

    def __len__(self) -> int:
        return len(self._multiples)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [min(step, self._generation_count) for step in self._multiples[index]]
        return min(self._multiples[index], self._generation_count)

    def __contains__(self, step: Any) -> bool:
        return step == self._generation_count or (step < self._generation_count and step in self._multiples)


def _build_validator(trainer: SearchTrainer, graph: Graph) -> Validator[TrainState]:
    """Returns a validator whose metric is the AUC if validation has false triples, and otherwise the MRR."""
    validation_set = ValidationSet(graph)
    if not has_labeled_validation(graph):
        return Validator(validation_set, trainer.bind_scorer)
    rows = build_labeled_validation(graph)

    def compute_auc(scorer: BoundScorer) -> float:
        scores = compute_triple_scores(scorer, rows.triples)
        thresholds = fit_thresholds(scores, rows, len(graph.relations))
        probabilities = compute_triple_probabilities(thresholds, rows.triples, scores)
        return compute_classification_metrics(probabilities, rows.is_true)["auc"] or 0.0

    return Validator(validation_set, trainer.bind_scorer, "AUC", compute_auc)


def _build_history(result: StageResult, uses_auc: bool) -> list[GenerationRecord]:
    """Returns a record per generation. Evaluated ones have a validation key, which is None without validation."""
    evaluation_steps = EvaluationSteps(result.planned_step_count)
    is_validated = result.best_metric is not None
    last_evaluated_step = None if result.stop_reason == StopReason.NON_FINITE_LOSS else result.step_count
    records = []
    for entry in result.history:
        record = GenerationRecord(
            number=entry.step,
            cost=entry.loss,
            evaluations=entry.cost_evaluation_count or 0,
            seconds=entry.training_seconds,
        )
        is_scheduled = entry.step in evaluation_steps or entry.step == last_evaluated_step
        if entry.valid_metric is not None or (is_scheduled and not is_validated):
            record["valid_auc" if uses_auc else "valid_mrr"] = entry.valid_metric
        records.append(record)
    return records


def run_search(problem: Problem, graph: Graph, context: FitContext) -> FitResult[NtnConfig]:
    """Runs the search of `problem.config`, or resumes it from its checkpoint.

    Returns:
        The moving average at its best evaluation, or at its last one without early stopping; and a report with the
        stop reason and a record for each generation.
    """
    config = problem.config
    trainer = SearchTrainer(problem)
    spec = StageSpec(
        name="search",
        step_count=config.generations,
        list_evaluation_steps=EvaluationSteps,
        cost=StageCost(scores_per_query=len(graph.entities)),
        stops_early=config.early_stopping,
        may_shorten=False,
        max_evaluations_without_improvement=MAX_EVALUATIONS_WITHOUT_IMPROVEMENT,
        records_every_call=True,
        step_unit="generation",
    )
    # Without early stopping, the validator only measures the ranking rate, from which postprocessing time is reserved.
    needs_validator = config.early_stopping or context.budget.postprocessing_query_count > 0
    result = run_stage(spec, trainer, _build_validator(trainer, graph) if needs_validator else None, context)
    history = _build_history(result, uses_auc=has_labeled_validation(graph))
    return FitResult(
        config, store_weights(result.weights), FitReport(stop_reason=result.stop_reason.value, history=history)
    )
