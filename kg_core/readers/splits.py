"""Converts the tables of a dataset to id triples by split, with their directions and timestamps."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kg_core.data.arrays import Ids, Mask, Triples
from kg_core.data.attributes import create_empty_timestamps, deduplicate_rows
from kg_core.data.directions import UndirectedEdges
from kg_core.data.graph import SPLITS, Graph, create_empty_triples, deduplicate_triples
from kg_core.data.triple_index import TripleIndex
from kg_core.data.values import MISSING_VALUE_PATTERN, match_pattern, parse_timestamps
from kg_core.readers.column import Column
from kg_core.readers.directory import TablesByStem, TripleTables
from kg_core.readers.layouts import SPLITS_BY_STEM
from kg_core.readers.table import RowProperty, Table


class LabelEncoder(NamedTuple):
    """Converts labels to ids. Several labels, such as an entity's label and its name, may have one id."""

    labels: pa.Array
    ids: Ids

    @classmethod
    def from_mapping(cls, ids_by_label: Mapping[str, int]) -> "LabelEncoder":
        return cls(pa.array(list(ids_by_label), pa.string()), np.array(list(ids_by_label.values()), np.int32))

    def encode_columns(self, columns: Sequence[Column]) -> list[Ids]:
        """Hashing the labels takes most of the time, so it is done once for all `columns`."""
        if not any(map(len, columns)):
            return [np.empty(0, np.int32)] * len(columns)
        values = pa.chunked_array([column.values for column in columns])
        value_ids = self.ids[pc.index_in(values, self.labels).fill_null(0).to_numpy()]
        ids_by_column = np.split(value_ids, np.cumsum([len(column.values) for column in columns])[:-1])
        return [ids[column.codes] for ids, column in zip(ids_by_column, columns, strict=True)]


class EncodedSplits(NamedTuple):
    """Sorted, distinct id triples, with the undirected ones in their canonical direction only.

    Attributes:
        triples: Of every split in `SPLITS` and `FALSE_SPLITS`.
        undirected: Those of the graph that is extended, and of the tables. So are the `timestamps`.
        messages: One line per file that says how it was read.
        duplicate_count: The number of true rows that repeat a triple of the same file.
    """

    triples: dict[str, Triples]
    undirected: UndirectedEdges
    timestamps: NDArray[np.int64]
    messages: tuple[str, ...]
    duplicate_count: int


class _TripleEncoder(NamedTuple):
    entities: LabelEncoder
    relations: LabelEncoder

    def encode_table(self, table: Table) -> Triples:
        heads, tails = self.entities.encode_columns(table.columns[::2])
        return np.column_stack([heads, *self.relations.encode_columns(table.columns[1:2]), tails])


def _get_undirected_mask(table: Table, is_undirected: bool | None) -> Mask | None:
    """Returns None if neither the user nor the table states the direction."""
    if is_undirected is not None:
        return np.full(len(table), True) if is_undirected else None
    column = table.row_properties.get(RowProperty.UNDIRECTED)
    return None if column is None else column.get_nonempty_mask()


def _find_undirected_edges(
    tables: TablesByStem, encoder: _TripleEncoder, is_undirected: bool | None, graph: Graph | None
) -> UndirectedEdges:
    undirected = UndirectedEdges() if graph is None else graph.undirected
    edges = [create_empty_triples()]
    directed_relations = [np.arange(0 if graph is None else len(graph.relations), dtype=np.int32)]
    for true_rows, _ in tables.values():
        if (mask := _get_undirected_mask(true_rows, is_undirected)) is not None:
            edges.append(encoder.encode_table(true_rows.filter_rows(mask)))
            directed_relations.append(np.unique(encoder.relations.encode_columns([true_rows.columns[1][~mask]])))
    return undirected.add_edges(np.concatenate(edges), np.concatenate(directed_relations))


