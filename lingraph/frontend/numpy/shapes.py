"""Functions that give a view of an array."""

import itertools
import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
import sympy
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from lingraph.core.layout import Layout
from lingraph.core.sizes import Shape, Size, is_fixed, quotient, tidy
from lingraph.core.values import ArrayType
from lingraph.frontend import sizes
from lingraph.frontend.counters import as_extent
from lingraph.frontend.dispatch import HANDLERS, traces
from lingraph.frontend.fitting import fitted, fitted_to_broadcast, stretches_to
from lingraph.frontend.scope import refusal
from lingraph.frontend.tracer import Tracer, as_tracer

HANDLERS.update({np.shape: lambda a: a.shape, np.ndim: lambda a: a.ndim})
HANDLERS[np.size] = lambda a, axis=None: a.size if axis is None else a.shape[axis]


def as_shape(shape: Any) -> Shape:
    """A user's shape, which may be one integer, as the value graph has it."""
    items = shape if isinstance(shape, tuple | list | np.ndarray) or np.ndim(shape) else [shape]
    return tuple(x if isinstance(x, sympy.Expr) else as_extent(x) for x in items)


def is_negative(shape: Shape) -> bool:
    return any(is_fixed(extent) and extent < 0 for extent in shape)


@traces(np.reshape)
def reshape(a: Any, shape: Any, order: str = "C", *, copy: bool | None = None) -> Tracer:
    a, shape = Tracer.of(as_tracer(a).value) if copy else as_tracer(a), as_shape(shape)
    if order == "F":
        return transpose(reshape(transpose(a), shape[::-1]))
    if order != "C":
        raise refusal(f"order={order!r} depends on memory layout, which a traced array doesn't have; use 'C' or 'F'")
    size, known = tidy(a.layout.size), tidy(-math.prod(shape))
    if shape.count(-1) == 1 and sizes.decide(known - 1) is not False:
        rest = quotient(size, known)
        rest = sizes.floor_divide(size, sizes.greatest(known, 1)) if rest is None else rest
        shape = tuple(rest if extent == -1 else extent for extent in shape)
    if None in shape or is_negative(shape) or (fits := sizes.equal(math.prod(shape), size)) is False:
        raise ValueError(f"cannot reshape array of size {size} into shape {shape}")
    if not fits:
        a = Tracer.of(fitted(ravel(a).value, (tidy(math.prod(shape)),)), "an array whose new shape depends on data")
    layout = a.layout.reshaped(shape)
    return a.viewed(layout) if layout else reshape(laid_out(a), shape)


def laid_out(a: Tracer) -> Tracer:
    """A copy in C order. NumPy would give a view instead if a symbolic size were 1, so neither may see a write."""
    copy = Tracer.of(a.value)
    if not is_fixed(*a.sizes, *a.layout.strides):
        copy.cell.link(a.cell)
    return copy


@traces(np.ravel)
def ravel(a: Any, order: str = "C") -> Tracer:
    a = as_tracer(a)
    walked, order = (transpose(a), "C") if order == "F" else (a, order)
    return reshape(walked if walked.layout.is_dense else laid_out(walked), -1, order)


@traces(np.transpose)
def transpose(a: Any, axes: Any = None) -> Tracer:
    array = as_tracer(a)
    order = range(array.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, array.ndim)
    if len(order) != array.ndim:
        raise ValueError("axes don't match array")
    return array.viewed(array.layout.permuted(order))


@traces(np.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Tracer:
    order = list(range(np.ndim(a)))
    i, j = (normalize_axis_index(axis, len(order)) for axis in (axis1, axis2))
    order[i], order[j] = j, i
    return transpose(a, order)


@traces(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Any) -> Tracer:
    return swapaxes(x, -1, -2)


@traces(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Tracer:
    source, destination = (normalize_axis_tuple(axes, np.ndim(a)) for axes in (source, destination))
    rest = (axis for axis in range(np.ndim(a)) if axis not in source)
    moved = dict(zip(destination, source, strict=True))
    return transpose(a, [moved[axis] if axis in moved else next(rest) for axis in range(np.ndim(a))])


@traces(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Tracer:
    rank = np.ndim(a) + len(as_shape(axis))
    new, old = normalize_axis_tuple(axis, rank), iter((a := as_tracer(a)).layout.axes)
    return _with_axes(a, [(1, 0) if i in new else next(old) for i in range(rank)])


def _with_axes(a: Tracer, axes: Iterable[tuple[Size, Size]]) -> Tracer:
    return a.viewed(Layout.of_axes(axes, a.layout.offset))


@traces(np.squeeze)
def squeeze(a: Tracer, axis: Any = None) -> Tracer:
    axes = range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim)
    if None in (are_single := [sizes.equal(a.sizes[i], 1) for i in axes]):
        raise refusal("data would decide how many dimensions np.squeeze leaves; index the array instead")
    axes = tuple(itertools.compress(axes, are_single))
    if axis is not None and not all(are_single):
        raise ValueError("cannot select an axis to squeeze out which has size not equal to one")
    return _with_axes(a, [axis for i, axis in enumerate(a.layout.axes) if i not in axes])


@traces(np.atleast_1d)
def atleast_1d(a: Any) -> Tracer:
    return reshape(a, np.shape(a) or 1)


@traces(np.atleast_2d)
def atleast_2d(a: Any) -> Tracer:
    return reshape(a, (1,) * (2 - np.ndim(a)) + np.shape(a))


@traces(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Tracer:
    a, shape = as_tracer(array), as_shape(shape)
    if is_negative(shape) or not stretches_to(a.sizes, shape):
        raise ValueError(f"can't broadcast shape {a.sizes} to {shape}")
    ArrayType(shape, a.dtype)  # refuses a shape that is too big
    if any(own not in (1, wanted) for own, wanted in zip(a.sizes[::-1], shape[::-1], strict=False)):
        a = Tracer.of(fitted_to_broadcast(a.value, shape), "a broadcast array")
    return a.viewed(a.layout.broadcast(shape))


@traces(np.flip)
def flip(m: Tracer, axis: Any = None) -> Tracer:
    layout = m.layout
    for i in range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim):
        layout = layout.sliced(i, m.sizes[i] - 1, m.sizes[i], -1)
    return m.viewed(layout)


@traces(np.diagonal)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tracer:
    moved = moveaxis(a, (axis1, axis2), (-2, -1))
    *rest, (rows, down), (cols, across) = moved.layout.axes
    top, left = max(-operator.index(offset), 0), max(operator.index(offset), 0)
    length = sizes.greatest(sizes.least(rows - top, cols - left), 0)
    start = moved.layout.offset + top * down + left * across
    return moved.viewed(Layout.of_axes([*rest, (length, down + across)], start))


HANDLERS[np.linalg.diagonal] = lambda x, offset=0: diagonal(x, offset, -2, -1)
