"""Finds the columns that state whether a row is true, so that a false row is never read as a triple of the graph."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg_core.data.arrays import Mask
from kg_core.readers.column import Column
from kg_core.readers.schema.column_names import find_named_columns

TRUE_LABELS = (
    *("1", "+1", "true", "yes", "y", "t", "correct", "right", "valid", "accept", "accepted", "approve", "approved"),
    *("✓", "✔", "✅", "ja", "wahr", "oui", "vrai", "sí", "si", "sì", "sim", "verdadero", "verdadeiro", "vero", "waar"),
    *("tak", "evet", "да", "истина", "是", "对", "はい", "예"),
)
FALSE_LABELS = (
    *("0", "-1", "false", "no", "n", "f", "incorrect", "wrong", "invalid", "reject", "rejected", "decline", "declined"),
    *("✗", "✘", "❌", "nein", "falsch", "non", "faux", "não", "nao", "falso", "nee", "onwaar", "nej", "nie", "hayır"),
    *("нет", "ложь", "否", "不是", "错", "いいえ", "아니요", "아니오"),
)

_MARKS = ("x", "not")
"""In a negation column these mark a false row. In another column their meaning is unknown."""
_TRUTH_NAME_PATTERN = "label|(is)?(true|truth|correct|valid|accept|accepted|approved|keep|ok)|verdict"
_STANDARD_NEGATION_PATTERN = "(is)?negated|negation|predicatemodifier"
_NEGATION_PATTERN = (
    "(is)?(not|false|wrong|incorrect|invalid|error|reject|rejected|negative|deleted?|removed?|retracted)"
)
_SAMPLE_SIZE = 100


class TruthColumn(NamedTuple):
    column_index: int
    is_negation: bool
    """Whether a true value or a mark means that the row is false, and an empty cell that it is true."""


def _normalize_truth_labels(values: pa.Array) -> pa.Array:
    lowercase = pc.utf8_lower(pc.utf8_trim_whitespace(values))
    return pc.replace_substring_regex(lowercase, r"^([+-]?[01])([.,]0+)?(e[+-]?0+)?$", r"\1")


def match_truth_labels(column: Column, truth_labels: Sequence[str]) -> Mask:
    """Returns whether each cell is in `truth_labels`. `TRUE` matches `true`, and `1.00` or `1.00E+00` matches `1`."""
    return column.compute_mask(lambda values: pc.is_in(_normalize_truth_labels(values), pa.array(truth_labels)))


def is_boolean(column: Column) -> bool:
    """Returns whether every cell is a truth label or empty."""
    allowed_values = ("", *TRUE_LABELS, *FALSE_LABELS)
    sample = Column.from_strings(column[:_SAMPLE_SIZE].to_list())  # Rejects most columns without a full scan.
    return bool(match_truth_labels(sample, allowed_values).all() and match_truth_labels(column, allowed_values).all())


def is_mostly_boolean(column: Column) -> bool:
    """Also accepts invalid cells, which then raise an error. Ignoring the column would read its false rows as true."""
    nonempty_cells = column[column.get_nonempty_mask()]
    is_label = match_truth_labels(nonempty_cells, (*TRUE_LABELS, *FALSE_LABELS, *_MARKS))
    return bool(len(is_label) and is_label.mean() >= 0.5)


def may_mark_false_rows(column: Column) -> bool:
    """Returns whether a column of unknown meaning could be a reviewer's. Counts and constant properties are not."""
    if (
        not is_mostly_boolean(column)
        or (~match_truth_labels(column, ("0", "1", "-1")) & column.match_pattern(r"^[-\d.,]+$")).any()
    ):
        return False
    values = _normalize_truth_labels(column.get_unique_values()).unique().to_pylist()
    return len(values) > 1 or values[0] not in (*TRUE_LABELS, *_MARKS, "0", "-1", "false", "f")


def find_truth_columns(columns: Sequence[Column], header: Sequence[str], used_indices: list[int]) -> list[TruthColumn]:
    """Returns the columns whose names and values show that they state the truth of each row."""
    negation_indices = find_named_columns(_STANDARD_NEGATION_PATTERN, header)
    truth_indices = []
    if len(used_indices) > 3:
        truth_indices = [
            index for index in find_named_columns(_TRUTH_NAME_PATTERN, header) if is_mostly_boolean(columns[index])
        ]
        negation_indices += [
            index for index in find_named_columns(_NEGATION_PATTERN, header) if is_mostly_boolean(columns[index])
        ]
    return [
        TruthColumn(index, index in negation_indices)
        for index in (*truth_indices, *negation_indices)
        if index in used_indices
    ]


def has_truth_name(name: str) -> bool:
    return bool(find_named_columns(_TRUTH_NAME_PATTERN, [name]))


def _invert_negations(values: pa.Array) -> pa.Array:
    normalized_values = _normalize_truth_labels(values)
    is_negated = pc.is_in(normalized_values, pa.array([*TRUE_LABELS, *_MARKS]))
    is_affirmed = pc.is_in(normalized_values, pa.array([*FALSE_LABELS, "", "na", "nan", "null", "none"]))
    return pc.if_else(is_negated, "0", pc.if_else(is_affirmed, "1", values))


def combine_truth_columns(columns: Sequence[Column], truth_columns: Sequence[TruthColumn]) -> Column:
    """Returns each row's truth label: the first that is not true, which may be an invalid one."""
    combined, *others = (
        columns[index].map_values(_invert_negations) if is_negation else columns[index]
        for index, is_negation in truth_columns
    )
    for other in others:
        row_count = len(combined)
        both = combined.append_chunks([other.values.take(other.codes)])
        combined = both[np.arange(row_count) + row_count * match_truth_labels(combined, TRUE_LABELS)]
    return combined
