"""Times commands in a subprocess, and compares measurements with their targets."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent


class ProcessResult(NamedTuple):
    seconds: float
    peak_gigabytes: float
    stdout: str


class Measurement(NamedTuple):
    name: str
    value: float
    maximum: float

    @property
    def exceeds_target(self) -> bool:
        return self.value > self.maximum


def run_python(*arguments: object, cold_cache: bool = False, checkout: Path = ROOT) -> ProcessResult:
    """Runs this interpreter in `checkout`, and exits if it fails. `cold_cache` gives it an empty compilation cache."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        stdout_path = Path(temporary_directory, "stdout")
        stderr_path = Path(temporary_directory, "stderr")
        environment = os.environ | ({"JAX_COMPILATION_CACHE_DIR": temporary_directory} if cold_cache else {})
        command = [sys.executable, *map(str, arguments)]
        with stdout_path.open("w") as stdout, stderr_path.open("w") as stderr:
            start_time = time.monotonic()
            process = subprocess.Popen(command, cwd=checkout, env=environment, stdout=stdout, stderr=stderr)
            _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - start_time
        peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        if process.returncode:
            sys.exit(f"{arguments} failed:\n{stderr_path.read_text()}")
        return ProcessResult(seconds, peak_bytes / 1e9, stdout_path.read_text())


def run_kgc(*arguments: object, cold_cache: bool = False, checkout: Path = ROOT) -> ProcessResult:
    return run_python("-m", "launch.kgc", *arguments, cold_cache=cold_cache, checkout=checkout)


def resolve_data_argument(data: str) -> str:
    """Makes a path absolute, because subprocesses run in ROOT. A benchmark's name is unchanged."""
    return str(Path(data).absolute()) if Path(data).exists() else data


def report_measurements(measurements: Iterable[Measurement]) -> int:
    """Prints each measurement as it arrives. Returns the exit status: 1 if any exceeds its target, otherwise 0."""
    status = 0
    for measurement in measurements:
        line = f"{measurement.name}: {measurement.value:.3g} (target: at most {measurement.maximum:g})"
        if measurement.exceeds_target:
            line += "  MISSED"
            status = 1
        print(line, flush=True)
    return status
