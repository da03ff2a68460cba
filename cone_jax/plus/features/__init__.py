"""The inputs that components share: text vectors, the adjacency index and training batches."""
