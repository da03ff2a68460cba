"""The scorer of cone-plus: the ensemble's weighted sum of its components' features.

A model's weights have the keys `features`, `pca`, `reference_entities` and `ensemble`, and the `weight_keys` of each
of its components.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from math import gcd
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from cone_jax.plus.components.base import PRECOMPUTED_KEY, Component, PathExplainer, load_components
from cone_jax.plus.components.query_embedding import QueryEmbedding, score_all_pairs, score_counts, score_paired
from cone_jax.plus.config import IMPLIED_TRIPLE_BONUS, TRAINING_TRIPLE_BONUS, PlusConfig, build_static_config
from cone_jax.plus.ensemble import build_column_specs, compute_column_weights, compute_query_features
from cone_jax.plus.features.graph_features import FEATURE_TABLE_PATHS, get_answer_buckets, get_graph_features
from kg_core.data.arrays import Ids, Queries, pad_rows
from kg_core.data.graph import get_directed_relations
from kg_core.runtime.devices import WeightPath
from kg_core.scoring.scorer import BoundScorer, Weights
from kg_core.scoring.triple_lookup import TripleLookup, add_known_answer_bonus, contains_answers
from kg_core.tasks.explanation import PathAttribution

_FEATURE_QUERIES_PER_PASS = 32
_EXPLANATION_BATCH_SIZE = 32


class SparseScores(NamedTuple):
    """Terms that are added to the scores of a few candidates of each query."""

    entity_ids: Int[Array, "batch count"]
    scores: Float[Array, "batch count"]


class EncodedQueries(NamedTuple):
    queries: Int[Array, "batch 3"]
    answer_buckets: Int[Array, " batch"]
    embedding: QueryEmbedding
    """The weighted sum of all dense features, so that a chunk of candidates takes one matrix product."""
    sparse: SparseScores
    """The weighted sparse features, and the embedding's self biases."""
    baselines: Float[Array, " batch"]
    """The score of a typical entity. It is subtracted, so that the scores of different queries are comparable."""


def _list_bonuses(weights: Weights) -> list[tuple[TripleLookup, float]]:
    bonuses = {"triple_index": TRAINING_TRIPLE_BONUS, "implied_index": IMPLIED_TRIPLE_BONUS}
    return [(weights["features"][key], bonus) for key, bonus in bonuses.items() if key in weights["features"]]


