"""Downloading, verifying and caching benchmarks."""

import gzip
import hashlib
import tarfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import kg_complete
from kg_core.data.graph import FALSE_SPLITS, SPLITS
from kg_core.errors import InputError
from kg_core.readers import datasets
from kg_core.readers.datasets import MIRROR_VARIABLE, Benchmark, BenchmarkFile, load_benchmarks
from tests.kg_core.readers.samples import TRIPLES
from tests.support.files import SHARED, serve_directory, write_rows
from tests.support.graphs import convert_to_labels


class Mirror(NamedTuple):
    directory: Path
    requested_paths: list[str]


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """An empty loopback mirror, and an empty cache."""
    directory = tmp_path / "mirror"
    directory.mkdir()
    monkeypatch.setattr(datasets, "user_cache_path", lambda name: tmp_path / "cache")
    monkeypatch.chdir(tmp_path)
    with serve_directory(directory) as (url, requested_paths):
        monkeypatch.setenv(MIRROR_VARIABLE, url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield Mirror(directory, requested_paths)


@pytest.fixture
def town_mirror(mirror, monkeypatch):
    """Registers the benchmark `towns`, and serves its two files."""
    directory = mirror.directory
    with tarfile.open(directory / "towns.tar.gz", "w:gz") as archive:
        for split, rows in zip(SPLITS, (TRIPLES[20:], TRIPLES[:10], TRIPLES[10:20]), strict=True):
            archive.add(write_rows(directory / f"{split}.txt", rows), f"{split}.txt")
    write_rows(directory / "names.txt", [("town 1", "Saint_Ives")])
    files = [
        BenchmarkFile(path=path, sha256=hashlib.sha256((directory / path).read_bytes()).hexdigest(), parser=parser)
        for path, parser in (("towns.tar.gz", "archive"), ("names.txt", "underscore_names"))
    ]
    monkeypatch.setitem(load_benchmarks(), "towns", Benchmark("towns", "the tests", "CC0", files))
    return mirror


def test_benchmark_is_downloaded_once_and_attributed(kgc, town_mirror):
    _, stdout, _ = kgc("info", "towns")
    assert "towns is by the tests. License: CC0." in stdout
    graph = kg_complete.read_graph("TOWNS")
    assert convert_to_labels(graph, graph.valid) == TRIPLES[:10]
    assert "Saint Ives" in graph.entities.names
    assert len(town_mirror.requested_paths) == 2


def test_modified_or_missing_download_is_rejected_and_not_cached(town_mirror):
    names_path = town_mirror.directory / "names.txt"
    original_content = names_path.read_bytes()
    names_path.write_text("modified")
    with pytest.raises(InputError, match=r"names\.txt does not match its checksum"):
        kg_complete.read_graph("towns")
    names_path.unlink()
    with pytest.raises(InputError, match=r"Cannot fetch .*names\.txt"):
        kg_complete.read_graph("towns")
    names_path.write_bytes(original_content)
    assert "Saint Ives" in kg_complete.read_graph("towns").entities.names


def test_truncated_cache_file_is_rebuilt(town_mirror, tmp_path):
    expected = kg_complete.read_graph("towns")
    (path,) = (tmp_path / "cache").glob("data/towns-*/train.tsv")
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:50]))
    np.testing.assert_array_equal(kg_complete.read_graph("towns").train, expected.train)
    assert len(town_mirror.requested_paths) == 2


def test_local_file_takes_precedence_over_benchmark_name(town_mirror, tmp_path):
    write_rows(tmp_path / "towns", [("a", "r", "b")])
    assert len(kg_complete.read_graph("towns").all_triples) == 1
    assert not town_mirror.requested_paths


@pytest.mark.skipif(not SHARED.exists(), reason="The published files are not part of the project.")
@pytest.mark.slow
def test_pinned_files_give_the_published_graphs(mirror):
    contents = [path.read_bytes() for path in (SHARED / "data" / "upstream").glob("*/*")]
    contents += [gzip.decompress(path.read_bytes()) for path in (SHARED / "data").glob("*/*.gz")]
    contents_by_checksum = {hashlib.sha256(content).hexdigest(): content for content in contents}
    for name, benchmark in load_benchmarks().items():
        for file in benchmark.files:
            path = mirror.directory / file["path"]
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents_by_checksum[file["sha256"]])
        actual = kg_complete.read_graph(name)
        expected = kg_complete.read_graph(SHARED / "data" / name)
        assert (actual.entities, actual.relations) == (expected.entities, expected.relations), name
        for split in SPLITS + FALSE_SPLITS:
            assert np.array_equal(getattr(actual, split), getattr(expected, split)), (name, split)
