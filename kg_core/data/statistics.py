"""Descriptive statistics of a graph, and warnings about leakage between its splits."""

from collections.abc import Iterator, Mapping
from typing import Any, NotRequired, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg_core.data.arrays import Triples, contains_keys, pack_pairs
from kg_core.data.attributes import AttributeKind, AttributeValues
from kg_core.data.graph import FALSE_SPLITS, SPLITS, Graph, compute_degrees, deduplicate_triples
from kg_core.data.relation_statistics import RELATION_CATEGORIES, categorize_relations, find_relation_overlaps
from kg_core.data.vocabulary import Vocabulary

_LISTED_ENTITY_COUNT = 3


class LeakageStatistics(TypedDict):
    """Properties of an evaluation split that bias its metrics."""

    unseen_entity_triples: int
    """Number of triples with an entity that occurs in no training triple."""
    triples_also_in_train: int
    reverse_in_train: float
    """Fraction of triples for which a training triple, of any relation, leads from the tail to the head."""


class GraphCounts(TypedDict):
    """Counts over all splits."""

    entities: int
    """Number of entities that occur in a true triple."""
    relations: int
    triples: int
    candidates: int
    """Size of the entity vocabulary, including entities that occur in no true triple."""
    named: int
    described: int


class DegreeStatistics(TypedDict):
    """Over the entities that occur in a true triple."""

    median: float
    mean: float
    with_one_fact: int
    highest: dict[str, int]
    """The highest degrees, by entity label."""


class RelationSummary(TypedDict):
    triples: int
    category: str
    """One of `RELATION_CATEGORIES`."""
    held_out: int
    """Number of validation and test triples."""


class OverlapRecord(TypedDict):
    """A serialized `RelationOverlap`."""

    relation: str
    other: str
    kind: str
    share: float


class AttributeSummary(TypedDict):
    kind: str
    """A value of `AttributeKind`."""
    literals: int
    entities: int
    distinct_values: int
    unparsed: int
    """Number of literals of a number or date attribute that are not a valid, unambiguous number or date."""
    range: NotRequired[list[float] | list[str]]
    """The lowest and the highest number, or the first and the last ISO date."""


class GraphDescription(GraphCounts):
    types: int
    """Number of distinct types."""
    literals: int
    false_triples: int
    undirected_triples: int
    timestamped_triples: int
    by_type: dict[str, int]
    """The number of entities of each type, in descending order."""
    by_attribute: dict[str, AttributeSummary]
    """In descending order of literal count."""
    splits: dict[str, int]
    held_out: list[str]
    repeats: int
    self_loops: int
    degrees: DegreeStatistics
    look_alikes: list[list[str]]
    """Groups of labels that differ only in case or Unicode normalization."""
    by_relation: dict[str, RelationSummary]
    """In descending order of triple count."""
    overlaps: list[OverlapRecord]
    nothing_held_out: list[str]
    """Labels of the relations that have no validation or test triple."""
    cautions: dict[str, LeakageStatistics]
    """For each non-empty evaluation split."""
    notes: list[str]


def compute_leakage_statistics(graph: Graph, triples: Triples) -> LeakageStatistics:
    """Compares the non-empty evaluation split `triples` with the training triples of `graph`."""
    train = graph.select_by_head(triples[:, 2])
    has_reverse = contains_keys(pack_pairs(triples[:, 2], triples[:, 0]), pack_pairs(train[:, 0], train[:, 2]))
    return LeakageStatistics(
        unseen_entity_triples=int(graph.has_unseen_entity(triples).sum()),
        triples_also_in_train=int(graph.is_in_train(triples).sum()),
        reverse_in_train=float(has_reverse.mean()),
    )


def select_report_split(report: Mapping[str, Any]) -> str:
    """Returns the split whose metrics summarize a training report."""
    return "test" if report.get("test") else "valid"


def format_split_warnings(split: str, metrics: Mapping[str, Any]) -> Iterator[str]:
    """Yields a sentence for each condition that biases the metrics of `split`.

    Args:
        split: The name of the split in the sentences.
        metrics: `LeakageStatistics`, or the metrics of the split, which include them.
    """
    if fraction := metrics["reverse_in_train"]:
        percentage = f"{fraction:.1%}" if fraction < 0.01 else f"{fraction:.0%}"
        yield f"{percentage} of {split} triples have their reverse in train, which makes them easier."
    if triple_count := metrics["triples_also_in_train"]:
        effect = "which inflates the metrics" if "mrr" in metrics else "so evaluation leaves them out"
        yield f"{triple_count:,} {split} triples are also in train, {effect}."
    if triple_count := metrics["unseen_entity_triples"]:
        yield f"{triple_count:,} {split} triples have an entity that is not in train. They are ranked and counted."
    if triple_count := metrics.get("learned_triples_left_out"):
        yield f"{triple_count:,} triples were left out because the model was trained on them."
    if metrics.get("sampled"):
        advice = "" if "measured_before" in metrics else " kgc evaluate ranks all test triples."
        yield f"The time limit was reached, so the {split} metrics are from a random sample.{advice}"
    if "measured_before" in metrics:
        suffix = ", and before it was updated" if metrics["measured_before"] == "update" else ""
        yield f"These metrics were stored before the refit, which trained the model on the held-out triples{suffix}."


def _list_edges(graph: Graph) -> Triples:
    """Returns the distinct triples of all splits, with each undirected edge once."""
    return graph.undirected.drop_reverses(deduplicate_triples(graph.all_triples))


def _compute_counts(graph: Graph, distinct_triples: Triples) -> GraphCounts:
    return GraphCounts(
        entities=int(np.count_nonzero(compute_degrees(distinct_triples, len(graph.entities)))),
        relations=len(graph.relations),
        triples=len(distinct_triples),
        candidates=len(graph.entities),
        named=sum(map(bool, graph.entities.names)),
        described=sum(map(bool, graph.entities.descriptions)),
    )


