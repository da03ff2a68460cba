"""A file that exceeds a limit is rejected in bounded time and memory, and reading follows no external reference."""

import gzip
import json
import subprocess
import sys
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kg_complete
from kg_core.errors import InputError
from tests.kg_core.readers.samples import TRIPLES
from tests.support.files import ROOT, serve_directory, write_rows

RDF_TEMPLATE = '<r:RDF xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:e="a:">{}</r:RDF>'
LITERAL_TEMPLATE = RDF_TEMPLATE.format(
    '<r:Description r:about="a:a"><e:p r:resource="a:b"/><e:q>{}</e:q></r:Description>'
)
EXPONENTIAL_ENTITIES = '<!ENTITY e0 "ha">' + "".join(
    f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(12)
)
NESTING_DEPTH = 100_000


def write_sparse_file(path):
    with path.open("wb") as file:
        file.truncate(2_000_000_001)


def write_oversized_gzip(path):
    path.write_bytes(gzip.compress(b" " * 10**7) * 201)


def write_oversized_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("xl/sharedStrings.xml", "")
        archive.infolist()[0].file_size = 3_000_000_000


def write_oversized_parquet(path):
    table = pa.table(dict.fromkeys("abcde", pa.repeat(True, 10_000_000)))
    with pq.ParquetWriter(path, table.schema) as writer:
        for _ in range(9):
            writer.write_table(table)


# By file name: the content or a function that writes it, and the expected message.
OVERSIZED_FILES = {
    "large.tsv": (write_sparse_file, "limit of 2,000,000,000 bytes"),
    "compressed.nt.gz": (write_oversized_gzip, "limit of 2,000,000,000 bytes"),
    "compressed.xlsx": (write_oversized_zip, "limit of 2,000,000,000 bytes"),
    "rows.parquet": (write_oversized_parquet, "limit of 400,000,000 cells"),
    "padded.csv": ("a," * 900 + "\n" + "a,b\n" * 500_000, "limit of 400,000,000 cells"),
    "wide.csv": ("a," * 2000, "limit of 1,000 columns"),
    "line.tsv": ("a\tr\tb\n" + "x" * 30_000_000, "line 2: the line exceeds the limit"),
    "quote.csv": ('a,r,b\na,r,"' + ("x" * 99 + "\n") * 300_000, "line 2: a quote opens"),
    "term.ttl": (f'<a:a> <a:p> "{"x" * 30_000_000}" .', "term that exceeds the limit"),
    "nested.ttl": ("<a:a> <a:p> " + "[ <a:p> " * NESTING_DEPTH, "limit of 1,000 levels"),
    "nested.nt": (
        "<a:a> <a:p> " + "<<( <a:a> <a:p> " * NESTING_DEPTH + "<a:b>" + " )>>" * NESTING_DEPTH + " .",
        "limit of 1,000 levels",
    ),
    "nested.jsonld": ('{"@id": "a:a", "a:p": ' * NESTING_DEPTH, "limit of 1,000 levels"),
    "nested.json": ('{"edges": [' * NESTING_DEPTH, "limit of 1,000 levels"),
    "nested.jsonl": ('["a", "r", "b"]\n' + "[" * NESTING_DEPTH, "line 2: the nesting exceeds"),
    "wide.jsonl": ("".join(f'{{"key {index}": 1}}\n' for index in range(100_000)), "limit of 1,000 columns"),
    "nested.graphml": ("<graphml>" + "<graph><node>" * NESTING_DEPTH, "limit of 1,000 levels"),
    "entities.gexf": (f"<!DOCTYPE gexf [{EXPONENTIAL_ENTITIES}]><gexf>&e12;</gexf>", "never expanded"),
    "tag.graphml": (f'<graphml><node id="{"x" * 30_000_000}"/></graphml>', "a tag exceeds the limit"),
    "line.obo": ("name: " + "x" * 30_000_000, "line 1: the line exceeds the limit"),
    "nested.rdf": (RDF_TEMPLATE.format("<r:Description><e:p>" * NESTING_DEPTH), "limit of 1,000 levels"),
    "entities.rdf": (
        f"<!DOCTYPE r [{EXPONENTIAL_ENTITIES}]>" + LITERAL_TEMPLATE.format("&e12;"),
        "limit of 10,000 characters",
    ),
    "unused.rdf": (
        f"<!DOCTYPE r [<!-- {EXPONENTIAL_ENTITIES} -->]>" + LITERAL_TEMPLATE.format(""),
        "limit of 10,000 characters",
    ),
    "repeated.rdf": (
        f'<!DOCTYPE r [<!ENTITY e "{"x" * 9000}">]>' + LITERAL_TEMPLATE.format("&e;" * 10**6),
        "2,000,000,000 bytes",
    ),
}

