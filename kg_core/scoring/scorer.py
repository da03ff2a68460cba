"""The scorer interface, and the batched iteration over queries and candidates that ranking and top-k search share."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import NDArray

from kg_core.data.arrays import Ids, Queries, pad_rows
from kg_core.data.directions import UndirectedEdges
from kg_core.data.triple_index import AnswerIndex
from kg_core.runtime.devices import WeightPath, map_entity_tables, replicate_arrays, shard_rows
from kg_core.runtime.sharding import constrain_sharded, wrap_sharded_table

type Weights = dict[str, Any]
"""Nested dicts of arrays: all that a scorer needs besides its config."""

QUERY_BATCH_SIZE = 512
CANDIDATE_CHUNK_SIZE = 4096


class Scorer(Protocol):
    """Pure functions of the weights. A higher score means a more plausible triple.

    A scorer is a static argument of `jax.jit`, so it is hashable and holds no seed or learning rate.
    """

    @property
    def entity_table_paths(self) -> tuple[WeightPath, ...]:
        """The subtrees of the weights whose arrays have a row per entity. They are sharded, and may be padded."""

    def encode_queries(self, weights: Weights, queries: Int[Array, "batch 3"]) -> Any:
        """Does the work that a query shares among all its candidates."""

    def score_candidates(
        self, weights: Weights, encoded: Any, candidates: Int[Array, " chunk"]
    ) -> Float[Array, "batch chunk"]:
        """Scores every query against every candidate. A repeated candidate is padding, and its score is undefined."""

    def score_answers(self, weights: Weights, encoded: Any, answers: Int[Array, " batch"]) -> Float[Array, " batch"]:
        """Scores each query against its own answer."""

    def get_embeddings(self, weights: Weights, of_relations: bool) -> dict[str, Any]:
        """Returns a row per entity or per relation, for each component that has embeddings."""


@runtime_checkable
class PrecomputingScorer(Protocol):
    def precompute_tables(self, weights: Weights) -> Weights:
        """Adds tables that each query would otherwise recompute from the final weights. No score changes."""


@partial(jax.jit, static_argnums=(0, 1))
def call_scorer(scorer: Scorer, method_name: str, weights: Weights, *arguments: Any) -> Any:
    """Compiles and calls a method of `scorer`. Each device processes its shard of the queries."""
    wrapped = map_entity_tables(wrap_sharded_table, lambda array: array, weights, scorer.entity_table_paths)
    with jax.default_matmul_precision("highest"):  # The default precision of accelerators creates false ties.
        return constrain_sharded(getattr(scorer, method_name)(wrapped, *arguments), like=weights)


@dataclass(frozen=True)
class _FullTableView:
    """A table that is sliced rather than gathered when it is indexed by `all_ids`."""

    array: Array
    all_ids: Array

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, ids: Array) -> Array:
        return self.array[: len(ids)] if ids is self.all_ids else self.array[ids]


@partial(jax.jit, static_argnums=0)
def _score_all_entities(scorer: Scorer, weights: Weights, encoded: Any, all_ids: Array) -> Float[Array, "1 entities"]:
    """`all_ids` is an argument, because XLA takes seconds to fold a constant of a million ids."""
    view = partial(_FullTableView, all_ids=all_ids)
    tables = map_entity_tables(view, lambda array: array, weights, scorer.entity_table_paths)
    with jax.default_matmul_precision("highest"):
        return scorer.score_candidates(tables, encoded, all_ids)


@dataclass(frozen=True, eq=False)
class BoundScorer:
    """A scorer with its device-resident weights: the only form in which scoring code receives a model."""

    scorer: Scorer
    weights: Weights
    entity_count: int
    undirected: UndirectedEdges = field(default_factory=UndirectedEdges)
    """The triples that `compute_triple_scores` gives one score in both directions."""

    def call_method(self, method_name: str, *arguments: Any) -> Any:
        """Calls the compiled `scorer.method_name(weights, *arguments)`."""
        return call_scorer(self.scorer, method_name, self.weights, *arguments)

    def iter_query_batches(self, queries: Queries, batch_size: int = QUERY_BATCH_SIZE) -> Iterator["QueryBatch"]:
        """Encodes `queries` lazily, `batch_size` at a time."""
        for start in range(0, len(queries), batch_size):
            yield QueryBatch(self, queries, slice(start, min(start + batch_size, len(queries))), batch_size)


def bind_scorer(scorer: Scorer, weights: Weights, entity_count: int, *, precompute: bool = False) -> BoundScorer:
    """Places `weights` on this host's devices, with the entity tables sharded. Arrays already there are not copied.

    `precompute` adds the tables of a `PrecomputingScorer`, whose cost is amortized over many small calls.
    """
    shard = partial(shard_rows, devices=jax.local_devices())
    replicate = partial(replicate_arrays, devices=jax.local_devices())
    weights = map_entity_tables(shard, replicate, weights, scorer.entity_table_paths)
    if precompute and isinstance(scorer, PrecomputingScorer):
        weights = scorer.precompute_tables(weights)
    return BoundScorer(scorer, weights, entity_count)


class CandidateChunk(NamedTuple):
    """The scores of a query batch for consecutive candidates. Columns past `ids` are padding."""

    ids: Ids
    scores: Float[Array, "size chunk"]
    is_known: NDArray[np.bool_]


class QueryBatch:
    """The encoded queries `rows` of a longer array. Results have `size` rows; those past `query_count` are padding."""

    def __init__(self, scorer: BoundScorer, all_queries: Queries, rows: slice, size: int) -> None:
        self._scorer = scorer
        self.rows = rows
        self.size = size
        self.queries = all_queries[rows]
        self.query_count = len(self.queries)
        chunk_count = -(-scorer.entity_count // CANDIDATE_CHUNK_SIZE)
        self.chunk_size = -(-scorer.entity_count // chunk_count)
        self._encoded = scorer.call_method("encode_queries", pad_rows(self.queries, size))

    def score_candidates(self, candidates: Ids) -> Float[Array, "size chunk"]:
        return self._scorer.call_method("score_candidates", self._encoded, pad_rows(candidates, self.chunk_size))

    def score_answers(self, answers: Ids) -> Float[Array, " size"]:
        return self._scorer.call_method("score_answers", self._encoded, pad_rows(answers, self.size))

    def iter_candidate_chunks(self, known: AnswerIndex, candidate_ids: Ids | None = None) -> Iterator[CandidateChunk]:
        """Scores all entities, or the sorted `candidate_ids`, and marks the answers that `known` has."""
        rows, answers = known.find_answers(self.queries)
        ids = np.arange(self._scorer.entity_count, dtype=np.int32)
        if self.size == 1 and candidate_ids is None and jax.local_device_count() == 1:
            # A single query is bound by memory bandwidth, so it reads the tables without gathering them.
            scores = _score_all_entities(self._scorer.scorer, self._scorer.weights, self._encoded, ids)
            yield CandidateChunk(ids, scores, np.bincount(answers, minlength=len(ids))[None] > 0)
            return
        if candidate_ids is not None:
            is_candidate = np.isin(answers, candidate_ids)
            ids = candidate_ids
            rows = rows[is_candidate]
            answers = np.searchsorted(candidate_ids, answers[is_candidate]).astype(np.int32)
        order = np.argsort(answers)
        rows = rows[order]
        answers = answers[order]
        for start in range(0, len(ids), self.chunk_size):
            stop = min(start + self.chunk_size, len(ids))
            in_chunk = slice(*np.searchsorted(answers, [start, stop]))
            is_known = np.zeros((self.size, self.chunk_size), bool)
            is_known[rows[in_chunk], answers[in_chunk] - start] = True
            yield CandidateChunk(ids[start:stop], self.score_candidates(ids[start:stop]), is_known)
