"""Top-k search over chunks of candidates, and the features that compare an answer's score with its query's best."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from numpy.typing import NDArray

from kg_core.data.arrays import Floats, Ids, Mask, contains_keys, pack_pairs
from kg_core.data.triple_index import AnswerIndex
from kg_core.errors import NonFiniteError
from kg_core.scoring.scorer import QUERY_BATCH_SIZE, QueryBatch

REFERENCE_COUNT = 10
"""An answer's features compare it with this many of the top unknown answers to its query."""
SCORE_FEATURE_COUNT = 5
RANK_FEATURE = 1
"""The column of -log(1 + rank), where the best answer has rank 0 and no rank exceeds `REFERENCE_COUNT`."""

_MAX_SCORES_PER_BATCH = 1 << 18
_SMALL_BATCH_SIZE = 32
_MAX_SMALL_BATCH_QUERY_COUNT = 128
# The per-chunk results are merged when they exceed this multiple of top_k.
_MERGE_THRESHOLD = 8

type AnswerPairs = tuple[NDArray[np.intp], Ids]
"""The row of each answer's query, and the answer's entity id."""

NO_ANSWERS: AnswerPairs = np.empty(0, np.intp), np.empty(0, np.int32)


class ScoredAnswers(NamedTuple):
    """Answers to a batch of queries. Each array has a row per answer."""

    rows: NDArray[np.intp]
    ids: Ids
    scores: Floats
    features: Floats


@partial(jax.jit, static_argnames="top_k")
def _select_chunk_top_k(
    scores: Float[Array, "batch chunk"], is_masked: Bool[Array, "batch chunk"], candidate_count: int, top_k: int
) -> tuple[Float[Array, "batch top_k"], Int[Array, "batch top_k"], Bool[Array, ""]]:
    """Returns the top unmasked scores, their columns, and whether all scores are finite."""
    is_candidate = ~is_masked & (jnp.arange(scores.shape[1]) < candidate_count)
    return *jax.lax.top_k(jnp.where(is_candidate, scores, -jnp.inf), top_k), jnp.isfinite(scores).all()


def _merge_top_k(partial_results: list[tuple[Floats, Ids]], top_k: int) -> tuple[Floats, Ids]:
    scores, ids = map(np.hstack, zip(*partial_results, strict=True))
    order = np.argsort(-scores, axis=1, kind="stable")[:, :top_k]
    return np.take_along_axis(scores, order, axis=1), np.take_along_axis(ids, order, axis=1)


def _scan_candidates(
    batch: QueryBatch, known: AnswerIndex, top_k: int, candidate_ids: Ids | None, requested: AnswerPairs
) -> tuple[Floats, Ids, Floats]:
    """Returns the scores and ids of each query's `top_k` unknown answers, and the scores of the `requested` ones."""
    partial_results: list[tuple[Floats, Ids]] = []
    requested_rows, requested_ids = requested
    requested_scores = np.empty(len(requested_ids), np.float32)
    for ids, scores, is_known in batch.iter_candidate_chunks(known, candidate_ids):
        chunk_top_k = min(top_k, is_known.shape[1])
        top_scores, top_columns, is_finite = _select_chunk_top_k(scores, is_known, len(ids), chunk_top_k)
        if not is_finite:
            raise NonFiniteError("The model produced a NaN or infinite score, so its answers cannot be ordered.")
        partial_results.append((np.asarray(top_scores), ids.take(np.asarray(top_columns), mode="clip")))
        if len(partial_results) * chunk_top_k > _MERGE_THRESHOLD * top_k:
            partial_results = [_merge_top_k(partial_results, top_k)]
        if (in_chunk := (ids[0] <= requested_ids) & (requested_ids <= ids[-1])).any():
            columns = np.searchsorted(ids, requested_ids[in_chunk])
            requested_scores[in_chunk] = np.asarray(scores)[requested_rows[in_chunk], columns]
    return *_merge_top_k(partial_results, top_k), requested_scores


def find_top_unknown(batch: QueryBatch, known: AnswerIndex, top_k: int) -> tuple[Floats, Ids]:
    """Returns the scores and ids of each query's `top_k` answers that `known` lacks, in descending order of score.

    Both arrays have `batch.size` rows. A query with fewer such answers is padded with scores of -inf.
    """
    scores, ids, _ = _scan_candidates(batch, known, top_k, None, NO_ANSWERS)
    return scores, ids


def _compute_features(scores: Floats, top_scores: Floats, is_in_top: Mask) -> Floats:
    """Compares each of `scores` with its row of `top_scores`, into which it is inserted unless `is_in_top`."""
    inserted_scores = np.where(is_in_top, -np.inf, scores)
    references: Floats = -np.sort(-np.column_stack([top_scores, inserted_scores]), axis=1)[:, :REFERENCE_COUNT]
    ranks = np.sum(references > scores[:, None], axis=1)
    lowest_scores = np.min(references, axis=1, where=np.isfinite(references), initial=np.inf, keepdims=True)
    references = np.maximum(references, lowest_scores).astype(float)
    means = references.mean(axis=1)
    best_scores = references[:, 0]
    return np.column_stack(
        [scores - means, -np.log1p(ranks), best_scores - references[:, 1], best_scores - means, means]
    )


def choose_batch_size(query_count: int, top_k: int) -> int:
    """Returns one of a few sizes, to limit compilations, reduced until the batch's top answers fit in memory."""
    if query_count == 1:
        return 1
    batch_size = _SMALL_BATCH_SIZE if query_count <= _MAX_SMALL_BATCH_QUERY_COUNT else QUERY_BATCH_SIZE
    return min(batch_size, 2 ** max((_MAX_SCORES_PER_BATCH // top_k).bit_length() - 1, 0))


def find_top_answers(
    batch: QueryBatch,
    known: AnswerIndex,
    top_k: int,
    requested: AnswerPairs = NO_ANSWERS,
    candidate_ids: Ids | None = None,
) -> ScoredAnswers:
    """Returns the `requested` answers, in their order, and then the top unknown answers of each query.

    The features of an answer depend on neither `top_k` nor `candidate_ids`. Those of a known answer are the ones that
    it would have if it alone were unknown.

    Args:
        batch: The queries.
        known: The answers to filter.
        top_k: Maximum number of unknown answers per query.
        requested: Any other answers to score.
        candidate_ids: Sorted ids of the only entities among which to search for the top answers.

    Raises:
        NonFiniteError: A score is NaN or infinite.
    """
    depth = max(top_k, REFERENCE_COUNT) if candidate_ids is None else REFERENCE_COUNT
    all_scores, all_ids, requested_scores = _scan_candidates(batch, known, depth, None, requested)
    top_scores, top_ids = all_scores, all_ids
    if candidate_ids is not None:
        top_scores, top_ids, _ = _scan_candidates(batch, known, top_k, candidate_ids, NO_ANSWERS)
    top_rows, columns = np.nonzero(np.isfinite(top_scores[: batch.query_count, :top_k]))
    rows = np.append(requested[0], top_rows)
    ids = np.append(requested[1], top_ids[top_rows, columns])
    scores = np.append(requested_scores, top_scores[top_rows, columns])

    reference_scores = all_scores[:, :REFERENCE_COUNT]
    reference_rows, columns = np.nonzero(np.isfinite(reference_scores))
    is_in_top = contains_keys(pack_pairs(rows, ids), pack_pairs(reference_rows, all_ids[reference_rows, columns]))
    return ScoredAnswers(rows, ids, scores, _compute_features(scores, reference_scores[rows], is_in_top))
