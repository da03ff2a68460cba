"""The component `pointer`: a ranker of the paths that start at the anchor of a query."""
