"""What a source states about entities and relations besides its triples: texts, types and literals, by label."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np
import pyarrow as pa

from kg_core.readers.column import Column


class TextAttribute(StrEnum):
    """A kind of text. The value is the stem of its file in a dataset directory."""

    NAMES = "names"
    DESCRIPTIONS = "descriptions"
    RELATION_NAMES = "relation_names"
    TYPE_NAMES = "type_names"
    ATTRIBUTE_NAMES = "attribute_names"


type TextByLabel = dict[str, str]


@dataclass(frozen=True)
class Annotations:
    """Every label that has a name, a description, a type or a literal is an entity, even if the text is empty.

    Attributes:
        texts: An absent key has no texts.
        types: Chunks of the columns entity and type.
        literals: Chunks of the columns entity, attribute and value. A value may still be a long text.
        messages: Sentences on how a file without triples was read.
    """

    texts: Mapping[TextAttribute, TextByLabel] = field(default_factory=dict)
    types: tuple[tuple[Column, Column], ...] = ()
    literals: tuple[tuple[Column, Column, Column], ...] = ()
    messages: tuple[str, ...] = ()

    def get_texts(self, attribute: TextAttribute) -> TextByLabel:
        return self.texts.get(attribute, {})

    def list_entity_labels(self) -> pa.Array:
        """Returns the distinct labels of the annotated entities."""
        text_labels = [*self.get_texts(TextAttribute.NAMES), *self.get_texts(TextAttribute.DESCRIPTIONS)]
        chunks = [chunk[0].get_unique_values() for chunk in (*self.types, *self.literals)]
        return pa.chunked_array([pa.array(text_labels, pa.string()), *chunks]).unique()

    def merge(self, other: "Annotations") -> "Annotations":
        """Returns the union. The nonempty texts of `other` take precedence."""
        texts = dict(self.texts)
        for attribute, new_texts in other.texts.items():
            old_texts = texts.get(attribute)
            if old_texts:
                new_texts = old_texts | {label: text or old_texts.get(label, "") for label, text in new_texts.items()}
            texts[attribute] = new_texts
        return Annotations(
            texts, self.types + other.types, self.literals + other.literals, self.messages + other.messages
        )

    def replace_labels(self, replacements: Mapping[str, str]) -> "Annotations":
        """Replaces the labels of entities and relations."""

        def replace_keys(texts: TextByLabel) -> TextByLabel:
            nonempty_last = sorted(texts.items(), key=lambda item: bool(item[1]))
            return {replacements.get(label, label): text for label, text in nonempty_last}

        return Annotations(
            {attribute: replace_keys(texts) for attribute, texts in self.texts.items()},
            tuple((entities.replace_labels(replacements), types) for entities, types in self.types),
            tuple((entities.replace_labels(replacements), names, values) for entities, names, values in self.literals),
            self.messages,
        )


def collect_first_texts(labels: Column, texts: Column) -> TextByLabel:
    """Returns the first valid, nonempty text of each label, with its whitespace collapsed."""
    row_indices = np.flatnonzero(texts.get_valid_mask() & labels.get_nonempty_mask())
    row_indices = row_indices[np.unique(labels.codes[row_indices], return_index=True)[1]]
    pairs = zip(labels[row_indices].to_list(), texts[row_indices].to_list(), strict=True)
    return {label: " ".join(text.split()) for label, text in pairs}
