"""Generated graphs that have every true triple, so that a triple outside them is false."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import permutations, product

import numpy as np

type LabeledTriple = tuple[str, str, str]


def generate_families(rng: np.random.Generator) -> Iterator[LabeledTriple]:
    """Five generations with random marriages. Most relations follow exactly from the others."""
    generation = [f"person 0.{index}" for index in range(80)]
    parents: dict[str, list[str]] = defaultdict(list)
    for depth in range(1, 5):
        children: list[str] = []
        for couple in rng.permutation(generation)[: len(generation) // 2 * 2].reshape(-1, 2).tolist():
            town = f"town {rng.integers(15)}"
            siblings = [f"person {depth}.{len(children) + index}" for index in range(rng.integers(5))]
            children += siblings
            yield from ((left, "married to", right) for left, right in permutations(couple))
            yield from ((person, "lives in", town) for person in couple)
            yield from ((left, "sibling of", right) for left, right in permutations(siblings, 2))
            for child, parent in product(siblings, couple):
                parents[child].append(parent)
                yield child, "child of", parent
                yield from ((child, "grandchild of", grandparent) for grandparent in parents[parent])
            yield from ((child, "born in", town) for child in siblings)
        generation = children


def generate_companies(rng: np.random.Generator) -> Iterator[LabeledTriple]:
    """Employees and their teams. Every rule has exceptions, and some relations are optional or random."""
    for city in range(40):
        yield f"city {city}", "in country", f"country {city % 8}"
    for team in range(90):
        city = int(rng.integers(40))
        skills = rng.choice(50, 3, replace=False)
        yield f"team {team}", "part of", f"company {team % 12}"
        yield f"team {team}", "based in", f"city {city}"
        for index in range(rng.integers(3, 12)):
            employee = f"employee {team}.{index}"
            home = city if rng.random() < 0.85 else rng.integers(40)
            yield employee, "member of", f"team {team}"
            yield employee, "lives in", f"city {home}"
            yield employee, "citizen of", f"country {home % 8 if rng.random() < 0.9 else rng.integers(8)}"
            if rng.random() < 0.9:
                yield employee, "employed by", f"company {team % 12}"
            if index:
                yield employee, "reports to", f"employee {team}.0"
            yield from ((employee, "has skill", f"skill {skill}") for skill in skills if rng.random() < 0.7)
            yield from ((employee, "has hobby", f"hobby {hobby}") for hobby in rng.integers(30, size=rng.integers(3)))


def generate_blocks(rng: np.random.Generator) -> Iterator[LabeledTriple]:
    """A stochastic block model: each relation links a few pairs of groups, at a density of 0.1 to 0.9."""
    for relation, _ in product(range(10), range(8)):
        head_group, tail_group = rng.integers(30, size=2)
        for head, tail in np.argwhere(rng.random((10, 10)) < rng.uniform(0.1, 0.9)):
            yield f"node {head_group}.{head}", f"relation {relation}", f"node {tail_group}.{tail}"


GENERATORS: dict[str, Callable[[np.random.Generator], Iterator[LabeledTriple]]] = {
    "families": generate_families,
    "companies": generate_companies,
    "blocks": generate_blocks,
}
