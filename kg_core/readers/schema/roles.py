"""Finds the head, relation and tail columns, by their names or else by their values.

`role_indices` always lists the columns in that order.
"""

from typing import NoReturn

import numpy as np
import pyarrow.compute as pc

from kg_core.errors import InputError
from kg_core.readers.column import Column
from kg_core.readers.schema.column_names import (
    WEIGHT_NAME_PATTERN,
    find_descriptive_columns,
    find_display_name_column,
    find_named_columns,
    find_role_candidates,
    is_property_column,
)
from kg_core.readers.schema.column_order import NO_COLUMN, format_columns_flag, infer_order, suggest_roles
from kg_core.readers.schema.truth import is_mostly_boolean, may_mark_false_rows
from kg_core.readers.schema.value_kinds import ValueKind, infer_value_kind
from kg_core.readers.table import Table

_MIN_ROWS_FOR_UNIQUENESS = 10
_MAX_RELATION_FRACTION = 0.9
"""A column in which a larger fraction of the cells are distinct has ids or free text, not relations."""


def _raise_ambiguity_error(
    table: Table, header: list[str], cause: str, role_indices: list[int], advice: str = ""
) -> NoReturn:
    """Suggests `role_indices`, with any column that may mark false rows, which --columns would otherwise ignore."""
    other_indices = [index for index in range(len(table.columns)) if index not in role_indices]
    truth_entry = next((str(index + 1) for index in other_indices if may_mark_false_rows(table.columns[index])), "")
    example = " | ".join(table.get_row(0)[index] if index != NO_COLUMN else "..." for index in role_indices)
    roles = "source and target" if NO_COLUMN in role_indices else "head, relation and tail"
    subject = f"the header {header}" if header else "there is no header, and the content"
    raise InputError(
        f"{table.source}: {subject} does not determine the columns{cause}. Pass the {roles} columns by name or number: "
        f"probably {format_columns_flag(role_indices, truth_entry)}, which reads the first row as {example!r}.{advice}"
    )


def _is_nearly_unique(column: Column) -> bool:
    row_count = int(column.get_nonempty_mask().sum())
    return (
        row_count >= _MIN_ROWS_FOR_UNIQUENESS and len(column.get_unique_values()) > _MAX_RELATION_FRACTION * row_count
    )


def _is_row_counter(column: Column) -> bool:
    if len(column) < _MIN_ROWS_FOR_UNIQUENESS or not column.match_pattern(r"^\d{1,9}$").all():
        return False
    return bool((np.diff(column.values.take(column.codes).cast("int64")) == 1).all())


def _is_row_id(table: Table, index: int, other_indices: list[int]) -> bool:
    """Returns whether a column has a different label in each row, and two of the others have the entities."""
    values = table.columns[index].get_unique_values()
    if len(table) < _MIN_ROWS_FOR_UNIQUENESS or len(values) < len(table):
        return False
    if any(pc.any(pc.is_in(values, table.columns[other].get_unique_values())).as_py() for other in other_indices):
        return False
    head_labels, tail_labels = (
        table.columns[other].get_unique_values() for other in suggest_roles(table, other_indices)[::2]
    )
    return pc.any(pc.is_in(head_labels, tail_labels)).as_py()


def _is_property(column: Column) -> bool:
    is_sparse = column.get_nonempty_mask().mean() < 0.5
    return bool(is_sparse or infer_value_kind(column) is not ValueKind.TEXT or is_mostly_boolean(column))


def _drop_property_columns(table: Table, indices: list[int]) -> list[int]:
    """Drops a leading row id or date, and the numbers, dates and nested values after the third column."""
    if len(indices) <= 3:
        return indices
    first_column = table.columns[indices[0]]
    is_leading_property = infer_value_kind(first_column) in (ValueKind.DATE, ValueKind.DECIMAL)
    if (is_leading_property and not _is_property(table.columns[indices[3]])) or _is_row_counter(first_column):
        indices = indices[1:]
    indices = indices[:3] + [index for index in indices[3:] if not _is_property(table.columns[index])]
    return indices[1:] if len(indices) == 4 and _is_row_id(table, indices[0], indices[1:]) else indices


def infer_roles_from_values(table: Table, header: list[str], indices: list[int], *, validate: bool) -> list[int]:
    """Returns the roles of the columns at `indices`, whose names, if any, are unknown.

    Args:
        table: The data rows.
        header: For error messages. Empty if there is none.
        indices: At least two columns.
        validate: Whether to reject three columns whose values suggest an order other than head, relation, tail.
    """
    remaining_indices = _drop_property_columns(table, indices)
    if len(remaining_indices) == 2:
        return [remaining_indices[0], NO_COLUMN, remaining_indices[1]]
    if len(remaining_indices) > 3:
        _raise_ambiguity_error(table, header, f" among these {len(indices)} columns", suggest_roles(table, indices))
    role_indices, is_certain = infer_order(table, remaining_indices)
    # A weight or a row id shows that the file is not a plain list of triples, whose order is a convention.
    if role_indices == remaining_indices or (
        is_certain and (NO_COLUMN in role_indices or remaining_indices[0] != indices[0])
    ):
        return role_indices
    if validate:
        order = ["weight"] * 3
        for role, index in zip(("head", "relation", "tail"), role_indices, strict=True):
            if index != NO_COLUMN:
                order[remaining_indices.index(index)] = role
        alternatives = [f"{format_columns_flag(remaining_indices)} reads them as head, relation, tail"]
        if NO_COLUMN in role_indices:
            alternatives.append(
                f"{format_columns_flag([remaining_indices[index] for index in (0, 2, 1)])} as head, tail, relation"
            )
        _raise_ambiguity_error(
            table,
            header,
            f", whose order appears to be {', '.join(order)}",
            role_indices,
            f" {', and '.join(alternatives)}.",
        )
    return remaining_indices


