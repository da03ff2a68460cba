"""A model that exceeds the size limit or the available memory is rejected before it is allocated."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

import kg_complete
from kg_core.errors import InputError
from kg_core.runtime import memory
from kg_core.storage.model_directory import read_model
from tests.support.files import ROOT, write_rows

# Trains one model of each family with 3 GB of extra memory, and prints each exit status.
TRAIN_WITH_LIMIT_SCRIPT = """
import resource, sys
import jax, psutil
from launch.train import COMMAND
jax.numpy.zeros(1)
memory_limit = psutil.Process().memory_info().vms + 3_000_000_000
resource.setrlimit(resource.RLIMIT_AS, (memory_limit, memory_limit))
for model_name in ("cone-plus", "cone-rotate", "ntn"):
    print(COMMAND.run([sys.argv[1], "--out", sys.argv[2], "--model", model_name, "--dim", "2048"]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Requires RLIMIT_AS.")
def test_training_that_exceeds_available_memory_is_rejected(tmp_path):
    data_path = write_rows(tmp_path / "a.tsv", [(index, "r", index + 1) for index in range(60_000)])
    output_directory = tmp_path / "model"
    command = [sys.executable, "-c", TRAIN_WITH_LIMIT_SCRIPT, data_path, output_directory]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert process.stdout.split() == ["2"] * 3, process.stderr
    assert process.stderr.count("GB of memory, but") == process.stderr.count("Lower --dim") == 3
    assert not output_directory.exists()


def test_model_above_size_limit_is_not_trained():
    heads = np.arange(10**6)
    path_graph = pa.table({"head": heads, "relation": np.zeros_like(heads), "tail": heads + 1})
    with pytest.raises(InputError, match=r"the limit of 64\b.*Lower --dim"):
        kg_complete.train(path_graph, "cone-rotate", dim=8192)


def test_model_above_size_limit_is_not_loaded(model, model_directory, monkeypatch):
    monkeypatch.setattr(memory, "MAX_MODEL_BYTES", 1000)
    with pytest.raises(InputError, match=r"weights take .* the limit"):
        read_model(model_directory)
