"""Horn rules over the training triples, with exact counts. No JAX."""
