"""Per-query losses, from the score of the query's answer and the scores of the negatives that the batch shares.

`is_negative` is false where a shared candidate is excluded for a query, such as one of its training answers.
"""

import jax
import jax.numpy as jnp
from jax.nn import softplus
from jaxtyping import Array, Bool, Float

from cone_jax.config import ConeConfig

type PerQuery = Float[Array, " batch"]
type PerNegative = Float[Array, "batch negatives"]
type NegativeMask = Bool[Array, "batch negatives"]


def _compute_weighted_mean(
    terms: PerNegative, negative_scores: PerNegative, is_negative: NegativeMask, temperature: float
) -> PerQuery:
    """Averages `terms` over the negatives: uniformly at temperature 0, else self-adversarially (Sun et al. 2019)."""
    min_logit = jnp.finfo(negative_scores.dtype).min
    logits = jnp.where(is_negative, temperature * jax.lax.stop_gradient(negative_scores), min_logit)
    return jnp.sum(jax.nn.softmax(logits) * jnp.where(is_negative, terms, 0.0), axis=1)


def compute_logistic_loss(
    positive_scores: PerQuery, negative_scores: PerNegative, is_negative: NegativeMask, config: ConeConfig
) -> PerQuery:
    """RotatE's loss: -log σ(γ + F(pos)) - Σ w log σ(-F(neg) - γ)."""
    terms = softplus(negative_scores + config.margin)
    negative_loss = _compute_weighted_mean(terms, negative_scores, is_negative, config.temperature)
    return softplus(-positive_scores - config.margin) + negative_loss


def compute_margin_loss(
    positive_scores: PerQuery, negative_scores: PerNegative, is_negative: NegativeMask, config: ConeConfig
) -> PerQuery:
    """TransE's loss: Σ w max(0, γ - F(pos) + F(neg))."""
    hinges = jax.nn.relu(config.margin - positive_scores[:, None] + negative_scores)
    return _compute_weighted_mean(hinges, negative_scores, is_negative, config.temperature)


def compute_bce_loss(
    positive_scores: PerQuery, negative_scores: PerNegative, is_negative: NegativeMask, config: ConeConfig
) -> PerQuery:
    """ConvE's loss: -log σ(F(pos)) - Σ log(1 - σ(F(neg))), with F lowered by the log of the number of negatives.

    Without that prior, the first steps use every weight to lower all scores.
    """
    prior = jnp.log(negative_scores.shape[1])
    positive_loss = softplus(prior - positive_scores)
    return positive_loss + jnp.sum(jnp.where(is_negative, softplus(negative_scores - prior), 0.0), axis=1)


def compute_cross_entropy(
    positive_scores: PerQuery, negative_scores: PerNegative, is_negative: NegativeMask
) -> PerQuery:
    """Returns the negative log softmax probability of the answer among itself and the negatives."""
    negative_scores = jnp.where(is_negative, negative_scores, -jnp.inf)
    max_scores = jax.lax.stop_gradient(jnp.maximum(negative_scores.max(axis=1), positive_scores))
    normalizer = jnp.exp(positive_scores - max_scores) + jnp.exp(negative_scores - max_scores[:, None]).sum(axis=1)
    return jnp.log(normalizer) + max_scores - positive_scores


def compute_softmax_loss(
    positive_scores: PerQuery, negative_scores: PerNegative, is_negative: NegativeMask, config: ConeConfig
) -> PerQuery:
    """The cross-entropy, with each negative weighted by `exp(config.log_negative_weight)`."""
    return compute_cross_entropy(positive_scores - config.log_negative_weight, negative_scores, is_negative)


LOSS_FUNCTIONS = {
    "logistic": compute_logistic_loss,
    "margin": compute_margin_loss,
    "bce": compute_bce_loss,
    "softmax": compute_softmax_loss,
}
