"""Fits the ensemble on the validation split, and prunes the components that do not lower its loss."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from cone_jax.plus.components.base import load_component
from cone_jax.plus.config import PlusConfig
from cone_jax.plus.ensemble import ColumnSpecs, build_column_specs, compute_column_weights, init_ensemble
from cone_jax.plus.scorer import build_plus_scorer
from kg_core.data.arrays import Floats, Ids, Mask, Queries, Triples, pad_rows
from kg_core.data.graph import Graph, deduplicate_triples, get_directed_relations
from kg_core.data.implications import find_implications
from kg_core.data.triple_index import TripleIndex
from kg_core.evaluation.protocols import shuffle_queries
from kg_core.progress import log
from kg_core.runtime.deadline import NO_DEADLINE, Deadline
from kg_core.scoring.scorer import QUERY_BATCH_SIZE, BoundScorer, Weights, bind_scorer
from kg_core.scoring.top_k import find_top_unknown

MIN_QUERY_COUNT_FOR_PRUNING = 200

_NEGATIVE_COUNT = 63
_MAX_QUERY_COUNT = 16_384
_MAX_SCORE_COUNT = 400_000_000
_STEP_COUNT = 120
_LEARNING_RATE = 0.08
_FEATURE_SCALE_OFFSET = 0.3
_QUERY_DEPENDENT_L2_WEIGHT = 10.0
_GLOBAL_L2_WEIGHT = 0.5
_QUERY_DEPENDENT_KEYS = ("weights_by_relation", "gate_weights")
_MIN_GAIN = 1.0
_MIN_GAIN_PER_QUERY = 0.001


class EnsembleFit(NamedTuple):
    components: tuple[str, ...]
    """The components that were not pruned."""
    ensemble: Weights
    gains: dict[str, float]
    """By how much each component lowers the loss per query. Empty if there was no pruning."""


class RankingExamples(NamedTuple):
    """Validation queries. The candidates of each are its answer and then its highest-scoring wrong answers."""

    directed_relations: Any
    query_features: Any
    feature_differences: Any
    """Queries x columns x candidates, relative to the answer, because the loss depends only on differences."""
    candidate_mask: Any
    """If the answer is below all the wrong candidates, only it is included: no weights would rank it first."""


def _select_queries(graph: Graph) -> tuple[Queries, Ids]:
    """Returns the validation queries of the target relations. If they are few, others follow to steady the fit."""
    queries, answers = shuffle_queries(graph.exclude_training_triples(graph.valid))
    if not graph.targets:
        return queries, answers
    is_target: Mask = np.isin(queries[:, 1], graph.targets)
    rows = np.argsort(~is_target, kind="stable")[: max(int(is_target.sum()), QUERY_BATCH_SIZE)]
    return queries[rows], answers[rows]


def _list_filtered_triples(graph: Graph) -> Triples:
    """Returns the triples that are not wrong answers to validation queries.

    A sampled split has no triple that train implies, so as wrong answers those would teach that a reverse is evidence
    against a triple.
    """
    triples = [graph.train, graph.valid]
    if "valid" in graph.held_out:
        implications = find_implications(graph.train, len(graph.entities), len(graph.relations))
        triples.append(implications.apply_rules(graph.train)[2])
    return deduplicate_triples(np.concatenate(triples))


def _collect_examples(
    scorer: BoundScorer, queries: Queries, answers: Ids, graph: Graph, deadline: Deadline
) -> RankingExamples:
    """Processes at least one batch of queries, and no further batch once `deadline` has expired."""
    known_triples = TripleIndex(_list_filtered_triples(graph))
    batch_examples = []
    for batch in scorer.iter_query_batches(queries):
        batch_queries = pad_rows(batch.queries, batch.size)
        batch_answers = pad_rows(answers[batch.rows], batch.size)
        negative_scores, negatives = find_top_unknown(batch, known_triples, min(_NEGATIVE_COUNT, len(graph.entities)))
        candidate_ids = np.column_stack([batch_answers, negatives])
        # Without these annotations, mypy takes minutes to resolve NumPy's overloads.
        values: Floats = np.asarray(scorer.call_method("compute_feature_values", batch_queries, candidate_ids))
        is_included: Mask = np.asarray(batch.score_answers(batch_answers)) >= negative_scores[:, -1]
        is_included[batch.query_count :] = False
        is_negative: Mask = np.isfinite(negative_scores) & is_included[:, None]
        mask: Mask = np.column_stack([np.ones(batch.size, bool), is_negative])
        differences = np.where(mask[..., None], values - values[:, :1], 0).transpose(0, 2, 1)
        query_features = scorer.call_method("compute_query_features", batch_queries)
        batch_examples.append(RankingExamples(get_directed_relations(batch_queries), query_features, differences, mask))
        if deadline.is_expired:
            break
    return RankingExamples(*map(np.concatenate, zip(*batch_examples, strict=True)))


@jax.jit
def _minimize_loss(
    initial_ensemble: Weights,
    examples: RankingExamples,
    feature_scales: Float[Array, " columns"],
    columns: ColumnSpecs,
    is_query_dependent: Array,
) -> tuple[Weights, Float[Array, ""]]:
    """Optimizes offsets from `initial_ensemble` with Adam, under an L2 penalty.

    Args:
        initial_ensemble: Its query-dependent parameters must be 0.
        examples: The data of the softmax loss.
        feature_scales: The query-dependent parameters are penalized in units of the inverse of these.
        columns: The active features and their constraints.
        is_query_dependent: If false, all queries get the same weights.

    Returns:
        The ensemble, and its summed loss without the penalty.
    """

    def apply_offsets(offsets: Weights) -> Weights:
        fitted = {key: is_query_dependent * offsets[key] / feature_scales for key in _QUERY_DEPENDENT_KEYS}
        fitted["global_weights"] = initial_ensemble["global_weights"] + offsets["global_weights"]
        return initial_ensemble | fitted

    def compute_objective(offsets: Weights) -> tuple[Array, Array]:
        ensemble = apply_offsets(offsets)
        weights = compute_column_weights(ensemble, columns, examples.directed_relations, examples.query_features)
        scores = jnp.sum(weights[:, :, None] * examples.feature_differences, axis=1)
        loss = jax.nn.logsumexp(scores, axis=1, where=examples.candidate_mask).sum()
        penalty = _QUERY_DEPENDENT_L2_WEIGHT * sum(jnp.sum(offsets[key] ** 2) for key in _QUERY_DEPENDENT_KEYS)
        return loss + penalty + _GLOBAL_L2_WEIGHT * jnp.sum(offsets["global_weights"] ** 2), loss

    optimizer = optax.adam(optax.linear_schedule(_LEARNING_RATE, 0, _STEP_COUNT))

    def run_step(carry: Any, _: None) -> tuple[Any, Array]:
        offsets, optimizer_state = carry
        gradients, loss = jax.grad(compute_objective, has_aux=True)(offsets)
        updates, optimizer_state = optimizer.update(gradients, optimizer_state)
        return (optax.apply_updates(offsets, updates), optimizer_state), loss

    offsets = optax.tree.zeros_like(initial_ensemble)
    (offsets, _), losses = jax.lax.scan(run_step, (offsets, optimizer.init(offsets)), length=_STEP_COUNT)
    return apply_offsets(offsets), losses[-1]


def _prune_components(
    config: PlusConfig, compute_loss: Callable[[PlusConfig], float], example_count: int
) -> tuple[PlusConfig, dict[str, float]]:
    """Removes each component whose gain in the summed loss is below the minimum. Returns the config and the gains."""
    gains = {}
    loss = compute_loss(config)
    components = [load_component(name, config) for name in config.components]
    for component in sorted(components, key=lambda component: component.pruning_priority):
        if len(config.components) == 1:
            break
        pruned_config = config.select_components(set(config.components) - {component.name})
        pruned_loss = compute_loss(pruned_config)
        gains[component.name] = (pruned_loss - loss) / example_count
        if pruned_loss - loss < _MIN_GAIN + _MIN_GAIN_PER_QUERY * example_count:
            log.info(f"The component {component.name} does not lower the validation loss, so it is removed.")
            config = pruned_config
            loss = pruned_loss
    return config, gains


def fit_ensemble(
    config: PlusConfig, weights: Weights, graph: Graph, deadline: Deadline = NO_DEADLINE, may_prune: bool = True
) -> EnsembleFit:
    """Fits the weights of `config.feature_names` to rank validation answers above their best wrong candidates.

    Args:
        config: The components to combine.
        weights: The model's weights. They need no `ensemble`.
        graph: Its validation split supplies the queries.
        deadline: Limits how many queries are scored.
        may_prune: Whether to remove the components that do not lower the loss.

    Returns:
        The fit. Without usable validation queries, or if `deadline` has already expired, it has the ensemble of
        `weights`, or else the initial one.
    """
    ensemble = init_ensemble(config)
    unfitted = EnsembleFit(config.components, weights.get("ensemble", ensemble), {})
    queries, answers = _select_queries(graph)
    if not len(queries) or deadline.is_expired:
        return unfitted
    query_count = int(np.clip(_MAX_SCORE_COUNT // len(graph.entities), 2 * QUERY_BATCH_SIZE, _MAX_QUERY_COUNT))
    scorer = bind_scorer(build_plus_scorer(config), weights | {"ensemble": ensemble}, len(graph.entities))
    examples = _collect_examples(scorer, queries[:query_count], answers[:query_count], graph, deadline)
    has_negatives = examples.candidate_mask[:, 1]
    if not (example_count := int(has_negatives.sum())):
        return unfitted
    ensemble = ensemble | {"query_feature_mean": examples.query_features[has_negatives].mean(axis=0)}
    feature_scales = examples.feature_differences[has_negatives].std(axis=2).mean(axis=0) + _FEATURE_SCALE_OFFSET
    minimize_loss = partial(_minimize_loss, ensemble, jax.device_put(examples), feature_scales)

    def compute_loss(config: PlusConfig) -> float:
        return float(minimize_loss(build_column_specs(config), False)[1])

    gains: dict[str, float] = {}
    if may_prune and example_count >= MIN_QUERY_COUNT_FOR_PRUNING and len(config.components) > 1:
        config, gains = _prune_components(config, compute_loss, example_count)
    return EnsembleFit(config.components, jax.device_get(minimize_loss(build_column_specs(config), True)[0]), gains)
