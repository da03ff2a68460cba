"""Helpers for building problems and inspecting their batches."""

from typing import NamedTuple

import numpy as np

from ntn_jax.family import resolve_config
from ntn_jax.problem import build_problem


class Example(NamedTuple):
    relation: int
    predicts_head: int
    anchor: int
    answer: int
    replacements: list[int]

    def build_triple(self, candidate):
        """Returns the triple that has `candidate` on the predicted side."""
        if self.predicts_head:
            return candidate, self.relation, self.anchor
        return self.anchor, self.relation, candidate


def list_examples(batch):
    """Returns the rows of `batch` that are not padding."""
    examples = []
    for block, row in zip(*np.nonzero(np.asarray(batch.example_weights)), strict=True):
        anchor, answer, *replacements = np.asarray(batch.entities[block, row]).tolist()
        relation = int(batch.relations[block])
        examples.append(Example(relation, int(batch.predicts_head[block]), anchor, answer, replacements))
    return examples


def build_test_problem(graph, **overrides):
    return build_problem(resolve_config("ntn", overrides, graph), graph)
