"""Finds the columns that describe each edge: its direction and time, and the names and types of its entities."""

import re
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from kg_core.data.values import UNIX_TIME_PATTERN, YEAR_PATTERN, match_pattern, parse_timestamps
from kg_core.readers.column import Column
from kg_core.readers.schema.column_names import (
    ROW_ID_NAME_PATTERN,
    TIME_NAME_PATTERN,
    WEIGHT_NAME_PATTERN,
    find_display_name_column,
    find_named_columns,
    find_role_candidates,
    find_type_column,
    get_id_space,
    strip_suffix,
)
from kg_core.readers.schema.column_order import NO_COLUMN
from kg_core.readers.schema.dialects import decode_kgtk_strings
from kg_core.readers.schema.truth import FALSE_LABELS, TRUE_LABELS, is_boolean, match_truth_labels
from kg_core.readers.schema.value_kinds import ValueKind, infer_value_kind, sample_values
from kg_core.readers.table import IdSpaces, RowProperty, Table

_UNDIRECTED_PATTERN = "undirected|mutual|both|bidirectional|ungerichtet"
_DIRECTION_PATTERN = f"(?i)^({_UNDIRECTED_PATTERN}|directed|mixed|forward|gerichtet|)$"
_NAME_PROPERTIES = (RowProperty.HEAD_NAME, RowProperty.RELATION_NAME, RowProperty.TAIL_NAME)
_TYPE_PROPERTIES = {0: RowProperty.HEAD_TYPE, 2: RowProperty.TAIL_TYPE}
_MAX_LISTED_COLUMNS = 8


def find_direction_columns(table: Table, header: list[str]) -> dict[int, Column]:
    """Returns the `RowProperty.UNDIRECTED` of each column that states the direction, such as Gephi's `Type`."""
    masks = {}
    for index in find_named_columns("type|typ|edgetype|direction", header):
        column = table.columns[index]
        is_valid = column.match_pattern(_DIRECTION_PATTERN)
        if not is_valid.all() and column.match_pattern("(?i)^(un)?directed$").mean() > 0.5:
            table.raise_row_error(int(is_valid.argmin()), f"{header[index]!r} must be Directed or Undirected.")
        if is_valid.all() and column.get_nonempty_mask().any():
            masks[index] = column.match_pattern(f"(?i)^({_UNDIRECTED_PATTERN})$")
    for pattern, undirected_labels in (("(is)?directed", FALSE_LABELS), ("(is)?(undirected|symmetric)", TRUE_LABELS)):
        for index in find_named_columns(pattern, header):
            if is_boolean(table.columns[index]):
                masks[index] = match_truth_labels(table.columns[index], undirected_labels)
    return {index: Column.from_strings(["", "1"])[mask.astype(np.int32)] for index, mask in masks.items()}


def has_dates(column: Column) -> bool:
    """Returns whether the values are dates, years or Unix times."""
    kind = infer_value_kind(column)
    return kind is ValueKind.DATE or (
        kind is ValueKind.INTEGER
        and bool(match_pattern(sample_values(column), f"{YEAR_PATTERN}|{UNIX_TIME_PATTERN}").all())
    )


def _find_time_column(table: Table, header: list[str], indices: list[int]) -> int | None:
    """Returns the first column with a name such as `date` and mostly valid times, or else the first that has dates."""
    for index in find_named_columns(TIME_NAME_PATTERN, header):
        values = sample_values(table.columns[index]) if index in indices else ()
        if len(values) and (has_dates(table.columns[index]) or np.isnat(parse_timestamps(values)).mean() <= 0.5):
            return index
    # Under another name, numbers that resemble years may be anything.
    return next(
        (
            index
            for index in indices
            if has_dates(column := table.columns[index]) and (not header or infer_value_kind(column) is ValueKind.DATE)
        ),
        None,
    )


