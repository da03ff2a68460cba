"""Detects and removes the title rows and the header row that precede a table's data."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from kg_core.data.values import MISSING_VALUE_PATTERN, NUMBER_PATTERN, match_date_shape, match_pattern
from kg_core.readers.column import Column
from kg_core.readers.formats.delimiters import COMMENT_PREFIXES
from kg_core.readers.schema.column_names import (
    RELATION_NAME_PATTERN,
    find_descriptive_columns,
    find_named_columns,
    find_role_candidates,
    normalize_column_name,
)
from kg_core.readers.schema.truth import is_boolean
from kg_core.readers.schema.value_kinds import ValueKind, infer_value_kind, sample_values
from kg_core.readers.table import Table

_MAX_HEADER_SEARCH_ROWS = 20
_MIN_ROWS_FOR_KIND_CONTRAST = 3
_MIN_ROWS_FOR_DIGIT_CONTRAST = 8
_IRI_PATTERN = r"^<?\w+://"


def _get_nonempty_cells(table: Table, row_index: int) -> list[str]:
    return [cell for cell in table.get_row(row_index) if cell]


def _is_title_row(table: Table, row_index: int) -> bool:
    cells = _get_nonempty_cells(table, row_index)
    if len(cells) <= 1:
        return True
    data_width = len(_get_nonempty_cells(table, -1))
    is_comment = cells[0] in COMMENT_PREFIXES or (cells[0].startswith(COMMENT_PREFIXES) and len(cells) < data_width)
    # In a space-delimited file, a comment can have as many words as the data has columns.
    return is_comment and (len(cells) != data_width or table.delimiter == " ")


def drop_title_rows(table: Table) -> Table:
    """Drops the leading rows that have a single cell, or are a comment whose width differs from the last row's."""
    title_count = 0
    while table.has_title_rows and title_count < len(table) - 1 and _is_title_row(table, title_count):
        title_count += 1
    if not title_count:
        return table
    noun = "row" if title_count == 1 else "rows"
    return table.skip_rows(title_count).add_message(f"{title_count} title {noun} skipped")


def _is_recognized_header(table: Table, row_index: int) -> bool:
    row = table.get_row(row_index)
    role_indices = [candidates[0] for candidates in find_role_candidates(row) if candidates]
    if len(role_indices) < 2:
        return False
    # `subject` or `type` can also be labels. The row is data if other rows have two of its role names in the same
    # columns or, where it matches only two roles in at most three columns, any of its cells.
    is_equal = table.get_equality_mask(row)
    is_reused = is_equal[:, ~is_equal.all(axis=0)].any(axis=1)
    if len(role_indices) == 2 and len(row) <= 3:
        return not is_reused.any()
    return bool(is_reused[role_indices].sum() < 2)


def find_rows_after_isolated_row(table: Table) -> Table | None:
    """Returns the rows that differ from the first row, or None if one of them has a cell of that row."""
    row = table.get_row(0)
    is_equal = table.get_equality_mask(row)
    is_copy = is_equal.all(axis=0)
    if is_equal[[bool(cell) for cell in row]][:, ~is_copy].any():
        return None
    other_rows = table.filter_rows(~is_copy)
    cells = pa.array(list(filter(None, row)), pa.string())
    return None if any(column.compute_mask(pc.is_in, cells).any() for column in other_rows.columns) else other_rows


def _has_other_kind(column: Column) -> bool:
    """Returns whether the values are numbers, dates, truth labels or IRIs, which a column name is not."""
    kind = infer_value_kind(column)
    if kind is not ValueKind.TEXT:
        return kind is not ValueKind.EMPTY
    return is_boolean(column) or bool(match_pattern(sample_values(column), _IRI_PATTERN).all())


def _has_generated_names(row: list[str]) -> bool:
    """Returns whether the cells are numbered as pandas, R or Spark name columns: `0,1,2`, `V1,V2,V3` or `_c0,_c1`."""
    prefixes = ("", "v", "x", "_c", "col", "col_", "column", "column_", "column ", "field")
    names = [cell.lower() for cell in row]
    return any(
        names == [f"{prefix}{start + index}" for index in range(len(row))] for prefix in prefixes for start in (0, 1)
    )


