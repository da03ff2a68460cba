"""One absl launcher per command. The package is installed as `kg_launch`, so its internal imports are relative."""

import time

START_TIME = time.monotonic()
"""Read before any slow import, because --minutes limits the whole command."""
