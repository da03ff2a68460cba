"""Converts the types and literals of a dataset to ids, and moves its long literals to the descriptions."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg_core.data.arrays import Ids, Mask, Triples
from kg_core.data.attributes import EntityTypes, Literals, deduplicate_rows, find_type_relations
from kg_core.data.vocabulary import Vocabulary
from kg_core.readers.annotations import Annotations, TextAttribute
from kg_core.readers.column import Column, concatenate_columns
from kg_core.readers.splits import LabelEncoder

MAX_LITERAL_LENGTH = 80
"""In characters. A longer value that is prose joins the description."""
MAX_MEAN_LITERAL_LENGTH = 40
"""If an attribute's values are longer on average, all that are prose join the description."""
MAX_CODE_LENGTH = 256
"""A longer value that is not prose, such as a sequence or a geometry, is left out."""

_PROSE_PATTERN = r"\pL\S* +\S*\pL|[\p{Han}\p{Hiragana}\p{Thai}]{4}"


class EncodedAttributes(NamedTuple):
    entities: Vocabulary
    """With the long literals appended to the descriptions."""
    types: EntityTypes
    literals: Literals
    messages: tuple[str, ...]


def _append_labels(old_labels: Iterable[str], column: Column) -> tuple[list[str], Ids]:
    """Returns `old_labels` followed by the new values of `column` in sorted order, and each row's index among them."""
    labels = pa.array(old_labels, pa.string())
    values = column.get_unique_values()
    labels = pa.concat_arrays([labels, values.filter(pc.invert(pc.is_in(values, labels))).sort()])
    return labels.to_pylist(), column.get_indices(labels).astype(np.int32)


def _extend_vocabulary(vocabulary: Vocabulary, column: Column, names: Mapping[str, str]) -> tuple[Vocabulary, Ids]:
    labels, ids = _append_labels(vocabulary.labels, column)
    extended = vocabulary.append_labels(labels[len(vocabulary) :])
    all_names = [names.get(label) or name for label, name in zip(labels, extended.names, strict=True)]
    return replace(extended, names=all_names), ids


def _encode_types(
    annotations: Annotations, old_types: EntityTypes, entities: Vocabulary, encoder: LabelEncoder, type_triples: Triples
) -> EntityTypes:
    if not annotations.types and not len(type_triples) and not len(old_types.rows):
        return old_types
    class_ids, class_indices = np.unique(type_triples[:, 2], return_inverse=True)
    class_names = {entities.labels[index]: entities.names[index] for index in class_ids.tolist()}
    labels = concatenate_columns(
        [Column.from_strings(list(class_names))[class_indices], *(types for _, types in annotations.types)]
    )
    vocabulary, type_ids = _extend_vocabulary(
        old_types.vocabulary, labels, class_names | annotations.get_texts(TextAttribute.TYPE_NAMES)
    )
    entity_ids = np.concatenate(
        [type_triples[:, 0], *encoder.encode_columns([column for column, _ in annotations.types])]
    )
    return EntityTypes(
        vocabulary, deduplicate_rows(np.concatenate([old_types.rows, np.column_stack([entity_ids, type_ids])]))
    )


def _classify_values(attributes: Column, values: Column) -> tuple[Mask, Mask]:
    """Returns whether each value joins the description, and whether it is left out."""
    lengths = pc.utf8_length(values.values).to_numpy()[values.codes]
    mean_lengths = np.bincount(attributes.codes, lengths) / np.maximum(np.bincount(attributes.codes), 1)
    is_long = (lengths > MAX_LITERAL_LENGTH) | (mean_lengths[attributes.codes] > MAX_MEAN_LITERAL_LENGTH)
    is_text = is_long & values.match_pattern(_PROSE_PATTERN)
    return is_text, ~is_text & (lengths > MAX_CODE_LENGTH)


def _append_descriptions(entities: Vocabulary, entity_ids: Ids, texts: list[str]) -> Vocabulary:
    """Appends the `texts` that each description does not contain yet, in sorted order."""
    texts_by_entity = defaultdict(set)
    for entity, text in zip(entity_ids.tolist(), texts, strict=True):
        texts_by_entity[entity].add(" ".join(text.split()))
    descriptions = list(entities.descriptions)
    for entity, new_texts in texts_by_entity.items():
        descriptions[entity] = " ".join(
            [descriptions[entity], *sorted(text for text in new_texts if text not in descriptions[entity])]
        ).strip()
    return replace(entities, descriptions=descriptions)


def _format_counts(attributes: Column, action: str) -> tuple[str, ...]:
    if not len(attributes):
        return ()
    labels = attributes.get_unique_values().sort().to_pylist()
    suffix = f" and {len(labels) - 5:,} more" if len(labels) > 5 else ""
    return (f"{len(attributes):,} values of {', '.join(labels[:5])}{suffix} {action}.",)


def encode_attributes(
    annotations: Annotations,
    vocabularies: tuple[Vocabulary, Vocabulary],
    encoder: LabelEncoder,
    triple_groups: Iterable[Triples],
    old_types: EntityTypes,
    old_literals: Literals,
) -> EncodedAttributes:
    """Adds the types and literals of a dataset to `old_types` and `old_literals`, whose ids stay the same.

    Args:
        annotations: Of the dataset.
        vocabularies: The entities and the relations, with those of the dataset.
        encoder: Has every entity of `annotations`.
        triple_groups: The true triples of the dataset. Those of `rdf:type` also state types.
        old_types: Of the graph that the dataset is added to.
        old_literals: Likewise.
    """
    entities, relations = vocabularies
    type_relations = find_type_relations(relations)
    type_triples = [
        triples[np.isin(triples[:, 1], type_relations)] if type_relations else triples[:0] for triples in triple_groups
    ]
    types = _encode_types(annotations, old_types, entities, encoder, np.concatenate(type_triples))
    if not annotations.literals:
        return EncodedAttributes(entities, types, old_literals, annotations.messages)

    entity_ids = np.concatenate(encoder.encode_columns([chunk[0] for chunk in annotations.literals]))
    attributes, values = (concatenate_columns([chunk[index] for chunk in annotations.literals]) for index in (1, 2))
    is_text, is_omitted = _classify_values(attributes, values)
    if is_text.any():
        entities = _append_descriptions(entities, entity_ids[is_text], values[is_text].to_list())
    is_kept = ~is_text & ~is_omitted
    vocabulary, attribute_ids = _extend_vocabulary(
        old_literals.attributes, attributes[is_kept], annotations.get_texts(TextAttribute.ATTRIBUTE_NAMES)
    )
    all_values, value_ids = _append_labels(old_literals.values, values[is_kept])
    rows = np.column_stack([entity_ids[is_kept], attribute_ids, value_ids])
    messages = (
        *annotations.messages,
        *_format_counts(attributes[is_text], "are long texts, and joined the descriptions"),
        *_format_counts(attributes[is_omitted], f"are longer than {MAX_CODE_LENGTH} characters, and left out"),
    )
    literals = Literals(vocabulary, all_values, deduplicate_rows(np.concatenate([old_literals.rows, rows])))
    return EncodedAttributes(entities, types, literals, messages)
