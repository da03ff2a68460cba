"""Predicts the triples that a knowledge graph lacks.

graph = kg_complete.read_graph("triples.tsv", descriptions="descriptions.tsv")
model = kg_complete.train(graph)
model.predict(head="Marie Curie", relation="field", top=5)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kg_complete.experiments.population_benchmark import benchmark
    from kg_complete.experiments.tables import reproduce
    from kg_complete.loading import load
    from kg_complete.model import Model
    from kg_complete.pipeline.diagnostics import rebuild_report
    from kg_complete.pipeline.train import train
    from kg_complete.pipeline.update import extend, update
    from kg_complete.tuning.study import tune
    from kg_core.data.graph import Graph
    from kg_core.data.statistics import describe
    from kg_core.errors import InputError, Interrupted
    from kg_core.readers.graph import read_graph
    from kg_core.runtime.devices import use_device
    from kg_core.runtime.distributed import join_hosts
    from kg_core.training.callbacks import Callback, EvaluationMetrics

__all__ = [
    "Callback",
    "EvaluationMetrics",
    "Graph",
    "InputError",
    "Interrupted",
    "Model",
    "benchmark",
    "describe",
    "extend",
    "join_hosts",
    "load",
    "read_graph",
    "rebuild_report",
    "reproduce",
    "train",
    "tune",
    "update",
    "use_device",
]

_EXPORT_MODULES = {
    "Callback": "kg_core.training.callbacks",
    "EvaluationMetrics": "kg_core.training.callbacks",
    "Graph": "kg_core.data.graph",
    "InputError": "kg_core.errors",
    "Interrupted": "kg_core.errors",
    "Model": "kg_complete.model",
    "benchmark": "kg_complete.experiments.population_benchmark",
    "describe": "kg_core.data.statistics",
    "extend": "kg_complete.pipeline.update",
    "join_hosts": "kg_core.runtime.distributed",
    "load": "kg_complete.loading",
    "read_graph": "kg_core.readers.graph",
    "rebuild_report": "kg_complete.pipeline.diagnostics",
    "reproduce": "kg_complete.experiments.tables",
    "train": "kg_complete.pipeline.train",
    "tune": "kg_complete.tuning.study",
    "update": "kg_complete.pipeline.update",
    "use_device": "kg_core.runtime.devices",
}

if not TYPE_CHECKING:  # A type checker that sees `__getattr__` accepts any misspelled name.

    def __getattr__(name: str) -> Any:
        """Imports on first use, so that `kgc --help` and `kgc info` do not import JAX."""
        if name not in _EXPORT_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_EXPORT_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
