"""Parses RDF files in any syntax."""

import re
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pyoxigraph import BlankNode, Literal, NamedNode, RdfFormat, parse

from kg_core.data.arrays import Triples
from kg_core.errors import InputError
from kg_core.options import FileFormat
from kg_core.readers.files import MAX_ROW_BYTES, get_format_suffix, iter_utf8_blocks, resolve_xml_encoding
from kg_core.readers.formats.statements import Statement, build_rdf_table
from kg_core.readers.formats.syntax_limits import check_bracket_depth, check_xml
from kg_core.readers.table import SkippedRow, Table

RDF_FORMATS_BY_SUFFIX = {
    ".nt": RdfFormat.N_TRIPLES,
    ".nq": RdfFormat.N_QUADS,
    ".trig": RdfFormat.TRIG,
    **dict.fromkeys((".ttl", ".n3"), RdfFormat.TURTLE),
    **dict.fromkeys((".rdf", ".owl", ".xml"), RdfFormat.RDF_XML),
    **dict.fromkeys((".jsonld", ".json"), RdfFormat.JSON_LD),
}

_RELATIVE_BASE = "kg-complete-relative:"
"""Relative IRIs are resolved against this base, which is then removed, so that labels do not depend on the path."""
_LINE_SYNTAXES = (RdfFormat.N_TRIPLES, RdfFormat.N_QUADS)
_RANDOM_ID_PATTERN = "[0-9a-f]{24,32}"
_XML_START_PATTERN = re.compile(rb"\s*<([?!]|[\w:]+\s)")


def _iter_quads(path: Path, content: bytes, syntax: RdfFormat, skipped_rows: list[SkippedRow] | None) -> Iterator[Any]:
    """The parser receives bytes and no document loader, so it cannot follow a reference to a file or a URL.

    An invalid line of a line-based syntax is appended to `skipped_rows`, unless that is None.
    """
    # Published files contain IRIs and language tags that are not strictly valid.
    quads = parse(content, syntax, base_iri=_RELATIVE_BASE, lenient=True)
    while True:
        try:
            yield from quads
            return
        except SyntaxError as error:
            location = f"{path}, line {error.lineno}" if error.lineno else str(path)
            cause = re.sub(r"^Parser error (at|between) [^:]*: ", "", error.msg)
            if syntax == RdfFormat.JSON_LD and re.search("remote context|LoadDocument", cause):
                cause = "its @context refers to another document, which is never fetched. Inline that context"
            message = f"{location}: cannot parse it as {syntax.name}: {cause}."
            if skipped_rows is None or syntax not in _LINE_SYNTAXES:
                raise InputError(message) from None
            if not skipped_rows or skipped_rows[-1].row_number != error.lineno:
                skipped_rows.append(SkippedRow(error.lineno or 0, message))
        except MemoryError:
            raise InputError(f"{path} has a term that exceeds the limit of {MAX_ROW_BYTES:,} bytes.") from None


def _read_document(path: Path, encoding: str) -> tuple[bytes, RdfFormat]:
    """Returns the content as UTF-8 and its syntax, after checking the limits that protect the parser."""
    syntax = RDF_FORMATS_BY_SUFFIX[get_format_suffix(path)]
    if syntax == RdfFormat.RDF_XML:
        encoding = resolve_xml_encoding(path, encoding)
    content = b"".join(iter_utf8_blocks(path, encoding, align_to_lines=False))
    if not content.strip():
        raise InputError(f"{path} is empty.")
    if syntax == RdfFormat.RDF_XML and not _XML_START_PATTERN.match(content):
        syntax = RdfFormat.TURTLE  # Ontologies have the suffix .owl in any syntax.
    if syntax == RdfFormat.JSON_LD and b'"@' not in content:
        raise InputError(f"{path} is not JSON-LD: it has no @context or @id. Save its edges as CSV.")
    if syntax == RdfFormat.RDF_XML:
        content = re.sub(rb"\A\s*<\?xml\s[^>]*>", b"", content)  # The declaration may name the original encoding.
        check_xml(path, content)
    else:
        check_bracket_depth(path, content)
    return content, syntax


def _rename_anonymous_nodes(labels: list[str], content: bytes, triples: Triples) -> list[str]:
    """Replaces the random labels that the parser gives anonymous nodes by a checksum of the graph and an index."""
    anonymous_labels = set(filter(re.compile(f"_:{_RANDOM_ID_PATTERN}").fullmatch, labels))
    if not anonymous_labels:
        return labels
    # A label of the same form that occurs in the file is not random.
    anonymous_labels -= {f"_:{name.decode()}" for name in re.findall(_RANDOM_ID_PATTERN.encode(), content)}
    explicit_labels = "\n".join(label for label in labels if label not in anonymous_labels)
    checksum = zlib.crc32(explicit_labels.encode(), zlib.crc32(triples.tobytes()))
    return [f"_:b{checksum:08x}n{index}" if label in anonymous_labels else label for index, label in enumerate(labels)]


def _format_resource(term: NamedNode | BlankNode) -> str:
    return (term.value.removeprefix(_RELATIVE_BASE) or "<>") if type(term) is NamedNode else f"_:{term.value}"


def read_rdf(path: Path, file_format: FileFormat) -> Table:
    """Returns the statements of all named graphs, as `build_rdf_table` converts them."""
    content, syntax = _read_document(path, file_format.encoding)
    ignored_counts = Counter[str]()
    skipped_rows: list[SkippedRow] | None = [] if file_format.skip_invalid else None
    is_json_ld = syntax == RdfFormat.JSON_LD

    def iter_statements() -> Iterator[Statement]:
        for quad in _iter_quads(path, content, syntax, skipped_rows):
            predicate = quad.predicate.value.removeprefix(_RELATIVE_BASE)
            object_term = quad.object
            if is_json_ld and ":" not in predicate:
                ignored_counts["values of keys that the context does not define"] += 1
            elif type(object_term) is Literal:
                yield _format_resource(quad.subject), predicate, object_term.value, object_term.language or ""
            elif type(object_term) is NamedNode or type(object_term) is BlankNode:
                yield _format_resource(quad.subject), predicate, _format_resource(object_term), None
            else:
                ignored_counts["statements about triples"] += 1

    table = build_rdf_table(
        str(path),
        iter_statements(),
        syntax.name,
        lambda labels, triples: _rename_anonymous_nodes(labels, content, triples),
    )
    for description, count in ignored_counts.items():
        table = table.add_message(f"{count:,} {description} left out")
    return replace(table, skipped_rows=tuple(skipped_rows or ()))
