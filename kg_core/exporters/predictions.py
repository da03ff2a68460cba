"""Export of the results of `predict`, `missing` and `classify`, as CSV, JSON Lines or N-Triples."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from kg_core.data.graph import Graph
from kg_core.data.iris import check_base_iri, convert_label_to_iri
from kg_core.escaping import escape_formula, format_json_line
from kg_core.options import PREDICTION_COLUMNS
from kg_core.storage.atomic import check_new_file, check_suffix, write_atomically
from kg_core.tasks.results import ClassificationResult, DiscoveryResult
from kg_core.tasks.rules import format_rule

type Record = Mapping[str, Any]
"""A `Prediction`, `ScoredTriple` or `ClassifiedTriple`."""
type Results = Record | Iterable[Record] | DiscoveryResult | ClassificationResult

_TRIPLE_KEYS = PREDICTION_COLUMNS[:3]
_OPTIONAL_COLUMNS_BY_KEY = {"true": "true", "reasons": "evidence", "implied_by": "implied_by", "pattern": "pattern"}
_BYTE_ORDER_MARK = "\ufeff"


def _get_records(results: Results) -> Iterable[Record]:
    if isinstance(results, DiscoveryResult):
        return results.facts
    if isinstance(results, ClassificationResult):
        return results.rows
    return [results] if isinstance(results, Mapping) else results


def _iter_triple_records(records: Iterable[Record]) -> Iterator[Record]:
    """Expands each prediction into a record per answer, which completes its query. Omits skipped rows."""
    for record in records:
        if "answers" not in record and "error" not in record:
            yield record
        for answer in record.get("answers", ()):
            yield {**answer, **{key: record[key] or answer["entity"] for key in _TRIPLE_KEYS}}


def _format_json_lines(records: Iterable[Record], graph: Graph, base_iri: str) -> Iterator[str]:
    return (format_json_line(record) + "\n" for record in records)


def _iter_evidence_lines(triple: Record) -> Iterator[str]:
    for rule in triple["rules"]:
        yield from (format_rule(rule), *(f"  {instance}" for instance in rule["instances"]))
    for path in triple["reasons"]:
        yield f"{path['text']} (text similarity)" if path["by_similarity"] else path["text"]
        yield from (f"  {quote}" for quote in path["quotes"])


def _format_csv_row(triple: Record, graph: Graph) -> str:
    labels = [triple[key] for key in _TRIPLE_KEYS]
    vocabularies = graph.entities, graph.relations, graph.entities
    names = [
        vocabulary.get_display_name(vocabulary.ids[label])
        for vocabulary, label in zip(vocabularies, labels, strict=True)
    ]
    cells = [
        *map(escape_formula, labels + names),
        *(triple[key] for key in ("score", "probability", "true") if key in triple),
    ]
    if "reasons" in triple:
        cells.append(escape_formula("\n".join(_iter_evidence_lines(triple))))
    if "implied_by" in triple:
        cells.append(escape_formula(" | ".join(triple["implied_by"] or ())))
    if "pattern" in triple:
        cells.append(escape_formula(triple["pattern"] or ""))
    buffer = io.StringIO()
    csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC).writerow(cells)
    return buffer.getvalue()


def _format_csv_lines(records: Iterable[Record], graph: Graph, base_iri: str) -> Iterator[str]:
    triples = _iter_triple_records(records)
    first_triple = next(triples, {})
    optional_columns = [column for key, column in _OPTIONAL_COLUMNS_BY_KEY.items() if key in first_triple]
    yield _BYTE_ORDER_MARK + ",".join([*PREDICTION_COLUMNS, *optional_columns]) + "\r\n"
    if first_triple:
        for triple in chain([first_triple], triples):
            yield _format_csv_row(triple, graph)


def _format_ntriples_lines(records: Iterable[Record], graph: Graph, base_iri: str) -> Iterator[str]:
    """Omits the classified triples that are not true. `base_iri` is checked before the first line is requested."""
    check_base_iri(base_iri)
    return (
        "".join(f"<{convert_label_to_iri(triple[key], base_iri)}> " for key in _TRIPLE_KEYS) + ".\n"
        for triple in _iter_triple_records(records)
        if triple.get("true", True)
    )


_FORMATTERS: dict[str, Callable[[Iterable[Record], Graph, str], Iterator[str]]] = {
    ".csv": _format_csv_lines,
    ".jsonl": _format_json_lines,
    ".nt": _format_ntriples_lines,
}


def check_predictions_file(path: Path, overwrite: bool) -> None:
    """Raises InputError if `path` has an unsupported suffix, or if it exists and `overwrite` is not set."""
    check_suffix(path, _FORMATTERS)
    check_new_file(path, overwrite)


def write_predictions(path: Path, results: Results, graph: Graph, overwrite: bool, base_iri: str) -> None:
    """Writes `results` atomically, in the format of the suffix of `path`.

    Args:
        path: A .csv, .jsonl or .nt file.
        results: One record, an iterable of records, or the result of discovery or classification.
        graph: Provides the display names for CSV.
        overwrite: Whether to replace an existing file.
        base_iri: In N-Triples, the prefix of labels that are not IRIs.
    """
    check_predictions_file(path, overwrite)
    lines = _FORMATTERS[path.suffix.lower()](_get_records(results), graph, base_iri)
    write_atomically(path, lambda file: file.writelines(line.encode() for line in lines))
