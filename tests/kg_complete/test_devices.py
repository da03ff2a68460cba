"""Compares training on four CPU devices, and in two processes on loopback, with training on one device."""

import json
import os
import signal
import socket
import subprocess
import sys
from typing import NamedTuple

import jax
import numpy as np
import pytest

import kg_complete
from kg_core.storage.checkpoints import flatten_state
from tests.support.faults import train_until_killed
from tests.support.files import ROOT, write_rows
from tests.support.graphs import build_town_triples

ENTITY_COUNT = 1069
"""Not a multiple of four, and more than the rows that any train step or query batch reads."""
TOLERANCE = 2e-3
PROCESS_TIMEOUT_SECONDS = 400
CONE_OPTIONS = {
    "model": "cone-rotate",
    "dim": 8,
    "epochs": 3,
    "batch_size": 32,
    "negatives": 16,
    "filter_negatives": True,
}
NTN_OPTIONS = {"model": "ntn", "dim": 8, "entities": "free", "search": "ga", "population": 4, "generations": 2}
PLUS_OPTIONS = {"dim": 8, "epochs": 2, "negatives": 16, "without": "complex", "text_encoder": "none"}
OPTIONS_BY_RUN = {"cone": CONE_OPTIONS, "resumed": CONE_OPTIONS, "ntn": NTN_OPTIONS}


class ProcessResult(NamedTuple):
    stdout: str
    stderr: str
    status: int


