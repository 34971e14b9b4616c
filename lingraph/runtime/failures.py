"""Turns a kernel's failure into an exception."""

import re
from collections.abc import Callable
from typing import NoReturn

from lingraph.core.errors import (
    ConvergenceError,
    DeviceError,
    NotPositiveDefiniteError,
    NumericalError,
    SingularMatrixError,
)

# Numbered as lg::Cause in library_nodes/common/status.h.
SINGULAR, INDEFINITE, INVALID, MEMORY, INDEX, DIVERGED, DEVICE, UNDEFINED = range(1, 9)
#: Numbered from 1 as lg::Undefined there.
WHY_UNDEFINED = (
    "{} has a negative eigenvalue, so the result isn't real. Convert it with .astype(complex) first",
    "{} is singular and has no square root that is a function of it",
    "{} is singular and so has no logarithm",
    "the equation for {} has no solution, because of a pair of eigenvalues that cancel",
    "{} has a repeated eigenvalue, where its Schur form has no derivative",
    "the equation for {} has no stabilising solution",
)

REMEDY = 'Compile with on_failure="nan" to get NaN for such matrices instead.'


def batch_index(index: tuple[int, ...]) -> str:
    """The words that name an entry of a batch in an error."""
    return f"batch index {index[0] if len(index) == 1 else index}"


def raise_failure(
    relocate: Callable[[str], str],
    cause: int,
    node: str,
    detail: str,
    status: int,
    scope_names: str,
    scope: tuple[int, ...],
    index: tuple[int, ...],
) -> NoReturn:
    """Raises the Python exception for a failure that the compiled code recorded.

    `scope` holds the map and loop variables that select the node's operands, and `index` its batch entry.
    """
    node = relocate(node)
    values = {}
    for name, value in zip(scope_names.split(","), scope, strict=False):
        if block := re.match(r"lg_block(\d+)", name):
            index = (index[0] + value * int(block[1]), *index[1:]) if index else ()
        else:
            values[name] = value
    variables = ", ".join(f"{'trip' if name.startswith('lg_trip') else name} = {x}" for name, x in values.items())
    where = f"{node} at {variables}" if variables else node
    matrix = f"the matrix at {batch_index(index)}" if index else "the matrix"
    if cause == SINGULAR:
        message = f"{where}: {matrix} is singular (pivot {status} is exactly zero). {REMEDY}"
        raise SingularMatrixError(message, node, index, status)
    if cause == INDEFINITE:
        message = f"{where}: {matrix} is not positive definite (its leading minor of order {status} is not). {REMEDY}"
        raise NotPositiveDefiniteError(message, node, index, status)
    if cause == DIVERGED:
        raise ConvergenceError(f"{where}: the iteration on {matrix} did not converge. {REMEDY}", node, index, status)
    if cause == UNDEFINED:
        raise NumericalError(f"{where}: {WHY_UNDEFINED[status - 1].format(matrix)}. {REMEDY}", node, index, status)
    kind = {MEMORY: MemoryError, INDEX: IndexError, DEVICE: DeviceError}.get(cause, ValueError)
    raise kind(": ".join(filter(None, (where, detail))))
