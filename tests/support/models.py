"""Helpers for training and comparing models."""

import zlib
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

import kg_complete
from kg_core.text.encoder_files import TextEncoder

STUB_TEXT_DIM = 48
STUB_ENCODER = TextEncoder("stub", None, "0" * 64, Path(), Path())


def assert_same_weights(actual_model, expected_model):
    jax.tree.map(np.testing.assert_array_equal, actual_model.weights, expected_model.weights)


def shift_weights(model, offset):
    """Returns a copy of a CoNE model with `offset` added to its entity table."""
    tables = model.weights["tables"]
    return replace(model, weights=model.weights | {"tables": tables | {"entity": tables["entity"] + offset}})


@contextmanager
def record_compilations():
    """Yields a list that receives the name of each function that JAX lowers for compilation."""
    function_names = []

    def record_event(event, duration, fun_name=None, **_):
        if event == "/jax/core/compile/jaxpr_to_mlir_module_duration":
            function_names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(record_event)
    try:
        yield function_names
    finally:
        jax.monitoring.unregister_event_duration_listener(record_event)


def encode_as_word_sums(texts, encoder=None, deadline=None):
    """A stub of `encode_texts`: a text's vector is the sum of a random vector for each of its words."""
    vectors = np.zeros((len(texts), STUB_TEXT_DIM), np.float32)
    for vector, text in zip(vectors, texts, strict=True):
        for word in text.replace(":", "").replace(".", "").split():
            vector += np.random.default_rng(zlib.crc32(word.encode())).normal(size=STUB_TEXT_DIM)
    return vectors


def stub_text_encoder(patch):
    """Makes cone-plus use `encode_as_word_sums`."""
    module = "cone_jax.plus.features.text_features"
    patch.setattr(f"{module}.find_text_encoder", lambda name: STUB_ENCODER)
    patch.setattr(f"{module}.find_stored_encoder", lambda settings: STUB_ENCODER)
    patch.setattr(f"{module}.encode_texts", encode_as_word_sums)
    patch.setattr(f"{module}.get_text_dim", lambda entity_count: STUB_TEXT_DIM)


def train_plus(graph, **overrides):
    with pytest.MonkeyPatch.context() as patch:
        stub_text_encoder(patch)
        return kg_complete.train(graph, dim=16, **overrides)
