"""Reverse-mode differentiation of the value graph."""
