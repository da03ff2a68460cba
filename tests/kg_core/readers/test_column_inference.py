"""Headers in any language, and the order and kinds of columns that no header names."""

import random
import re

import pytest

import kg_complete
from kg_core.errors import InputError
from kg_core.options import EDGE_LIST_RELATION, FileFormat
from kg_core.readers.delta import read_delta
from tests.kg_core.readers.samples import describe_data, read_train_triples
from tests.support.files import write_rows

rng = random.Random(0)
WORDS = sorted({"".join(rng.choice("bdfgklmnprst") + rng.choice("aeiou") for _ in range(4)).title() for _ in range(80)})
RELATIONS = ("treats", "causes", "prevents")
TRIPLES = sorted({(rng.choice(WORDS[:25]), rng.choice(RELATIONS), rng.choice(WORDS[:25])) for _ in range(80)})
BIPARTITE_TRIPLES = sorted(
    {(rng.choice(WORDS[:25]), rng.choice(RELATIONS), rng.choice(WORDS[30:42])) for _ in range(80)}
)


def convert_to_edges(triples):
    return sorted({(head, EDGE_LIST_RELATION, tail) for head, _, tail in triples})


def write_lines(tmp_path, template, triples, header=None):
    lines = [
        template.format(head=head, relation=relation, tail=tail, index=index, rating=1 + index % 5)
        for index, (head, relation, tail) in enumerate(triples)
    ]
    return write_rows(tmp_path / "a.txt", [[line] for line in [header] * bool(header) + lines])


@pytest.mark.parametrize(
    ("header", "template"),
    [
        *(
            (header, "{head},{relation},{tail}")
            for header in ("Wer,Beziehung,Wen", "实体1,关系,实体2", "विषय,संबंध,वस्तु", "V1,V2,V3", "0,1,2")
        ),
        ("Von,Nach,Beziehung", "{head},{tail},{relation}"),
        ("Kto,Co,Komu,Kiedy", "{head},{relation},{tail},2020-01-0{rating}"),
        ("| head | relation | tail |\n|---|---|---|", "| {head} | {relation} | {tail} |"),
        (None, "({head}, {relation}, {tail})"),
        (None, "{index},{head},{relation},{tail}"),
        (None, "2020-01-0{rating},{head},{relation},{tail}"),
        (None, "{head} {tail} {{'weight': 1, 'relation': '{relation}'}}"),
    ],
)
@pytest.mark.parametrize("triples", [TRIPLES, BIPARTITE_TRIPLES], ids=["one kind", "bipartite"])
def test_layout_gives_the_same_triples(tmp_path, header, template, triples):
    assert read_train_triples(write_lines(tmp_path, template, triples, header)) == triples


@pytest.mark.parametrize(
    "template",
    ["{head};{tail};0,{index}", "{head},0.{index},{tail}", "{head} {tail} {{}}", "{head} {tail} 15778368{index:02}"],
)
def test_weight_or_time_is_neither_a_relation_nor_a_tail(tmp_path, template):
    assert read_train_triples(write_lines(tmp_path, template, TRIPLES)) == convert_to_edges(TRIPLES)


@pytest.mark.parametrize(
    ("template", "row_count", "is_edge_list"),
    [
        ("{head},{tail},{relation}", 8, False),
        ("{relation},{head},{tail},2020-01-01", 80, False),
        ("{index}x,web,{head},{relation},{tail}", 80, False),
        ("{head},{tail},{rating}", 7, True),
        ("{head},{tail},{index}", 80, True),
    ],
)
def test_first_suggested_columns_give_the_right_triples(tmp_path, template, row_count, is_edge_list):
    triples = BIPARTITE_TRIPLES[:: 80 // row_count]
    path = write_lines(tmp_path, template, triples)
    with pytest.raises(InputError) as error:
        read_train_triples(path)
    columns = re.search(r"--columns ([\d,]*\d)", str(error.value))[1]
    assert read_train_triples(path, columns=columns) == (convert_to_edges(triples) if is_edge_list else triples)


@pytest.mark.parametrize(
    "triples",
    [
        [("Everest", f"has_{word.lower()}", word) for word in WORDS[:20]],
        [("Q513", f"P{index}", f"Q{index}") for index in range(20)],
        [(head, relation, f"250.{WORDS.index(tail)}") for head, relation, tail in BIPARTITE_TRIPLES],
        [(head, relation, str(WORDS.index(tail))) for head, relation, tail in BIPARTITE_TRIPLES],
    ],
    ids=["one subject", "one subject with ids", "decimal codes", "numeric tails"],
)
def test_unusual_triples_in_the_standard_order_are_accepted(triples):
    assert read_train_triples(triples) == sorted(triples)


def test_invalid_cell_does_not_change_the_role_of_its_column():
    rows = [(head, tail, index / 7) for index, (head, _, tail) in enumerate(TRIPLES)]
    assert read_train_triples([*rows, (*rows[0][:2], "#DIV/0!")]) == convert_to_edges(TRIPLES)
    with pytest.raises(InputError, match="row 4: 'Type' must be Directed or Undirected"):
        read_train_triples([("Source", "Target", "Type"), *[("a", "b", "Undirected")] * 2, ("b", "c", "Undirectd")])
    with pytest.raises(InputError, match="the head is missing"):
        read_train_triples([("subject", "predicate", "object", "origin"), ("", "r", "b", "web")])


def test_known_relations_settle_the_order_of_an_update():
    relations = [word.upper() for word in WORDS[:12]]
    graph = kg_complete.read_graph([("A", relation, "B") for relation in relations], columns="1,2,3")
    rows = [("NEW", relation, f"{index}.5") for index, relation in enumerate(relations)]
    delta = read_delta(graph, rows, {}, FileFormat())
    assert (len(delta.relations), len(delta.get_triples("train"))) == (12, 12)


def test_small_held_out_file_has_the_layout_of_the_training_file():
    rows = [("Wer", "Wen", "Stärke"), *((head, tail, index / 7) for index, (head, _, tail) in enumerate(TRIPLES))]
    for start in (0, 1):
        description = describe_data(rows[start:], test=[*rows[start:1], (WORDS[0], WORDS[1], 1)])
        assert (description["relations"], description["splits"]["test"]) == (1, 1)


def test_database_labels_are_types_and_literal_objects_are_literals():
    rows = [
        ("from_label", "from_id", "rel", "to_label", "to_id"),
        *(("Gene", index, "binds", "Drug", index) for index in range(9)),
    ]
    assert describe_data(rows)["by_type"] == {"Drug": 9, "Gene": 9}
    rows = [("s", "p", "o"), ("http://e/a", "http://e/knows", "http://e/b"), ("http://e/a", "http://e/age", "4")]
    assert [describe_data(rows)[key] for key in ("entities", "triples", "literals")] == [2, 1, 1]
