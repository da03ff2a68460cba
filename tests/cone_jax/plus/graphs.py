"""Random graphs without text, and their features."""

import numpy as np

from cone_jax.plus.features.graph_features import build_graph_features
from cone_jax.plus.features.text_features import encode_entity_text
from kg_core.data.graph import Graph, create_empty_triples, deduplicate_triples
from kg_core.data.vocabulary import Vocabulary


def build_graph(entity_count, relation_count, train):
    entities, relations = (
        Vocabulary(kind, list(map(str, range(count))), [""] * count, [""] * count)
        for kind, count in (("entity", entity_count), ("relation", relation_count))
    )
    return Graph(entities, relations, train, create_empty_triples(), create_empty_triples())


def build_random_graph(entity_count, relation_count, triple_count):
    id_limits = [entity_count, relation_count, entity_count]
    triples = np.random.default_rng(0).integers(id_limits, size=(triple_count, 3), dtype=np.int32)
    return build_graph(entity_count, relation_count, deduplicate_triples(triples))


def build_features(graph, text_vectors=None):
    """The features have one bucket per directed relation."""
    text = encode_entity_text(graph, "none")
    text_vectors = text.vectors if text_vectors is None else text_vectors
    return build_graph_features(graph.train, text_vectors, text.edges, 2 * len(graph.relations))


def get_edge_indices(adjacency, entity):
    return range(adjacency.offsets[entity], adjacency.offsets[entity] + adjacency.cumulative_counts[entity, -1])
