"""Locates a sentence encoder's files, in a directory or on the Hugging Face Hub, and identifies them by digest."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from http import HTTPStatus
from importlib.util import find_spec
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import jax

from kg_core.errors import InputError
from kg_core.options import DEFAULT_TEXT_ENCODER
from kg_core.progress import log
from kg_core.text.pooling import EncodingOptions, read_encoding_options

ENCODER_CHOICES = (
    "Give --text_encoder another model on the Hugging Face Hub, a local directory that contains tokenizer.json and "
    "either onnx/model.onnx or model.safetensors with config.json, or none."
)
RELOCATION_ADVICE = "Give --text_encoder the directory or Hub name of the encoder that the model was trained with."

# The HTTP client raises OverflowError while connecting if its timeout is many days.
_MAX_HUB_TIMEOUT_SECONDS = 600
_TOKENIZER_FILE = "tokenizer.json"
_ONNX_FILE = "onnx/model.onnx"
_SAFETENSORS_FILE = "model.safetensors"
_CONFIG_FILE = "config.json"
# The protobuf encoding of a tensor's external_data entry {key: "location", value: ...}, up to the value's length.
_EXTERNAL_DATA_ENTRY = re.compile(rb"\x0a\x08location\x12([\x80-\xff]?[\x00-\x7f])")


class _Release(NamedTuple):
    name: str
    revision: str
    digest: str


# One model in two formats. A model records the first, whichever of them encoded its text.
_DEFAULT_RELEASES = {
    _ONNX_FILE: _Release(
        DEFAULT_TEXT_ENCODER,
        "751bff37182d3f1213fa05d7196b954e230abad9",
        "51aa60daa2ad08f8f1c08b1542668838830f533dd7eda5d650dc23e4d7466f91",
    ),
    _SAFETENSORS_FILE: _Release(
        "sentence-transformers/all-MiniLM-L6-v2",
        "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
        "2b5de2146a59acfc6b2aa2bc843a079761f65ba14e1e26ee9b7d249be0dcca44",
    ),
}

type _FindFile = Callable[[str], Path | None]
"""Maps a file's name in a repository to its local path, or to None if there is no such file."""


@dataclass(frozen=True)
class TextEncoder:
    name: str
    """A Hub name, or the absolute path of a directory."""
    revision: str | None
    """The Hub commit, or None for a directory."""
    digest: str
    """SHA-256 over the tokenizer, the files of the network, and `options` unless they are the defaults."""
    tokenizer_file: Path
    model_file: Path
    config_file: Path | None = None
    """The config.json of a safetensors `model_file`. None for an ONNX one."""
    options: EncodingOptions = field(default_factory=EncodingOptions)

    def get_settings(self) -> dict[str, Any]:
        """Returns the settings under which a model records this encoder."""
        return {"text_encoder": self.name, "text_encoder_revision": self.revision, "text_encoder_digest": self.digest}


def _list_external_data(model_bytes: bytes) -> list[str]:
    """Returns the weight files that a serialized ONNX model refers to, relative to its own directory."""
    locations = set()
    for entry in _EXTERNAL_DATA_ENTRY.finditer(model_bytes):
        length = sum((byte & 0x7F) << 7 * index for index, byte in enumerate(entry[1]))
        locations.add(model_bytes[entry.end() : entry.end() + length].decode(errors="replace"))
    return sorted(locations)


def _list_model_files() -> list[str]:
    """Returns the formats that can run here, the faster first."""
    if find_spec("onnxruntime") is None:
        return [_SAFETENSORS_FILE]
    return [_ONNX_FILE, _SAFETENSORS_FILE] if jax.default_backend() == "cpu" else [_SAFETENSORS_FILE, _ONNX_FILE]


def _require_file(name: str, find_file: _FindFile, filename: str) -> Path:
    if (path := find_file(filename)) is None:
        raise InputError(f"The text encoder {name} has no {filename}.")
    return path


def _build_encoder(name: str, revision: str | None, find_file: _FindFile, model_filename: str) -> TextEncoder:
    """Locates and hashes an encoder's files in one format. The result has the default options."""
    get_file = partial(_require_file, name, find_file)
    tokenizer_file = get_file(_TOKENIZER_FILE)
    model_file = get_file(model_filename)
    config_file = get_file(_CONFIG_FILE) if model_filename == _SAFETENSORS_FILE else None
    other_files = [config_file] if config_file else []
    for location in () if config_file else _list_external_data(model_file.read_bytes()):
        if PurePosixPath(location).is_absolute() or ".." in PurePosixPath(location).parts:
            raise InputError(f"The text encoder {name} refers to {location!r}, which is outside its directory.")
        other_files.append(get_file(f"onnx/{location}"))
    digest = hashlib.sha256()
    for path in (tokenizer_file, model_file, *other_files):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return TextEncoder(name, revision, digest.hexdigest(), tokenizer_file, model_file, config_file)


def _find_local_file(directory: Path, filename: str) -> Path | None:
    return next(filter(Path.is_file, (directory / filename, directory / filename.removeprefix("onnx/"))), None)


