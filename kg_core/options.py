"""Defaults and options that the commands and the library share. Imports no NumPy, so that --help is fast."""

from dataclasses import dataclass
from typing import TypedDict

from kg_core.config import define_field
from kg_core.errors import InputError

DEFAULT_HOLDOUT = 0.1
DEFAULT_TOP = 10
DEFAULT_TEXT_ENCODER = "Xenova/all-MiniLM-L6-v2"
DEFAULT_BASE_IRI = "urn:kg-complete:"
DEFAULT_TUNING_MINUTES = 30.0
DEFAULT_TRIAL_COUNT = 100
DEFAULT_RUN_MINUTES = 5.0
DEFAULT_REPRODUCTION_DIRECTORY = "reproduction"
DEVICE_KINDS = ("cpu", "gpu", "tpu")
SPLIT_METHODS = ("random", "entity", "time")
ID_SCOPES = ("global", "type")
NO_PATHS_MESSAGE = (
    "This model has no paths to show, because it lacks the pointer component: --without or --minutes excluded it, "
    "or it did not improve the validation loss."
)
EDGE_LIST_RELATION = "linked to"
"""The relation label of every triple of a two-column edge list."""
PREDICTION_COLUMNS = ("head", "relation", "tail", "head_name", "relation_name", "tail_name", "score", "probability")
"""The leading columns of a CSV file of predictions."""
FORMULA_PATTERN = r"'*[-=+@\t\r\n]"
"""Matches the start of a cell that a spreadsheet evaluates as a formula, or of such a cell after escaping."""


@dataclass(frozen=True)
class FileFormat:
    """Overrides for the detected format of input files."""

    columns: str | None = define_field(
        default=None,
        help="The head, relation and tail columns, by name or number, as in 1,3,2. A fourth column contains "
        "true/false labels, or marks the false rows if written as not:4. Two columns are the source and target of an "
        "edge list.",
    )
    header: bool | None = define_field(
        default=None, help="Whether the first row of a triple file contains column names. Default: detected."
    )
    delimiter: str | None = define_field(
        default=None, help="The character between cells, 'tab' or 'space'. Default: detected."
    )
    encoding: str = define_field(default="utf-8", help="The text encoding of the files, such as cp1252 or utf-16.")
    sheet: str | None = define_field(
        default=None, help="The sheet that contains the triples, if a workbook has several."
    )
    undirected: bool | None = define_field(
        default=None, help="Whether every edge holds in both directions. Default: as the file states."
    )
    id_scope: str | None = define_field(
        default=None,
        choices=ID_SCOPES,
        help="Whether equal ids of different types are one entity, or each type has its own ids. Default: detected.",
    )
    skip_invalid: bool = define_field(
        default=False, help="Skip invalid rows and unknown labels, and report how many and the first few."
    )
    base_iri: str = define_field(
        default=DEFAULT_BASE_IRI, help="The prefix of labels that are not IRIs, when RDF is exported or read back."
    )

    def __post_init__(self) -> None:
        if self.id_scope not in (None, *ID_SCOPES):
            raise InputError(f"--id_scope must be one of {', '.join(ID_SCOPES)}; got {self.id_scope!r}.")


class FileOptions(TypedDict, total=False):
    """The fields of `FileFormat` as keyword arguments."""

    columns: str | None
    header: bool | None
    delimiter: str | None
    encoding: str
    sheet: str | None
    undirected: bool | None
    id_scope: str | None
    skip_invalid: bool
    base_iri: str
