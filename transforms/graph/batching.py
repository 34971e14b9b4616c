"""Runs a function on a batch, for `vmap`: each step is replaced by one with a further leading axis.

A node has its rule in `batched`. The structural operations have theirs here.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lingraph.core.batching import Batched
from lingraph.core.layout import Layout
from lingraph.core.operation import Operation
from lingraph.core.structure import Assume, Blank, Cond, Scan, Update, View, broadcast_to, move_axis, view
from lingraph.core.values import ArrayType, Function, Op, Step, Value, apply
from lingraph.library_nodes.elementwise import evaluate


class Batch(NamedTuple):
    """The batch that `vmap` adds."""

    size: int
    #: Whether a gradient will be taken. NaN in a branch that an entry doesn't take would then spoil its gradient.
    differentiated: bool


def batched(function: Function, arguments: Sequence[Value], batch: Batch) -> list[Value]:
    """The results, each with a leading batch axis. An argument has that axis if its rank is one higher."""

    def rule(step: Step, inputs: tuple[Value, ...]) -> Sequence[Value]:
        operands = [Batched(new, old.type, batch.size) for new, old in zip(inputs, step.inputs, strict=True)]
        if not any(x.is_mapped for x in operands):
            return apply(step.operation, *inputs)
        return _at_once(step.operation, operands, batch) or _one_by_one(step.operation, operands, batch)

    results = zip(function(*arguments, rule=rule), function.results, strict=True)
    return [broadcast_to(new, (batch.size, *old.shape)) for new, old in results]


def _at_once(operation: Op, operands: Sequence[Batched], batch: Batch) -> Sequence[Value] | None:
    match operation:
        case Operation():
            return operation.batched(*operands)
        case Assume():
            return apply(operation, operands[0].value)
        case View(layout):
            return [view(operands[0].value, _stacked(layout, operands[0]))]
        case Update(layout):
            base, part = operands
            target = base.stacked()
            target = apply(Blank(target.type))[0] if isinstance(base.value.operation, Blank) else target
            return apply(Update(_stacked(layout, base)), target, part.padded(len(layout.shape) - part.entry.ndim))
        case Scan():
            return _scan(operation, operands, batch)
        case Cond():
            return _cond(operation, operands, batch)
    return None


def _stacked(layout: Layout, base: Batched) -> Layout:
    return Layout.of_axes([(base.size, base.entry.size), *layout.axes], layout.offset)


def _body(function: Function, like: Sequence[ArrayType], batch: Batch) -> Function:
    parameters = tuple(map(Value, like))
    return Function(parameters, tuple(batched(function, parameters, batch)))


def _scan(scan: Scan, operands: Sequence[Batched], batch: Batch) -> Sequence[Value]:
    a, b = scan.carries, scan.carries + scan.sliced
    carries, fixed = [x.stacked() for x in operands[:a]], [x.value for x in operands[b:]]
    xs = [move_axis(x.value, 0, 1) if x.is_mapped else x.value for x in operands[a:b]]
    types = [*(v.type for v in carries), *(ArrayType(x.shape[1:], x.dtype) for x in xs), *(v.type for v in fixed)]
    outputs = apply(scan.map_bodies(lambda body: _body(body, types, batch)), *carries, *xs, *fixed)
    return [*outputs[:a], *(move_axis(y, 1, 0) for y in outputs[a:])]


def _cond(cond: Cond, operands: Sequence[Batched], batch: Batch) -> Sequence[Value] | None:
    """Batches a branch. If the entries choose differently, both arms run and `where` selects, unless that may harm."""
    choice, values = operands[0], [x.value for x in operands[1:]]
    if not choice.is_mapped:
        branches = (_body(branch, [value.type for value in values], batch) for branch in cond.bodies.values())
        return apply(Cond(*branches), choice.value, *values)
    if batch.differentiated or cond.can_fail():
        return None
    both = zip(*(batched(branch, values, batch) for branch in cond.bodies.values()), strict=True)
    return [_selected(choice, yes, no) for yes, no in both]


def _selected(choice: Batched, yes: Value, no: Value) -> Value:
    """An arm leaves the other's part of a gradient's tape blank, and that must not be read."""
    for one, other in ((yes, no), (no, yes)):
        source = one.step.inputs[0] if one.step and isinstance(one.operation, View) else one
        if isinstance(source.operation, Blank):
            return other
    return evaluate("where", yes.dtype, choice.padded(yes.type.ndim - 1), yes, no)


def _one_by_one(operation: Op, operands: Sequence[Batched], batch: Batch) -> Sequence[Value]:
    """Batches any operation, as a loop over the entries."""
    order = sorted(range(len(operands)), key=lambda i: not operands[i].is_mapped)
    parameters = [Value(x.entry) for x in operands]
    body = Function(tuple(parameters[i] for i in order), apply(operation, *parameters))
    loop = Scan(body, batch.size, 0, sum(x.is_mapped for x in operands), is_traced=True)
    return apply(loop, *(operands[i].value for i in order))
