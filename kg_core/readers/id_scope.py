"""Decides whether equal ids of different types or id spaces are one entity, for all the files of a dataset at once."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg_core.data.arrays import Mask, pack_pairs
from kg_core.data.graph import Graph
from kg_core.errors import InputError
from kg_core.readers.column import LIST_ITEM_PREFIX, Column, concatenate_columns, find_distinct_pairs
from kg_core.readers.table import ENTITY_COLUMNS, RowProperty, Table

_TYPE_PROPERTIES = (RowProperty.HEAD_TYPE, RowProperty.TAIL_TYPE)
_NAME_PROPERTIES = (RowProperty.HEAD_NAME, RowProperty.TAIL_NAME)
_NUMERIC_ID_PATTERN = r"^\d+(\.0+)?$"


class _Occurrences(NamedTuple):
    """The heads, and then the tails, of tables that have scopes. A missing scope or name is empty."""

    ids: Column
    scopes: Column
    names: Column


def prefix_ids(ids: Column, scopes: Column) -> Column:
    """Returns `scope:id` for each row in which neither is empty, and otherwise the id."""
    keys, row_codes = np.unique(pack_pairs(scopes.codes, ids.codes), return_inverse=True)
    labels = ids.values.take(keys.astype(np.int32))
    prefixes = pc.replace_substring(scopes.values, LIST_ITEM_PREFIX, "").take(keys >> 32)
    has_both = pc.and_(pc.not_equal(labels, ""), pc.not_equal(prefixes, ""))
    return Column.from_strings(pc.if_else(has_both, pc.binary_join_element_wise(prefixes, labels, ":"), labels))[
        row_codes
    ]


def _get_properties(table: Table, keys: tuple[RowProperty, RowProperty]) -> list[Column]:
    return [table.row_properties.get(key, Column.from_constant("", len(table))) for key in keys]


def _has_types(table: Table) -> bool:
    return not table.row_properties.keys().isdisjoint(_TYPE_PROPERTIES)


def _get_scopes(table: Table) -> list[Column]:
    """Returns the scope of each head and of each tail."""
    if table.id_spaces and (table.id_spaces.is_declared or not _has_types(table)):
        return [Column.from_constant(space, len(table)) for space in table.id_spaces[:2]]
    return _get_properties(table, _TYPE_PROPERTIES)


def _collect_occurrences(tables: list[Table]) -> _Occurrences:
    groups = [
        (
            [table.columns[index] for index in ENTITY_COLUMNS],
            _get_scopes(table),
            _get_properties(table, _NAME_PROPERTIES),
        )
        for table in tables
    ]
    return _Occurrences(
        *(concatenate_columns([group[part][side] for side in (0, 1) for group in groups]) for part in range(3))
    )


def _has_several_values(ids: Column, values: Column) -> Mask:
    """Returns whether the id of each row occurs with several nonempty `values`."""
    is_nonempty = values.get_nonempty_mask() & ids.get_nonempty_mask()
    distinct_ids, _ = find_distinct_pairs(ids[is_nonempty], values[is_nonempty])
    return (np.bincount(distinct_ids.codes, minlength=len(ids.values)) > 1)[ids.codes]


def _raise_scope_error(source: str, label: str, scopes: list[str]) -> NoReturn:
    scope_names = " and ".join(repr(scope.replace(LIST_ITEM_PREFIX, " ").strip()) for scope in scopes[:2])
    raise InputError(
        f"{source}: the id {label!r} occurs as {scope_names}. Pass --id_scope type if these are different entities, "
        "or --id_scope global if they are one."
    )


def _infer_is_scoped(tables: list[Table], occurrences: _Occurrences, has_requested_columns: bool) -> bool:
    """Returns whether some id means different entities in different scopes.

    Raises:
        InputError: An id has several scopes, and it could be one entity with several types or roles.
    """
    ids, scopes, names = occurrences
    is_shared = _has_several_values(ids, scopes)
    if not is_shared.any():
        return False
    if any(table.id_spaces and table.id_spaces.is_declared for table in tables):
        return True
    if names[is_shared].get_nonempty_mask().mean() > 0.5:
        # Names that differ in spelling alone would differ within a scope too.
        differs_by_scope = _has_several_values(ids, names) & ~_has_several_values(prefix_ids(ids, scopes), names)
        return bool(differs_by_scope[is_shared].mean() > 0.5)
    head_ids, tail_ids = ids.codes.reshape(2, -1)
    head_scopes, tail_scopes = scopes.codes.reshape(2, -1)
    is_loop = (
        (head_ids == tail_ids) & (head_scopes != tail_scopes) & scopes.get_nonempty_mask().reshape(2, -1).all(axis=0)
    )
    is_numeric = bool(ids[is_shared].match_pattern(_NUMERIC_ID_PATTERN).all())
    has_types = any(map(_has_types, tables))
    if has_types and is_numeric and is_loop.any():
        return True
    if is_loop.any() or (is_numeric and (has_types or not has_requested_columns)):
        is_example = ids.codes == ids.codes[is_loop.argmax() if is_loop.any() else is_shared.argmax()]
        example_scopes = list(filter(None, scopes[is_example].get_unique_values().to_pylist()))
        _raise_scope_error(tables[0].source, ids[is_example][:1].to_list()[0], example_scopes)
    return False


def _check_stored_types(source: str, occurrences: _Occurrences, graph: Graph) -> None:
    """Rejects a numeric id that `graph` has with other types only, since it may be another type's id."""
    ids, scopes = find_distinct_pairs(occurrences.ids, occurrences.scopes)
    type_ids = graph.types.vocabulary.ids
    is_candidate = ids.match_pattern(_NUMERIC_ID_PATTERN) & scopes.compute_mask(
        pc.is_in, pa.array(list(type_ids), pa.string())
    )
    types_by_entity: dict[int, list[int]] = {}
    for entity, type_id in graph.types.rows.tolist() if is_candidate.any() else ():
        types_by_entity.setdefault(entity, []).append(type_id)
    for label, scope in zip(ids[is_candidate].to_list(), scopes[is_candidate].to_list(), strict=True):
        stored_types = types_by_entity.get(graph.entities.ids.get(label, -1))
        if stored_types and type_ids[scope] not in stored_types:
            _raise_scope_error(source, label, [graph.types.vocabulary.labels[stored_types[0]], scope])


