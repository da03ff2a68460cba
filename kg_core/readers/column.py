"""A dictionary-encoded column of strings."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kg_core.data.arrays import Ids, Mask, expand_ranges, pack_pairs, sort_unique_keys

CELL_ERROR_PREFIX = "\0error: "
"""Marks a cell that contains an error message instead of a value. It is raised only if the column is used."""
LIST_ITEM_PREFIX = "\0item: "
"""Precedes each item of a cell that is a list in its source."""
NESTED_VALUE_ERROR = f"{CELL_ERROR_PREFIX}the cell is a nested value, not a label."


def format_cell(value: Any) -> str:
    """Converts a scalar with `str`, and a collection to its prefixed items. None, NaN and `pandas.NA` become empty."""
    if isinstance(value, str):
        return value
    if isinstance(value, list | set | frozenset | np.ndarray):
        items = sorted(value, key=str) if isinstance(value, set | frozenset) else value
        if any(isinstance(item, list | dict) for item in items):
            return NESTED_VALUE_ERROR
        return "".join(LIST_ITEM_PREFIX + cell for cell in map(format_cell, items) if cell)
    if isinstance(value, dict):
        return NESTED_VALUE_ERROR if value else ""
    # NaN and NA are not equal to themselves, and `bool(NA == NA)` raises.
    return "" if value is None or str(value == value) != "True" else str(value)


@dataclass(frozen=True)
class Column:
    """A dictionary-encoded string column. Labels repeat, so it is compact and a predicate runs once per label.

    Attributes:
        values: Distinct strings. May include some that no row refers to.
        codes: For each row, its index into `values`.
    """

    values: pa.Array
    codes: Ids

    @classmethod
    def from_strings(cls, strings: Sequence[str] | pa.Array) -> "Column":
        encoded = pa.array(strings, pa.string()).dictionary_encode()
        return cls(encoded.dictionary, encoded.indices.to_numpy())

    @classmethod
    def from_objects(cls, cells: Iterable[object]) -> "Column":
        return cls.from_strings(list(map(format_cell, cells)))

    @classmethod
    def from_constant(cls, value: str, row_count: int) -> "Column":
        return cls(pa.array([value]), np.zeros(row_count, np.int32))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "Column":
        return Column(self.values, self.codes[rows])

    def append_chunks(self, chunks: list[pa.Array]) -> "Column":
        """Returns the column followed by the strings in `chunks`."""
        # Arrow assigns codes in order of first occurrence, so the existing codes stay valid.
        encoded_chunks = pa.chunked_array([self.values, *chunks]).dictionary_encode().chunks
        if not encoded_chunks:
            return self
        new_codes = np.concatenate([chunk.indices.to_numpy() for chunk in encoded_chunks])[len(self.values) :]
        return Column(encoded_chunks[-1].dictionary, np.concatenate([self.codes, new_codes]))

    def compute_mask(self, predicate: Callable[..., pa.Array], *arguments: Any) -> Mask:
        """Returns `predicate(value, *arguments)` for each row. `predicate` is an Arrow compute function."""
        value_mask = predicate(self.values, *arguments).to_numpy(zero_copy_only=False)
        is_constant = value_mask.all() or not value_mask.any()  # The usual case, which needs no slow gather.
        return np.full(len(self.codes), value_mask.any()) if is_constant else value_mask[self.codes]

    def map_values(self, function: Callable[..., pa.Array], *arguments: Any) -> "Column":
        """Replaces each value by `function(value, *arguments)`. `function` is an Arrow compute function."""
        values = function(self.values, *arguments)
        return self if values.equals(self.values) else Column.from_strings(values)[self.codes]

    def get_unique_values(self) -> pa.Array:
        """Returns the values that occur in at least one row."""
        is_used = np.zeros(len(self.values), bool)
        is_used[self.codes] = True
        return self.values.filter(is_used)

    def get_indices(self, labels: pa.Array) -> Ids:
        """Returns the index of each row's value in `labels`, or 0 if it is absent."""
        if not len(self.codes):
            return self.codes
        return pc.index_in(self.values, labels).fill_null(0).to_numpy()[self.codes]

    def to_list(self) -> list[str]:
        return self.values.take(self.codes).to_pylist()

    def match_pattern(self, pattern: str) -> Mask:
        return self.compute_mask(pc.match_substring_regex, pattern)

    def get_nonempty_mask(self) -> Mask:
        return self.compute_mask(pc.not_equal, "")

    def get_valid_mask(self) -> Mask:
        """Returns whether each cell is neither empty nor an error."""
        return self.get_nonempty_mask() & ~self.compute_mask(pc.starts_with, CELL_ERROR_PREFIX)

    def replace_labels(self, replacements: Mapping[str, str]) -> "Column":
        old_labels = pa.array(list(replacements), pa.string())
        new_labels = pa.array(list(replacements.values()), pa.string())
        return self.map_values(lambda values: pc.coalesce(new_labels.take(pc.index_in(values, old_labels)), values))

    def split_items(self, separator_pattern: str = LIST_ITEM_PREFIX) -> tuple[NDArray[np.intp], "Column"]:
        """Returns the row index and the trimmed value of each nonempty item of each cell."""
        item_lists = pc.split_pattern_regex(self.values, separator_pattern)
        offsets = item_lists.offsets.to_numpy()
        row_indices, item_indices = expand_ranges(offsets[:-1][self.codes], np.diff(offsets)[self.codes])
        items = Column.from_strings(pc.utf8_trim_whitespace(item_lists.values))[item_indices]
        is_nonempty = items.get_nonempty_mask()
        return row_indices[is_nonempty], items[is_nonempty]


def concatenate_columns(columns: Sequence[Column]) -> Column:
    values = Column.from_strings([]).append_chunks([column.values for column in columns])
    offsets = np.cumsum([0, *(len(column.values) for column in columns)])
    return values[np.concatenate([offsets[:0], *map(np.add, (column.codes for column in columns), offsets)])]


def find_distinct_pairs(first: Column, second: Column) -> tuple[Column, Column]:
    """Returns the distinct rows of two columns of equal length."""
    keys = sort_unique_keys(pack_pairs(first.codes, second.codes))
    return Column(first.values, (keys >> 32).astype(np.int32)), Column(second.values, keys.astype(np.int32))
