"""Reads the OBO flat file format: each `is_a` and `relationship` of a term or an instance is a triple."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from kg_core.errors import InputError
from kg_core.readers.annotations import Annotations, TextAttribute, TextByLabel
from kg_core.readers.column import Column
from kg_core.readers.files import iter_utf8_blocks
from kg_core.readers.formats.record_table import RecordTableBuilder
from kg_core.readers.table import Table

_RELATION_TAGS = ("is_a", "instance_of", "disjoint_from", "equivalent_to")
_LITERAL_TAGS = ("synonym", "subset", "creation_date")
_ESCAPE_PATTERN = re.compile(r"\\(.)")
_QUOTED_TEXT_PATTERN = re.compile(r'"((?:[^"\\]|\\.)*+)"')
_VALUE_PATTERN = re.compile(r'(?:[^"\\!]|\\.|"(?:[^"\\]|\\.)*+"?)*+')
"""Matches a value up to its comment."""
_QUALIFIER_PATTERN = re.compile(r"\s\{[^{}]*=[^{}]*\}$")
_NEGATION_PATTERN = re.compile(r'\b(cardinality|maxCardinality)\s*=\s*"?0\b')


class _Clause(NamedTuple):
    line_number: int
    tag: str
    value: str


def _unescape_text(text: str) -> str:
    return " ".join(_ESCAPE_PATTERN.sub(lambda match: " " if match[1] in "ntW" else match[1], text).split())


def _parse_text(value: str) -> str:
    """Returns the quoted text that `value` starts with, or else all of it without qualifiers."""
    match = _QUOTED_TEXT_PATTERN.match(value)
    return _unescape_text(match[1] if match else _QUALIFIER_PATTERN.sub("", value))


def _iter_stanzas(path: Path, encoding: str) -> Iterator[tuple[str, list[_Clause]]]:
    """Yields the kind and the clauses of each stanza. The file's header has the empty kind."""
    blocks = iter_utf8_blocks(path, encoding, align_to_lines=True)
    lines = chain.from_iterable(block.decode().removesuffix("\n").split("\n") for block in blocks)
    kind = ""
    clauses: list[_Clause] = []
    for line_number, line in enumerate(map(str.strip, lines), 1):
        if line.startswith("["):
            yield kind, clauses
            kind, clauses = line[1:].partition("]")[0], []
        elif line and not line.startswith("!"):
            tag, separator, value = line.partition(":")
            if not separator:
                raise InputError(f"{path}, line {line_number}: not valid OBO: expected a tag, a colon and a value.")
            match = _VALUE_PATTERN.match(value)
            clauses.append(_Clause(line_number, tag.strip(), match[0].strip() if match else ""))
    yield kind, clauses


def _parse_edge(tag: str, value: str) -> dict[str, str] | None:
    """Returns the predicate, the object and the negation of a clause that is a triple."""
    if tag not in (*_RELATION_TAGS, "relationship", "intersection_of"):
        return None
    words = list(map(_unescape_text, _QUALIFIER_PATTERN.sub("", value).split()))
    if tag in _RELATION_TAGS:
        words.insert(0, tag)
    elif tag == "intersection_of" and len(words) == 1:  # The genus of a definition.
        words.insert(0, "is_a")
    predicate, tail, *_ = (*words, "", "")
    return {"predicate": predicate, "object": tail, "negated": "true" if _NEGATION_PATTERN.search(value) else ""}


def _parse_literal(tag: str, value: str) -> tuple[str, str] | None:
    """Returns the attribute and the value of a clause that is a literal."""
    if tag == "property_value" and (match := re.match(r'(\S+)\s+(".*)', value)):
        tag, value = match.groups()
    elif tag not in _LITERAL_TAGS:
        return None
    return (tag, text) if (text := _parse_text(value)) else None


def _build_columns(rows: Sequence[Sequence[str]], column_count: int) -> Any:
    return tuple(Column.from_strings([row[index] for row in rows]) for index in range(column_count))


def read_obo(path: Path, encoding: str) -> Table:
    """Returns the triples, with each term's name, definition, synonyms and namespace as annotations."""
    edges = RecordTableBuilder(str(path), "line", ("subject", "predicate", "object", "negated"))
    texts: dict[TextAttribute, TextByLabel] = {attribute: {} for attribute in TextAttribute}
    types: list[tuple[str, str]] = []
    literals: list[tuple[str, str, str]] = []
    omitted_counts = Counter[str]()
    for kind, clauses in _iter_stanzas(path, encoding):
        if kind not in ("Term", "Instance", "Typedef") or not clauses:
            continue
        values = {clause.tag: clause.value for clause in reversed(clauses)}
        if not (label := _parse_text(values.get("id", ""))):
            raise InputError(f"{path}, line {clauses[0].line_number}: not valid OBO: the stanza has no id.")
        name = _unescape_text(_QUALIFIER_PATTERN.sub("", values.get("name", "")))
        if kind == "Typedef":
            texts[TextAttribute.RELATION_NAMES][label] = name
            continue
        if values.get("is_obsolete") == "true":
            omitted_counts["obsolete terms"] += 1
            continue
        texts[TextAttribute.NAMES][label] = name or texts[TextAttribute.NAMES].get(label, "")
        for line_number, tag, value in clauses:
            if edge := _parse_edge(tag, value):
                edges.add_record({"subject": label, **edge}, line_number)
            elif tag == "def":
                texts[TextAttribute.DESCRIPTIONS][label] = _parse_text(value)
            elif tag == "namespace" and value:
                types.append((label, _parse_text(value)))
            elif literal := _parse_literal(tag, value):
                literals.append((label, *literal))
            elif tag not in ("id", "name"):
                omitted_counts[f"{tag} clauses"] += 1

    messages = ["OBO"]
    if omitted_counts:
        messages.append("left out: " + ", ".join(f"{count:,} {noun}" for noun, count in omitted_counts.most_common(8)))
    annotations = Annotations(texts, (_build_columns(types, 2),), (_build_columns(literals, 3),))
    return replace(edges.build_table(), messages=tuple(messages), annotations=annotations)
