"""Sentence embeddings of names and descriptions, from a frozen encoder, cached on disk."""

import hashlib
import io
import json
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path

from kg_core.data.vocabulary import Vocabulary
from kg_core.errors import InputError
from kg_core.progress import create_progress_bar, log
from kg_core.runtime.deadline import NO_DEADLINE, Deadline, Stopwatch
from kg_core.storage.atomic import write_atomically
from kg_core.text.encoder_files import ENCODER_CHOICES, TextEncoder
from kg_core.text.onnx_backend import OnnxBackend
from kg_core.text.pooling import MAX_TOKEN_COUNT

_MAX_CHARACTER_COUNT = 20 * MAX_TOKEN_COUNT
_MIN_MEASUREMENT_SECONDS = 2.0
"""How long the encoder runs before its throughput is used to estimate the total time."""

type TextVectors = NDArray[np.float32]


class _Backend(Protocol):
    length_multiple: int
    tokens_per_batch: int

    def embed_tokens(self, token_ids: NDArray[np.int64], is_token: NDArray[np.bool_]) -> TextVectors:
        """Returns the pooled vector of each row."""


class EncodingTimeoutError(InputError):
    """Encoding the texts would exceed the deadline."""


def build_entity_texts(entities: Vocabulary) -> list[str]:
    """Returns `name: description` for each entity, or whichever of the two it has."""
    return [": ".join(filter(None, texts)) for texts in zip(entities.names, entities.descriptions, strict=True)]


def has_text(entities: Vocabulary) -> bool:
    """Returns whether the texts are informative. Those that differ only in digits, as in person1, count as one."""
    distinct_texts = {re.sub(r"\d", "", text) for text in build_entity_texts(entities)} - {""}
    return len(distinct_texts) > min(10, len(entities) // 2)


def _iter_batches(lengths: NDArray[np.intp], tokens_per_batch: int) -> Iterator[NDArray[np.intp]]:
    """Yields the indices of rows that have one length, other than 0."""
    for length in np.unique(lengths[lengths > 0]):
        rows = np.flatnonzero(lengths == length)
        yield from np.array_split(rows, -(-len(rows) // (tokens_per_batch // length)))


@contextmanager
def _translate_load_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The errors of tokenizers, safetensors and ONNX Runtime share no other base class.
        raise InputError(f"Cannot load the text encoder at {path} ({error}). {ENCODER_CHOICES}") from None


def tokenize_texts(
    texts: Sequence[str], tokenizer_file: Path, max_token_count: int = MAX_TOKEN_COUNT
) -> list[list[int]]:
    """Returns the token ids of each text, truncated to `max_token_count`."""
    from tokenizers import Tokenizer, Truncation

    with _translate_load_errors(tokenizer_file):
        tokenizer = Tokenizer.from_file(str(tokenizer_file)).compile()
    truncated_texts = [text[:_MAX_CHARACTER_COUNT] for text in texts]
    encodings = tokenizer.encode_batch(truncated_texts, padding=None, truncation=Truncation(max_token_count))
    return [encoding.ids for encoding in encodings]


def _load_backend(encoder: TextEncoder) -> _Backend:
    with _translate_load_errors(encoder.model_file):
        if encoder.config_file is None:
            return OnnxBackend(encoder.model_file, encoder.options.pooling)
        from kg_core.text.transformer import FlaxBackend  # Flax is slow to import.

        return FlaxBackend(encoder.model_file, encoder.config_file, encoder.options.pooling)


def _embed_rows(backend: _Backend, token_ids: list[list[int]], length: int) -> TextVectors:
    """Pads each row of `token_ids` to `length`, and returns its L2-normalized vector."""
    is_token = np.arange(length) < np.array(list(map(len, token_ids)))[:, None]
    padded_ids = np.zeros(is_token.shape, np.int64)
    padded_ids[is_token] = np.concatenate(token_ids)
    vectors = backend.embed_tokens(padded_ids, is_token)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _check_encoding_time(elapsed_seconds: float, completed_fraction: float, deadline: Deadline) -> None:
    estimated_seconds = elapsed_seconds / completed_fraction
    if elapsed_seconds > _MIN_MEASUREMENT_SECONDS and estimated_seconds - elapsed_seconds > deadline.remaining_seconds:
        raise EncodingTimeoutError(
            f"Encoding the text would take about {estimated_seconds / 60:.1f} minutes, which exceeds --minutes. "
            "Allow more time, or give --text_encoder none."
        )


def run_encoder(texts: Sequence[str], encoder: TextEncoder, deadline: Deadline = NO_DEADLINE) -> NDArray[np.float16]:
    """The uncached form of `encode_texts`, in half precision."""
    backend = _load_backend(encoder)
    _, prompt, max_token_count = encoder.options
    token_ids = tokenize_texts([prompt + text for text in texts], encoder.tokenizer_file, max_token_count)
    token_counts = np.array([len(ids) if text else 0 for ids, text in zip(token_ids, texts, strict=True)])
    lengths = -(-token_counts // backend.length_multiple) * backend.length_multiple
    output_dim = _embed_rows(backend, [[0]], int(lengths.max(initial=1))).shape[1]
    vectors = np.zeros((len(texts), output_dim), np.float16)
    total_token_count = int(token_counts.sum())
    encoded_token_count = 0
    stopwatch = Stopwatch()
    with create_progress_bar("text", total_token_count, unit="token") as progress_bar:
        for rows in _iter_batches(lengths, backend.tokens_per_batch):
            vectors[rows] = _embed_rows(backend, [token_ids[row] for row in rows], lengths[rows[0]])
            batch_token_count = int(token_counts[rows].sum())
            encoded_token_count += batch_token_count
            progress_bar.update(batch_token_count)
            _check_encoding_time(stopwatch.elapsed_seconds, encoded_token_count / total_token_count, deadline)
    return vectors


def _read_cached_vectors(path: Path) -> NDArray[np.float16] | None:
    """Returns None if the entry is absent or fails the archive's CRC."""
    try:
        with zipfile.ZipFile(path) as archive:
            return np.load(io.BytesIO(archive.read("vectors.npy")))
    except Exception:  # zipfile raises many unrelated types for a corrupt header.
        return None


def encode_texts(texts: Sequence[str], encoder: TextEncoder, deadline: Deadline = NO_DEADLINE) -> TextVectors:
    """Returns each text's pooled and L2-normalized token vectors, or zeros for an empty text.

    The encoder runs locally, and the result is cached on disk by the texts and the encoder's digest.

    Raises:
        EncodingTimeoutError: The measured throughput predicts that encoding would end after `deadline`.
    """
    cache_key = hashlib.sha256(json.dumps([MAX_TOKEN_COUNT, encoder.digest, *texts]).encode()).hexdigest()[:32]
    cache_file = user_cache_path("kg-complete") / "text" / f"{cache_key}.npz"
    if (cached_vectors := _read_cached_vectors(cache_file)) is not None:
        return cached_vectors.astype(np.float32)
    log.info(f"Encoding {len(texts):,} texts with {encoder.name}.")
    rows_by_text = {text: row for row, text in enumerate(dict.fromkeys(texts))}
    vectors = run_encoder(list(rows_by_text), encoder, deadline)[[rows_by_text[text] for text in texts]]
    try:
        cache_file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        write_atomically(cache_file, lambda file: np.savez(file, vectors=vectors))
    except OSError as error:
        log.warning(f"The text vectors were not cached: {error}")
    return vectors.astype(np.float32)
