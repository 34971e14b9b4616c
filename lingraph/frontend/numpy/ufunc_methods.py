"""A ufunc's `outer`, `reduce`, `accumulate` and `at`, and the cumulative functions."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lingraph.core.structure import Scan
from lingraph.core.values import ArrayType, Function, Value, apply
from lingraph.frontend import sizes
from lingraph.frontend.dispatch import HANDLERS, traces
from lingraph.frontend.numpy import shapes
from lingraph.frontend.numpy.editing import lined_up
from lingraph.frontend.numpy.indexing import positions_of
from lingraph.frontend.numpy.reductions import axes_of
from lingraph.frontend.tracer import Tracer, as_tracer, call, counted, in_place, value_of
from lingraph.library_nodes.scatter import Scatter

REDUCTIONS = {np.add: np.sum, np.multiply: np.prod, np.maximum: np.max, np.minimum: np.min}
REDUCTIONS |= {np.logical_and: np.all, np.logical_or: np.any, np.fmax: np.nanmax, np.fmin: np.nanmin}


def _folded(step: Callable[..., Any], first: Any, *arrays: Any) -> tuple[Any, Any]:
    """A loop over the arrays' rows in which `state = step(state, *rows)`. Gives the last state, and all of them."""
    parameters = Value(first.type), *(Value(ArrayType(x.sizes[1:], x.dtype)) for x in arrays)
    state = value_of(step(*map(Tracer.of, parameters)), first.dtype)
    loop = Scan(Function(parameters, (state, state)), arrays[0].sizes[0], 1, len(arrays))
    last, states = map(Tracer.of, apply(loop, *map(value_of, (first, *arrays))))
    return last, states


def _outer(ufunc: np.ufunc, A: Any, B: Any, /, **kwargs: Any) -> Any:
    return ufunc(shapes.reshape(A, np.shape(A) + (1,) * np.ndim(B)), Tracer.of(value_of(B)), **kwargs)


def _reduce(
    ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, *, keepdims: bool = False, **more: Any
) -> Any:
    dtype = ufunc.reduce(np.ones(1, array.dtype), dtype=dtype).dtype
    if ufunc in REDUCTIONS:
        return REDUCTIONS[ufunc](array.astype(dtype), axis, keepdims=keepdims, **more).astype(dtype)  # type: ignore[operator]
    axes = axes_of(array, axis)
    rows = np.moveaxis(array.astype(dtype), axes, range(len(axes)))
    if not (count := counted(math.prod(rows.sizes[: len(axes)]))):
        return as_tracer(ufunc.reduce(np.zeros(array.shape, dtype), axis, keepdims=keepdims, **more))
    rows = rows.reshape(count, *rows.shape[len(axes) :])
    first = ufunc(more.pop("initial"), rows[0]).astype(dtype) if "initial" in more else rows[0]
    result = _folded(functools.partial(ufunc, **more), first, rows[1:])[0]
    return np.expand_dims(result, axes) if keepdims else result


def _accumulate(ufunc: np.ufunc, array: Any, axis: int = 0, dtype: Any = None) -> Any:
    dtype = ufunc.accumulate(np.ones(1, array.dtype), dtype=dtype).dtype
    if ufunc is np.add:
        return np.cumsum(array, axis, dtype)
    rows = np.moveaxis(array.astype(dtype), axis, 0)
    if ufunc is np.multiply and dtype.kind != "c":
        return np.moveaxis(_folded(ufunc, np.ones_like(rows, shape=rows.sizes[1:]), rows)[1], 0, axis)
    if sizes.equal(rows.sizes[0], 0):
        return array.astype(dtype)
    return np.moveaxis(np.concatenate([rows[:1], _folded(ufunc, rows[0], rows[1:])[1]]).reshape(rows.sizes), 0, axis)


def _at(ufunc: np.ufunc, a: Any, indices: Any, *operands: Any) -> None:
    target = in_place(a)
    positions = positions_of(target, indices)
    whole = Tracer.of(target.cell.value).reshape(-1)
    where, *values = (shapes.ravel(shapes.broadcast_to(x, positions.shape)) for x in (positions, *operands))
    if ufunc in (np.add, np.subtract) and np.can_cast(values[0].dtype, whole.dtype) and whole.dtype != bool:
        added = values[0].astype(whole.dtype) if ufunc is np.add else -values[0].astype(whole.dtype)
        (whole,) = call(Scatter("add_at", add=True), *map(value_of, (whole, where, added)))
    else:

        def step(state: Any, position: Any, *value: Any) -> Any:
            state[position] = ufunc(state[position], *value)
            return state

        whole = _folded(step, whole, where, *values)[0]
    target.overwrite_cell(whole.reshape(target.cell.type.shape).value)


def install() -> None:
    """Registers the methods of each ufunc that has a handler by now."""
    for ufunc in [x for x in HANDLERS if isinstance(x, np.ufunc) and x.nout == 1 and not x.signature]:
        methods: dict[Any, Any] = {ufunc.at: _at}
        methods |= {ufunc.outer: _outer, ufunc.reduce: _reduce, ufunc.accumulate: _accumulate} if ufunc.nin == 2 else {}
        HANDLERS.update({method: functools.partial(handler, ufunc) for method, handler in methods.items()})


@traces(np.cumprod)
def cumprod(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    return _accumulate(np.multiply, *lined_up(a, axis), dtype)


def _cumulative(
    ufunc: np.ufunc, x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Any:
    if axis is None and x.ndim > 1:
        raise ValueError("For arrays which have more than one dimension ``axis`` argument is required.")
    x, axis = lined_up(x, axis)
    result = _accumulate(ufunc, x, axis, dtype)
    widths = [(int(include_initial and i == axis), 0) for i in range(x.ndim)]
    return np.pad(result, widths, constant_values=ufunc.identity)


HANDLERS[np.cumulative_sum] = functools.partial(_cumulative, np.add)
HANDLERS[np.cumulative_prod] = functools.partial(_cumulative, np.multiply)
