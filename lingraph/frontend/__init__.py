"""Tracing NumPy code into the value graph."""

# Each registers the NumPy functions that it traces.
from lingraph.frontend.numpy import assembly, decompositions, indexing, linalg, products, reductions, shapes, ufuncs  # noqa: F401
from lingraph.frontend.numpy.methods import install

install()
