"""Model-independent code: graphs, readers, storage, scoring, evaluation, calibration, training and tasks."""