def _find_hub_file(
    name: str, revision: str | None, filename: str, *, force_download: bool = False, is_offline: bool = False
) -> Path | None:
    """Returns the cached path of `filename` in the Hub repository `name`. Makes no request if it is cached."""
    import huggingface_hub as hub  # Slow to import.
    from huggingface_hub.constants import HF_HUB_ETAG_TIMEOUT

    try:
        cached_path = hub.try_to_load_from_cache(name, filename, revision=revision)
        if isinstance(cached_path, str) and not force_download:
            return Path(cached_path)
        if is_offline:
            return None
        # hf_hub_download retries a stalled Hub for over six minutes. This request has one timeout and no retry.
        timeout = min(HF_HUB_ETAG_TIMEOUT, _MAX_HUB_TIMEOUT_SECONDS)
        hub.get_hf_file_metadata(hub.hf_hub_url(name, filename, revision=revision), timeout=timeout)
        return Path(hub.hf_hub_download(name, filename, revision=revision, force_download=force_download))
    except Exception as error:  # The Hub's client propagates the errors of several libraries.
        if isinstance(error, hub.errors.HfHubHTTPError) and error.response.status_code == HTTPStatus.NOT_FOUND:
            return None
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(f"Cannot fetch {filename} of the text encoder {name} ({cause}).") from None


def _find_default_encoder() -> TextEncoder:
    """Returns the default encoder in a format that is cached, or else in the faster one."""
    model_files = _list_model_files()
    cached_files = (file for file in model_files if _find_hub_file(*_DEFAULT_RELEASES[file][:2], file, is_offline=True))
    model_file = next(cached_files, model_files[0]) if jax.default_backend() == "cpu" else model_files[0]
    name, revision, digest = _DEFAULT_RELEASES[model_file]
    find_file = partial(_find_hub_file, name, revision)
    encoder = _build_encoder(name, revision, find_file, model_file)
    if encoder.digest != digest:
        log.info(f"The cached files of {name} are corrupt, and are downloaded again.")
        encoder = _build_encoder(name, revision, partial(find_file, force_download=True), model_file)
        if encoder.digest != digest:
            raise InputError(f"The download of the text encoder {name} does not match its checksum.")
    return replace(encoder, **_DEFAULT_RELEASES[_ONNX_FILE]._asdict())


def _iter_encoders(name: str, revision: str | None) -> Iterator[TextEncoder]:
    """Yields one or more ways to run the encoder `name`, the preferred first. Each is located only when requested."""
    find_file: _FindFile
    model_files = _list_model_files()
    if Path(name).is_dir():
        name, revision = str(Path(name).resolve()), None
        find_file = find_optional_file = partial(_find_local_file, Path(name))
    elif Path(name).is_absolute() or name.startswith("."):
        raise InputError(f"The text encoder's directory {name} does not exist.")
    elif name == DEFAULT_TEXT_ENCODER and revision in (None, _DEFAULT_RELEASES[_ONNX_FILE].revision):
        yield _find_default_encoder()
        return
    else:
        # The Hub's cache stores a file under its commit, so all files come from the tokenizer's.
        revision = revision or _require_file(name, partial(_find_hub_file, name, None), _TOKENIZER_FILE).parent.name
        find_file = partial(_find_hub_file, name, revision)
        # The optional files are fetched before the weights, so cached weights mean that no request is needed.
        cached_files = [file for file in model_files if _find_hub_file(name, revision, file, is_offline=True)]
        find_optional_file = partial(_find_hub_file, name, revision, is_offline=bool(cached_files))
        model_files = list(dict.fromkeys(cached_files + model_files))

    _require_file(name, find_file, _TOKENIZER_FILE)
    options = read_encoding_options(name, find_optional_file)
    present_files = filter(find_file, model_files)
    if (first_file := next(present_files, None)) is None:
        cause = "" if _ONNX_FILE in model_files else ", and ONNX Runtime is not installed"
        raise InputError(f"The text encoder {name} has no {' or '.join(model_files)}{cause}.")
    for model_file in chain([first_file], present_files):
        encoder = _build_encoder(name, revision, find_file, model_file)
        if options != encoder.options:
            digest = hashlib.sha256(json.dumps([encoder.digest, *options]).encode()).hexdigest()
            yield replace(encoder, digest=digest, options=options)
        yield encoder  # A model may have been trained without the declarations.


def find_text_encoder(name: str) -> TextEncoder:
    """Returns the encoder in the directory `name`, or else the Hub's, which is downloaded unless it is cached."""
    try:
        return next(_iter_encoders(name, None))
    except InputError as error:
        raise InputError(f"{error} {ENCODER_CHOICES}") from None


def find_stored_encoder(settings: Mapping[str, Any]) -> TextEncoder:
    """Returns the encoder that a model's settings record. Raises InputError if its weights have changed."""
    expected_digest = settings.get("text_encoder_digest")
    digests = []
    try:
        for encoder in _iter_encoders(settings["text_encoder"], settings.get("text_encoder_revision")):
            # A model that records no digest was trained with the default options.
            if encoder.digest == expected_digest or (expected_digest is None and encoder.options == EncodingOptions()):
                return encoder
            digests.append(encoder.digest)
    except InputError as error:
        raise InputError(f"{error} {RELOCATION_ADVICE}") from None
    raise InputError(
        f"The text encoder {settings['text_encoder']} has the digest {digests[0][:12]}, but the model was trained with "
        f"{str(expected_digest)[:12]}, so its vectors would be unrelated to the model's. {RELOCATION_ADVICE}"
    )
