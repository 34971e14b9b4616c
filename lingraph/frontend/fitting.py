"""Makes the shapes of operands agree. In the value graph, two sizes are equal only if they are spelled alike."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import numpy as np
import sympy

from lingraph.core.layout import Layout
from lingraph.core.matrix_operation import MatrixOperation, batch_of
from lingraph.core.sizes import Shape, Size, is_fixed, show, symbols_in
from lingraph.core.structure import Blank, Scan, Update, reshape, view
from lingraph.core.values import BOOL, INDEX, ArrayType, Value, apply
from lingraph.frontend import scope, sizes
from lingraph.library_nodes.base import Rectangular
from lingraph.library_nodes.elementwise import evaluate, full
from lingraph.library_nodes.terms.term import Term

UNEQUAL = "the arrays' shapes don't fit, with the sizes that the data gives them"


def agree(a: Shape, b: Shape) -> bool:
    """Whether two shapes may be equal. If data decides that, `fitted` has it checked as the code runs."""
    return len(a) == len(b) and all(sizes.equal(x, y) is not False for x, y in zip(a, b, strict=True))


def simplest(*extents: Size) -> Size:
    """Of equal sizes, the one that is known earliest."""
    return min(
        extents, key=lambda x: (not is_fixed(x), not sizes.is_of_arguments(x), sorted(symbols_in(x)), len(str(x)))
    )


def broadcast_shapes(*shapes: Shape) -> Shape:
    """As NumPy's function, for sizes that may be symbolic."""
    if is_fixed(*itertools.chain(*shapes)):
        return np.broadcast_shapes(*shapes)

    def common(a: Size, b: Size) -> Size:
        if a != 1 and b != 1 and (is_equal := sizes.equal(a, b)) is not False:
            longer = [x for x in (a, b) if is_equal or not sizes.is_sure(1 - x)]  # of which the other may stretch
            return simplest(*(longer or (a, b)))
        if b == 1 or (a != 1 and sizes.equal(b, 1)):
            return a
        if not sizes.equal(a, 1):
            raise ValueError(f"shapes {', '.join(map(show, shapes))} cannot be broadcast to a single shape")
        return b

    columns = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return tuple(functools.reduce(common, column) for column in columns)[::-1]


def stretches_to(shape: Shape, target: Shape) -> bool:
    """Whether an array of this shape may broadcast to `target`."""
    pairs = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(a == 1 or agree((a,), (b,)) or sizes.equal(a, 1) for a, b in pairs)


def fitted(value: Value, shape: Shape) -> Value:
    """The value with its sizes spelled as in `shape`, with which they must `agree`."""
    if value.shape == shape:
        return value
    if not (doubts := [(a, b) for a, b in zip(value.shape, shape, strict=True) if not sizes.equal(a, b)]):
        return reshape(value, shape)
    for a, b in doubts:
        require("equal", a, b, UNEQUAL)
    return resized(value, shape)  # a view could be read past its end before the check has stopped the call


def fitted_to_broadcast(value: Value, target: Shape) -> Value:
    """As `fitted`, for a value that `stretches_to` the target."""
    shape = _spelled_as(value.shape, target)
    doubts = [axis for axis, (a, b) in enumerate(zip(value.shape, shape, strict=True)) if not sizes.equal(a, b)]
    if not doubts:
        return fitted(value, shape)
    strides = [*Layout.dense(shape).strides]
    for axis in doubts:
        extent = Term(full((), value.shape[axis], INDEX))
        _check((extent.equals(1) | extent.equals(extent.like(shape[axis]))).value, UNEQUAL)
        strides[axis] *= sympy.Min(sympy.Max(value.shape[axis] - 1, 0), 1)  # 0 if one element stretches
    return view(resized(value, shape), Layout(shape, tuple(strides)))


def _spelled_as(shape: Shape, target: Shape) -> Shape:
    pairs = zip(shape, target[len(target) - len(shape) :], strict=True)
    return tuple(1 if a == 1 or sizes.equal(a, b) is False else b for a, b in pairs)


