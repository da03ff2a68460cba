"""Finds the header of a table of entities, and its columns of ids, names, descriptions, types and literals."""

import re
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from kg_core.readers.column import Column
from kg_core.readers.id_scope import prefix_ids
from kg_core.readers.schema.column_names import (
    ROW_ID_NAME_PATTERN,
    find_named_columns,
    get_id_space,
    normalize_column_name,
)
from kg_core.readers.schema.header_row import is_evident_header
from kg_core.readers.table import ContentType, Table

ID_COLUMN_NAMES = ("id", "entity", "entityid", "node", "nodeid", "relation", "relationid", "key", "uri", "iri", "qid")

# In descending priority. `_normalize_name` gives the first of each tuple to the column that a graph database reserves.
_NAME_COLUMNS = ("name", "label", "title", "entityname", "nodename", "displayname", "relationname", "lbl")
_DESCRIPTION_COLUMNS = ("description", "desc", "definition", "gloss", "comment", "abstract", "summary")
_TYPE_COLUMNS = (
    *("reservedtype", "type", "types", "category", "categories", "class", "kind", "labels", "labelv"),
    *("entitytype", "nodetype", "typ", "tipo", "тип", "类型"),
)
_ATTRIBUTE_NAME_PATTERN = "attribute|attribut|atributo|attr|property|predicate|relation|key|属性"
_VALUE_NAME_PATTERN = "value|literal|object|wert|valeur|valor|valore|значение|值|属性值"
_RESERVED_ID_PATTERN = re.compile(r"~id|_id|.*:ID([({].*[)}])?")
_RESERVED_TYPE_PATTERN = re.compile(r"~label|_labels|.*:LABEL", re.IGNORECASE)
_MIN_ROWS_FOR_UNKNOWN_HEADER = 3
SINGLE_COLUMN_CONTENT_TYPES = (ContentType.NAMES, ContentType.DESCRIPTIONS, ContentType.TYPES)
_EXPECTED_ROWS = {
    ContentType.LITERALS: "three cells, an id, an attribute and its value, or a header with 'id' and the attributes",
    ContentType.NODES: "a header with 'id' and the names of the other columns",
}


class NodeColumns(NamedTuple):
    """Column indices by role. The `literal_indices` have one attribute each."""

    id_index: int
    name_index: int | None = None
    description_index: int | None = None
    type_index: int | None = None
    literal_indices: tuple[int, ...] = ()
    is_literal_list: bool = False
    """Whether the columns are entity, attribute and value instead."""


def _normalize_name(name: str) -> str:
    if _RESERVED_TYPE_PATTERN.fullmatch(name):
        return _TYPE_COLUMNS[0]
    return ID_COLUMN_NAMES[0] if _RESERVED_ID_PATTERN.fullmatch(name) else normalize_column_name(name)


def count_known_labels(labels: Column, known_labels: pa.Array) -> int:
    return pc.sum(pc.is_in(labels.get_unique_values(), known_labels), min_count=0).as_py()


def _is_id_map(table: Table, known_labels: pa.Array) -> bool:
    """Returns whether the rows are a name and then a numeric id, as in OpenKE's entity2id.txt."""
    if len(table.columns) != 2 or len(table) < 2 or not table.columns[1].match_pattern(r"^\d+$").all():
        return False
    return (
        not count_known_labels(table.columns[0], known_labels)
        and count_known_labels(table.columns[1], known_labels) > 1
    )


def has_node_header(table: Table, content_type: ContentType, known_labels: pa.Array, is_update: bool) -> bool:
    """A row that starts with a known label is not a header."""
    if table.has_header:
        return True
    first_index = (table.find_nonempty_columns() or [0])[0]
    is_known = table.columns[first_index].compute_mask(pc.is_in, known_labels)
    if is_known[0] or _is_id_map(table, known_labels):
        return False
    known_names = {*ID_COLUMN_NAMES, *_NAME_COLUMNS, *_DESCRIPTION_COLUMNS, *_TYPE_COLUMNS, "text"}
    names = list(map(_normalize_name, table.get_row(0)))
    # In a row of entity, attribute and value, the attribute may be `name` or `type`.
    if (
        content_type is ContentType.LITERALS
        and len(names) == 3
        and table.get_equality_mask(table.get_row(0))[1, 1:].any()
    ):
        return False
    if not known_names.isdisjoint(names):
        return True
    if content_type in (ContentType.NAMES, ContentType.DESCRIPTIONS):
        return len(table.columns) > 2 and is_evident_header(table)
    is_only_unknown_row = not is_update and len(table) > _MIN_ROWS_FOR_UNKNOWN_HEADER and is_known[1:].all()
    return bool(is_only_unknown_row or is_evident_header(table))


def scope_node_ids(
    table: Table, header: list[str], id_index: int, type_index: int | None, known_labels: pa.Array
) -> Column:
    """Returns the id column, with the prefix of its id space or type if the triples have that prefix."""
    ids = table.columns[id_index]
    candidates = [ids]
    if header and (id_space := get_id_space(header[id_index])):
        candidates.append(prefix_ids(ids, Column.from_constant(id_space, len(ids))))
    if type_index is not None and type_index != id_index:
        candidates.append(prefix_ids(ids, table.columns[type_index]))
    return max(candidates, key=lambda candidate: count_known_labels(candidate, known_labels))


