"""Resolves whether a label in one file denotes an entity or relation of the model or of another file."""

import re
import zlib
from collections.abc import Collection, Container

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg_core.data.graph import Graph
from kg_core.data.iris import map_iris_to_labels
from kg_core.data.triple_index import TripleIndex
from kg_core.data.vocabulary import Vocabulary, normalize_name
from kg_core.errors import InputError
from kg_core.readers.table import ENTITY_COLUMNS, Table


def restore_exported_labels(table: Table, graph: Graph | None, base_iri: str) -> Table:
    """In an RDF table, replaces each IRI that `write_predictions` generates for a label by that label."""
    if graph is None:
        iris = [pc.filter(column.values, pc.starts_with(column.values, base_iri)) for column in table.columns]
        labels_by_iri = map_iris_to_labels(pa.chunked_array(iris).unique().to_pylist(), (), base_iri)
    else:
        known_labels = graph.entities.ids.keys() | graph.relations.ids.keys()
        labels_by_iri = map_iris_to_labels(table.list_labels(), known_labels, base_iri)
    if not labels_by_iri:
        return table
    return table.replace_labels(labels_by_iri).add_message(f"{len(labels_by_iri):,} IRIs decoded to labels")


def _find_stored_blank_nodes(table: Table, blank_nodes: list[str], graph: Graph) -> set[str]:
    """Returns the blank nodes whose connected triples are all in `graph`, as when a file is read a second time."""
    from scipy.sparse import coo_array, csgraph  # Slow to import.

    vocabularies = graph.entities, graph.relations, graph.entities
    # An unknown label gets the id -1.
    triples = np.column_stack(
        [
            column.get_indices(pa.array(["", *vocabulary.labels])) - 1
            for column, vocabulary in zip(table.columns, vocabularies, strict=True)
        ]
    )
    is_stored = (triples >= 0).all(axis=1)
    is_stored[is_stored] = TripleIndex(graph.all_triples).contains_triples(triples[is_stored])
    # Index 0 represents every node that is not blank.
    nodes = pa.array(["", *blank_nodes])
    heads = table.columns[0].get_indices(nodes)
    tails = table.columns[2].get_indices(nodes)
    is_edge = (heads > 0) & (tails > 0)
    adjacency = coo_array((np.ones(is_edge.sum()), (heads[is_edge], tails[is_edge])), shape=(len(nodes), len(nodes)))
    components = csgraph.connected_components(adjacency, directed=False)[1]
    has_new_triple = np.isin(components, components[np.maximum(heads, tails)[~is_stored]])
    return {label for label, is_new in zip(blank_nodes, has_new_triple[1:], strict=True) if not is_new}


def scope_blank_nodes(table: Table, used_labels: Container[str], graph: Graph | None) -> Table:
    """Renames the blank nodes of an RDF table whose labels another file has used.

    The new label ends in a checksum of the file's content, so reading the same file again gives the same nodes.

    Args:
        table: The triples of one RDF file.
        used_labels: The entity labels of the model and of the files read before this one.
        graph: The graph that the table is added to, if any.
    """
    blank_nodes = [label for label in table.list_labels(ENTITY_COLUMNS) if label.startswith("_:")]
    conflicts = {label for label in blank_nodes if label in used_labels}
    if conflicts and graph is not None:
        conflicts -= _find_stored_blank_nodes(table, blank_nodes, graph)
    text_only_labels = set(table.annotations.list_entity_labels().to_pylist()).difference(blank_nodes)
    conflicts |= {label for label in text_only_labels if label.startswith("_:") and label in used_labels}
    if not conflicts:
        return table
    cells = [label for column in table.columns for label in column.to_list()]
    checksum = zlib.crc32(repr((cells, [sorted(texts.items()) for texts in table.annotations.texts.values()])).encode())
    table = table.replace_labels({label: f"{label}-{checksum:08x}" for label in conflicts})
    return table.add_message(f"{len(conflicts):,} blank nodes renamed, because another file uses their labels")


def map_unpadded_ids(labels: pa.Array, known_labels: pa.Array, source: str | None = None) -> dict[str, str]:
    """Returns the known id of each of `labels` that has lost its leading zeros, as it does in a spreadsheet.

    Args:
        labels: The distinct ids of one file. If one has a leading zero, the file has lost none.
        known_labels: The ids of the other files. Zeros are restored only if the numeric ones all have one length.
        source: If set, ids of several lengths raise InputError that names this file, instead of being kept.
    """

    def select_matches(values: pa.Array, pattern: str) -> pa.Array:
        return values.filter(pc.match_substring_regex(values, pattern))

    if len(select_matches(labels, r"^0\d+$")) or not len(padded_ids := select_matches(known_labels, r"^0\d+$")):
        return {}
    numbers = select_matches(labels, r"^\d+$")
    unknown_numbers = set(numbers.filter(pc.invert(pc.is_in(numbers, known_labels))).to_pylist())
    ids = {number: label for label in padded_ids.to_pylist() if (number := label.lstrip("0") or "0") in unknown_numbers}
    if not ids or len(pc.utf8_length(select_matches(known_labels, r"^\d+$")).unique()) == 1:
        return ids
    if source is not None:
        number, label = min(ids.items())
        raise InputError(
            f"{source}: the id {number!r} occurs in no triple, but {label!r} does. If it has lost its leading zeros, "
            "save the column as text. Otherwise, list both ids."
        )
    return {}


def _get_id_pattern(label: str) -> str:
    return re.sub(r"\d+", "0", label)


def match_names(
    vocabulary: Vocabulary, labels: Collection[str], named_labels: Container[str], source: str
) -> dict[str, int]:
    """Returns the id of each label of one file that is not in `vocabulary` but equals one of its names.

    Args:
        vocabulary: The model's entities or relations.
        labels: The distinct labels of the file.
        named_labels: Labels that this update assigns a name to, and that therefore are not names themselves.
        source: The file, for the error message.

    Raises:
        InputError: Such a label could also be a new id, because the file also uses known ids, or because every name
            in it has the form of the vocabulary's ids, such as 300 among numeric ids.
    """
    unknown_labels = {label for label in labels if label not in vocabulary.ids and label not in named_labels}
    ids = {label: vocabulary.resolve_id(label) for label in sorted(unknown_labels.intersection(vocabulary.names))}
    # "New York" for the id New_York is a variant of the same label, not a possible id of another entity.
    names = [label for label, index in ids.items() if normalize_name(label) != normalize_name(vocabulary.labels[index])]
    if not names:
        return ids
    known_ids = (label for label in labels if label in vocabulary.ids)
    used_ids = [
        label for label in known_ids if normalize_name(label) != normalize_name(vocabulary.names[vocabulary.ids[label]])
    ]
    id_patterns = set(map(_get_id_pattern, vocabulary.labels))
    id_like_names = [name for name in names if _get_id_pattern(name) in id_patterns]
    if not used_ids and id_like_names != names:
        return ids
    label = (id_like_names or names)[0]
    known_id = vocabulary.labels[ids[label]]
    cause = f"the file also uses ids, such as {min(used_ids)!r}" if used_ids else "it has the form of an id"
    names_option = "--names" if vocabulary.kind == "entity" else "a relation_names file"
    raise InputError(
        f"{source}: {label!r} is ambiguous. It is the name of the {vocabulary.kind} {known_id!r}, but {cause}. "
        f"Write {known_id!r} to mean that {vocabulary.kind}, or give {label!r} a name with {names_option} to add it."
    )
