"""Link prediction, triple classification, discovery, explanation and evaluation, with results by label."""
