"""Finds the nodes and edges in parsed JSON: lists of triples or edges, documents with both, and SPARQL results."""

from dataclasses import replace
from typing import Any

from kg_core.errors import InputError
from kg_core.readers.annotations import Annotations, TextAttribute, collect_first_texts
from kg_core.readers.column import format_cell
from kg_core.readers.formats.record_table import RecordTableBuilder, name_multigraph_edge
from kg_core.readers.table import Table

_EDGE_LIST_KEYS = ("triples", "triplets", "facts", "edges", "links", "relationships", "rels", "relations", "statements")
NODE_LIST_KEYS = ("nodes", "entities", "vertices")
_PROPERTY_KEYS = ("properties", "attributes", "data", "props", "metadata", "qualifiers")
_ENDPOINT_KEYS = (
    *("head", "subject", "source", "start", "from", "node_1", "entity1", "relation", "predicate"),
    *("tail", "object", "target", "end", "to", "node_2", "entity2"),
)
_MAX_WRAPPER_DEPTH = 4
_TRIPLE_KEYS = ("head", "relation", "tail")
_OBO_GRAPH_NODE_KINDS = ("CLASS", "INDIVIDUAL", "PROPERTY")


def _find_list(document: dict[Any, Any], keys: tuple[str, ...]) -> list[Any] | None:
    """Returns the first list of records or rows among `keys`, or else an empty one among them, or else None."""
    lists = [value for key in keys for value in (document.get(key), document.get(key.title())) if type(value) is list]
    return next(
        (items for items in lists if items and isinstance(items[0], dict | list | tuple)), [] if [] in lists else None
    )


def _is_record(value: dict[Any, Any]) -> bool:
    """Returns whether an object is one node or edge. Its lists are then properties, whatever their keys."""
    if {dict, list}.isdisjoint(map(type, value.values())) or value.get("type") in ("node", "relationship"):
        return True
    return sum(str(key).lower() in _ENDPOINT_KEYS for key in value) >= 2


def _find_children(value: dict[Any, Any]) -> list[Any]:
    """Returns the values that contain the data, if `value` is a wrapper such as `{"graphs": [...]}`."""
    return [
        child
        for child in value.values()
        if (isinstance(child, dict) and _find_list(child, (*_EDGE_LIST_KEYS, "graphs")) is not None)
        or (isinstance(child, list) and child and isinstance(child[0], dict | list))
    ]


def _flatten_record(record: dict[Any, Any]) -> dict[Any, Any]:
    """Moves nested properties to the top level, and replaces each nested endpoint by its id, name and type."""
    flat_record = dict(record)
    for key, value in record.items():
        if type(value) is not dict:
            continue
        if key in _PROPERTY_KEYS:
            del flat_record[key]
            flat_record |= {name: item for name, item in value.items() if name not in flat_record}
        elif key in _ENDPOINT_KEYS:
            node = _flatten_record(value) if any(name in value for name in _PROPERTY_KEYS) else value
            name = node.get("name") or node.get("label") or node.get("text") or node.get("value")
            flat_record[key] = node.get("id", name)
            if "id" in node and name:
                flat_record[f"{key}_name"] = name
            if types := node.get("type") or node.get("labels") or node.get("category"):
                flat_record[f"{key}_type"] = types
    return flat_record


def _format_sparql_term(term: Any) -> Any:
    """Returns a binding as SPARQL's TSV format writes it."""
    if not isinstance(term, dict):
        return term
    value = format_cell(term.get("value"))
    if term.get("type") == "uri":
        return f"<{value}>"
    return f"_:{value}" if term.get("type") == "bnode" else '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'


