"""Benchmark inputs: synthetic graphs of any size that a model can learn, and triples as labels."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from kg_core.data.arrays import Triples
from kg_core.data.graph import Graph

_TRIPLES_PER_ENTITY = 10
_RELATION_COUNT = 200
_ENTITIES_PER_GROUP = 20
_ROWS_PER_WRITE = 100_000


def convert_to_labels(graph: Graph, triples: Triples) -> list[tuple[str, str, str]]:
    entities = graph.entities.labels
    relations = graph.relations.labels
    return [(entities[head], relations[relation], entities[tail]) for head, relation, tail in triples]


def write_rows(path: Path, rows: Iterable[Sequence[str]]) -> Path:
    path.write_text("".join("\t".join(row) + "\n" for row in rows), encoding="utf-8")
    return path


def write_synthetic_graph(directory: Path, triple_count: int) -> Path:
    """Writes a TSV file of `triple_count` random rows, some of them duplicates, and returns its path.

    The entities form groups, and each relation links a group to the group at a fixed offset from it.
    """
    rng = np.random.default_rng(0)
    group_count = triple_count // _TRIPLES_PER_ENTITY // _ENTITIES_PER_GROUP
    group_offsets = rng.integers(min(group_count, 3), size=_RELATION_COUNT)
    upper_bounds = [group_count, _ENTITIES_PER_GROUP, _RELATION_COUNT, _ENTITIES_PER_GROUP]
    path = directory / f"{triple_count}.tsv"
    with path.open("w") as file:
        for start in range(0, triple_count, _ROWS_PER_WRITE):
            row_count = min(_ROWS_PER_WRITE, triple_count - start)
            head_groups, head_indices, relations, tail_indices = rng.integers(upper_bounds, size=(row_count, 4)).T
            tail_groups = (head_groups + group_offsets[relations]) % group_count
            heads = head_indices * group_count + head_groups
            tails = tail_indices * group_count + tail_groups
            rows = np.column_stack([heads, relations, tails])
            file.write("Q%d\tP%d\tQ%d\n" * row_count % tuple(rows.ravel().tolist()))
    return path
