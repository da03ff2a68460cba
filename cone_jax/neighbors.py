"""The encoder's inputs for each entity: the ids of its neighbors, or of the words in its name and description.

A local neighbor shares a training triple with the entity. A semantic neighbor's name occurs in the entity's
description, or the reverse. Composite neighbors are both kinds together.
"""

import re
import zlib
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cone_jax.config import ConeConfig
from cone_jax.network import PADDING_ID
from kg_core.data.arrays import Ids, Mask, Triples, contains_keys, pack_pairs, sort_unique_keys
from kg_core.data.graph import Graph
from kg_core.data.vocabulary import Vocabulary, normalize_name
from kg_core.errors import InputError
from kg_core.progress import log
from kg_core.scoring.scorer import Weights
from kg_core.text.encoder import build_entity_texts
from kg_core.text.mentions import find_mention_pairs, is_unspaced

type WordHashes = NDArray[np.uint32]
"""A word vocabulary as sorted CRC-32 values, which a model can store as an array."""

_MAX_WORD_LENGTH = 50


class NeighborTable(NamedTuple):
    """Up to K neighbors or words of each entity, as arrays of shape (entity_count, K)."""

    ids: Ids
    """Padded with `PADDING_ID`."""
    is_single_edge: Mask
    """Whether the entry derives from a single training edge, and so must be masked while that edge is the target."""


def _pack_symmetric_pairs(pairs: Ids) -> NDArray[np.int64]:
    """Returns a key for each direction of each pair that is not a self-loop."""
    first, second = pairs[pairs[:, 0] != pairs[:, 1]].T
    return np.concatenate([pack_pairs(first, second), pack_pairs(second, first)])


def _compute_column_indices(sorted_row_indices: NDArray[np.integer]) -> NDArray[np.intp]:
    """Returns each entry's position among the entries of the same row."""
    return np.arange(len(sorted_row_indices)) - np.searchsorted(sorted_row_indices, sorted_row_indices)


def count_neighbors(pairs: Ids, entity_count: int) -> NDArray[np.intp]:
    """Returns for each entity the number of other entities that share one of `pairs` with it."""
    return np.bincount(sort_unique_keys(_pack_symmetric_pairs(pairs)) >> 32, minlength=entity_count)


def sample_composite_neighbors(
    train: Triples,
    mention_pairs: Ids,
    entity_count: int,
    max_neighbor_count: int,
    seed: int,
    hide_pair: bool = False,
    previous_ids: Ids | None = None,
) -> NeighborTable:
    """Selects the neighbors that are both local and semantic first, and fills each row with a sample of the others.

    Args:
        train: The triples that define local neighbors.
        mention_pairs: The entity pairs that define semantic neighbors.
        entity_count: The number of rows.
        max_neighbor_count: K, the number of columns.
        seed: Seed of the sample.
        hide_pair: Whether all edges between two entities count as a single edge.
        previous_ids: The table of a model that is being updated. Its neighbors keep their order, and precede others
            of the same priority.
    """
    local_keys = _pack_symmetric_pairs(train[:, [0, 2]])
    semantic_keys = _pack_symmetric_pairs(mention_pairs)
    pair_keys, pair_indices = np.unique(np.concatenate([local_keys, semantic_keys]), return_inverse=True)
    edge_counts = np.bincount(pair_indices[: len(local_keys)], minlength=len(pair_keys))
    is_mentioned = np.bincount(pair_indices[len(local_keys) :], minlength=len(pair_keys)) > 0

    # One sort: by entity, then by priority, then by a random key.
    entity_ids = pair_keys >> 32
    is_low_priority = ~(is_mentioned & (edge_counts > 0))
    tie_breakers = np.random.default_rng(seed).integers(1 << 31, size=len(pair_keys))
    if previous_ids is not None:
        previous_rows, previous_columns = np.nonzero(previous_ids != PADDING_ID)
        previous_keys = pack_pairs(previous_rows, previous_ids[previous_rows, previous_columns])
        is_retained = contains_keys(previous_keys, pair_keys)
        tie_breakers = np.maximum(tie_breakers, max_neighbor_count)
        tie_breakers[np.searchsorted(pair_keys, previous_keys[is_retained])] = previous_columns[is_retained]
    order = np.argsort(entity_ids << 32 | is_low_priority.astype(np.int64) << 31 | tie_breakers)
    columns = _compute_column_indices(entity_ids)
    selected = order[columns < max_neighbor_count]
    positions = entity_ids[selected], columns[columns < max_neighbor_count]

    shape = entity_count, max_neighbor_count
    table = NeighborTable(np.full(shape, PADDING_ID, np.int32), np.zeros(shape, bool))
    table.ids[positions] = pair_keys[selected] & 0xFFFFFFFF
    table.is_single_edge[positions] = (hide_pair | (edge_counts[selected] == 1)) & ~is_mentioned[selected]
    return table


