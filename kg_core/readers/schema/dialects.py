"""Handles the conventions of specific export formats: node rows, deleted rows, formula escapes and RDF terms."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg_core.options import FORMULA_PATTERN, PREDICTION_COLUMNS
from kg_core.readers.annotations import Annotations
from kg_core.readers.column import Column, concatenate_columns
from kg_core.readers.table import Table

_APOC_NAME_PATTERN = re.compile(r"(_id|_labels|_start|_end|_type)(:id|:label)?")
_IRI_PATTERN = r"^https?://"
_RESOURCE_PATTERN = r"^[A-Za-z_][\w+.-]*:\S+$"
_QUOTED_LITERAL_PATTERN = r'(?s)^"(.*)"(@[\w-]+|\^\^\S+)?$'


def is_prediction_file(header: list[str]) -> bool:
    """Returns whether `write_predictions` wrote this header, which a reviewer may have added columns to."""
    return set(PREDICTION_COLUMNS) <= set(header)


def _extract_node_rows(table: Table, header: list[str]) -> Table:
    """Moves the node rows of a Neo4j APOC export, which share one header with its edges, to the node table."""
    names = [match[1] if (match := _APOC_NAME_PATTERN.fullmatch(name)) else name for name in header]
    if not {"_id", "_start", "_end"} <= set(names):
        return table
    is_edge = table.select_columns([names.index("_start"), names.index("_end")]).get_nonempty_mask().any(axis=0)
    nodes = table.filter_rows(~is_edge)
    columns = [
        concatenate_columns([Column.from_strings([name]), column])
        for name, column in zip(names, nodes.columns, strict=True)
    ]
    nodes = replace(
        nodes,
        columns=columns,
        row_numbers=np.pad(nodes.row_numbers, (1, 0)),
        has_header=True,
        has_title_rows=False,
        messages=(),
        skipped_rows=(),
    )
    return replace(table.filter_rows(is_edge), node_table=nodes)


def _map_cells(table: Table, pattern: str) -> Table:
    """Replaces each match of `pattern` by its first group."""
    return replace(
        table, columns=[column.map_values(pc.replace_substring_regex, pattern, r"\1") for column in table.columns]
    )


def preprocess_rows(table: Table, header: list[str]) -> Table:
    """Applies the conventions that precede the selection of columns to the data rows `table`."""
    if is_prediction_file(header):
        return _map_cells(table, f"^'({FORMULA_PATTERN})")  # Reverts `escape_formula`.
    return _extract_node_rows(table, header)


def extract_dict_relations(table: Table) -> Table:
    """In a NetworkX edge list, inserts the relation that each edge's dict of properties names as the second column."""
    pattern = r"""^\{.*?['"](?:relation|predicate|label|type)['"]: ['"](.*?)['"][,}].*$"""
    if len(table.columns) != 3 or not len(table) or not re.match(pattern, table.get_row(0)[2]):
        return table
    heads, tails, properties = table.columns
    relations = properties.map_values(
        lambda values: pc.if_else(
            pc.match_substring_regex(values, pattern), pc.replace_substring_regex(values, pattern, r"\1"), ""
        )
    )
    return replace(table, columns=[heads, relations, tails])


def _has_rdf_terms(header: list[str]) -> bool:
    """Returns whether the columns are SPARQL variables, whose values are written as in Turtle."""
    return bool(header) and all(name.startswith("?") for name in header if name)


def _decode_rdf_terms(column: Column) -> Column:
    """Removes the brackets of IRIs, and the quotes, languages and datatypes of literals."""
    column = column.map_values(pc.replace_substring_regex, r"^<(\S*)>$", r"\1")
    column = column.map_values(pc.replace_substring_regex, _QUOTED_LITERAL_PATTERN, r"\1")
    return column.map_values(pc.replace_substring_regex, r'\\(["\\])', r"\1")


def convert_sparql_triples(triples: Table, header: list[str]) -> Table:
    """Decodes the terms of a SPARQL result. Among IRIs, a row whose tail is not one becomes a literal."""
    heads, relations, tails = triples.columns[:3]
    if _has_rdf_terms(header):
        is_literal = tails.match_pattern(r'^("|[-+.\d]|true$|false$)') & relations.match_pattern("^<")
        row_properties = {key: _decode_rdf_terms(column) for key, column in triples.row_properties.items()}
        triples = replace(triples, columns=list(map(_decode_rdf_terms, triples.columns)), row_properties=row_properties)
    elif header and relations.match_pattern(_IRI_PATTERN).all() and heads.match_pattern(_RESOURCE_PATTERN).all():
        is_literal = tails.get_nonempty_mask() & ~tails.match_pattern(
            _RESOURCE_PATTERN
        )  # The CSV format marks no literal.
    else:
        return triples
    if is_literal.all() or len(triples.columns) > 3:
        return triples
    entities, attributes, values = triples.filter_rows(is_literal).columns[:3]
    annotations = triples.annotations.merge(Annotations(literals=((entities, attributes, values),)))
    return replace(triples.filter_rows(~is_literal), annotations=annotations)


def find_action_column(header: list[str]) -> int | None:
    """Returns the index of the `:ACTION` column of a Neo4j incremental import."""
    return next((index for index, name in enumerate(header) if name.upper().endswith(":ACTION")), None)


def drop_deleted_rows(table: Table, action_index: int, role_indices: list[int]) -> Table:
    """Drops each row whose action is DELETE, and the rows of the same triple before it."""
    is_deletion = table.columns[action_index].match_pattern("(?i)^(d|delete)$")
    if not is_deletion.any():
        return table
    codes = np.column_stack([table.columns[index].codes for index in role_indices if index >= 0])
    triple_indices = np.unique(codes, axis=0, return_inverse=True)[1].ravel()
    last_deletions = np.full(len(table), -1)
    last_deletions[triple_indices[is_deletion]] = np.flatnonzero(is_deletion)
    table = table.filter_rows(np.arange(len(table)) > last_deletions[triple_indices])
    return table.add_message(f"{is_deletion.sum():,} DELETE rows dropped")


def decode_kgtk_strings(values: pa.Array) -> pa.Array:
    """Returns the text of KGTK's language-tagged strings, such as `'father'@en`."""
    return pc.replace_substring_regex(values, r"^'(.*?)'@[\w-]+(\|.*)?$", r"\1")
