"""Reads TSV and CSV files block by block, so that the full text is never in memory."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from kg_core.errors import InputError
from kg_core.options import FileFormat
from kg_core.readers.column import Column
from kg_core.readers.files import MAX_ROW_BYTES, check_table_shape, get_format_suffix, iter_utf8_blocks
from kg_core.readers.formats.delimiters import (
    DELIMITER_NAMES,
    count_columns,
    find_padding_pattern,
    resolve_delimiter,
    sample_lines,
)
from kg_core.readers.table import SkippedRow, Table

_QUOTED_CELL_PATTERN = r'^"([^"]|"")*"$'
_OPEN_CELL_PATTERN = r'^"([^"]|"")*$'
_CLOSING_CELL_PATTERN = r'^([^"]|"")*"$'
_ESCAPED_TEXT_PATTERN = r'^([^"]|"")*$'
_EXTRA_COLUMN_COUNT = 2
"""The parser accepts rows with this many more cells than the widest row of the sample."""
_THREAD_COUNT = 3
_MIN_MERGE_BYTES = 1 << 26


class _ParsedBlock(NamedTuple):
    columns: list[pa.Array]
    line_numbers: NDArray[np.int32]
    """The line on which each row starts."""


class _Syntax(NamedTuple):
    delimiter: str
    column_count: int
    has_quoting: bool
    skipped_rows: list[SkippedRow] | None
    """Receives the rows that have too many cells. If None, such a row raises InputError."""


def _parse_block(path: Path, block: bytes, first_line_number: int, syntax: _Syntax) -> list[pa.Array]:
    """Returns a string array for each column. Shorter rows are padded, and a skipped row is left empty."""
    invalid_rows: list[pyarrow.csv.InvalidRow] = []

    def record_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
        invalid_rows.append(row)
        return "error" if syntax.skipped_rows is None else "skip"

    def format_error(row: pyarrow.csv.InvalidRow) -> str:
        line_number = first_line_number + row.number - 1
        return f"{path}, line {line_number}: the row has {row.actual_columns} cells, more than the others."

    column_names = list(map(str, range(syntax.column_count + _EXTRA_COLUMN_COUNT)))
    try:
        arrow_table = pyarrow.csv.read_csv(
            pa.BufferReader(block),
            # Arrow reports the number of an invalid row only when it is single-threaded.
            pyarrow.csv.ReadOptions(column_names=column_names, use_threads=False, block_size=len(block)),
            pyarrow.csv.ParseOptions(
                delimiter=syntax.delimiter,
                quote_char='"' if syntax.has_quoting else False,
                newlines_in_values=syntax.has_quoting,
                ignore_empty_lines=False,
                pad_short_rows=True,
                invalid_row_handler=record_invalid_row,
            ),
            pyarrow.csv.ConvertOptions(default_column_type=pa.string(), check_utf8=False),
        )
    except pa.ArrowInvalid as error:
        if invalid_rows:
            raise InputError(f"{format_error(invalid_rows[0])} --skip_invalid skips such rows.") from None
        raise InputError(f"Cannot read {path}: {error}") from None
    if syntax.skipped_rows is not None and invalid_rows:
        if any("\n" in row.text for row in invalid_rows):  # It may have swallowed any number of valid rows.
            raise InputError(f"{format_error(invalid_rows[0])} Check for an unclosed quote.")
        syntax.skipped_rows.extend(
            SkippedRow(first_line_number + row.number - 1, format_error(row)) for row in invalid_rows
        )
        is_skipped = np.isin(np.arange(len(arrow_table) + len(invalid_rows)), [row.number - 1 for row in invalid_rows])
        arrow_table = arrow_table.take(pa.array(np.cumsum(~is_skipped) - 1, mask=is_skipped))
    return [column.combine_chunks().fill_null("") for column in arrow_table.columns]


def _iter_parsed_blocks(path: Path, blocks: Iterator[bytes], syntax: _Syntax) -> Iterator[_ParsedBlock]:
    """Parses line-aligned blocks. A row whose quoted cell is open at the end of a block is parsed with the next."""
    line_number = 1
    incomplete_row = b""
    for block in blocks:
        # Appends an empty sentinel row. If a quote is open, the last row is the incomplete one instead.
        content = incomplete_row + block.removesuffix(b"\n") + b"\n\n"
        check_table_shape(path, line_number + content.count(b"\n"), syntax.column_count)
        columns = _parse_block(path, content, line_number, syntax)
        lines_per_row = np.ones(len(columns[0]), np.int32)
        if syntax.has_quoting and b'"' in content:
            lines_per_row += sum(pc.count_substring(column, "\n").to_numpy() for column in columns)
        line_numbers = line_number + lines_per_row.cumsum(dtype=np.int32) - lines_per_row
        yield _ParsedBlock([column[:-1] for column in columns], line_numbers[:-1])
        is_quote_open = lines_per_row[-1] > 1
        incomplete_row = content.split(b"\n", line_numbers[-1] - line_number)[-1][:-1] if is_quote_open else b""
        line_number = int(line_numbers[-1])
        if len(incomplete_row) > MAX_ROW_BYTES:
            raise InputError(
                f"{path}, line {line_number}: a quote opens a cell and is not closed within the limit of "
                f"{MAX_ROW_BYTES:,} bytes."
            )
    if incomplete_row:
        raise InputError(f"{path}, line {line_number}: a quote opens a cell and is never closed.")


def _append_blocks(columns: list[Column], blocks: list[list[pa.Array]]) -> list[Column]:
    if not blocks:
        return columns
    chunks_by_column = map(list, zip(*blocks, strict=True))
    with ThreadPoolExecutor(_THREAD_COUNT) as executor:  # Hashing dominates the run time, and Arrow releases the GIL.
        return list(executor.map(Column.append_chunks, columns, chunks_by_column))


def _merge_blocks(blocks: Iterator[_ParsedBlock], column_count: int) -> tuple[list[Column], NDArray[np.int32]]:
    """Returns the dictionary-encoded columns of all `blocks`, and the line number of each row."""
    columns = [Column.from_strings([])] * column_count
    line_numbers = []
    pending_blocks: list[list[pa.Array]] = []
    for block in blocks:
        pending_blocks.append(block.columns)
        line_numbers.append(block.line_numbers)
        # A merge hashes the dictionaries again, so it is deferred until the pending cells are much larger than they.
        dictionary_bytes = sum(column.values.nbytes for column in columns)
        pending_bytes = sum(array.nbytes for arrays in pending_blocks for array in arrays)
        if pending_bytes > _MIN_MERGE_BYTES + 3 * dictionary_bytes:
            columns = _append_blocks(columns, pending_blocks)
            pending_blocks = []
    return _append_blocks(columns, pending_blocks), np.concatenate(line_numbers)


def _matches_all_strings(pattern: str, strings: pa.ChunkedArray) -> bool:
    return pc.all(pc.match_substring_regex(strings, pattern), min_count=0).as_py()


def _unquote_cells(cells: pa.Array) -> pa.Array:
    unquoted_cells = pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"')
    return pc.if_else(pc.starts_with(cells, '"'), unquoted_cells, cells)


def _remove_export_quoting(columns: list[Column]) -> list[Column]:
    """Removes quotes that the exporting program added to a TSV file, which has no quoting of its own.

    Spreadsheets quote the cells that contain punctuation, and R quotes all non-numeric cells. Quotes are removed only
    if the entire file follows one of these conventions, so the labels `"Heroes"` and `5" disk` are preserved.
    """
    cells = pa.chunked_array([column.values for column in columns])
    has_quote = pc.match_substring(cells, '"')
    quoted_cells = cells.filter(has_quote)
    if not len(quoted_cells) or not _matches_all_strings(_QUOTED_CELL_PATTERN, quoted_cells):
        return columns
    is_spreadsheet_export = _matches_all_strings('.[",;].', quoted_cells)
    if is_spreadsheet_export or _matches_all_strings(r"^([-\d.]*|#.*)$", cells.filter(pc.invert(has_quote))):
        return [column.map_values(_unquote_cells) for column in columns]
    return columns


def _remove_tuple_syntax(columns: list[Column]) -> list[Column]:
    """Removes the parentheses of lines such as `(Ann, knows, Bob)`, if all lines have them."""
    if len(columns) < 3 or not all(
        _matches_all_strings(pattern, column.values)
        for pattern, column in ((r"^\s*(\([^)]*)?$", columns[0]), (r"^([^(]*\))?\s*$", columns[2]))
    ):
        return columns
    patterns = (r"""^\s*\(['"]?|['"]$""", r"""^\s*['"]|['"]$""", r"""^\s*['"]|['"]?\)\s*$""")
    return [
        column.map_values(pc.replace_substring_regex, pattern, "")
        for column, pattern in zip(columns, patterns, strict=False)
    ] + columns[3:]


def _may_have_quoted_line_breaks(columns: list[Column]) -> bool:
    """Returns whether a TSV file has cells that span lines, with all its quotes as a spreadsheet would write them."""
    cells = pa.chunked_array([column.values for column in columns])
    cells = cells.filter(pc.match_substring(cells, '"'))
    patterns = (_OPEN_CELL_PATTERN, _CLOSING_CELL_PATTERN, _QUOTED_CELL_PATTERN, _ESCAPED_TEXT_PATTERN)
    has_both_ends = all(pc.any(pc.match_substring_regex(cells, pattern)).as_py() for pattern in patterns[:2])
    return has_both_ends and _matches_all_strings("|".join(patterns), cells)


def _replace_padding(blocks: Iterator[bytes], padding_pattern: bytes) -> Iterator[bytes]:
    """Replaces the runs of spaces between aligned columns by tabs."""
    for block in blocks:
        yield re.sub(padding_pattern, b"\t", re.sub(rb"(?m)^ +", b"", block))


def _parse_file(path: Path, blocks: Iterator[bytes], syntax: _Syntax) -> tuple[list[Column], NDArray[np.int32]]:
    columns_and_numbers = _merge_blocks(
        _iter_parsed_blocks(path, blocks, syntax), syntax.column_count + _EXTRA_COLUMN_COUNT
    )
    pa.default_memory_pool().release_unused()
    return columns_and_numbers


def read_delimited(path: Path, file_format: FileFormat, *, is_single_column: bool = False) -> Table:
    """Reads delimited text into a table of trimmed cells.

    Args:
        path: A plain or gzipped file.
        file_format: Supplies the encoding and, optionally, the delimiter.
        is_single_column: Whether a file with one column is valid. The suffix then determines the delimiter, and with
            it whether cells may be quoted.
    """
    blocks = iter_utf8_blocks(path, file_format.encoding, align_to_lines=True)
    first_block = next(blocks, b"")
    lines = sample_lines(first_block)
    if not lines:
        raise InputError(f"{path} is empty.")
    if is_single_column:
        delimiter = "," if get_format_suffix(path) == ".csv" else "\t"
    else:
        delimiter = resolve_delimiter(path, lines, file_format.delimiter)
    blocks = chain([first_block], blocks)
    parser_delimiter = delimiter
    if delimiter == " " and (padding_pattern := find_padding_pattern(lines)):
        blocks = _replace_padding(blocks, padding_pattern)
        lines = sample_lines(next(_replace_padding(iter([first_block]), padding_pattern)))
        parser_delimiter = "\t"
    skipped_rows: list[SkippedRow] | None = [] if file_format.skip_invalid else None
    syntax = _Syntax(parser_delimiter, count_columns(lines, parser_delimiter), parser_delimiter != "\t", skipped_rows)
    columns, line_numbers = _parse_file(path, blocks, syntax)
    if delimiter == "\t" and _may_have_quoted_line_breaks(columns):
        with suppress(InputError):
            blocks = iter_utf8_blocks(path, file_format.encoding, align_to_lines=True)
            quoted_columns, quoted_line_numbers = _parse_file(
                path, blocks, syntax._replace(has_quoting=True, skipped_rows=None)
            )
            # A cell that contains a tab has swallowed other rows: its quotes were ordinary characters.
            if not any(column.compute_mask(pc.match_substring, "\t").any() for column in quoted_columns):
                columns, line_numbers, syntax = quoted_columns, quoted_line_numbers, syntax._replace(has_quoting=True)
    if delimiter == ",":
        columns = _remove_tuple_syntax(columns)
    if not syntax.has_quoting:
        columns = _remove_export_quoting(columns)
    return Table(
        str(path),
        columns,
        line_numbers,
        messages=(f"separated by {DELIMITER_NAMES.get(delimiter, repr(delimiter))}",),
        has_title_rows=True,
        delimiter=delimiter,
        skipped_rows=tuple(skipped_rows or ()),
    ).trim_cells()
