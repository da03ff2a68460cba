"""The types of evaluation results. Their keys are those of the JSON output. This module imports no JAX."""

from typing import NotRequired, TypedDict

from kg_core.data.statistics import LeakageStatistics

RankMetrics = TypedDict(
    "RankMetrics",
    {
        "mrr": float,
        "mrr_interval": list[float],
        "mr": float,
        "hits@1": float,
        "hits@3": float,
        "hits@10": float,
        "queries": int,
    },
)
"""Mean reciprocal rank with its 95% bootstrap interval, mean rank and hits@k over a number of `queries`."""


class RelationMetrics(RankMetrics):
    by_side: dict[str, RankMetrics]


class RankingMetrics(RankMetrics, LeakageStatistics):
    """Link prediction metrics. All but `raw` are of filtered ranks."""

    sampled: bool
    """Whether a deadline limited the evaluation to a random sample of the queries."""
    raw: RankMetrics
    by_side: dict[str, RankMetrics]
    by_category: dict[str, RankMetrics]
    by_side_and_category: dict[str, RankMetrics]
    by_relation: dict[str, RelationMetrics]


class BaselineMetrics(RankMetrics):
    mrr_by_relation: dict[str, float]


class CalibrationBin(TypedDict):
    """One point of a reliability diagram."""

    mean_probability: float
    positive_fraction: float
    count: int


class ClassificationMetrics(TypedDict):
    accuracy: float
    f1: float | None
    """None if no row is true or classified as true."""
    auc: float | None
    """None unless there are both true and false rows."""
    ece: float
    """The expected calibration error over the bins of `reliability`."""
    reliability: list[CalibrationBin]
    rows: int


class LabeledInputMetrics(ClassificationMetrics):
    """The metrics of labeled triples that a user provided, which may include training triples."""

    rows_in_train: int


class SplitMetrics(RankingMetrics, total=False):
    """The metrics of held-out triples. The keys of `ClassificationMetrics` are present if some are labeled false."""

    accuracy: float
    f1: float | None
    auc: float | None
    ece: float
    reliability: list[CalibrationBin]
    rows: int
    learned_triples_left_out: int
    """The number of triples that were excluded because they are in train."""
    measured_before: str
    """`refit` or `update`, if the model has been trained further since these metrics were computed."""


DiscoveryPrecision = TypedDict(
    "DiscoveryPrecision",
    {
        "against": str,
        "precision@10": NotRequired[float],
        "precision@100": NotRequired[float],
        "precision@1000": NotRequired[float],
    },
)
"""The precision of a list's first k triples, for each k that it reaches.

If `against` is `held_out`, it is the fraction that are in the validation or test split. If it is `probabilities`, it is
their mean probability.
"""


class Completeness(TypedDict):
    """The estimated fraction of a relation's true triples that the graph has, and its 90% credible interval."""

    estimate: float
    interval: list[float]
