"""Infers what a column contains from its values."""

from enum import Enum, auto

import pyarrow as pa
import pyarrow.compute as pc

from kg_core.data.values import MISSING_VALUE_PATTERN, NUMBER_PATTERN, match_date_shape, match_pattern
from kg_core.readers.column import Column

_SAMPLE_SIZE = 1000


class ValueKind(Enum):
    EMPTY = auto()
    INTEGER = auto()
    DECIMAL = auto()
    DATE = auto()
    STRUCTURED = auto()
    """A list, a JSON object, binary data, or the period that ends a statement."""
    TEXT = auto()


def sample_labels(labels: pa.Array) -> pa.Array:
    """Returns evenly spaced `labels`, without those that stand for a missing value."""
    values = labels[:: max(len(labels) // _SAMPLE_SIZE, 1)]
    return values.filter(pc.invert(pc.match_substring_regex(values, MISSING_VALUE_PATTERN)))


def sample_values(column: Column) -> pa.Array:
    return sample_labels(column.get_unique_values())


def infer_value_kind(column: Column) -> ValueKind:
    return infer_kind(sample_values(column))


def infer_kind(values: pa.Array, min_fraction: float = 1.0) -> ValueKind:
    """Returns the kind that at least `min_fraction` of `values` have."""
    if not len(values):
        return ValueKind.EMPTY
    is_integer = match_pattern(values, r"^[-+]?\d+$")
    is_number = match_pattern(values, NUMBER_PATTERN)
    is_date = match_date_shape(values)
    if is_date.any() and (is_integer | is_date).mean() >= min_fraction:
        return ValueKind.DATE
    if is_number.mean() >= min_fraction:
        return ValueKind.DECIMAL if (is_number & ~is_integer).any() else ValueKind.INTEGER
    if match_pattern(values, r"(?s)^(\x00.*|\{.*\}|\[.*\]|\.)$").mean() >= min_fraction:
        return ValueKind.STRUCTURED
    return ValueKind.TEXT
