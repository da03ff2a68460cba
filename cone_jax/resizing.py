"""Weights for the entities and relations that a graph has gained since training."""

from dataclasses import replace

import jax
import numpy as np

from cone_jax.config import INNER_PRODUCT_DECODERS, ConeConfig
from cone_jax.initialization import add_encoder_weights, disable_encoder, init_decoder_weights, is_encoder_disabled
from cone_jax.neighbors import rebuild_neighbor_table
from cone_jax.network import ConeScorer, DenseGroup, label_dense_params
from kg_core.config import strip_dynamic_fields
from kg_core.data.arrays import Queries, pad_rows
from kg_core.data.graph import Graph, compute_degrees, convert_to_queries
from kg_core.scoring.scorer import QUERY_BATCH_SIZE, Weights, bind_scorer


def _merge_dense_params(config: ConeConfig, initial: Weights, trained: Weights, old_relation_count: int) -> Weights:
    """Returns the `trained` parameters, with the rows of new relations taken from `initial`."""

    def merge_array(group: DenseGroup, initial_array: np.ndarray, trained_array: np.ndarray) -> np.ndarray:
        if group != DenseGroup.RELATIONS:
            return trained_array
        row_shape = initial_array.shape[1:]
        blocks = np.array(initial_array).reshape(-1, config.relation_count, *row_shape)
        blocks[:, :old_relation_count] = trained_array.reshape(len(blocks), old_relation_count, *row_shape)
        return blocks.reshape(initial_array.shape)

    return jax.tree.map(merge_array, label_dense_params(config, initial), initial, trained)


def _compute_query_vectors(config: ConeConfig, weights: Weights, queries: Queries) -> np.ndarray:
    """Returns the query vector of each query, computed by the decoder without the encoder."""
    scorer = bind_scorer(ConeScorer(strip_dynamic_fields(config.remove_encoder())), weights, config.entity_count)
    batches = (pad_rows(queries[start:], QUERY_BATCH_SIZE) for start in range(0, len(queries), QUERY_BATCH_SIZE))
    vectors = [scorer.call_method("encode_queries", batch).embeddings.vectors for batch in batches]
    return np.concatenate(vectors)[: len(queries)]


def _init_new_entities(config: ConeConfig, weights: Weights, old_graph: Graph, graph: Graph) -> None:
    """Sets the embedding of each entity that has its first triples to the mean vector of the queries that it answers.

    Only queries of a trained entity and a trained relation count. The tables of `weights` are modified in place.
    """
    is_trained = compute_degrees(old_graph.train, config.entity_count) > 0
    queries, answers = convert_to_queries(graph.train[len(old_graph.train) :])
    is_usable = is_trained[queries[:, 0]] & ~is_trained[answers] & (queries[:, 1] < len(old_graph.relations))
    if not is_usable.any():
        return
    new_entity_ids, row_indices = np.unique(answers[is_usable], return_inverse=True)
    query_vectors = _compute_query_vectors(config, weights, queries[is_usable])
    embeddings = np.zeros((len(new_entity_ids), config.dim), np.float32)
    np.add.at(embeddings, row_indices, query_vectors / np.bincount(row_indices)[row_indices, None])
    tables = weights["tables"]
    if config.decoder in INNER_PRODUCT_DECODERS:  # The query vector of an inner product gives only a direction.
        median_norm = np.median(np.linalg.norm(tables["entity"][is_trained], axis=1))
        embeddings *= median_norm / np.maximum(np.linalg.norm(embeddings, axis=1, keepdims=True), 1e-9)
    tables["entity"][new_entity_ids] = embeddings
    if config.entity_bias:
        tables["bias"][new_entity_ids] = np.median(tables["bias"][is_trained])


def resize_weights(config: ConeConfig, weights: Weights, old_graph: Graph, graph: Graph) -> tuple[ConeConfig, Weights]:
    """Adds rows for new entities and relations, without training.

    Args:
        config: The config of the trained model.
        weights: Its weights, which are not modified.
        old_graph: The graph that it was trained on.
        graph: Keeps the ids of `old_graph`, and its training triples begin with those of `old_graph`.

    Returns:
        The config with the new counts, and the resized weights as host arrays.
    """
    config = replace(config, entity_count=len(graph.entities), relation_count=len(graph.relations))
    trained = jax.device_get(weights)
    resized = init_decoder_weights(config)
    neighbors = rebuild_neighbor_table(config, graph, trained)
    if neighbors is not None:
        resized = add_encoder_weights(config, resized, neighbors, graph.train, trained.get("words"))
    resized["dense_params"] = _merge_dense_params(
        config, resized["dense_params"], trained["dense_params"], len(old_graph.relations)
    )
    old_entity_count = len(old_graph.entities)
    copied_rows: dict[str, slice | np.ndarray] = {name: slice(len(table)) for name, table in trained["tables"].items()}
    if neighbors is not None:
        # The gate of an entity without triples was never trained, so it is initialized from the new graph.
        copied_rows["gate"] = np.flatnonzero(compute_degrees(old_graph.train, old_entity_count))
    for name, rows in copied_rows.items():
        resized["tables"][name][rows] = trained["tables"][name][rows]
    if config.entity_bias:
        resized["tables"]["bias"][old_entity_count:] = trained["tables"]["bias"].min()
    _init_new_entities(config, resized, old_graph, graph)
    if neighbors is not None and is_encoder_disabled(trained):
        resized = disable_encoder(resized)
    return config, resized