def is_evident_header(table: Table) -> bool:
    """Returns whether the first row is a header in any language: its cells are unique and unlike those below them."""
    row = table.get_row(0)
    named_indices = [index for index, cell in enumerate(row) if cell]
    if len(row) > 1 and _has_generated_names(row):
        return (
            bool(find_rows_after_isolated_row(table)) and not table.columns[0][1:].match_pattern(r"^\D{0,7}\d+$").any()
        )
    names = pa.array([row[index] for index in named_indices], pa.string())
    is_value = match_pattern(
        names, f"{NUMBER_PATTERN}|{_IRI_PATTERN}|^[[{{.]|{MISSING_VALUE_PATTERN}"
    ) | match_date_shape(names)
    if (
        len(names) < 2
        or is_value.any()
        or any(is_boolean(Column.from_strings([row[index]])) for index in named_indices[3:])
    ):
        return False
    if not (rows := find_rows_after_isolated_row(table)):
        return False
    if find_descriptive_columns(row) or any(
        len(row[index]) > 1 for index in find_named_columns(RELATION_NAME_PATTERN, row)
    ):
        return True
    columns = [rows.columns[index] for index in named_indices]
    if len(rows) >= _MIN_ROWS_FOR_KIND_CONTRAST and any(map(_has_other_kind, columns)):
        return True
    digit_contrasts = [
        bool(not has_digit and column.match_pattern(r"\d").all())
        for column, has_digit in zip(columns, match_pattern(names, r"\d"), strict=True)
    ]
    return len(rows) >= _MIN_ROWS_FOR_DIGIT_CONTRAST and sum(digit_contrasts) >= 2


def find_header(table: Table, has_header: bool | None, requested_names: list[str]) -> int | None:
    """Returns the index of the row that has known or requested column names, or None if there is none.

    Args:
        table: A table without title rows.
        has_header: The value of --header, or None to detect it.
        requested_names: The entries of --columns that are not numbers. They must occur in the header.
    """
    if has_header is False and not table.has_header:
        return None
    if table.has_header and not requested_names:
        return 0
    data_width = max(len(_get_nonempty_cells(table, -1)), min(len(table.columns), 3))
    for row_index in range(min(len(table), _MAX_HEADER_SEARCH_ROWS) if table.has_title_rows else 1):
        if requested_names:
            row_names = set(map(normalize_column_name, table.get_row(row_index)))
            is_header = row_names.issuperset(map(normalize_column_name, requested_names))
        else:
            is_header = _is_recognized_header(table, row_index)
        if is_header:
            return row_index
        if len(_get_nonempty_cells(table, row_index)) >= data_width:
            break  # A full-width row is data, not a title.
    if requested_names:
        table.raise_row_error(
            0, f"--columns names {', '.join(requested_names)}, but the first row is {table.get_row(0)}."
        )
    return 0 if has_header else None


def drop_header(table: Table, header_index: int) -> Table:
    """Returns the rows after row `header_index`, without the copies of it that concatenated files contain."""
    header = table.get_row(header_index)
    rows = table.skip_rows(header_index + 1)
    if table.has_header:
        return rows
    rows = rows.add_message(f"header on {table.row_unit} {table.row_numbers[header_index]}")
    rows = rows.filter_rows(~rows.get_equality_mask(header).all(axis=0))
    if len(rows) and all(re.fullmatch("(:?-{3,}:?)?", cell) for cell in rows.get_row(0)):
        rows = rows.skip_rows(1)  # The rule below the header of a Markdown table.
    header_width = max((index + 1 for index, name in enumerate(header) if name), default=0)
    has_extra_cells = rows.get_nonempty_mask()[header_width:].any(axis=0)
    message = "the row has more cells than the header. Check for an unquoted delimiter."
    return rows.drop_invalid_rows(has_extra_cells, message)
