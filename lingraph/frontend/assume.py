"""`lingraph.assume`."""

import operator
from typing import Any

import dace
import numpy as np

from lingraph.core.layout import Layout
from lingraph.core.sizes import same_size, show
from lingraph.core.values import apply
from lingraph.frontend import scope, sizes
from lingraph.frontend.tracer import Tracer, as_tracer
from lingraph.transforms.graph.algebra.properties import ASSUMPTIONS
from lingraph.transforms.lift.assumptions import add_assumption, assumption

BANDS = "tridiagonal", "banded"


def assume(a: Any, structure: str, *, lower: int | None = None, upper: int | None = None) -> Any:
    """Returns `a`, with the assumption that its matrices have this structure, which rewrites may then rely on.

    `a` is an array, or the data descriptor of an SDFG's argument, for which it holds as the graph starts. `structure`
    is "spd", "psd", "symmetric", "hermitian", "lower", "upper", "diagonal", "orthogonal", "tridiagonal" or "banded".
    A banded matrix has `lower` diagonals below its main one, and `upper` above.
    """
    text = _spelled(structure, lower, upper)
    shape = a.shape if isinstance(a, dace.data.Data) else a.sizes if isinstance(a, Tracer) else np.shape(a)
    is_equal = sizes.equal if isinstance(a, Tracer) else same_size
    if len(shape) < 2 or not (structure in ("lower", "upper", "diagonal", *BANDS) or is_equal(*shape[-2:])):
        raise ValueError(f"an array of shape {show(shape)} can't be {structure}")
    if isinstance(a, dace.data.Data):
        add_assumption(a, text)
    elif scope.is_tracing():
        a = as_tracer(a)
        operation = assumption(text, f"the array at {scope.user_line()}")
        assert operation
        (value,) = apply(operation, a.value)
        if a.shift or a.layout != Layout.dense(a.cell.type.shape) or a.cell.born < scope.current().start:
            return Tracer.of(value, "a part of an array that `assume` returned")
        a.cell.set(value)
    return a


def _spelled(structure: str, lower: int | None, upper: int | None) -> str:
    """The assumption as one word."""
    if structure not in (*ASSUMPTIONS, *BANDS):
        raise ValueError(f"structure must be one of {', '.join((*ASSUMPTIONS, *BANDS))}, not {structure!r}")
    if structure != "banded":
        if lower is not None or upper is not None:
            raise ValueError(f'lower and upper go with "banded", not with {structure!r}')
        return "banded:1:1" if structure == "tridiagonal" else structure
    if lower is None or upper is None or not all(0 <= operator.index(x) < 10**9 for x in (lower, upper)):
        raise ValueError(f'"banded" needs counts of diagonals as lower and upper, not {lower} and {upper}')
    return f"banded:{operator.index(lower)}:{operator.index(upper)}"
