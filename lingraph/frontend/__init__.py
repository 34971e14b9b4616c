"""Tracing NumPy code into the value graph."""

# Each registers the functions that it traces. The methods of ufuncs come last, when all the ufuncs are known.
from lingraph.frontend.numpy import (  # noqa: F401
    assembly,
    calculus,
    decompositions,
    editing,
    elementary,
    fft,
    indexing,
    linalg,
    masks,
    methods,
    products,
    reductions,
    shapes,
    sorting,
    statistics,
    ufunc_methods,
    ufuncs,
)
from lingraph.frontend.scipy import special  # noqa: F401

ufunc_methods.install()
methods.install()