def _split_words(text: str, max_word_count: int) -> list[str]:
    """Returns the first normalized words of `text`. In a script without spaces, each character counts as a word."""
    tokens = re.findall(r"\w+", normalize_name(text[: max_word_count * _MAX_WORD_LENGTH]))
    return [word for token in tokens for word in (token if is_unspaced(token[0]) else [token])][:max_word_count]


def _build_word_table(
    entities: Vocabulary, max_word_count: int, word_vocabulary: WordHashes | None
) -> tuple[NeighborTable, WordHashes]:
    """Returns the first words of each name and description, in order, and the vocabulary that they index.

    If `word_vocabulary` is provided, words outside it are skipped.
    """
    words_by_entity = [_split_words(text, max_word_count) for text in build_entity_texts(entities)]
    hashes = np.array([zlib.crc32(word.encode()) for words in words_by_entity for word in words], np.uint32)
    entity_ids = np.repeat(np.arange(len(words_by_entity)), list(map(len, words_by_entity)))
    if word_vocabulary is None:
        word_vocabulary = np.unique(hashes)
    is_in_vocabulary = np.isin(hashes, word_vocabulary)
    entity_ids = entity_ids[is_in_vocabulary]
    ids = np.full((len(words_by_entity), max_word_count), PADDING_ID, np.int32)
    ids[entity_ids, _compute_column_indices(entity_ids)] = np.searchsorted(word_vocabulary, hashes[is_in_vocabulary])
    return NeighborTable(ids, np.zeros(ids.shape, bool)), word_vocabulary


def build_neighbor_table(
    config: ConeConfig, graph: Graph, word_vocabulary: WordHashes | None = None, previous_ids: Ids | None = None
) -> tuple[NeighborTable, WordHashes | None]:
    """Builds the encoder's inputs from `config.neighbor_source`.

    Args:
        config: The config of a model with an encoder.
        graph: Provides the training triples, the names and the descriptions.
        word_vocabulary: The vocabulary of a model that is being updated.
        previous_ids: The table of a model that is being updated.

    Returns:
        The table, and the vocabulary that it indexes if its entries are words.

    Raises:
        InputError: The source needs text that `graph` lacks.
    """
    source = config.neighbor_source
    if source == "words":
        table, word_vocabulary = _build_word_table(graph.entities, config.neighbors, word_vocabulary)
        if not len(word_vocabulary):
            raise InputError("This model encodes names and descriptions, and the data has none. Give --descriptions.")
        log.info(f"The names and descriptions have {len(word_vocabulary):,} distinct words.")
        return table, word_vocabulary
    train = graph.train[:0] if source == "semantic" else graph.train
    mention_pairs = np.empty((0, 2), np.int32) if source == "local" else find_mention_pairs(graph.entities)
    if source == "semantic" and not len(mention_pairs):
        raise InputError("--neighbor_source semantic needs descriptions that mention other entities' names.")
    log.info(f"Neighbors come from {len(train):,} triples and {len(mention_pairs):,} mentions in descriptions.")
    table = sample_composite_neighbors(
        train,
        mention_pairs,
        config.entity_count,
        config.neighbors,
        config.seed,
        config.hide_pair,
        None if source == "shuffled" else previous_ids,
    )
    if source == "shuffled":
        permutation = np.random.default_rng(config.seed).permutation(config.entity_count)
        table = NeighborTable(table.ids[permutation], np.zeros_like(table.is_single_edge))
        if previous_ids is not None:
            table.ids[: len(previous_ids)] = previous_ids
    return table, None


def rebuild_neighbor_table(config: ConeConfig, graph: Graph, weights: Weights) -> NeighborTable | None:
    """Returns the table of a trained model for an extended `graph`, or None if the model has no encoder."""
    if not config.encoder:
        return None
    word_vocabulary = np.asarray(weights["words"]) if "words" in weights else None
    return build_neighbor_table(config, graph, word_vocabulary, np.asarray(weights["neighbors"]))[0]
