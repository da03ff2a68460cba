"""The scorer interface, ranking and top-k search."""
