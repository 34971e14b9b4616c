"""Tracing NumPy code into the value graph."""

# Each registers the NumPy functions that it traces.
from lingraph.frontend import assembly, decompositions, indexing, numpy_linalg, products, reductions, shapes, ufuncs  # noqa: F401
from lingraph.frontend.methods import install

install()
