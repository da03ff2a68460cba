"""Converts RDF statements to a table of triples between resources, with their literals as annotations."""

import sys
from array import array
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from kg_core.data.arrays import Ids, Triples, pack_pairs
from kg_core.data.attributes import TYPE_RELATIONS
from kg_core.readers.annotations import Annotations, TextAttribute, TextByLabel
from kg_core.readers.column import Column
from kg_core.readers.table import RowProperty, Table

type Statement = tuple[str, str, str, str | None]
"""The subject, the predicate, the object, and the object's language: empty if it has none, None if it is a resource."""

_RDFS = "http://www.w3.org/2000/01/rdf-schema#"
_OWL = "http://www.w3.org/2002/07/owl#"
_SKOS = "http://www.w3.org/2004/02/skos/core#"
_FOAF = "http://xmlns.com/foaf/0.1/"
_SCHEMA_ORG_PREFIXES = ("http://schema.org/", "https://schema.org/")
_DUBLIN_CORE_PREFIXES = ("http://purl.org/dc/terms/", "http://purl.org/dc/elements/1.1/")
# In descending priority.
_TEXT_PREDICATES = {
    TextAttribute.NAMES: (
        f"{_SKOS}prefLabel",
        f"{_RDFS}label",
        *(f"{prefix}name" for prefix in (*_SCHEMA_ORG_PREFIXES, _FOAF)),
        "http://dbpedia.org/ontology/name",
        *(f"{prefix}title" for prefix in _DUBLIN_CORE_PREFIXES),
    ),
    TextAttribute.DESCRIPTIONS: (
        f"{_SKOS}definition",
        "http://purl.obolibrary.org/obo/IAO_0000115",
        *(f"{prefix}description" for prefix in _SCHEMA_ORG_PREFIXES + _DUBLIN_CORE_PREFIXES),
        f"{_RDFS}comment",
        "http://dbpedia.org/ontology/abstract",
    ),
}
_ATTRIBUTE_AND_RANK_BY_PREDICATE = {
    iri: (attribute, rank) for attribute, iris in _TEXT_PREDICATES.items() for rank, iri in enumerate(iris)
}
_LANGUAGE_RANKS = {"en": 0, "": 1, "mul": 2}
"""English has priority, because the default text encoder is an English model."""
_OTHER_LANGUAGE_RANK = len(_LANGUAGE_RANKS)

type _BestTexts = dict[tuple[TextAttribute, int], tuple[int, int, str, str]]
"""For each attribute and term code, the minimum of (language rank, predicate rank, language, text)."""


def _get_language_rank(language: str) -> int:
    return _LANGUAGE_RANKS.get(language.partition("-")[0], _OTHER_LANGUAGE_RANK)


def _select_triples(triples: Triples, codes_by_label: dict[str, int], *predicates: str) -> Triples:
    return triples[np.isin(triples[:, 1], [codes_by_label.get(predicate, -1) for predicate in predicates])]


def _flatten_restrictions(triples: Triples, codes_by_label: dict[str, int]) -> tuple[Triples, int]:
    """Replaces `C subClassOf [onProperty p; someValuesFrom D]`, where p and D are named, by the triple (C, p, D).

    Returns:
        The triples, and the number of replaced restrictions.
    """
    fillers = _select_triples(triples, codes_by_label, f"{_OWL}someValuesFrom", f"{_OWL}hasValue")
    if not len(fillers):
        return triples, 0
    is_blank = np.array([label.startswith("_:") for label in codes_by_label])
    on_properties = _select_triples(triples, codes_by_label, f"{_OWL}onProperty")
    properties, classes = np.full((2, len(is_blank)), -1, np.int32)
    for targets, rows in ((properties, on_properties), (classes, fillers)):
        rows = rows[is_blank[rows[:, 0]] & ~is_blank[rows[:, 2]]]
        targets[rows[:, 0]] = rows[:, 2]
    parent_codes = [codes_by_label.get(iri, -1) for iri in (f"{_RDFS}subClassOf", f"{_OWL}equivalentClass")]
    is_axiom = (
        np.isin(triples[:, 1], parent_codes)
        & ~is_blank[triples[:, 0]]
        & (np.minimum(properties, classes)[triples[:, 2]] >= 0)
    )
    heads, _, restrictions = triples[is_axiom].T
    # A restriction that is also part of another expression keeps its own triples.
    unused_restrictions = np.setdiff1d(restrictions, triples[~is_axiom, 2])
    flat_triples = np.column_stack([heads, properties[restrictions], classes[restrictions]])
    return np.concatenate([triples[~is_axiom & ~np.isin(triples[:, 0], unused_restrictions)], flat_triples]), len(heads)


def _select_best_language(literals: Ids, languages: Column) -> np.ndarray:
    """Returns whether each literal is untagged, or in the preferred language of its subject and predicate."""
    sorted_languages = sorted(
        languages.values.to_pylist(), key=lambda language: (_get_language_rank(language), language)
    )
    ranks = languages.get_indices(pa.array(sorted_languages, pa.string()))
    _, groups = np.unique(pack_pairs(literals[:, 0], literals[:, 1]), return_inverse=True)
    best_ranks = np.full(len(literals), len(sorted_languages))
    np.minimum.at(best_ranks, groups, ranks)
    return (ranks == best_ranks[groups]) | ~languages.get_nonempty_mask()


