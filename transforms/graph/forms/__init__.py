"""Finds banded, block, Kronecker and low-rank structure, and computes with it in the place of the dense matrix."""
