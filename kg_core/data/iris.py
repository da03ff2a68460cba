"""Converts labels to IRIs for RDF export, and exported IRIs back to labels."""

import re
from collections.abc import Container, Sequence
from urllib.parse import quote, unquote

from pyoxigraph import NamedNode

from kg_core.errors import InputError

# A prefixed id such as GO:0008150 has the syntax of an IRI too, so only these forms count as one.
_IRI_START = re.compile(r"[a-z][a-z0-9+.-]*://|(urn|mailto|tel|tag|did|file):", re.IGNORECASE)
_MAX_BASE_LENGTH = 2048


def _is_valid_iri(text: str) -> bool:
    try:
        NamedNode(text)
    except ValueError:
        return False
    return True


def check_base_iri(base_iri: str) -> None:
    """Raises InputError unless appending an encoded label to `base_iri` gives a valid IRI."""
    if not _is_valid_iri(f"{base_iri}a"):
        raise InputError(f"--base_iri must be the start of an IRI, such as http://example.org/; got {base_iri!r}.")


def convert_label_to_iri(label: str, base_iri: str) -> str:
    """Returns `label` if it is an IRI, with or without angle brackets, and otherwise encodes it under `base_iri`.

    A blank node is encoded too, because its label would identify nothing outside the file that defined it.
    """
    if label.startswith("<") and label.endswith(">") and _is_valid_iri(label[1:-1]):
        return label[1:-1]
    if _IRI_START.match(label) and _is_valid_iri(label):
        return label
    return base_iri + quote(label, safe="")


def _decode_iri(iri: str, base_iri: str) -> str | None:
    """The inverse of `convert_label_to_iri`, or None if no label is encoded as `iri`."""
    label = unquote(iri.removeprefix(base_iri))
    return label if label and iri.startswith(base_iri) and convert_label_to_iri(label, base_iri) == iri else None


def _infer_base_iri(iris: Sequence[str], known_labels: Container[str], *, requires_delimiter: bool) -> str | None:
    """Returns the shortest base under which every one of `iris` decodes to a known label, if there is one.

    With `requires_delimiter`, the base must not end in a letter or a digit.
    """
    shortest_iri = min(iris, key=len)
    prefixes = (shortest_iri[:length] for length in range(1, min(len(shortest_iri), _MAX_BASE_LENGTH)))
    for prefix in filter(_is_valid_iri, prefixes):
        if requires_delimiter and prefix[-1].isalnum():
            continue
        if all((_decode_iri(iri, prefix) or "") in known_labels for iri in iris):
            return prefix
    return None


def map_iris_to_labels(terms: Sequence[str], known_labels: Container[str], base_iri: str) -> dict[str, str]:
    """Returns the label of each term that is the exported form of another label.

    Args:
        terms: The distinct IRIs and blank nodes of one RDF file.
        known_labels: The entity and relation labels of the model that the file is read for.
        base_iri: IRIs under it are decoded even if their label is new. If none is under it, another base is accepted
            where it turns all the unknown IRIs of the file into known labels.
    """
    unknown_iris = [term for term in terms if term not in known_labels and not term.startswith("_:")]
    labels = {iri: f"<{iri}>" for iri in unknown_iris if f"<{iri}>" in known_labels}
    unknown_iris = [iri for iri in unknown_iris if iri not in labels]
    if unknown_iris and not any(iri.startswith(base_iri) for iri in unknown_iris):
        # Among known terms, a new IRI such as http://e.org/Q27 may end in a known label such as 7 by coincidence.
        has_other_terms = len(unknown_iris) < len(terms)
        base_iri = _infer_base_iri(unknown_iris, known_labels, requires_delimiter=has_other_terms) or base_iri
    return labels | {iri: label for iri in unknown_iris if (label := _decode_iri(iri, base_iri))}
