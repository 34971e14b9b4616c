"""Passes on the value graph."""
