"""Reads validated triples, queries, candidates and annotations from a file or a Python object."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg_core.data.arrays import Ids, Mask, Triples
from kg_core.data.attributes import TYPE_RELATIONS
from kg_core.data.graph import Graph
from kg_core.data.vocabulary import Vocabulary
from kg_core.errors import InputError
from kg_core.options import FileFormat
from kg_core.progress import log
from kg_core.readers.annotations import Annotations, TextAttribute
from kg_core.readers.column import Column
from kg_core.readers.dispatch import is_path, read_table
from kg_core.readers.files import get_format_suffix
from kg_core.readers.id_scope import scope_ids
from kg_core.readers.identity import map_unpadded_ids, restore_exported_labels
from kg_core.readers.schema.column_names import normalize_column_name
from kg_core.readers.schema.columns import Layout, find_standard_layout, select_triple_columns
from kg_core.readers.schema.node_columns import ID_COLUMN_NAMES
from kg_core.readers.schema.nodes import read_node_table
from kg_core.readers.schema.truth import FALSE_LABELS, TRUE_LABELS, match_truth_labels
from kg_core.readers.table import ENTITY_COLUMNS, ContentType, Table

type FilePath = str | os.PathLike[str]
type Rows = FilePath | Iterable[Any]
"""A file, rows as tuples or mappings, a DataFrame, or a graph of NetworkX, rdflib or PyKEEN."""
type Labels = FilePath | Iterable[str]
type Texts = FilePath | Mapping[str, str]
"""`Labels`, `Texts` and `Attributes` also accept a DataFrame."""
type Attributes = FilePath | Mapping[str, Any] | Iterable[Sequence[object]] | Iterable[Mapping[str, object]]

_TRIPLE_ROLES = ("head", "relation", "tail")
_CANDIDATE_COLUMN_NAMES = (*ID_COLUMN_NAMES, "name", "label", "candidate", "head", "tail")
_OPENKE_COLUMNS = "1,3,2"


class LabeledIds(NamedTuple):
    table: Table
    """The valid rows."""
    triples: Triples
    is_true: Mask | None
    """None if the rows are unlabeled."""
    entities: Vocabulary
    """The graph's entities, followed by any new ones."""


def read_labeled_triples(
    source: Rows,
    file_format: FileFormat,
    graph: Graph | None,
    *,
    validate_schema: bool = False,
    layout: Layout | None = None,
) -> tuple[Table, Layout | None]:
    """Returns the valid rows as head, relation, tail and, if present, the truth label. See `select_triple_columns`.

    `graph` is the one that the rows refer to, if any. Its relations identify their column.
    """
    table = read_table(source, file_format, ContentType.TRIPLES)
    is_openke_file = is_path(source) and Path(source).name.removesuffix(".gz").endswith("2id.txt")
    if is_openke_file and not file_format.columns and len(table.columns) == 3:
        file_format = replace(file_format, columns=_OPENKE_COLUMNS)
    if layout is None and graph is not None:
        layout = find_standard_layout(table, graph.relations)
    if not table.has_triple_columns:
        table, layout = select_triple_columns(table, file_format, validate_schema=validate_schema, layout=layout)
    is_nonempty = table.get_nonempty_mask()[:3]
    table = table.drop_invalid_rows(
        ~is_nonempty.all(axis=0), lambda index: f"the {_TRIPLE_ROLES[is_nonempty[:, index].argmin()]} is missing."
    )
    if len(table.columns) == 4:
        labels = table.columns[3]
        table = table.drop_invalid_rows(
            ~match_truth_labels(labels, TRUE_LABELS + FALSE_LABELS),
            lambda index: (
                "the label must be 1, true or yes for a true triple, and 0, -1, false or no for a false one; "
                f"got {labels[index : index + 1].to_list()[0]!r}."
            ),
        )
    return table, layout


def get_truth_mask(table: Table) -> Mask | None:
    """Returns whether each row of a result of `read_labeled_triples` is true, or None if the rows are unlabeled."""
    return match_truth_labels(table.columns[3], TRUE_LABELS) if len(table.columns) == 4 else None


def match_graph_labels(table: Table, file_format: FileFormat, graph: Graph) -> Table:
    """Converts exported IRIs, ids that are local to a type, and ids without their zeros to the labels of `graph`."""
    if table.is_rdf:
        return restore_exported_labels(table, graph, file_format.base_iri)
    (table,) = scope_ids({"": table}, file_format.id_scope, graph, has_requested_columns=True).values()
    return restore_leading_zeros(table, pa.array(graph.entities.labels, pa.string()))


def restore_leading_zeros(table: Table, known_labels: pa.Array) -> Table:
    labels = pa.chunked_array([table.columns[index].get_unique_values() for index in ENTITY_COLUMNS]).unique()
    if not (padded_ids := map_unpadded_ids(labels, known_labels)):
        return table
    columns = [
        column.replace_labels(padded_ids) if index in ENTITY_COLUMNS else column
        for index, column in enumerate(table.columns)
    ]
    return replace(table, columns=columns).add_message(f"leading zeros restored in {len(padded_ids):,} ids")


def log_skipped_rows(table: Table) -> None:
    for message in table.format_skipped_rows():
        log.warning(message)


