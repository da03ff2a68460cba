"""Runs a sentence encoder on the CPU through ONNX Runtime. No other module imports that."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kg_core.text.pooling import pool_tokens


class OnnxBackend:
    length_multiple = 1
    """Without padding, a text's vector does not depend on its batch."""
    tokens_per_batch = 1024

    def __init__(self, model_file: Path, pooling: str) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # The official builds send telemetry otherwise.
        import onnxruntime

        onnxruntime.disable_telemetry_events()  # For Windows' trace logging, and a program that imported it earlier.
        self._session = onnxruntime.InferenceSession(model_file, providers=["CPUExecutionProvider"])
        self._pooling = pooling

    def embed_tokens(self, token_ids: NDArray[np.int64], is_token: NDArray[np.bool_]) -> NDArray[np.float32]:
        inputs = {
            "input_ids": token_ids,
            "attention_mask": is_token.astype(np.int64),
            "token_type_ids": np.zeros_like(token_ids),
        }
        outputs = self._session.run(None, {spec.name: inputs[spec.name] for spec in self._session.get_inputs()})
        return pool_tokens(outputs[0], is_token, self._pooling)
