"""Sample data and helpers that the tests of the readers share."""

from pathlib import Path

import openpyxl

import kg_complete
from tests.support.graphs import build_town_triples, convert_to_labels

INPUTS = Path(__file__).with_name("inputs")
HEADER = ("head", "relation", "tail")
TRIPLES = build_town_triples()
RDFS = "http://www.w3.org/2000/01/rdf-schema#"
NTRIPLES_TEXT = f"""<http://e.org/v1.2/a> <http://e.org/knows> <http://e.org/b.c> .
<http://e.org/v1.2/a> <{RDFS}label> "Anne"@fr .
<http://e.org/v1.2/a> <{RDFS}label> "Ann"@en-GB .
<http://e.org/v1.2/a> <{RDFS}comment> "Says \\"hi\\" . <a> ." .
<http://e.org/v1.2/a> <http://e.org/age> "007" .
<http://e.org/knows> <{RDFS}label> "is a friend of" .
"""


def read_train_triples(data, **options):
    """Returns the sorted triples of `data` as labels, with none held out."""
    graph = kg_complete.read_graph(data, holdout=0, **options)
    return sorted(convert_to_labels(graph, graph.train))


def describe_data(data, **options):
    return kg_complete.describe(kg_complete.read_graph(data, holdout=0, **options))


def list_types(graph):
    """Returns the sorted (entity, type) labels."""
    return sorted(
        (graph.entities.labels[entity], graph.types.vocabulary.labels[index]) for entity, index in graph.types.rows
    )


def list_literals(graph):
    """Returns the sorted (entity, attribute, value) labels."""
    literals = graph.literals
    return sorted(
        (graph.entities.labels[entity], literals.attributes.labels[attribute], literals.values[value])
        for entity, attribute, value in literals.rows
    )


def write_workbook(path, **rows_by_title):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in rows_by_title.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path
