"""What users promise of their matrices: how a hand-built array carries it, and how it is verified."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import dace
import numpy as np

from lingraph.core.errors import GraphError
from lingraph.core.structure import Assume, bodies_of
from lingraph.core.values import Function, Step, Value, apply
from lingraph.library_nodes import Potrf
from lingraph.library_nodes.elementwise import evaluate
from lingraph.library_nodes.term import Term
from lingraph.transforms.algebra.properties import PROMISES

#: The entry of a data descriptor's `location`, which DaCe saves and doesn't look at.
KEY = "lingraph_structure"


def promise(array: dace.data.Data, structure: str) -> None:
    array.location = {**array.location, KEY: " ".join(dict.fromkeys([*array.location.get(KEY, "").split(), structure]))}


def as_promised(value: Value, sdfg: dace.SDFG, name: str) -> Value:
    """`value` is what the array holds as the graph starts."""
    for structure in sdfg.arrays[name].location.get(KEY, "").split():
        if structure not in PROMISES:
            raise GraphError(f"{name} is assumed to be {structure!r}, which is none of {', '.join(PROMISES)}")
        (value,) = apply(Assume(structure, f"the array {name}"), value)
    return value


def verified(function: Function) -> Function:
    """One that raises ValueError where a promise is false."""

    def rule(step: Step, inputs: tuple[Value, ...]) -> Sequence[Value]:
        operation = step.operation
        if isinstance(operation, Assume) and operation.origin:
            origin = f"{operation.origin}, assumed to be {operation.structure}: it is not"
            holds = _holds(Term(inputs[0]), operation.structure)
            inputs = (evaluate("promise", inputs[0].dtype, inputs[0], holds.value, origin=origin),)
        elif bodies := bodies_of(operation):
            operation = dataclasses.replace(operation, **{name: verified(body) for name, body in bodies.items()})
        return apply(operation, *inputs)

    return function.rewritten(rule)


def _holds(a: Term, structure: str) -> Term:
    """For each element. Zeros have to be exact, and the rest may be off by the rounding of a product."""
    if structure in ("lower", "upper", "diagonal"):
        return a.band({"lower": "less_equal", "upper": "greater_equal", "diagonal": "equal"}[structure]) | a.equals(0)
    a = a if a.dtype.kind in "fc" else a.astype(np.dtype(float))
    relative = a.real.like(a.shape[-1]) * float(30 * np.finfo(a.dtype).eps)
    if structure == "orthogonal":
        return ~relative.map("less", (a.H @ a - a.identity()).map("absolute"))
    slack = relative * a.map("absolute").sum([-2, -1], "max(a, b)") if 0 not in a.shape else relative
    holds = ~slack.map("less", (a - a.flipped(True, structure != "symmetric")).map("absolute"))
    if structure in ("spd", "psd"):
        shifted = a + a.identity() * (slack + float(np.finfo(a.dtype).tiny)) if structure == "psd" else a
        status = Term(Potrf("potrf", check=False)(shifted.value)[1])
        holds &= status.equals(0).reshape((*status.shape, 1, 1))
    return holds
