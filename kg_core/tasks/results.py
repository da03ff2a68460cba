"""The result types of the tasks, and their construction from ids. Their keys are those of the JSON output."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple, NotRequired, TypedDict

from kg_core.data.arrays import Floats, Triples
from kg_core.data.graph import Graph
from kg_core.evaluation.classification import DECISION_THRESHOLD
from kg_core.evaluation.metrics import DiscoveryPrecision, LabeledInputMetrics
from kg_core.readers.table import SkippedRow, Table
from kg_core.tasks.discovery import Discovery
from kg_core.tasks.explanation import FormattedPath, PathAttribution, convert_path_to_labels, format_path
from kg_core.tasks.rules import RuleEvidence
from kg_core.tasks.suggestion import Suggestions


class Evidence(TypedDict, total=False):
    """The keys that a result has if an explanation was requested."""

    rules: list[RuleEvidence]
    """The rules that imply the triple, best first. They are independent of the model's score."""
    evidence: list[list[list[str]]]
    """Paths in descending order of contribution, each a list of [start, edge type, end] labels."""
    reasons: list[FormattedPath]
    """The same paths as text, with their fractions of the score."""


class _Implication(TypedDict):
    implied_by: list[str] | None
    """The labels of a stored triple that implies this one, such as its reverse under a symmetric relation."""


class Answer(_Implication, Evidence):
    entity: str
    """The label of an entity or, if the query omits the relation, of a relation."""
    name: str
    score: float
    probability: float | None


class KnownAnswer(TypedDict):
    entity: str
    name: str


class Prediction(TypedDict):
    """A query's labels, with None for the omitted one, and its answers, best first."""

    head: str | None
    relation: str | None
    tail: str | None
    answers: list[Answer]
    known: list[KnownAnswer]
    """The answers that the graph has, in the order of their labels' ids."""
    warning: NotRequired[str]
    """Why the query makes no sense for its entity's type."""
    error: NotRequired[str]
    """Why `skip_invalid` skipped the query, which then has its cells as written, and no answers."""


class _TripleScore(TypedDict):
    head: str
    relation: str
    tail: str
    score: float
    probability: float | None


class ScoredTriple(_TripleScore, _Implication, Evidence):
    """A discovered triple."""

    pattern: str | None
    """What it shares with many other likely triples, by name, such as `? | citizen of | Peru`."""
    pattern_size: int
    """The number of triples of that pattern that the search found, listed or not. 1 without a pattern."""


class ClassifiedTriple(_TripleScore):
    true: bool | None
    """None if the model has no classification calibrator."""
    prior: float
    """The fraction of true rows that `probability` assumes."""


class SkippedTriple(TypedDict):
    """A row to classify that `skip_invalid` skipped, with its cells as written."""

    head: str
    relation: str
    tail: str
    score: None
    probability: None
    true: None
    error: str


class DiscoveryResult(NamedTuple):
    facts: list[ScoredTriple]
    precision: DiscoveryPrecision | None
    """Of `facts`. None if it can be neither measured nor estimated."""


class ClassificationResult(NamedTuple):
    rows: list[ClassifiedTriple | SkippedTriple]
    metrics: LabeledInputMetrics | None
    """None if the rows were not labeled."""


def build_skipped_prediction(row: SkippedRow) -> Prediction:
    head, relation, tail = (cell or None for cell in row.cells or ("", "", ""))
    return Prediction(head=head, relation=relation, tail=tail, answers=[], known=[], error=row.error)


def build_skipped_triple(row: SkippedRow) -> SkippedTriple:
    head, relation, tail = row.cells or ("", "", "")
    return SkippedTriple(
        head=head, relation=relation, tail=tail, score=None, probability=None, true=None, error=row.error
    )


def insert_skipped_rows[T](results: Iterable[T], table: Table, build_result: Callable[[SkippedRow], T]) -> Iterator[T]:
    """Yields `results`, one for each row of `table`, and a result for each of its skipped rows, in source order."""
    skipped_results = ((row.row_number, build_result(row)) for row in sorted(table.skipped_rows))
    numbered_results = zip(table.row_numbers.tolist(), results, strict=True)
    return map(itemgetter(1), heapq.merge(numbered_results, skipped_results, key=itemgetter(0)))


