"""The keys of `Model.report`, which model.json stores and `--json` prints."""

from typing import Any, Literal, NotRequired, TypedDict

from kg_core.evaluation.metrics import BaselineMetrics, Completeness, SplitMetrics
from kg_core.family import FitReport
from kg_core.tasks.results import ScoredTriple
from kg_core.tasks.rules import RuleResult

type HeldOutSplit = Literal["valid", "test"]

HELD_OUT_SPLITS: tuple[HeldOutSplit, ...] = ("valid", "test")


class RunRequest(TypedDict):
    """The inputs that determine a run's result, which `--resume` compares."""

    flags: dict[str, Any]
    """The model name, its validated overrides and the command's other flags, by flag name."""
    data: dict[str, str]
    """The result of `hash_graph`."""


class RefitReport(TypedDict):
    facts: int
    """The number of held-out triples that were added to the training split."""
    stop_reason: str


class TrainingReport(FitReport):
    """Never mutated: each pipeline step returns a new report."""

    model: str
    seconds: float
    """From the start of the command to the latest step."""
    valid: SplitMetrics | None
    """None if the split was not evaluated, as for `test`."""
    test: SplitMetrics | None
    request: NotRequired[RunRequest]
    """Absent after an update."""
    baseline: NotRequired[BaselineMetrics]
    """The frequency baseline on the test split, or else on the validation split."""
    suggestions: NotRequired[list[ScoredTriple]]
    """A sample of the discovered triples."""
    completeness: NotRequired[dict[str, Completeness]]
    """By the label of each target relation."""
    rules: NotRequired[list[RuleResult]]
    """The best rules of the most frequent target relations."""
    refit: NotRequired[RefitReport]
    kept_previous_model: NotRequired[bool]
    """True if training diverged, so that the model in the output directory was not replaced."""


def merge_limitations(*reports: FitReport) -> list[str]:
    """Returns the limitations of all `reports` in order, without duplicates."""
    return list(dict.fromkeys(limitation for report in reports for limitation in report.get("limitations", ())))
