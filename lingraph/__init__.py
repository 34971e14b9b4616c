"""A dataflow-graph compiler for dense linear algebra."""

import importlib
from typing import TYPE_CHECKING, Any

from lingraph import library_nodes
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
from lingraph.frontend.custom_rules import custom_jvp, custom_vjp
from lingraph.frontend.gradients import grad, value_and_grad, vjp
from lingraph.frontend.jacobians import hessian, jacfwd, jacobian, jacrev, jvp
from lingraph.frontend.jit import jit
from lingraph.frontend.numpy.ufuncs import stop_gradient
from lingraph.frontend.scipy import linalg
from lingraph.frontend.scipy.special import logsumexp
from lingraph.frontend.vmap import vmap

if TYPE_CHECKING:
    from lingraph import tools
    from lingraph.cluster.distribute import distribute
    from lingraph.frontend.pytorch import to_torch
    from lingraph.runtime.compile import compile, source  # noqa: A004
    from lingraph.runtime.load import load
    from lingraph.standalone.export import export
    from lingraph.transforms.derivatives import backward, forward
    from lingraph.transforms.explain import explain
    from lingraph.transforms.sdfg.expand import expand

#: The names that are imported on first use, with their modules. A `jit` function needs none of them.
_LAZY = {
    "backward": "transforms.derivatives",
    "compile": "runtime.compile",
    "distribute": "cluster.distribute",
    "expand": "transforms.sdfg.expand",
    "explain": "transforms.explain",
    "export": "standalone.export",
    "forward": "transforms.derivatives",
    "load": "runtime.load",
    "source": "runtime.compile",
    "to_torch": "frontend.pytorch",
    "tools": "tools",
}

__version__ = "0.2.0"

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
    "custom_jvp",
    "custom_vjp",
    "distribute",
    "expand",
    "explain",
    "export",
    "forward",
    "grad",
    "hessian",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jit",
    "jvp",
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


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'lingraph' has no attribute {name!r}")
    module = importlib.import_module(f"lingraph.{_LAZY[name]}")
    globals()[name] = module if name == "tools" else getattr(module, name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
