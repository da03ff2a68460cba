"""Downloads public benchmarks from pinned URLs, verifies them, and caches each as a dataset directory."""

import csv
import hashlib
import io
import json
import os
import re
import shutil
import tarfile
import tomllib
import zipfile
import zlib
from collections.abc import Callable, Sequence
from functools import cache
from importlib import resources
from pathlib import Path
from typing import NamedTuple, NotRequired, TypedDict

from platformdirs import user_cache_path

from kg_core.data.graph import SPLITS
from kg_core.errors import InputError
from kg_core.progress import log
from kg_core.runtime.locking import lock_directory

DEFAULT_BASE_URL = "https://raw.githubusercontent.com"
MIRROR_VARIABLE = "KGC_DATA_MIRROR"

_CHECKSUM_FILE = "checksum.sha256"

type RowsByStem = dict[str, Sequence[Sequence[str]]]
"""The rows of each output file, by its name without the suffix."""


class BenchmarkFile(TypedDict):
    """A file to download.

    Attributes:
        path: A GitHub repository, a commit and a file, relative to the base URL.
        sha256: The hexadecimal digest of the content.
        parser: A key of `_PARSERS`.
        stem: The output file, for the parsers that do not determine it.
    """

    path: str
    sha256: str
    parser: str
    stem: NotRequired[str]


class Benchmark(NamedTuple):
    """An entry of datasets.toml."""

    name: str
    credit: str
    license: str
    files: list[BenchmarkFile]
    has_extra_text: bool = False
    """Whether the text files also cover entities without triples, which must not become candidates."""

    def format_attribution(self) -> str:
        return f"{self.name} is by {self.credit}. License: {self.license}."


@cache
def load_benchmarks() -> dict[str, Benchmark]:
    entries = tomllib.loads((resources.files("kg_core.readers") / "datasets.toml").read_text("utf-8"))
    return {name: Benchmark(name, **entry) for name, entry in entries.items()}


def find_benchmark(data: object) -> Benchmark | None:
    """Returns the benchmark named `data`, ignoring case. A file or directory of that name takes precedence."""
    return load_benchmarks().get(data.lower()) if isinstance(data, str) and not Path(data).exists() else None


def _parse_tsv(content: bytes) -> list[list[str]]:
    return [line.decode().split("\t") for line in content.splitlines() if line]


def _parse_rows(content: bytes, stem: str) -> RowsByStem:
    return {stem: _parse_tsv(content)}


def _parse_false_triples(content: bytes, stem: str) -> RowsByStem:
    return {stem: [(*row, "-1") for row in _parse_tsv(content)]}


def _parse_archive(content: bytes, stem: str) -> RowsByStem:
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        return {split: _parse_tsv(file.read()) for split in SPLITS if (file := archive.extractfile(f"{split}.txt"))}


def _parse_underscore_names(content: bytes, stem: str) -> RowsByStem:
    return {"names": [(label, name.replace("_", " ")) for label, name in _parse_tsv(content)]}


def _parse_wordnet_ids(content: bytes, stem: str) -> RowsByStem:
    """Derives each name from an id such as `__spiritual_bouquet_1`, whose last number is the word sense."""
    labels = [label for (label,) in _parse_tsv(content)]
    return {"names": [(label, re.sub(r"(?<=[^_])_+\d+$", "", label).replace("_", " ")) for label in labels]}


def _parse_first_sentences(content: bytes, stem: str) -> RowsByStem:
    """Each text has the form `name -- sentence`, with backslash escapes."""

    def unescape_text(text: str) -> str:
        return re.sub(r"\\[nrt]", " ", text).replace('\\"', '"').removesuffix("\\")

    return {"descriptions": [(label, unescape_text(text.partition(" -- ")[2])) for label, text in _parse_tsv(content)]}


def _parse_relation_json(content: bytes, stem: str) -> RowsByStem:
    return {"relation_names": [(label, relation["label"]) for label, relation in json.loads(content).items()]}


def _parse_codex_zip(content: bytes, stem: str) -> RowsByStem:
    text = zipfile.ZipFile(io.BytesIO(content)).read("codex-s/entity_text.tsv").decode()
    rows = list(csv.DictReader(io.StringIO(text), delimiter="\t"))
    return {f"{column}s": [(row["qid"], row[column]) for row in rows] for column in ("name", "description")}


_PARSERS: dict[str, Callable[[bytes, str], RowsByStem]] = {
    "rows": _parse_rows,
    "false_triples": _parse_false_triples,
    "archive": _parse_archive,
    "underscore_names": _parse_underscore_names,
    "wordnet_ids": _parse_wordnet_ids,
    "first_sentences": _parse_first_sentences,
    "relation_json": _parse_relation_json,
    "codex_zip": _parse_codex_zip,
}


def _download_file(file: BenchmarkFile, download_directory: Path) -> bytes:
    """Returns the verified content of `file`. No request is made if `download_directory` already has it."""
    import pooch  # Slow to import, and only needed until the benchmark is cached.

    url = f"{os.environ.get(MIRROR_VARIABLE, DEFAULT_BASE_URL).rstrip('/')}/{file['path']}"
    log.info(f"Fetching {url}")
    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(pooch.retrieve(url, f"sha256:{file['sha256']}", file["sha256"], download_directory)).read_bytes()
    except ValueError:
        raise InputError(f"{url} does not match its checksum, so it was discarded.") from None
    except OSError as error:
        raise InputError(
            f"Cannot fetch {url} ({type(error).__name__}). Pass a directory that contains the data, "
            f"or set {MIRROR_VARIABLE} to a mirror of {DEFAULT_BASE_URL}."
        ) from None


def _compute_checksum(directory: Path) -> bytes:
    digest = hashlib.sha256()
    for path in sorted(directory.glob("*.tsv")):
        digest.update(path.name.encode() + path.read_bytes())
    return digest.hexdigest().encode()


def _has_valid_checksum(directory: Path) -> bool:
    path = directory / _CHECKSUM_FILE
    return path.is_file() and path.read_bytes() == _compute_checksum(directory)


def _write_benchmark(benchmark: Benchmark, directory: Path) -> None:
    rows_by_stem: RowsByStem = {}
    for file in benchmark.files:
        content = _download_file(file, directory.parent / "downloads")
        rows_by_stem |= _PARSERS[file["parser"]](content, file.get("stem", ""))
    if benchmark.has_extra_text:
        entity_labels = {label for split in SPLITS for row in rows_by_stem[split] for label in (row[0], row[2])}
        for stem in ("names", "descriptions"):
            rows_by_stem[stem] = [row for row in rows_by_stem[stem] if row[0] in entity_labels]
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    for stem, rows in rows_by_stem.items():
        lines = ("\t".join(" ".join(cell.split()) for cell in row) + "\n" for row in rows)
        (directory / f"{stem}.tsv").write_text("".join(lines), "utf-8")
    (directory / _CHECKSUM_FILE).write_bytes(_compute_checksum(directory))


def fetch_benchmark(benchmark: Benchmark) -> Path:
    """Returns the benchmark's directory in the user's cache, which is rebuilt if it is incomplete or corrupt."""
    directory_name = f"{benchmark.name}-{zlib.crc32(json.dumps(benchmark).encode()):08x}"
    directory = user_cache_path("kg-complete") / "data" / directory_name
    if not _has_valid_checksum(directory):
        with lock_directory(directory.parent):
            if not _has_valid_checksum(directory):  # Another process may have built it while holding the lock.
                _write_benchmark(benchmark, directory)
    return directory
