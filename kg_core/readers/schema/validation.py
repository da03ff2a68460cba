"""Heuristic checks that a table's values are consistent with its inferred header and column roles.

Each check takes the data rows and `role_indices`: the head, relation and tail columns.
"""

import numpy as np

from kg_core.data.arrays import Mask
from kg_core.errors import InputError
from kg_core.readers.column import concatenate_columns
from kg_core.readers.schema.column_names import RELATION_NAME_PATTERN, find_named_columns
from kg_core.readers.schema.column_order import NO_COLUMN, format_columns_flag, suggest_roles
from kg_core.readers.schema.header_row import find_rows_after_isolated_row
from kg_core.readers.table import Table

_MIN_ROW_COUNT = 20
"""In a smaller table, all labels may be distinct by chance."""
_MAX_DISTINCT_RELATION_FRACTION = 0.95
_RARE_ROW_FRACTION = 0.05


def check_relation_column(table: Table, header: list[str], role_indices: list[int]) -> None:
    """Rejects a relation column that is nearly unique, as a row id is."""
    head_index, relation_index, tail_index = role_indices
    relation_count = len(table.columns[relation_index].get_unique_values())
    # A language model may phrase every relation differently.
    is_free_text = (
        find_named_columns(RELATION_NAME_PATTERN, [header[relation_index]])
        and not table.columns[relation_index].match_pattern(r"\d").all()
    )
    if (
        not is_free_text
        and len(table) >= _MIN_ROW_COUNT
        and relation_count > _MAX_DISTINCT_RELATION_FRACTION * len(table)
    ):
        other_indices = [index for index in table.find_nonempty_columns() if index != relation_index]
        other_index = suggest_roles(table, other_indices)[1]
        likely_roles = [head_index, NO_COLUMN if other_index in role_indices else other_index, tail_index]
        raise InputError(
            f"{table.source}: column {header[relation_index]!r} differs in nearly every row ({relation_count:,} values "
            f"in {len(table):,} rows), so it does not look like a relation. Pass {format_columns_flag(likely_roles)} "
            f"to ignore it, or {format_columns_flag(role_indices)} if it is one."
        )


def _find_isolated_rows(table: Table, role_indices: list[int]) -> Mask:
    """Returns whether the head and the tail of each row both occur only once in the table."""
    entity_codes = concatenate_columns([table.columns[role_indices[0]], table.columns[role_indices[2]]]).codes
    return (np.bincount(entity_codes) == 1)[entity_codes].reshape(2, -1).all(axis=0)


def check_edge_list(table: Table, role_indices: list[int]) -> None:
    """Rejects two columns in which no label repeats, such as a file of ids and names."""
    if len(table) >= _MIN_ROW_COUNT and _find_isolated_rows(table, role_indices).all():
        raise InputError(
            f"{table.source} has two columns in which no label occurs twice, so it is not an edge list. "
            f"A triple needs a head, a relation and a tail. Otherwise, pass {format_columns_flag(role_indices)}."
        )


def check_first_row(table: Table, role_indices: list[int]) -> None:
    """Rejects a first row that may be an unrecognized header: unlike most triples, it shares no label with the rest."""
    triples = table.select_columns(index for index in role_indices if index != NO_COLUMN)
    if len(table) < 4 or not find_rows_after_isolated_row(triples):
        return
    is_isolated = _find_isolated_rows(table, role_indices)
    if role_indices[1] != NO_COLUMN:
        relation_codes = table.columns[role_indices[1]].codes
        is_isolated &= (np.bincount(relation_codes) == 1)[relation_codes]
    has_digit = np.stack([table.columns[role_indices[index]].match_pattern(r"\d") for index in (0, 2)])
    is_only_row_without_digit = (has_digit[:, 1:].all(axis=1) & ~has_digit[:, 0]).any()
    is_capitalized = triples.columns[1].match_pattern(r"^\p{Lu}")
    is_only_capitalized_row = len(table) >= _MIN_ROW_COUNT and is_capitalized[0] and not is_capitalized[1:].any()
    if is_isolated[1:].mean() < _RARE_ROW_FRACTION or is_only_row_without_digit or is_only_capitalized_row:
        table.raise_row_error(
            0,
            f"{triples.get_row(0)} may be a header, since no other row uses its labels. "
            "If it is, pass --header. If it is a triple, pass --noheader.",
        )
