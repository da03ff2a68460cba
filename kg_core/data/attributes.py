"""What a graph has besides triples: the types and literals of its entities, and the timestamps of its triples."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kg_core.data.arrays import Ids
from kg_core.data.values import (
    MISSING_VALUE_PATTERN,
    NUMBER_PATTERN,
    Times,
    match_date_shape,
    match_pattern,
    parse_dates,
    parse_numbers,
)
from kg_core.data.vocabulary import Vocabulary

TYPE_RELATIONS = (
    "http://www.w3.org/1999/02/22-rdf-syntax-ns#type",
    "<http://www.w3.org/1999/02/22-rdf-syntax-ns#type>",
    "rdf:type",
)
"""The labels of the relation whose tail is a type of its head."""

_MIN_PARSED_FRACTION = 0.8


def find_type_relations(relations: Vocabulary) -> list[int]:
    """Returns the ids of those of `TYPE_RELATIONS` that `relations` has."""
    return [relations.ids[label] for label in TYPE_RELATIONS if label in relations.ids]


def deduplicate_rows[T: np.integer](rows: NDArray[T]) -> NDArray[T]:
    """Returns the distinct rows in lexicographic order. Several times faster than `np.unique` with an axis."""
    rows = rows[np.lexsort(rows.T[::-1])]
    is_first = np.ones(len(rows), bool)
    is_first[1:] = (rows[1:] != rows[:-1]).any(axis=1)
    return rows[is_first]


@dataclass(frozen=True, eq=False)
class EntityTypes:
    """An entity may have any number of types."""

    vocabulary: Vocabulary = field(default_factory=partial(Vocabulary, "type", (), (), ()))
    rows: Ids = field(default_factory=lambda: np.empty((0, 2), np.int32))
    """Distinct rows of (entity, type)."""


class AttributeKind(StrEnum):
    NUMBER = "number"
    DATE = "date"
    CATEGORY = "category"


class AttributeValues(NamedTuple):
    """The literals of one attribute."""

    kind: AttributeKind
    entities: Ids
    values: NDArray[np.float64] | Times | Ids
    """Numbers, dates or indices into `Literals.values`. NaN or NaT marks a value that is not of that kind."""


@dataclass(frozen=True, eq=False)
class Literals:
    """Short values of entities, as the source wrote them. An entity may have several values of one attribute."""

    attributes: Vocabulary = field(default_factory=partial(Vocabulary, "attribute", (), (), ()))
    values: Sequence[str] = ()
    rows: Ids = field(default_factory=lambda: np.empty((0, 3), np.int32))
    """Distinct rows of (entity, attribute, index into `values`)."""

    def parse_attributes(self) -> list[AttributeValues]:
        """Returns the values of each attribute, as numbers or dates if nearly all of them are written as such."""
        values = pa.array(self.values, pa.string())
        rows = self.rows[np.argsort(self.rows[:, 1], kind="stable")]
        end_offsets = np.searchsorted(rows[:, 1], np.arange(len(self.attributes)), side="right")
        return [_parse_attribute(group, values.take(group[:, 2])) for group in np.split(rows, end_offsets)[:-1]]


def _parse_attribute(rows: Ids, values: pa.Array) -> AttributeValues:
    min_count = max(_MIN_PARSED_FRACTION * (~match_pattern(values, MISSING_VALUE_PATTERN)).sum(), 1)
    is_number = match_pattern(values, NUMBER_PATTERN)
    if is_number.sum() >= min_count and np.isfinite(numbers := parse_numbers(values)).sum() >= min_count:
        return AttributeValues(AttributeKind.NUMBER, rows[:, 0], numbers)
    is_date = match_date_shape(values)
    if is_date.any() and (is_date | is_number).sum() >= min_count:
        return AttributeValues(AttributeKind.DATE, rows[:, 0], parse_dates(values))
    return AttributeValues(AttributeKind.CATEGORY, rows[:, 0], rows[:, 2])


def create_empty_timestamps() -> NDArray[np.int64]:
    return np.empty((0, 4), np.int64)
