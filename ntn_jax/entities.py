"""Entity vectors: free, means of word vectors, or a sentence encoder's vectors with learned offsets."""

import re
from collections import Counter
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import NDArray

from kg_core.data.vocabulary import Vocabulary, normalize_name
from kg_core.runtime.deadline import NO_DEADLINE, Deadline
from kg_core.text.encoder import build_entity_texts, encode_texts
from kg_core.text.encoder_files import find_stored_encoder
from kg_core.text.pca import project_text_vectors
from ntn_jax.config import NtnConfig

_MIN_TEXT_COMPONENT_COUNT = 256
_MAX_WORDS_PER_NAME = 16
_INITIAL_VECTOR_NORM = 0.3

type EntityParams = dict[str, Any]
"""Up to three arrays: `entity_offsets` (a row per entity), `projection` (of the text) and `words` (a row per word)."""


class WordOccurrences(NamedTuple):
    """An entry for each word of each name, sorted by entity."""

    entity_ids: Int[Array, " occurrences"]
    word_ids: Int[Array, " occurrences"]
    weights: Float[Array, "occurrences 1"]
    """The reciprocal of the name's word count."""


class EntityFeatures(NamedTuple):
    """The inputs of the entity vectors that are not trained."""

    words: WordOccurrences | None = None
    text: Float[Array, "entities components"] | None = None


def _index_words(entities: Vocabulary, min_word_frequency: int) -> tuple[WordOccurrences | None, int]:
    """Returns the occurrences of the frequent words, if any, and their vocabulary size.

    An entity without a name counts as a unique word.
    """
    words_by_entity: list[list[Any]] = [
        re.findall(r"\w+", normalize_name(name))[:_MAX_WORDS_PER_NAME] or [entity_id]
        for entity_id, name in enumerate(entities.names)
    ]
    frequencies = Counter(word for words in words_by_entity for word in words)
    frequent_words = (word for word, frequency in frequencies.items() if frequency >= min_word_frequency)
    ids_by_word = {word: word_id for word_id, word in enumerate(frequent_words)}
    occurrences = [
        (entity_id, ids_by_word[word], 1 / len(words))
        for entity_id, words in enumerate(words_by_entity)
        for word in words
        if word in ids_by_word
    ]
    if not occurrences:
        return None, 0
    entity_ids, word_ids, weights = (jnp.array(np.array(column)) for column in zip(*occurrences, strict=True))
    return WordOccurrences(entity_ids, word_ids, weights[:, None]), len(ids_by_word)


def init_entity_params(
    entities: Vocabulary, config: NtnConfig, deadline: Deadline = NO_DEADLINE
) -> tuple[EntityParams, EntityFeatures]:
    """Returns the initial parameters and the features for `config.entities`. `deadline` limits text encoding."""
    rng = np.random.default_rng(config.seed)
    dim = config.dim

    def sample_vectors(row_count: int) -> NDArray[np.float32]:
        return rng.standard_normal((row_count, dim), np.float32) * np.float32(_INITIAL_VECTOR_NORM / dim**0.5)

    if config.entities == "free":
        return {"entity_offsets": sample_vectors(len(entities))}, EntityFeatures()
    # With an offset per entity, a word that occurs only once would be redundant.
    words, word_count = _index_words(entities, min_word_frequency=2 if config.entities == "text" else 1)
    if config.entities == "words":
        return {"words": sample_vectors(word_count)}, EntityFeatures(words)

    text_vectors = encode_texts(build_entity_texts(entities), find_stored_encoder(vars(config)), deadline)
    text = project_text_vectors(text_vectors, max(_MIN_TEXT_COMPONENT_COUNT, dim))
    # The offsets start at zero, so the L2 penalty shrinks an entity toward its text vector rather than toward zero.
    params = {
        "entity_offsets": sample_vectors(len(entities)) * ~text_vectors.any(axis=1, keepdims=True),
        "projection": np.zeros((text.shape[1], dim), np.float32),
    }
    if words:
        params["words"] = np.zeros((word_count, dim), np.float32)
    return params, EntityFeatures(words, jnp.array(text))


def init_offset_params(table: Float[Array, "entities dim"]) -> tuple[EntityParams, EntityFeatures]:
    """Returns zero parameters whose entity vectors are `table`, so that the L2 penalty shrinks them toward it."""
    dim = table.shape[1]
    params = {"entity_offsets": np.zeros(table.shape, np.float32), "projection": np.zeros((dim, dim), np.float32)}
    return params, EntityFeatures(text=table)


def compute_entity_vectors(
    params: EntityParams, features: EntityFeatures, entity_count: int
) -> Float[Array, "entities dim"]:
    """Returns the sum of each entity's offset, projected text vector and mean word vector, as far as it has them."""
    vectors = params.get("entity_offsets")
    if vectors is None:
        vectors = jnp.zeros((entity_count, params["words"].shape[1]))
    if features.text is not None:
        identity = jnp.eye(features.text.shape[1], vectors.shape[1])
        vectors = vectors + features.text @ (identity + params["projection"])
    if words := features.words:
        word_vectors = words.weights * params["words"][words.word_ids]
        vectors = vectors.at[words.entity_ids].add(word_vectors, indices_are_sorted=True)
    return vectors
