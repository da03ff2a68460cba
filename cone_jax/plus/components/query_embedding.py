"""The dense form of a score: an inner product, plus terms for the candidate's answer count and for the anchor.

The form is linear in the embedding. So a weighted sum of such scores is one score of concatenated vectors, which
takes one matrix product per chunk of candidates.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from cone_jax.distances import compute_inner_products
from cone_jax.plus.features.graph_features import COUNT_TERM_COUNT, compute_count_terms


class QueryEmbedding(NamedTuple):
    vectors: Float[Array, "batch dim"]
    count_weights: Float[Array, "batch 3"]
    """Weights of the `compute_count_terms` of how often a candidate is an answer of the query's directed relation."""
    self_biases: Float[Array, " batch"]
    """Added if the candidate is the query's anchor."""

    @classmethod
    def from_vectors(cls, vectors: Float[Array, "batch dim"]) -> "QueryEmbedding":
        """Returns the embedding whose score is only the inner product."""
        return cls(vectors, jnp.zeros((len(vectors), COUNT_TERM_COUNT)), jnp.zeros(len(vectors)))

    def scale_rows(self, factors: Float[Array, " batch"]) -> "QueryEmbedding":
        return QueryEmbedding(
            self.vectors * factors[:, None], self.count_weights * factors[:, None], self.self_biases * factors
        )


def score_counts(
    count_weights: Float[Array, "batch 3"], answer_counts: Float[Array, "batch count"]
) -> Float[Array, "batch count"]:
    """Returns the weighted sum of the `compute_count_terms` of `answer_counts`."""
    once, twice, log_counts = compute_count_terms(answer_counts)
    return count_weights[:, :1] * once + count_weights[:, 1:2] * twice + count_weights[:, 2:] * log_counts


def score_paired(
    embedding: QueryEmbedding,
    candidate_vectors: Float[Array, "batch dim"],
    answer_counts: Float[Array, " batch"],
    is_anchor: Bool[Array, " batch"] | bool,
) -> Float[Array, " batch"]:
    """Scores each query against the candidate in the same row."""
    count_scores = score_counts(embedding.count_weights, answer_counts[:, None])[:, 0]
    return jnp.vecdot(embedding.vectors, candidate_vectors) + count_scores + is_anchor * embedding.self_biases


def score_all_pairs(
    embedding: QueryEmbedding, candidate_vectors: Float[Array, "count dim"], relation_counts: Array, buckets: Array
) -> Float[Array, "batch count"]:
    """Scores every query against every candidate, without the self bias.

    Args:
        embedding: The queries.
        candidate_vectors: A row per candidate.
        relation_counts: The candidates' rows of `GraphFeatures.relation_counts`.
        buckets: The queries' `get_answer_buckets`.
    """
    terms = [term.T[buckets] for term in compute_count_terms(relation_counts)]
    count_scores = sum(embedding.count_weights[:, [index]] * term for index, term in enumerate(terms))
    return compute_inner_products(embedding.vectors, candidate_vectors) + count_scores
