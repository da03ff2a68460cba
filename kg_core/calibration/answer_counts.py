"""How many answers a query lacks, judging by similar entities. This accounts for domain, range and cardinality.

A signature of an entity is one of its types, or a directed relation for which it has an answer. Among the entities of
one signature, let N(k) have k answers to a query. If triples are missing at random, the number that one of them lacks
is proportional to (k + 1) N(k + 1) / N(k), the Good-Turing estimate (Robbins 1956). This module calls that ratio
a rate. It is near 0 for a second capital, or for the nationality of a company.
"""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kg_core.data.arrays import Floats, Ids, Mask, Queries, Triples, expand_ranges, pack_pairs
from kg_core.data.graph import Graph, convert_to_queries, get_directed_relations
from kg_core.data.implications import Implications
from kg_core.data.triple_index import pack_queries

COUNT_FEATURE_COUNT = 8
RATE_FEATURE = 1
"""The column of the mean log rate over the entity's signatures."""
MIN_RATE_FEATURE = 2
ANSWER_COUNT_FEATURE = 4
"""The column of log(1 + k)."""

_BUCKET_STARTS = np.array([0, 1, 2, 3, 4, 6, 9, 14, 22, 36, 64, 128, 256, 1024, 4096])
"""Answer counts are pooled in these buckets."""
_BUCKET_COUNT = len(_BUCKET_STARTS)
_MAX_SIGNATURE_COUNT = 2048
_MAX_CACHED_TABLE_BYTES = 1 << 27
# A signature rules out an answer if none of its entities has one, although this many are expected to. The lower count
# applies unless another signature of the entity has the lift.
_MIN_EXPECTED_COUNTS = (3, 10)
_SUGGESTIVE_LIFT = 1.1


def _get_buckets(answer_counts: NDArray[np.integer]) -> NDArray[np.intp]:
    return np.searchsorted(_BUCKET_STARTS, answer_counts, side="right") - 1


class _RateTable(NamedTuple):
    """The counts of one directed relation, with a column per bucket and a row per signature, then one for all."""

    entity_counts: NDArray[np.intp]
    answer_counts: Floats
    """The answers of the entities that would be in the bucket without one of them."""
    is_informative: Mask
    """False for the signatures that come and go with the answers: the relation itself, and its inverses."""
    entities: NDArray[np.int64]
    """Those that have an answer."""


class TypeMismatch(NamedTuple):
    """None of the `entity_count` entities of a signature has an answer."""

    entity_count: int
    is_type: bool
    signature: int
    """The id of the type, or else the directed relation."""