def start_python(arguments, device_count):
    environment = os.environ | {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": str(device_count),
        "PYTHONPATH": str(ROOT),
    }
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(command, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def wait_for_processes(processes):
    try:
        return [
            ProcessResult(*process.communicate(timeout=PROCESS_TIMEOUT_SECONDS), process.returncode)
            for process in processes
        ]
    finally:
        for process in processes:
            process.kill()


def start_two_hosts(*arguments, second_host_arguments=()):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    command = ["-m", "launch.train", *arguments, "--json", "--coordinator", address, "--processes", 2]
    return [
        start_python([*command, "--process_index", 0], device_count=2),
        start_python([*command, "--process_index", 1, *second_host_arguments], device_count=2),
    ]


def assert_models_close(actual_model, expected_model):
    actual_arrays = flatten_state(actual_model.weights)
    expected_arrays = flatten_state(expected_model.weights)
    assert actual_arrays.keys() == expected_arrays.keys()
    for path, expected_array in expected_arrays.items():
        np.testing.assert_allclose(actual_arrays[path], expected_array, atol=TOLERANCE, err_msg=path)
    assert actual_model.report["test"]["mrr"] == pytest.approx(expected_model.report["test"]["mrr"], abs=TOLERANCE)


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data")
    triples = np.random.default_rng(0).permutation(build_town_triples())
    for split, rows in zip(("test", "valid", "train"), np.split(triples, [30, 60]), strict=True):
        write_rows(directory / f"{split}.tsv", rows)
    write_rows(directory / "names.tsv", [(f"person {index}", f"P{index}") for index in range(ENTITY_COUNT - 9)])
    return directory


@pytest.fixture(scope="module")
def single_device_models(data_directory):
    models = {name: kg_complete.train(data_directory, **OPTIONS_BY_RUN[name]) for name in ("cone", "ntn")}
    return models | {"resumed": models["cone"]}


@pytest.fixture(scope="module")
def four_device_results(data_directory, tmp_path_factory, request):
    """The runner's output directory and its measurements. The `resumed` run starts on one device."""
    output_directory = tmp_path_factory.mktemp("four_devices")
    runs = {name: {"data": str(data_directory), **options} for name, options in OPTIONS_BY_RUN.items()}
    train_until_killed(6, **runs["resumed"], out=output_directory / "resumed")
    process = start_python(["-m", "tests.support.four_device_runner", output_directory, json.dumps(runs)], 4)
    try:
        request.getfixturevalue("single_device_models")  # Trains them concurrently with the runner.
    finally:
        (result,) = wait_for_processes([process])
    assert result.status == 0, result.stderr
    return output_directory, json.loads(result.stdout)


def assert_run_matches(output_directory, measurements, run_name, expected_model):
    assert_models_close(kg_complete.load(output_directory / run_name), expected_model)
    actual_scores = [answer["score"] for answer in measurements["answers"][run_name]]
    expected_scores = [answer["score"] for answer in expected_model.predict("person 1", "knows")["answers"]]
    np.testing.assert_allclose(actual_scores, expected_scores, atol=TOLERANCE)


@pytest.mark.parametrize("run_name", OPTIONS_BY_RUN)
def test_four_devices_match_one_device(four_device_results, single_device_models, run_name):
    assert_run_matches(*four_device_results, run_name, single_device_models[run_name])


@pytest.mark.slow
def test_cone_plus_on_four_devices_matches_one_device(data_directory, tmp_path):
    runs = {"cone": CONE_OPTIONS | {"data": str(data_directory)}, "plus": PLUS_OPTIONS | {"data": str(data_directory)}}
    process = start_python(["-m", "tests.support.four_device_runner", tmp_path, json.dumps(runs)], 4)
    try:
        expected_model = kg_complete.train(**runs["plus"])
    finally:
        (result,) = wait_for_processes([process])
    assert result.status == 0, result.stderr
    assert_run_matches(tmp_path, json.loads(result.stdout), "plus", expected_model)


def test_tables_are_sharded_evenly_and_never_exchanged(four_device_results, single_device_models):
    _, measurements = four_device_results
    shard_sizes = [-(-ENTITY_COUNT // 4)] * 4
    assert len(single_device_models["cone"].graph.entities) == ENTITY_COUNT
    assert measurements["training_table_rows"] == [shard_sizes] * 10
    assert measurements["scoring_table_rows"] == shard_sizes
    assert measurements["query_rows"] == [128] * 4
    assert measurements["population_rows"] == [1] * 4
    assert measurements["training_collective_axis"] < ENTITY_COUNT
    assert measurements["scoring_collective_axis"] < ENTITY_COUNT


@pytest.mark.slow
def test_two_processes_match_one_and_only_primary_writes(single_device_models, data_directory, tmp_path):
    flags = [f"--{name}={value}" for name, value in CONE_OPTIONS.items()]
    flags += ["--minutes", 10, "--out", tmp_path / "first"]
    processes = start_two_hosts(data_directory, *flags, second_host_arguments=("--out", tmp_path / "second"))
    results = wait_for_processes(processes)
    assert [result.status for result in results] == [0, 0], results
    assert_models_close(kg_complete.load(tmp_path / "first"), single_device_models["cone"])
    assert json.loads(results[0].stdout)["test"] == json.loads(results[1].stdout)["test"]
    assert not (tmp_path / "second").exists()


@pytest.mark.slow
def test_sigint_in_second_process_stops_both(data_directory, tmp_path):
    processes = start_two_hosts(data_directory, "--model=rotate", "--dim=8", "--epochs=150", "--out", tmp_path)
    next(line for line in processes[1].stderr if line.startswith("decoder: epoch"))
    processes[1].send_signal(signal.SIGINT)
    results = wait_for_processes(processes)
    assert [result.status for result in results] == [130, 130], results
    (stage,) = kg_complete.load(tmp_path).report["stages"]
    assert stage["steps"] < stage["planned_steps"]
    assert "Process 0 saves" in results[1].stderr


@pytest.mark.parametrize(
    ("shared_flags", "second_host_flags"),
    [([], ["--seed=1"]), (["--model=rotate", "--preset=fb15k-237"], ["--temperature=1.0"])],
    ids=["seed", "default value that overrides the preset"],
)
def test_processes_with_different_flags_are_rejected(data_directory, tmp_path, shared_flags, second_host_flags):
    arguments = [data_directory, *shared_flags, "--out", tmp_path]
    processes = start_two_hosts(*arguments, second_host_arguments=second_host_flags)
    for result in wait_for_processes(processes):
        assert result.status == 2
        assert "Processes 0 and 1 differ in their flags" in result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--device", "tpu" if jax.default_backend() != "tpu" else "gpu"], "was asked for, but JAX is running on"),
        (["--device", "abacus"], "must be one of cpu, gpu, tpu"),
        (["--processes", 2], "go together"),
        (["--coordinator", "here", "--processes", 2, "--process_index", 0], "HOST:PORT"),
        (["--coordinator", "127.0.0.1:1", "--processes", 2, "--process_index", 2], "less than --processes (2); got 2"),
    ],
)
def test_unavailable_device_or_invalid_cluster_flags_are_rejected(kgc, data_directory, tmp_path, flags, message):
    status, _, stderr = kgc("train", data_directory, "--out", tmp_path, *flags)
    assert status == 2
    assert message in stderr
