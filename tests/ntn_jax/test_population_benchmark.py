"""The comparison of the NTN's searches: `kgc benchmark`."""

import itertools
import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

import kg_complete
from kg_core.errors import InputError
from ntn_jax.trainer import SearchTrainer
from tests.support.files import write_rows
from tests.support.graphs import build_town_triples

RUN_KEYS = [
    *("search", "population", "seed", "cost", "evaluations", "seconds", "generations", "candidates_per_second"),
    *("valid_accuracy", "accuracy", "stop_reason", "history"),
    *("target_cost", "generations_to_target", "evaluations_to_target", "seconds_to_target"),
]


@pytest.fixture
def triples_file(tmp_path):
    return write_rows(tmp_path / "triples.tsv", build_town_triples())


def test_benchmark_prints_runs_and_table_and_writes_figures(kgc, triples_file, tmp_path):
    command = ("benchmark", triples_file, "--searches", "lbfgs,ga", "--populations", "2,3", "--dim", 8, "--seeds", 2)
    status, stdout, _ = kgc(*command, "--minutes", 0.003, "--inertia", 1)
    assert (status, stdout) == (2, "")

    output_directory = tmp_path / "results"
    status, stdout, _ = kgc(*command, "--minutes", 0.003, "--json", "--out", output_directory)
    assert status == 0
    runs = [json.loads(line) for line in stdout.splitlines()]
    groups = [("lbfgs", 1), ("ga", 2), ("ga", 3)]
    expected_run_ids = [(*group, seed) for group in groups for seed in (0, 1)]
    assert [(run["search"], run["population"], run["seed"]) for run in runs] == expected_run_ids
    min_costs = [min(record["cost"] for record in run["history"]) for run in runs]
    assert [run["cost"] for run in runs] == min_costs
    for run in runs:
        assert list(run) == RUN_KEYS
        assert run["stop_reason"] == "time_limit"
        assert run["target_cost"] == max(min_costs)
        *earlier_records, target_record = run["history"][: run["generations_to_target"]]
        assert 0 < target_record["cost"] <= run["target_cost"]
        assert all(record["cost"] > run["target_cost"] for record in earlier_records)
        assert 0 < run["evaluations_to_target"] == target_record["evaluations"] <= run["evaluations"]
        assert 0 < run["seconds_to_target"] == target_record["seconds"] <= run["seconds"]
        assert run["candidates_per_second"] > 0
        assert 0 < run["accuracy"] <= 1  # Its value depends on how many generations fit in the time limit.
    assert json.loads((output_directory / "runs.json").read_text()) == runs
    assert [path.read_bytes()[:4] for path in output_directory.glob("*.png")] == [b"\x89PNG"] * 6

    table_rows = kgc(*command, "--generations", 2, "--target_cost", 0)[1].splitlines()[1:4]
    assert [row.split()[:3] for row in table_rows] == [[search, str(size), "0/2"] for search, size in groups]


def test_benchmark_accuracy_matches_model_trained_with_same_settings(town_graph):
    false_triples = town_graph.test.copy()
    false_triples[:, 2] = town_graph.entities.ids["language 0"]
    graph = replace(town_graph, test_false=false_triples[false_triples[:, 1] != town_graph.relations.ids["speaks"]])
    settings = {"dim": 8, "entities": "free", "generations": 30}
    (run,) = kg_complete.benchmark(graph, ["lbfgs"], seeds=1, minutes=10, **settings).runs
    report = kg_complete.train(graph, "ntn", **settings).report
    assert [record["cost"] for record in run["history"]] == [record["cost"] for record in report["history"]]
    assert run["accuracy"] == report["test"]["accuracy"] > 0.7
    assert run["valid_accuracy"] > 0.7  # Measured against sampled corruptions.


def test_benchmark_run_searches_for_its_whole_time_limit(town_graph, monkeypatch):
    """The stub clock advances by one second in each generation."""
    clock_seconds = 0.0
    read_counter = itertools.count()
    run_steps = SearchTrainer.run_steps

    def read_clock():
        return clock_seconds + 1e-6 * next(read_counter)  # A measured duration is never 0.

    def run_steps_and_advance_clock(*arguments):
        nonlocal clock_seconds
        clock_seconds += 1
        return run_steps(*arguments)

    monkeypatch.setattr(SearchTrainer, "run_steps", run_steps_and_advance_clock)
    monkeypatch.setattr("kg_core.runtime.deadline.time", SimpleNamespace(monotonic=read_clock))
    (run,) = kg_complete.benchmark(town_graph, ["lbfgs"], seeds=1, minutes=10.5 / 60, dim=8, entities="free").runs
    assert (run["generations"], run["stop_reason"]) == (10, "time_limit")


@pytest.mark.slow
def test_benchmark_reports_search_that_diverges_in_first_generation(kgc, triples_file, tmp_path):
    flags = ("--dim", 4, "--entities", "free", "--learning_rate", 1e30, "--seeds", 1, "--minutes", 0.002)
    output_flags = ("--out", tmp_path / "results", "--json")
    status, stdout, _ = kgc("benchmark", triples_file, "--searches", "adam,lbfgs", *flags, *output_flags)
    diverged_run, finite_run = map(json.loads, stdout.splitlines())
    assert (status, diverged_run["stop_reason"], diverged_run["cost"]) == (0, "non_finite_loss", None)
    assert diverged_run["target_cost"] == finite_run["cost"]
    status, _, stderr = kgc("benchmark", triples_file, "--searches", "adam", *flags)
    assert status == 1
    assert "diverged in generation 1" in stderr


def test_benchmark_rejects_unknown_search(town_graph):
    with pytest.raises(InputError, match=r"--searches must be one of .*; got 'lbgfs'"):
        kg_complete.benchmark(town_graph, ["ga", "lbgfs"])
