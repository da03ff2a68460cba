"""Reads a graph from a directory, a file, a benchmark name or a Python object."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from kg_core.data.attributes import EntityTypes, Literals
from kg_core.data.graph import FALSE_SPLITS, SPLITS, Graph
from kg_core.data.splits import split_graph
from kg_core.data.vocabulary import Vocabulary, derive_name
from kg_core.errors import InputError
from kg_core.options import DEFAULT_BASE_IRI, DEFAULT_HOLDOUT, FileFormat
from kg_core.readers.annotations import TextAttribute, TextByLabel
from kg_core.readers.attributes import encode_attributes
from kg_core.readers.datasets import fetch_benchmark, find_benchmark
from kg_core.readers.directory import RawDataset, read_raw_dataset
from kg_core.readers.records import Attributes, Rows, Texts
from kg_core.readers.splits import LabelEncoder, encode_splits


def _build_vocabulary(kind: str, labels: pa.Array, names: TextByLabel, descriptions: TextByLabel) -> Vocabulary:
    sorted_labels = labels.sort().to_pylist()  # Ids must depend neither on the row order nor on a label's split.
    return Vocabulary(
        kind,
        sorted_labels,
        [names.get(label) or derive_name(label) for label in sorted_labels],
        [descriptions.get(label, "") for label in sorted_labels],
    )


def _build_vocabularies(dataset: RawDataset) -> tuple[Vocabulary, Vocabulary]:
    """Returns the entities and the relations. An annotated label without a triple is an entity, never a relation."""
    names = dataset.annotations.get_texts(TextAttribute.NAMES)
    descriptions = dataset.annotations.get_texts(TextAttribute.DESCRIPTIONS)
    relation_names = dataset.annotations.get_texts(TextAttribute.RELATION_NAMES)
    entity_labels = dataset.entity_labels
    if len(annotated_labels := dataset.annotations.list_entity_labels()):
        entity_labels = pa.chunked_array([entity_labels, annotated_labels]).unique()
    return (
        _build_vocabulary("entity", entity_labels, names, descriptions),
        _build_vocabulary("relation", dataset.relation_labels, relation_names, {}),
    )


def _build_encoder(vocabulary: Vocabulary) -> LabelEncoder:
    return LabelEncoder(pa.array(vocabulary.labels, pa.string()), np.arange(len(vocabulary), dtype=np.int32))


def _set_targets(graph: Graph, target: str | Sequence[str] | None) -> Graph:
    """Raises InputError if a relation is unknown, or if a given validation split has none of them."""
    if not target:
        return graph
    relations = graph.relations
    if isinstance(target, str):
        is_one_relation = target in relations.ids or target in relations.names
        target = [target] if is_one_relation else [label.strip() for label in target.split(",")]
    graph = replace(graph, targets=tuple(sorted(set(map(relations.resolve_id, target)))))
    if len(graph.valid) and not len(graph.select_targets(graph.valid)):
        raise InputError(f"The validation split has no triple of --target {', '.join(target)}.")
    return graph


def read_graph(
    data: Rows,
    *,
    valid: Rows | None = None,
    test: Rows | None = None,
    names: Texts | None = None,
    descriptions: Texts | None = None,
    relation_names: Texts | None = None,
    types: Attributes | None = None,
    literals: Attributes | None = None,
    holdout: float = DEFAULT_HOLDOUT,
    split: str = "random",
    target: str | Sequence[str] | None = None,
    columns: str | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
    undirected: bool | None = None,
    id_scope: str | None = None,
    skip_invalid: bool = False,
    base_iri: str = DEFAULT_BASE_IRI,
) -> Graph:
    """Reads a knowledge graph and splits its triples.

    Args:
        data: A dataset directory, a file, a benchmark name, a DataFrame, (head, relation, tail) tuples, a graph of
            NetworkX or rdflib, a PyKEEN `TriplesFactory` or `Dataset`, or a mapping such as `{"train": rows}`.
        valid: Validation triples, in any form of one file. This and the next six replace the directory's files.
        test: Test triples.
        names: Entity names, as a file, a DataFrame or a mapping from labels.
        descriptions: Entity descriptions, in the same forms.
        relation_names: Relation names, in the same forms.
        types: Rows of entity and type, a node table, or a mapping from labels to one type or several.
        literals: Rows of entity, attribute and value, a node table, or a mapping from labels to mappings.
        holdout: The fraction of the triples to hold out for validation and testing if `data` has no validation split.
        split: What to hold out: "random" triples, every triple of some entities ("entity"), or the latest ("time").
        target: The relations to validate and test on, as a list or separated by commas. By default, all.
        columns: The head, relation and tail columns, by name or 1-based number, as in "1,3,2". A fourth column has
            truth labels, and two columns are an edge list. Detected by default.
        header: Whether the first row of triples contains column names. Detected by default.
        delimiter: The cell separator: one ASCII character, "tab" or "space". Detected by default.
        encoding: The encoding of text files.
        sheet: The title of the sheet of triples, in a workbook that has several.
        undirected: Whether every edge holds in both directions. By default, as the data states.
        id_scope: "type" if each type has its own ids, or "global". Detected by default.
        skip_invalid: Whether to skip invalid rows. `notes` has their number and the first few.
        base_iri: In RDF, IRIs with this prefix are decoded to the labels that `write_predictions` made them from.

    Raises:
        InputError: The input is unreadable, malformed or ambiguous, or exceeds a size limit.
    """
    file_format = FileFormat(columns, header, delimiter, encoding, sheet, undirected, id_scope, skip_invalid, base_iri)
    attribution: tuple[str, ...] = ()
    if benchmark := find_benchmark(data):
        data = fetch_benchmark(benchmark)
        attribution = (benchmark.format_attribution(),)
    overrides = {
        "valid": valid,
        "test": test,
        "names": names,
        "descriptions": descriptions,
        "relation_names": relation_names,
        "types": types,
        "literals": literals,
    }
    dataset = read_raw_dataset(data, overrides, file_format)
    entities, relations = _build_vocabularies(dataset)
    entity_encoder = _build_encoder(entities)
    splits = encode_splits(dataset.tables, entity_encoder, _build_encoder(relations), undirected)
    true_triples = [splits.triples[name] for name in SPLITS]
    attributes = encode_attributes(
        dataset.annotations, (entities, relations), entity_encoder, true_triples, EntityTypes(), Literals()
    )
    del dataset  # Lowers the peak memory, since `split_graph` copies the training triples.
    triples_by_split: dict[str, Any] = splits.triples
    graph = Graph(
        attributes.entities,
        relations,
        notes=attribution + splits.messages + attributes.messages,
        repeats=splits.duplicate_count,
        undirected=splits.undirected,
        types=attributes.types,
        literals=attributes.literals,
        timestamps=splits.timestamps,
        **triples_by_split,
    )
    graph = split_graph(_set_targets(graph, target), holdout, split)
    triples_by_split = {name: graph.undirected.add_reverses(getattr(graph, name)) for name in SPLITS + FALSE_SPLITS}
    return replace(graph, **triples_by_split)
