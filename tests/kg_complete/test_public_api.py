"""The names and keywords of the `kg_complete` package."""

from functools import partial

import pytest

import kg_complete

TRIPLES = [("person 1", "knows", "person 2")]


def test_every_exported_name_resolves():
    assert [getattr(kg_complete, name).__name__ for name in kg_complete.__all__] == kg_complete.__all__


def test_misspelled_keyword_raises_type_error(model):
    for call in (
        partial(model.predict, "person 1", "knows"),
        partial(model.predict_many, [("person 1", "knows", None)]),
        model.missing,
        model.evaluate,
        partial(model.classify, TRIPLES),
        partial(kg_complete.extend, model, TRIPLES),
        partial(kg_complete.update, model, TRIPLES),
    ):
        with pytest.raises(TypeError, match="topk"):
            call(topk=3)
