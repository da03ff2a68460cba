"""Writers of embeddings and predictions for other programs."""
