"""Sentence embeddings from the default encoder, and their PCA projection."""

import numpy as np
import pytest

import kg_complete
from kg_core.errors import InputError
from kg_core.options import DEFAULT_TEXT_ENCODER
from kg_core.runtime.deadline import Deadline
from kg_core.text.encoder import encode_texts, has_text
from kg_core.text.encoder_files import find_text_encoder
from kg_core.text.pca import project_text_vectors
from tests.support.files import ROOT

TEXTS = ["dog", "a small puppy", "", "income tax", "dog", "very " * 5000]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    """The default encoder, in a local directory."""
    directory = tmp_path_factory.mktemp("encoder")
    try:
        default_encoder = find_text_encoder(DEFAULT_TEXT_ENCODER)
    except InputError:
        pytest.skip("The sentence encoder cannot be downloaded.")
    for path in (default_encoder.tokenizer_file, default_encoder.model_file):
        (directory / path.name).symlink_to(path)
    return find_text_encoder(str(directory))


def test_vectors_reflect_similarity_and_do_not_depend_on_the_batch(encoder):
    dog, puppy, empty, tax, repeated_dog, long_text = encode_texts(TEXTS, encoder)
    assert dog @ puppy > dog @ tax + 0.2
    assert np.linalg.norm([dog, empty, long_text], axis=1) == pytest.approx([1, 0, 1], abs=1e-3)
    np.testing.assert_array_equal(dog, repeated_dog)
    np.testing.assert_allclose(encode_texts(["a small puppy", "a large kitten"], encoder)[0], puppy, atol=1e-3)


def test_cache_returns_the_same_vectors_without_running_the_encoder(encoder, monkeypatch):
    expected = encode_texts(TEXTS[:4], encoder)
    monkeypatch.setattr("kg_core.text.encoder.run_encoder", None)
    np.testing.assert_array_equal(encode_texts(TEXTS[:4], find_text_encoder(DEFAULT_TEXT_ENCODER)), expected)


def test_encoding_raises_if_it_would_exceed_the_deadline(encoder, monkeypatch):
    monkeypatch.setattr("kg_core.text.encoder._MIN_MEASUREMENT_SECONDS", 0)
    with pytest.raises(InputError, match=r"exceeds --minutes.*--text_encoder none"):
        encode_texts(["uncached text"], encoder, Deadline.create_after(0))


def test_unavailable_encoder_error_lists_the_alternatives(monkeypatch, tmp_path):
    def raise_connection_error(*arguments, **options):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *arguments, **options: None)
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", raise_connection_error)
    with pytest.raises(InputError, match=r"Cannot fetch.*no route.*--text_encoder.*directory.*none"):
        find_text_encoder(DEFAULT_TEXT_ENCODER)
    with pytest.raises(InputError, match=r"has no tokenizer\.json"):
        find_text_encoder(str(tmp_path))
    for name in ("tokenizer.json", "model.onnx"):
        (tmp_path / name).write_text("invalid")
    with pytest.raises(InputError, match="Cannot load"):
        encode_texts(TEXTS, find_text_encoder(str(tmp_path)))


def test_pca_preserves_inner_products_and_zero_rows():
    rng = np.random.default_rng(0)
    vectors = (5 + rng.normal(size=(30, 3)) @ rng.normal(size=(3, 8))).astype(np.float32)
    vectors[0] = 0
    projected_vectors = project_text_vectors(vectors, 3)
    centered_vectors = vectors[1:] - vectors[1:].mean(axis=0)
    expected_products = centered_vectors @ centered_vectors.T / (centered_vectors**2).sum(axis=1).mean()
    assert not projected_vectors[0].any()
    np.testing.assert_allclose(projected_vectors[1:] @ projected_vectors[1:].T, expected_products, atol=1e-4)
    assert project_text_vectors(vectors, 11).shape == (30, 11)


@pytest.mark.slow
def test_ntn_initialized_from_text_has_higher_validation_mrr(encoder):
    graph = kg_complete.read_graph(ROOT / "examples" / "geography")
    text_model = kg_complete.train(graph, "ntn", text_encoder=encoder.name, generations=8, dim=32)
    word_model = kg_complete.train(graph, "ntn", text_encoder="none", generations=8, dim=32)
    assert (text_model.settings["entities"], word_model.settings["entities"]) == ("text", "words")
    assert text_model.report["valid"]["mrr"] > word_model.report["valid"]["mrr"]


def test_labels_that_differ_only_in_digits_do_not_count_as_text():
    graph = kg_complete.read_graph([(f"person{index}", "knows", f"person{index + 1}") for index in range(30)])
    assert not has_text(graph.entities)
