"""Splitting a value graph into blocks, for several workers."""
