"""One reader per file format, each of which returns a Table."""