def _is_graph_scoped(occurrences: _Occurrences, graph: Graph) -> bool:
    """Returns whether the labels of `graph` have the prefix of one of the scopes."""
    labels = pa.array(graph.entities.labels, pa.string())
    ids, scopes = find_distinct_pairs(occurrences.ids, occurrences.scopes)
    if ids.compute_mask(pc.is_in, labels).any():
        return False
    prefixes = pc.list_element(
        pc.split_pattern(labels.filter(pc.match_substring(labels, ":")), ":", max_splits=1, reverse=True), 0
    )
    is_unprefixed = ~ids.compute_mask(pc.match_substring, ":")
    has_known_prefix = scopes.compute_mask(pc.is_in, prefixes.unique()) & is_unprefixed
    return bool(has_known_prefix.any() or prefix_ids(ids, scopes).compute_mask(pc.is_in, labels).any())


def _prefix_table(table: Table) -> Table:
    if not len(table):
        return table
    if not table.id_spaces and not _has_types(table):
        raise InputError(
            f"{table.source} does not state the types or id spaces of its ids, which another file of the dataset needs "
            "to tell entities apart. Give it the same columns, or pass --id_scope global."
        )
    columns = list(table.columns)
    for index, scopes in zip(ENTITY_COLUMNS, _get_scopes(table), strict=True):
        columns[index] = prefix_ids(columns[index], scopes)
    example = columns[0][:1].to_list()[0]
    return replace(table, columns=columns).add_message(f"ids prefixed with their type or id space, as in {example!r}")


def scope_ids(
    tables: Mapping[str, Table], id_scope: str | None, graph: Graph | None, *, has_requested_columns: bool = False
) -> dict[str, Table]:
    """Prefixes every id with its type or id space, as in `Film:1`, if that is needed to tell entities apart.

    Args:
        tables: The triples of each file of a dataset.
        id_scope: The value of --id_scope, or None to infer it.
        graph: The graph that the tables refer to, if any. Where its labels have prefixes, the tables get them too.
        has_requested_columns: Whether the user chose the columns, whose names alone are then no cause for an error.
    """
    scoped_tables = [table for table in tables.values() if table.id_spaces or _has_types(table)]
    if id_scope == "type" and not scoped_tables and graph is None:
        raise InputError("--id_scope type needs columns with the types of the heads and the tails, such as head_type.")
    if id_scope == "global" or not scoped_tables:
        return dict(tables)
    occurrences = _collect_occurrences(scoped_tables)
    if id_scope == "type" or (graph is not None and _is_graph_scoped(occurrences, graph)):
        is_scoped = True
    elif (
        graph is not None and occurrences.ids.compute_mask(pc.is_in, pa.array(graph.entities.labels, pa.string())).any()
    ):
        _check_stored_types(scoped_tables[0].source, occurrences, graph)
        is_scoped = False
    else:
        is_scoped = _infer_is_scoped(scoped_tables, occurrences, has_requested_columns)
    return {stem: _prefix_table(table) if is_scoped else table for stem, table in tables.items()}
