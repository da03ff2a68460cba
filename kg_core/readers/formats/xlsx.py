"""Reads one sheet of an xlsx workbook, with each cell formatted as the spreadsheet displays it."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl
from openpyxl.utils.escape import unescape

from kg_core.errors import InputError
from kg_core.readers.column import CELL_ERROR_PREFIX, Column
from kg_core.readers.files import check_byte_count, check_table_shape, open_seekable_input
from kg_core.readers.table import Table

_MAX_ROW_COUNT = 1 << 20
_SAMPLE_ROW_COUNT = 30
_MAX_EXACT_DIGITS = 15


def _format_cell(cell: Any) -> str:
    value = cell.value
    if cell.data_type == "e":
        return f"{CELL_ERROR_PREFIX}cell {cell.coordinate} contains the error {value}. Fix it, or format it as text."
    if isinstance(value, str):
        return unescape(value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, int | float) and float(value).is_integer():
        if abs(value) >= 10**_MAX_EXACT_DIGITS:
            return (
                f"{CELL_ERROR_PREFIX}cell {cell.coordinate} is a number of over {_MAX_EXACT_DIGITS} digits, which a "
                "spreadsheet rounds. Enter it again with the column formatted as text."
            )
        zero_padding = re.fullmatch("0+", cell.number_format or "")  # The format 000 displays 7 as 007.
        return str(int(value)).zfill(len(zero_padding[0]) if zero_padding else 0)
    return str(value)


def _iter_nonempty_rows(sheet: Any, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yields the 1-based number and the cells of each nonempty row."""
    sheet.reset_dimensions()  # Some programs declare dimensions that would truncate the sheet.
    column_count = 0
    for row_number, row in enumerate(sheet.iter_rows(), 1):
        if row_number > _MAX_ROW_COUNT:
            raise InputError(f"{path} exceeds the limit of {_MAX_ROW_COUNT:,} rows in a sheet. Save it as CSV.")
        cells = ["" if cell.value is None else _format_cell(cell) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        column_count = max(column_count, len(cells))
        check_table_shape(path, row_number, column_count)
        check_table_shape(path, row_number * len(row), 1)  # Trailing empty cells count toward the cell limit only.
        if cells:
            yield row_number, cells


def _estimate_column_count(sheet: Any) -> int:
    """Returns the largest number of nonempty cells in the first nonempty rows."""
    sheet.reset_dimensions()
    rows = sheet.iter_rows(max_row=_MAX_ROW_COUNT, values_only=True)
    cell_counts = (sum(value is not None for value in row) for row in rows)
    return max(islice(filter(None, cell_counts), _SAMPLE_ROW_COUNT), default=0)


def _select_sheet(path: Path, sheets: list[Any], requested_title: str | None, default_titles: Sequence[str]) -> Any:
    titles = ", ".join(repr(sheet.title) for sheet in sheets)
    if requested_title is not None and len(sheets) > 1:
        if matches := [sheet for sheet in sheets if sheet.title.casefold() == requested_title.casefold()]:
            return matches[0]
        raise InputError(f"{path} has no sheet {requested_title!r}. --sheet must be one of {titles}.")
    column_counts = {sheet: _estimate_column_count(sheet) for sheet in sheets if sheet.sheet_state == "visible"}
    nonempty_sheets = [sheet for sheet, column_count in column_counts.items() if column_count]
    if not nonempty_sheets:
        raise InputError(f"{path} is empty.")
    candidates = [sheet for sheet in nonempty_sheets if column_counts[sheet] > 1] or nonempty_sheets
    if len(candidates) > 1:
        candidates = [sheet for sheet in candidates if sheet.title.casefold() in default_titles]
    if len(candidates) != 1:
        # --sheet applies only to triples.
        advice = "Pass --sheet" if "triples" in default_titles else f"Rename the one to read to {default_titles[0]!r}"
        raise InputError(f"{path} has the sheets {titles}. {advice}.")
    return candidates[0]


def read_sheet(path: Path, requested_title: str | None, default_titles: Sequence[str]) -> Table:
    """Reads one sheet into a table of trimmed cells.

    Args:
        path: A plain or gzipped workbook.
        requested_title: The value of --sheet. If None, the only visible sheet with several columns is read.
        default_titles: Lowercase titles that identify the sheet if several qualify.
    """
    # openpyxl warns about each feature that it ignores, such as data validation.
    with open_seekable_input(path) as file, warnings.catch_warnings(action="ignore"):
        try:
            check_byte_count(path, sum(member.file_size for member in zipfile.ZipFile(file).infolist()))
            sheets = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False).worksheets
            sheet = _select_sheet(path, sheets, requested_title, default_titles)
            rows_by_number = dict(_iter_nonempty_rows(sheet, path))
        except (InputError, MemoryError):
            raise
        except Exception as error:  # openpyxl raises many exception types, including those of zipfile and XML parsers.
            raise InputError(f"{path} is not a readable xlsx workbook ({error}). Save it again as xlsx.") from None
    columns = list(map(Column.from_strings, zip_longest(*rows_by_number.values(), fillvalue="")))
    message = f"sheet {sheet.title!r}, of {len(sheets)}" if len(sheets) > 1 else f"sheet {sheet.title!r}"
    return Table(
        str(path), columns, np.array(list(rows_by_number)), messages=(message,), row_unit="row", has_title_rows=True
    ).trim_cells()
