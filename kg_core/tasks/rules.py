"""Rules as results: their text, their counts, and the triples that satisfy their bodies."""

from itertools import pairwise
from typing import TYPE_CHECKING, TypedDict

from kg_core.data.graph import Graph

if TYPE_CHECKING:  # The miner imports SciPy, which is slow to import.
    from kg_core.rules.mining import Rule, RuleMatch

MAX_RULE_COUNT = 3
"""The most rules that explain one result."""

_MAX_INSTANCE_COUNT = 5
_VARIABLES_BY_LENGTH = {1: "XZ", 2: "XYZ", 3: "XYWZ"}


class RuleResult(TypedDict):
    relation: str
    text: str
    support: int
    cases: int
    confidence: float
    """`support` over `cases`."""


class RuleEvidence(RuleResult):
    instances: list[str]
    """A few ways in which the graph satisfies the rule's body for this result, each as its triples."""
    instance_count: int


def _orient_step(step: int, source: str, target: str, graph: Graph) -> tuple[str, str, str]:
    """Returns the head, the relation's name and the tail of a step from `source` to `target`."""
    head, tail = (target, source) if step % 2 else (source, target)
    return head, graph.relations.get_display_name(step // 2), tail


def build_rule_result(rule: "Rule", graph: Graph) -> RuleResult:
    def format_atom(step: int, source: str, target: str) -> str:
        head, relation, tail = _orient_step(step, source, target, graph)
        return f"{relation}({head}, {tail})"

    constants = list(map(graph.entities.get_display_name, rule.constants))
    terms = ["X", constants[0]] if constants else list(_VARIABLES_BY_LENGTH[len(rule.body)])
    body = ", ".join(format_atom(step, *pair) for step, pair in zip(rule.body, pairwise(terms), strict=True))
    return RuleResult(
        relation=graph.relations.labels[rule.head // 2],
        text=f"{body} => {format_atom(rule.head, 'X', constants[1] if constants else 'Z')}",
        support=rule.support,
        cases=rule.case_count,
        confidence=rule.confidence,
    )


def build_rule_evidence(match: "RuleMatch", tail: int, graph: Graph) -> RuleEvidence:
    """`tail` is that of the triple that `match` implies."""
    rule = match.rule

    def format_instance(intermediate_entities: list[int]) -> str:
        entities = [match.anchor, *intermediate_entities, rule.constants[0] if rule.constants else tail]
        steps = zip(rule.body, pairwise(map(graph.entities.get_display_name, entities)), strict=True)
        return "; ".join(" | ".join(_orient_step(step, source, target, graph)) for step, (source, target) in steps)

    return {
        **build_rule_result(rule, graph),
        "instances": list(map(format_instance, match.intermediate_entities[:_MAX_INSTANCE_COUNT].tolist())),
        "instance_count": len(match.intermediate_entities),
    }


def format_rule(rule: RuleResult) -> str:
    return f"{rule['text']}   held in {rule['support']:,} of {rule['cases']:,} cases"
