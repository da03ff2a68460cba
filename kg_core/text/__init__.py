"""Sentence embeddings, name mentions and nearest neighbors."""
