"""Reads a table with a row per entity, or per type or literal of an entity, into annotations."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg_core.errors import InputError
from kg_core.readers.annotations import Annotations, TextAttribute, TextByLabel, collect_first_texts
from kg_core.readers.column import LIST_ITEM_PREFIX, Column
from kg_core.readers.identity import map_unpadded_ids
from kg_core.readers.schema.column_names import (
    strip_type_annotation,
)
from kg_core.readers.schema.header_row import drop_header, drop_title_rows
from kg_core.readers.schema.node_columns import (
    SINGLE_COLUMN_CONTENT_TYPES,
    NodeColumns,
    count_known_labels,
    find_node_columns,
    has_node_header,
    scope_node_ids,
)
from kg_core.readers.table import ContentType, Table

_TYPE_SEPARATOR_PATTERN = f"{LIST_ITEM_PREFIX}|[|;]"


def _collect_unique_texts(table: Table, ids: Column, texts: Column) -> tuple[Table, TextByLabel]:
    """Returns the text of each id. A row that gives an id another text is invalid."""
    texts_by_label: TextByLabel = {}
    is_conflict = np.zeros(len(table), bool)
    labels = ids.to_list()
    for row_index, (label, cell) in enumerate(zip(labels, texts.to_list(), strict=True)):
        text = " ".join(cell.split())
        previous_text = texts_by_label.get(label, "")
        is_conflict[row_index] = bool(text) and previous_text not in ("", text)
        texts_by_label[label] = previous_text or text
    table = table.drop_invalid_rows(
        is_conflict, lambda index: f"{labels[index]!r} already has a different text. Keep one row for each id."
    )
    return table, texts_by_label


def split_types(entities: Column, type_lists: Column) -> tuple[Column, Column]:
    """Returns a row for each type in each cell: `A|B`, `A;B`, `["A", "B"]` or Neo4j's `:A:B`."""

    def normalize_separators(values: pa.Array) -> pa.Array:
        values = pc.utf8_normalize(values, "NFC")
        values = pc.if_else(pc.starts_with(values, ":"), pc.replace_substring(values, ":", "|"), values)
        is_list = pc.match_substring_regex(values, r"^\[.*\]$")
        return pc.if_else(
            is_list, pc.replace_substring_regex(values, r"""^\[['"]?|['"]?\]$|['"]?,\s*['"]?""", "|"), values
        )

    is_valid = type_lists.get_valid_mask()
    row_indices, types = type_lists[is_valid].map_values(normalize_separators).split_items(_TYPE_SEPARATOR_PATTERN)
    return entities[is_valid][row_indices], types


def _split_literals(entities: Column, attributes: Column, values: Column) -> tuple[Column, Column, Column]:
    is_valid = values.get_valid_mask()
    row_indices, items = values[is_valid].split_items()
    return entities[is_valid][row_indices], attributes[is_valid][row_indices], items


def _format_list_cells(texts: Column) -> Column:
    return texts.map_values(pc.replace_substring, LIST_ITEM_PREFIX, " ")


def _list_literal_columns(table: Table, header: list[str], columns: NodeColumns) -> list[tuple[Column, Column]]:
    """Returns pairs of an attribute column and a value column."""
    if columns.is_literal_list:
        return [(table.columns[1], table.columns[2])]
    pairs = []
    for index in columns.literal_indices:
        values = table.columns[index]
        if header[index].endswith("[]"):  # An array of Neo4j or Neptune.
            values = values.map_values(pc.replace_substring, ";", LIST_ITEM_PREFIX)
        pairs.append((Column.from_constant(strip_type_annotation(header[index]), len(table)), values))
    return pairs


