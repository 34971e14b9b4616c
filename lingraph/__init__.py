"""A dataflow-graph compiler for dense linear algebra."""

from lingraph import library_nodes, tools
from lingraph.cluster.distribute import distribute
from lingraph.core.errors import (
    BuildError,
    ConvergenceError,
    DeviceError,
    GradientError,
    GraphError,
    LoadError,
    NotPositiveDefiniteError,
    NumericalError,
    SingularMatrixError,
    TracingError,
)
from lingraph.frontend.assume import assume
from lingraph.frontend.callbacks import callback
from lingraph.frontend.check_grad import check_grad
from lingraph.frontend.control import cond, scan, while_loop
from lingraph.frontend.gradients import grad, value_and_grad, vjp
from lingraph.frontend.jit import jit
from lingraph.frontend.numpy.ufuncs import stop_gradient
from lingraph.frontend.pytorch import to_torch
from lingraph.frontend.scipy import linalg
from lingraph.frontend.scipy.special import logsumexp
from lingraph.frontend.vmap import vmap
from lingraph.runtime.compile import compile, source  # noqa: A004
from lingraph.runtime.load import load
from lingraph.transforms.backward import backward
from lingraph.transforms.explain import explain
from lingraph.transforms.sdfg.expand import expand

__version__ = "0.1.0"

__all__ = [
    "BuildError",
    "ConvergenceError",
    "DeviceError",
    "GradientError",
    "GraphError",
    "LoadError",
    "NotPositiveDefiniteError",
    "NumericalError",
    "SingularMatrixError",
    "TracingError",
    "assume",
    "backward",
    "callback",
    "check_grad",
    "compile",
    "cond",
    "distribute",
    "expand",
    "explain",
    "grad",
    "jit",
    "library_nodes",
    "linalg",
    "load",
    "logsumexp",
    "scan",
    "source",
    "stop_gradient",
    "to_torch",
    "tools",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]