def _map_in_passes(function: Callable[..., Any], max_pass_size: int | None, *arguments: Any) -> Any:
    """Applies `function` to at most `max_pass_size` rows of `arguments` at a time, and concatenates the results."""
    if max_pass_size is None:
        return function(*arguments)
    row_count = len(arguments[0])
    pass_size = gcd(row_count, max_pass_size)
    passes = jax.tree.map(lambda array: array.reshape(row_count // pass_size, pass_size, *array.shape[1:]), arguments)
    results = jax.lax.map(lambda pass_arguments: function(*pass_arguments), passes)
    return jax.tree.map(lambda array: array.reshape(row_count, *array.shape[2:]), results)


def _encode_weighted_features(
    component: Component, weights: Weights, queries: Array, feature_weights: dict[str, Array]
) -> tuple[list[QueryEmbedding], list[SparseScores]]:
    """Returns the weighted dense features in the order of `feature_specs`, and the weighted sum of any sparse ones."""
    encoded = component.encode_queries(weights, get_graph_features(weights), queries)
    dense_names = [spec.name for spec in component.feature_specs if spec.name in encoded.dense]
    embeddings = [encoded.dense[name].scale_rows(feature_weights[name]) for name in dense_names]
    if encoded.sparse is None:
        return embeddings, []
    terms = (values * feature_weights[name][:, None] for name, values in encoded.sparse.values.items())
    return embeddings, [SparseScores(encoded.sparse.entity_ids, sum(terms, jnp.zeros(())))]


@dataclass(frozen=True)
class PlusScorer:
    """A `Scorer`, a `PrecomputingScorer` and an `Explainer`. Create it with `build_plus_scorer`."""

    config: PlusConfig

    @cached_property
    def _components(self) -> list[Component]:
        return load_components(self.config)

    @cached_property
    def _explainer(self) -> Any:
        """The first component that is a `PathExplainer`, or None."""
        return next((component for component in self._components if isinstance(component, PathExplainer)), None)

    @cached_property
    def entity_table_paths(self) -> tuple[WeightPath, ...]:
        component_paths = (path for component in self._components for path in component.entity_table_paths)
        return (*FEATURE_TABLE_PATHS, (PRECOMPUTED_KEY,), *component_paths)

    def precompute_tables(self, weights: Weights) -> Weights:
        features = get_graph_features(weights)
        tables = {component.name: component.precompute_tables(weights, features) for component in self._components}
        return weights | {PRECOMPUTED_KEY: tables}

    def compute_query_features(self, weights: Weights, queries: Array) -> Float[Array, "batch query_features"]:
        anchor_counts = get_graph_features(weights).relation_counts[queries[:, 0]]
        return compute_query_features(anchor_counts, get_directed_relations(queries))

    def compute_feature_weights(self, weights: Weights, queries: Array) -> Float[Array, "batch columns"]:
        """Returns each query's weight of each of `config.feature_names`."""
        query_features = self.compute_query_features(weights, queries)
        columns = build_column_specs(self.config)
        return compute_column_weights(weights["ensemble"], columns, get_directed_relations(queries), query_features)

    def _select_feature_weights(self, component: Component, column_weights: Array) -> dict[str, Array]:
        """A feature that the component gained after the model was saved has no column, and a weight of 0."""
        columns = {name: index for index, name in enumerate(self.config.feature_names)}
        feature_weights = {}
        for spec in component.feature_specs:
            column = columns.get(component.qualify_feature_name(spec.name))
            feature_weights[spec.name] = jnp.zeros(len(column_weights)) if column is None else column_weights[:, column]
        return feature_weights

    def _get_answer_buckets(self, queries: Array) -> Int[Array, " batch"]:
        return get_answer_buckets(get_directed_relations(queries), self.config.relation_bucket_count)

    def _encode_candidates(self, weights: Weights, ids: Array) -> list[Float[Array, "count dim"]]:
        """Returns blocks of columns whose concatenation matches `EncodedQueries.embedding.vectors`."""
        blocks = []
        for component in self._components:
            blocks_by_feature = component.encode_candidates(weights, get_graph_features(weights), ids)
            blocks += [block for spec in component.feature_specs for block in blocks_by_feature.get(spec.name, [])]
        return blocks

    def _score_dense_features(
        self, weights: Weights, embedding: QueryEmbedding, answer_buckets: Array, candidates: Array
    ) -> Float[Array, "batch chunk"]:
        blocks = self._encode_candidates(weights, candidates)
        counts = get_graph_features(weights).relation_counts[candidates]
        if len(answer_buckets) > 1:
            return score_all_pairs(embedding, jnp.hstack(blocks), counts, answer_buckets)
        # For a single query, concatenating the blocks would take longer than multiplying them.
        query_blocks = jnp.split(embedding.vectors[0], np.cumsum([block.shape[1] for block in blocks[:-1]], dtype=int))
        count_scores = score_counts(embedding.count_weights, counts[:, answer_buckets[0]][None])
        return count_scores + sum(map(jnp.matmul, blocks, query_blocks))

    def encode_queries(self, weights: Weights, queries: Int[Array, "batch 3"]) -> EncodedQueries:
        column_weights = self.compute_feature_weights(weights, queries)
        embeddings: list[QueryEmbedding] = []
        sparse_terms: list[SparseScores] = []
        for component in self._components:
            component_embeddings, component_terms = _map_in_passes(
                partial(_encode_weighted_features, component, weights),
                component.max_queries_per_pass,
                queries,
                self._select_feature_weights(component, column_weights),
            )
            embeddings += component_embeddings
            sparse_terms += component_terms
        vectors, count_weights, self_biases = zip(*embeddings, strict=True)
        embedding = QueryEmbedding(jnp.hstack(vectors), reduce(jnp.add, count_weights), reduce(jnp.add, self_biases))
        anchor_term = SparseScores(queries[:, :1], embedding.self_biases[:, None])
        sparse = SparseScores(*map(jnp.hstack, zip(anchor_term, *sparse_terms, strict=True)))
        answer_buckets = self._get_answer_buckets(queries)
        reference_scores = self._score_dense_features(weights, embedding, answer_buckets, weights["reference_entities"])
        baselines = jax.nn.logsumexp(reference_scores, axis=1) - jnp.log(reference_scores.shape[1])
        return EncodedQueries(queries, answer_buckets, embedding, sparse, baselines)

    def score_candidates(
        self, weights: Weights, encoded: EncodedQueries, candidates: Int[Array, " chunk"]
    ) -> Float[Array, "batch chunk"]:
        chunk_size = len(candidates)
        entity_count = len(get_graph_features(weights).relation_counts)
        entity_columns = jnp.full(entity_count, chunk_size).at[candidates].min(jnp.arange(chunk_size))
        scores = self._score_dense_features(weights, encoded.embedding, encoded.answer_buckets, candidates)
        scores -= encoded.baselines[:, None]
        rows = jnp.arange(len(scores))[:, None]
        scores = scores.at[rows, entity_columns[encoded.sparse.entity_ids]].add(encoded.sparse.scores, mode="drop")
        for lookup, bonus in _list_bonuses(weights):
            scores = add_known_answer_bonus(scores, lookup, encoded.queries, candidates, entity_columns, bonus)
        return scores

    def score_answers(
        self, weights: Weights, encoded: EncodedQueries, answers: Int[Array, " batch"]
    ) -> Float[Array, " batch"]:
        answer_counts = get_graph_features(weights).relation_counts[answers, encoded.answer_buckets]
        vectors = jnp.hstack(self._encode_candidates(weights, answers))
        scores = score_paired(encoded.embedding, vectors, answer_counts, is_anchor=False)
        for lookup, bonus in _list_bonuses(weights):
            scores += bonus * contains_answers(lookup, encoded.queries, answers)
        scores += jnp.sum(encoded.sparse.scores * (encoded.sparse.entity_ids == answers[:, None]), axis=1)
        return scores - encoded.baselines

    def compute_feature_values(
        self, weights: Weights, queries: Array, candidate_ids: Int[Array, "batch count"]
    ) -> Float[Array, "batch count columns"]:
        """Returns the unweighted `config.feature_names` of each query's own candidates. Inactive columns are 0."""
        features = get_graph_features(weights)
        score_each_candidate = jax.vmap(score_paired, (None, 1, 1, 1), 1)

        def compute_pass(queries: Array, ids: Array) -> Array:
            is_anchor = ids == queries[:, :1]
            answer_counts = features.relation_counts[ids, self._get_answer_buckets(queries)[:, None]]
            values: dict[str, Array] = {}
            for component in self._components:
                encoded = component.encode_queries(weights, features, queries)
                blocks = component.encode_candidates(weights, features, ids)
                component_values = {}
                for name, embedding in encoded.dense.items():
                    vectors = jnp.dstack(blocks[name]) if name in blocks else jnp.zeros((*ids.shape, 0))
                    component_values[name] = score_each_candidate(embedding, vectors, answer_counts, is_anchor)
                if (sparse := encoded.sparse) is not None:
                    is_match = (ids[:, :, None] == sparse.entity_ids[:, None]).astype(jnp.float32)
                    sums = is_match @ jnp.dstack(list(sparse.values.values()))
                    component_values |= {name: sums[..., index] for index, name in enumerate(sparse.values)}
                values |= {component.qualify_feature_name(name): value for name, value in component_values.items()}
            return jnp.dstack([values.get(name, jnp.zeros(ids.shape)) for name in self.config.feature_names])

        return _map_in_passes(compute_pass, _FEATURE_QUERIES_PER_PASS, queries, candidate_ids)

    def get_embeddings(self, weights: Weights, of_relations: bool) -> dict[str, Any]:
        tables = {component.name: component.get_embeddings(weights, of_relations) for component in self._components}
        return {name: table for name, table in tables.items() if table is not None}

    @property
    def has_paths(self) -> bool:
        return self._explainer is not None

    def compute_weighted_paths(self, weights: Weights, queries: Array) -> Any:
        """Calls `PathExplainer.compute_weighted_paths` with the ensemble's weights. Requires `has_paths`."""
        feature_weights = self._select_feature_weights(self._explainer, self.compute_feature_weights(weights, queries))
        return self._explainer.compute_weighted_paths(weights, get_graph_features(weights), queries, feature_weights)

    def explain_answers(
        self, scorer: BoundScorer, queries: Queries, answers: list[Ids]
    ) -> list[list[list[PathAttribution]]]:
        """Returns the paths that contribute most to each answer of each query."""
        if self._explainer is None:
            return [[[] for _ in query_answers] for query_answers in answers]
        adjacency = get_graph_features(scorer.weights).adjacency
        # Attribution reads only these two arrays on the host.
        adjacency = adjacency._replace(
            targets=np.asarray(adjacency.targets), edge_types=np.asarray(adjacency.edge_types)
        )
        batch_size = 1 if len(queries) == 1 else _EXPLANATION_BATCH_SIZE
        explanations = []
        for start in range(0, len(queries), batch_size):
            batch = queries[start : start + batch_size]
            paths = jax.device_get(scorer.call_method("compute_weighted_paths", pad_rows(batch, batch_size)))
            for row, query in enumerate(batch):
                query_paths = jax.tree.map(itemgetter(row), paths)
                attribute_answer = partial(self._explainer.attribute_answer, query_paths, adjacency, query)
                explanations.append([attribute_answer(answer) for answer in answers[start + row]])
        return explanations


def build_plus_scorer(config: PlusConfig) -> PlusScorer:
    return PlusScorer(build_static_config(config))
