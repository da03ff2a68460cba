"""Converts a graph to and from the contents of a model directory's labels file and triples file."""

from dataclasses import fields
from typing import Any

from kg_core.data.attributes import EntityTypes, Literals
from kg_core.data.directions import UndirectedEdges
from kg_core.data.graph import FALSE_SPLITS, SPLITS, Graph
from kg_core.data.vocabulary import Vocabulary

_ARRAY_FIELDS = (*SPLITS, *FALSE_SPLITS, "timestamps")


def _serialize_vocabulary(vocabulary: Vocabulary) -> dict[str, Any]:
    return {spec.name: getattr(vocabulary, spec.name) for spec in fields(vocabulary)}  # asdict would copy every string.


def serialize_graph(graph: Graph) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the JSON values and the arrays of `graph`. Types, literals and undirected edges are omitted if absent."""
    labels = {
        "entities": _serialize_vocabulary(graph.entities),
        "relations": _serialize_vocabulary(graph.relations),
        "held_out": graph.held_out,
        "notes": graph.notes,
        "repeats": graph.repeats,
        "targets": graph.targets,
    }
    arrays = {name: getattr(graph, name) for name in _ARRAY_FIELDS}
    if graph.undirected:
        arrays |= {"undirected_relations": graph.undirected.relations, "undirected_edges": graph.undirected.edges}
    if len(graph.types.rows):
        labels["types"] = _serialize_vocabulary(graph.types.vocabulary)
        arrays["types"] = graph.types.rows
    if len(graph.literals.rows):
        labels |= {"attributes": _serialize_vocabulary(graph.literals.attributes), "values": graph.literals.values}
        arrays["literals"] = graph.literals.rows
    return labels, arrays


def deserialize_graph(labels: dict[str, Any], arrays: dict[str, Any]) -> Graph:
    """The inverse of `serialize_graph`."""
    optional_fields = {name: arrays[name] for name in _ARRAY_FIELDS if name in arrays}
    if "undirected_relations" in arrays:
        optional_fields["undirected"] = UndirectedEdges(arrays["undirected_relations"], arrays["undirected_edges"])
    if "types" in arrays:
        optional_fields["types"] = EntityTypes(Vocabulary(**labels["types"]), arrays["types"])
    if "literals" in arrays:
        optional_fields["literals"] = Literals(Vocabulary(**labels["attributes"]), labels["values"], arrays["literals"])
    return Graph(
        Vocabulary(**labels["entities"]),
        Vocabulary(**labels["relations"]),
        held_out=tuple(labels["held_out"]),
        notes=tuple(labels["notes"]),
        repeats=labels.get("repeats", 0),
        targets=tuple(labels.get("targets", ())),
        **optional_fields,
    )
