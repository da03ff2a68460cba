"""A knowledge graph as integer triples, and the conversion of triples to queries and keys."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kg_core.data.arrays import Ids, Mask, Queries, Triples, contains_keys, sort_unique_keys
from kg_core.data.attributes import EntityTypes, Literals, create_empty_timestamps
from kg_core.data.directions import UndirectedEdges
from kg_core.data.vocabulary import Vocabulary

SPLITS = ("train", "valid", "test")
FALSE_SPLITS = ("train_false", "valid_false", "test_false")

MAJOR_GROWTH = 1.2
"""The growth factor of the training or validation split above which a change is major."""


def create_empty_triples() -> Triples:
    return np.empty((0, 3), np.int32)


@dataclass(frozen=True, eq=False)
class Graph:
    """Vocabularies, and distinct id triples by split. `valid` and `test` may be empty."""

    entities: Vocabulary
    relations: Vocabulary
    train: Triples
    valid: Triples
    test: Triples
    valid_false: Triples = field(default_factory=create_empty_triples)
    """Validation triples that the user labeled false."""
    test_false: Triples = field(default_factory=create_empty_triples)
    """Test triples that the user labeled false."""
    held_out: tuple[str, ...] = ()
    """Names of the splits that were sampled from the training triples, as opposed to provided by the user."""
    notes: tuple[str, ...] = ()
    """Messages on how the input was read and split."""
    repeats: int = 0
    """Number of input rows that were dropped as duplicates of a triple in the same file."""
    train_false: Triples = field(default_factory=create_empty_triples)
    """The other triples that the user labeled false. No model is trained on them."""
    undirected: UndirectedEdges = field(default_factory=UndirectedEdges)
    """A split that has one of these edges has it in both directions."""
    types: EntityTypes = field(default_factory=EntityTypes)
    literals: Literals = field(default_factory=Literals)
    timestamps: NDArray[np.int64] = field(default_factory=create_empty_timestamps)
    """Distinct rows of (head, relation, tail, Unix time in seconds). An undirected edge has its canonical direction."""
    targets: tuple[int, ...] = ()
    """The ids of the only relations that steer training and that the metrics cover. Empty for all."""

    @property
    def all_triples(self) -> Triples:
        """The true triples of all splits. Training must not read this."""
        return np.concatenate([self.train, self.valid, self.test])

    def is_in_train(self, triples: Triples) -> Mask:
        """Returns whether each of `triples` is a training triple."""
        entity_count = len(self.entities)
        relation_count = len(self.relations)
        train_keys = pack_triples(self.select_by_head(triples[:, 0]), entity_count, relation_count)
        return contains_keys(pack_triples(triples, entity_count, relation_count), train_keys)

    def exclude_training_triples(self, triples: Triples) -> Triples:
        return triples[~self.is_in_train(triples)]

    @property
    def target_ids(self) -> Ids:
        """The ids of the target relations, or of all relations if none is a target."""
        return np.array(self.targets or range(len(self.relations)), np.int32)

    def select_targets(self, triples: Triples) -> Triples:
        """Returns those of `triples` whose relation is a target."""
        return triples[np.isin(triples[:, 1], self.targets)] if self.targets else triples

    def select_by_head(self, heads: Ids) -> Triples:
        """Returns the training triples whose head is in `heads`."""
        is_selected = np.zeros(len(self.entities), bool)
        is_selected[heads] = True
        return self.train[is_selected[self.train[:, 0]]]

    def has_unseen_entity(self, triples: Triples) -> Mask:
        """Returns whether each of `triples` has an entity that occurs in no training triple."""
        is_seen = compute_degrees(self.train, len(self.entities)) > 0
        return ~(is_seen[triples[:, 0]] & is_seen[triples[:, 2]])


class GraphSize(NamedTuple):
    train_count: int
    valid_count: int
    relation_count: int


def get_graph_size(graph: Graph) -> GraphSize:
    return GraphSize(len(graph.train), len(graph.valid), len(graph.relations))


def is_major_change(old_size: GraphSize, graph: Graph) -> bool:
    """Returns whether parameters that were fitted on the validation split at `old_size` should be fitted again."""
    return (
        len(graph.train) > MAJOR_GROWTH * old_size.train_count
        or len(graph.valid) > MAJOR_GROWTH * old_size.valid_count
        or len(graph.relations) > old_size.relation_count
    )


def compute_degrees(triples: Triples, entity_count: int) -> NDArray[np.intp]:
    """Returns the sum of each entity's in-degree and out-degree."""
    return np.bincount(triples[:, 0], minlength=entity_count) + np.bincount(triples[:, 2], minlength=entity_count)


def deduplicate_triples(triples: Triples) -> Triples:
    """Returns the distinct triples in lexicographic order."""
    entity_count = int(triples.max(initial=0)) + 1
    relation_count = int(triples[:, 1].max(initial=0)) + 1
    keys = sort_unique_keys(pack_triples(triples, entity_count, relation_count))
    distinct_triples = np.empty_like(triples)[: len(keys)]
    keys, distinct_triples[:, 2] = np.divmod(keys, entity_count)
    distinct_triples[:, 0], distinct_triples[:, 1] = np.divmod(keys, relation_count)
    return distinct_triples


def convert_to_queries(triples: Triples) -> tuple[Queries, Ids]:
    """Returns queries and their answers: the tail query of every triple, then the head query of every triple."""
    heads, relations, tails = triples.T
    predicts_head = np.repeat(np.array([0, 1], np.int32), len(triples))
    queries = np.stack([np.concatenate([heads, tails]), np.tile(relations, 2), predicts_head], axis=1)
    return queries, np.concatenate([tails, heads])


def convert_to_triples(queries: Queries, answers: Ids) -> Triples:
    """Returns the triple that each answer completes."""
    triples = np.column_stack([queries[:, :2], answers]).astype(np.int32)
    return np.where(queries[:, 2:] == 1, triples[:, ::-1], triples)


def get_directed_relations(queries: Any) -> Any:
    """Returns `2 * relation + direction` for each row of a NumPy or JAX array of queries."""
    return 2 * queries[:, 1] + queries[:, 2]


def pack_triples(triples: Triples, entity_count: int, relation_count: int) -> NDArray[np.int64]:
    """Packs each triple into a key that sorts by head, then relation, then tail."""
    return np.ravel_multi_index(tuple(triples.T), (entity_count, relation_count, entity_count))
