"""The algorithms that minimize a `Problem`, one generation at a time."""
