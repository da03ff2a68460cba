"""Training batches: queries in shuffled epochs, and the negatives that each batch shares."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Int
from numpy.typing import NDArray

from kg_core.data.arrays import Ids, Queries, Triples
from kg_core.data.graph import convert_to_queries
from kg_core.data.relation_statistics import compute_answers_per_query
from kg_core.data.triple_index import TripleIndex
from kg_core.training.negative_filter import NegativeFilter, build_negative_filter, build_negative_permutation


class Batch(NamedTuple):
    queries: Int[Array, "batch 3"]
    answers: Int[Array, " batch"]
    negatives: Int[Array, " negatives"]
    is_known: Bool[Array, "batch negatives"]
    """Which negatives are the query's answer or, if the dataset filters negatives, any of its known answers."""


class BatchIndices(NamedTuple):
    """All that the host sends to the device for a sequence of steps. Each array has a row per step."""

    rows: Any
    """The indices of the step's queries in the `DeviceDataset`."""
    window_starts: Any
    """The index of the step's first negative in the negative permutation."""


class DeviceDataset(NamedTuple):
    """The arrays that stay on the device, where compiled code assembles the batches."""

    queries: Any
    answers: Any
    negative_permutation: Any
    negative_filter: NegativeFilter | None

    def build_batch(self, rows: Int[Array, " batch"], window_start: Int[Array, ""], negative_count: int) -> Batch:
        """Assembles the batch of one step's `BatchIndices`. `negative_count` must be that of the sampler."""
        answers = self.answers[rows]
        negatives = jax.lax.dynamic_slice_in_dim(self.negative_permutation, window_start, negative_count)
        if self.negative_filter is None:
            is_known = answers[:, None] == negatives
        else:
            is_known = self.negative_filter.compute_mask(rows, window_start, negative_count)
        return Batch(self.queries[rows], answers, negatives, is_known)


class _Epoch(NamedTuple):
    epoch_index: int
    shuffled_rows: Ids
    window_starts: NDArray[np.int64]


class BatchSampler:
    """Samples batches of training queries. A step's batch depends only on the seed and the step's index.

    The last batch of an epoch is padded with the epoch's first queries.
    """

    def __init__(
        self,
        triples: Triples,
        entity_count: int,
        *,
        batch_size: int,
        negative_count: int,
        bernoulli: bool,
        seed: int,
        known_triples: Triples | None = None,
    ) -> None:
        """Prepares the queries of `triples`.

        Args:
            triples: The triples to train on.
            entity_count: Size of the entity vocabulary.
            batch_size: Queries per step. It is capped at the number of queries in an epoch.
            negative_count: Negatives that the queries of a step share. It is capped at `entity_count`.
            bernoulli: Whether an epoch has one query per triple instead of both. The side with fewer true answers
                is then corrupted more often (Wang et al. 2014).
            seed: Seed of the order of the queries and of the negatives.
            known_triples: The triples whose answers are filtered from the negatives. They must include `triples`,
                which are the default.
        """
        self._known_triples = triples if known_triples is None else known_triples
        self._queries, self._answers = convert_to_queries(triples)
        self._seed = seed
        self._entity_count = entity_count
        self._head_probabilities = None
        if bernoulli:
            tails_per_head, heads_per_tail = compute_answers_per_query(triples, int(triples[:, 1].max()) + 1)
            self._head_probabilities = (tails_per_head / (tails_per_head + heads_per_tail))[triples[:, 1]]
        queries_per_epoch = len(triples) * (1 if bernoulli else 2)
        self.batch_size = min(batch_size, queries_per_epoch)
        self.negative_count = min(negative_count, entity_count)
        self.steps_per_epoch = -(-queries_per_epoch // self.batch_size)
        self._cached_epoch: _Epoch | None = None

    def build_dataset(self, filter_negatives: bool) -> DeviceDataset:
        """Returns the dataset as host arrays. With `filter_negatives`, its batches mark every known answer."""
        rng = np.random.default_rng(self._seed)
        permutation = build_negative_permutation(self._entity_count, self.negative_count, rng)
        negative_filter = None
        if filter_negatives:
            known = TripleIndex(self._known_triples)
            negative_filter = build_negative_filter(self._queries, known, permutation, self.negative_count)
        return DeviceDataset(self._queries, self._answers, permutation, negative_filter)

    def get_queries(self, step: int) -> tuple[Queries, Ids]:
        """Returns the queries of `step` and their answers."""
        rows, _ = self._get_step_indices(step)
        return self._queries[rows], self._answers[rows]

    def get_batch_indices(self, steps: Iterable[int]) -> BatchIndices:
        """Returns the query rows and the start of the negative window of each of `steps`."""
        rows, window_starts = zip(*map(self._get_step_indices, steps), strict=True)
        return BatchIndices(np.array(rows, np.int32), np.array(window_starts, np.int32))

    def _sample_epoch(self, epoch_index: int) -> _Epoch:
        rng = np.random.default_rng([self._seed, 1 + epoch_index])
        if self._head_probabilities is None:
            rows = np.arange(len(self._queries), dtype=np.int32)
        else:
            triple_count = len(self._head_probabilities)
            predicts_head = rng.random(triple_count) < self._head_probabilities
            rows = (np.arange(triple_count) + triple_count * predicts_head).astype(np.int32)
        rng.shuffle(rows)
        return _Epoch(epoch_index, rows, rng.integers(self._entity_count, size=self.steps_per_epoch))

    def _get_step_indices(self, step: int) -> tuple[Ids, int]:
        epoch_index, batch_index = divmod(step, self.steps_per_epoch)
        if self._cached_epoch is None or self._cached_epoch.epoch_index != epoch_index:
            self._cached_epoch = self._sample_epoch(epoch_index)
        epoch = self._cached_epoch
        indices = (batch_index * self.batch_size + np.arange(self.batch_size)) % len(epoch.shuffled_rows)
        return epoch.shuffled_rows[indices], epoch.window_starts[batch_index]