def build_evidence(
    graph: Graph,
    rules_by_result: Sequence[list[RuleEvidence]],
    paths_by_result: Sequence[list[PathAttribution]],
    scores: Floats,
) -> list[Evidence]:
    """Returns the evidence of each answer or triple, given its rules, its paths and its score."""
    return [
        Evidence(
            rules=rules,
            evidence=[convert_path_to_labels(path, graph) for path in paths],
            reasons=[format_path(path, score, graph) for path in paths],
        )
        for rules, paths, score in zip(rules_by_result, paths_by_result, scores.tolist(), strict=True)
    ]


def _list_probabilities(probabilities: Floats | None, row_count: int) -> Sequence[float | None]:
    return [None] * row_count if probabilities is None else probabilities.tolist()


def _list_evidence(evidence: list[Evidence] | None, row_count: int) -> list[Evidence]:
    return [Evidence()] * row_count if evidence is None else evidence


def _list_premises(graph: Graph, suggestions: Suggestions) -> list[list[str] | None]:
    entities = graph.entities.labels
    return [
        None if rule < 0 else [entities[head], graph.relations.labels[relation], entities[tail]]
        for rule, (head, relation, tail) in zip(suggestions.rules.tolist(), suggestions.premises.tolist(), strict=True)
    ]


def build_answers(
    graph: Graph, suggestions: Suggestions, column: int, has_probabilities: bool, evidence: list[Evidence] | None
) -> list[Answer]:
    """Returns each of `suggestions` as an answer to a query for its `column`."""
    vocabulary = graph.relations if column == 1 else graph.entities
    row_count = len(suggestions.triples)
    rows = zip(
        suggestions.triples[:, column].tolist(),
        suggestions.scores.tolist(),
        _list_probabilities(suggestions.probabilities if has_probabilities else None, row_count),
        _list_premises(graph, suggestions),
        _list_evidence(evidence, row_count),
        strict=True,
    )
    return [
        {
            "entity": vocabulary.labels[answer_id],
            "name": vocabulary.get_display_name(answer_id),
            "score": score,
            "probability": probability,
            "implied_by": premise,
            **answer_evidence,
        }
        for answer_id, score, probability, premise, answer_evidence in rows
    ]


def _iter_triple_scores(
    graph: Graph, triples: Triples, scores: Floats, probabilities: Floats | None
) -> Iterator[_TripleScore]:
    entity_labels = graph.entities.labels
    relation_labels = graph.relations.labels
    rows = zip(triples.tolist(), scores.tolist(), _list_probabilities(probabilities, len(triples)), strict=True)
    for (head, relation, tail), score, probability in rows:
        yield {
            "head": entity_labels[head],
            "relation": relation_labels[relation],
            "tail": entity_labels[tail],
            "score": score,
            "probability": probability,
        }


def build_scored_triples(
    graph: Graph, discovery: Discovery, has_probabilities: bool, evidence: list[Evidence] | None
) -> list[ScoredTriple]:
    suggestions, patterns = discovery
    probabilities = suggestions.probabilities if has_probabilities else None
    rows = zip(
        _iter_triple_scores(graph, suggestions.triples, suggestions.scores, probabilities),
        _list_premises(graph, suggestions),
        patterns,
        _list_evidence(evidence, len(patterns)),
        strict=True,
    )
    return [
        {**row, "implied_by": premise, "pattern": pattern.text, "pattern_size": pattern.size, **triple_evidence}
        for row, premise, pattern, triple_evidence in rows
    ]


def build_classified_triples(
    graph: Graph, triples: Triples, scores: Floats, probabilities: Floats | None, prior: float
) -> list[ClassifiedTriple]:
    return [
        {
            **row,
            "true": None if row["probability"] is None else row["probability"] >= DECISION_THRESHOLD,
            "prior": prior,
        }
        for row in _iter_triple_scores(graph, triples, scores, probabilities)
    ]
