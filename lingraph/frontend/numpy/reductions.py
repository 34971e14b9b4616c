"""Sums, extremes and statistics along axes."""

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from lingraph.core.sizes import is_fixed
from lingraph.core.values import BOOL
from lingraph.frontend import sizes
from lingraph.frontend.dispatch import HANDLERS, traces
from lingraph.frontend.fitting import require_filled
from lingraph.frontend.numpy import shapes
from lingraph.frontend.tracer import Tracer, as_tracer, call, counted, value_of
from lingraph.library_nodes.cumsum import Cumsum
from lingraph.library_nodes.elementwise import evaluate, iota
from lingraph.library_nodes.reduce import Reduce

BODIES = {"sum": "a + b", "prod": "a * b", "max": "max(a, b)", "min": "min(a, b)", "any": "a or b", "all": "a and b"}
COMBINERS: dict[str, Any] = dict(
    zip(BODIES, (np.add, np.multiply, np.maximum, np.minimum, np.logical_or, np.logical_and), strict=True)
)


def axes_of(a: Tracer, axis: Any) -> list[int]:
    """A reduction's `axis` argument as a sorted list, counted from 0."""
    return sorted(range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim))


def as_rows(a: Any, axis: Any) -> tuple[Any, list[int]]:
    """The array with the axes that are reduced as one last axis, and those axes."""
    axes = axes_of(a, axis)
    moved = shapes.moveaxis(a, axes, range(-len(axes), 0))
    return moved.reshape(*moved.shape[: a.ndim - len(axes)], math.prod(a.sizes[i] for i in axes)), axes


def _reduce(name: str, a: Tracer, axis: Any, dtype: np.dtype, keepdims: bool) -> Any:
    axes = axes_of(a, axis)
    for extent in (a.sizes[i] for i in axes if name in ("max", "min")):
        require_filled(extent, f"zero-size array to reduction operation {name}imum which has no identity")
    if not axes:
        return Tracer.of(value_of(a, dtype))
    node = Reduce(name, f"lambda a, b: {BODIES[name]}", axes)
    node.filled = name in ("max", "min") and not is_fixed(*a.sizes)
    (result,) = call(node, value_of(a, dtype))
    return shapes.expand_dims(result, axes) if keepdims else result


def _widened(dtype: np.dtype, wanted: Any) -> np.dtype:
    widened: np.dtype = np.empty(0, dtype).sum(dtype=wanted).dtype
    return widened


def _masked(name: str, a: Any, axis: Any, dtype: np.dtype, keepdims: bool, initial: Any, where: Any) -> Any:
    """A reduction that starts from `initial`, and leaves out the elements `where` is false."""
    combine = COMBINERS[name]
    if initial is None and where is not True and combine.identity is None:
        raise ValueError(f"reduction operation '{name}imum' has no identity, so `where` needs `initial`")
    start: Any = None if initial is None else Tracer.of(value_of(initial, dtype))
    if where is not True:
        a = np.where(where, a, start if combine.identity is None else a.dtype.type(combine.identity))
    if start is not None and a.layout.size == 0:
        return np.full_like(np.sum(a, axis, keepdims=keepdims), start, dtype)
    if start is not None and name == "prod" and dtype.kind in "fc":
        return _product_from(start, a, axis, keepdims)
    for i in axes_of(a, axis) if start is not None and combine.identity is None else ():
        if not sizes.is_sure(a.sizes[i] - 1):  # the axis may be empty
            a = np.concatenate([a, np.full_like(a, start, shape=(*a.sizes[:i], 1, *a.sizes[i + 1 :]))], i)
    total = _reduce(name, a, axis, dtype, keepdims)
    return total if start is None else combine(total, start)


def _product_from(start: Any, a: Any, axis: Any, keepdims: bool) -> Any:
    """`start` is the first factor, since the order decides whether a product overflows."""
    factors, axes = as_rows(np.astype(a, start.dtype), axis)
    first = np.full_like(factors, start, shape=(*factors.sizes[:-1], 1))
    total = np.prod(np.concatenate([first, factors], -1), -1)
    return shapes.expand_dims(total, axes) if keepdims else total


