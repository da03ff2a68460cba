"""The training report: its schema, and its rendering as report.html."""
