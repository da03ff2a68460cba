"""CoNE: a graph memory network over composite neighbors, and the decoders that it feeds."""
