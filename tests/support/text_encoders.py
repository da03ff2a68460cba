"""Builds tiny sentence encoders, so that tests of the text path need no download."""

import json
import re

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def write_tokenizer(directory, texts):
    """Writes a tokenizer with a token for each word of `texts`. Returns the words by token id."""
    words = ["[UNK]", *sorted({word for text in texts for word in re.findall(r"\w+", text)})]
    model = {"type": "WordLevel", "vocab": {word: index for index, word in enumerate(words)}, "unk_token": "[UNK]"}
    tokenizer = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": model}
    (directory / "tokenizer.json").write_text(json.dumps(tokenizer), encoding="utf-8")
    return words


def write_text_encoder(directory, texts, *, seed=0, dim=24, external_data=False):
    """Writes an ONNX encoder that maps each word of `texts` to a random vector. Returns the directory as a string."""
    (directory / "onnx").mkdir(parents=True, exist_ok=True)
    words = write_tokenizer(directory, texts)
    table = np.random.default_rng(seed).normal(size=(len(words), dim)).astype(np.float32)
    graph = helper.make_graph(
        [helper.make_node("Gather", ["table", "input_ids"], ["token_vectors"])],
        "encoder",
        [helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "tokens"])],
        [helper.make_tensor_value_info("token_vectors", TensorProto.FLOAT, ["batch", "tokens", dim])],
        [numpy_helper.from_array(table, "table")],
    )
    (directory / "onnx" / "weights.bin").unlink(missing_ok=True)  # onnx appends to an existing file.
    onnx.save_model(
        helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)]),
        directory / "onnx" / "model.onnx",
        save_as_external_data=external_data,
        location="weights.bin",
        size_threshold=0,
    )
    return str(directory)
