"""Weights for the entities and relations that are added to a trained NTN."""

import jax
import numpy as np
from numpy.typing import NDArray

from kg_core.data.graph import Graph, compute_degrees, convert_to_queries
from kg_core.runtime.devices import store_weights
from kg_core.scoring.scorer import Weights
from kg_core.text.encoder import build_entity_texts, encode_texts
from kg_core.text.encoder_files import TextEncoder, find_stored_encoder
from ntn_jax.config import NtnConfig
from ntn_jax.network import init_layers

_MAX_REGRESSION_EXAMPLE_COUNT = 3000


def _predict_vectors_from_text(encoder: TextEncoder, old_table: NDArray[np.float32], graph: Graph) -> np.ndarray:
    """Returns vectors for the entities that `old_table` lacks, by a ridge regression on a sample of its entities."""
    texts = build_entity_texts(graph.entities)
    example_ids = np.random.default_rng(0).permutation(len(old_table))[:_MAX_REGRESSION_EXAMPLE_COUNT]
    text_vectors = encode_texts([*(texts[entity_id] for entity_id in example_ids), *texts[len(old_table) :]], encoder)
    example_inputs, new_inputs = np.split(text_vectors, [len(example_ids)])
    gram_matrix = example_inputs.T @ example_inputs + np.eye(example_inputs.shape[1])
    return new_inputs @ np.linalg.solve(gram_matrix, example_inputs.T @ old_table[example_ids])


def resize_weights(config: NtnConfig, weights: Weights, old_graph: Graph, graph: Graph) -> Weights:
    """Extends the weights of a model of `old_graph` to `graph`.

    A new entity's vector is predicted from its text if the model uses text, and is otherwise the mean of its
    neighbors' vectors. A new relation gets a random layer.
    """
    weights = jax.device_get(weights)
    old_entity_count = len(old_graph.entities)
    table = np.pad(weights["entities"], ((0, len(graph.entities) - old_entity_count), (0, 0)))
    if config.entities == "text" and len(table) > old_entity_count:
        encoder = find_stored_encoder(vars(config))
        table[old_entity_count:] = _predict_vectors_from_text(encoder, table[:old_entity_count], graph)
    queries, answers = convert_to_queries(graph.train[len(old_graph.train) :])
    needs_vector = (answers >= old_entity_count) & ~table[answers].any(axis=1)
    neighbor_weights = 1 / compute_degrees(graph.train, len(table))[answers[needs_vector], None]
    np.add.at(table, answers[needs_vector], neighbor_weights * table[queries[needs_vector, 0]])

    layers = weights["layers"]
    if new_relation_count := len(graph.relations) - len(old_graph.relations):
        new_layers = init_layers(jax.random.key(config.seed), new_relation_count, config.dim, config.slices)
        layers = jax.tree.map(lambda old, new: np.concatenate([old, new]), layers, new_layers)
    return store_weights({"entities": table, "layers": layers})
