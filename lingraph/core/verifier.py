"""Checks that a value graph is well formed, which every pass must leave it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from lingraph.core.errors import GraphError
from lingraph.core.layout import Layout
from lingraph.core.printer import format_type
from lingraph.core.sizes import broadcast, is_fixed, same_shape
from lingraph.core.structure import Cond, Let, Scan, Update, View, While
from lingraph.core.values import BOOL, ArrayType, Function, Step, Value


def verify(function: Function, like: Function | None = None) -> None:
    """Raises GraphError for the first fault. With `like`, it must also take and give the types that that one does."""
    problems = _problems(function)
    if problem := next(problems, None) or (like and next(_signature(function, like.parameters, like.results), None)):
        raise GraphError(problem)


def _problems(function: Function) -> Iterator[str]:
    if any(value.step for value in function.parameters) or len({*function.parameters}) < len(function.parameters):
        yield "a parameter is computed, or stands twice"
    known = set(function.parameters)
    for step in function.steps:
        operation = step.operation
        if not known.issuperset(step.inputs):
            yield f"{operation.mnemonic} reads a value that is neither a parameter nor an earlier result"
        if operation.frozen() is not operation:
            yield f"{operation.mnemonic} could still be changed"
        inside = (problem for body in operation.bodies.values() for problem in _problems(body))
        yield from (f"in {operation.mnemonic}: {problem}" for problem in (*_of_step(step), *inside))
        known.update(step.outputs)
    if not known.issuperset(function.results):
        yield "a result is neither a parameter nor computed"


def _of_step(step: Step) -> Iterator[str]:
    """Checks a structural operation's operands. A node needs no such check, because it makes its own in `infer`."""
    inputs, outputs = step.inputs, step.outputs
    match step.operation:
        case View(layout):
            yield from _bounds(layout, inputs[0])
        case Update(layout):
            yield from _bounds(layout, inputs[0])
            shape = broadcast([layout.shape, inputs[1].shape])
            if inputs[1].dtype != inputs[0].dtype or shape is None or not same_shape(shape, layout.shape):
                yield f"{format_type(inputs[1].type)} doesn't fit the part of {format_type(inputs[0].type)}"
        case Scan(body, length, carries, sliced):
            stacks = (*inputs[carries : carries + sliced], *outputs[carries:])
            if not all(same_shape(stack.shape[:1], (length,)) for stack in stacks):
                yield f"it has {length} trips, but walks along an array of another length"
            slices = [Value(ArrayType(stack.shape[1:], stack.dtype)) for stack in stacks]
            taken = (*inputs[:carries], *slices[:sliced], *inputs[carries + sliced :])
            yield from _signature(body, taken, (*outputs[:carries], *slices[sliced:]))
        case While(condition, body):
            yield from _signature(condition, inputs, [Value(ArrayType((), BOOL))])
            yield from _signature(body, inputs, outputs)
        case Cond() | Let() as once:
            for body in once.bodies.values():
                yield from _signature(body, inputs[once.own_inputs :], outputs)


def _bounds(layout: Layout, base: Value) -> Iterator[str]:
    if is_fixed(*layout.shape, *layout.strides, layout.offset, *base.shape) and layout.size:
        low, high = (layout.offset + sum(end((n - 1) * step, 0) for n, step in layout.axes) for end in (min, max))
        if low < 0 or high >= base.type.size:
            yield f"it reaches elements {low} to {high} of {format_type(base.type)}"


def _signature(function: Function, parameters: Sequence[Value], results: Sequence[Value]) -> Iterator[str]:
    def listed(values: Iterable[Value]) -> str:
        return f"({', '.join(format_type(value.type) for value in values)})"

    for verb, own, wanted in (("takes", function.parameters, parameters), ("gives", function.results, results)):
        fits = (a.dtype == b.dtype and same_shape(a.shape, b.shape) for a, b in zip(own, wanted, strict=False))
        if len(own) != len(wanted) or not all(fits):
            yield f"the function {verb} {listed(own)} in the place of {listed(wanted)}"
