"""Small synthetic graphs."""

from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import numpy as np

EDGE_CASE_LABELS = ["NA", "nan", "null", "007", "1e5", "?", "a,b", '5" disk', "北京", "x" * 2000, "=1+1", '"Heroes"']


def build_town_triples():
    """Sixty people in six towns. A person's town determines their language, and acquaintances share a town."""
    rng = np.random.default_rng(0)
    triples = set()
    for person_index in range(60):
        person = f"person {person_index}"
        town_index = person_index % 6
        triples |= {(person, "lives in", f"town {town_index}"), (person, "speaks", f"language {town_index // 2}")}
        for other_index in rng.choice(range(town_index, 60, 6), 3, replace=False):
            if other_index != person_index:
                triples |= {(person, "knows", f"person {other_index}"), (f"person {other_index}", "knows", person)}
    return sorted(triples)


def build_product_data():
    """Returns the triples and descriptions of 240 products.

    A product's category determines its aisle, and its description mentions the category.
    """
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("bcdfgklmnprstaeiou"), 7)) for _ in range(270)]
    products, categories, aisles = words[:240], words[240:264], words[264:]
    triples = {(category, "kept in", aisles[index % 6]) for index, category in enumerate(categories)}
    descriptions = {}
    for index, product in enumerate(products):
        triples |= {(product, "is a", categories[index % 24]), (product, "sold in", aisles[index % 6])}
        if (other_product := products[rng.integers(240)]) != product:
            triples |= {(product, "goes with", other_product), (other_product, "goes with", product)}
        descriptions[product] = f"A fine {categories[index % 24]}."
    return sorted(triples), descriptions


@contextmanager
def split_each_triple_alone():
    """Makes a random split ignore implications, as most published splits and those of format 2 do."""
    with patch("kg_core.data.holdout._group_seeds", lambda graph, seeds, _: (seeds, np.arange(len(seeds)))):
        yield


def mark_splits_as_provided(graph):
    """A model is not refitted on splits that the user provided."""
    return replace(graph, held_out=())


def convert_to_labels(graph, triples):
    entities = graph.entities.labels
    relations = graph.relations.labels
    return [(entities[head], relations[relation], entities[tail]) for head, relation, tail in triples]
