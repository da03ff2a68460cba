"""Finds the entity names that occur in entity descriptions."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from ahocorasick_rs import AhoCorasick

from kg_core.data.arrays import Ids, expand_ranges
from kg_core.data.vocabulary import Vocabulary, normalize_name

MIN_NAME_LENGTH = 3
MAX_HOMONYM_COUNT = 100
"""A name that more entities share identifies none of them, and would link them all to every mention."""

_MAX_QUOTE_LENGTH = 400
_SENTENCE_BOUNDARY = re.compile(r"(?<=\w\w[.!?])\s+(?![a-z])|(?<=。)")
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "HANGUL", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")


@cache
def is_unspaced(character: str) -> bool:
    """Returns whether the script has no word delimiters. Korean has spaces, but attaches particles to names."""
    return unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS)


@cache
def _is_word_character(character: str) -> bool:
    return unicodedata.category(character)[0] in "LMN" and not is_unspaced(character)


def _is_inside_word(text: str, offset: int) -> bool:
    return 0 < offset < len(text) and _is_word_character(text[offset - 1]) and _is_word_character(text[offset])


def _group_entities_by_name(names: Sequence[str]) -> dict[str, list[int]]:
    """Returns the entity ids of each normalized name, except names that are too short or too ambiguous to match."""
    entities_by_name = defaultdict(list)
    for entity, name in enumerate(map(normalize_name, names)):
        if len(name) >= MIN_NAME_LENGTH or any(map(is_unspaced, name)):
            entities_by_name[name].append(entity)
    return {name: entities for name, entities in entities_by_name.items() if len(entities) <= MAX_HOMONYM_COUNT}


def _iter_match_fields(patterns: list[str], texts: Sequence[str]) -> Iterator[int]:
    """Yields the text index, pattern index and start offset of each pattern's first whole-word match in each text."""
    if not patterns:
        return
    matcher = AhoCorasick(patterns)
    for text_index, text in enumerate(map(normalize_name, texts)):
        # Matches overlap, because a longer match that splits a word must not hide a shorter whole-word match.
        start_offsets = {
            pattern_index: start
            for pattern_index, start, end in reversed(matcher.find_matches_as_indexes(text, overlapping=True))
            if not (_is_inside_word(text, start) or _is_inside_word(text, end))
        }
        for pattern_index in sorted(start_offsets):
            yield from (text_index, pattern_index, start_offsets[pattern_index])


def find_name_matches(names: Sequence[str], texts: Sequence[str]) -> Ids:
    """Finds the first whole-word match of each name in each text, after `normalize_name`.

    Args:
        names: The name of each entity.
        texts: The text of each entity. A match of the entity's own name is ignored.

    Returns:
        Rows of (entity of the text, named entity, start offset, name length, number of entities with that name).
    """
    entities_by_name = _group_entities_by_name(names) if any(texts) else {}
    patterns = list(entities_by_name)
    matches = np.fromiter(_iter_match_fields(patterns, texts), np.int32).reshape(-1, 3)
    text_indices, pattern_indices, start_offsets = matches.T

    name_lengths = np.array([len(name) for name in patterns], np.int32)
    homonym_counts = np.array([len(entities) for entities in entities_by_name.values()], np.int32)
    homonym_offsets = np.cumsum(homonym_counts) - homonym_counts
    homonyms = np.array([entity for entities in entities_by_name.values() for entity in entities], np.int32)
    match_indices, homonym_indices = expand_ranges(homonym_offsets[pattern_indices], homonym_counts[pattern_indices])
    row_patterns = pattern_indices[match_indices]
    rows = np.column_stack(
        [
            text_indices[match_indices],
            homonyms[homonym_indices],
            start_offsets[match_indices],
            name_lengths[row_patterns],
            homonym_counts[row_patterns],
        ]
    )
    return rows[rows[:, 0] != rows[:, 1]]


def find_mentioning_sentence(text: str, name: str) -> str:
    """Returns the first sentence of `text` that has `name`, or else all of `text`, shortened to a few lines."""
    sentences = _SENTENCE_BOUNDARY.split(text)
    first_match = next(_iter_match_fields([normalize_name(name)], sentences), None)
    sentence = text if first_match is None else sentences[first_match]
    return sentence if len(sentence) <= _MAX_QUOTE_LENGTH else f"{sentence[:_MAX_QUOTE_LENGTH]}..."


def find_mention_pairs(entities: Vocabulary) -> Ids:
    """Returns rows of (described entity, mentioned entity)."""
    return find_name_matches(entities.names, entities.descriptions)[:, :2]
