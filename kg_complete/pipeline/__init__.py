"""The train and update pipelines."""
