"""The layout's rules, the packaging, and the commands that the README prints."""

import ast
import copy
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from dataclasses import replace

import pytest

from cone_jax.plus import family as plus_family
from tests.support.files import ROOT

ALLOWED_IMPORTS = {
    "kg_core": set(),
    "cone_jax": {"kg_core"},
    "ntn_jax": {"kg_core"},
    "kg_complete": {"kg_core", "cone_jax", "ntn_jax"},
    "launch": {"kg_core", "cone_jax", "ntn_jax", "kg_complete"},
}
# Each module or subpackage imports only those before it.
CORE_ORDER = [
    *("__init__", "errors", "config", "options", "escaping", "progress", "runtime", "data", "rules", "readers"),
    *("storage", "scoring", "text", "evaluation", "calibration", "training", "tasks", "exporters", "family"),
]


def iter_imports(path):
    """Yields the dotted name of everything that a file imports absolutely, at any depth."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def list_source_files(*packages):
    return [path for package in packages for path in (ROOT / package).rglob("*.py")]


@pytest.mark.parametrize("package", ALLOWED_IMPORTS)
def test_packages_import_in_one_direction(package):
    imported = {name.split(".")[0] for path in list_source_files(package) for name in iter_imports(path)}
    assert imported & ALLOWED_IMPORTS.keys() <= ALLOWED_IMPORTS[package] | {package} - {"launch"}


def test_core_subpackages_import_in_data_flow_order():
    violations = []
    for path in list_source_files("kg_core"):
        max_index = CORE_ORDER.index(path.relative_to(ROOT).parts[1].removesuffix(".py"))
        core_imports = (name for name in iter_imports(path) if name.startswith("kg_core."))
        violations += [(path.name, name) for name in core_imports if CORE_ORDER.index(name.split(".")[1]) > max_index]
    assert violations == []


def test_only_the_deadline_module_reads_the_clock():
    paths = list_source_files(*ALLOWED_IMPORTS.keys() - {"launch"})
    assert [path.name for path in paths if "time" in {name.split(".")[0] for name in iter_imports(path)}] == [
        "deadline.py"
    ]


def test_loading_imports_neither_onnx_runtime_nor_scipy(model, model_directory):
    released_directory = ROOT / "tests" / "released_models" / "026a27d" / "cone-plus"
    script = "import sys, kg_complete; list(map(kg_complete.load, sys.argv[1:])); print(*sys.modules)"
    command = [sys.executable, "-c", script, model_directory, released_directory]
    modules = set(subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout.split())
    assert "jax" in modules
    assert not modules & {"onnxruntime", "scipy"}


def test_wheel_lists_every_package():
    packages = {".".join(path.parent.relative_to(ROOT).parts) for path in list_source_files(*ALLOWED_IMPORTS)}
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]["packages"]
    assert {name.replace("kg_launch", "launch") for name in listed} == packages


def test_requirements_list_the_dependencies_and_pytest():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    requirements = [line for line in (ROOT / "requirements.txt").read_text("utf-8").splitlines() if line[0] != "#"]
    (pytest_requirement,) = set(requirements) - set(project["dependencies"])
    assert pytest_requirement.startswith("pytest>=")
    assert set(project["dependencies"]) < set(requirements)


def test_setup_rejects_another_python_and_names_installers(tmp_path):
    for name in ("scripts/setup.sh", "pyproject.toml", "requirements.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    (tmp_path / ".python-version").write_text("3.99\n")
    environment = {"PATH": os.environ["PATH"], "UV_PYTHON_DOWNLOADS": "never"}
    result = subprocess.run(["bash", tmp_path / "scripts/setup.sh"], env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert "uv python install 3.99" in result.stderr
    assert not (tmp_path / ".venv").exists()


@pytest.mark.slow
def test_example_script_and_readme_commands_run(kgc, tmp_path, monkeypatch):
    fit_model = plus_family.fit_model
    results = {}

    def fit_model_once(config, graph, context):
        """The script, the README's commands and its Python all train the same model."""
        key = repr(config), graph.train.tobytes(), repr(graph.entities.descriptions)
        if key not in results:
            results[key] = fit_model(config, graph, context)
        return replace(results[key], report=copy.deepcopy(results[key].report))

    monkeypatch.setattr(plus_family, "fit_model", fit_model_once)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    readme = (ROOT / "README.md").read_text("utf-8")
    script = (ROOT / "scripts" / "example.sh").read_text("utf-8")
    outputs = []
    for command in re.findall(r"^kgc .*", script + readme, re.MULTILINE):
        status, stdout, stderr = kgc(*shlex.split(command, comments=True)[1:])
        assert status == 0, (command, stderr)
        outputs.append(stdout)
    top_answers = re.findall(r"^ +1\.  (.*?)  ", outputs[1], re.MULTILINE)
    assert len({"Africa", "South-eastern Asia", "Spanish", "Euro", "Estonia", "Cambodia"} & set(top_answers)) >= 4

    (python_example,) = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
    exec(python_example, {})
