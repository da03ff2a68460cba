"""The mapping between labels and ids, and lookup by name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import unquote

from rapidfuzz import fuzz, process

from kg_core.errors import InputError
from kg_core.escaping import escape_control_characters

_IRI = re.compile(r"<?[a-z][a-z0-9+.-]*://[^\s>]*[/#]([^\s/#>]+)/?>?", re.IGNORECASE)
# Numbers, hashes and UUIDs; blank nodes; Freebase ids; a prefix and a number, as in Q42, GO:0008150 or Gene::2625.
_OPAQUE_ID = re.compile(r"[\W\d_]*|[0-9a-f-]{16,}|_:\S+|/[mg]/\w+|[a-z]{1,3}\d+|\S*[:_]\d{4,}|.*::\S+", re.IGNORECASE)
_MAX_LISTED_ENTRIES = 20
_MAX_LISTED_DESCRIPTION_LENGTH = 70
_NEAREST_LABELS_PREFIX = " The nearest are:"
_SUGGESTION_COUNT = 5


def shorten_error(message: str) -> str:
    """Returns an error message without the labels that `Vocabulary.resolve_id` lists in it."""
    return message.partition("\n")[0].removesuffix(_NEAREST_LABELS_PREFIX)


def normalize_name(text: str) -> str:
    """Returns the form in which names are compared, which ignores case, underscores and repeated whitespace."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("_", " ").split())


def derive_name(label: str) -> str:
    """Returns the readable form of a label or of an IRI's local name, or an empty string for an opaque id."""
    if iri_match := _IRI.fullmatch(label):
        label = unquote(iri_match[1])
    return "" if _OPAQUE_ID.fullmatch(label) else label.replace("_", " ").strip()


@dataclass(frozen=True, repr=False)
class Vocabulary:
    """The entities or the relations of a graph. An id is an index into the sequences. Missing text is empty."""

    kind: str
    """`entity` or `relation`, for messages."""
    labels: Sequence[str]
    names: Sequence[str]
    descriptions: Sequence[str]

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"Vocabulary({len(self):,} {self.kind} labels)"

    @cached_property
    def ids(self) -> dict[str, int]:
        """The id of each label."""
        return {label: index for index, label in enumerate(self.labels)}

    @cached_property
    def _ids_by_normalized_text(self) -> dict[str, list[int]]:
        ids_by_text = defaultdict(list)
        for index, texts in enumerate(zip(self.labels, self.names, strict=True)):
            for text in {normalize_name(text) for text in texts} - {""}:
                ids_by_text[text].append(index)
        return dict(ids_by_text)

    def get_display_name(self, index: int) -> str:
        return self.names[index] or self.labels[index]

    def find_matches(self, text: str) -> list[int]:
        """Returns the id of the label `text`, or else of each entry whose name or label matches it.

        An exact match of a name takes precedence over matches after `normalize_name`.
        """
        if text in self.ids:
            return [self.ids[text]]
        matches = self._ids_by_normalized_text.get(normalize_name(text), [])
        return [index for index in matches if self.names[index] == text] or matches

    def resolve_id(self, text: str) -> int:
        """Returns the only result of `find_matches`.

        Raises:
            InputError: Several entries match, or none does. The message lists them, or the most similar ones.
        """
        matches = self.find_matches(text)
        if len(matches) == 1:
            return matches[0]
        if matches:
            listing = self._format_entries(matches)
            raise InputError(f"The {self.kind} name {text!r} is shared. Use one of these ids:{listing}")
        listing = self._format_entries(self._find_similar_ids(text))
        raise InputError(f"There is no {self.kind} {text!r}.{_NEAREST_LABELS_PREFIX}{listing}")

    def append_labels(self, labels: Sequence[str]) -> "Vocabulary":
        """Returns a copy with the new `labels`, whose names are derived from them."""
        names = [*self.names, *map(derive_name, labels)]
        return Vocabulary(self.kind, [*self.labels, *labels], names, [*self.descriptions, *[""] * len(labels)])

    def _find_similar_ids(self, text: str) -> list[int]:
        known_texts = list(self._ids_by_normalized_text)
        matches = process.extract(normalize_name(text), known_texts, scorer=fuzz.ratio, limit=_SUGGESTION_COUNT)
        return list(dict.fromkeys(self._ids_by_normalized_text[match[0]][0] for match in matches))

    def _format_entry(self, index: int) -> str:
        texts = [self.labels[index], self.names[index], self.descriptions[index][:_MAX_LISTED_DESCRIPTION_LENGTH]]
        return "  ".join(filter(None, dict.fromkeys(texts)))

    def _format_entries(self, ids: list[int]) -> str:
        lines = [self._format_entry(index) for index in ids[:_MAX_LISTED_ENTRIES]]
        if len(ids) > _MAX_LISTED_ENTRIES:
            lines.append(f"and {len(ids) - _MAX_LISTED_ENTRIES:,} more")
        return "".join(f"\n  {escape_control_characters(line)}" for line in lines)
