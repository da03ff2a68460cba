"""Atomic file writes, the model directory and checkpoints."""