def broadcastable(*values: Value) -> list[Value]:
    """The values, spelled so that they broadcast. Raises ValueError if they can't."""
    shape = broadcast_shapes(*(value.shape for value in values))
    return [fitted_to_broadcast(value, shape) for value in values]


def resized(value: Value, shape: Shape, zeros: bool = False) -> Value:
    """An array of `shape` with as much of the value in its corner as fits. With `zeros`, the rest is 0."""
    corner = tuple(map(sizes.least, value.shape, shape))
    return cut(value, shape) if corner == shape else padded(cut(value, corner), shape, zeros)


def padded(value: Value, shape: Shape, zeros: bool = False) -> Value:
    """As `resized`, for a value that surely fits."""
    if value.shape == shape:
        return value
    room = full(shape, 0, value.dtype) if zeros else blank(shape, value.dtype)
    return apply(Update(Layout(value.shape, Layout.dense(shape).strides)), room, value)[0]


def blank(shape: Shape, dtype: np.dtype) -> Value:
    """An array whose elements don't matter, except that an index or a count must never be garbage."""
    return apply(Blank(ArrayType(shape, dtype)))[0] if dtype.kind in "fc" else full(shape, 0, dtype)


def cut(value: Value, corner: Shape) -> Value:
    """The view of the first elements along each axis."""
    return view(value, Layout(corner, Layout.dense(value.shape).strides))


def require(comparison: str, a: Size, b: Size, problem: str) -> None:
    """Makes the call raise ValueError unless the comparison holds."""
    _check(evaluate(comparison, BOOL, full((), a, INDEX), full((), b, INDEX)), problem)


def _check(holds: Value, problem: str) -> None:
    scope.current().checks.append(evaluate("promise", BOOL, holds, holds, origin=f"{scope.user_line()}: {problem}"))


def require_filled(extent: Size, problem: str) -> None:
    """Raises ValueError if an axis is empty, now or as the code runs."""
    if (is_filled := sizes.decide(extent - 1)) is False:
        raise ValueError(problem)
    if is_filled is None:
        require("greater", extent, 0, problem)


def with_trips_known(loop: Scan) -> Scan:
    """The loop, marked if it surely has a trip. If its body can fail, the trace may serve only calls where it has."""
    is_filled = sizes.is_sure(loop.length - 1) if loop.can_fail() else sizes.lowest(loop.length) > 0
    return dataclasses.replace(loop, is_filled=is_filled and not is_fixed(loop.length))


def operands_for(node: MatrixOperation, operands: Sequence[Value]) -> list[Value]:
    """The operands, with one spelling for each of the node's letters and batch axes."""
    cores = [core.replace("1", "") for core in node.cores(*(x.type for x in operands))][: len(operands)]
    batches = [batch_of(x.shape, core) for x, core in zip(operands, cores, strict=True)]
    letters: dict[str, Size] = {}
    for value, core in zip(operands, cores, strict=True):
        for letter, size in zip(core[::-1], value.shape[::-1], strict=False):
            if not agree((known := letters.setdefault(letter, size),), (size,)):
                raise ValueError(f"{node.name}: shapes {', '.join(show(x.shape) for x in operands)} don't fit")
            letters[letter] = simplest(known, size)
    if isinstance(node, Rectangular) and not is_fixed(m := letters["m"], n := letters["n"]):
        # Its rules must see which side is the longer.
        letters |= (
            {"m": sympy.Max(m, n)} if sizes.is_sure(m - n) else {"n": sympy.Max(m, n)} if sizes.is_sure(n - m) else {}
        )
    whole = broadcast_shapes(*batches)
    shapes = ((*_spelled_as(batch, whole), *map(letters.get, core)) for batch, core in zip(batches, cores, strict=True))
    return [*map(fitted, operands, shapes)]
