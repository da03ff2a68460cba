"""The report's optional sections: the frequency baseline, completeness, rules and sample suggestions."""

from math import ceil
from pathlib import Path

import jax
import numpy as np

from kg_complete.loading import load
from kg_complete.model import Model
from kg_complete.report.schema import TrainingReport
from kg_core.data.arrays import count_earlier_keys
from kg_core.data.graph import convert_to_queries
from kg_core.data.statistics import select_report_split
from kg_core.evaluation.baseline import evaluate_frequency_baseline
from kg_core.readers.records import FilePath
from kg_core.runtime.deadline import Deadline, Stopwatch, take_until
from kg_core.scoring.scorer import QUERY_BATCH_SIZE
from kg_core.storage.model_directory import lock_model, write_report
from kg_core.tasks.discovery import Discovery, DiscoveryLimits, discover_triples
from kg_core.tasks.rules import RuleResult, build_rule_result
from kg_core.training.budget import MeasuredRates, TimeBudget

_SUGGESTION_COUNT = 12
_DISCOVERED_TRIPLE_COUNT = 200
_SUGGESTIONS_PER_RELATION_ROUND = 2
_MAX_QUERY_BATCH_COUNT = 2
_EXTRA_BATCH_COUNT = 2
"""Scoring and explaining the discovered triples takes as long as this many batches of queries."""
_MAX_RULE_RELATION_COUNT = 20
_RULES_PER_RELATION = 2
_MAX_RULE_LENGTH = 2
# Under a time limit, a larger graph gets no rules, because the time to mine them is not planned.
_MAX_TIMED_RULE_TRIPLE_COUNT = 500_000
# A top-k search of a batch, or scoring a batch of triples, takes up to this many times as long as ranking it.
_RANKINGS_PER_BATCH = 2
# Discovery compiles the top-k search and the scoring of triples for its own shapes.
_COMPILATION_COUNT = 2


def add_baseline(model: Model) -> Model:
    """Returns the model with the frequency baseline on the queries that it was evaluated on in its report."""
    graph = model.graph
    is_test = select_report_split(model.report) == "test"
    metrics = model.report["test"] if is_test else model.report["valid"]
    triples = graph.exclude_training_triples(graph.select_targets(graph.test if is_test else graph.valid))
    if metrics is None or not len(triples):
        return model
    baseline = evaluate_frequency_baseline(graph, triples, metrics["queries"])
    return model.replace_results(model.report | {"baseline": baseline})


def _measure_batch_seconds(model: Model) -> float:
    """Estimates the seconds to rank one batch of queries, by timing its encoding and one chunk of candidates."""
    scorer = model.bound_scorer
    queries = convert_to_queries(model.graph.train[:QUERY_BATCH_SIZE])[0]
    for _ in range(2):  # The first pass compiles.
        stopwatch = Stopwatch()
        batch = next(scorer.iter_query_batches(queries))
        jax.block_until_ready(batch.score_candidates(np.arange(batch.chunk_size, dtype=np.int32)))
        first_chunk_seconds = stopwatch.elapsed_seconds
    stopwatch = Stopwatch()
    jax.block_until_ready(batch.score_candidates(np.arange(batch.chunk_size, dtype=np.int32)))
    return first_chunk_seconds + (ceil(scorer.entity_count / batch.chunk_size) - 1) * stopwatch.elapsed_seconds


def _estimate_compile_seconds(rates: MeasuredRates, batch_seconds: float | None) -> float:
    """Estimates discovery's compile time. Without a measured rate it uses `batch_seconds`, which included compiling."""
    seconds_per_compilation = max(rates.seconds_per_compile_unit, rates.scoring_compile_seconds) or batch_seconds
    return _COMPILATION_COUNT * (seconds_per_compilation or 0.0)


def _plan_discovery(model: Model, budget: TimeBudget, batch_seconds: float | None) -> DiscoveryLimits | None:
    """Returns the limits of a search that fits `budget`, or None if none does."""
    deadline = budget.deadline
    compile_seconds = _estimate_compile_seconds(budget.rates, batch_seconds)
    if batch_seconds is None and deadline.is_finite and compile_seconds < deadline.remaining_seconds:
        batch_seconds = _measure_batch_seconds(model)
    seconds_per_batch = max(_RANKINGS_PER_BATCH * (batch_seconds or 0.0), 1e-9)
    batch_count = (deadline.remaining_seconds - compile_seconds) / seconds_per_batch - _EXTRA_BATCH_COUNT
    if batch_count < 1:
        return None
    query_count = int(min(batch_count, _MAX_QUERY_BATCH_COUNT)) * QUERY_BATCH_SIZE
    return DiscoveryLimits(
        query_count, QUERY_BATCH_SIZE, deadline.reserve_seconds(_EXTRA_BATCH_COUNT * seconds_per_batch)
    )


def _select_suggestions(discovery: Discovery) -> Discovery:
    """Selects the best triples round-robin by relation, so that one relation does not fill the sample."""
    suggestions, patterns = discovery
    round_indices = count_earlier_keys(suggestions.triples[:, 1]) // _SUGGESTIONS_PER_RELATION_ROUND
    is_unlikely = suggestions.probabilities < suggestions.probabilities.max(initial=0) / 10
    rows = np.sort(np.lexsort((round_indices, is_unlikely))[:_SUGGESTION_COUNT])
    return Discovery(suggestions.select_rows(rows), [patterns[row] for row in rows])


def _mine_best_rules(model: Model, deadline: Deadline) -> list[RuleResult]:
    """Returns the best rules of the most frequent target relations."""
    graph = model.graph
    counts = np.bincount(graph.select_targets(graph.train)[:, 1])
    relations = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _MAX_RULE_RELATION_COUNT)]
    miner = model.predictor.rule_miner
    rules = (miner.mine_rules(relation, _RULES_PER_RELATION, _MAX_RULE_LENGTH) for relation in relations.tolist())
    return [build_rule_result(rule, graph) for best in take_until(rules, deadline) for rule in best]


def compute_diagnostics(model: Model, budget: TimeBudget, batch_seconds: float | None = None) -> Model:
    """Returns the model with a new report, which has the sections that there is time for.

    Args:
        model: A calibrated model.
        budget: The time limit of the whole command.
        batch_seconds: The measured time to rank one batch of queries, or None if no split was evaluated.
    """
    graph = model.graph
    report: TrainingReport = model.report.copy()
    suggester = model.predictor.suggester
    if suggester.calibrator.example_count:
        completeness = suggester.estimate_completeness()
        report["completeness"] = {graph.relations.labels[relation]: row for relation, row in completeness.items()}
    has_time_for_rules = not budget.deadline.is_finite or len(graph.train) <= _MAX_TIMED_RULE_TRIPLE_COUNT
    if limits := _plan_discovery(model, budget, batch_seconds):
        discovery = _select_suggestions(discover_triples(suggester, graph.target_ids, _DISCOVERED_TRIPLE_COUNT, limits))
        report["suggestions"] = model.predictor.build_discovery_results(discovery, has_time_for_rules)
    if has_time_for_rules and not budget.deadline.is_expired:
        report["rules"] = _mine_best_rules(model, budget.deadline)
    return model.replace_results(report)


def rebuild_report(model_directory: FilePath) -> Path:
    """Writes a model directory's report.html again, with new suggestions, rules and completeness. Returns its path.

    The metrics are the stored ones, and no other file changes.
    """
    directory = Path(model_directory)
    with lock_model(directory):
        return write_report(directory, compute_diagnostics(load(directory), TimeBudget()).render_report())
