"""Converts Python objects to tables. Those of NetworkX, rdflib and PyKEEN are recognized without importing them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from kg_core.errors import InputError
from kg_core.readers.formats.json_records import JsonGraphBuilder
from kg_core.readers.formats.record_table import PropertyGraphBuilder, build_record_table, name_multigraph_edge
from kg_core.readers.formats.statements import Statement, build_rdf_table
from kg_core.readers.table import ContentType, Table

_TRIPLE_HEADER = ("head", "relation", "tail")


def is_instance_of(value: object, package: str, class_name: str) -> bool:
    return any(
        base.__name__ == class_name and base.__module__.partition(".")[0] == package for base in type(value).__mro__
    )


def _convert_networkx_graph(graph: Any) -> Table:
    builder = PropertyGraphBuilder("The NetworkX graph")
    if len(set(map(str, graph))) < len(graph):
        raise InputError("The NetworkX graph has different nodes that are equal as strings, such as 1 and '1'.")
    for node, properties in graph.nodes(data=True):
        builder.add_node(str(node), properties)
    edges = graph.edges(keys=True, data=True) if graph.is_multigraph() else graph.edges(data=True)
    for head, tail, *keys, properties in edges:
        properties = name_multigraph_edge(properties, *keys) if keys else properties
        builder.add_edge(str(head), str(tail), properties, graph.is_directed())
    return builder.build_table("NetworkX")


def _iter_rdflib_statements(rows: Iterable[Any]) -> Iterator[Statement]:
    def format_term(term: Any) -> str:
        return f"_:{term}" if is_instance_of(term, "rdflib", "BNode") else str(term)

    for subject, predicate, object_term, *_ in rows:
        language = (object_term.language or "") if hasattr(object_term, "language") else None
        yield format_term(subject), str(predicate), format_term(object_term), language


def _convert_rdflib_rows(rows: Iterable[Any]) -> Table:
    """Sorts the statements, because an rdflib graph has no stable order."""
    statements = sorted(_iter_rdflib_statements(rows), key=lambda statement: statement[:3])
    return build_rdf_table("The rdflib graph", statements, "rdflib")


def _convert_mapping(mapping: Any, content_type: ContentType) -> Table:
    """Converts a parsed JSON document of edges, or else a mapping from entities to texts, types or literals."""
    source = f"The mapping of {content_type}"
    if content_type is ContentType.TRIPLES:
        builder = JsonGraphBuilder(source, "edge")
        builder.add_value(dict(mapping))
        return builder.build_table("nodes and edges")
    if content_type is not ContentType.LITERALS:
        column_name = content_type.removesuffix("s")
        records = (
            {"~id": label, column_name: list(value) if isinstance(value, tuple) else value}
            for label, value in mapping.items()
        )
        return build_record_table(records, source)
    if not all(isinstance(values, Mapping) for values in mapping.values()):
        raise InputError(f"{source} must have a mapping from attributes to values for each entity.")
    records = (
        {"~id": label, "attribute": name, "value": value}
        for label, values in mapping.items()
        for name, value in values.items()
    )
    return build_record_table(records, source)


def _convert_list(rows: list[Any], content_type: ContentType) -> Table:
    """Converts tuples, mappings whose keys are the column names, or, for candidates, single labels."""
    source = f"The list of {content_type}"
    if rows and all(isinstance(row, Mapping) for row in rows):
        if content_type is not ContentType.TRIPLES:
            return build_record_table(rows, source)
        builder = JsonGraphBuilder(source, "row")
        builder.add_value(list(map(dict, rows)))
        return replace(builder.build_table(""), messages=())
    if content_type is ContentType.CANDIDATES:
        return Table.from_rows([(row,) for row in rows], source)
    if rows and all(isinstance(row, tuple) and len(row) >= 3 for row in rows):
        if (
            all(is_instance_of(rows[0][index], "rdflib", "Identifier") for index in range(3))
            and content_type is ContentType.TRIPLES
            and all(is_instance_of(row[2], "rdflib", "Identifier") for row in rows)
        ):
            return _convert_rdflib_rows(rows)
        if all(isinstance(row[-1], Mapping) and len(row) == 3 for row in rows):  # NetworkX's `edges(data=True)`.
            graph_builder = PropertyGraphBuilder(source)
            for head, tail, properties in rows:
                graph_builder.add_edge(head, tail, properties, is_directed=True)
            return graph_builder.build_table("edges with properties")
    return Table.from_rows(rows, source)


def convert_object(source: Any, content_type: ContentType) -> Table:
    """Converts a graph of another library, a mapping, or an iterable of rows."""
    if is_instance_of(source, "networkx", "Graph"):
        return _convert_networkx_graph(source)
    if is_instance_of(source, "rdflib", "Graph"):
        return _convert_rdflib_rows(source)
    if is_instance_of(source, "pykeen", "CoreTriplesFactory"):
        triples = source.triples if hasattr(source, "entity_to_id") else source.mapped_triples
        return replace(Table.from_rows([_TRIPLE_HEADER, *triples.tolist()], "The TriplesFactory"), has_header=True)
    if hasattr(source, "items"):
        return _convert_mapping(source, content_type)
    if not isinstance(source, Iterable):
        raise InputError(f"The {content_type} must be a path, a table, a graph or a list; got {type(source).__name__}.")
    return _convert_list(list(source), content_type)
