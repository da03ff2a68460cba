"""The NTN's population benchmark, and the reproduction of both papers' tables and figures."""
