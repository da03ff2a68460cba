"""Reads a dataset directory or a single source into tables of labels, the common input of graphs and deltas."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kg_core.data.graph import Graph
from kg_core.errors import InputError
from kg_core.options import FileFormat
from kg_core.readers.annotations import Annotations, TextAttribute, collect_first_texts
from kg_core.readers.column import find_distinct_pairs
from kg_core.readers.dispatch import is_path
from kg_core.readers.formats.objects import is_instance_of
from kg_core.readers.id_scope import scope_ids
from kg_core.readers.identity import restore_exported_labels, scope_blank_nodes
from kg_core.readers.layouts import (
    CANONICAL_STEMS,
    SPLITS_BY_STEM,
    DatasetFiles,
    decode_ids,
    find_dataset_files,
    read_id_map,
)
from kg_core.readers.normalization import build_canonical_labels
from kg_core.readers.records import get_truth_mask, read_annotations, read_labeled_triples, restore_leading_zeros
from kg_core.readers.schema.nodes import read_node_table, split_types
from kg_core.readers.table import ENTITY_COLUMNS, RELATION_COLUMNS, ContentType, RowProperty, Table

# In ascending priority.
_ENTITY_CONTENT_TYPES = (
    ContentType.NODES,
    ContentType.LITERALS,
    ContentType.TYPES,
    ContentType.DESCRIPTIONS,
    ContentType.NAMES,
)
_NAME_COLUMNS = {
    RowProperty.TAIL_NAME: (2, TextAttribute.NAMES),
    RowProperty.HEAD_NAME: (0, TextAttribute.NAMES),
    RowProperty.RELATION_NAME: (1, TextAttribute.RELATION_NAMES),
}


class TripleTables(NamedTuple):
    """The (head, relation, tail) rows of one source, by truth label. Unlabeled rows are true."""

    true_rows: Table
    false_rows: Table


type TablesByStem = dict[str, TripleTables]


class RawDataset(NamedTuple):
    """The content of a dataset before labels are converted to ids.

    Attributes:
        tables: The rows of each file of triples, by key of `SPLITS_BY_STEM`. A single source has the key "train".
        entity_labels: The distinct heads and tails in `tables`.
        relation_labels: The distinct relations in `tables`.
        annotations: Of all the sources. They may include labels that no triple has.
    """

    tables: TablesByStem
    entity_labels: pa.Array
    relation_labels: pa.Array
    annotations: Annotations


def _collect_labels(tables: Iterable[Table], column_indices: tuple[int, ...]) -> pa.Array:
    """Returns the distinct values in the columns at `column_indices` of all tables."""
    columns = [table.columns[index] for table in tables for index in column_indices]
    return pa.chunked_array([column.get_unique_values() for column in columns], pa.string()).unique()


def _find_sources(data: Any) -> tuple[dict[str, Any], DatasetFiles]:
    """Returns the source of each canonical stem that `data` has."""
    if is_path(data) and Path(data).is_dir():
        files = find_dataset_files(Path(data))
        return dict(files.paths), files
    if is_instance_of(data, "pykeen", "Dataset"):
        data = {"train": data.training, "valid": data.validation, "test": data.testing}
    if isinstance(data, Mapping) and "train" in data and not is_instance_of(data, "networkx", "Graph"):
        if unknown_keys := data.keys() - CANONICAL_STEMS.keys():
            raise InputError(
                f"The keys of a dataset must be among {', '.join(CANONICAL_STEMS)}; got {unknown_keys.pop()!r}."
            )
        return {CANONICAL_STEMS[stem]: source for stem, source in data.items()}, DatasetFiles({})
    return {"train": data}, DatasetFiles({})


def _is_provided(source: Any) -> bool:
    return source is not None and not (isinstance(source, str) and not source)


def _read_tables(sources: Mapping[str, Any], file_format: FileFormat, graph: Graph | None) -> dict[str, Table]:
    tables: dict[str, Table] = {}
    train_layout = None
    for stem in filter(sources.__contains__, SPLITS_BY_STEM):
        table, layout = read_labeled_triples(
            sources[stem], file_format, graph, validate_schema=stem == "train", layout=train_layout
        )
        train_layout = train_layout or layout
        if table.is_rdf:
            used_labels = set(_collect_labels(tables.values(), ENTITY_COLUMNS).to_pylist())
            if graph is not None:
                table = scope_blank_nodes(table, used_labels.union(graph.entities.labels), graph)
            elif used_labels:
                table = scope_blank_nodes(table, used_labels, None)
            table = restore_exported_labels(table, graph, file_format.base_iri)
        tables[stem] = table
    return tables


def _resolve_ids(
    tables: dict[str, Table], files: DatasetFiles, file_format: FileFormat, graph: Graph | None
) -> dict[str, Table]:
    """Converts the ids of each table to labels that mean the same in all the tables and in `graph`."""
    for map_path, column_indices in ((files.entity_map, ENTITY_COLUMNS), (files.relation_map, RELATION_COLUMNS)):
        if map_path is not None:
            labels_by_id = read_id_map(map_path, files.id_column_index, file_format)
            tables = {stem: decode_ids(table, column_indices, labels_by_id, map_path) for stem, table in tables.items()}
    tables = scope_ids(tables, file_format.id_scope, graph, has_requested_columns=bool(file_format.columns))
    if graph is not None:
        known_labels = pa.array(graph.entities.labels, pa.string())
        return {stem: restore_leading_zeros(table, known_labels) for stem, table in tables.items()}
    if len(tables) > 1:
        known_labels = _collect_labels([tables["train"]], ENTITY_COLUMNS)
        tables |= {
            stem: restore_leading_zeros(table, known_labels) for stem, table in tables.items() if stem != "train"
        }
    return tables


def _collect_embedded_annotations(table: Table, known_labels: pa.Array) -> Annotations:
    """Returns the annotations of a file of triples: in the columns of its edges, in its nodes, and in its format."""
    annotations = Annotations()
    for row_property, (index, attribute) in _NAME_COLUMNS.items():
        if row_property in table.row_properties:
            annotations = annotations.merge(
                Annotations({attribute: collect_first_texts(table.columns[index], table.row_properties[row_property])})
            )
    for row_property, index in zip((RowProperty.HEAD_TYPE, RowProperty.TAIL_TYPE), ENTITY_COLUMNS, strict=True):
        if row_property in table.row_properties:
            types = split_types(*find_distinct_pairs(table.columns[index], table.row_properties[row_property]))
            annotations = annotations.merge(Annotations(types=(types,)))
    if table.node_table is not None and table.node_table.columns:
        node_table = replace(table.node_table, skips_invalid=table.skips_invalid)
        annotations = annotations.merge(read_node_table(node_table, ContentType.NODES, known_labels))
    return annotations.merge(table.annotations)


def _read_all_annotations(
    tables: Mapping[str, Table],
    sources: Mapping[str, Any],
    file_format: FileFormat,
    labels: tuple[pa.Array, pa.Array],
    is_update: bool,
) -> Annotations:
    """`labels` are the known entities and the known relations."""
    entity_labels, relation_labels = labels
    annotations = Annotations()
    for table in tables.values():
        annotations = annotations.merge(_collect_embedded_annotations(table, entity_labels))
    for content_type in filter(sources.__contains__, _ENTITY_CONTENT_TYPES):
        new_annotations = read_annotations(
            sources[content_type], file_format, content_type, entity_labels, is_update=is_update
        )
        annotations = annotations.merge(new_annotations)
    known_labels = {
        TextAttribute.RELATION_NAMES: [relation_labels],
        TextAttribute.TYPE_NAMES: [types.values for _, types in annotations.types],
        TextAttribute.ATTRIBUTE_NAMES: [attributes.values for _, attributes, _ in annotations.literals],
    }
    for attribute in filter(sources.__contains__, known_labels):
        is_optional = is_update or attribute is not TextAttribute.RELATION_NAMES
        known = pa.chunked_array(known_labels[attribute], pa.string()).combine_chunks()
        names = read_annotations(sources[attribute], file_format, ContentType.NAMES, known, is_update=is_optional)
        texts = names.get_texts(TextAttribute.RELATION_NAMES) or names.get_texts(TextAttribute.NAMES)
        annotations = annotations.merge(Annotations({attribute: texts}, messages=names.messages))
    return annotations


def _partition_rows(table: Table) -> TripleTables:
    is_true = get_truth_mask(table)
    if is_true is None:
        is_true = np.ones(len(table), bool)
    table = table.select_columns(range(3))
    return TripleTables(table.filter_rows(is_true), table.filter_rows(~is_true))


def _build_dataset(tables: Mapping[str, Table], annotations: Annotations) -> RawDataset:
    return RawDataset(
        {stem: _partition_rows(table) for stem, table in tables.items()},
        _collect_labels(tables.values(), ENTITY_COLUMNS),
        _collect_labels(tables.values(), RELATION_COLUMNS),
        annotations,
    )


def _find_unicode_variants(dataset: RawDataset, graph_labels: pa.Array) -> dict[str, str]:
    """Returns the canonical label of each variant in `dataset`. `graph_labels` are never replaced."""
    named_relations = pa.array(list(dataset.annotations.get_texts(TextAttribute.RELATION_NAMES)), pa.string())
    replacements = build_canonical_labels(
        graph_labels,
        pa.concat_arrays([dataset.entity_labels, dataset.relation_labels]),
        pa.concat_arrays([dataset.annotations.list_entity_labels(), named_relations]),
    )
    for label in graph_labels.to_pylist() if replacements else ():
        replacements.pop(label, None)
    return replacements


def read_raw_dataset(
    data: Any, overrides: Mapping[str, Any], file_format: FileFormat, graph: Graph | None = None
) -> RawDataset:
    """Reads triples and their annotations.

    Args:
        data: A dataset directory, a mapping from its file stems to sources, or one source of triples. May be None if
            `graph` is given.
        overrides: Sources that replace those of `data`, by stem, such as `names`. A value of None is ignored.
        file_format: The user's format options.
        graph: The graph that the data will be added to, if any.
    """
    sources, files = _find_sources(data)
    sources |= {stem: source for stem, source in overrides.items() if _is_provided(source)}
    sources = {stem: source for stem, source in sources.items() if source is not None}
    tables = _resolve_ids(_read_tables(sources, file_format, graph), files, file_format, graph)
    if graph is None:
        train = tables["train"]
        is_true = get_truth_mask(train)
        if not len(train) or (is_true is not None and not is_true.any()):
            raise InputError(" ".join([f"{train.source} contains no true triples.", *train.format_skipped_rows()]))
    old_labels = [[], []] if graph is None else [graph.entities.labels, graph.relations.labels]
    old_entities, old_relations = (pa.array(labels, pa.string()) for labels in old_labels)
    dataset = _build_dataset(tables, Annotations())
    known_labels = (
        pa.concat_arrays([old_entities, dataset.entity_labels]),
        pa.concat_arrays([old_relations, dataset.relation_labels]),
    )
    annotations = _read_all_annotations(tables, sources, file_format, known_labels, is_update=graph is not None)
    dataset = dataset._replace(annotations=annotations)
    if replacements := _find_unicode_variants(dataset, pa.concat_arrays([old_entities, old_relations])):
        message = f"{len(replacements):,} labels merged with one that differs only in Unicode form or no-break spaces"
        tables = {stem: table.replace_labels(replacements).add_message(message) for stem, table in tables.items()}
        return _build_dataset(tables, annotations.replace_labels(replacements))
    return dataset
