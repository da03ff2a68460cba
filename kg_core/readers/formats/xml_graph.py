"""Reads GraphML and GEXF as a stream, so that memory is needed for the tables only, not for a document tree."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.parsers import expat

from kg_core.errors import InputError
from kg_core.readers.files import MAX_ROW_BYTES, iter_utf8_blocks, open_input, resolve_xml_encoding
from kg_core.readers.formats.record_table import PropertyGraphBuilder
from kg_core.readers.formats.syntax_limits import MAX_NESTING_DEPTH, raise_depth_error
from kg_core.readers.table import Table

_FORMAT_NAMES = {"graphml": "GraphML", "gexf": "GEXF"}
_ROOT_PATTERN = re.compile(rb"<(?:\w+:)?(graphml|gexf)[\s>]")
_ROOT_SEARCH_BYTES = 1 << 16
_ELEMENT_PROPERTIES = ("label", "labels", "kind", "weight", "start", "timestamp")
"""The XML attributes of a node or an edge that are properties. The others define its structure or appearance."""
_LABEL_TAGS = ("NodeLabel", "EdgeLabel")
"""yEd keeps labels inside its drawing instructions."""


@dataclass
class _Element:
    """An open node or edge."""

    tag: str
    attributes: dict[str, str]
    properties: dict[str, str] = field(default_factory=dict)


class _GraphHandler:
    """Receives expat's events. The formats share `node` and `edge`, and differ in how they declare properties."""

    def __init__(self, path: Path, parser: expat.XMLParserType) -> None:
        self.builder = PropertyGraphBuilder(str(path))
        self.format_name = ""
        self._path = path
        self._parser = parser
        self._depth = 0
        self._elements: list[_Element] = []
        self._directed_defaults: list[bool] = []
        self._property_names: dict[tuple[str, str], str] = {}
        self._defaults: dict[str, dict[str, str]] = {"node": {}, "edge": {}}
        self._declared_tags: tuple[str, ...] = ()
        self._declared_name = ""
        self._text_property: str | None = None
        self._text_parts: list[str] = []

    def _get_property_name(self, key: str) -> str:
        return self._property_names.get((self._elements[-1].tag, key), key)

    def _declare_property(self, key: str, name: str) -> None:
        self._declared_name = name
        self._property_names |= {(tag, key): name for tag in self._declared_tags}

    def _start_text(self, property_name: str) -> None:
        self._text_property = property_name
        self._text_parts.clear()

    def handle_start_tag(self, name: str, attributes: dict[str, str]) -> None:
        tag = name.rpartition(":")[2]
        self._depth += 1
        if self._depth > MAX_NESTING_DEPTH:
            raise_depth_error(self._path, self._parser.CurrentLineNumber)
        self._text_property = None
        if self._depth == 1:
            if tag not in _FORMAT_NAMES:
                raise InputError(f"{self._path} is XML, but neither GraphML nor GEXF: its root is {name!r}.")
            self.format_name = _FORMAT_NAMES[tag]
        elif tag in self._defaults:
            self._elements.append(_Element(tag, attributes))
        elif tag == "data" and self._elements:
            self._start_text(self._get_property_name(attributes.get("key", "")))
        elif tag == "attvalue" and self._elements:
            property_name = self._get_property_name(attributes.get("for") or attributes.get("id", ""))
            self._elements[-1].properties[property_name] = attributes.get("value", "")
        elif tag in _LABEL_TAGS and self._elements and not self._elements[-1].properties.get("label"):
            self._start_text("label")
        elif tag == "graph":
            default = "undirected" if self.format_name == "GEXF" else "directed"  # As each specification says.
            direction = attributes.get("edgedefault") or attributes.get("defaultedgetype", default)
            self._directed_defaults.append(direction not in ("undirected", "mutual"))
        elif tag in ("key", "attributes"):
            scope = attributes.get("for") or attributes.get("class", "all")
            self._declared_tags = tuple(other for other in self._defaults if scope in (other, "all"))
            if tag == "key":
                self._declare_property(
                    attributes.get("id", ""), attributes.get("attr.name") or attributes.get("id", "")
                )
        elif tag == "attribute":
            self._declare_property(attributes.get("id", ""), attributes.get("title") or attributes.get("id", ""))
        elif tag == "default":
            self._start_text(self._declared_name)
        elif tag == "hyperedge":
            raise InputError(
                f"{self._path}, line {self._parser.CurrentLineNumber}: hyperedges are not supported. Convert them."
            )

    def handle_text(self, text: str) -> None:
        if self._text_property is not None:
            self._text_parts.append(text)

    def handle_end_tag(self, name: str) -> None:
        tag = name.rpartition(":")[2]
        self._depth -= 1
        if self._text_property is not None:
            text = "".join(self._text_parts).strip()
            if tag == "default":
                for declared_tag in self._declared_tags:
                    self._defaults[declared_tag][self._text_property] = text
            else:
                self._elements[-1].properties[self._text_property] = text
            self._text_property = None
        elif tag in self._defaults:
            self._add_element(self._elements.pop())
        elif tag == "graph":
            self._directed_defaults.pop()

    def _add_element(self, element: _Element) -> None:
        attributes = element.attributes
        properties = (
            self._defaults[element.tag]
            | {key: attributes[key] for key in _ELEMENT_PROPERTIES if key in attributes}
            | element.properties
        )
        if "start" in properties:
            properties["start date"] = properties.pop("start")
        if element.tag == "node":
            self.builder.add_node(attributes.get("id", ""), properties)
            return
        if direction := attributes.get("directed") or attributes.get("type"):
            is_directed = direction not in ("false", "0", "undirected", "mutual")
        else:
            is_directed = not self._directed_defaults or self._directed_defaults[-1]
        self.builder.add_edge(attributes.get("source", ""), attributes.get("target", ""), properties, is_directed)


def is_xml_graph(path: Path) -> bool:
    """Returns whether an XML file is GraphML or GEXF."""
    with open_input(path) as file:
        return bool(_ROOT_PATTERN.search(file.read(_ROOT_SEARCH_BYTES).replace(b"\0", b"")))


def _iter_content(path: Path, encoding: str) -> Iterator[bytes]:
    blocks = iter_utf8_blocks(path, resolve_xml_encoding(path, encoding), align_to_lines=False)
    yield next(blocks, b"").lstrip()
    yield from blocks


def read_xml_graph(path: Path, encoding: str) -> Table:
    """Returns the edges of all the graphs in the file, with the nodes as `node_table`."""
    parser = expat.ParserCreate("utf-8")  # Overrides the declaration, which names the encoding before decoding.
    parser.buffer_text = True
    handler = _GraphHandler(path, parser)

    def reject_entity(name: str, *arguments: object) -> None:
        raise InputError(
            f"{path}, line {parser.CurrentLineNumber}: it declares the XML entity {name!r}, which is never expanded."
        )

    parser.EntityDeclHandler = reject_entity
    parser.StartElementHandler = handler.handle_start_tag
    parser.EndElementHandler = handler.handle_end_tag
    parser.CharacterDataHandler = handler.handle_text
    byte_count = 0
    try:
        for block in _iter_content(path, encoding):
            parser.Parse(block)
            byte_count += len(block)
            if byte_count - parser.CurrentByteIndex > MAX_ROW_BYTES:
                raise InputError(
                    f"{path}, line {parser.CurrentLineNumber}: a tag exceeds the limit of {MAX_ROW_BYTES:,} bytes."
                )
        parser.Parse(b"", True)
    except expat.ExpatError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid XML: {expat.ErrorString(error.code)}.") from None
    return handler.builder.build_table(handler.format_name)
