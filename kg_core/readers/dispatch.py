"""Selects the reader for a file or a Python object. A file with an unknown suffix is read as delimited text."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeGuard

from kg_core.errors import InputError
from kg_core.options import FileFormat
from kg_core.readers.files import get_format_suffix
from kg_core.readers.formats.dataframe import is_dataframe, read_dataframe
from kg_core.readers.formats.delimited import read_delimited
from kg_core.readers.formats.json_graph import is_json_ld, read_json
from kg_core.readers.formats.objects import convert_object
from kg_core.readers.formats.obo import read_obo
from kg_core.readers.formats.parquet import PARQUET_SUFFIXES, read_parquet
from kg_core.readers.formats.rdf import RDF_FORMATS_BY_SUFFIX, read_rdf
from kg_core.readers.formats.xml_graph import is_xml_graph, read_xml_graph
from kg_core.readers.table import ContentType, Table

_XLSX_SUFFIXES = (".xlsx", ".xlsm")
_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
_XML_GRAPH_SUFFIXES = (".graphml", ".gexf")
_ADVICE_BY_UNSUPPORTED_SUFFIX = {
    **dict.fromkeys((".xls", ".xlsb", ".ods", ".numbers"), "Save it as xlsx or CSV."),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z"), "Extract it first."),
    ".gml": "Save it as GraphML.",
}
DATA_SUFFIXES = {
    *("", ".tsv", ".csv", ".txt", ".xls", ".zip", ".tar", ".obo"),
    *PARQUET_SUFFIXES,
    *_XLSX_SUFFIXES,
    *_JSON_LINES_SUFFIXES,
    *_XML_GRAPH_SUFFIXES,
    *RDF_FORMATS_BY_SUFFIX,
} - {".xml"}
"""In a dataset directory, files with any other suffix are ignored."""

_TRIPLE_SHEET_TITLES = ("triples", "edges", "facts", "relationships", "links")


def is_path(source: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(source, str | os.PathLike)


def _read_file(path: Path, file_format: FileFormat, content_type: ContentType) -> Table:
    suffix = get_format_suffix(path)
    has_triples = content_type is ContentType.TRIPLES
    if suffix in PARQUET_SUFFIXES or path.is_dir():
        return read_parquet(path)
    if suffix in _ADVICE_BY_UNSUPPORTED_SUFFIX:
        raise InputError(f"{path}: {suffix} files are not supported. {_ADVICE_BY_UNSUPPORTED_SUFFIX[suffix]}")
    if suffix in _XML_GRAPH_SUFFIXES or (suffix == ".xml" and is_xml_graph(path)):
        return read_xml_graph(path, file_format.encoding)
    if suffix in (*_JSON_LINES_SUFFIXES, ".srj") or (suffix == ".json" and not is_json_ld(path, file_format.encoding)):
        return read_json(
            path,
            file_format.encoding,
            is_line_format=suffix in _JSON_LINES_SUFFIXES,
            skips_invalid=file_format.skip_invalid,
            allow_mapping=not has_triples,
        )
    if suffix in RDF_FORMATS_BY_SUFFIX:
        return read_rdf(path, file_format)
    if suffix == ".obo":
        return read_obo(path, file_format.encoding)
    if suffix in _XLSX_SUFFIXES:
        from kg_core.readers.formats.xlsx import read_sheet  # openpyxl is slow to import.

        default_titles = _TRIPLE_SHEET_TITLES if has_triples else (content_type.value, "nodes", "entities")
        return read_sheet(path, file_format.sheet if has_triples else None, default_titles)
    return read_delimited(path, file_format, is_single_column=content_type is ContentType.CANDIDATES)


def read_table(source: Any, file_format: FileFormat, content_type: ContentType) -> Table:
    """Reads all the cells of a path or a Python object, including any title and header rows."""
    if is_path(source):
        table = _read_file(Path(source), file_format, content_type)
    elif is_dataframe(source):
        table = read_dataframe(source)
    else:
        table = convert_object(source, content_type)
    return replace(table, skips_invalid=file_format.skip_invalid)
