"""The Flax encoder against a plain version of BERT and against ONNX Runtime, and what an encoder declares."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy.special import erf, softmax

from kg_core.errors import InputError
from kg_core.options import DEFAULT_TEXT_ENCODER
from kg_core.text.encoder import run_encoder
from kg_core.text.encoder_files import find_stored_encoder, find_text_encoder
from tests.support.text_encoders import write_text_encoder, write_tokenizer

TEXTS = ["one two three", "two", "three one " * 7]
DIM = 8
BERT_MODULES = [
    *(f"attention.self.{name}" for name in ("query", "key", "value")),
    *("attention.output.dense", "attention.output.LayerNorm", "intermediate.dense", "output.dense", "output.LayerNorm"),
]
DISTILBERT_MODULES = [
    *(f"attention.{name}_lin" for name in ("q", "k", "v", "out")),
    *("sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"),
]
BERT_CONFIG = {
    "hidden_size": DIM,
    "intermediate_size": 12,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "hidden_act": "gelu",
}
DISTILBERT_CONFIG = {"dim": DIM, "hidden_dim": 12, "n_heads": 2, "n_layers": 2, "activation": "gelu"}


def write_json(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value))


def write_transformer(directory, model_type):
    """Writes a random model of two layers. Returns a plain function from a text to its token vectors."""
    rng = np.random.default_rng(0)
    words = write_tokenizer(directory, TEXTS)
    is_distilled = model_type == "distilbert"
    tensors = {}

    def add_tensor(name, *shape):
        tensors[f"{model_type}.{name}"] = rng.normal(size=shape).astype(np.float32) / 2
        return tensors[f"{model_type}.{name}"]

    def add_module(name, shape):
        weight, bias = add_tensor(f"{name}.weight", *shape), add_tensor(f"{name}.bias", shape[0])
        if len(shape) == 2:
            return lambda x: x @ weight.T + bias
        return lambda x: (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True) * weight + bias

    word_vectors = add_tensor("embeddings.word_embeddings.weight", len(words), DIM)
    positions = add_tensor("embeddings.position_embeddings.weight", 20, DIM)[2 * (model_type == "roberta") :]
    type_vector = 0 if is_distilled else add_tensor("embeddings.token_type_embeddings.weight", 2, DIM)[0]
    embedding_norm = add_module("embeddings.LayerNorm", (DIM,))
    shapes = [(DIM, DIM)] * 4 + [(DIM,), (12, DIM), (DIM, 12), (DIM,)]
    stack, names = ("transformer", DISTILBERT_MODULES) if is_distilled else ("encoder", BERT_MODULES)
    layers = [list(map(add_module, (f"{stack}.layer.{index}.{name}" for name in names), shapes)) for index in range(2)]
    save_file(tensors, directory / "model.safetensors")
    config = DISTILBERT_CONFIG if is_distilled else BERT_CONFIG
    write_json(directory / "config.json", config | {"model_type": model_type, "pad_token_id": 1})

    def encode_tokens(text):
        ids = list(map(words.index, text.split()))
        x = embedding_norm(word_vectors[ids] + positions[: len(ids)] + type_vector)
        for query, key, value, mix, first_norm, expand, contract, second_norm in layers:
            heads = zip(*(np.hsplit(module(x), 2) for module in (query, key, value)), strict=True)
            x = first_norm(x + mix(np.hstack([softmax(q @ k.T / np.sqrt(DIM / 2), axis=1) @ v for q, k, v in heads])))
            x = second_norm(x + contract(expand(x) * (1 + erf(expand(x) / np.sqrt(2))) / 2))
        return x

    return encode_tokens


def normalize_rows(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@pytest.mark.parametrize(("model_type", "pooling"), [("bert", "mean"), ("roberta", "max"), ("distilbert", "cls")])
def test_flax_encoder_matches_the_plain_formula(tmp_path, model_type, pooling):
    encode_tokens = write_transformer(tmp_path, model_type)
    write_json(tmp_path / "1_Pooling/config.json", {"pooling_mode": pooling})
    pool = {"mean": lambda x: x.mean(axis=0), "max": lambda x: x.max(axis=0), "cls": lambda x: x[0]}[pooling]
    expected = normalize_rows([pool(encode_tokens(text)) for text in TEXTS])
    np.testing.assert_allclose(run_encoder(TEXTS, find_text_encoder(str(tmp_path))), expected, atol=2e-3)


def test_declarations_apply_to_new_models_and_not_to_one_trained_without_them(tmp_path):
    plain_encoder = find_text_encoder(write_text_encoder(tmp_path, TEXTS))
    write_json(tmp_path / "config_sentence_transformers.json", {"prompts": {"query": "one ", "passage": "two "}})
    write_json(tmp_path / "sentence_bert_config.json", {"max_seq_length": 2})
    encoder = find_text_encoder(str(tmp_path))
    np.testing.assert_array_equal(run_encoder(["three one"], encoder), run_encoder(["two three"], plain_encoder))
    write_json(tmp_path / "1_Pooling/config.json", {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False})
    encoder = find_text_encoder(str(tmp_path))
    np.testing.assert_array_equal(run_encoder(["three one"], encoder), run_encoder(["two"], plain_encoder))
    assert [find_stored_encoder(each.get_settings()) for each in (encoder, plain_encoder)] == [encoder, plain_encoder]


@pytest.mark.parametrize(
    ("filename", "content", "message"),
    [
        ("config.json", BERT_CONFIG | {"model_type": "mpnet"}, "model_type is 'mpnet'"),
        ("1_Pooling/config.json", {"pooling_mode_lasttoken": True}, "pools by"),
        ("sentence_bert_config.json", 3, "not a JSON object"),
        ("model.safetensors", "", "Cannot load"),
    ],
)
def test_unsupported_encoder_is_rejected_with_its_cause(tmp_path, filename, content, message):
    write_transformer(tmp_path, "bert")
    write_json(tmp_path / filename, content)
    with pytest.raises(InputError, match=message):
        run_encoder(TEXTS, find_text_encoder(str(tmp_path)))


def test_default_encoder_gives_the_same_vectors_without_onnx_runtime(monkeypatch):
    try:
        monkeypatch.setattr("kg_core.text.encoder_files._list_model_files", lambda: ["onnx/model.onnx"])
        onnx_encoder = find_text_encoder(DEFAULT_TEXT_ENCODER)
        monkeypatch.undo()
        monkeypatch.setattr("kg_core.text.encoder_files.find_spec", lambda name: None)
        flax_encoder = find_text_encoder(DEFAULT_TEXT_ENCODER)
    except InputError:
        pytest.skip("The sentence encoder cannot be downloaded.")
    assert (flax_encoder.model_file.name, onnx_encoder.model_file.name) == ("model.safetensors", "model.onnx")
    assert find_stored_encoder(onnx_encoder.get_settings()) == flax_encoder
    texts = ["Ghana: a country in West Africa.", "income tax", ""]
    np.testing.assert_allclose(run_encoder(texts, flax_encoder), run_encoder(texts, onnx_encoder), atol=2e-3)
