"""DataFrames, Parquet and xlsx, and the selection of a reader by suffix."""

import gzip
import json

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kg_complete
from kg_core.errors import InputError
from tests.kg_core.readers.samples import HEADER, NTRIPLES_TEXT, TRIPLES, read_train_triples, write_workbook
from tests.support.files import write_rows


def test_dataframes_parquet_and_dicts_give_the_same_triples(tmp_path):
    dataframe = pd.DataFrame(TRIPLES, columns=["subject", "predicate", "object"]).assign(extra=[[1]] * len(TRIPLES))
    shuffled = dataframe[["object", "extra", "subject", "predicate"]].sample(frac=1, random_state=0)
    shuffled.to_parquet(tmp_path / "triples.parquet", row_group_size=50)
    (tmp_path / "triples.parquet.gz").write_bytes(gzip.compress((tmp_path / "triples.parquet").read_bytes()))
    arrow_table = pa.Table.from_pandas(dataframe.drop(columns="extra"))
    pq.write_table(arrow_table, tmp_path / "delta.parquet", use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY")
    unnamed = pd.DataFrame(TRIPLES)
    categorical = pd.DataFrame(TRIPLES, columns=["who", "relation", "whom"], dtype="category")
    for source in (shuffled, arrow_table, unnamed, categorical, dataframe.to_dict("records"), *tmp_path.iterdir()):
        assert read_train_triples(source) == TRIPLES


def test_dataframe_numbers_become_labels_and_missing_values_are_rejected():
    dataframe = pd.DataFrame({"head": [1.0, 12345678901.0], "relation": [7, "r"], "tail": ["007", "NA"]})
    assert read_train_triples(dataframe) == [("1", "7", "007"), ("12345678901", "r", "NA")]
    for missing_value in (float("nan"), pd.NA):
        with pytest.raises(InputError, match="DataFrame, row 2: the tail is missing"):
            read_train_triples(dataframe.assign(tail=[3, missing_value]))


def test_names_and_queries_accept_dataframes(model):
    names = pd.DataFrame({"name": ["Ann", None], "id": ["Q1", "Q2"]})
    assert kg_complete.read_graph([("Q1", "r", "Q2")], names=names).entities.names == ["Ann", ""]
    queries = pd.DataFrame({"head": ["person 1"], "relation": ["speaks"], "tail": [None]})
    assert list(model.predict_many(queries)) == [model.predict("person 1", "speaks")]


def test_workbook_cells_are_read_as_displayed(tmp_path):
    rows = [("My triples",), (), *((None, *row) for row in [HEADER, ("007", 7, 7.5), (8, "NA", True), (9, 7, "=x")])]
    path = write_workbook(tmp_path / "a.xlsx", Notes=[("Read me",)], Data=rows)
    workbook = openpyxl.load_workbook(path)
    workbook["Data"]["B5"].number_format = "000"
    workbook["Data"]["D6"].data_type = "s"
    workbook.save(path)
    assert read_train_triples(path) == [("007", "7", "7.5"), ("008", "NA", "TRUE"), ("9", "7", "=x")]


def test_workbook_with_several_sheets_requires_a_default_title_or_sheet_option(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", Nodes=[("id", "name"), ("town 1", "Ely")], Edges=[HEADER, *TRIPLES])
    assert "Ely" in kg_complete.read_graph(path, names=path).entities.names
    path = write_workbook(tmp_path / "b.xlsx", May=TRIPLES[:50], June=TRIPLES)
    with pytest.raises(InputError, match=r"'May', 'June'.*--sheet"):
        read_train_triples(path)
    assert read_train_triples(path, sheet="june") == TRIPLES


@pytest.mark.parametrize(("cell", "message"), [("#N/A", "C2 contains the error"), (2**60, "C2 is a number of over 15")])
def test_error_or_rounded_cell_is_rejected_only_in_a_used_column(tmp_path, cell, message):
    with pytest.raises(InputError, match=message):
        read_train_triples(write_workbook(tmp_path / "a.xlsx", Data=[HEADER, ("a", "r", cell)]))
    path = write_workbook(tmp_path / "b.xlsx", Data=[(*HEADER, "extra"), ("a", "r", "b", cell)])
    assert read_train_triples(path) == [("a", "r", "b")]


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet", ".ttl", ".rdf", ".jsonld", ".tsv.gz", ".xls"])
def test_content_that_does_not_match_the_suffix_is_rejected(tmp_path, suffix):
    with pytest.raises(InputError, match=f"triples{suffix}"):
        read_train_triples(write_rows(tmp_path / f"triples{suffix}", TRIPLES))


def test_predict_classify_and_extend_accept_other_formats(kgc, model, model_directory, tmp_path):
    queries_path = write_workbook(tmp_path / "queries.xlsx", Data=[HEADER, ("person 1", "speaks")])
    _, stdout, _ = kgc("predict", model_directory, "--queries", queries_path, "--json")
    assert json.loads(stdout) == model.predict("person 1", "speaks")
    pd.DataFrame(TRIPLES[:3], columns=HEADER).to_parquet(tmp_path / "triples.parquet")
    _, stdout, _ = kgc("classify", model_directory, tmp_path / "triples.parquet", "--json")
    assert len(stdout.splitlines()) == 3
    (tmp_path / "new.nt").write_text(NTRIPLES_TEXT)
    assert kg_complete.extend(model, tmp_path / "new.nt").graph.entities.names[-1] == "Ann"
