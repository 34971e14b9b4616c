"""Verifies, as the program runs, what users assume of their matrices."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lingraph.core.structure import Assume, Diagonals
from lingraph.core.values import Function, Step, Value, apply
from lingraph.library_nodes import Potrf
from lingraph.library_nodes.elementwise import band, evaluate
from lingraph.library_nodes.terms.term import Term


def check_assumptions(function: Function) -> Function:
    """The function with a test before each of the user's assumptions, which raises ValueError if that is false."""

    def rule(step: Step, inputs: tuple[Value, ...]) -> Sequence[Value]:
        operation = step.operation
        if isinstance(operation, Assume) and operation.origin:
            origin = f"{operation.origin}, assumed to be {operation.structure}: it is not"
            holds = _holds(Term(inputs[0]), operation)
            inputs = (evaluate("promise", inputs[0].dtype, inputs[0], holds.value, origin=origin),)
        return apply(operation.map_bodies(check_assumptions), *inputs)

    return function.rewritten(rule)


def _holds(a: Term, assumption: Assume) -> Term:
    """Whether each element fits the structure. Zeros must be exact, and the rest may be off by a product's rounding."""
    if isinstance(assumption, Diagonals):
        ends = ("greater_equal", assumption.offsets[0]), ("less_equal", assumption.offsets[-1])
        above, below = (Term(band(comparison, a.shape[-2], a.shape[-1], k)) for comparison, k in ends)
        return above & below | a.equals(0)
    if (structure := assumption.structure) in ("lower", "upper", "diagonal"):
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
