"""A dataflow-graph compiler for dense linear algebra."""

from lingraph import library_nodes
from lingraph.core.errors import (
    BuildError,
    GraphError,
    LoadError,
    NotPositiveDefiniteError,
    NumericalError,
    SingularMatrixError,
    TracingError,
)
from lingraph.frontend import linalg
from lingraph.frontend.control import assume, cond, scan, while_loop
from lingraph.frontend.jit import jit
from lingraph.frontend.reductions import logsumexp
from lingraph.frontend.vmap import vmap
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
    "TracingError",
    "assume",
    "compile",
    "cond",
    "expand",
    "jit",
    "library_nodes",
    "linalg",
    "load",
    "logsumexp",
    "scan",
    "vmap",
    "while_loop",
]
