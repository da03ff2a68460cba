"""Limits checked before parsing, because deep nesting or XML entity expansion can crash a parser."""

import re
from pathlib import Path
from typing import NoReturn
from xml.parsers import expat

from kg_core.errors import InputError
from kg_core.readers.files import check_byte_count

MAX_NESTING_DEPTH = 1000
MAX_XML_ENTITY_LENGTH = 10_000

_RDF_NAMESPACE = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_ENTITY_DECLARATION_PATTERN = re.compile(rb"<!ENTITY\s*+%?\s*+([^\s<]++)\s*+([^<]*+)")
_ENTITY_REFERENCE_PATTERN = re.compile(rb"&([^&;]++);")
_OPENING_BRACKETS = (b"<<", b"[", b"(", b"{")
# Skips strings, IRIs, comments and escapes, and captures the next bracket. No branch backtracks, so it is linear-time.
_NEXT_BRACKET_PATTERN = re.compile(
    rb"""(?: [^"'<>\#\\\[\](){}]++ | \\.? | \#[^\n]*+ | <(?!<)[^>]*+>? | >(?!>)
           | \"\"\"(?:[^"\\]++|\\.|"(?!""))*+(?:\"\"\")? | "(?:[^"\\]++|\\.)*+"?
           | '''(?:[^'\\]++|\\.|'(?!''))*+(?:''')? | '(?:[^'\\]++|\\.)*+'?
         )*+ (<<|>>|.|\Z)""",
    re.VERBOSE | re.DOTALL,
)


def _get_line_number(content: bytes, offset: int) -> int:
    return content.count(b"\n", 0, offset) + 1


def raise_depth_error(path: Path, line_number: int) -> NoReturn:
    raise InputError(
        f"{path}, line {line_number}: the nesting exceeds the limit of {MAX_NESTING_DEPTH:,} levels. "
        "Save the file in a flat format, such as CSV or N-Triples."
    )


def check_bracket_depth(path: Path, content: bytes, first_line_number: int = 1) -> None:
    """Checks the nesting depth of JSON and of the syntaxes of the Turtle family."""
    if sum(map(content.count, _OPENING_BRACKETS)) <= MAX_NESTING_DEPTH:
        return
    depth = 0
    for match in _NEXT_BRACKET_PATTERN.finditer(content):
        depth = depth + 1 if match[1] in _OPENING_BRACKETS else max(depth - 1, 0)
        if depth > MAX_NESTING_DEPTH:
            raise_depth_error(path, first_line_number - 1 + _get_line_number(content, match.end()))


def _check_xml_entities(path: Path, content: bytes) -> None:
    """Rejects external entities and excessive expansion.

    The parser expands all text with the form of a declaration, even if it is unused, repeated or in a comment.
    """
    expanded_lengths: dict[bytes, int] = {}

    def compute_expanded_length(text: bytes) -> int:
        return len(text) + sum(expanded_lengths.get(match[1], 0) for match in _ENTITY_REFERENCE_PATTERN.finditer(text))

    for declaration in _ENTITY_DECLARATION_PATTERN.finditer(content):
        name, value = declaration.groups()
        expanded_lengths[name] = max(compute_expanded_length(value), expanded_lengths.get(name, 0))
        if value.startswith((b"SYSTEM", b"PUBLIC")):
            cause = "refers to another file, which is never read"
        elif expanded_lengths[name] > MAX_XML_ENTITY_LENGTH:
            cause = f"exceeds the limit of {MAX_XML_ENTITY_LENGTH:,} characters when expanded"
        else:
            continue
        line_number = _get_line_number(content, declaration.start())
        raise InputError(f"{path}, line {line_number}: the XML entity {name.decode()!r} {cause}.")
    if expanded_lengths:
        check_byte_count(path, compute_expanded_length(content))


def check_xml(path: Path, content: bytes) -> None:
    """Checks that `content` is well-formed RDF/XML within the limits on entity expansion and nesting depth."""
    _check_xml_entities(path, content)
    parser = expat.ParserCreate(namespace_separator="")
    depth = 0

    def handle_start_tag(name: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        if not depth and not any(key.startswith(_RDF_NAMESPACE) for key in (name, *attributes)):
            raise InputError(f"{path} is XML, but not RDF/XML, GraphML or GEXF. Save its edges as CSV.")
        depth += 1
        if depth > MAX_NESTING_DEPTH:
            raise_depth_error(path, parser.CurrentLineNumber)

    def handle_end_tag(name: str) -> None:
        nonlocal depth
        depth -= 1

    parser.StartElementHandler = handle_start_tag
    parser.EndElementHandler = handle_end_tag
    try:
        parser.Parse(content, True)
    except expat.ExpatError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid XML: {expat.ErrorString(error.code)}.") from None
