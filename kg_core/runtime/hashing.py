"""An integer hash that is identical in NumPy and JAX, and dropout based on it, which is faster than JAX's PRNG."""

from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array


def hash_integers(*arrays: Any) -> Any:
    """Returns the elementwise uint32 hash of NumPy or JAX integer arrays, which are broadcast together."""

    def update_hash(state: Any, values: Any) -> Any:
        state = (state ^ values.astype(np.uint32)) * np.uint32(0x9E3779B1)
        state = (state ^ state >> 15) * np.uint32(0x85EBCA77)
        return state ^ state >> 13

    return reduce(update_hash, arrays, np.uint32(len(arrays)))


def apply_hash_dropout(inputs: Array, rate: float, dropout_seed: Array | None) -> Array:
    """Zeroes each element with probability `rate`, and scales the others by `1 / (1 - rate)`.

    `dropout_seed` is an integer scalar in training. At inference it is None, which disables dropout.
    """
    if dropout_seed is None or not rate:
        return inputs
    random_bits = hash_integers(dropout_seed + inputs.size, jnp.arange(inputs.size).reshape(inputs.shape)) >> 8
    return jnp.where(random_bits < rate * 2**24, 0, inputs / (1 - rate))