def _drop_invalid_rows(table: Table, columns: NodeColumns, requested_text_index: int | None) -> Table:
    """Also joins the items of a list in a text column."""
    if columns.is_literal_list:
        table = table.drop_invalid_rows(~table.columns[1].get_nonempty_mask(), "the attribute is missing.")
    text_indices = columns.name_index, columns.description_index
    table = replace(
        table,
        columns=[
            _format_list_cells(column) if index in text_indices else column
            for index, column in enumerate(table.columns)
        ],
    )
    table = table.drop_invalid_rows(~table.columns[columns.id_index].get_nonempty_mask(), "the id is missing.")
    return table.drop_error_cells(index for index in (columns.id_index, requested_text_index) if index is not None)


def read_node_table(
    table: Table, content_type: ContentType, known_labels: pa.Array, *, is_update: bool = False
) -> Annotations:
    """Returns all the names, descriptions, types and literals of a table.

    Args:
        table: All the cells of the source. With a header, each column is used according to its name.
        content_type: What a table without a header contains. `NODES` is for the node list of a file of triples, which
            may repeat a node and need not have any of `known_labels`.
        known_labels: The labels that occur in triples. They identify the id column.
        is_update: Whether a table with none of `known_labels` is valid, since it may add entities.
    """
    if not table.columns or not table.get_nonempty_mask().any():
        raise InputError(f"{table.source} has no ids in its {content_type}.")
    table = drop_title_rows(table)
    header: list[str] = []
    if has_node_header(table, content_type, known_labels, is_update):
        header = table.get_row(0)
        table = drop_header(table, 0)
    if not len(table):
        return Annotations()
    columns = find_node_columns(table, header, content_type, known_labels, is_update)
    indices_by_content = dict(
        zip(
            SINGLE_COLUMN_CONTENT_TYPES,
            (columns.name_index, columns.description_index, columns.type_index),
            strict=True,
        )
    )
    # Only the requested text must be valid and unique. Of any other, the first valid one is used.
    requested_text_index = None if content_type is ContentType.TYPES else indices_by_content.get(content_type)
    table = _drop_invalid_rows(table, columns, requested_text_index)
    details = []
    if content_type in indices_by_content and indices_by_content[content_type] is None:
        details.append(f"no column is named {content_type.removesuffix('s')!r}")
    ids = scope_node_ids(table, header, columns.id_index, columns.type_index, known_labels)
    if padded_ids := map_unpadded_ids(ids.get_unique_values(), known_labels, table.source):
        ids = ids.replace_labels(padded_ids)
        details.append(f"leading zeros restored in {len(padded_ids):,} ids")
    if (
        len(ids)
        and not is_update
        and content_type is not ContentType.NODES
        and not count_known_labels(ids, known_labels)
    ):
        raise InputError(f"{table.source}: none of its ids, such as {ids[:1].to_list()[0]!r}, occurs in the triples.")

    types = () if columns.type_index is None else (split_types(ids, table.columns[columns.type_index]),)
    literal_columns = _list_literal_columns(table, header, columns)
    if error_count := sum(
        (values.get_nonempty_mask() & ~values.get_valid_mask()).sum() for _, values in literal_columns
    ):
        details.append(f"{error_count:,} nested, binary or invalid values left out")
    texts = {TextAttribute.NAMES: dict.fromkeys(ids.get_unique_values().to_pylist(), "") if header else {}}
    valid_rows = table
    for attribute, index in (
        (TextAttribute.NAMES, columns.name_index),
        (TextAttribute.DESCRIPTIONS, columns.description_index),
    ):
        if index is not None and index == requested_text_index:
            valid_rows, texts[attribute] = _collect_unique_texts(table, ids, table.columns[index])
        elif index is not None:
            texts[attribute] = texts.get(attribute, {}) | collect_first_texts(ids, table.columns[index])
    details += valid_rows.format_skipped_rows()
    messages = (f"{Path(table.source).name}: {'; '.join(details).removesuffix('.')}.",) if details else ()
    return Annotations(texts, types, tuple(_split_literals(ids, *pair) for pair in literal_columns), messages)
