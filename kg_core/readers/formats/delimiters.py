"""Detects the delimiter of a text file from its first lines."""

import csv
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

from kg_core.errors import InputError

COMMENT_PREFIXES = ("#", "%")
DELIMITER_NAMES = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars", " ": "spaces"}

_CANDIDATE_DELIMITERS = "\t,;|"
_DELIMITER_ALIASES = {"tab": "\t", "\\t": "\t", "space": " "}
_MAX_SAMPLE_BYTES = 1 << 20
_MAX_SAMPLE_LINE_COUNT = 200
_MAX_SAMPLE_LINE_LENGTH = 100_000
"""Below the field size limit of the `csv` module."""
_MAX_SPACED_COLUMN_COUNT = 4
"""Lines of more words are taken for prose, unless they are written as statements or have numbers."""
_MIN_REGULAR_FRACTION = 0.9


def sample_lines(block: bytes) -> list[str]:
    """Returns the first nonblank lines of `block`."""
    lines = block.lstrip(b"\n")[:_MAX_SAMPLE_BYTES].decode(errors="ignore").split("\n")
    return [line[:_MAX_SAMPLE_LINE_LENGTH] for line in lines if line.strip()][:_MAX_SAMPLE_LINE_COUNT]


def _count_line_cells(lines: list[str], delimiter: str) -> list[int]:
    if delimiter == "\t":
        return [line.count("\t") + 1 for line in lines]
    return [len(next(csv.reader([line], delimiter=delimiter))) for line in lines]


def _count_record_cells(lines: list[str], delimiter: str) -> list[int]:
    """Counts the cells of rows whose quoted cells may span lines. An unclosed quote ends the list."""
    cell_counts = []
    with suppress(csv.Error):
        for record in csv.reader((line + "\n" for line in lines), delimiter=delimiter, strict=True):
            cell_counts.append(len(record))
    return cell_counts


def count_columns(lines: list[str], delimiter: str) -> int:
    return max(_count_line_cells(lines, delimiter) + _count_record_cells(lines, delimiter))


def _compute_regular_fraction(cell_counts: list[int]) -> float:
    """Returns the fraction of the rows that have the most frequent cell count above 1."""
    frequencies = Counter(cell_count for cell_count in cell_counts if cell_count > 1)
    return max(frequencies.values(), default=0) / max(len(cell_counts), 1)


def _drop_comments(lines: list[str]) -> list[str]:
    """Also drops a first line that is a number, such as the row count of an OpenKE file."""
    lines = [line for line in lines if not line.startswith(COMMENT_PREFIXES)] or lines
    return lines[1:] if len(lines) > 1 and lines[0].strip().isdecimal() else lines


def _is_networkx_edge_list(lines: list[str]) -> bool:
    """Returns whether each line is two nodes and a dict of properties, which may contain any delimiter."""
    return all(re.fullmatch(r"[^\s,;]+ [^\s,;]+ \{.*\}", line.strip()) for line in lines)


def find_padding_pattern(lines: list[str]) -> bytes | None:
    """Returns the pattern of the spaces between columns, or None if every single space separates two cells."""
    lines = [line.strip() for line in _drop_comments(lines)]
    if _is_networkx_edge_list(lines):
        return rb" (?=(?:\S++ )?\{)"
    if not any("  " in line for line in lines) or (
        _compute_regular_fraction(_count_line_cells(lines, " ")) == 1 and '"' in lines[-1]
    ):
        return None
    # Where every gap has several spaces, a single one is part of a label.
    cell_counts = {pattern: [len(re.split(pattern, line)) for line in lines] for pattern in (" +", "  +")}
    pattern = max(
        cell_counts,
        key=lambda pattern: (_compute_regular_fraction(cell_counts[pattern]), cell_counts[pattern][-1] == 3),
    )
    return pattern.encode() if _compute_regular_fraction(cell_counts[pattern]) >= _MIN_REGULAR_FRACTION else None


def _is_space_delimited(lines: list[str]) -> bool:
    if find_padding_pattern(lines):
        return True
    cell_counts = _count_line_cells([line.strip() for line in lines], " ")
    has_extra_values = all(re.search(r" [-+.\d:]+$", line.rstrip()) for line in lines[1:])
    is_regular = _compute_regular_fraction(cell_counts) >= (1 if len(lines) < 20 else _MIN_REGULAR_FRACTION)
    return is_regular and (cell_counts[-1] <= _MAX_SPACED_COLUMN_COUNT or has_extra_values)


def _detect_delimiter(path: Path, lines: list[str]) -> str:
    lines = _drop_comments(lines)
    if 2 * sum("\t" in line for line in lines) >= len(lines):
        return "\t"
    if _is_networkx_edge_list(lines):
        return " "
    fractions = {
        delimiter: max(
            _compute_regular_fraction(count_cells(lines, delimiter))
            for count_cells in (_count_line_cells, _count_record_cells)
        )
        for delimiter in _CANDIDATE_DELIMITERS
    }
    best, second_best = sorted(fractions, key=fractions.__getitem__, reverse=True)[:2]
    # A few labels of a space-delimited file may contain a comma.
    is_absent_in_data = sum(best not in line for line in lines[len(lines) // 4 :]) > len(lines) / 5
    if (not fractions[best] or (fractions[best] < _MIN_REGULAR_FRACTION and is_absent_in_data)) and _is_space_delimited(
        lines
    ):
        return " "
    if not fractions[best]:
        raise InputError(f"{path} has no tabs, commas or semicolons between its cells. Pass --delimiter.")
    if (
        {best, second_best} == {",", ";"}
        and fractions[";"] == fractions[best]
        and not any(re.search(r"(?<!\d),|,(?!\d)", line) for line in lines)
    ):
        return ";"  # Every comma is a decimal separator.
    if fractions[best] == fractions[second_best] and best != "\t":
        raise InputError(
            f"{path} could be separated by {DELIMITER_NAMES[best]} or by {DELIMITER_NAMES[second_best]}. "
            "Pass --delimiter."
        )
    return best


def resolve_delimiter(path: Path, lines: list[str], requested_delimiter: str | None) -> str:
    """Returns the character that --delimiter names or, if `lines` do not contain it, the detected one."""
    if requested_delimiter is not None:
        delimiter = _DELIMITER_ALIASES.get(requested_delimiter, requested_delimiter)
        if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
            raise InputError(f"--delimiter must be one ASCII character, 'tab' or 'space'; got {delimiter!r}.")
        # In a dataset directory, the names and descriptions may have a different delimiter from the triples.
        if any(delimiter in line for line in lines) and (delimiter != " " or "\t" not in lines[-1]):
            return delimiter
    return _detect_delimiter(path, lines)
