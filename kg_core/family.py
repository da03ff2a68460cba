"""The interface that a model family's `family` module implements."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NotRequired, Protocol, TypedDict

from kg_core.config import Overrides
from kg_core.data.graph import Graph
from kg_core.scoring.scorer import Scorer, Weights
from kg_core.training.trainer import StageReport

if TYPE_CHECKING:
    from kg_core.training.loop import FitContext


class GenerationRecord(TypedDict):
    """One generation of a search."""

    number: int
    cost: float
    evaluations: int
    """Of the cost, with or without its gradient, since the first generation."""
    seconds: float
    valid_mrr: NotRequired[float | None]
    valid_auc: NotRequired[float | None]


class FitReport(TypedDict, total=False):
    """A family's part of the training report."""

    stop_reason: str
    limitations: list[str]
    """A sentence for each component that the model lacks, which says how to get it."""
    stages: list[StageReport]
    history: list[GenerationRecord]
    uses_encoder: bool
    parts: list[str]
    """The components of an ensemble that were kept."""
    gains: dict[str, float]
    """By how much each component lowers the validation loss per query."""
    text_encoder: str


@dataclass(frozen=True)
class FitResult[Config]:
    config: Config
    weights: Weights
    report: FitReport = field(default_factory=lambda: FitReport())


class ModelFamily[Config](Protocol):
    """The functions of a family module. No graph that they receive has test triples.

    The module imports its training code inside the functions that train, so that loading a model stays fast.
    """

    def resolve_config(self, model_name: str, overrides: Overrides, graph: Graph) -> Config:
        """Returns the config for validated `overrides`. Raises InputError if they conflict or exceed the memory."""

    def parse_config(self, settings: Mapping[str, Any]) -> Config:
        """The inverse of `dataclasses.asdict`, after a JSON round trip."""

    def build_scorer(self, config: Config) -> Scorer: ...

    def fit_model(self, config: Config, graph: Graph, context: "FitContext") -> FitResult[Config]:
        """Trains a model from its initial weights.

        The result's config may differ from `config` in what training determines, such as the components that are kept.
        """

    def resize_model(self, previous: FitResult[Config], old_graph: Graph, graph: Graph) -> FitResult[Config]:
        """Adds weights for the new entities and relations of `graph`, without training.

        `graph` keeps the ids of `old_graph`, and its training triples begin with those of `old_graph`.
        """

    def fine_tune_model(
        self, resized: FitResult[Config], old_graph: Graph, graph: Graph, context: "FitContext", is_major_change: bool
    ) -> FitResult[Config]:
        """Trains the result of `resize_model` on the added triples and a replay sample of the old ones.

        `is_major_change` says that the graph has grown enough to retrain what does not depend on single triples.
        """
