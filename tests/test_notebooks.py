"""Runs the Colab notebooks on a CPU, with small inputs."""

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient

from tests.support.files import ROOT, write_rows
from tests.support.graphs import build_town_triples


@pytest.fixture
def run_notebook(tmp_path, monkeypatch):
    """A function that runs a notebook in `tmp_path` with `parameters`, and returns each output's data by MIME type."""
    write_rows(tmp_path / "towns.tsv", build_town_triples())
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")

    def execute_notebook(file_name, **parameters):
        notebook = nbformat.read(ROOT / "notebooks" / file_name, as_version=4)
        (parameter_cell,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
        for name, value in (parameters | {"DEVICE": "cpu"}).items():
            assert f"\n{name} = " in parameter_cell.source
            parameter_cell.source += f"\n{name} = {value!r}"
        NotebookClient(notebook, timeout=400, resources={"metadata": {"path": tmp_path}}).execute()
        return [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())]

    return execute_notebook


@pytest.mark.slow
def test_graph_notebook_shows_explained_predictions(run_notebook, tmp_path):
    outputs = run_notebook("your-graph.ipynb", TRIPLES="towns.tsv")
    tables = [output["text/html"] for output in outputs if "text/html" in output]
    assert len(tables) == 3
    assert all("paths" in table and table.count("person") > 10 for table in tables[1:])
    assert len(pd.read_csv(next(tmp_path.glob("run-*/missing.csv")))) == 100


def test_population_benchmark_notebook_shows_summary_and_plots(run_notebook):
    outputs = run_notebook(
        "population-benchmark.ipynb",
        DATA="towns.tsv",
        SETTINGS={"dim": 8, "entities": "free"},
        SEARCHES=["pso"],
        POPULATIONS=[2],
        SEEDS=2,
        MINUTES=0.005,
    )
    assert sum("image/png" in output for output in outputs) == 6
    assert any("pso" in output.get("text/html", "") for output in outputs)
