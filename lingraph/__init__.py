"""A dataflow-graph compiler for dense linear algebra."""

from lingraph import library_nodes
from lingraph.core.errors import (
    BuildError,
    GraphError,
    LoadError,
    NotPositiveDefiniteError,
    NumericalError,
    SingularMatrixError,
)
from lingraph.runtime.compile import compile  # noqa: A004
from lingraph.runtime.load import load
from lingraph.transforms.expand import expand

__version__ = "0.1.0"

__all__ = [
    "BuildError",
    "GraphError",
    "LoadError",
    "NotPositiveDefiniteError",
    "NumericalError",
    "SingularMatrixError",
    "compile",
    "expand",
    "library_nodes",
    "load",
]
