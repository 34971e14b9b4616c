"""Runs a function on a batch: each step is replaced by one with a further leading axis."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lingraph.core.layout import Layout
from lingraph.core.matrix_operation import MatrixOperation, batch_of
from lingraph.core.structure import (
    Assume,
    Blank,
    Cond,
    Let,
    Scan,
    Update,
    View,
    While,
    broadcast_to,
    move_axis,
    reshape,
    view,
)
from lingraph.core.values import INDEX, ArrayType, Function, Step, Value, apply
from lingraph.library_nodes.cumsum import Cumsum
from lingraph.library_nodes.elementwise import Elementwise, evaluate, full, iota
from lingraph.library_nodes.reduce import Reduce
from lingraph.library_nodes.scatter import Scatter
from lingraph.transforms.simplify import can_fail


class Batch(NamedTuple):
    size: int
    #: Whether a gradient will be taken, which the NaN of a branch that an entry doesn't take would spoil.
    differentiated: bool


def batched(function: Function, arguments: Sequence[Value], batch: Batch) -> list[Value]:
    """The results, each with a leading batch axis. An argument has that axis if its rank is one higher."""

    def rule(step: Step, inputs: tuple[Value, ...]) -> Sequence[Value]:
        if not any(map(_is_batched, inputs, step.inputs)):
            return apply(step.operation, *inputs)
        kind = next(kind for kind in RULES if isinstance(step.operation, kind))
        return RULES[kind](step, inputs, batch)

    return [
        _with_axis(new, old, batch.size)
        for new, old in zip(function(*arguments, rule=rule), function.results, strict=True)
    ]


def _is_batched(new: Value, old: Value) -> bool:
    return new.type.ndim > old.type.ndim


def _with_axis(new: Value, old: Value, size: int) -> Value:
    return broadcast_to(new, (size, *old.shape))


def _padded(new: Value, old: Value, count: int) -> Value:
    """Puts `count` axes of extent 1 after the batch axis, so that broadcasting lines it up."""
    return reshape(new, (new.shape[0], *[1] * count, *old.shape)) if _is_batched(new, old) else new


def _stacked(layout: Layout, base: Value, size: int) -> Layout:
    return Layout.of_axes([(size, base.type.size), *layout.axes], layout.offset)


def _entry_offsets(positions: Value, old: Value, size: int, stride: int) -> Value:
    """Positions in one entry of a batch, as positions in the whole of it."""
    starts = evaluate("multiply", INDEX, iota(size, old.type.ndim), full((), stride, INDEX))
    return evaluate("add", INDEX, positions, starts)


def _elementwise(step: Step, inputs: tuple[Value, ...], batch: Batch) -> Sequence[Value]:
    if step.operation.tables and _is_batched(inputs[0], step.inputs[0]):
        positions = _entry_offsets(inputs[1], step.inputs[1], batch.size, step.inputs[0].type.size)
        return apply(step.operation, reshape(inputs[0], (inputs[0].type.size,)), positions)
    rank = step.outputs[0].type.ndim
    return apply(step.operation, *(_padded(n, o, rank - o.type.ndim) for n, o in zip(inputs, step.inputs, strict=True)))


def _matrices(step: Step, inputs: tuple[Value, ...], batch: Batch) -> Sequence[Value]:
    """Tracing turns vectors into matrices, so a further axis can't change how an operand is read."""
    cores = step.operation.cores(*(value.type for value in step.inputs))
    ranks = [len(batch_of(value.shape, core)) for value, core in zip(step.inputs, cores, strict=False)]
    return apply(
        step.operation, *(_padded(n, o, max(ranks) - r) for n, o, r in zip(inputs, step.inputs, ranks, strict=True))
    )


def _reduce(step: Step, inputs: tuple[Value, ...], batch: Batch) -> Sequence[Value]:
    axes = [axis + 1 for axis in step.operation.folded_axes(step.inputs[0].type)]
    return apply(step.operation.but(axes=axes), *inputs)


def _cumsum(step: Step, inputs: tuple[Value, ...], batch: Batch) -> Sequence[Value]:
    outer, *rest = step.inputs[0].shape
    return [reshape(apply(step.operation, reshape(inputs[0], (batch.size * outer, *rest)))[0], inputs[0].shape)]


