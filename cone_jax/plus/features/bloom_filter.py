"""A Bloom filter of (anchor, directed relation, answer) with one hash function, which compiled code can query."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kg_core.data.arrays import Triples
from kg_core.data.graph import convert_to_queries, get_directed_relations
from kg_core.runtime.hashing import hash_integers

_BITS_PER_ANSWER = 128
_MIN_LOG2_BIT_COUNT = 16
_MAX_LOG2_BIT_COUNT = 31


def _compute_bit_indices(byte_count: int, anchors: Any, directed_relations: Any, answers: Any) -> Any:
    return (hash_integers(anchors, directed_relations) + answers.astype(np.uint32)) & np.uint32(8 * byte_count - 1)


def build_bloom_filter(train: Triples) -> NDArray[np.uint8]:
    """Sets a bit for each direction of each triple. The false positive rate is at most 1/128, up to 8M triples."""
    queries, answers = convert_to_queries(train)
    log2_bit_count = np.ceil(np.log2(_BITS_PER_ANSWER * len(answers))).clip(_MIN_LOG2_BIT_COUNT, _MAX_LOG2_BIT_COUNT)
    bloom_filter = np.zeros(2 ** int(log2_bit_count) // 8, np.uint8)
    indices = _compute_bit_indices(len(bloom_filter), queries[:, 0], get_directed_relations(queries), answers)
    np.bitwise_or.at(bloom_filter, indices >> 3, (1 << (indices & 7)).astype(np.uint8))
    return bloom_filter


def query_bloom_filter(bloom_filter: Any, anchors: Any, directed_relations: Any, answers: Any) -> Any:
    """Returns whether each triple may be in the filter. The id arrays are broadcast against each other."""
    indices = _compute_bit_indices(len(bloom_filter), anchors, directed_relations, answers)
    return (bloom_filter[indices >> 3] >> (indices & 7) & 1) > 0