def read_labeled_ids(
    source: Rows, file_format: FileFormat, graph: Graph, *, allow_new_entities: bool = False
) -> LabeledIds:
    """Reads triples of the entities and relations in `graph`, given by label, by name or as exported IRIs.

    Args:
        source: The triples, with or without truth labels.
        file_format: The user's format options.
        graph: The model's graph.
        allow_new_entities: Whether a label that matches no entity is a new one, unless no label matches.

    Raises:
        InputError: A cell matches no label or name in `graph`, or is an ambiguous name.
    """
    table = match_graph_labels(read_labeled_triples(source, file_format, graph)[0], file_format, graph)
    entities = graph.entities
    if allow_new_entities:
        labels = table.list_labels(ENTITY_COLUMNS)
        new_labels = sorted(label for label in labels if not entities.find_matches(label))
        if 0 < len(new_labels) < len(labels):
            entities = entities.append_labels(new_labels)

    def resolve_row(head: str, relation: str, tail: str, *truth_label: str) -> tuple[int, ...]:
        ids = entities.resolve_id(head), graph.relations.resolve_id(relation), entities.resolve_id(tail)
        return ids + (0,) * len(truth_label)

    table, ids = table.convert_rows(resolve_row)
    log_skipped_rows(table)
    return LabeledIds(table, ids[:, :3], get_truth_mask(table), entities)


def read_queries(source: Rows, file_format: FileFormat, graph: Graph) -> Table:
    """Returns the columns head, relation and tail. In each row, the cell to predict is empty."""
    table = read_table(source, file_format, ContentType.TRIPLES)
    if not table.has_triple_columns:
        table, _ = select_triple_columns(table, file_format, validate_schema=False, allow_empty_columns=True)
    return match_graph_labels(table.select_columns(range(3)), file_format, graph)


def read_candidates(source: Labels, file_format: FileFormat, vocabulary: Vocabulary) -> Ids:
    """Returns the sorted, distinct ids of the labels or names in a list, or in the first column of a table."""
    table = read_table(source, file_format, ContentType.CANDIDATES)
    if table.has_header:
        table = table.skip_rows(1)
    elif is_path(source) and len(table):
        table = table.select_columns(table.find_nonempty_columns() or [0])
        first_cell = table.get_row(0)[0]
        is_column_name = normalize_column_name(first_cell).removesuffix("s") in _CANDIDATE_COLUMN_NAMES
        if is_column_name and first_cell not in vocabulary.ids and len(table) > 1:
            table = table.skip_rows(1)
        elif get_format_suffix(Path(source)) == ".csv":  # `Paris, Texas` must not be read as `Paris`.
            has_extra_cells = table.get_nonempty_mask()[1:].any(axis=0)
            message = "expected one id or name. Quote it, or name the first column in a header."
            table = table.drop_invalid_rows(has_extra_cells, message)
    table, ids = table.select_columns([0]).drop_error_cells([0]).convert_rows(vocabulary.resolve_id)
    log_skipped_rows(table)
    if not len(table):
        raise InputError(f"{table.source} contains no candidates.")
    return np.unique(ids)


def read_annotations(
    source: Any, file_format: FileFormat, content_type: ContentType, known_labels: pa.Array, *, is_update: bool
) -> Annotations:
    """Reads a source of names, descriptions, types or literals. The arguments are those of `read_node_table`."""
    if hasattr(source, "__len__") and not is_path(source) and not len(source):
        return Annotations()
    table = read_table(source, file_format, content_type)
    if table.node_table is not None:
        table = replace(table.node_table, skips_invalid=table.skips_invalid)
    elif table.is_rdf or table.annotations.list_entity_labels():
        return _select_named_resources(table, content_type)
    return read_node_table(table, content_type, known_labels, is_update=is_update)


def _select_named_resources(table: Table, content_type: ContentType) -> Annotations:
    """Returns one kind of annotation of an ontology, without those of blank nodes, which only its triples identify."""
    annotations = table.annotations
    if content_type is ContentType.TYPES and table.is_rdf:
        rows = table.filter_rows(table.columns[1].compute_mask(pc.is_in, pa.array(TYPE_RELATIONS)))
        annotations = replace(annotations, types=((rows.columns[0], rows.columns[2]),))

    def drop_blank_nodes[T: tuple[Column, ...]](chunk: T) -> T:
        is_named = ~chunk[0].compute_mask(pc.starts_with, "_:")
        return cast(T, tuple(column[is_named] for column in chunk))

    if content_type is ContentType.TYPES:
        return Annotations(types=tuple(map(drop_blank_nodes, annotations.types)))
    if content_type is ContentType.LITERALS:
        return Annotations(literals=tuple(map(drop_blank_nodes, annotations.literals)))
    attributes = (
        [TextAttribute.DESCRIPTIONS]
        if content_type is ContentType.DESCRIPTIONS
        else [TextAttribute.NAMES, TextAttribute.RELATION_NAMES]
    )
    return Annotations(
        {
            attribute: {
                label: text for label, text in annotations.get_texts(attribute).items() if not label.startswith("_:")
            }
            for attribute in attributes
        }
    )