def _encode_timestamps(table: Table, triples: Triples) -> tuple[NDArray[np.int64], list[str]]:
    """Returns rows of `Graph.timestamps`, and a message on the values that are not valid times."""
    column = table.row_properties.get(RowProperty.TIMESTAMP)
    if column is None:
        return create_empty_timestamps(), []
    times = parse_timestamps(column.values)
    has_time = ~np.isnat(times)[column.codes]
    rows = np.column_stack([triples[has_time], times.astype(np.int64)[column.codes[has_time]]])
    invalid_cells = column[~has_time & ~match_pattern(column.values, MISSING_VALUE_PATTERN)[column.codes]]
    if not len(invalid_cells):
        return rows, []
    example = invalid_cells[:1].to_list()[0]
    return rows, [f"{len(invalid_cells):,} invalid or ambiguous times left out, such as {example!r} (write YYYY-MM-DD)"]


def _format_file_summary(
    tables: TripleTables, triples: Triples, false_triples: Triples, undirected: UndirectedEdges
) -> str:
    true_rows, false_rows = tables
    details = [f"{len(triples):,} triples", *true_rows.messages]
    if undirected and (undirected_count := int(undirected.contains_triples(triples).sum())):
        details.append(f"{undirected_count:,} undirected edges, which hold in both directions")
    if len(true_rows) > len(triples):
        details.append(f"{len(true_rows) - len(triples):,} duplicates dropped")
    if len(false_rows):
        details.append(f"{len(false_rows):,} rows labeled false")
        if conflict_count := int(TripleIndex(false_triples).contains_triples(triples).sum()):
            details.append(f"{conflict_count:,} triples are labeled true in one row and false in another")
    return f"{Path(true_rows.source).name}: {'; '.join(details + true_rows.format_skipped_rows()).removesuffix('.')}."


def _merge_files(triples_by_stem: dict[str, Triples], split: str) -> Triples:
    arrays = [triples for stem, triples in triples_by_stem.items() if SPLITS_BY_STEM[stem] == split]
    return arrays[0] if len(arrays) == 1 else deduplicate_triples(np.concatenate([create_empty_triples(), *arrays]))


def encode_splits(
    tables: TablesByStem,
    entities: LabelEncoder,
    relations: LabelEncoder,
    is_undirected: bool | None,
    graph: Graph | None = None,
) -> EncodedSplits:
    """Encodes each table, and merges the files of each split.

    Args:
        tables: The rows of each file.
        entities: Has every head and tail of `tables`.
        relations: Has every relation of `tables`.
        is_undirected: The value of --undirected, which overrides the tables.
        graph: The graph that the tables are added to, if any.
    """
    encoder = _TripleEncoder(entities, relations)
    undirected = _find_undirected_edges(tables, encoder, is_undirected, graph)
    true_by_stem, false_by_stem = {}, {}
    timestamps = [create_empty_timestamps() if graph is None else graph.timestamps]
    messages = []
    for stem, (true_rows, false_rows) in tables.items():
        triples = undirected.orient_triples(encoder.encode_table(true_rows))
        new_timestamps, time_messages = _encode_timestamps(true_rows, triples)
        timestamps.append(new_timestamps)
        triples = true_by_stem[stem] = deduplicate_triples(triples)
        false_by_stem[stem] = deduplicate_triples(undirected.orient_triples(encoder.encode_table(false_rows)))
        for message in time_messages:
            true_rows = true_rows.add_message(message)
        messages.append(
            _format_file_summary(TripleTables(true_rows, false_rows), triples, false_by_stem[stem], undirected)
        )
    return EncodedSplits(
        triples={split: _merge_files(true_by_stem, split) for split in SPLITS}
        | {f"{split}_false": _merge_files(false_by_stem, split) for split in SPLITS},
        undirected=undirected,
        timestamps=deduplicate_rows(np.concatenate(timestamps)),
        messages=tuple(messages),
        duplicate_count=sum(len(pair.true_rows) - len(true_by_stem[stem]) for stem, pair in tables.items()),
    )
