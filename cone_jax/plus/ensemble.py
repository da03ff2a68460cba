"""The stacked ensemble: a score is a weighted sum of the components' features, with weights that depend on the query.

Each array of the ensemble's parameters has a column for each name in `PlusConfig.feature_names`.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import NDArray

from cone_jax.plus.components.base import FeatureSpec, append_relation_rows, load_components
from cone_jax.plus.config import PlusConfig
from cone_jax.plus.features.graph_features import compute_count_terms, compute_degree_terms
from kg_core.scoring.scorer import Weights

_QUERY_FEATURE_COUNT = 5


class ColumnSpecs(NamedTuple):
    """For each column of the ensemble's arrays, what its component declares."""

    is_active: NDArray[np.bool_]
    """False if no component of the model has the feature."""
    is_nonnegative: NDArray[np.bool_]
    initial_weights: NDArray[np.float32]


def get_feature_specs(config: PlusConfig) -> dict[str, FeatureSpec]:
    """Returns the features of the model's components, by their qualified name."""
    return {
        component.qualify_feature_name(spec.name): spec
        for component in load_components(config)
        for spec in component.feature_specs
    }


def build_column_specs(config: PlusConfig) -> ColumnSpecs:
    specs_by_name = get_feature_specs(config)
    specs = [specs_by_name.get(name, FeatureSpec(name)) for name in config.feature_names]
    return ColumnSpecs(
        is_active=np.array([name in specs_by_name for name in config.feature_names]),
        is_nonnegative=np.array([spec.is_nonnegative for spec in specs]),
        initial_weights=np.array([spec.initial_weight for spec in specs], np.float32),
    )


def init_ensemble(config: PlusConfig) -> Weights:
    """Returns the parameters that give each feature its initial weight, for all queries."""
    column_count = len(config.feature_names)
    return {
        "global_weights": build_column_specs(config).initial_weights,
        "weights_by_relation": np.zeros((2 * config.relation_count, column_count), np.float32),
        "gate_weights": np.zeros((_QUERY_FEATURE_COUNT, column_count), np.float32),
        "query_feature_mean": np.zeros(_QUERY_FEATURE_COUNT, np.float32),
    }


def resize_ensemble(ensemble: Weights, new_relation_count: int) -> Weights:
    """Returns `ensemble` with rows for `new_relation_count` added relations."""
    return append_relation_rows(ensemble, (("weights_by_relation",),), new_relation_count)


def compute_query_features(
    anchor_counts: Int[Array, "batch buckets"], directed_relations: Int[Array, " batch"]
) -> Float[Array, "batch query_features"]:
    """Returns terms of each anchor's degree and of its query's number of answers, from its `relation_counts`."""
    answer_counts = anchor_counts[jnp.arange(len(directed_relations)), directed_relations % anchor_counts.shape[1]]
    return jnp.column_stack([*compute_degree_terms(anchor_counts), *compute_count_terms(answer_counts)])


def compute_column_weights(
    ensemble: Weights, columns: ColumnSpecs, directed_relations: Array, query_features: Array
) -> Float[Array, "batch columns"]:
    """Returns each query's weight of each feature, which is 0 for an inactive column."""
    weights = ensemble["global_weights"] + ensemble["weights_by_relation"][directed_relations]
    weights += (query_features - ensemble["query_feature_mean"]) @ ensemble["gate_weights"]
    return jnp.where(columns.is_nonnegative, jnp.maximum(weights, 0), weights) * columns.is_active
