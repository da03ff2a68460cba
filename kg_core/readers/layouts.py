"""Finds the files of a dataset directory: splits, edges with nodes, OpenKE's and LibKGE's, or a single file."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from kg_core.data.graph import SPLITS
from kg_core.errors import InputError
from kg_core.options import FileFormat
from kg_core.readers.annotations import TextAttribute
from kg_core.readers.dispatch import DATA_SUFFIXES, read_table
from kg_core.readers.files import get_format_suffix
from kg_core.readers.formats.parquet import PARQUET_SUFFIXES, list_parquet_parts
from kg_core.readers.schema.header_row import drop_title_rows
from kg_core.readers.table import ContentType, Table

SPLITS_BY_STEM = {**{split: split for split in SPLITS}, "valid_labelled": "valid", "test_labelled": "test"}
"""The split that each file of triples belongs to, by its name without the suffix."""
CANONICAL_STEMS = {
    **{stem: stem for stem in (*SPLITS_BY_STEM, *map(str, TextAttribute), "types", "literals", "nodes")},
    **dict.fromkeys(("validation", "val", "dev"), "valid"),
}

# Of a directory without splits, as KGX (`x_edges.tsv`), Gephi and GraphRAG write it.
_STEM_PATTERNS = {
    "train": re.compile(r"(.*[-_. ])?(edges|triples|relationships)"),
    "nodes": re.compile(r"(.*[-_. ])?(nodes|entities)"),
}
_DOCUMENT_PATTERN = re.compile("readme|licen[cs]e|copying|citation|model.json", re.IGNORECASE)


class _IdLayout(NamedTuple):
    """The file names of a library whose triples are integer ids."""

    split_template: str
    entity_map: str
    relation_map: str
    id_column_index: int
    text_files: Mapping[str, str] = {}


_ID_LAYOUTS = {
    "OpenKE": _IdLayout("{}2id.txt", "entity2id.txt", "relation2id.txt", id_column_index=1),
    "LibKGE": _IdLayout(
        "{}.del",
        "entity_ids.del",
        "relation_ids.del",
        0,
        {"names": "entity_strings.del", "relation_names": "relation_strings.del"},
    ),
}


class DatasetFiles(NamedTuple):
    """The files of a dataset directory.

    Attributes:
        paths: By value of `CANONICAL_STEMS`.
        entity_map: The file with the label of each entity id, if the triples have ids.
        relation_map: The file with the label of each relation id.
        id_column_index: The column of the ids in the maps.
    """

    paths: dict[str, Path]
    entity_map: Path | None = None
    relation_map: Path | None = None
    id_column_index: int = 0


def _get_stem(path: Path) -> str:
    return path.name.lower().removesuffix(".gz").removesuffix(get_format_suffix(path))


def _find_file(directory: Path, name: str) -> Path | None:
    return next((path for path in (directory / name, directory / f"{name}.gz") if path.is_file()), None)


def _add_path(paths: dict[str, Path], stem: str, path: Path) -> None:
    if stem in paths:
        raise InputError(f"{path.parent} contains both {paths[stem].name} and {path.name}. Remove one.")
    paths[stem] = path


def find_dataset_files(directory: Path) -> DatasetFiles:
    """Raises InputError if `directory` has no training triples, or two files for one purpose."""
    candidates = [
        path
        for path in sorted(directory.iterdir())
        if get_format_suffix(path) in DATA_SUFFIXES
        and not path.name.startswith(".")
        and (path.is_file() or (path.is_dir() and list_parquet_parts(path)))
    ]
    paths: dict[str, Path] = {}
    for path in candidates:
        if stem := CANONICAL_STEMS.get(_get_stem(path)):
            _add_path(paths, stem, path)
    if "train" in paths:
        return DatasetFiles(paths)
    for layout in _ID_LAYOUTS.values():
        if _find_file(directory, layout.split_template.format("train")):
            names = {split: layout.split_template.format(split) for split in SPLITS} | dict(layout.text_files)
            paths |= {stem: file for stem, name in names.items() if (file := _find_file(directory, name))}
            maps = [_find_file(directory, name) for name in (layout.entity_map, layout.relation_map)]
            return DatasetFiles(paths, maps[0], maps[1], layout.id_column_index)
    for stem, pattern in _STEM_PATTERNS.items():
        for path in candidates:
            if pattern.fullmatch(_get_stem(path)) and path not in paths.values():
                _add_path(paths, stem, path)
    has_only_parts = not paths and all(
        get_format_suffix(path) in PARQUET_SUFFIXES or "=" in path.name or path.name.startswith("_")
        for path in candidates
    )
    if has_only_parts and list_parquet_parts(directory):
        return DatasetFiles({"train": directory})
    other_paths = [path for path in candidates if path not in paths.values() and not _DOCUMENT_PATTERN.match(path.name)]
    if len(other_paths) == 1 and paths.keys().isdisjoint(SPLITS_BY_STEM):
        paths["train"] = other_paths[0]
    if "train" not in paths:
        raise InputError(
            f"{directory} has no file named train or edges, such as train.tsv. Add one, or pass a file of triples."
        )
    return DatasetFiles(paths)


def read_id_map(path: Path, id_column_index: int, file_format: FileFormat) -> dict[str, str]:
    """Returns the label of each id. Ids that share a label keep apart by a suffix: `Paris#7`."""
    table = drop_title_rows(read_table(path, replace(file_format, skip_invalid=False), ContentType.NAMES))
    if len(table.columns) != 2:
        table.raise_row_error(0, "expected two cells, an id and its label, separated by a tab.")
    table = table.drop_invalid_rows(~table.get_nonempty_mask().all(axis=0), "the id or its label is missing.")
    labels_by_id: dict[str, str] = {}
    used_labels: set[str] = set()
    for label_id, label in zip(
        table.columns[id_column_index].to_list(), table.columns[1 - id_column_index].to_list(), strict=True
    ):
        labels_by_id[label_id] = f"{label}#{label_id}" if label in used_labels else label
        used_labels.add(label)
    return labels_by_id


def decode_ids(table: Table, column_indices: tuple[int, ...], labels_by_id: Mapping[str, str], map_path: Path) -> Table:
    """Replaces the ids in the columns at `column_indices` by their labels. A row with an unlisted id is invalid."""
    for index in column_indices:
        is_listed = table.columns[index].compute_mask(pc.is_in, pa.array(list(labels_by_id), pa.string()))
        table = table.drop_invalid_rows(
            ~is_listed, f"the id in column {index + 1} of the triple is not in {map_path.name}."
        )
    columns = [
        column.replace_labels(labels_by_id) if index in column_indices else column
        for index, column in enumerate(table.columns)
    ]
    return replace(table, columns=columns).add_message(f"labels from {map_path.name}")
