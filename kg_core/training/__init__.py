"""The training loop, its time budget and callbacks, and batch sampling."""
