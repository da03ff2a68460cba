"""The libraries that a command imports, which determine its startup time."""

import subprocess
import sys

from launch.kgc import COMMANDS
from tests.support.files import ROOT, write_rows
from tests.support.graphs import build_town_triples

NUMERIC_PACKAGES = {"jax", "numpy", "pyarrow"}


def run_with_import_trace(*arguments):
    """Runs Python in a subprocess. Returns its stdout and the top-level packages that it imported."""
    command = [sys.executable, "-X", "importtime", *arguments]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    module_names = (line.rpartition("|")[2].strip() for line in process.stderr.splitlines())
    return process.stdout, {name.partition(".")[0] for name in module_names}


def test_launcher_runs_as_module_and_help_imports_no_numeric_package():
    stdout, packages = run_with_import_trace("-m", "launch.train", "--help")
    assert "--minutes" in stdout
    assert "absl" in packages
    assert not packages & NUMERIC_PACKAGES


def test_help_of_every_command_imports_no_numeric_package():
    script = "\n".join(f"import launch.{name}; launch.{name}.COMMAND.run(['--help'])" for name in COMMANDS)
    stdout, packages = run_with_import_trace("-c", script)
    assert stdout.count("Usage: kgc ") == len(COMMANDS)
    assert not packages & NUMERIC_PACKAGES


def test_info_does_not_import_jax(tmp_path):
    data_file = write_rows(tmp_path / "triples.tsv", build_town_triples())
    stdout, packages = run_with_import_trace("-m", "launch.kgc", "info", data_file)
    assert "69 entities" in stdout
    assert "numpy" in packages
    assert "jax" not in packages
