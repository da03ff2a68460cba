"""Collects the nodes and edges of a property graph, which may each have other keys, into tables with a header."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from kg_core.errors import InputError
from kg_core.readers.column import Column, format_cell
from kg_core.readers.files import check_table_shape
from kg_core.readers.table import Table

type Record = Mapping[Any, Any]

_BATCH_SIZE = 20_000


class RecordTableBuilder:
    """Converts records to Arrow arrays batch by batch, so that their Python objects are never all in memory.

    Args:
        source: The path or a description of the input, for messages.
        row_unit: What a row number counts.
        leading_keys: The first columns, even if no record has them.
    """

    def __init__(self, source: str, row_unit: str, leading_keys: Sequence[str] = ()) -> None:
        self._source = source
        self._row_unit = row_unit
        self._chunks_by_key: dict[Any, list[pa.Array]] = {key: [] for key in leading_keys}
        self._pending_records: list[Record] = []
        self._row_numbers = [0]

    def __len__(self) -> int:
        return len(self._row_numbers) - 1

    def add_record(self, record: Record, row_number: int | None = None) -> None:
        """Appends a row. `row_number` defaults to the number of records."""
        self._pending_records.append(record)
        self._row_numbers.append(row_number or len(self._row_numbers))
        if len(self._pending_records) == _BATCH_SIZE:
            self._flush_records()

    def _flush_records(self) -> None:
        records, self._pending_records = self._pending_records, []
        new_keys = [
            key for key in dict.fromkeys(key for record in records for key in record) if key not in self._chunks_by_key
        ]
        check_table_shape(self._source, len(self), len(self._chunks_by_key) + len(new_keys))
        self._chunks_by_key |= {key: [pa.repeat("", len(self) - len(records))] for key in new_keys}
        for key, chunks in self._chunks_by_key.items():
            cells = [record.get(key, "") for record in records]
            try:
                chunks.append(
                    pa.array([cell if type(cell) is str else format_cell(cell) for cell in cells], pa.string())
                )
            except UnicodeEncodeError:
                raise InputError(f"{self._source}: a value of {key!r} contains half of a surrogate pair.") from None

    def build_table(self) -> Table:
        """Returns the keys as the first row, followed by a row for each record."""
        self._flush_records()
        columns = [
            Column.from_strings([str(key).encode(errors="replace").decode()]).append_chunks(chunks)
            for key, chunks in self._chunks_by_key.items()
        ]
        return Table(self._source, columns, np.array(self._row_numbers), row_unit=self._row_unit, has_header=True)


def build_record_table(records: Iterable[Record], source: str) -> Table:
    builder = RecordTableBuilder(source, "row")
    for record in records:
        builder.add_record(record)
    return builder.build_table()


def name_multigraph_edge(properties: dict[Any, Any], key: Any) -> dict[Any, Any]:
    """In NetworkX, the key of a parallel edge is its relation, unless it is a counter or a property names one."""
    is_relation = isinstance(key, str) and not key.isdecimal()
    has_relation = not properties.keys().isdisjoint(("relation", "predicate", "type", "label"))
    return properties | {"relation": key} if is_relation and not has_relation else properties


class PropertyGraphBuilder:
    """Collects a graph whose format defines the id of each node and the endpoints of each edge."""

    def __init__(self, source: str) -> None:
        self._edges = RecordTableBuilder(source, "edge", ("source", "target"))
        self._nodes = RecordTableBuilder(source, "node", ("~id",))

    def add_node(self, node_id: Any, properties: Record) -> None:
        self._nodes.add_record({**properties, "~id": node_id})

    def add_edge(self, head: Any, tail: Any, properties: Record, is_directed: bool) -> None:
        """A property that is named like an endpoint is kept under another name."""
        record = {**properties, "source": head, "target": tail, "directed": "true" if is_directed else "false"}
        if "source" in properties:
            record["provenance"] = properties["source"]
        self._edges.add_record(record)

    def build_table(self, format_name: str) -> Table:
        node_table = self._nodes.build_table() if len(self._nodes) else None
        return replace(
            self._edges.build_table(), messages=(format_name,), has_endpoint_columns=True, node_table=node_table
        )
