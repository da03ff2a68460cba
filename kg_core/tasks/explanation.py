"""Attribution of an answer's score to paths in the graph, and the formatting of those paths."""

from collections import defaultdict
from typing import NamedTuple, Protocol, TypedDict, runtime_checkable

from kg_core.data.arrays import Ids, Queries
from kg_core.data.graph import Graph
from kg_core.scoring.scorer import BoundScorer
from kg_core.text.mentions import find_mentioning_sentence

MAX_PATH_COUNT = 5
MENTION_LABEL = "mentions"
SIMILAR_TEXT_LABEL = "reads like"
"""The label of an edge between entities with similar texts, which states no fact."""


class PathEdge(NamedTuple):
    start: int
    edge_type: int | str
    """A relation id, or the label of an edge that is derived from text."""
    end: int
    is_backward: bool
    """Whether the graph's edge is directed from `end` to `start`."""


class PathAttribution(NamedTuple):
    edges: list[PathEdge]
    score_contribution: float
    """This path's term in the answer's score."""
    total_contribution: float
    """The sum over all paths that increase the answer's score, including those that are not listed."""


class FormattedPath(TypedDict):
    text: str
    share: float
    """The fraction of the answer's score that is attributed to the path."""
    points: float
    """The path's `score_contribution`."""
    by_similarity: bool
    """Whether the path depends on two texts being similar."""
    quotes: list[str]
    """For each of its mentions, the sentence that has it."""


@runtime_checkable
class Explainer(Protocol):
    """A `Scorer` that can attribute its scores to paths."""

    @property
    def has_paths(self) -> bool:
        """Whether the model kept the component that follows paths. Without it, every explanation is empty."""

    def explain_answers(
        self, scorer: BoundScorer, queries: Queries, answers: list[Ids]
    ) -> list[list[list[PathAttribution]]]:
        """Returns the paths from each query's anchor to each of its `answers`, in descending order of contribution.

        `scorer` is this scorer, bound to its weights.
        """


def _reverse_edges(edges: list[PathEdge]) -> list[PathEdge]:
    return [PathEdge(edge.end, edge.edge_type, edge.start, not edge.is_backward) for edge in reversed(edges)]


def merge_directions(forward: list[PathAttribution], backward: list[PathAttribution]) -> list[PathAttribution]:
    """Returns a triple's top paths from head to tail, given those of its tail query and of its head query.

    Contributions are halved, because a triple's score is the mean of the two queries' scores.
    """
    contributions: dict[tuple[PathEdge, ...], float] = defaultdict(float)
    for path in forward:
        contributions[tuple(path.edges)] += path.score_contribution / 2
    for path in backward:
        contributions[tuple(_reverse_edges(path.edges))] += path.score_contribution / 2
    total_contribution = sum(paths[0].total_contribution for paths in (forward, backward) if paths) / 2
    top_paths = sorted(contributions, key=contributions.__getitem__, reverse=True)[:MAX_PATH_COUNT]
    return [PathAttribution(list(edges), contributions[edges], total_contribution) for edges in top_paths]


def convert_path_to_labels(path: PathAttribution, graph: Graph) -> list[list[str]]:
    """Returns the labels [start, edge type, end] of each edge."""

    def get_edge_label(edge: PathEdge) -> str:
        label = edge.edge_type if isinstance(edge.edge_type, str) else graph.relations.labels[edge.edge_type]
        return f"inverse of {label}" if edge.is_backward else label

    entity_labels = graph.entities.labels
    return [[entity_labels[edge.start], get_edge_label(edge), entity_labels[edge.end]] for edge in path.edges]


def format_path(path: PathAttribution, score: float, graph: Graph) -> FormattedPath:
    """Formats each edge with display names, in the direction that it has in the graph.

    If the paths contribute more than `score`, because its other terms are negative, `share` is relative to their sum.
    """

    def format_edge(edge: PathEdge) -> str:
        entity_ids = (edge.end, edge.start) if edge.is_backward else (edge.start, edge.end)
        head, tail = map(graph.entities.get_display_name, entity_ids)
        if isinstance(edge.edge_type, str):
            return f"{head} {edge.edge_type} {tail}"
        return f"{head} | {graph.relations.get_display_name(edge.edge_type)} | {tail}"

    def find_quote(edge: PathEdge) -> str:
        source, target = (edge.end, edge.start) if edge.is_backward else (edge.start, edge.end)
        return find_mentioning_sentence(graph.entities.descriptions[source], graph.entities.names[target])

    return FormattedPath(
        text="; ".join(map(format_edge, path.edges)),
        share=path.score_contribution / max(score, path.total_contribution),
        points=path.score_contribution,
        by_similarity=any(edge.edge_type == SIMILAR_TEXT_LABEL for edge in path.edges),
        quotes=[find_quote(edge) for edge in path.edges if edge.edge_type == MENTION_LABEL],
    )
