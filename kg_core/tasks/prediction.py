"""Link prediction: answers to queries that omit the head, the relation or the tail."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from kg_core.calibration.answer_counts import RATE_FEATURE
from kg_core.calibration.candidates import concatenate_candidates
from kg_core.calibration.thresholds import compute_triple_logits
from kg_core.data.arrays import Floats, Ids, Mask, Queries, Triples, count_earlier_keys, pack_pairs, sort_unique_keys
from kg_core.data.graph import Graph, convert_to_queries, convert_to_triples
from kg_core.data.vocabulary import Vocabulary
from kg_core.errors import InputError
from kg_core.scoring.scorer import QUERY_BATCH_SIZE
from kg_core.scoring.top_k import REFERENCE_COUNT, AnswerPairs, choose_batch_size
from kg_core.scoring.triples import compute_triple_scores
from kg_core.tasks.discovery import Discovery
from kg_core.tasks.explanation import Explainer, PathAttribution, merge_directions
from kg_core.tasks.results import (
    Answer,
    Evidence,
    KnownAnswer,
    Prediction,
    ScoredTriple,
    build_answers,
    build_evidence,
    build_scored_triples,
)
from kg_core.tasks.rules import MAX_RULE_COUNT, RuleEvidence, build_rule_evidence
from kg_core.tasks.suggestion import Suggester, Suggestions

if TYPE_CHECKING:
    from kg_core.rules.mining import RuleMiner

MISSING_ID = -1
"""The id of the element of a triple that a query omits."""

_TRIPLE_BATCH_SIZE = 16 * QUERY_BATCH_SIZE
_BATCHES_PER_GROUP = 4
"""The answers to this many batches share the batches of their opposite queries."""


@dataclass(frozen=True)
class PredictionOptions:
    top_k: int
    include_known: bool
    """Whether to keep the answers that complete a triple of the graph."""
    explain: bool
    candidate_ids: Ids | None
    """Sorted ids of the entities, or of the relations, that may be answers. None for all."""


def _is_omitted(label: str | None) -> bool:
    return label in (None, "")


def _resolve_optional_id(vocabulary: Vocabulary, label: str | None) -> int:
    return MISSING_ID if _is_omitted(label) else vocabulary.resolve_id(str(label))


def _get_optional_label(vocabulary: Vocabulary, label_id: int) -> str | None:
    return None if label_id == MISSING_ID else vocabulary.labels[label_id]


def parse_query(graph: Graph, head: str | None, relation: str | None, tail: str | None) -> tuple[int, int, int]:
    """Resolves labels or names to ids, with `MISSING_ID` for the element that is None or empty.

    In a graph with one relation, a query for an entity may omit the relation too.

    Raises:
        InputError: The query does not omit exactly one element, or has an unknown label.
    """
    entities = graph.entities
    relations = graph.relations
    if len(relations) == 1 and _is_omitted(relation) and _is_omitted(head) != _is_omitted(tail):
        relation = relations.labels[0]
    if sum(map(_is_omitted, (head, relation, tail))) != 1:
        raise InputError(
            "A query needs a relation and either a head or a tail, or else a head and a tail alone; "
            f"got head={head!r}, relation={relation!r}, tail={tail!r}."
        )
    return (
        _resolve_optional_id(entities, head),
        _resolve_optional_id(relations, relation),
        _resolve_optional_id(entities, tail),
    )


def _select_best(
    suggestions: Suggestions, query_rows: NDArray[np.intp], query_count: int, top_k: int
) -> list[Suggestions]:
    """Returns the `top_k` suggestions of each query, by descending probability and then score."""
    order = np.lexsort((-suggestions.scores, -suggestions.probabilities, query_rows))
    offsets = np.searchsorted(query_rows[order], np.arange(query_count + 1))
    return [suggestions.select_rows(order[start:end][:top_k]) for start, end in pairwise(offsets)]


class LinkPredictor:
    """Answers queries with a calibrated model. `thresholds` are those of classification, if the model has any."""

    def __init__(self, suggester: Suggester, thresholds: Floats | None) -> None:
        self.suggester = suggester
        self._thresholds = thresholds
        self._finder = suggester.finder
        self.scorer = suggester.finder.scorer
        self.graph = suggester.finder.graph

    def predict_queries(self, queries: Triples, options: PredictionOptions) -> Iterator[Prediction]:
        """Yields a prediction for each of `queries`, which are results of `parse_query`, lazily and in order."""
        predicts_relation = queries[:, 1] == MISSING_ID
        entity_answers = self._predict_entities(queries[~predicts_relation], options)
        relation_answers = self._predict_relations(queries[predicts_relation], options)
        for head, relation, tail in queries.tolist():
            prediction = Prediction(
                head=_get_optional_label(self.graph.entities, head),
                relation=_get_optional_label(self.graph.relations, relation),
                tail=_get_optional_label(self.graph.entities, tail),
                answers=next(relation_answers if relation == MISSING_ID else entity_answers),
                known=self._find_known_answers(head, relation, tail),
            )
            is_unanswered = relation != MISSING_ID and not prediction["known"]
            if is_unanswered and (warning := self._describe_mismatch(max(head, tail), relation, head == MISSING_ID)):
                prediction["warning"] = warning
            yield prediction

    def build_discovery_results(self, discovery: Discovery, explain: bool) -> list[ScoredTriple]:
        """Converts discovered triples to results by label, with their evidence if `explain` is set."""
        evidence = self._explain_triples(discovery.suggestions) if explain else None
        return build_scored_triples(self.graph, discovery, self.suggester.has_probabilities, evidence)

    @cached_property
    def rule_miner(self) -> "RuleMiner":
        from kg_core.rules.mining import RuleMiner  # SciPy is slow to import.

        return RuleMiner(self.graph)

    def _describe_mismatch(self, anchor: int, relation: int, predicts_head: bool) -> str | None:
        def describe_side(directed_relation: int) -> str:
            side = "tail" if directed_relation % 2 else "head"
            return f"the {side} of '{self.graph.relations.get_display_name(directed_relation // 2)}'"

        directed_relation = 2 * relation + (predicts_head and relation not in self.graph.undirected.relations)
        if (mismatch := self._finder.counts.find_type_mismatch(anchor, directed_relation)) is None:
            return None
        if mismatch.is_type:
            group = f"have the type '{self.graph.types.vocabulary.get_display_name(mismatch.signature)}'"
        else:
            group = f"are {describe_side(mismatch.signature)}"
        return (
            f"The query may make no sense for {self.graph.entities.get_display_name(anchor)}: of the "
            f"{mismatch.entity_count:,} entities that, like it, {group}, none is {describe_side(directed_relation)}."
        )

    def _find_known_answers(self, head: int, relation: int, tail: int) -> list[KnownAnswer]:
        if relation == MISSING_ID:
            vocabulary = self.graph.relations
            triples = np.column_stack(np.broadcast_arrays(head, np.arange(len(vocabulary)), tail)).astype(np.int32)
            ids = np.flatnonzero(self._finder.stored.contains_triples(triples))
        else:
            vocabulary = self.graph.entities
            query = np.array([[max(head, tail), relation, head == MISSING_ID]], np.int32)
            ids = np.unique(self._finder.stored.find_answers(query)[1]).astype(np.intp)
        return [
            KnownAnswer(entity=vocabulary.labels[index], name=vocabulary.get_display_name(index))
            for index in ids.tolist()
        ]

    def _find_rules(self, triples: Triples) -> list[list[RuleEvidence]]:
        return [
            [
                build_rule_evidence(match, tail, self.graph)
                for match in self.rule_miner.find_matches(head, relation, tail, MAX_RULE_COUNT)
            ]
            for head, relation, tail in triples.tolist()
        ]

    def _find_paths(self, queries: Queries, answers: list[Ids]) -> list[list[list[PathAttribution]]]:
        """`Explainer.explain_answers`, with no paths for a model that follows none."""
        if not isinstance(self.scorer.scorer, Explainer):
            return [[[] for _ in ids] for ids in answers]
        return self.scorer.scorer.explain_answers(self.scorer, queries, answers)

    def _explain_triples(self, suggestions: Suggestions) -> list[Evidence]:
        """Merges the paths that each triple's tail query and head query find."""
        triples = suggestions.triples
        queries, answers = convert_to_queries(triples)
        paths_by_query = self._find_paths(queries, list(answers[:, None]))
        query_pairs = zip(paths_by_query[: len(triples)], paths_by_query[len(triples) :], strict=True)
        paths_by_triple = [merge_directions(forward, backward) for (forward,), (backward,) in query_pairs]
        return build_evidence(self.graph, self._find_rules(triples), paths_by_triple, suggestions.scores)

    def _list_known_candidates(self, queries: Queries, options: PredictionOptions) -> AnswerPairs:
        """Returns the answers that the search filters, but that may be in the result."""
        find_answers = self._finder.find_answers if options.include_known else self._finder.find_implied_answers
        keys = sort_unique_keys(pack_pairs(*find_answers(queries)))
        rows, answers = keys >> 32, keys.astype(np.int32)
        is_kept: Mask = ~self._finder.stored.contains_triples(convert_to_triples(queries[rows], answers))
        is_kept |= options.include_known
        if options.candidate_ids is not None:
            is_kept &= np.isin(answers, options.candidate_ids)
        return rows[is_kept], answers[is_kept]

    def _rank_entities(self, queries: Queries, options: PredictionOptions, batch_size: int) -> list[Suggestions]:
        """Orders by probability the best answers by score, together with the best implied ones."""
        depth = max(options.top_k, REFERENCE_COUNT)
        requested = self._list_known_candidates(queries, options)
        batches = self._finder.iter_candidates(queries, depth, batch_size, requested, options.candidate_ids)
        found = concatenate_candidates(list(batches))
        found = found.select_rows(np.lexsort((found.answers, -found.scores)))
        is_implied = self.suggester.find_premises(found.triples)[0] >= 0
        pool = found.select_rows(count_earlier_keys(2 * found.rows + is_implied) < depth)
        return _select_best(self.suggester.rate_candidates(pool, batch_size), pool.rows, len(queries), options.top_k)

    def _predict_entities(self, partial_triples: Triples, options: PredictionOptions) -> Iterator[list[Answer]]:
        heads, relations, tails = partial_triples.T
        all_queries = np.column_stack([np.maximum(heads, tails), relations, heads == MISSING_ID])
        all_queries = self._finder.normalize_queries(all_queries)
        batch_size = choose_batch_size(len(all_queries), min(options.top_k, self.scorer.entity_count))
        for start in range(0, len(all_queries), _BATCHES_PER_GROUP * batch_size):
            queries = all_queries[start : start + _BATCHES_PER_GROUP * batch_size]
            rankings = self._rank_entities(queries, options, batch_size)
            columns = (2 - 2 * queries[:, 2]).tolist()
            answer_ids = [ranking.triples[:, column] for ranking, column in zip(rankings, columns, strict=True)]
            paths_by_query = self._find_paths(queries, answer_ids) if options.explain else None
            for row, ranking in enumerate(rankings):
                evidence = None
                if paths_by_query is not None:
                    rules = self._find_rules(ranking.triples)
                    evidence = build_evidence(self.graph, rules, paths_by_query[row], ranking.scores)
                yield build_answers(self.graph, ranking, columns[row], self.suggester.has_probabilities, evidence)

    def _rank_relations(self, triples: Triples, query_count: int, options: PredictionOptions) -> list[Suggestions]:
        """Orders by probability the best relations by classification logit and by their rates of missing answers.

        `triples` has an equal number of consecutive rows for each query.
        """
        query_rows = np.arange(len(triples)) // (len(triples) // query_count)
        if not options.include_known:
            is_absent = ~self._finder.stored.contains_triples(triples)
            triples, query_rows = triples[is_absent], query_rows[is_absent]
        scores = compute_triple_scores(self.scorer, triples)
        queries, answers = convert_to_queries(triples)
        queries = self._finder.normalize_queries(queries)
        log_rates = self._finder.counts.compute_features(queries)[:, RATE_FEATURE].reshape(2, -1).mean(axis=0)
        priorities = compute_triple_logits(self._thresholds, triples, scores) + log_rates
        order = np.lexsort((-priorities, self.suggester.find_premises(triples)[0] < 0))
        rows = order[count_earlier_keys(query_rows[order]) < max(options.top_k, REFERENCE_COUNT)]
        batch_size = choose_batch_size(len(rows), REFERENCE_COUNT)
        pool = self._finder.score_answers(queries[rows], answers[rows], batch_size)
        suggestions = self.suggester.rate_candidates(pool, batch_size)._replace(scores=scores[rows])
        return _select_best(suggestions, query_rows[rows], query_count, options.top_k)

    def _predict_relations(self, partial_triples: Triples, options: PredictionOptions) -> Iterator[list[Answer]]:
        candidate_ids = options.candidate_ids
        if candidate_ids is None:
            candidate_ids = np.arange(len(self.graph.relations), dtype=np.int32)
        batch_size = max(_TRIPLE_BATCH_SIZE // len(candidate_ids), 1)
        for start in range(0, len(partial_triples), batch_size):
            batch = partial_triples[start : start + batch_size]
            triples = np.repeat(batch, len(candidate_ids), axis=0)
            triples[:, 1] = np.resize(candidate_ids, len(triples))
            for ranking in self._rank_relations(triples, len(batch), options):
                evidence = self._explain_triples(ranking) if options.explain else None
                yield build_answers(self.graph, ranking, 1, self.suggester.has_probabilities, evidence)