def _scatter(step: Step, inputs: tuple[Value, ...], batch: Batch) -> Sequence[Value]:
    base, positions, values = (_with_axis(new, old, batch.size) for new, old in zip(inputs, step.inputs, strict=True))
    positions = _entry_offsets(positions, step.inputs[1], batch.size, base.shape[1])
    return [
        reshape(apply(step.operation, *(reshape(v, (v.type.size,)) for v in (base, positions, values)))[0], base.shape)
    ]


def _view(step: Step, inputs: tuple[Value, ...], batch: Batch) -> Sequence[Value]:
    return [view(inputs[0], _stacked(step.operation.layout, step.inputs[0], batch.size))]


def _update(step: Step, inputs: tuple[Value, ...], batch: Batch) -> Sequence[Value]:
    layout, (base, value) = step.operation.layout, step.inputs
    blank = isinstance(inputs[0].operation, Blank)
    target = (
        apply(Blank(ArrayType((batch.size, *base.shape), base.dtype)))[0]
        if blank
        else _with_axis(inputs[0], base, batch.size)
    )
    return apply(
        Update(_stacked(layout, base, batch.size)),
        target,
        _padded(inputs[1], value, len(layout.shape) - value.type.ndim),
    )


def _body(function: Function, like: Sequence[ArrayType], batch: Batch) -> Function:
    parameters = tuple(map(Value, like))
    return Function(parameters, tuple(batched(function, parameters, batch)))


def _scan(step: Step, inputs: tuple[Value, ...], batch: Batch) -> Sequence[Value]:
    scan = step.operation
    a, b = scan.carries, scan.carries + scan.sliced
    carries = [_with_axis(new, old, batch.size) for new, old in zip(inputs[:a], step.inputs[:a], strict=True)]
    xs = [move_axis(n, 0, 1) if _is_batched(n, o) else n for n, o in zip(inputs[a:b], step.inputs[a:b], strict=True)]
    types = [*(v.type for v in carries), *(ArrayType(x.shape[1:], x.dtype) for x in xs), *(v.type for v in inputs[b:])]
    outputs = apply(dataclasses.replace(scan, body=_body(scan.body, types, batch)), *carries, *xs, *inputs[b:])
    return [*outputs[:a], *(move_axis(y, 1, 0) for y in outputs[a:])]


def _cond(step: Step, inputs: tuple[Value, ...], batch: Batch) -> Sequence[Value]:
    branches, (choice, *operands) = (step.operation.if_true, step.operation.if_false), inputs
    if not choice.shape:
        return apply(Cond(*(_body(branch, [v.type for v in operands], batch) for branch in branches)), *inputs)
    if batch.differentiated or any(map(can_fail, branches)):
        return _one_by_one(step, inputs, batch)
    return [
        evaluate("where", yes.dtype, _padded(choice, step.inputs[0], yes.type.ndim - 1), yes, no)
        for yes, no in zip(*(batched(branch, operands, batch) for branch in branches), strict=True)
    ]


def _one_by_one(step: Step, inputs: tuple[Value, ...], batch: Batch) -> Sequence[Value]:
    """Where entries take different paths, and one must not run what only another should."""
    order = sorted(range(len(inputs)), key=lambda i: not _is_batched(inputs[i], step.inputs[i]))
    parameters = [Value(value.type) for value in step.inputs]
    body = Function(tuple(parameters[i] for i in order), apply(step.operation, *parameters))
    return apply(Scan(body, batch.size, 0, sum(map(_is_batched, inputs, step.inputs))), *(inputs[i] for i in order))


RULES: dict[Any, Callable[[Step, tuple[Value, ...], Batch], Sequence[Value]]] = {
    Elementwise: _elementwise,
    MatrixOperation: _matrices,
    Reduce: _reduce,
    Cumsum: _cumsum,
    Scatter: _scatter,
    Assume: lambda step, inputs, batch: apply(step.operation, *inputs),
    View: _view,
    Update: _update,
    Scan: _scan,
    Cond: _cond,
    While: _one_by_one,
    Let: _one_by_one,
}
