"""Reads triples, texts, types and literals that extend an existing graph."""

from collections.abc import Mapping
from typing import Any

from kg_core.data.delta import GraphDelta
from kg_core.data.graph import SPLITS, Graph
from kg_core.data.vocabulary import Vocabulary
from kg_core.errors import InputError
from kg_core.options import FileFormat
from kg_core.readers.annotations import TextAttribute, TextByLabel
from kg_core.readers.attributes import encode_attributes
from kg_core.readers.directory import TablesByStem, read_raw_dataset
from kg_core.readers.identity import match_names
from kg_core.readers.records import Rows
from kg_core.readers.splits import LabelEncoder, encode_splits
from kg_core.readers.table import ENTITY_COLUMNS, RELATION_COLUMNS


def _list_labels_by_source(tables: TablesByStem, column_indices: tuple[int, ...]) -> dict[str, list[str]]:
    return {
        true_rows.source: true_rows.list_labels(column_indices) + false_rows.list_labels(column_indices)
        for true_rows, false_rows in tables.values()
    }


def _extend_vocabulary(
    vocabulary: Vocabulary, labels_by_source: dict[str, list[str]], names: TextByLabel, descriptions: TextByLabel
) -> tuple[Vocabulary, dict[str, int]]:
    """Appends the new labels in sorted order, and overwrites texts with the nonempty `names` and `descriptions`.

    Returns:
        The extended vocabulary, and the id of each label and of each name that `match_names` resolves.
    """
    ids = dict(vocabulary.ids)
    names = {label: name for label, name in names.items() if name}
    for source, labels in labels_by_source.items():
        ids |= match_names(vocabulary, labels, names, source)
    new_labels = sorted(set(names).union(*labels_by_source.values()) - ids.keys())
    ids |= {label: index for index, label in enumerate(new_labels, len(vocabulary))}
    vocabulary = vocabulary.append_labels(new_labels)
    all_names, all_descriptions = list(vocabulary.names), list(vocabulary.descriptions)
    for all_texts, new_texts in ((all_names, names), (all_descriptions, descriptions)):
        for label, text in new_texts.items():
            if text:
                all_texts[ids[label]] = text
    return Vocabulary(vocabulary.kind, vocabulary.labels, all_names, all_descriptions), ids


def read_delta(graph: Graph, data: Rows | None, overrides: Mapping[str, Any], file_format: FileFormat) -> GraphDelta:
    """Reads additions to `graph`, for `apply_delta`. Existing entities and relations keep their ids.

    Args:
        graph: The graph to extend. A cell may refer to one of its entities or relations by label or by name.
        data: Training triples, or a dataset directory, whose `valid` and `test` files extend those splits.
        overrides: Sources of `names` and `descriptions`, which replace existing ones, and of `types` and `literals`,
            which are added to them. A value of None is ignored.
        file_format: The user's format options.
    """
    if data is None and all(source is None for source in overrides.values()):
        raise InputError("There is nothing to add. Pass new triples, --names, --descriptions, --types or --literals.")
    dataset = read_raw_dataset(data, overrides, file_format, graph)
    annotations = dataset.annotations
    entities, entity_ids = _extend_vocabulary(
        graph.entities,
        _list_labels_by_source(dataset.tables, ENTITY_COLUMNS)
        | {"The annotations": annotations.list_entity_labels().to_pylist()},
        annotations.get_texts(TextAttribute.NAMES),
        annotations.get_texts(TextAttribute.DESCRIPTIONS),
    )
    used_relations = set(dataset.relation_labels.to_pylist())
    relation_names = annotations.get_texts(TextAttribute.RELATION_NAMES)
    relations, relation_ids = _extend_vocabulary(
        graph.relations,
        _list_labels_by_source(dataset.tables, RELATION_COLUMNS),
        {label: name for label, name in relation_names.items() if label in used_relations},
        {},
    )
    entity_encoder = LabelEncoder.from_mapping(entity_ids)
    splits = encode_splits(
        dataset.tables, entity_encoder, LabelEncoder.from_mapping(relation_ids), file_format.undirected, graph
    )
    true_triples = [splits.triples[split] for split in SPLITS]
    attributes = encode_attributes(
        annotations, (entities, relations), entity_encoder, true_triples, graph.types, graph.literals
    )
    return GraphDelta(
        entities=attributes.entities,
        relations=relations,
        triples_by_split=splits.triples,
        notes=splits.messages + attributes.messages,
        repeats=splits.duplicate_count,
        undirected=splits.undirected,
        types=attributes.types,
        literals=attributes.literals,
        timestamps=splits.timestamps,
    )
