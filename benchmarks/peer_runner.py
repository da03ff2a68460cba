"""Runs the scripts in peers/, in a separate virtual environment that is installed on first use."""

import json
import subprocess
import sys
import venv
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kg_core.data.graph import SPLITS, Graph

_SCRIPT_DIRECTORY = Path(__file__).parent / "peers"
_ENVIRONMENT_DIRECTORY = Path(__file__).parent.parent / ".venv-peers"


def install_peers() -> Path:
    """Installs peers/requirements.txt unless it is already installed, and returns the environment's interpreter."""
    interpreter = _ENVIRONMENT_DIRECTORY / "bin" / "python"
    marker_file = _ENVIRONMENT_DIRECTORY / "installed"
    requirements_file = _SCRIPT_DIRECTORY / "requirements.txt"
    requirements = requirements_file.read_text()
    if not marker_file.exists() or marker_file.read_text() != requirements:
        print(f"Installing the peers in {_ENVIRONMENT_DIRECTORY}", file=sys.stderr)
        venv.create(_ENVIRONMENT_DIRECTORY, with_pip=True, symlinks=True)
        subprocess.run([interpreter, "-m", "pip", "install", "-q", "-r", requirements_file], check=True)
        marker_file.write_text(requirements)
    return interpreter


def run_peer(script_name: str, data_directory: str, options: Mapping[str, Any]) -> dict[str, float]:
    """Runs a script on the splits in `data_directory`, and returns the JSON object on its last line of output."""
    command = [install_peers(), _SCRIPT_DIRECTORY / script_name, data_directory, json.dumps(options)]
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if process.returncode:
        sys.exit(f"{script_name} failed:\n{process.stderr}")
    return json.loads(process.stdout.splitlines()[-1])


def write_splits(graph: Graph, data_directory: str) -> None:
    """Writes each split as a TSV file of ids."""
    for split in SPLITS:
        np.savetxt(Path(data_directory, f"{split}.tsv"), getattr(graph, split), fmt="%d", delimiter="\t")
