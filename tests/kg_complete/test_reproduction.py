"""`kgc reproduce`: the papers' tables and the cache of runs."""

import json

import pytest

import kg_complete
from cone_jax.config import build_config
from cone_jax.presets import PRESETS, apply_preset
from kg_complete.experiments.population_benchmark import BenchmarkResult
from kg_complete.experiments.published import LINK_PREDICTION_TABLES
from kg_complete.experiments.runs import get_row_overrides
from kg_complete.registry import validate_model_overrides
from kg_core.data.graph import SPLITS
from tests.support.files import SHARED, write_rows
from tests.support.graphs import convert_to_labels


@pytest.fixture
def data_directories(town_graph, tmp_path, monkeypatch):
    """The `data` and `out` arguments of `reproduce`. Every dataset is a copy of `town_graph`."""
    monkeypatch.setattr("jax.clear_caches", lambda: None)
    entities = town_graph.entities
    for dataset in ("wn18rr", "fb15k", "fb15k-237", "wn18", "wn11"):
        dataset_directory = tmp_path / "data" / dataset
        dataset_directory.mkdir(parents=True)
        for split in SPLITS:
            write_rows(dataset_directory / f"{split}.tsv", convert_to_labels(town_graph, getattr(town_graph, split)))
        write_rows(dataset_directory / "descriptions.tsv", zip(entities.labels, entities.descriptions, strict=True))
    return {"data": tmp_path / "data", "out": tmp_path / "out"}


def test_reproduce_trains_selected_rows_once_and_marks_others_as_not_run(kgc, data_directories):
    flags = "--data", data_directories["data"], "--out", data_directories["out"], "--datasets", "fb15k"
    status, stdout, stderr = kgc("reproduce", "table4", *flags, "--rows", "rotate", "--minutes", 0.5, "--json")
    results = {result["row"]: result for result in map(json.loads, stdout.splitlines())}
    assert (status, stderr.count("Training rotate")) == (0, 1)
    assert results["RotatE"]["paper"] == {"mr": 57, "raw hits@10": 0.502, "hits@10": 0.846, "mrr": 0.707}
    assert results["RotatE"]["ours"]["mrr"] > 0.3
    assert (results["ConvE"]["ours"], results["ConvE"]["note"]) == (None, "not run")

    (run_file,) = data_directories["out"].rglob("*.json")
    run = json.loads(run_file.read_text())
    assert run_file == data_directories["out"] / "fb15k" / "model=rotate.json"
    assert run.keys() == {"minutes", "seconds", "settings", "test", "stop_reason", "stages", "limitations"}
    assert "by_relation" not in run["test"]

    status, stdout, stderr = kgc("reproduce", 8, *flags, "--rows", "RotatE")
    (line,) = (line for line in stdout.splitlines() if " RotatE" in line)
    assert "Training" not in stderr
    assert f"{run['test']['by_side_and_category']['tail N-1']['hits@10']:.3f} (0.976)" in line
    assert "s of 30" in line


@pytest.mark.slow
def test_count_tables_match_graph_and_model_arrays(data_directories, town_graph):
    dataset_sizes = kg_complete.reproduce("table3", **data_directories).lines[0]["ours"]
    assert dataset_sizes["train"] == len(town_graph.train)
    parameter_counts = kg_complete.reproduce("table9", **data_directories).lines[-1]["ours"]
    assert (parameter_counts["decoder"], parameter_counts["extra info"]) == (100 * (69 + 3), 120 * 69)
    assert parameter_counts["encoder"] == 3 * 100**2 + 4 * 100 + 1 + 6 * 100
    semantic_row = kg_complete.reproduce("figure5", **data_directories).lines[2]
    assert (semantic_row["row"], semantic_row["ours"]["mean"]) == ("Semantic", 60 / 69)
    assert (data_directories["out"] / "figure5-fb15k-237.png").read_bytes()[:4] == b"\x89PNG"


def test_ntn_table_summarizes_and_caches_population_benchmark(data_directories, monkeypatch):
    def run_stub_benchmark(graph, *, seeds, minutes, out):
        metrics = {"population": 1, "cost": 1, "candidates_per_second": 1, "accuracy": None, "evaluations_to_target": 9}
        runs = [
            metrics | {"search": search, "generations_to_target": 4 + 2 * seed, "seconds_to_target": 3.0}
            for search in ("lbfgs", "sa", "ga", "pso")
            for seed in range(seeds)
        ]
        return BenchmarkResult(runs, 1.0)

    monkeypatch.setattr("kg_complete.experiments.population_benchmark.benchmark", run_stub_benchmark)
    result = kg_complete.reproduce("ntn", **data_directories).lines[2]
    assert result["ours"] == {"generations": 6, "seconds each": 0.5, "seconds": 3}
    assert result["paper"]["seconds"] == 4620
    assert kg_complete.reproduce("ntn", run=False, **data_directories).lines[2] == result


def test_every_table_row_has_valid_overrides():
    for row_name in {row_name for table in LINK_PREDICTION_TABLES.values() for row_name in table.rows}:
        overrides = get_row_overrides(row_name)
        validate_model_overrides(overrides.pop("model"), overrides)


def test_every_preset_is_valid_and_overrides_take_precedence():
    assert {(preset.decoder, preset.name) for preset in PRESETS} >= {("rotate", "wn18rr"), ("conve", "fb15k-237")}
    for preset in PRESETS:
        for model_name in (preset.decoder, f"cone-{preset.decoder}"):
            overrides = apply_preset(model_name, {"preset": preset.name, "epochs": 3, "dim": 8})
            config = build_config(model_name, validate_model_overrides(model_name, overrides), 9, 2, 50)
            assert (config.dim, config.epochs) == (8, 3)
            for name in preset.overrides.keys() & {"negatives", "regularization"}:
                assert getattr(config, name) == preset.overrides[name]


@pytest.mark.skipif(not SHARED.exists(), reason="The published datasets are not part of the project.")
@pytest.mark.slow
def test_published_parameter_count_excludes_gates_and_encoder_relations(tmp_path):
    counts = kg_complete.reproduce("table9", data=SHARED / "data", out=tmp_path).lines[-1]["ours"]
    assert counts["by the formula"] == 3_454_020
    assert counts["total"] - counts["gates and biases"] - 2 * 1345 * 100 == 3_454_020 + 101
