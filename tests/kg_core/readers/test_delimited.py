"""TSV and CSV files: delimiters, quoting, encodings, and header and column detection."""

import csv
import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kg_complete
from kg_core.errors import InputError
from kg_core.readers import files
from kg_core.readers.formats import delimited
from tests.kg_core.readers.samples import HEADER, TRIPLES, read_train_triples
from tests.support.graphs import EDGE_CASE_LABELS


def format_rows(rows, delimiter="\t", line_ending="\n"):
    return "".join(delimiter.join(row) + line_ending for row in rows)


def format_csv(rows):
    buffer = io.StringIO()
    csv.writer(buffer).writerows(rows)
    return buffer.getvalue()


def parse_content(directory, content, file_name="triples.tsv", **options):
    """Writes `content` to a file, and returns the sorted triples that are read from it."""
    (directory / file_name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_train_triples(directory / file_name, **options)


FILE_VARIANTS = {
    "plain": format_rows(TRIPLES),
    "no trailing newline": format_rows(TRIPLES).rstrip(),
    "header": format_rows([("Subject", "Predicate", "Object"), *TRIPLES]),
    "header of unknown names": format_rows([("who", "how", "whom"), *TRIPLES]),
    "aligned with spaces": "".join(f"{head:12}{relation:11}{tail}\n" for head, relation, tail in TRIPLES),
    "title rows": "My triples\n\n" + format_rows([HEADER, *TRIPLES]),
    "blank rows": "\n" + format_rows([*TRIPLES[:9], ("", "", ""), (), *TRIPLES[9:], ("", "", "")]),
    "BOM and CRLF": "\ufeff" + format_rows(TRIPLES, line_ending="\r\n"),
    "CR": format_rows(TRIPLES, line_ending="\r"),
    "commas": format_rows(TRIPLES, ","),
    "semicolons": format_rows(TRIPLES, ";"),
    "spaces after commas": format_rows(TRIPLES, ", "),
    "all quoted": format_rows([[f'"{cell}"' for cell in row] for row in TRIPLES]),
    "duplicates": format_rows(TRIPLES * 2),
    "reordered columns": format_rows(
        [("id", "target", "source", "type"), *(("7", tail, head, relation) for head, relation, tail in TRIPLES)], ","
    ),
    "yes/no labels": format_rows(
        [("h", "r", "t", "correct"), *((*triple, "Yes") for triple in TRIPLES), ("a", "r", "b", "No")]
    ),
    "float labels": format_rows([*((*triple, "1.00") for triple in TRIPLES), ("a", "r", "b", "0.00E+00")]),
    "signed labels": format_rows([*((*triple, "1") for triple in TRIPLES), ("town 1", "knows", "town 2", "-1")]),
}
REORDERED_TEXT = format_rows((head, tail, relation) for head, relation, tail in TRIPLES)
WORD_TRIPLES = sorted(
    tuple(label.translate(str.maketrans("0123456789", "abcdefghij")) for label in row) for row in TRIPLES
)
UNKNOWN_HEADER_TEXT = format_rows([("who", "how", "whom"), *WORD_TRIPLES])


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variants_give_the_same_triples(tmp_path, variant):
    assert parse_content(tmp_path, FILE_VARIANTS[variant]) == TRIPLES


def test_gzip_and_explicit_encoding_are_decoded(tmp_path):
    assert parse_content(tmp_path, gzip.compress(format_rows(TRIPLES).encode()), "triples.tsv.gz") == TRIPLES
    assert parse_content(tmp_path, format_rows(TRIPLES).encode("utf-16"), encoding="utf-16") == TRIPLES


@pytest.mark.parametrize("format_content", [format_rows, format_csv])
def test_edge_case_labels_are_preserved_by_read_save_and_predict(tmp_path, format_content):
    triples = sorted((label, "r", EDGE_CASE_LABELS[index - 1]) for index, label in enumerate(EDGE_CASE_LABELS))
    assert parse_content(tmp_path, format_content(triples)) == triples
    kg_complete.train(tmp_path / "triples.tsv", "rotate", dim=2, epochs=1, out=tmp_path / "model")
    answers = kg_complete.load(tmp_path / "model").predict("007", "r", top=99, include_known=True)["answers"]
    assert {answer["entity"] for answer in answers} == set(EDGE_CASE_LABELS)


LABELS = st.text(st.characters(exclude_categories=["Cs", "Cc"], exclude_characters="\ufeff"), min_size=1, max_size=6)


@given(st.lists(st.tuples(*[LABELS.map(str.strip).filter(bool)] * 3), min_size=1, max_size=8))
def test_arbitrary_labels_round_trip_through_csv(tmp_path_factory, triples):
    content = format_csv([HEADER, *triples])
    assert parse_content(tmp_path_factory.mktemp("csv"), content, "triples.csv") == sorted(set(triples))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (format_rows([*TRIPLES[:5], ("a", "b"), *TRIPLES[5:]]), r"triples.tsv, line 6: the tail is missing"),
        (format_rows([*TRIPLES[:2], (), ("", "knows", "b"), *TRIPLES[5:]]), "line 4: the head is missing"),
        (
            format_rows([*TRIPLES[:5], ("Smith", " Ann", "knows", "b"), *TRIPLES[5:]], ","),
            "line 6: the row has more cells",
        ),
        (format_rows([*TRIPLES[:5], ('"a', "knows", "b"), *TRIPLES[5:]], ","), "line 6: a quote"),
        (format_rows(TRIPLES[:2]).encode() + b"caf\xe9\tknows\tb\n", "line 3: the bytes are not utf-8"),
        (REORDERED_TEXT, "head, tail, relation.*--columns"),
        (format_rows((*triple, "wiki", "en") for triple in TRIPLES), "5 columns.*--columns"),
        (UNKNOWN_HEADER_TEXT, "may be a header"),
        ("head,relation,tail,label\na,r,b,1\na,r,c,n/a\nb,r,c,0\n", "line 3: the label must be.*got 'n/a'"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_invalid_or_ambiguous_file_is_rejected_with_its_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        parse_content(tmp_path, content)


def test_format_options_resolve_an_ambiguous_file(tmp_path):
    assert parse_content(tmp_path, REORDERED_TEXT, columns="1,3,2") == TRIPLES
    assert parse_content(tmp_path, UNKNOWN_HEADER_TEXT, header=True) == WORD_TRIPLES
    assert parse_content(tmp_path, UNKNOWN_HEADER_TEXT, columns="who,how,whom") == WORD_TRIPLES


def test_triple_that_resembles_a_header_is_read_as_data(tmp_path):
    triples = [("subject", "type", "object"), ("subject", "type", "noun"), ("verb", "type", "object")]
    assert parse_content(tmp_path, format_rows(triples)) == sorted(triples)


@pytest.mark.parametrize("block_size", [7, 50, 333])
def test_rows_and_line_numbers_do_not_depend_on_block_size(tmp_path, monkeypatch, block_size):
    monkeypatch.setattr(files, "_BLOCK_SIZE", block_size)
    monkeypatch.setattr(delimited, "_MIN_MERGE_BYTES", 100)
    rows = [(*HEADER, "note"), *((*triple, 'a "b"\r\n\n' * (len(triple[0]) % 3)) for triple in TRIPLES[:70])]
    assert parse_content(tmp_path, format_csv(rows)) == TRIPLES[:70]
    with pytest.raises(InputError, match=f"line {len(format_csv(rows).splitlines()) + 1}: the tail is missing"):
        parse_content(tmp_path, format_csv([*rows, ("a", "r")]))


def test_unbalanced_quote_in_tsv_does_not_merge_rows(tmp_path):
    triples = sorted([('"open', "knows", "town 1"), *TRIPLES])
    assert parse_content(tmp_path, format_rows(triples)) == triples


def test_column_order_check_accepts_more_relations_than_entities(tmp_path):
    triples = sorted({(f"e{index % 14}", f"r{index % 55}", f"e{index % 13}") for index in range(900)})
    assert parse_content(tmp_path, format_rows(triples)) == triples


def test_byte_limit_applies_after_decompression(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 5000)
    with pytest.raises(InputError, match="limit of 5,000 bytes"):
        parse_content(tmp_path, gzip.compress(b"a\tr\tb\n" * 1000), "triples.tsv.gz")
