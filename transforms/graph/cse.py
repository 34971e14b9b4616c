"""Common subexpression elimination."""

from lingraph.core.operation import Operation
from lingraph.core.values import Function
from lingraph.transforms.graph.canonicalize import Mode, canonicalize


def cse(function: Function) -> Function:
    """Common subexpression elimination, on the primitives. Two solves with one matrix then share its factorisation."""
    return canonicalize(function, Mode(cse=True))


def before_gradients(function: Function) -> Function:
    """As `cse`, but a node without a kernel stays whole if it has a derivative rule of its own."""
    return canonicalize(
        function, Mode(cse=True, lowers=lambda x: bool(x.backends) or type(x).backward is Operation.backward)
    )
