"""Reduces a table of any layout to the columns head, relation, tail and truth label, with their row properties."""

from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from kg_core.data.vocabulary import Vocabulary
from kg_core.errors import InputError
from kg_core.options import EDGE_LIST_RELATION, FileFormat
from kg_core.readers.column import Column
from kg_core.readers.schema.column_names import find_role_candidates, is_property_column
from kg_core.readers.schema.column_order import NO_COLUMN, format_columns_flag
from kg_core.readers.schema.columns_flag import NEGATION_PREFIX, list_requested_names, select_requested_columns
from kg_core.readers.schema.dialects import (
    convert_sparql_triples,
    drop_deleted_rows,
    extract_dict_relations,
    find_action_column,
    is_prediction_file,
    preprocess_rows,
)
from kg_core.readers.schema.edge_properties import extract_edge_properties, find_direction_columns, has_dates
from kg_core.readers.schema.header_row import drop_header, drop_title_rows, find_header, is_evident_header
from kg_core.readers.schema.roles import infer_roles_from_header, infer_roles_from_values
from kg_core.readers.schema.truth import (
    TruthColumn,
    combine_truth_columns,
    find_truth_columns,
    has_truth_name,
    is_boolean,
    may_mark_false_rows,
)
from kg_core.readers.schema.validation import check_edge_list, check_first_row, check_relation_column
from kg_core.readers.table import RowProperty, Table

_MIN_DATED_ROW_COUNT = 3


class Layout(NamedTuple):
    """How one file of a dataset was read. The other files may be too small to infer that from.

    Attributes:
        header: The column names. Empty if there are none.
        role_indices: The head, relation and tail columns.
        column_count: The number of columns.
    """

    header: list[str]
    role_indices: list[int]
    column_count: int


def find_standard_layout(table: Table, relations: Vocabulary) -> Layout | None:
    """Returns the layout head, relation, tail if most cells of the second column are among a graph's `relations`."""
    known_texts = pa.array([*relations.labels, *filter(None, relations.names)], pa.string())
    if len(table.columns) < 3 or not len(table) or table.columns[1].compute_mask(pc.is_in, known_texts).mean() < 0.5:
        return None
    return Layout([], [0, 1, 2], len(table.columns))


def _drop_overlong_rows(table: Table, used_indices: list[int]) -> Table:
    """Without a header, rejects the few rows that have extra cells, unless those cells include a date."""
    sparse_indices = [index for index in used_indices[3:] if table.columns[index].get_nonempty_mask().mean() < 0.5]
    sparse_indices = [
        index
        for index in sparse_indices
        if not (may_mark_false_rows(table.columns[index]) and table.columns[index].get_nonempty_mask().sum() > 1)
    ]
    if not sparse_indices:
        return table
    is_overlong = table.select_columns(sparse_indices).get_nonempty_mask().any(axis=0)
    # Elsewhere than in a TSV file, `Expo, 1967` could be one label with an unquoted comma.
    if table.delimiter in ("\t", None) or is_overlong.sum() >= _MIN_DATED_ROW_COUNT:
        for index in sparse_indices:
            if has_dates(table.columns[index]):
                is_overlong &= ~table.columns[index].get_nonempty_mask()
    message = "the row has more cells than the others. Check for an unquoted delimiter, or pass --columns 1,2,3."
    return table.drop_invalid_rows(is_overlong, message)


