"""Estimates of the memory that a model and its training need, computed before anything is allocated."""

from cone_jax.config import ConeConfig

MEMORY_ADVICE = "Lower --dim, --batch_size or --negatives."

_BYTES_PER_ELEMENT = 4
_BYTES_PER_ACTIVATION = 12
_BYTES_PER_TRIPLE = 150
_BYTES_PER_SCORE = 20
_ACTIVATION_ROWS_PER_NEIGHBOR = {None: 0, "cnn": 3, "lstm": 8, "att-lstm": 9}
# The initial, current, best and next best weights. Dense parameters also have a gradient and Adam's two moments.
_TABLE_COPY_COUNT = 4
_DENSE_PARAM_COPY_COUNT = 7


def _count_feature_map_rows(config: ConeConfig) -> int:
    """Returns the size of ConvE's feature maps for one query, in rows of `config.dim` elements."""
    return 2 * config.filters if config.decoder == "conve" else 0


def _estimate_table_bytes(config: ConeConfig) -> int:
    elements_per_entity = config.dim
    if config.encoder:
        vector_count = 3 if config.per_dimension_gate else 2
        elements_per_entity = vector_count * config.dim + config.neighbors
    return _BYTES_PER_ELEMENT * config.entity_count * elements_per_entity


def _estimate_dense_param_bytes(config: ConeConfig) -> int:
    square_matrix_count = _count_feature_map_rows(config) + (3 if config.encoder else 0)
    relation_row_count = 2 * config.relation_count * (2 if config.encoder else 1)
    return _BYTES_PER_ELEMENT * config.dim * (relation_row_count + square_matrix_count * config.dim)


def estimate_model_bytes(config: ConeConfig) -> int:
    return _estimate_table_bytes(config) + _estimate_dense_param_bytes(config)


def estimate_score_bytes(batch_size: int, negative_count: int, entity_count: int, triple_count: int) -> int:
    """Returns the memory of one step's score matrix, with its gradient and masks."""
    return _BYTES_PER_SCORE * min(batch_size, 2 * triple_count) * min(negative_count, entity_count)


def estimate_training_bytes(config: ConeConfig, triple_count: int) -> int:
    """Returns the peak memory of training on `triple_count` triples."""
    neighbor_row_count = config.neighbors * _ACTIVATION_ROWS_PER_NEIGHBOR.get(config.encoder, 1)
    rows_per_query = 2 + neighbor_row_count + _count_feature_map_rows(config)
    activation_bytes = _BYTES_PER_ACTIVATION * min(config.batch_size, 2 * triple_count) * rows_per_query * config.dim
    score_bytes = estimate_score_bytes(config.batch_size, config.negatives, config.entity_count, triple_count)
    table_bytes = _TABLE_COPY_COUNT * _estimate_table_bytes(config)
    dense_param_bytes = _DENSE_PARAM_COPY_COUNT * _estimate_dense_param_bytes(config)
    return table_bytes + dense_param_bytes + activation_bytes + score_bytes + _BYTES_PER_TRIPLE * triple_count
