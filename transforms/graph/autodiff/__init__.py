"""Differentiation of the value graph, in reverse and in forward mode."""
