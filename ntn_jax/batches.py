"""Batches of training triples and their corruptions, divided into blocks that each use one relation's tensor."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kg_core.data.arrays import Ids, Triples
from kg_core.data.corruption import DOMAIN_SAMPLING_RATES, TripleCorrupter
from kg_core.data.graph import Graph, convert_to_queries, get_directed_relations
from kg_core.evaluation.protocols import has_labeled_validation

_MIN_BLOCK_SIZE = 8
_MAX_BLOCK_SIZE = 256


class Batch(NamedTuple):
    """Blocks of equal size. A block has one relation, and all its triples are corrupted on the same side."""

    relations: Ids
    predicts_head: Ids
    entities: Ids
    """Blocks x rows x (the anchor, the answer, then the answer's replacements)."""
    example_weights: NDArray[np.float32]
    """Blocks x rows: 1/N for each of the N triples, and 0 for padding."""


class _SortedExamples(NamedTuple):
    """Both queries of each triple, sorted by key."""

    keys: NDArray[np.int64]
    """Each packs a directed relation, an anchor and an answer, with the answer as the least significant digit."""
    directed_relations: Ids
    entity_pairs: Ids
    """The anchor and the answer."""


def infer_corruption_type(graph: Graph) -> str:
    """Returns the corruption type whose results most resemble validation's false triples, or else "uniform"."""
    if not has_labeled_validation(graph):
        return "uniform"
    corrupter = TripleCorrupter(graph.train, len(graph.entities), len(graph.relations))
    observed_rate = corrupter.compute_domain_match_rate(graph.valid_false)

    def compute_rate_difference(corruption_type: str) -> float:
        corrupted = corrupter.corrupt_triples(graph.valid, graph.train, DOMAIN_SAMPLING_RATES[corruption_type])
        return abs(corrupter.compute_domain_match_rate(corrupted) - observed_rate) if len(corrupted) else 1.0

    return min(DOMAIN_SAMPLING_RATES, key=compute_rate_difference)


def _sort_examples(triples: Triples, entity_count: int) -> _SortedExamples:
    queries, answers = convert_to_queries(triples)
    directed_relations = get_directed_relations(queries)
    keys = (directed_relations.astype(np.int64) * entity_count + queries[:, 0]) * entity_count + answers
    order = np.argsort(keys)
    return _SortedExamples(keys[order], directed_relations[order], np.column_stack([queries[:, 0], answers])[order])


class BatchSampler:
    """Samples triples and the side to corrupt. A batch depends only on the seed and its index."""

    def __init__(
        self,
        train: Triples,
        entity_count: int,
        relation_count: int,
        *,
        batch_size: int,
        negative_count: int,
        corruption_type: str,
        seed: int,
        replay_triples: Triples | None = None,
    ) -> None:
        """Indexes the triples.

        Args:
            train: The training triples. No corruption is one of them.
            entity_count: Size of the entity vocabulary.
            relation_count: Size of the relation vocabulary.
            batch_size: Examples per batch, at most twice the number of sampled triples.
            negative_count: Corruptions per example.
            corruption_type: A key of `DOMAIN_SAMPLING_RATES`.
            seed: Seed of all batches.
            replay_triples: If provided, examples are sampled from these triples instead of `train`.
        """
        train_examples = _sort_examples(train, entity_count)
        self._train_keys = train_examples.keys
        self._examples = train_examples if replay_triples is None else _sort_examples(replay_triples, entity_count)
        self._corrupter = TripleCorrupter(train, entity_count, relation_count)
        self._batch_size = batch_size
        self._negative_count = negative_count
        self._domain_sampling_rate = DOMAIN_SAMPLING_RATES[corruption_type]
        self._seed = seed
        # Each directed relation needs up to one block of padding, so blocks are smaller if there are more of them.
        directed_relation_count = min(len(np.unique(self._examples.directed_relations)), batch_size)
        block_size = 2 ** np.floor(np.log2(batch_size / (2 * directed_relation_count)))
        self._block_size = int(np.clip(block_size, _MIN_BLOCK_SIZE, _MAX_BLOCK_SIZE))
        self._block_count = (batch_size + directed_relation_count * (self._block_size - 1)) // self._block_size

    def _sample_replacements(self, example_indices: NDArray[np.integer], rng: np.random.Generator) -> Ids:
        """Samples the replacements. One that forms a training triple becomes the answer, which the cost masks."""
        directed_relations = self._examples.directed_relations[example_indices, None]
        answers = self._examples.entity_pairs[example_indices, 1:]
        replacements = self._corrupter.sample_entities(
            np.repeat(directed_relations, self._negative_count, axis=1), self._domain_sampling_rate, rng
        )
        keys = self._examples.keys[example_indices, None] - answers + replacements
        is_in_train = self._train_keys.take(np.searchsorted(self._train_keys, keys), mode="clip") == keys
        return np.where(is_in_train, answers, replacements)

    def sample_batch(self, batch_index: int) -> Batch:
        """Returns the batch with this index. All batches have the same shape, with padding blocks last."""
        # The streams of the batches start at 2. A change to that offset would change the result of every seed.
        rng = np.random.default_rng([self._seed, 2 + batch_index])
        example_indices = np.sort(rng.choice(len(self._examples.keys), self._batch_size, replace=False, shuffle=False))
        directed_relations = self._examples.directed_relations[example_indices]
        example_counts = np.bincount(directed_relations)
        block_counts = -(-example_counts // self._block_size)
        padding_counts = block_counts * self._block_size - example_counts
        row_indices = np.arange(self._batch_size) + (np.cumsum(padding_counts) - padding_counts)[directed_relations]

        entities = np.zeros((self._block_count * self._block_size, 2 + self._negative_count), np.int32)
        entities[row_indices, :2] = self._examples.entity_pairs[example_indices]
        entities[row_indices, 2:] = self._sample_replacements(example_indices, rng)
        example_weights = np.zeros(len(entities), np.float32)
        example_weights[row_indices] = 1 / self._batch_size
        block_relations = np.zeros(self._block_count, np.int32)
        block_relations[: block_counts.sum()] = np.repeat(np.arange(len(block_counts)), block_counts)
        shape = (self._block_count, self._block_size)
        return Batch(
            relations=block_relations // 2,
            predicts_head=block_relations % 2,
            entities=entities.reshape(*shape, -1),
            example_weights=example_weights.reshape(shape),
        )