def _find_review_column(
    table: Table, header: list[str], role_indices: list[int], other_indices: list[int]
) -> TruthColumn | None:
    """Returns a yes/no column without a known name, where its meaning follows from the layout.

    Raises:
        InputError: There is such a column, and it could mark the true rows, the false rows or neither.
    """
    is_fourth_column = not header and other_indices[:1] == [3] and NO_COLUMN not in role_indices
    is_filled = is_fourth_column and table.columns[3].get_nonempty_mask().mean() >= 0.5
    if is_filled and (is_boolean(table.columns[3]) or may_mark_false_rows(table.columns[3])):
        return TruthColumn(3, is_negation=False)
    has_truth_relation = header and role_indices[1] != NO_COLUMN and has_truth_name(header[role_indices[1]])
    for index in [role_indices[1]] * bool(has_truth_relation) + other_indices:
        name = header[index] if header else ""
        is_weight = (
            (name or index == 0)
            and is_property_column(name)
            and table.columns[index].match_pattern(r"^[-\d.,]*$").all()
        )
        if is_weight or not may_mark_false_rows(table.columns[index]):
            continue
        if is_prediction_file(header):
            return TruthColumn(index, is_negation=False)
        roles = [NO_COLUMN if role_index == index else role_index for role_index in role_indices]
        raise InputError(
            f"{table.source}: column {name or index + 1!r} may indicate which rows are true. Pass "
            f"{format_columns_flag(roles, str(index + 1))} if 1 or yes marks the true rows, "
            f"{format_columns_flag(roles, f'{NEGATION_PREFIX}{index + 1}')} if it marks the false ones, or "
            f"{format_columns_flag(role_indices)} to read every row as true."
        )
    return None


def _split_header(
    table: Table, file_format: FileFormat, layout: Layout | None, *, is_query_table: bool, is_dataset: bool
) -> tuple[list[str], Table]:
    """Returns the column names, which may be none, and the data rows.

    Only a file of a dataset may have a header of unknown names. Elsewhere it is safer to report them as unknown labels.
    """
    rows = drop_title_rows(table)
    header_index = find_header(rows, file_format.header, list_requested_names(file_format.columns))
    if header_index is None and file_format.header is None and is_dataset:
        header_index = 0 if (layout and layout.header == rows.get_row(0)) or is_evident_header(rows) else None
    if header_index is not None:
        header = rows.get_row(header_index)
        return header, preprocess_rows(drop_header(rows, header_index), header)
    # A query of an edge list has one cell, as a title has.
    has_short_queries = is_query_table and (rows.get_nonempty_mask().sum(axis=0) == 1).any()
    rows = table if has_short_queries else rows
    return [], rows if file_format.columns else extract_dict_relations(
        _drop_overlong_rows(rows, rows.find_nonempty_columns())
    )


def _infer_roles(
    table: Table, header: list[str], indices: list[int], layout: Layout | None, validate: bool
) -> list[int]:
    has_same_shape = layout is not None and (layout.header, layout.column_count) == (header, len(table.columns))
    if layout is not None and has_same_shape and {*layout.role_indices} <= {*indices, NO_COLUMN}:
        return layout.role_indices
    if len(indices) < 2:
        table.raise_row_error(0, f"expected three cells (head, relation and tail); got {len(indices)}.")
    infer_roles = infer_roles_from_header if header else infer_roles_from_values
    role_indices = infer_roles(table, header, indices, validate=validate)
    if validate and role_indices[1] == NO_COLUMN and not table.has_endpoint_columns:
        check_edge_list(table, role_indices)
    elif validate and role_indices[1] != NO_COLUMN and any(find_role_candidates(header)):
        check_relation_column(table, header, role_indices)
    return role_indices


def _add_review_column(
    table: Table, header: list[str], role_indices: list[int], indices: list[int], named_truth: list[TruthColumn]
) -> list[TruthColumn]:
    review_column = _find_review_column(
        table, header, role_indices, [index for index in indices if index not in role_indices]
    )
    truth_columns = named_truth if review_column is None else [*named_truth, review_column]
    if is_prediction_file(header) and len(truth_columns) > 1:  # A review overrides the model's own class.
        return [column for column in truth_columns if header[column.column_index] != "true"]
    return truth_columns


def _list_used_columns(table: Table, header: list[str]) -> list[int]:
    used_indices = table.find_nonempty_columns()
    is_complete = header or 2 in used_indices or not table.has_title_rows
    if len(table.columns) == 3 and is_complete and not table.has_endpoint_columns:
        return [0, 1, 2]  # An empty column is then reported as missing values, not read as an edge list.
    return used_indices


