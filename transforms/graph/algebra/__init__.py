"""Rewrites of the linear algebra in a value graph."""
