"""Training batches in which each query's own triple is masked from the graph, as a held-out triple would be."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Int
from numpy.typing import NDArray

from cone_jax.plus.features.adjacency import FIRST_RELATION_EDGE_TYPE
from kg_core.data.arrays import contains_keys, expand_ranges, pack_pairs
from kg_core.data.graph import Graph, convert_to_queries, get_directed_relations
from kg_core.training.sampling import BatchSampler

# Pseudo-triples with the statistics of train, which smooth the estimate from a small validation split.
_PRIOR_TRIPLE_COUNT = 10


class MaskedBatch(NamedTuple):
    """One batch, of NumPy arrays on the host and of JAX arrays inside a train step."""

    queries: Any
    answers: Any
    negatives: Any
    log_sampling_rates: Any
    """The log of each negative's probability of being in a batch."""
    masks_pair: Any
    """Whether all triples between the anchor and the answer are masked, and not only the query's own."""
    masked_counts: Any
    """2 x batch x buckets: the masked triples of the anchors and of the answers, laid out as `relation_counts`."""


def _compute_inclusion_probabilities(weights: NDArray[np.float64], sample_size: int) -> NDArray[np.float64]:
    """Returns probabilities that sum to `sample_size`, and are proportional to `weights` but capped at 1."""
    descending = np.sort(weights)[::-1]
    scales = (sample_size - np.arange(sample_size)) / np.cumsum(descending[::-1])[::-1][:sample_size]
    return np.minimum(weights * scales[np.argmax(scales * descending[:sample_size] <= 1 + 1e-9)], 1)


class MaskedBatchSampler:
    """Samples the batch of any step. Half of the negatives are uniform, and half are proportional to the degree.

    Args:
        graph: Its training split is sampled. Its validation split determines `pair_masking_rate`.
        batch_size: The maximum number of queries per batch.
        negative_count: The maximum number of negatives, which the batch shares.
        bucket_count: The width of `GraphFeatures.relation_counts`.
        seed: Seed of the query order, the negatives and the masks.

    Attributes:
        pair_masking_rate: The probability of `masks_pair`. It equalizes how often a training query and a validation
            query have another edge between their anchor and their answer.
    """

    def __init__(self, graph: Graph, *, batch_size: int, negative_count: int, bucket_count: int, seed: int) -> None:
        entity_count = len(graph.entities)
        self._sampler = BatchSampler(
            graph.train, entity_count, batch_size=batch_size, negative_count=negative_count, bernoulli=False, seed=seed
        )
        self._bucket_count = bucket_count
        self._seed = seed
        self._undirected = graph.undirected
        self.batch_size = self._sampler.batch_size
        self.steps_per_epoch = self._sampler.steps_per_epoch

        queries, answers = convert_to_queries(graph.train)
        degrees = np.bincount(answers, minlength=entity_count)
        rates = _compute_inclusion_probabilities(degrees + degrees.mean(), self._sampler.negative_count)
        self._log_sampling_rates = np.log(rates).astype(np.float32)
        self._shuffled_entities = np.random.default_rng(seed).permutation(entity_count).astype(np.int32)
        self._cumulative_rates = np.append(np.cumsum(rates[self._shuffled_entities])[:-1], np.inf)

        pair_keys = pack_pairs(queries[:, 0], answers)
        order = np.argsort(pair_keys)
        self._pair_keys = pair_keys[order]
        self._pair_relations = get_directed_relations(queries)[order]
        self.pair_masking_rate = self._compute_pair_masking_rate(graph)

    def _compute_pair_masking_rate(self, graph: Graph) -> float:
        pair_keys = self._pair_keys
        if graph.undirected:
            queries, answers = convert_to_queries(graph.undirected.drop_reverses(graph.train))
            pair_keys = np.sort(pack_pairs(queries[:, 0], answers))
        is_repeat = np.diff(pair_keys) == 0
        train_rate = np.mean(np.append(is_repeat, False) | np.append(False, is_repeat))
        if not train_rate:
            return 0.0
        connected_count = contains_keys(pack_pairs(graph.valid[:, 0], graph.valid[:, 2]), self._pair_keys).sum()
        valid_rate = (connected_count + _PRIOR_TRIPLE_COUNT * train_rate) / (len(graph.valid) + _PRIOR_TRIPLE_COUNT)
        return float(max(0, 1 - valid_rate / train_rate))

    def sample_batch(self, step: int) -> MaskedBatch:
        """Returns the batch of `step`, which depends only on it and the seed."""
        queries, answers = self._sampler.get_queries(step)
        rng = np.random.default_rng([self._seed, step, 1])
        masks_pair = rng.random(len(answers)) < self.pair_masking_rate
        if self._undirected:  # A held-out edge lacks its reverse too.
            masks_pair |= self._undirected.contains_triples(np.column_stack([queries[:, :2], answers]))
        # Systematic sampling: no entity repeats, and each is included with exactly its probability.
        thresholds = rng.random() + np.arange(self._sampler.negative_count)
        negatives = self._shuffled_entities[np.searchsorted(self._cumulative_rates, thresholds)]

        pair_keys = pack_pairs(queries[:, 0], answers)
        start_offsets = np.searchsorted(self._pair_keys, pair_keys)
        end_offsets = np.searchsorted(self._pair_keys, pair_keys, side="right")
        rows, indices = expand_ranges(start_offsets, end_offsets - start_offsets)
        edge_relations = self._pair_relations[indices]
        query_relations = get_directed_relations(queries)[rows]
        is_reversed_loop = (queries[:, 0] == answers)[rows] & (edge_relations == query_relations ^ 1)
        is_masked = masks_pair[rows] | (edge_relations == query_relations) | is_reversed_loop
        masked_counts = np.zeros((2, len(answers), self._bucket_count), np.float32)
        for side in (0, 1):
            buckets = (edge_relations[is_masked] ^ side) % self._bucket_count
            np.add.at(masked_counts[side], (rows[is_masked], buckets), 1)
        return MaskedBatch(queries, answers, negatives, self._log_sampling_rates[negatives], masks_pair, masked_counts)


def compute_edge_mask(
    batch: MaskedBatch, targets: Int[Array, "batch edges"], edge_types: Int[Array, "batch edges"]
) -> Bool[Array, "batch edges"]:
    """Returns which edges of the batch's anchors are masked. `targets` and `edge_types` have a row per query."""
    query_types = FIRST_RELATION_EDGE_TYPE + get_directed_relations(batch.queries)[:, None]
    is_reversed_loop = (edge_types == query_types ^ 1) & (targets == batch.queries[:, :1])
    is_masked_with_pair = batch.masks_pair[:, None] & (edge_types >= FIRST_RELATION_EDGE_TYPE)
    return (targets == batch.answers[:, None]) & ((edge_types == query_types) | is_reversed_loop | is_masked_with_pair)