class AnswerCountModel:
    """The answer counts of every query in `triples`, and the most frequent signatures of each entity of `graph`."""

    def __init__(self, graph: Graph, triples: Triples, implications: Implications) -> None:
        self._entity_count = len(graph.entities)
        self._directed_relation_count = 2 * len(graph.relations)
        self._implications = implications
        self._undirected_relations = graph.undirected.relations
        queries, _ = convert_to_queries(triples)
        queries = queries[(queries[:, 2] == 0) | ~np.isin(queries[:, 1], self._undirected_relations)]
        self._keys, self._counts = np.unique(pack_queries(queries), return_counts=True)
        self._degrees = np.bincount(queries[:, 0], minlength=self._entity_count)

        typed_entities, types = graph.types.rows.T
        keys = np.sort(np.append(self._keys, pack_pairs(typed_entities, self._directed_relation_count + types)))
        sizes = np.bincount(keys.astype(np.int32))
        self._signature_ids = np.argsort(-sizes, kind="stable")[: min(_MAX_SIGNATURE_COUNT, np.count_nonzero(sizes))]
        """For each signature, its directed relation, or the number of those plus its type."""
        self._signature_sizes = np.append(sizes[self._signature_ids], self._entity_count)
        indices = np.full(len(sizes), -1, np.int32)
        indices[self._signature_ids] = np.arange(len(self._signature_ids))
        signatures = indices[keys.astype(np.int32)]
        self._signatures = signatures[signatures >= 0]
        self._offsets = np.searchsorted(keys[signatures >= 0], np.arange(self._entity_count + 1) << 32)
        table_bytes = 16 * _BUCKET_COUNT * len(self._signature_sizes)
        self._get_table = lru_cache(_MAX_CACHED_TABLE_BYTES // table_bytes)(self._build_table)

    def count_answers(self, queries: Queries) -> NDArray[np.intp]:
        keys = pack_queries(queries)
        indices = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
        return np.where(self._keys[indices] == keys, self._counts[indices], 0)

    @cached_property
    def _directed_relations(self) -> Ids:
        return self._keys.astype(np.int32)

    def _list_signatures(self, entities: NDArray[np.integer]) -> tuple[NDArray[np.intp], Ids]:
        """Returns each signature of each of `entities`, after the index of that entity."""
        rows, indices = expand_ranges(self._offsets[entities], self._offsets[entities + 1] - self._offsets[entities])
        return rows, self._signatures[indices]

    def _build_table(self, directed_relation: int) -> _RateTable:
        indices = np.flatnonzero(self._directed_relations == directed_relation)
        entities = self._keys[indices] >> 32
        rows, signatures = self._list_signatures(entities)
        counts = self._counts[indices][np.append(rows, np.arange(len(indices)))]
        offsets = _BUCKET_COUNT * np.append(signatures, np.full(len(indices), len(self._signature_ids)))
        size = _BUCKET_COUNT * len(self._signature_sizes)
        entity_counts = np.bincount(offsets + _get_buckets(counts), minlength=size).reshape(-1, _BUCKET_COUNT)
        entity_counts[:, 0] = self._signature_sizes - entity_counts.sum(axis=1)
        answer_counts = np.bincount(offsets + _get_buckets(counts - 1), counts, size).reshape(-1, _BUCKET_COUNT)

        relation, direction = divmod(directed_relation, 2)
        bodies, heads, is_reversed, _ = self._implications
        mirrors = (2 * bodies + (is_reversed ^ direction))[heads == relation]
        is_informative = ~np.isin(self._signature_ids, [directed_relation, *mirrors])
        return _RateTable(entity_counts, answer_counts, is_informative, entities)

    def _compute_log_rates(
        self, directed_relation: int, entities: Ids, counts: NDArray[np.intp], stored_counts: NDArray[np.intp]
    ) -> Floats:
        """Returns the log rate among all other entities, and its mean, minimum and maximum over the signatures."""
        table = self._get_table(directed_relation)
        buckets = _get_buckets(counts)
        own_entity_counts = _get_buckets(stored_counts) == buckets
        own_answer_counts = stored_counts * (_get_buckets(stored_counts - 1) == buckets)

        def compute_rates(rows: NDArray[np.intp], signatures: Ids | int, prior_rates: Floats) -> Floats:
            answer_counts = table.answer_counts[signatures, buckets[rows]] - own_answer_counts[rows]
            entity_counts = table.entity_counts[signatures, buckets[rows]] - own_entity_counts[rows]
            return (answer_counts + prior_rates) / (entity_counts + 1)

        overall_rates = compute_rates(np.arange(len(entities)), -1, counts + 0.5)
        rows, signatures = self._list_signatures(entities)
        rows, signatures = rows[table.is_informative[signatures]], signatures[table.is_informative[signatures]]
        log_rates = np.log(compute_rates(rows, signatures, overall_rates[rows]))
        summary = np.repeat(np.log(overall_rates)[:, None], 4, axis=1)
        starts = np.flatnonzero(np.diff(rows, prepend=-1))
        summary[rows[starts], 1] = np.add.reduceat(log_rates, starts) / np.diff(starts, append=len(rows))
        summary[rows[starts], 2] = np.minimum.reduceat(log_rates, starts)
        summary[rows[starts], 3] = np.maximum.reduceat(log_rates, starts)
        return summary

    def compute_features(self, queries: Queries, is_stored: Mask | bool = False) -> Floats:
        """Returns `COUNT_FEATURE_COUNT` features per query. Where `is_stored`, they omit one of its answers."""
        is_stored = np.broadcast_to(is_stored, len(queries))
        keys = pack_pairs(2 * get_directed_relations(queries) + is_stored, queries[:, 0])
        _, first_rows, inverse = np.unique(keys, return_index=True, return_inverse=True)
        queries = queries[first_rows]
        stored_counts = self.count_answers(queries)
        counts = stored_counts - is_stored[first_rows]
        log_rates = np.empty((len(queries), 4))
        directed_relations, starts = np.unique(get_directed_relations(queries), return_index=True)
        for directed_relation, bounds in zip(directed_relations, pairwise([*starts, len(queries)]), strict=True):
            rows = slice(*bounds)
            log_rates[rows] = self._compute_log_rates(
                int(directed_relation), queries[rows, 0], counts[rows], stored_counts[rows]
            )
        other_degrees = self._degrees[queries[:, 0]] - stored_counts
        is_empty = counts == 0
        columns = [
            log_rates,
            np.log1p(counts),
            is_empty,
            np.log1p(other_degrees),
            is_empty * log_rates[:, MIN_RATE_FEATURE],
        ]
        return np.column_stack(columns)[inverse]

    def iter_log_rates(self, relations: Ids) -> Iterator[tuple[int, Floats]]:
        """Yields each directed relation of `relations`, and the `RATE_FEATURE` of its query on every entity."""
        from scipy.sparse import csr_array  # Slow to import, and not needed to answer a query.

        shape = self._entity_count, len(self._signature_ids)
        incidence = csr_array((np.ones(len(self._signatures)), self._signatures, self._offsets), shape=shape)
        for directed_relation in [*(2 * relations), *(2 * np.setdiff1d(relations, self._undirected_relations) + 1)]:
            table = self._get_table(int(directed_relation))
            overall_rate = (table.answer_counts[-1, 0] + 0.5) / max(table.entity_counts[-1, 0], 1)
            rates = (table.answer_counts[:-1, 0] + overall_rate) / np.maximum(table.entity_counts[:-1, 0], 1)
            sums, sizes = (incidence @ np.column_stack([np.log(rates) * table.is_informative, table.is_informative])).T
            log_rates = np.where(sizes > 0, sums / np.maximum(sizes, 1), np.log(overall_rate))
            queries = np.column_stack(np.broadcast_arrays(table.entities, *divmod(directed_relation, 2)))
            log_rates[table.entities] = self.compute_features(queries.astype(np.int32))[:, RATE_FEATURE]
            yield int(directed_relation), log_rates

    def find_type_mismatch(self, entity: int, directed_relation: int) -> TypeMismatch | None:
        """Returns the largest signature of `entity` that rules out an answer, if it has one."""
        table = self._get_table(directed_relation)
        signatures = self._signatures[self._offsets[entity] : self._offsets[entity + 1]]
        sizes = self._signature_sizes[signatures]
        answered_counts = sizes - table.entity_counts[signatures, 0]
        expected_counts = sizes * len(table.entities) / self._entity_count
        is_suggested = bool((answered_counts > _SUGGESTIVE_LIFT * expected_counts).any())
        is_excluding = (answered_counts == 0) & (expected_counts >= _MIN_EXPECTED_COUNTS[is_suggested])
        if not is_excluding.any():
            return None
        signature = signatures[is_excluding].min()
        size, signature_id = int(self._signature_sizes[signature]), int(self._signature_ids[signature])
        is_type = signature_id >= self._directed_relation_count
        return TypeMismatch(size, is_type, signature_id - is_type * self._directed_relation_count)
