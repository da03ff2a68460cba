"""Reads DataFrames and Arrow tables. Cells are not trimmed, and the column names become the header row."""

import math
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg_core.errors import InputError
from kg_core.readers.column import CELL_ERROR_PREFIX, NESTED_VALUE_ERROR, Column
from kg_core.readers.table import Table

_GENERATED_NAME_PATTERN = re.compile(r"(column_?|_c|f)?\d+")
_PANDAS_INDEX_PATTERN = re.compile(r"__index_level_\d+__")


def _format_float(value: float) -> str:
    """Omits the `.0` of an integer, since one missing value converts an integer column to floats."""
    if math.isnan(value):
        return ""
    return str(int(value) if value.is_integer() else value)


def _cast_to_strings(values: pa.Array) -> pa.Array:
    if not pa.types.is_floating(values.type):
        try:
            return values.cast(pa.string()).fill_null("")
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return pa.repeat(f"{CELL_ERROR_PREFIX}the column has {values.type} data, not text.", len(values))
    return pa.array(list(map(_format_float, values.to_numpy(zero_copy_only=False).tolist())), pa.string())


def _convert_arrow_column(cells: pa.ChunkedArray) -> Column:
    if pa.types.is_null(cells.type) or not len(cells):
        return Column.from_constant("", len(cells))
    is_label_list = hasattr(cells.type, "value_field") and "string" in str(cells.type.value_type)[:12]
    if pa.types.is_nested(cells.type) and not is_label_list:
        return Column.from_constant(NESTED_VALUE_ERROR, len(cells))
    if is_label_list or isinstance(cells.type, pa.BaseExtensionType):
        return Column.from_objects(cells.to_pylist())
    chunks = pc.dictionary_encode(cells).chunks
    # Chunks may share one dictionary. Combining them converts it only once.
    encoded = pa.chunked_array(chunks).combine_chunks() if len(chunks) > 1 else chunks[0]
    values = pa.concat_arrays([_cast_to_strings(encoded.dictionary), pa.array([""])])
    return Column.from_strings(values)[encoded.indices.cast(pa.int32()).fill_null(len(values) - 1).to_numpy()]


def _convert_pandas_column(series: Any) -> Column:
    if series.dtype.name == "object":  # May mix numbers and strings, which an Arrow array cannot.
        return Column.from_objects(series)
    return _convert_arrow_column(pa.chunked_array(series))


def _prepend_cell(cell: str, column: Column) -> Column:
    cell_and_values = Column.from_strings([cell]).append_chunks([column.values])
    return cell_and_values[np.pad(column.codes + 1, (1, 0))]


def _build_table(source: str, named_columns: list[tuple[str, Column]]) -> Table:
    """Drops empty rows and the pandas index. The names are the header unless all are generated, as `column_1` is."""
    named_columns = [(name, column) for name, column in named_columns if not _PANDAS_INDEX_PATTERN.fullmatch(name)]
    row_count = len(named_columns[0][1].codes) if named_columns else 0
    if not row_count:
        raise InputError(f"{source} is empty.")
    has_header = not all(_GENERATED_NAME_PATTERN.fullmatch(name) for name, _ in named_columns)
    columns = [_prepend_cell(name, column) if has_header else column for name, column in named_columns]
    row_numbers = np.arange(0 if has_header else 1, row_count + 1)
    table = Table(source, columns, row_numbers, row_unit="row", has_header=has_header)
    is_nonempty = table.get_nonempty_mask().any(axis=0)
    if not is_nonempty.any():
        raise InputError(f"{source} is empty.")
    return table.filter_rows(is_nonempty)


def convert_arrow_table(source: str, arrow_table: pa.Table) -> Table:
    columns = map(_convert_arrow_column, arrow_table.columns)
    return _build_table(source, list(zip(arrow_table.column_names, columns, strict=True)))


def is_dataframe(source: object) -> bool:
    return hasattr(source, "columns")


def read_dataframe(dataframe: Any) -> Table:
    """Reads a pandas or Polars DataFrame, or any other object that `pyarrow.table` accepts."""
    source = "The DataFrame"
    try:
        if not hasattr(dataframe, "iloc"):
            return convert_arrow_table(source, pa.table(dataframe))
        return _build_table(source, [(str(name), _convert_pandas_column(series)) for name, series in dataframe.items()])
    except pa.ArrowException as error:
        raise InputError(f"{source} has a column that cannot be converted to strings ({error}).") from None