def _find_id_column(
    table: Table, header: list[str], candidate_indices: list[int], type_index: int | None, known_labels: pa.Array
) -> int:
    """Returns the first of `candidate_indices` that has at least half as many known labels as any other."""
    known_counts = [
        count_known_labels(scope_node_ids(table, header, index, type_index, known_labels), known_labels)
        for index in candidate_indices
    ]
    return next(
        index for index, count in zip(candidate_indices, known_counts, strict=True) if 2 * count >= max(known_counts)
    )


def _find_columns_by_name(
    table: Table, header: list[str], content_type: ContentType, known_labels: pa.Array, is_update: bool
) -> NodeColumns:
    names = list(map(_normalize_name, header))
    used_indices = [
        index for index, name in enumerate(header) if name or table.columns[index].get_nonempty_mask().any()
    ]

    def find_columns(*candidate_names: str) -> list[int]:
        return [index for name in candidate_names for index in used_indices if names[index] == name]

    def find_column(*candidate_names: str) -> int | None:
        return next(
            (index for index in find_columns(*candidate_names) if table.columns[index].get_nonempty_mask().any()), None
        )

    name_index = find_column(*_NAME_COLUMNS, *["text"] * (content_type is ContentType.NAMES))
    description_index = find_column(*_DESCRIPTION_COLUMNS, *["text"] * (content_type is ContentType.DESCRIPTIONS))
    type_index = find_column(*_TYPE_COLUMNS)
    id_indices = [index for index in used_indices if _RESERVED_ID_PATTERN.fullmatch(header[index])]
    if not id_indices:
        # An edge may refer to a node by any column: GraphRAG uses `title`, although it also has `id`. In an update,
        # the ids may all be new, so known labels do not show that another column has them.
        id_indices = find_columns(*ID_COLUMN_NAMES)
        if is_update and id_indices:
            id_indices += find_columns("title") * ("humanreadableid" in names)
        else:
            text_indices = (name_index, description_index, type_index)[content_type is not ContentType.NAMES :]
            id_indices += sorted(used_indices, key=lambda index: index in text_indices)[: 1 if is_update else None]
    id_index = _find_id_column(table, header, id_indices, type_index, known_labels)
    other_indices = [index for index in used_indices if index != id_index]
    if len(other_indices) == 1 and other_indices != [type_index] and content_type in SINGLE_COLUMN_CONTENT_TYPES:
        return _assign_single_column(id_index, other_indices[0], content_type)
    role_indices = [None if index == id_index else index for index in (name_index, description_index, type_index)]
    skipped_indices = {*role_indices, *find_named_columns(ROW_ID_NAME_PATTERN, header)}
    literal_indices = tuple(index for index in other_indices if index not in skipped_indices)
    return NodeColumns(id_index, role_indices[0], role_indices[1], role_indices[2], literal_indices)


def _assign_single_column(id_index: int, other_index: int, content_type: ContentType) -> NodeColumns:
    name_index, description_index, type_index = (
        other_index if content_type is other else None for other in SINGLE_COLUMN_CONTENT_TYPES
    )
    return NodeColumns(id_index, name_index, description_index, type_index)


def _find_columns_by_position(table: Table, content_type: ContentType, known_labels: pa.Array) -> NodeColumns:
    used_indices = table.find_nonempty_columns()
    if len(used_indices) != 2 or content_type in (ContentType.LITERALS, ContentType.NODES):
        noun = content_type.removesuffix("s")
        expected_row = _EXPECTED_ROWS.get(
            content_type, f"two cells, an id and its {noun}, or a header with 'id' and {noun!r}"
        )
        table.raise_row_error(
            int(table.columns[used_indices[-1]].get_nonempty_mask().argmax()), f"expected {expected_row}."
        )
    id_index, other_index = used_indices
    if _is_id_map(table.select_columns(used_indices), known_labels):
        id_index, other_index = other_index, id_index
    return _assign_single_column(id_index, other_index, content_type)


def _is_literal_list(table: Table, header: list[str]) -> bool:
    """Returns whether the columns are entity, attribute and value, as opposed to one column per attribute."""
    if len(table.columns) != 3 or not header:
        return len(table.columns) == 3
    has_repeated_ids = len(table.columns[0].get_unique_values()) < len(table)
    has_value_column = has_repeated_ids and find_named_columns(_VALUE_NAME_PATTERN, header[2:])
    return bool(has_value_column or find_named_columns(_ATTRIBUTE_NAME_PATTERN, header[1:2]))


def find_node_columns(
    table: Table, header: list[str], content_type: ContentType, known_labels: pa.Array, is_update: bool
) -> NodeColumns:
    """`table` has the data rows, and `header` is empty if there is none. See `read_node_table` for the others."""
    if content_type is ContentType.LITERALS and _is_literal_list(table, header):
        return NodeColumns(0, is_literal_list=True)
    if header:
        return _find_columns_by_name(table, header, content_type, known_labels, is_update)
    return _find_columns_by_position(table, content_type, known_labels)
