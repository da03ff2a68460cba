"""Raw and filtered ranks of true answers among all entities, in memory that does not grow with the graph."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from numpy.typing import NDArray

from kg_core.data.arrays import Ids, Queries, pad_rows
from kg_core.data.triple_index import TripleIndex
from kg_core.errors import NonFiniteError
from kg_core.runtime.deadline import NO_DEADLINE, Deadline, take_until
from kg_core.scoring.scorer import BoundScorer, QueryBatch


class Ranks(NamedTuple):
    """One rank per query, starting at 1. Tied candidates get the mean of their ranks."""

    raw: NDArray[np.float64]
    filtered: NDArray[np.float64]


@jax.jit
def _count_higher_scores(
    scores: Float[Array, "batch chunk"],
    is_known: Bool[Array, "batch chunk"],
    answer_scores: Float[Array, " batch"],
    answer_columns: Int[Array, " batch"],
    candidate_count: int,
) -> Float[Array, "2 batch"]:
    """Returns the raw and filtered counts of the candidates that score above each answer. A tie counts as half.

    Columns from `candidate_count` onward are padding. The counts of a row with a non-finite score are NaN.
    """
    columns = jnp.arange(scores.shape[1])
    is_competing = (columns < candidate_count) & (columns != answer_columns[:, None])
    target = answer_scores[:, None]
    doubled_counts = is_competing * ((scores > target).astype(jnp.int32) + (scores >= target))
    operands = doubled_counts, doubled_counts * ~is_known, (~jnp.isfinite(scores)).astype(jnp.int32)
    # One reduction of all three is fused into a single pass, and takes a quarter of the time of separate sums.
    raw, filtered, non_finite_counts = jax.lax.reduce(
        operands, (0, 0, 0), lambda left, right: tuple(map(jnp.add, left, right)), (1,)
    )
    return jnp.where(non_finite_counts > 0, jnp.nan, jnp.stack([raw, filtered]) / 2)


def _rank_batch(
    batch: QueryBatch, answers: Ids, filter_index: TripleIndex, candidate_ids: Ids | None
) -> NDArray[np.float64]:
    """Returns a row of raw ranks and a row of filtered ranks."""
    # The answers are scored as a chunk of candidates, so that the same compiled code rounds both alike.
    # A small graph has fewer columns than queries, so repeated answers share a column.
    answers = pad_rows(answers, batch.size)
    unique_answers, columns = np.unique(answers, return_inverse=True)
    answer_scores = np.asarray(batch.score_candidates(unique_answers))[np.arange(batch.size), columns]
    ranks = np.ones((2, batch.size))
    for ids, scores, is_known in batch.iter_candidate_chunks(filter_index, candidate_ids):
        columns = np.searchsorted(ids, answers).clip(max=len(ids) - 1)
        answer_columns = np.where(ids[columns] == answers, columns, -1).astype(np.int32)
        ranks += np.asarray(_count_higher_scores(scores, is_known, answer_scores, answer_columns, len(ids)))
    if not np.isfinite(ranks).all():
        raise NonFiniteError("The model produced a NaN or infinite score, so its answers cannot be ranked.")
    return ranks[:, : batch.query_count]


def compute_ranks(
    scorer: BoundScorer,
    queries: Queries,
    answers: Ids,
    filter_index: TripleIndex,
    deadline: Deadline = NO_DEADLINE,
    candidate_ids: Ids | None = None,
) -> Ranks:
    """Ranks the answer of each query among all entities.

    Args:
        scorer: The model.
        queries: The queries to rank.
        answers: The true answer of each query.
        filter_index: The triples whose answers do not count toward a filtered rank.
        deadline: Ranking stops before a batch that would end after it. The first batch is always ranked.
        candidate_ids: The sorted ids of the only entities to rank among.

    Returns:
        The ranks of all queries, or of a prefix of them if `deadline` stopped the ranking.

    Raises:
        NonFiniteError: A score is NaN or infinite.
    """
    batches = take_until(scorer.iter_query_batches(queries), deadline)
    batch_ranks = [_rank_batch(batch, answers[batch.rows], filter_index, candidate_ids) for batch in batches]
    return Ranks(*np.concatenate([np.empty((2, 0)), *batch_ranks], axis=1))
