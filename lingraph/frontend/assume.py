"""`lingraph.assume`."""

from typing import Any

import dace
import numpy as np

from lingraph.core.layout import Layout
from lingraph.core.sizes import same_size, show
from lingraph.core.structure import Assume
from lingraph.core.values import apply
from lingraph.frontend import scope, sizes
from lingraph.frontend.tracer import Tracer, as_tracer
from lingraph.transforms.graph.algebra.properties import ASSUMPTIONS
from lingraph.transforms.lift.assumptions import add_assumption


def assume(a: Any, structure: str) -> Any:
    """Returns `a`, with the assumption that its matrices have this structure, which rewrites may then rely on.

    `a` is an array, or the data descriptor of an SDFG's argument, for which it holds as the graph starts. `structure`
    is "spd", "psd", "symmetric", "hermitian", "lower", "upper", "diagonal" or "orthogonal".
    """
    if structure not in ASSUMPTIONS:
        raise ValueError(f"structure must be one of {', '.join(ASSUMPTIONS)}, not {structure!r}")
    shape = a.shape if isinstance(a, dace.data.Data) else a.sizes if isinstance(a, Tracer) else np.shape(a)
    is_equal = sizes.equal if isinstance(a, Tracer) else same_size
    if len(shape) < 2 or not (structure in ("lower", "upper", "diagonal") or is_equal(*shape[-2:])):
        raise ValueError(f"an array of shape {show(shape)} can't be {structure}")
    if isinstance(a, dace.data.Data):
        add_assumption(a, structure)
    elif scope.is_tracing():
        a = as_tracer(a)
        (value,) = apply(Assume(structure, f"the array at {scope.user_line()}"), a.value)
        if a.shift or a.layout != Layout.dense(a.cell.type.shape) or a.cell.born < scope.current().start:
            return Tracer.of(value, "a part of an array that `assume` returned")
        a.cell.set(value)
    return a
