"""Maps from scores to probabilities."""
