"""Byte and text access to plain or gzipped files, and the size limits that all formats share."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kg_core.errors import InputError
from kg_core.options import FileFormat

MAX_FILE_BYTES = 2_000_000_000
MAX_ROW_BYTES = 16 << 20
MAX_COLUMN_COUNT = 1000
MAX_CELL_COUNT = 400_000_000

_BLOCK_SIZE = 1 << 22
_XML_DECLARATION_BYTES = 200
_ENCODING_ADVICE = "Save the file as UTF-8, or set its encoding, as in --encoding cp1252 or --encoding utf-16."
_DECODE_ERROR_HANDLER = "kg-complete"
# Undecodable bytes become a lone surrogate. Encoding it fails, and that error has the offset for the line number.
codecs.register_error(_DECODE_ERROR_HANDLER, lambda error: ("\ud800", getattr(error, "end", 0)))


def get_format_suffix(path: Path) -> str:
    """Returns the lowercase suffix that precedes any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def check_byte_count(path: Path, byte_count: int) -> None:
    if byte_count > MAX_FILE_BYTES:
        raise InputError(f"{path} exceeds the limit of {MAX_FILE_BYTES:,} bytes after decompression. Use less data.")


def check_table_shape(path: Path | str, row_count: int, column_count: int) -> None:
    if column_count > MAX_COLUMN_COUNT:
        raise InputError(
            f"{path} exceeds the limit of {MAX_COLUMN_COUNT:,} columns: it has {column_count:,}. Remove unused columns."
        )
    if row_count * column_count > MAX_CELL_COUNT:
        raise InputError(f"{path} exceeds the limit of {MAX_CELL_COUNT:,} cells. Use fewer rows or columns.")


@contextmanager
def open_input(path: Path) -> Iterator[Any]:
    """Yields a binary stream of the decompressed content.

    The content is measured first, so a file that exceeds `MAX_FILE_BYTES` is rejected without being loaded.
    """
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            check_byte_count(path, path.stat().st_size)
            if isinstance(file, gzip.GzipFile):
                while file.read(_BLOCK_SIZE):
                    check_byte_count(path, file.tell())
                file.rewind()
            yield file
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


@contextmanager
def open_seekable_input(path: Path) -> Iterator[Any]:
    """`open_input` for random-access formats. Buffers a gzip stream, which restarts at every backward seek."""
    with open_input(path) as file:
        yield io.BytesIO(file.read()) if isinstance(file, gzip.GzipFile) else file


def resolve_xml_encoding(path: Path, encoding: str) -> str:
    """Returns the encoding that an XML file's byte order mark or declaration names, unless --encoding was set."""
    with open_input(path) as file:
        start = file.read(_XML_DECLARATION_BYTES)
    if encoding != FileFormat.encoding:
        return encoding
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # A declaration that is readable as ASCII is not in UTF-16, whatever it says.
    match = re.match(rb"""\s*<\?xml[^>]*encoding=["']((?![uU][tT][fF])[\w-]+)""", start)
    return match[1].decode() if match else encoding


def iter_utf8_blocks(path: Path, encoding: str, *, align_to_lines: bool) -> Iterator[bytes]:
    """Yields the text of a file in blocks of UTF-8, without a BOM, and with every line ending converted to LF.

    Args:
        path: A plain or gzipped file.
        encoding: The encoding of the file.
        align_to_lines: Whether each block is extended to the end of a line. A line is limited to `MAX_ROW_BYTES`.
    """
    line_number = 1
    byte_count = 0
    with open_input(path) as file:
        try:
            stream = io.TextIOWrapper(file, encoding, _DECODE_ERROR_HANDLER)
            while text := stream.read(_BLOCK_SIZE):
                if align_to_lines and not text.endswith("\n"):
                    text += stream.readline(MAX_ROW_BYTES)
                    if len(text) - text.rfind("\n", 0, -1) > MAX_ROW_BYTES:
                        line_number += text.count("\n", 0, -1)
                        raise InputError(
                            f"{path}, line {line_number}: the line exceeds the limit of {MAX_ROW_BYTES:,} bytes."
                        )
                block = (text if byte_count else text.removeprefix("\ufeff")).encode()
                if b"\0" in block:
                    line_number += block.count(b"\n", 0, block.index(b"\0"))
                    raise InputError(f"{path}, line {line_number}: the text contains a NUL byte. {_ENCODING_ADVICE}")
                line_number += block.count(b"\n")
                byte_count += len(block)
                check_byte_count(path, byte_count)
                yield block
        except LookupError:
            raise InputError(
                f"{path}: {encoding!r} is not a text encoding. Pass one, as in --encoding utf-8."
            ) from None
        except UnicodeError as error:
            if isinstance(error, UnicodeEncodeError):
                line_number += error.object.count("\n", 0, error.start)
            raise InputError(
                f"{path}, line {line_number}: the bytes are not {encoding} text. {_ENCODING_ADVICE}"
            ) from None