def _find_id_spaces(table: Table, header: list[str], role_indices: list[int]) -> IdSpaces | None:
    entity_indices = role_indices[0], role_indices[2]
    names = [header[index] for index in entity_indices]
    head_space, tail_space = map(get_id_space, names)
    if head_space and tail_space:
        return IdSpaces(head_space, tail_space, is_declared=True)
    head_space, tail_space = (re.sub(r"\d+$", "", strip_suffix(name)) for name in names)
    is_role_name = (
        any(find_role_candidates(names)) or head_space[:-1] == tail_space[:-1] or not head_space or not tail_space
    )
    if is_role_name or any(infer_value_kind(table.columns[index]) is not ValueKind.INTEGER for index in entity_indices):
        return None
    return IdSpaces(head_space, tail_space, is_declared=False)


def _has_classes(labels: Column, entities: Column) -> bool:
    """Returns whether a column such as `from_label` has a graph database's labels, which are types and not names."""
    return 4 * len(labels.get_unique_values()) <= len(entities.get_unique_values())


def _find_role_properties(table: Table, header: list[str], role_indices: list[int]) -> dict[RowProperty, int | None]:
    """Returns the columns with the names and types of the heads, relations and tails."""
    indices: dict[RowProperty, int | None] = {}
    for role, index in enumerate(role_indices):
        if not header or index == NO_COLUMN:
            continue
        name_index = indices[_NAME_PROPERTIES[role]] = find_display_name_column(header, index)
        if role in _TYPE_PROPERTIES:
            type_index = find_type_column(header, index)
            is_label = type_index is None and name_index is not None and header[name_index].lower().endswith("label")
            if (
                is_label
                and name_index is not None
                and table.columns[name_index].get_nonempty_mask().all()
                and _has_classes(table.columns[name_index], table.columns[index])
            ):
                type_index = indices.pop(_NAME_PROPERTIES[role])
            indices[_TYPE_PROPERTIES[role]] = type_index
    return indices


def _is_weight_column(column: Column, name: str | None) -> bool:
    """`name` is None in a table without a header."""
    kind = infer_value_kind(column)
    if kind is ValueKind.INTEGER:
        return not has_dates(column) if name is None else bool(find_named_columns(WEIGHT_NAME_PATTERN, [name]))
    return kind is ValueKind.DECIMAL


def _format_column_names(header: list[str], indices: list[int]) -> str:
    names = [repr(header[index]) if header and header[index] else f"column {index + 1}" for index in indices]
    suffix = f" and {len(names) - _MAX_LISTED_COLUMNS} more" if len(names) > _MAX_LISTED_COLUMNS else ""
    return ", ".join(names[:_MAX_LISTED_COLUMNS]) + suffix


def extract_edge_properties(
    table: Table, header: list[str], role_indices: list[int], other_indices: list[int]
) -> Table:
    """Returns `table` with its `row_properties` and `id_spaces`, and with messages on the columns that stay unused.

    Args:
        table: The data rows, with all their columns.
        header: The column names. Empty if there are none.
        role_indices: The head, relation and tail columns.
        other_indices: The nonempty columns that have no use yet.
    """
    indices_by_property = _find_role_properties(table, header, role_indices)
    unused_indices = [index for index in other_indices if index not in indices_by_property.values()]
    indices_by_property[RowProperty.TIMESTAMP] = _find_time_column(table, header, unused_indices)
    row_properties = dict(table.row_properties)
    indices_by_use = defaultdict[str, list[int]](list)
    for index in other_indices:
        column = table.columns[index]
        if row_property := next((key for key, other in indices_by_property.items() if other == index), None):
            row_properties[row_property] = (
                column.map_values(decode_kgtk_strings)
                if row_property in _NAME_PROPERTIES
                else column.map_values(pc.utf8_normalize, "NFC")
            )
            indices_by_use[f"{row_property.name.rpartition('_')[2].lower()}s from"].append(index)
        elif index > min(role_indices[::2]) and _is_weight_column(column, header[index] if header else None):
            indices_by_use["weights unused:"].append(index)
        elif not (header and header[index] and find_named_columns(ROW_ID_NAME_PATTERN, [header[index]])):
            indices_by_use["left out:"].append(index)
    for use, indices in indices_by_use.items():
        table = table.add_message(f"{use} {_format_column_names(header, indices)}")
    id_spaces = _find_id_spaces(table, header, role_indices) if header else None
    return replace(table, row_properties=row_properties, id_spaces=id_spaces)
