"""Converts the value of --columns to column indices."""

from kg_core.errors import InputError
from kg_core.readers.schema.column_names import normalize_column_name
from kg_core.readers.schema.column_order import NO_COLUMN
from kg_core.readers.schema.truth import (
    TruthColumn,
    is_boolean,
)
from kg_core.readers.table import Table

NEGATION_PREFIX = "not:"
"""Before the fourth entry, it means that the column marks the false rows."""


def _resolve_column(entry: str, header: list[str]) -> int:
    """Returns the index of a column that is given by its 1-based number or its name."""
    if entry.isdecimal():
        return int(entry) - 1
    if entry in header:
        return header.index(entry)
    return [normalize_column_name(name) for name in header].index(normalize_column_name(entry))


def _split_columns_flag(flag_value: str | None) -> list[str]:
    """Returns the entries for head, relation, tail and, if given, the truth label. The relation's may be empty."""
    entries = [entry.strip() for entry in flag_value.split(",")] if flag_value else []
    return [entries[0], "", entries[1]] if len(entries) == 2 else entries


def _resolve_requested_columns(table: Table, header: list[str], flag_value: str) -> tuple[list[int], list[TruthColumn]]:
    entries = _split_columns_flag(flag_value)
    names = [entry.removeprefix(NEGATION_PREFIX) for entry in entries if entry]
    if not header and not all(name.isdecimal() for name in names):
        raise InputError(f"--columns must be numbers with --noheader; got {flag_value!r}.")
    indices = [_resolve_column(name, header) for name in names]
    if (
        len(entries) not in (3, 4)
        or not entries[0]
        or not entries[2]
        or len(set(indices)) != len(indices)
        or min(indices) < 0
    ):
        raise InputError(
            "--columns must be three different columns, numbered from 1; two if there is no relation; "
            f"or four with a true/false label; got {flag_value!r}."
        )
    if max(indices) >= len(table.columns):
        raise InputError(f"--columns includes column {max(indices) + 1}, but {table.source} has {len(table.columns)}.")
    if not entries[1]:
        indices.insert(1, NO_COLUMN)
    return indices[:3], [TruthColumn(index, entries[3].startswith(NEGATION_PREFIX)) for index in indices[3:]]


def list_requested_names(flag_value: str | None) -> list[str]:
    """Returns the entries that are column names, not numbers."""
    entries = [entry.removeprefix(NEGATION_PREFIX) for entry in _split_columns_flag(flag_value)]
    return [entry for entry in entries if entry and not entry.isdecimal()]


def select_requested_columns(
    table: Table, header: list[str], flag_value: str, named_truth: list[TruthColumn], *, is_held_out: bool
) -> tuple[list[int], list[TruthColumn]]:
    """Returns the role and truth columns. A fourth entry replaces `named_truth` but for its negations, unless empty."""
    role_indices, requested_truth = _resolve_requested_columns(table, header, flag_value)
    requested_indices = [*role_indices, *(index for index, _ in requested_truth)]
    named_truth = [column for column in named_truth if column.column_index not in requested_indices]
    if len(_split_columns_flag(flag_value)) == 4:
        return role_indices, requested_truth + [
            column for column in named_truth if requested_truth and column.is_negation
        ]
    # --columns applies to every file of a directory, in which only the held-out files may have truth labels.
    has_fourth_column = is_held_out and not header and len(table.columns) == 4 and 3 not in role_indices
    return role_indices, [TruthColumn(3, False)] if has_fourth_column and is_boolean(table.columns[3]) else named_truth