class JsonGraphBuilder:
    """Collects the nodes and edges of JSON values, at any depth."""

    def __init__(self, source: str, row_unit: str) -> None:
        self.row_number: int | None = None
        """Of the rows that are added next. None numbers them consecutively."""
        self._source = source
        self._edges = RecordTableBuilder(source, row_unit)
        self._nodes = RecordTableBuilder(source, "node" if row_unit == "edge" else row_unit)
        self._relations = RecordTableBuilder(source, row_unit, ("id", "lbl"))
        self._has_keys = False
        self._has_rows = False

    def _add_node(self, node: Any) -> None:
        if isinstance(node, dict) and node.get("type") == "node":  # Neo4j's APOC, where `type` may be a property.
            node = {":LABEL" if key == "labels" else key: value for key, value in node.items() if key != "type"}
        record = _flatten_record(node) if isinstance(node, dict) else {"id": node}
        if "meta" in record or (
            record.get("type") in _OBO_GRAPH_NODE_KINDS and ("lbl" in record or "://" in str(record.get("id")))
        ):
            meta = record.pop("meta", None)
            if isinstance(meta, dict) and isinstance(meta.get("definition"), dict):
                record["definition"] = meta["definition"].get("val")
            if record.get("type") == "PROPERTY":
                self._relations.add_record({key: record.get(key) for key in ("id", "lbl")})
                return
            if record.get("type") in _OBO_GRAPH_NODE_KINDS:
                del record["type"]
        self._nodes.add_record(record, self.row_number)

    def _add_edge(self, edge: Any, shared_properties: dict[str, Any]) -> None:
        if isinstance(edge, dict):
            self._has_keys = True
            record = _flatten_record(edge) if dict in map(type, edge.values()) else edge
            self._edges.add_record(shared_properties | record if shared_properties else record, self.row_number)
        else:
            self._has_rows = True
            self._edges.add_record(dict(enumerate(edge if isinstance(edge, list | tuple) else [edge])), self.row_number)

    def _add_document(self, document: dict[Any, Any], edges: list[Any]) -> None:
        nodes: Any = next((document[key] for key in NODE_LIST_KEYS if type(document.get(key)) in (list, dict)), [])
        if isinstance(nodes, dict):  # The JSON Graph Format has them by id.
            nodes = [{**node, "id": key} if isinstance(node, dict) else key for key, node in nodes.items()]
        node_ids = [node.get("id", node.get("name")) if isinstance(node, dict) else node for node in nodes]
        for index, (node, node_id) in enumerate(zip(nodes, node_ids, strict=True)):
            self._add_node(
                {"id": index, **node} if node_id is None and isinstance(node, dict) and "links" in document else node
            )
        # D3's links refer to nodes by index, unless the nodes have such ids.
        has_index_links = "links" in document and not any(str(node_id).isdecimal() for node_id in node_ids)
        ids_by_index = {str(index): node_id for index, node_id in enumerate(node_ids) if node_id and has_index_links}
        shared_properties = {"directed": False} if document.get("directed") is False else {}
        for edge in edges:
            if ids_by_index and isinstance(edge, dict):
                edge = edge | {
                    key: ids_by_index.get(str(edge[key]), edge[key]) for key in ("source", "target") if key in edge
                }
            if isinstance(edge, dict) and document.get("multigraph"):
                edge = name_multigraph_edge(edge, edge.get("key"))
            if isinstance(edge, dict) and not shared_properties:
                self.add_record(edge)
            else:
                self._add_edge(edge, shared_properties)

    def add_record(self, record: dict[Any, Any]) -> None:
        """Adds an object that contains no list of edges."""
        kind = record.get("type")
        if kind == "node" and "id" in record:  # Neo4j's APOC.
            self._add_node(record)
        elif kind == "relationship" and isinstance(record.get("start"), dict) and isinstance(record.get("end"), dict):
            properties = record.get("properties")
            endpoints = {
                "_start": record["start"].get("id"),
                "_type": record.get("label"),
                "_end": record["end"].get("id"),
            }
            self._add_edge(endpoints, properties if isinstance(properties, dict) else {})
        elif record.get("group") == "nodes" and "data" in record:  # Cytoscape.
            self._add_node(record["data"])
        elif isinstance(record.get("error"), str) and (record.get("answers") == [] or record.get("score", 0) is None):
            return  # A row that `--skip_invalid` skipped.
        elif type(record.get("answers")) is list and "head" in record:  # A reply of `predict`.
            for answer in filter(lambda answer: isinstance(answer, dict), record["answers"]):
                self._add_edge({key: record.get(key) or answer.get("entity") for key in _TRIPLE_KEYS}, {})
        elif type(triple := record.get("triple")) is list and len(triple) == len(_TRIPLE_KEYS):
            self._add_edge(dict(zip(_TRIPLE_KEYS, triple, strict=True)), record)
        else:
            self._add_edge(record, {})

    def add_value(self, value: Any, depth: int = 0) -> None:
        """Adds a document, a list of documents or edges, or one edge."""
        if isinstance(value, dict):
            if _is_record(value):
                self.add_record(value)
            elif (edges := _find_list(value, _EDGE_LIST_KEYS)) is not None:
                self._add_document(value, edges)
            elif isinstance(value.get("results"), dict) and (bindings := _find_list(value["results"], ("bindings",))):
                variables = value["head"].get("vars") if isinstance(value.get("head"), dict) else None
                for binding in filter(lambda binding: isinstance(binding, dict), bindings):
                    names = map(str, variables if isinstance(variables, list) else binding)
                    self._add_edge({f"?{name}": _format_sparql_term(binding.get(name)) for name in names}, {})
            elif depth < _MAX_WRAPPER_DEPTH and (children := _find_children(value)):
                for child in children:
                    self.add_value(child, depth + 1)
            else:
                self.add_record(value)
        elif (
            isinstance(value, list)
            and depth < _MAX_WRAPPER_DEPTH
            and all(isinstance(item, dict | list) for item in value)
        ):
            for item in value:
                self.add_value(item, depth + 1)
        else:
            self._add_edge(value, {})

    def build_table(self, format_name: str) -> Table:
        if self._has_keys and self._has_rows:
            raise InputError(f"{self._source} has both objects and other values as its edges. Write them all alike.")
        node_table = self._nodes.build_table() if len(self._nodes) else None
        table = self._edges.build_table()
        if not table.columns:
            if node_table is None or not node_table.columns:
                raise InputError(f"{self._source} contains no edges.")
            table = node_table.take_rows(slice(0, 1))
        elif self._has_rows:
            table = replace(table.skip_rows(1), has_header=False)
        relation_names = collect_first_texts(*self._relations.build_table().skip_rows(1).columns)
        annotations = Annotations({TextAttribute.RELATION_NAMES: relation_names})
        return replace(table, messages=(format_name,), node_table=node_table, annotations=annotations)
