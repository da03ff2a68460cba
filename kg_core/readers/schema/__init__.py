"""Detection and validation of a table's header and columns."""