def _build_texts(best_texts: _BestTexts, labels: list[str], is_entity: np.ndarray) -> dict[TextAttribute, TextByLabel]:
    texts: dict[TextAttribute, TextByLabel] = {attribute: {} for attribute in TextAttribute}
    for (attribute, code), (*_, text) in best_texts.items():
        if is_entity[code]:
            texts[attribute][labels[code]] = text
        if attribute is TextAttribute.NAMES:
            texts[TextAttribute.RELATION_NAMES][labels[code]] = text
    texts[TextAttribute.ATTRIBUTE_NAMES] = texts[TextAttribute.RELATION_NAMES]
    return texts


def build_rdf_table(
    source: str,
    statements: Iterable[Statement],
    format_name: str,
    rename_terms: Callable[[list[str], Triples], list[str]] | None = None,
) -> Table:
    """Returns the statements whose object is an IRI or a blank node.

    Args:
        source: The path or a description of the input, for messages.
        statements: Blank nodes start with `_:`.
        format_name: The syntax, for the message on how the source was read.
        rename_terms: Takes the distinct terms and the triples of their indices, and returns the final labels.
    """
    codes_by_label: dict[str, int] = {}
    triple_codes = array("i")
    literal_terms: list[tuple[str, str]] = []
    literal_values: list[str] = []
    literal_languages: list[str] = []
    best_texts: _BestTexts = {}
    text_candidates: set[tuple[int, int, str]] = set()

    def encode_term(label: str) -> int:
        return codes_by_label.setdefault(label, len(codes_by_label))

    for subject, predicate, value, language in statements:
        if language is None:
            triple_codes.extend((encode_term(subject), encode_term(predicate), encode_term(value)))
        elif not (text := " ".join(value.replace("\0", " ").split())):
            continue
        elif attribute_and_rank := _ATTRIBUTE_AND_RANK_BY_PREDICATE.get(predicate):
            attribute, predicate_rank = attribute_and_rank
            key = attribute, encode_term(subject)
            candidate = _get_language_rank(language), predicate_rank, language, text
            best_texts[key] = min(best_texts.get(key, candidate), candidate)
            text_candidates.add((key[1], attribute is TextAttribute.NAMES, text))
        else:
            literal_terms.append((sys.intern(subject), sys.intern(predicate)))
            literal_values.append(text)
            literal_languages.append(language)

    triples = np.array(triple_codes, np.int32).reshape(-1, 3)
    labels = list(codes_by_label) if rename_terms is None else rename_terms(list(codes_by_label), triples)
    # Terms that occur only with literals are added last, so that they do not change the labels of anonymous nodes.
    literals = np.array(
        [(encode_term(subject), encode_term(predicate)) for subject, predicate in literal_terms], np.int32
    ).reshape(-1, 2)
    labels += list(codes_by_label)[len(labels) :]
    triples, restriction_count = _flatten_restrictions(triples, codes_by_label)
    # A term that occurs only as a predicate gets no text or literal, which would make it a candidate entity.
    is_entity = np.ones(len(labels), bool)
    is_entity[np.concatenate([triples[:, 1], literals[:, 1]])] = False
    is_blank = np.array([label.startswith("_:") for label in labels], bool)
    is_entity[literals[is_blank[literals[:, 0]], 0]] = False
    is_entity[[code for _, code in best_texts if is_blank[code]]] = True
    is_entity[triples[:, [0, 2]]] = True
    is_kept = _select_best_language(literals, Column.from_strings(literal_languages)) & is_entity[literals[:, 0]]

    messages = [format_name]
    if restriction_count:
        messages.append(f"{restriction_count:,} OWL restrictions read as triples")
    if best_texts:
        messages.append(f"{len(best_texts):,} literals used as names or descriptions")
    if omitted_count := len(text_candidates) - len(best_texts) + int((~is_kept).sum()):
        messages.append(
            f"{omitted_count:,} literals left out: alternative names or texts, translations, or not of an entity"
        )
    values = pa.array(labels, pa.string())
    literal_columns = (
        Column(values, literals[is_kept, 0]),
        Column(values, literals[is_kept, 1]),
        Column.from_strings(literal_values)[is_kept],
    )
    table = Table(
        source,
        columns=[Column(values, codes) for codes in triples.T],
        row_numbers=np.arange(1, len(triples) + 1),
        messages=tuple(messages),
        row_unit="triple",
        has_triple_columns=True,
        is_rdf=True,
        annotations=Annotations(_build_texts(best_texts, labels, is_entity), literals=(literal_columns,)),
    )
    type_triples = _select_triples(triples, codes_by_label, *TYPE_RELATIONS)
    symmetric_properties = type_triples[type_triples[:, 2] == codes_by_label.get(f"{_OWL}SymmetricProperty", -1), 0]
    if not len(symmetric_properties):
        return table
    is_undirected = Column.from_strings(["", "1"])[np.isin(triples[:, 1], symmetric_properties).astype(np.int32)]
    return replace(table, row_properties={RowProperty.UNDIRECTED: is_undirected})
