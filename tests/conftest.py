import os
import signal
import sys

import jax
import pytest
from hypothesis import settings

import kg_complete
from launch import kgc as dispatcher
from tests.support.graphs import (
    build_product_data,
    build_town_triples,
    mark_splits_as_provided,
    split_each_triple_alone,
)
from tests.support.models import train_plus

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")
jax.config.update("jax_default_matmul_precision", "highest")  # The default precision of a GPU is lower.


@pytest.fixture(scope="session", autouse=True)
def isolated_caches(tmp_path_factory):
    """Compilation takes most of the time, so all workers of a run share one compilation cache."""
    with pytest.MonkeyPatch.context() as patch:
        base_directory = tmp_path_factory.getbasetemp()
        run_directory = base_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else base_directory
        compilation_cache = os.environ.get("JAX_COMPILATION_CACHE_DIR", str(run_directory / "compiled"))
        patch.setenv("JAX_COMPILATION_CACHE_DIR", compilation_cache)
        jax.config.update("jax_compilation_cache_dir", compilation_cache)
        patch.setenv("JAX_COMPILATION_CACHE_MAX_SIZE", str(1 << 30))  # With a size limit, JAX locks the cache.
        jax.config.update("jax_compilation_cache_max_size", 1 << 30)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
        cache_directory = tmp_path_factory.mktemp("cache")
        patch.setattr("kg_core.text.encoder.user_cache_path", lambda name: cache_directory)
        yield


@pytest.fixture(autouse=True)
def default_sigint_handler():
    """A shell makes its background jobs ignore SIGINT."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.fixture(scope="session")
def town_graph():
    descriptions = {f"person {index}": f"Was born in Town {index % 6}." for index in range(0, 60, 2)}
    with split_each_triple_alone():
        graph = kg_complete.read_graph(build_town_triples(), descriptions=descriptions, holdout=0.2)
    return mark_splits_as_provided(graph)


@pytest.fixture(scope="session")
def model_directory(tmp_path_factory):
    """Empty until the `model` fixture has run."""
    return tmp_path_factory.mktemp("models") / "towns"


@pytest.fixture(scope="session")
def model(town_graph, model_directory):
    """cone-rotate, trained on `town_graph` and saved in `model_directory`."""
    return kg_complete.train(town_graph, "cone-rotate", dim=16, out=model_directory)


@pytest.fixture(scope="session")
def product_graph():
    triples, descriptions = build_product_data()
    with split_each_triple_alone():
        return mark_splits_as_provided(kg_complete.read_graph(triples, descriptions=descriptions, holdout=0.16))


@pytest.fixture(scope="session")
def plus_directory(tmp_path_factory):
    """Empty until the `plus_model` fixture has run."""
    return tmp_path_factory.mktemp("models") / "products"


@pytest.fixture(scope="session")
def plus_model(product_graph, plus_directory):
    """cone-plus with all its components, trained on `product_graph` and saved in `plus_directory`."""
    return train_plus(product_graph, out=plus_directory)


@pytest.fixture
def kgc(capsys, monkeypatch):
    """Runs a command in this process, and returns its exit status, stdout and stderr."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["kgc", *map(str, arguments)])
        status = 0
        try:
            dispatcher.main()
        except SystemExit as error:
            status = error.code
        return status, *capsys.readouterr()

    return run_command