def _build_triples(table: Table, header: list[str], role_indices: list[int], truth_columns: list[TruthColumn]) -> Table:
    # `NO_COLUMN` is -1, so it selects the appended constant column.
    all_columns = [*table.columns, Column.from_constant(EDGE_LIST_RELATION, len(table))]
    columns = [all_columns[index] for index in role_indices]
    if truth_columns:
        columns.append(combine_truth_columns(table.columns, truth_columns))
    triples = replace(table, columns=columns, has_triple_columns=True).drop_error_cells(range(len(columns)))
    if triples.delimiter is not None and not is_prediction_file(header):
        for index in range(len(columns)):
            has_newline = triples.columns[index].compute_mask(pc.match_substring, "\n")
            triples = triples.drop_invalid_rows(
                has_newline, "a quoted label contains a line break. Check for an unclosed quote."
            )
    if NO_COLUMN in role_indices:
        triples = triples.add_message(f"no relation column, so every edge is {EDGE_LIST_RELATION!r}")
    return convert_sparql_triples(triples, header)


def select_triple_columns(
    table: Table,
    file_format: FileFormat,
    *,
    validate_schema: bool,
    allow_empty_columns: bool = False,
    layout: Layout | None = None,
) -> tuple[Table, Layout | None]:
    """Returns the data rows as the columns head, relation, tail and, if present, the truth label, and their layout.

    Args:
        table: All the cells of the source, including title and header rows.
        file_format: Its `columns` and `header` override the detection.
        validate_schema: Whether to reject a table whose values contradict the inferred header or column order. Set
            for training data; other tables may be too small for the heuristics.
        allow_empty_columns: Whether a column may be entirely empty, as in a file of queries.
        layout: That of another file of the dataset. It applies if the header and the column count are the same.
    """
    if allow_empty_columns:
        table = replace(
            table, columns=table.columns + [Column.from_constant("", len(table))] * (3 - len(table.columns))
        )
    is_dataset = validate_schema or bool(layout and layout.header)
    header, table = _split_header(table, file_format, layout, is_query_table=allow_empty_columns, is_dataset=is_dataset)
    if not len(table):
        return replace(table, columns=[Column.from_strings([])] * 3, has_triple_columns=True), None

    used_indices = list(range(len(table.columns))) if allow_empty_columns else _list_used_columns(table, header)
    directions = find_direction_columns(table, header)
    action_index = find_action_column(header)
    truth_columns = [] if allow_empty_columns else find_truth_columns(table.columns, header, used_indices)
    if file_format.columns:
        role_indices, truth_columns = select_requested_columns(
            table, header, file_format.columns, truth_columns, is_held_out=not validate_schema
        )
    else:
        special_indices = {*directions, action_index, *(index for index, _ in truth_columns)}
        indices = [index for index in used_indices if index not in special_indices]
        is_plain_query = allow_empty_columns and not header and len(indices) == 3
        role_indices = indices if is_plain_query else _infer_roles(table, header, indices, layout, validate_schema)
        if not allow_empty_columns:
            truth_columns = _add_review_column(table, header, role_indices, indices, truth_columns)
    if validate_schema and not header and file_format.header is None:
        check_first_row(table, role_indices)

    selected_indices = [index for index in role_indices if index != NO_COLUMN] + [index for index, _ in truth_columns]
    table = table.add_message(f"columns {','.join(str(index + 1) for index in selected_indices)}")
    for index, is_undirected in directions.items():
        if index not in role_indices:
            table = replace(table, row_properties={RowProperty.UNDIRECTED: is_undirected})
    if action_index is not None:
        table = drop_deleted_rows(table, action_index, role_indices)
    other_indices = [index for index in used_indices if index not in (*selected_indices, *directions, action_index)]
    table = extract_edge_properties(table, header, role_indices, other_indices)
    return _build_triples(table, header, role_indices, truth_columns), Layout(header, role_indices, len(table.columns))
