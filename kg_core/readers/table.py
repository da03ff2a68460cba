"""A dictionary-encoded table of strings that records the source line of each row."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum, auto
from typing import NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kg_core.data.arrays import Mask
from kg_core.data.vocabulary import shorten_error
from kg_core.errors import InputError
from kg_core.readers.annotations import Annotations
from kg_core.readers.column import CELL_ERROR_PREFIX, Column

ENTITY_COLUMNS = (0, 2)
"""The head and tail columns of a table of triples."""
RELATION_COLUMNS = (1,)

_MAX_LISTED_SKIPPED_ROWS = 3


class ContentType(StrEnum):
    """What the rows of a table are expected to contain."""

    TRIPLES = "triples"
    NODES = "nodes"
    NAMES = "names"
    DESCRIPTIONS = "descriptions"
    TYPES = "types"
    LITERALS = "literals"
    CANDIDATES = "candidates"


class RowProperty(Enum):
    """What a row of triples may state besides its triple."""

    HEAD_NAME = auto()
    RELATION_NAME = auto()
    TAIL_NAME = auto()
    HEAD_TYPE = auto()
    TAIL_TYPE = auto()
    TIMESTAMP = auto()
    UNDIRECTED = auto()
    """Nonempty for an undirected edge."""


class IdSpaces(NamedTuple):
    """The namespaces of the head and tail ids, according to the header."""

    head: str
    tail: str
    is_declared: bool
    """True for Neo4j's `:START_ID(Person)`. False for `user_id` and `movie_id`, which may be two roles of one id."""


class SkippedRow(NamedTuple):
    row_number: int
    error: str
    cells: Sequence[str] = ()
    """The head, the relation and the tail, if the row was valid enough to find them."""