def _arithmetic(
    name: str,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    a = as_tracer(a)
    return _masked(name, a, axis, _widened(a.dtype, dtype), keepdims, initial, where)


def _selecting(
    name: str, a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Any:
    a = as_tracer(a)
    return _masked(name, a, axis, BOOL if name in ("any", "all") else a.dtype, keepdims, initial, where)


HANDLERS.update({getattr(np, name): functools.partial(_arithmetic, name) for name in ("sum", "prod")})
HANDLERS.update({getattr(np, name): functools.partial(_selecting, name) for name in ("max", "min", "any", "all")})
HANDLERS.update({np.amax: HANDLERS[np.max], np.amin: HANDLERS[np.min]})


def _count(a: Tracer, axis: Any) -> Any:
    return counted(math.prod(a.sizes[i] for i in axes_of(a, axis)))


@traces(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    dtype = np.dtype(dtype or (a.dtype if a.dtype.kind in "fc" else float))
    count = _count(a, axis) if where is True else np.sum(shapes.broadcast_to(where, a.shape), axis, keepdims=keepdims)
    return np.astype(np.sum(a, axis, dtype, keepdims=keepdims, where=where) / count, dtype)


def squared_modulus(a: Any) -> Any:
    """|a|², without a square root."""
    return np.square(a.real) + np.square(a.imag) if a.dtype.kind == "c" else np.square(a)


def length(squared: Tracer) -> Tracer:
    """The square root of a sum of squares, with the gradient 0 at 0."""
    return Tracer.of(evaluate("length", squared.dtype, squared.value))


@traces(np.var)
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
    correction: float = 0,
) -> Any:
    centre = np.mean(a, axis, dtype, keepdims=True, where=where) if mean is None else mean
    total = np.sum(squared_modulus(a - centre), axis, dtype, keepdims=keepdims, where=where)
    if where is True:
        count = _count(a, axis) - ddof - correction
        return total / (np.maximum(count, 0).astype(total.dtype) if isinstance(count, Tracer) else max(count, 0))
    count = np.sum(shapes.broadcast_to(where, a.shape), axis, total.dtype, keepdims=keepdims)
    return total / np.maximum(count - ddof - correction, 0)


HANDLERS[np.std] = functools.wraps(var)(lambda *args, **kwargs: length(var(*args, **kwargs)))


def _position(extreme: Any, a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    """The index of the first element that equals the extreme, or of the first NaN."""
    line = shapes.ravel(a) if axis is None else a
    line = line.astype(np.uint8) if line.dtype == BOOL else line  # comparisons of bools don't run in vectors
    along = normalize_axis_index(axis or 0, line.ndim)
    hits = (line == extreme(line, along, keepdims=True)) | (line != line)
    index = Tracer.of(iota(line.sizes[along], line.ndim - 1 - along))
    if line.dtype.itemsize < 4 and is_fixed(count := line.sizes[along]) and count < 2**31:
        index = index.astype(np.int32)  # beside narrow elements, wide indices would take most of the time
    first = np.min(np.where(hits, index, line.shape[along]), along).astype(np.intp)
    return shapes.expand_dims(first, axes_of(a, axis)) if keepdims else first


HANDLERS.update({np.argmax: functools.partial(_position, np.max), np.argmin: functools.partial(_position, np.min)})


@traces(np.cumsum)
def cumsum(a: Tracer, axis: int | None = None, dtype: Any = None) -> Tracer:
    a = shapes.ravel(a) if axis is None else a
    axis = normalize_axis_index(axis or 0, a.ndim)
    slabs = shapes.reshape(a, (math.prod(a.sizes[:axis]), a.sizes[axis], math.prod(a.sizes[axis + 1 :])))
    return shapes.reshape(call(Cumsum("cumsum"), value_of(slabs, _widened(a.dtype, dtype)))[0], a.shape)


@traces(np.trace)
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return _arithmetic("sum", shapes.diagonal(a, offset, axis1, axis2), -1, dtype)


HANDLERS[np.linalg.trace] = lambda x, offset=0, dtype=None: trace(x, offset, -2, -1, dtype)
