"""Runs a function on a batch, for `vmap`: each step is replaced by one with a further leading axis.

A node has its rule in `batched`. The structural operations have theirs here.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from lingraph.core.batching import Batched
from lingraph.core.custom import Custom
from lingraph.core.layout import Layout
from lingraph.core.operation import Operation
from lingraph.core.structure import Assume, Blank, Cond, Let, Scan, Update, View, While, broadcast_to, move_axis, view
from lingraph.core.values import ArrayType, Function, Op, Step, Value, apply
from lingraph.library_nodes.elementwise import evaluate


class Batch(NamedTuple):
    """The batch that `vmap` adds."""

    size: int
    #: Whether a gradient will be taken. NaN in a branch that an entry doesn't take would then spoil its gradient.
    differentiated: bool


def batched(function: Function, arguments: Sequence[Value], batch: Batch) -> list[Value]:
    """The results, each with a leading batch axis. An argument has that axis if its rank is one higher."""
    return [x.stacked() for x in entries_of(function, arguments, batch)]


def entries_of(function: Function, arguments: Sequence[Value], batch: Batch) -> list[Batched]:
    """As `batched`, but what depends on no mapped argument is computed once, and gets no batch axis."""

    def rule(step: Step, inputs: tuple[Value, ...]) -> Sequence[Value]:
        operands = [Batched(new, old.type, batch.size) for new, old in zip(inputs, step.inputs, strict=True)]
        if not any(x.is_mapped for x in operands):
            return apply(step.operation, *inputs)
        return _at_once(step.operation, operands, batch) or _one_by_one(step.operation, operands, batch)

    results = zip(function(*arguments, rule=rule), function.results, strict=True)
    return [Batched(new, old.type, batch.size) for new, old in results]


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
        case Scan() | While():
            return _loop(operation, operands, batch)
        case Cond() | Let() if not any(x.is_mapped for x in operands[: operation.own_inputs]):
            return _once(operation, operands, batch)
        case Cond():
            return _cond(operation, operands, batch)
        case Custom():
            return _custom(operation, operands, batch)
    return None


def _stacked(layout: Layout, base: Batched) -> Layout:
    return Layout.of_axes([(base.size, base.entry.size), *layout.axes], layout.offset)


def _loop(loop: Scan | While, operands: Sequence[Batched], batch: Batch) -> Sequence[Value] | None:
    """Batches the carries that come to differ between the entries. A `while` must make the same trips for all."""
    a, values = loop.carry_count, [x.value for x in operands]
    sliced = range(a, a + loop.sliced) if isinstance(loop, Scan) else ()
    values = [move_axis(x, 0, 1) if i in sliced and operands[i].is_mapped else x for i, x in enumerate(values)]
    while True:
        types = [ArrayType(x.shape[1:], x.dtype) if i in sliced else x.type for i, x in enumerate(values)]
        results = entries_of(loop.body, parameters := tuple(map(Value, types)), batch)
        if not (more := [i for i in range(a) if results[i].value.type.ndim > types[i].ndim]):
            break
        values = [operands[i].stacked() if i in more else x for i, x in enumerate(values)]
    carries = (broadcast_to(x.value, type_.shape) for x, type_ in zip(results[:a], types, strict=False))
    bodies = [Function(parameters, (*carries, *(y.value for y in results[a:])))]
    if isinstance(loop, While):
        (again,) = entries_of(loop.condition, parameters := tuple(map(Value, types)), batch)
        if again.is_mapped:
            return None
        bodies.insert(0, Function(parameters, (again.value,)))
    outputs = apply(loop.with_bodies(bodies), *values)
    return [move_axis(y, 1, 0) if i >= a and results[i].is_mapped else y for i, y in enumerate(outputs)]


def _once(operation: Cond | Let, operands: Sequence[Batched], batch: Batch) -> Sequence[Value]:
    """Batches the bodies of a Cond or a Let whose choice or sizes are the same for all entries."""
    signatures = [tuple(Value(x.value.type) for x in operands[operation.own_inputs :]) for _ in operation.bodies]
    results = [entries_of(body, x, batch) for body, x in zip(operation.bodies.values(), signatures, strict=True)]
    are_mapped = [any(x.is_mapped for x in column) for column in zip(*results, strict=True)]
    bodies = (
        Function(
            parameters, tuple(x.stacked() if mapped else x.value for x, mapped in zip(row, are_mapped, strict=True))
        )
        for parameters, row in zip(signatures, results, strict=True)
    )
    return apply(operation.with_bodies(bodies), *(x.value for x in operands))


def _custom(custom: Custom, operands: Sequence[Batched], batch: Batch) -> Sequence[Value]:
    """Batches a user's rule. The results and arguments all get the batch axis, since their derivatives have it."""
    count = custom.result_count + custom.argument_count
    values = [x.stacked() if i < count else x.value for i, x in enumerate(operands)]
    seeds = values[: custom.result_count] if custom.is_reverse else custom.arguments(values)
    parameters = tuple(Value(x.type) for x in (*seeds, *custom.residuals(values)))
    rule = Function(parameters, tuple(batched(custom.rule, parameters, batch)))
    return apply(dataclasses.replace(custom, rule=rule), *values)


def _cond(cond: Cond, operands: Sequence[Batched], batch: Batch) -> Sequence[Value] | None:
    """Batches a branch whose entries choose differently: both arms run and `where` selects, unless that may harm."""
    choice, values = operands[0], [x.value for x in operands[1:]]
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
