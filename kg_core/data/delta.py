"""Additions to a graph: triples, labels, text and attributes. Every existing entity and relation keeps its id."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kg_core.data.arrays import Triples
from kg_core.data.attributes import EntityTypes, Literals
from kg_core.data.directions import UndirectedEdges
from kg_core.data.graph import FALSE_SPLITS, Graph, create_empty_triples, deduplicate_triples
from kg_core.data.triple_index import TripleIndex, exclude_triples
from kg_core.data.vocabulary import Vocabulary

_MAX_LISTED_LABELS = 3


@dataclass(frozen=True, eq=False)
class GraphDelta:
    entities: Vocabulary
    """The graph's entities with their current text, followed by the new entities."""
    relations: Vocabulary
    """The graph's relations with their current text, followed by the new relations."""
    triples_by_split: Mapping[str, Triples]
    """Distinct id triples, under names from `SPLITS` and `FALSE_SPLITS`. An absent split has no additions."""
    notes: tuple[str, ...] = ()
    """Messages on how the input was read."""
    repeats: int = 0
    """Number of input rows that were dropped as duplicates."""
    undirected: UndirectedEdges | None = None
    """Replaces the graph's field of that name unless it is None, as do `types`, `literals` and `timestamps`."""
    types: EntityTypes | None = None
    literals: Literals | None = None
    timestamps: NDArray[np.int64] | None = None

    def get_triples(self, split: str) -> Triples:
        return self.triples_by_split.get(split, create_empty_triples())


def _format_new_labels(old_vocabulary: Vocabulary, vocabulary: Vocabulary) -> str:
    """Returns the number of new labels and the first few, as in `4 (a, b, c, ...)`."""
    new_labels = vocabulary.labels[len(old_vocabulary) :]
    if not new_labels:
        return "0"
    suffix = ", ..." if len(new_labels) > _MAX_LISTED_LABELS else ""
    return f"{len(new_labels):,} ({', '.join(new_labels[:_MAX_LISTED_LABELS])}{suffix})"


def _format_summary(graph: Graph, delta: GraphDelta, new_triples: Triples) -> list[str]:
    messages = [
        f"New triples: {len(new_triples):,}. New entities: {_format_new_labels(graph.entities, delta.entities)}. "
        f"New relations: {_format_new_labels(graph.relations, delta.relations)}."
    ]
    new_triple_index = TripleIndex(new_triples)
    moved_count = sum(int(new_triple_index.contains_triples(triples).sum()) for triples in (graph.valid, graph.test))
    if moved_count:
        messages.append(f"{moved_count:,} of the triples had been held out. They are now in train, and not evaluated.")
    return messages


def apply_delta(graph: Graph, delta: GraphDelta) -> Graph:
    """Returns `graph` with the additions of `delta`.

    New training triples are appended after the existing ones, in the delta's order, and are removed from every other
    split. The delta's other triples are merged into their splits. The result's `notes` are those of `graph`, then
    those of `delta`, then a summary of the changes.
    """
    undirected = delta.undirected or graph.undirected
    provided_train = undirected.add_reverses(delta.get_triples("train"))
    new_triples = exclude_triples(provided_train, graph.train)
    splits: dict[str, Any] = {"train": np.concatenate([graph.train, new_triples])}
    for split in ("valid", "test", *FALSE_SPLITS):
        merged_triples = deduplicate_triples(np.concatenate([getattr(graph, split), delta.get_triples(split)]))
        splits[split] = exclude_triples(undirected.add_reverses(merged_triples), provided_train)
    return replace(
        graph,
        entities=delta.entities,
        relations=delta.relations,
        undirected=undirected,
        types=delta.types or graph.types,
        literals=delta.literals or graph.literals,
        timestamps=graph.timestamps if delta.timestamps is None else delta.timestamps,
        notes=(*graph.notes, *delta.notes, *_format_summary(graph, delta, undirected.drop_reverses(new_triples))),
        repeats=graph.repeats + delta.repeats,
        **splits,
    )