def _find_unnamed_relation(
    table: Table, header: list[str], indices: list[int], head_index: int, tail_index: int
) -> int:
    """Returns the relation column, or `NO_COLUMN`, when the header identifies only the head and the tail."""
    candidates = [index for index in indices if index not in (head_index, tail_index)]
    is_between = len(candidates) == 1 and head_index < candidates[0] < tail_index
    if is_between and not header[candidates[0]]:
        return candidates[0]
    entity_column_names = [header[head_index], header[tail_index]]
    candidates = [index for index in candidates if not is_property_column(header[index], entity_column_names)]
    if is_between and candidates:
        return candidates[0]
    candidates = [
        index
        for index in candidates
        if infer_value_kind(column := table.columns[index]) is ValueKind.TEXT and not is_mostly_boolean(column)
    ]
    if len(indices) == 3 and candidates:
        return candidates[0]
    candidates = [
        index
        for index in candidates
        if len((column := table.columns[index]).get_unique_values()) > 1 and not _is_nearly_unique(column)
    ]
    if candidates:
        advice = f" If there is no relation, pass {format_columns_flag([head_index, tail_index])}."
        _raise_ambiguity_error(table, header, "", [head_index, candidates[0], tail_index], advice)
    return NO_COLUMN


def _select_candidate(table: Table, indices: list[int]) -> int:
    """Returns the column with the most nonempty cells."""
    return max(indices, key=lambda index: table.columns[index].get_nonempty_mask().sum())


def infer_roles_from_header(table: Table, header: list[str], indices: list[int], *, validate: bool) -> list[int]:
    """Returns the roles of the columns at `indices`. The arguments are those of `infer_roles_from_values`."""
    names = [name if index in indices else "" for index, name in enumerate(header)]
    candidates = find_role_candidates(["source", "target", *names[2:]] if table.has_endpoint_columns else names)
    if table.has_endpoint_columns:
        candidates = [[0], candidates[1], [1]]
    else:  # An empty head or tail column is reported as missing values, not replaced by another column.
        empty_names = [
            "" if column.get_nonempty_mask().any() else name for name, column in zip(header, table.columns, strict=True)
        ]
        for role in (0, 2):
            candidates[role] = candidates[role] or find_role_candidates(empty_names)[role][:1]
    head_indices, relation_indices, tail_indices = candidates
    if head_indices and tail_indices:
        head_index, tail_index = _select_candidate(table, head_indices), _select_candidate(table, tail_indices)
        if not relation_indices:
            candidates[1] = [_find_unnamed_relation(table, header, indices, head_index, tail_index)]
        role_indices = [head_index, min(candidates[1], key=lambda index: len(table.columns[index].values)), tail_index]
        if sum(map(len, candidates)) > 3:
            _raise_ambiguity_error(table, header, "", role_indices)
        return role_indices
    return _infer_unnamed_roles(table, header, indices, candidates, validate)


def _is_described_by_name(table: Table, header: list[str], index: int, column_count: int) -> bool:
    """Returns whether a column's name shows that it has no role. `value` may still have the tails."""
    if not is_property_column(header[index]) or find_display_name_column(header, index) is not None:
        return False
    is_text = infer_value_kind(table.columns[index]) is ValueKind.TEXT
    return not is_text or (column_count > 3 and not find_named_columns(WEIGHT_NAME_PATTERN, [header[index]]))


def _infer_unnamed_roles(
    table: Table, header: list[str], indices: list[int], candidates: list[list[int]], validate: bool
) -> list[int]:
    """Returns the roles when the header does not name both entity columns. `candidates` are those that it names."""
    head_indices, relation_indices, tail_indices = candidates
    named_indices = [index for role_candidates in candidates for index in role_candidates]
    unnamed_indices = [index for index in indices if index not in named_indices]
    descriptive_indices = find_descriptive_columns(header)
    entity_indices = [
        index
        for index in unnamed_indices
        if index not in descriptive_indices and not _is_described_by_name(table, header, index, len(indices))
    ]
    if len(entity_indices) + len(head_indices) + len(tail_indices) >= 2:
        unnamed_indices = entity_indices
    indices = sorted(named_indices + unnamed_indices)
    if len(indices) < 2:
        table.raise_row_error(0, f"expected three cells (head, relation and tail); got {len(indices)}.")
    if not named_indices:
        return infer_roles_from_values(table, header, indices, validate=validate)
    is_unambiguous = all(len(role_candidates) <= 1 for role_candidates in candidates)
    if is_unambiguous and relation_indices and len(indices) == 3:
        head_index, tail_index = (role[0] if role else unnamed_indices.pop(0) for role in (head_indices, tail_indices))
        return [head_index, relation_indices[0], tail_index]
    positional = [[indices[0]], indices[1:-1] or [NO_COLUMN], [indices[-1]]]
    if len(indices) <= 3 and all(
        by_name in ([], by_position) for by_name, by_position in zip(candidates, positional, strict=True)
    ):
        return infer_roles_from_values(table, header, indices, validate=validate)
    _raise_ambiguity_error(table, header, "", suggest_roles(table, indices))
