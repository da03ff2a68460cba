"""The graph, its vocabularies, splits and indices. Imports no JAX."""
