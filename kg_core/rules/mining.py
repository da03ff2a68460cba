"""Finds the rules that imply a triple or a relation. They are mined on demand, so a model stores none."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from kg_core.data.graph import Graph
from kg_core.rules.path_index import MAX_PATH_LENGTH, PathIndex, Paths, Steps

MIN_SUPPORT = 2

_UNSEEN_CASE_COUNT = 5
"""Added to a rule's cases when rules are ranked, so that 2 of 2 does not outrank 90 of 100."""
_MAX_WALK_COUNT = 2_000_000
_MAX_BODY_COUNT = 40
"""The most path rules of one length that are counted for one triple, or for one relation."""
_MAX_CONSTANT_COUNT = 500
_SUFFICIENT_CONFIDENCE = 0.5
"""A triple with a shorter rule of this smoothed confidence is not searched for rules of three steps."""
_SAMPLED_TRIPLE_COUNT = 30


class Rule(NamedTuple):
    """A path rule, in which the steps of `body` lead from X to Z, or a rule with constants, which has one variable.

    Attributes:
        head: The implied step, from X to Z or to the second of `constants`.
        body: The steps from X. With constants, there is one step, to the first of them.
        constants: Empty for a path rule.
        case_count: The number of distinct (X, Z) pairs, or of entities X, that satisfy the body.
        support: How many of those also satisfy the head.
    """

    head: int
    body: Steps
    constants: tuple[int, ...]
    case_count: int
    support: int

    @property
    def confidence(self) -> float:
        return self.support / self.case_count

    @property
    def smoothed_confidence(self) -> float:
        return self.support / (self.case_count + _UNSEEN_CASE_COUNT)


class RuleMatch(NamedTuple):
    """A rule that implies a triple.

    Attributes:
        rule: The rule.
        anchor: The entity X.
        intermediate_entities: A row for each path of a path rule, with its entities between X and Z.
    """

    rule: Rule
    anchor: int
    intermediate_entities: Paths


def _rank_rule(rule: Rule) -> tuple[float, int, Rule]:
    return -rule.smoothed_confidence, len(rule.body) + len(rule.constants), rule


class RuleMiner:
    """Counts rules on the training triples of `graph`, and caches the counts of path rules."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._index = PathIndex(graph.train, len(graph.entities), graph.undirected.relations)
        self._path_rules: dict[tuple[int, Steps], Rule | None] = {}

    def _count_path_rule(self, head: int, body: Steps) -> Rule | None:
        """Returns None if the support is too low, or the body has too many walks to count."""
        if (head, body) not in self._path_rules:
            rule = None
            if body != (head,) and self._index.count_walks(body) <= _MAX_WALK_COUNT:
                path_counts = self._index.count_paths(body)
                rule = Rule(head, body, (), path_counts.nnz, path_counts.multiply(self._index.get_matrix(head)).nnz)
            self._path_rules[head, body] = rule if rule and rule.support >= MIN_SUPPORT else None
        return self._path_rules[head, body]

    def _match_path_rules(self, start: int, step: int, end: int, length: int) -> list[RuleMatch]:
        """Counts the bodies with the most paths."""
        paths = self._index.find_paths(start, end, length)
        bodies, body_indices, path_counts = np.unique(paths[:, ::2], axis=0, return_inverse=True, return_counts=True)
        return [
            RuleMatch(rule, start, paths[body_indices == index, 1::2])
            for index in np.argsort(-path_counts, kind="stable")[:_MAX_BODY_COUNT]
            if (rule := self._count_path_rule(step, tuple(bodies[index].tolist())))
        ]

    def _match_constant_rule(self, start: int, step: int, end: int) -> list[RuleMatch]:
        """Returns the best rule, if any, from another edge of `start` to the edge (`start`, `step`, `end`)."""
        steps, constants = self._index.get_edges(start)
        selected = np.flatnonzero(constants != end)[:_MAX_CONSTANT_COUNT]
        steps, constants = steps[selected], constants[selected]
        rows, cases = self._index.find_targets(constants, self._index.reverse_steps(steps))
        _, positives = self._index.find_targets(np.array([end], np.int32), self._index.reverse_steps(np.array([step])))
        case_counts = np.bincount(rows, minlength=len(steps))
        supports = np.bincount(rows[np.isin(cases, positives)], minlength=len(steps))
        if supports.max(initial=0) < MIN_SUPPORT:
            return []
        best = np.argmax(np.where(supports >= MIN_SUPPORT, supports / (case_counts + _UNSEEN_CASE_COUNT), 0))
        rule = Rule(step, (int(steps[best]),), (int(constants[best]), end), int(case_counts[best]), int(supports[best]))
        return [RuleMatch(rule, start, np.empty((1, 0), np.int32))]

    def _match_constant_rules(self, head: int, relation: int, tail: int) -> list[RuleMatch]:
        backward_step = int(self._index.reverse_steps(2 * relation))
        return self._match_constant_rule(head, 2 * relation, tail) + self._match_constant_rule(
            tail, backward_step, head
        )

    def find_matches(self, head: int, relation: int, tail: int, top_k: int) -> list[RuleMatch]:
        """Returns the best rules whose bodies hold for a triple, by smoothed confidence."""
        if head == tail:
            return []
        matches = self._match_constant_rules(head, relation, tail)
        for length in range(1, MAX_PATH_LENGTH + 1):
            if length < MAX_PATH_LENGTH or all(
                match.rule.smoothed_confidence < _SUFFICIENT_CONFIDENCE for match in matches
            ):
                matches += self._match_path_rules(head, 2 * relation, tail, length)
        return sorted(matches, key=lambda match: _rank_rule(match.rule))[:top_k]

    def mine_rules(self, relation: int, top_k: int, max_length: int = MAX_PATH_LENGTH) -> list[Rule]:
        """Returns the best rules among those that hold for a fixed sample of the relation's triples.

        Rules with constants fill at most half of the list if there are enough path rules, which are more general.
        """
        triples = self._graph.train[self._graph.train[:, 1] == relation]
        triples = np.random.default_rng(0).permutation(triples[triples[:, 0] != triples[:, 2]])[:_SAMPLED_TRIPLE_COUNT]
        path_rules = []
        for length in range(1, max_length + 1):
            body_counts = Counter[Steps]()
            for head, _, tail in triples.tolist():
                body_counts.update(sorted(set(map(tuple, self._index.find_paths(head, tail, length)[:, ::2].tolist()))))
            bodies = (body for body, _ in body_counts.most_common(_MAX_BODY_COUNT))
            path_rules += [rule for body in bodies if (rule := self._count_path_rule(2 * relation, body))]
        path_rules.sort(key=_rank_rule)
        constant_rules = {match.rule for triple in triples.tolist() for match in self._match_constant_rules(*triple)}
        constant_count = max(top_k // 2, top_k - len(path_rules))
        return sorted(path_rules + sorted(constant_rules, key=_rank_rule)[:constant_count], key=_rank_rule)[:top_k]
