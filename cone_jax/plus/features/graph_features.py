"""The features that cone-plus derives from the training triples and the text, before any training."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import NDArray

from cone_jax.plus.features.adjacency import Adjacency, EdgeList, build_adjacency
from kg_core.data.arrays import Floats, Triples
from kg_core.data.graph import Graph, convert_to_queries, deduplicate_triples, get_directed_relations
from kg_core.data.implications import find_implications
from kg_core.runtime.devices import WeightPath, store_weights
from kg_core.scoring.scorer import Weights
from kg_core.scoring.triple_lookup import build_triple_lookup

FEATURE_TABLE_PATHS: tuple[WeightPath, ...] = (("features", "text"), ("features", "relation_counts"))
"""The stored features that are sharded by entity."""
COUNT_TERM_COUNT = 3


class GraphFeatures(NamedTuple):
    """Without a sentence encoder, `text` and `neighbor_text` have no columns."""

    adjacency: Adjacency
    text: Float[Array, "entities text"]
    relation_counts: Int[Array, "entities buckets"]
    neighbor_text: Float[Array, "entities text"] | None = None
    """The sum of the text vectors of each entity's neighbors in the training triples.

    It is not stored, so it is None in scoring and in the fine-tuning that follows a minor change.
    """


def count_relations(train: Triples, entity_count: int, bucket_count: int) -> NDArray[np.uint16]:
    """Counts each entity's triples by directed relation, modulo `bucket_count`."""
    queries = convert_to_queries(train)[0]
    buckets = get_directed_relations(queries) % bucket_count
    cells, counts = np.unique(queries[:, 0].astype(np.int64) * bucket_count + buckets, return_counts=True)
    table = np.zeros((entity_count, bucket_count), np.uint16)
    table.flat[cells] = np.minimum(counts, np.iinfo(np.uint16).max)
    return table


def add_neighbor_text(features: GraphFeatures, train: Triples) -> GraphFeatures:
    """Returns `features` with `neighbor_text` computed from `train`."""
    from scipy.sparse import csr_array  # Slow to import, and not needed to load a model.

    entity_count = len(features.text)
    queries, answers = convert_to_queries(train)
    matrix = csr_array((np.ones(len(answers), np.float32), (queries[:, 0], answers)), (entity_count, entity_count))
    return features._replace(neighbor_text=store_weights(matrix @ np.asarray(features.text)))


def build_graph_features(
    train: Triples, text_vectors: Floats, text_edges: EdgeList, bucket_count: int
) -> GraphFeatures:
    """`text_vectors` has a row per entity, and `bucket_count` is the width of `relation_counts`."""
    adjacency = build_adjacency(train, text_edges, text_vectors)
    relation_counts = count_relations(train, len(text_vectors), bucket_count)
    return add_neighbor_text(GraphFeatures(*store_weights((adjacency, text_vectors, relation_counts))), train)


def serialize_graph_features(features: GraphFeatures, train: Triples) -> Weights:
    """Returns the value of `weights["features"]`, which also has an exact index of `train`."""
    return {
        "adjacency": features.adjacency._asdict(),
        "text": features.text,
        "relation_counts": features.relation_counts,
        "triple_index": store_weights(build_triple_lookup(train, len(features.text))),
    }


def build_implied_index(graph: Graph) -> Weights:
    """Returns the entry of `weights["features"]` that indexes the absent triples that train implies, if any."""
    implications = find_implications(graph.train, len(graph.entities), len(graph.relations))
    implied = graph.exclude_training_triples(deduplicate_triples(implications.apply_rules(graph.train)[2]))
    return {"implied_index": store_weights(build_triple_lookup(implied, len(graph.entities)))} if len(implied) else {}


def get_graph_features(weights: Weights) -> GraphFeatures:
    """Returns the features that a model's weights store, which exclude `neighbor_text`."""
    stored = weights["features"]
    return GraphFeatures(Adjacency(**stored["adjacency"]), stored["text"], stored["relation_counts"])


def get_answer_buckets(directed_relations: Array, bucket_count: int) -> Array:
    """Returns the column of `relation_counts` that counts how often an entity is an answer of each relation."""
    return (directed_relations ^ 1) % bucket_count


def compute_count_terms(counts: Array) -> tuple[Array, Array, Array]:
    """Returns `counts >= 1`, `counts >= 2` and `log(1 + counts)`, as floats."""
    counts = counts.astype(jnp.float32)
    return jnp.minimum(counts, 1), jnp.clip(counts - 1, 0, 1), jnp.log(1 + counts)


def compute_degree_terms(relation_counts: Int[Array, "... buckets"]) -> tuple[Array, Array]:
    """Returns `log(1 + degree)` and `degree == 0`, as floats."""
    degrees = relation_counts.sum(axis=-1, dtype=jnp.int32)
    return jnp.log(1 + degrees), (degrees == 0).astype(jnp.float32)