@dataclass(frozen=True)
class Table:
    """String columns of equal length. A missing cell is the empty string.

    Attributes:
        source: The path or a description of the input, for messages.
        columns: The cells.
        row_numbers: The 1-based position of each row in the source, counted in `row_unit`.
        messages: How the source was interpreted, for the user.
        row_unit: "line" for a text file, "row" for a sheet, a DataFrame or a list, and "triple" or "edge" otherwise.
        has_header: Whether the format itself defines the first row as the column names.
        has_title_rows: Whether the format allows a title or comments before the data.
        has_endpoint_columns: Whether the format defines the first two columns as the head and the tail.
        has_triple_columns: Whether the columns are the head, the relation, the tail and possibly the truth label.
        is_rdf: Whether the labels are IRIs and blank nodes.
        delimiter: The cell separator, if the source is delimited text.
        row_properties: Columns that accompany triple columns.
        id_spaces: Set if the header distinguishes the ids of heads from those of tails.
        annotations: What the source states about entities and relations.
        node_table: The nodes that the source lists besides its edges, with a header.
        skips_invalid: Whether an invalid row is moved to `skipped_rows`, instead of raising InputError.
    """

    source: str
    columns: list[Column]
    row_numbers: NDArray[np.integer]
    messages: tuple[str, ...] = ()
    row_unit: str = "line"
    has_header: bool = False
    has_title_rows: bool = False
    has_endpoint_columns: bool = False
    has_triple_columns: bool = False
    is_rdf: bool = False
    delimiter: str | None = None
    row_properties: Mapping[RowProperty, Column] = field(default_factory=dict)
    id_spaces: IdSpaces | None = None
    annotations: Annotations = field(default_factory=Annotations)
    node_table: "Table | None" = None
    skips_invalid: bool = False
    skipped_rows: tuple[SkippedRow, ...] = ()

    @classmethod
    def from_rows(cls, rows: Iterable[Sequence[object]], source: str) -> "Table":
        rows = list(rows)
        if not rows:
            raise InputError(f"{source} is empty.")
        for row_number, row in enumerate(rows, 1):
            if not isinstance(row, tuple | list | np.ndarray) or len(row) != len(rows[0]):
                raise InputError(f"{source}, row {row_number}: rows must be tuples of equal length; got {row!r}.")
        columns = list(map(Column.from_objects, zip(*rows, strict=True)))
        return cls(source, columns, np.arange(1, len(rows) + 1), row_unit="row")

    def __len__(self) -> int:
        return len(self.row_numbers)

    def get_row(self, row_index: int) -> list[str]:
        return [column.values[column.codes[row_index]].as_py() for column in self.columns]

    def get_nonempty_mask(self) -> Mask:
        """Returns whether each cell is nonempty, with shape (column count, row count)."""
        return np.stack([column.get_nonempty_mask() for column in self.columns])

    def get_equality_mask(self, row: list[str]) -> Mask:
        """Returns whether each cell equals the cell of `row` in its column, with shape (column count, row count)."""
        return np.stack([column.compute_mask(pc.equal, cell) for column, cell in zip(self.columns, row, strict=True)])

    def find_nonempty_columns(self) -> list[int]:
        """Returns the indices of the columns that have a nonempty cell."""
        return np.flatnonzero(self.get_nonempty_mask().any(axis=1)).tolist()

    def list_labels(self, column_indices: Iterable[int] = (0, 1, 2)) -> list[str]:
        """Returns the distinct values in the columns at `column_indices`."""
        values = [self.columns[index].get_unique_values() for index in column_indices]
        return pa.chunked_array(values).unique().to_pylist()

    def take_rows(self, rows: slice | NDArray[np.integer] | Mask) -> "Table":
        return replace(
            self,
            columns=[column[rows] for column in self.columns],
            row_numbers=self.row_numbers[rows],
            row_properties={key: column[rows] for key, column in self.row_properties.items()},
        )

    def filter_rows(self, mask: Mask) -> "Table":
        return self if mask.all() else self.take_rows(mask)

    def skip_rows(self, row_count: int) -> "Table":
        return self.take_rows(slice(row_count, None))

    def select_columns(self, column_indices: Iterable[int]) -> "Table":
        return replace(self, columns=[self.columns[index] for index in column_indices])

    def add_message(self, message: str) -> "Table":
        return replace(self, messages=(*self.messages, message))

    def replace_labels(self, replacements: Mapping[str, str]) -> "Table":
        """Replaces labels in the cells and in `annotations`."""
        columns = [column.replace_labels(replacements) for column in self.columns]
        return replace(self, columns=columns, annotations=self.annotations.replace_labels(replacements))

    def trim_cells(self) -> "Table":
        """Strips whitespace around each cell, then drops empty rows and trailing empty columns."""
        table = replace(self, columns=[column.map_values(pc.utf8_trim_whitespace) for column in self.columns])
        if not table.columns or not (is_nonempty := table.get_nonempty_mask()).any():
            raise InputError(f"{self.source} is empty.")
        column_count = np.flatnonzero(is_nonempty.any(axis=1))[-1] + 1
        return table.select_columns(range(column_count)).filter_rows(is_nonempty.any(axis=0))

    def convert_rows(self, convert_row: Callable[..., int | tuple[int, ...]]) -> tuple["Table", NDArray[np.int32]]:
        """Calls `convert_row(*cells)` for each row. A row for which it raises InputError is invalid.

        Returns:
            The valid rows, and their results, with shape (row count, column count).
        """
        ids = np.empty((len(self), len(self.columns)), np.int32)
        messages: dict[int, str] = {}
        for row_index, cells in enumerate(zip(*(column.to_list() for column in self.columns), strict=True)):
            try:
                ids[row_index] = convert_row(*cells)
            except InputError as error:
                if not self.skips_invalid:
                    self.raise_row_error(row_index, str(error))
                messages[row_index] = str(error)
        is_invalid = np.isin(np.arange(len(self)), list(messages))
        return self.drop_invalid_rows(is_invalid, messages.__getitem__), ids[~is_invalid]

    def _format_row_error(self, row_index: int, message: str) -> str:
        row_number = max(self.row_numbers[row_index], 1)  # The header of a DataFrame has number 0.
        return f"{self.source}, {self.row_unit} {row_number}: {message}"

    def raise_row_error(self, row_index: int, message: str) -> NoReturn:
        raise InputError(self._format_row_error(row_index, message)) from None

    def drop_invalid_rows(self, is_invalid: Mask, message: str | Callable[[int], str]) -> "Table":
        """Moves the rows in which `is_invalid` is set to `skipped_rows`.

        Args:
            is_invalid: Has an element for each row.
            message: The cause, or a function of the row index that returns it.

        Raises:
            InputError: A row is invalid, and `skips_invalid` is not set.
        """
        if not is_invalid.any():
            return self
        skipped_rows = []
        for row_index in np.flatnonzero(is_invalid).tolist():
            error = self._format_row_error(row_index, message if isinstance(message, str) else message(row_index))
            if not self.skips_invalid:
                raise InputError(f"{error} --skip_invalid skips such rows.")
            cells = self.get_row(row_index)[:3] if self.has_triple_columns else ()
            skipped_rows.append(SkippedRow(int(self.row_numbers[row_index]), error, cells))
        return replace(self.filter_rows(~is_invalid), skipped_rows=(*self.skipped_rows, *skipped_rows))

    def drop_error_cells(self, column_indices: Iterable[int]) -> "Table":
        """`drop_invalid_rows` for the rows that have an error or a list in place of a label."""
        table = self
        for index in column_indices:
            column = table.columns[index]

            def get_message(row_index: int, column: Column = column) -> str:
                cell = column[row_index : row_index + 1].to_list()[0]
                is_error = cell.startswith(CELL_ERROR_PREFIX)
                return cell.removeprefix(CELL_ERROR_PREFIX) if is_error else "the cell is a list, not a label."

            table = table.drop_invalid_rows(column.compute_mask(pc.starts_with, "\0"), get_message)
        return table

    def format_skipped_rows(self) -> list[str]:
        """Returns a message with the number of skipped rows and the first few causes, or none if no row was skipped."""
        if not self.skipped_rows:
            return []
        first_rows = sorted(self.skipped_rows)[:_MAX_LISTED_SKIPPED_ROWS]
        causes = " ".join(shorten_error(row.error) for row in first_rows)
        return [
            f"{len(self.skipped_rows):,} invalid {'row' if len(self.skipped_rows) == 1 else 'rows'} skipped. {causes}"
        ]
