"""Brings a value graph into canonical form. `cse.py` and `licm.py` do their work in the same walk."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from lingraph.core.custom import has_reverse_rule
from lingraph.core.operation import Operation
from lingraph.core.structure import Assume, Blank, Scan, Update, View, While, broadcast_to, view
from lingraph.core.values import Function, Op, Step, Value, apply
from lingraph.library_nodes.elementwise import Elementwise, full, function_of, literal_of, operands_of
from lingraph.library_nodes.terms.term import Term


class Mode(NamedTuple):
    """What `canonicalize` does besides joining views."""

    #: Whether to merge equal steps and fold constants.
    cse: bool = False
    #: Gives a loop without its invariant steps, and the function from its old inputs to its new ones.
    licm: Callable[[Scan | While], tuple[Op, Function]] | None = None
    #: Whether Assume steps are removed.
    drops_assumptions: bool = False
    #: Selects the nodes that are replaced by their simpler steps.
    lowers: Callable[[Operation], bool] = lambda node: True


def lower_nodes(function: Function) -> Function:
    """Replaces each node that has simpler steps by those, down to the primitives."""
    return canonicalize(function, Mode())


def as_written(function: Function) -> Function:
    """Lowers only the nodes that no back end has code for."""
    return canonicalize(function, Mode(lowers=lambda node: not node.backends))


def canonicalize(function: Function, how: Mode) -> Function:
    """Rebuilds the function with its views simplified, and does on the way what `how` asks.

    view(view(x, a), b) = view(x, a ∘ b) where one layout can express both, and view(update(x, v, a), a) = v.
    """
    seen: dict[Hashable, Sequence[Value]] = {}

    def made(operation: Op, inputs: tuple[Value, ...]) -> Sequence[Value]:
        if isinstance(operation, View):
            base = inputs[0]
            if base.step and base.operation == Update(operation.layout):  # it reads what was just written
                return (broadcast_to(base.step.inputs[1], operation.layout.shape),)
            joined = view(base, operation.layout)
            if joined.step and isinstance(joined.operation, View):
                return seen.setdefault((joined.operation.key(), joined.step.inputs), (joined,))
            return (joined,)
        if how.drops_assumptions and isinstance(operation, Assume):
            return inputs
        if how.cse and isinstance(operation, Elementwise) and (folded := _folded(apply(operation, *inputs)[0])):
            return (folded,)
        if isinstance(operation, Operation) and how.lowers(operation):
            parameters = tuple(Value(value.type) for value in inputs)
            if parts := operation.lowered(*parameters):
                return Function(parameters, parts)(*inputs, rule=rule)
        operation = operation.map_bodies(lambda body: canonicalize(body, how))
        if how.licm and isinstance(operation, Scan | While):
            operation, invariants = how.licm(operation)
            inputs = invariants(*inputs, rule=rule)
        return apply(operation, *inputs)

    def rule(step: Step, inputs: tuple[Value, ...]) -> Sequence[Value]:
        key = step.operation.key(), tuple(map(_unassumed, inputs)) if how.licm else inputs
        if key not in seen or not how.cse or _is_unique(step.operation):
            seen[key] = made(step.operation, inputs)
        return seen[key]

    return function.rewritten(rule)


def _is_unique(operation: Op) -> bool:
    """Each Blank is filled in its own way, and each call of a reverse rule gets its own gradient, which it may clip."""
    return isinstance(operation, Blank) or has_reverse_rule(operation)


def _unassumed(value: Value) -> Value:
    return _unassumed(value.step.inputs[0]) if value.step and isinstance(value.operation, Assume) else value


def _folded(value: Value) -> Value | None:
    """A simpler value for an elementwise step, or None.

    c₁ op c₂ = c for real literals and + - * / or negation, and 1 * x = x for real x. Gradients start from 1, so they
    leave many such steps.

    length(s)² = s, where length is a square root, and |x|² = re(x)² + im(x)². This removes the kink at 0, where the
    second derivative would otherwise be lost.
    """
    for root in operands_of(value, "square"):
        for inner in operands_of(root, "length"):
            return inner
        for x in map(Term, operands_of(root, "absolute") if value.dtype.kind == "f" else ()):
            return (x.real * x.real + x.map("imag") * x.map("imag") if x.is_complex else x.map("square")).value
    operands = (
        operands_of(value, "add", "subtract", "multiply", "divide", "negative") if value.dtype.kind == "f" else ()
    )
    numbers = [literal_of(x) for x in operands]
    if operands and None not in numbers:
        with np.errstate(all="ignore"):
            result = getattr(np, function_of(value))(*map(value.dtype.type, numbers))
        return broadcast_to(full((), result, value.dtype), value.shape)
    if 1 in numbers and operands_of(value, "multiply"):
        return broadcast_to(operands[1 - numbers.index(1)], value.shape)
    return None
