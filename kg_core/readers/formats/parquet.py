"""Reads a Parquet file, or a directory of parts as Spark and Hive write them."""

from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from kg_core.errors import InputError
from kg_core.readers.files import check_byte_count, check_table_shape, get_format_suffix, open_seekable_input
from kg_core.readers.formats.dataframe import convert_arrow_table
from kg_core.readers.table import Table

PARQUET_SUFFIXES = (".parquet", ".pq")

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def list_parquet_parts(directory: Path) -> list[Path]:
    """Returns the Parquet files in `directory` and its partitions, without markers such as `_SUCCESS`."""
    parts = []
    for path in sorted(directory.iterdir()):
        if path.is_dir() and "=" in path.name and not path.is_symlink():
            parts += list_parquet_parts(path)
        elif path.is_file() and not path.name.startswith(("_", ".")) and get_format_suffix(path) in PARQUET_SUFFIXES:
            parts.append(path)
    return parts


def _read_parts(path: Path, parts: list[Path]) -> pa.Table:
    import pyarrow.parquet

    tables: list[pa.Table] = []
    row_count = byte_count = 0
    for part in parts:
        with open_seekable_input(part) as file:
            metadata = pyarrow.parquet.read_metadata(file)
            row_count += metadata.num_rows
            check_table_shape(path, row_count, metadata.num_columns)
            row_groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
            chunks = [row_group.column(index) for row_group in row_groups for index in range(metadata.num_columns)]
            byte_count += sum(chunk.total_uncompressed_size for chunk in chunks)
            check_byte_count(path, byte_count)
            # Reading a column as a dictionary avoids one copy of a long label per row. Delta encodings do not allow it.
            delta_columns = {chunk.path_in_schema for chunk in chunks if "DELTA" in "".join(chunk.encodings)}
            dictionary_columns = sorted(
                {name for chunk in chunks if "." not in (name := chunk.path_in_schema)} - delta_columns
            )
            table = pyarrow.parquet.ParquetFile(file, metadata=metadata, read_dictionary=dictionary_columns).read(
                use_threads=False
            )
        for partition in part.relative_to(path).parts[:-1]:
            name, _, value = map(unquote, partition.partition("="))
            table = table.append_column(name, pa.repeat("" if value == _NULL_PARTITION else value, len(table)))
        if tables and set(table.column_names) != set(tables[0].column_names):
            raise InputError(f"{path} is not one table: {parts[0].name} and {part.name} have different columns.")
        if len(table) or part == parts[-1]:
            tables.append(table)
    return pa.concat_tables([table for table in tables if len(table)] or tables, promote_options="permissive")


def read_parquet(path: Path) -> Table:
    """Reads a file, or all the parts in a directory. A partition such as `relation=knows/` becomes a column."""
    parts = list_parquet_parts(path) if path.is_dir() else [path]
    if not parts:
        raise InputError(f"{path} contains no Parquet files.")
    try:
        table = convert_arrow_table(str(path), _read_parts(path, parts))
    except pa.ArrowException as error:
        raise InputError(f"{path} is not a readable Parquet file ({error}).") from None
    return table.add_message(f"{len(parts):,} Parquet parts" if len(parts) > 1 else "Parquet")
