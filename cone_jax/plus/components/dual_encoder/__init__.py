"""The component `reader`: a dual encoder of text, neighbors and relation counts."""
