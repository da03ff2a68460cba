"""How a sentence encoder turns texts into vectors, as the files of Sentence Transformers declare it."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from kg_core.errors import InputError

MAX_TOKEN_COUNT = 128

_POOLING_MODES = {"mean_tokens": "mean", "cls_token": "cls", "max_tokens": "max", "mean_sqrt_len_tokens": "mean"}
_MASKED_VALUE = -1e9


class EncodingOptions(NamedTuple):
    pooling: str = "mean"
    """`mean`, `cls` or `max`."""
    prompt: str = ""
    """The prefix of every text."""
    max_token_count: int = MAX_TOKEN_COUNT


def read_encoding_options(name: str, find_file: Callable[[str], Path | None]) -> EncodingOptions:
    """Returns what the encoder `name` declares. `find_file` gives the path of one of its files, or None if absent.

    Raises:
        InputError: A declaration is malformed, or its pooling is not supported.
    """

    def read_declaration(filename: str) -> dict[str, Any]:
        path = find_file(filename)
        try:
            return {} if path is None else dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise InputError(f"{filename} of the text encoder {name} is not a JSON object ({error}).") from None

    pooling = read_declaration("1_Pooling/config.json")
    modes = [key.removeprefix("pooling_mode_") for key, value in pooling.items() if "pooling_mode_" in key and value]
    modes = [_POOLING_MODES.get(mode, mode) for mode in modes] or [pooling.get("pooling_mode", "mean")]
    settings = read_declaration("config_sentence_transformers.json")
    prompts = settings.get("prompts") or {}
    prompt_names = settings.get("default_prompt_name"), "document", "passage"
    prompt = next(filter(None, map(prompts.get, prompt_names)), "")
    if len(modes) > 1 or modes[0] not in _POOLING_MODES.values():
        raise InputError(f"The text encoder {name} pools by {modes}, but only one of mean, cls and max is supported.")
    if prompt and not pooling.get("include_prompt", True):
        raise InputError(f"The text encoder {name} leaves its prompt out of the pooling, which is not supported.")
    max_token_count = read_declaration("sentence_bert_config.json").get("max_seq_length") or MAX_TOKEN_COUNT
    return EncodingOptions(modes[0], prompt, min(max_token_count, MAX_TOKEN_COUNT))


def pool_tokens(token_vectors: Any, is_token: Any, pooling: str) -> Any:
    """Returns a vector, not normalized, for each row of NumPy or JAX token vectors. Padding is false in `is_token`."""
    if pooling == "cls":
        return token_vectors[:, 0]
    mask = is_token[..., None]
    if pooling == "max":
        return (token_vectors + _MASKED_VALUE * ~mask).max(axis=1)
    return (token_vectors * mask).mean(axis=1)
