"""Saves a tiny model of each family, with its outputs, for test_migrations.py.

Run it with the release to record first on the path, and name the output directory after that commit:

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE:. python tests/released_models/generate.py tests/released_models/COMMIT
"""

import contextlib
import json
import sys
from pathlib import Path

import numpy as np

import kg_complete
from tests.support.text_encoders import write_text_encoder

SETTINGS_BY_MODEL = {
    "conve": {"dim": 8, "epochs": 20},
    "cone-rotate": {"dim": 8, "neighbors": 3, "epochs": 20, "refit": False},
    "jointly-att-lstm": {"dim": 8, "neighbors": 4, "epochs": 20},
    "cone-plus": {"dim": 8, "epochs": 20, "text_encoder": "encoder"},
    "ntn": {"dim": 8, "generations": 20, "text_encoder": "encoder"},
}


def build_data():
    """Returns the triples and descriptions of 48 products, each of one category and in that category's aisle."""
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("bdfgklmnaeiou"), 6)) for _ in range(59)]
    products, categories, aisles = words[:48], words[48:56], words[56:]
    triples = [(category, "kept in", aisles[index % 3]) for index, category in enumerate(categories)]
    for index, product in enumerate(products):
        triples += [(product, "is a", categories[index % 8]), (product, "sold in", aisles[index % 8 % 3])]
        triples += [(product, "goes with", products[(index + offset) % 48]) for offset in (8, -8)]
    return triples, {product: f"A fine {categories[index % 8]}" for index, product in enumerate(products)}


def main(output_directory):
    triples, descriptions = build_data()
    graph = kg_complete.read_graph(triples, descriptions=descriptions, holdout=0.2)
    write_text_encoder(output_directory / "encoder", [*graph.entities.labels, *descriptions.values()])
    queries = [(head, relation, None) for head, relation, _ in triples[8:11]]
    queries += [(None, *triples[8][1:]), (triples[9][0], None, triples[9][2])]
    rows = [*triples[::40], *((head, relation, triples[0][0]) for head, relation, _ in triples[9::40])]
    with contextlib.chdir(output_directory):
        for name, settings in SETTINGS_BY_MODEL.items():
            kg_complete.train(graph, name, out=name, **settings)
            model = kg_complete.load(name)
            outputs = {
                "queries": queries,
                "predictions": [model.predict(*query, top=3, explain=name == "cone-plus") for query in queries],
                "classified": model.classify(rows).rows,
                "missing": model.missing(top=3).facts,
                "test_mrr": model.evaluate()["mrr"],
            }
            Path(f"{name}.json").write_text(json.dumps(outputs) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