def compute_graph_counts(graph: Graph) -> GraphCounts:
    return _compute_counts(graph, _list_edges(graph))


def _compute_degree_statistics(triples: Triples, entities: Vocabulary) -> DegreeStatistics:
    degrees = compute_degrees(triples, len(entities))
    nonzero_degrees = degrees[degrees > 0]
    top_entities = np.argsort(-degrees, kind="stable")[:_LISTED_ENTITY_COUNT].tolist()
    return DegreeStatistics(
        median=float(np.median(nonzero_degrees)),
        mean=float(nonzero_degrees.mean()),
        with_one_fact=int(np.sum(nonzero_degrees == 1)),
        highest={entities.labels[entity]: int(degrees[entity]) for entity in top_entities},
    )


def _find_similar_labels(vocabulary: Vocabulary) -> list[list[str]]:
    """Returns the groups of labels that differ only in case or Unicode normalization."""
    normalized_labels = pc.utf8_lower(pc.utf8_normalize(pa.array(vocabulary.labels, pa.large_string()), "NFKC"))
    group_ids = normalized_labels.dictionary_encode().indices.to_numpy()
    groups: dict[int, list[str]] = {}
    for index in np.flatnonzero(np.bincount(group_ids)[group_ids] > 1).tolist():
        groups.setdefault(group_ids[index], []).append(vocabulary.labels[index])
    return list(groups.values())


def _summarize_relations(graph: Graph, triples: Triples) -> dict[str, RelationSummary]:
    relation_count = len(graph.relations)
    triple_counts = np.bincount(triples[:, 1], minlength=relation_count)
    held_out_counts = np.bincount(
        graph.undirected.drop_reverses(np.concatenate([graph.valid, graph.test]))[:, 1], minlength=relation_count
    )
    categories = categorize_relations(graph.train, relation_count)
    return {
        graph.relations.labels[relation]: RelationSummary(
            triples=int(triple_counts[relation]),
            category=RELATION_CATEGORIES[categories[relation]],
            held_out=int(held_out_counts[relation]),
        )
        for relation in np.argsort(-triple_counts, kind="stable").tolist()
    }


def _list_overlaps(graph: Graph, triples: Triples) -> list[OverlapRecord]:
    labels = graph.relations.labels
    return [
        OverlapRecord(relation=labels[relation], other=labels[other], kind=kind, share=fraction)
        for relation, other, kind, fraction in find_relation_overlaps(triples, len(graph.entities), len(labels))
    ]


def _count_entities_by_type(graph: Graph) -> dict[str, int]:
    counts = np.bincount(graph.types.rows[:, 1], minlength=len(graph.types.vocabulary))
    order = np.argsort(-counts, kind="stable").tolist()
    return {graph.types.vocabulary.labels[index]: int(counts[index]) for index in order}


def _summarize_attribute(attribute: AttributeValues) -> AttributeSummary:
    values = attribute.values[~np.isnan(attribute.values)]
    summary = AttributeSummary(
        kind=attribute.kind.value,
        literals=len(attribute.values),
        entities=len(np.unique(attribute.entities)),
        distinct_values=len(np.unique(values)),
        unparsed=len(attribute.values) - len(values),
    )
    if attribute.kind is AttributeKind.CATEGORY or not len(values):
        return summary
    bounds = np.array([values.min(), values.max()])
    if attribute.kind is AttributeKind.DATE:
        bounds = bounds.astype("datetime64[D]").astype(str)
    return {**summary, "range": bounds.tolist()}


def _summarize_attributes(graph: Graph) -> dict[str, AttributeSummary]:
    summaries = zip(
        graph.literals.attributes.labels, map(_summarize_attribute, graph.literals.parse_attributes()), strict=True
    )
    return dict(sorted(summaries, key=lambda item: -item[1]["literals"]))


def describe(graph: Graph) -> GraphDescription:
    """Returns the counts, degrees, relation statistics and data quality warnings of `graph`, as JSON values."""
    triples = _list_edges(graph)
    relation_summaries = _summarize_relations(graph, triples)
    evaluation_splits = {"valid": graph.valid, "test": graph.test}
    return {
        **_compute_counts(graph, triples),
        "types": len(graph.types.vocabulary),
        "literals": len(graph.literals.rows),
        "false_triples": sum(len(graph.undirected.drop_reverses(getattr(graph, split))) for split in FALSE_SPLITS),
        "undirected_triples": int(graph.undirected.contains_triples(triples).sum()) if graph.undirected else 0,
        "timestamped_triples": len(deduplicate_triples(graph.timestamps[:, :3].astype(np.int32))),
        "by_type": _count_entities_by_type(graph),
        "by_attribute": _summarize_attributes(graph),
        "splits": {split: len(graph.undirected.drop_reverses(getattr(graph, split))) for split in SPLITS},
        "held_out": list(graph.held_out),
        "repeats": graph.repeats,
        "self_loops": int(np.sum(triples[:, 0] == triples[:, 2])),
        "degrees": _compute_degree_statistics(triples, graph.entities),
        "look_alikes": _find_similar_labels(graph.entities) + _find_similar_labels(graph.relations),
        "by_relation": relation_summaries,
        "overlaps": _list_overlaps(graph, triples),
        "nothing_held_out": [label for label, summary in relation_summaries.items() if not summary["held_out"]],
        "cautions": {
            split: compute_leakage_statistics(graph, split_triples)
            for split, split_triples in evaluation_splits.items()
            if len(split_triples)
        },
        "notes": list(graph.notes),
    }
