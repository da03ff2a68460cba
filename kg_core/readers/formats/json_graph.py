"""Parses JSON and JSON Lines files within the limits on size and nesting."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from kg_core.errors import InputError
from kg_core.readers.files import iter_utf8_blocks
from kg_core.readers.formats.json_records import NODE_LIST_KEYS, JsonGraphBuilder
from kg_core.readers.formats.syntax_limits import MAX_NESTING_DEPTH, check_bracket_depth
from kg_core.readers.table import SkippedRow, Table

MAX_DOCUMENT_BYTES = 500_000_000
"""A document takes about ten times its size in memory. JSON Lines has no such limit."""

# A number stays as written, since it may be an id.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda name: None, strict=False)
_JSON_LD_PATTERN = re.compile(rb'"@(context|id|graph)"\s*:')
_SYNTAX_LINE_PATTERN = re.compile(rb"\s*(```\w*)?\s*")
"""A blank line, or the Markdown fence that a language model puts around its output."""


def _trim_cells(table: Table) -> Table:
    """Strips the whitespace around each cell, as for delimited text."""
    columns = [column.map_values(pc.utf8_trim_whitespace) for column in table.columns]
    return replace(table, columns=columns, node_table=table.node_table and _trim_cells(table.node_table))


def _decode_json(path: Path, content: bytes, first_line_number: int) -> Any:
    if len(content) > MAX_NESTING_DEPTH:
        check_bracket_depth(path, content, first_line_number)
    try:
        return _DECODER.decode(content.decode())
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {first_line_number + error.lineno - 1}: not valid JSON: {error.msg}.") from None
    except RecursionError:
        raise InputError(f"{path}, line {first_line_number}: the JSON is nested too deeply.") from None


def _read_json_lines(path: Path, encoding: str, skips_invalid: bool) -> Table:
    builder = JsonGraphBuilder(str(path), "line")
    skipped_rows = []
    blocks = iter_utf8_blocks(path, encoding, align_to_lines=True)
    lines = chain.from_iterable(block.removesuffix(b"\n").split(b"\n") for block in blocks)
    for line_number, line in enumerate(lines, 1):
        if line[:1] == b"{" or not _SYNTAX_LINE_PATTERN.fullmatch(line):
            try:
                value = _decode_json(path, line, line_number)
            except InputError as error:
                if not skips_invalid:
                    raise InputError(f"{error} --skip_invalid skips such rows.") from None
                skipped_rows.append(SkippedRow(line_number, str(error)))
                continue
            builder.row_number = line_number
            builder.add_value(value)
    return replace(_trim_cells(builder.build_table("JSON Lines")), skipped_rows=tuple(skipped_rows))


def _has_several_values(block: bytes) -> bool:
    """Returns whether the first line is a complete value that is not the last, as in APOC's `.json` export."""
    first_line, _, rest = block.lstrip().partition(b"\n")
    return first_line.rstrip()[-1:] in (b"}", b"]") and rest.lstrip()[:1] in (b"{", b"[")


def _join_blocks(path: Path, blocks: Iterator[bytes]) -> bytes:
    content = bytearray()
    for block in blocks:
        content += block
        if len(content) > MAX_DOCUMENT_BYTES:
            raise InputError(
                f"{path} exceeds the limit of {MAX_DOCUMENT_BYTES:,} bytes for a JSON document. Save it as JSON Lines."
            )
    return bytes(content)


def is_json_ld(path: Path, encoding: str) -> bool:
    return bool(_JSON_LD_PATTERN.search(next(iter_utf8_blocks(path, encoding, align_to_lines=False), b"")))


def read_json(path: Path, encoding: str, *, is_line_format: bool, skips_invalid: bool, allow_mapping: bool) -> Table:
    """Returns a row for each edge, with the nodes as `node_table`.

    Args:
        path: A plain or gzipped file.
        encoding: The encoding of the file.
        is_line_format: Whether each line is a value. Otherwise that is detected.
        skips_invalid: Whether a line that is not valid JSON is moved to `skipped_rows`.
        allow_mapping: Whether an object that maps ids to texts or types is read as two columns.
    """
    blocks = iter_utf8_blocks(path, encoding, align_to_lines=False)
    first_block = next(blocks, b"")
    if (is_line_format and not first_block.lstrip().startswith(b"[\n")) or _has_several_values(first_block):
        return _read_json_lines(path, encoding, skips_invalid)
    content = _join_blocks(path, chain([first_block], blocks))
    if content.lstrip().startswith(b"```"):
        content = re.sub(rb"(?m)^```\w*$", b"", content)
    document = _decode_json(path, content, 1)
    builder = JsonGraphBuilder(str(path), "edge")
    if allow_mapping and isinstance(document, dict) and document.keys().isdisjoint(NODE_LIST_KEYS):
        for label, value in document.items():
            builder.add_record({"id": label, **value} if isinstance(value, dict) else {"id": label, "": value})
    else:
        builder.add_value(document)
    return _trim_cells(builder.build_table("JSON"))