# Reads a valid file to load the libraries, and then every other file with 1 GB of extra memory and a 60 s timeout.
READ_WITH_LIMITS_SCRIPT = """
import json, resource, signal, sys
import psutil, kg_complete
kg_complete.read_graph(sys.argv[1])
memory_limit = psutil.Process().memory_info().vms + 1_000_000_000
resource.setrlimit(resource.RLIMIT_AS, (memory_limit, memory_limit))
for path in sys.argv[2:]:
    signal.alarm(60)
    try:
        print(json.dumps(repr(kg_complete.read_graph(path))), flush=True)
    except kg_complete.InputError as error:
        print(json.dumps(str(error)), flush=True)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Requires RLIMIT_AS.")
def test_oversized_files_are_rejected_within_memory_and_time_limits(tmp_path):
    for file_name, (content, _) in OVERSIZED_FILES.items():
        if callable(content):
            content(tmp_path / file_name)
        else:
            (tmp_path / file_name).write_text(content)
    paths = [write_rows(tmp_path / "valid.tsv", TRIPLES), *(tmp_path / file_name for file_name in OVERSIZED_FILES)]
    command = [sys.executable, "-c", READ_WITH_LIMITS_SCRIPT, *paths]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    messages = map(json.loads, process.stdout.splitlines())
    for message, (file_name, (_, expected_message)) in zip(messages, OVERSIZED_FILES.items(), strict=True):
        assert file_name in message
        assert expected_message in message


def test_brackets_in_iris_strings_and_comments_do_not_count_as_nesting(tmp_path):
    brackets = "[(<<{" * 1000
    nested_node = "[ <a:p> " * 900 + "<a:b>" + " ]" * 900
    strings = f'''"\\"{brackets}", '{brackets}', """"{brackets}\n"""'''
    (tmp_path / "a.ttl").write_text(f"<a:{'(' * 2000}> <a:p> {strings}, {nested_node}, {nested_node} . # {brackets}")
    assert len(kg_complete.read_graph(tmp_path / "a.ttl").all_triples) == 2 * 901


def test_references_to_urls_and_files_are_not_followed(tmp_path):
    (tmp_path / "context.jsonld").write_text('{"@context": {"p": "a:p"}}')
    with serve_directory(tmp_path) as (url, requested_paths):
        for reference in (f"{url}/context.jsonld", (tmp_path / "context.jsonld").as_uri(), "context.jsonld"):
            (tmp_path / "a.jsonld").write_text(json.dumps({"@context": reference, "@id": "a:a", "p": {"@id": "a:b"}}))
            with pytest.raises(InputError, match="never fetched"):
                kg_complete.read_graph(tmp_path / "a.jsonld")
            doctype = f'<!DOCTYPE r [<!ENTITY e SYSTEM "{reference}">]>'
            (tmp_path / "a.rdf").write_text(doctype + LITERAL_TEMPLATE.format("&e;"))
            with pytest.raises(InputError, match="never read"):
                kg_complete.read_graph(tmp_path / "a.rdf")
            (tmp_path / "b.rdf").write_text(f'<!DOCTYPE r SYSTEM "{reference}">' + LITERAL_TEMPLATE.format(""))
            assert len(kg_complete.read_graph(tmp_path / "b.rdf").train) == 1
    assert not requested_paths
