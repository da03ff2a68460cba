"""Readers that convert input files to graphs, queries and deltas. Imports no JAX."""
