"""NumPy's constructors, on traced values. NumPy never hands these over, so only converted code reaches them."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from lingraph.core.values import BOOL, INDEX, NUMBERS
from lingraph.frontend import counters, sizes
from lingraph.frontend.numpy import assembly, fft, shapes
from lingraph.frontend.numpy.ufuncs import result_type, where
from lingraph.frontend.scope import refusal
from lingraph.frontend.tracer import Tracer, as_tracer, holds_a_tracer, in_place, value_of, with_plain_sizes
from lingraph.library_nodes.elementwise import band, iota

#: The functions that take a list as several arrays, and not as one.
JOINS = {np.concatenate, np.stack, np.vstack, np.hstack, np.dstack, np.column_stack, np.block, np.linalg.multi_dot}
JOINS |= {np.select}


def array(
    item: Any, dtype: Any = None, *, copy: bool | None = True, order: Any = "K", subok: bool = False, ndmin: int = 0
) -> Tracer:
    """A traced array has no order in memory and no subclass, so `order` and `subok` change nothing."""
    source = as_tracer(item)
    copy = None if getattr(copy, "name", "") == "IF_NEEDED" else copy  # NumPy's own enumeration, which libraries pass
    is_same = (dtype is None or source.dtype == dtype) and bool(source.ndim or source.boxed) and not source.lists
    if copy is False and not (is_same and source is item):
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    if copy or not is_same:
        source = Tracer.of(value_of(Tracer.of(source.value), None if dtype is None else np.dtype(dtype)))
        source.boxed = True
    return shapes.reshape(source, (1,) * (ndmin - source.ndim) + source.shape) if ndmin > source.ndim else source


def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: bool | None = None) -> Tracer:
    return array(a, dtype, copy=copy)


def ascontiguousarray(a: Any, dtype: Any = None) -> Tracer:
    a = as_tracer(a)
    return array(a if a.layout.is_dense else shapes.laid_out(a), dtype, copy=None, ndmin=1)


def asfortranarray(a: Any, dtype: Any = None) -> Tracer:
    return shapes.transpose(ascontiguousarray(shapes.transpose(a), dtype))


def require(a: Any, dtype: Any = None, requirements: Any = None) -> Tracer:
    needs = {name.upper() for name in requirements or ()}
    convert = asfortranarray if needs & {"F", "F_CONTIGUOUS"} else asarray
    convert = ascontiguousarray if needs & {"C", "C_CONTIGUOUS", "CONTIGUOUS"} and np.ndim(a) else convert
    is_copied = needs & {"O", "OWNDATA"} or (needs & {"W", "WRITEABLE"} and as_tracer(a).cell.frozen)
    return array(a, dtype) if is_copied else convert(a, dtype)


def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Tracer:
    return assembly.full_like(fill_value, fill_value, dtype, shape=shape)


def _filled(number: int, shape: Any, dtype: Any = None, order: Any = "C") -> Tracer:
    return full(shape, number, dtype or float)


def _band(comparison: str, N: Any, M: Any = None, k: int = 0, dtype: Any = float) -> Tracer:
    shape = shapes.as_shape((N, N if M is None else M))
    if shapes.is_negative(shape):
        raise ValueError("negative dimensions are not allowed")
    one = np.dtype(dtype or float).type(1)
    return where(Tracer.of(band(comparison, shape[0], shape[1], operator.index(k))), one, type(one)(0))


def _scalar(dtype: np.dtype, item: Any) -> Tracer:
    return Tracer.of(value_of(item, dtype))


def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target = in_place(dst)
    if not np.can_cast(result_type(target, src), target.dtype, casting):
        raise TypeError(f"Cannot cast array data from {as_tracer(src).dtype} to {target.dtype}")
    target.write(value_of(src if where is True else np.where(where, as_tracer(src), target), target.dtype))


def linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, retstep: bool = False, dtype: Any = None, axis: int = 0
) -> Any:
    first, last = as_tracer(start), as_tracer(stop)
    count: Any = num if isinstance(num, Tracer) and num.index is not None else operator.index(num)
    steps = (arange if isinstance(count, Tracer) else np.arange)(
        count, dtype=np.result_type(result_type(first, last), 1.0)
    )
    step = (last - first) / max(count - endpoint, 1)
    values = steps.reshape(-1, *[1] * step.ndim) * step + first
    if endpoint and count > 1:
        values[-1] = last
    values = np.moveaxis(np.floor(values) if np.issubdtype(dtype, np.integer) else values, 0, axis)
    values = values.astype(dtype or values.dtype)
    return (values, step if count > endpoint else np.nan) if retstep else values


def logspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0) -> Any:
    return np.power(base, linspace(start, stop, num, endpoint))


def arange(*bounds: Any, dtype: Any = None) -> Any:
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if any(as_tracer(x).dtype.kind not in "iu" for x in bounds) or isinstance(step := with_plain_sizes(step), Tracer):
        if not holds_a_tracer(bounds := with_plain_sizes(bounds)):
            return np.arange(*bounds, dtype=dtype)
        as_tracer(bounds).blame(floats=True)
        raise refusal("np.arange takes traced ends only as integers; use np.linspace, or scale a range of integers")
    span = stop - start if range(0, 1, step) else start - stop
    if (known := counters.expression_for(span) if isinstance(span, Tracer) else int(span)) is None:
        known = counters.as_extent(np.maximum(span, 0))
    length = sizes.floor_divide(sizes.greatest(known, 0) + abs(step) - 1, abs(step))
    values = Tracer.of(iota(counters.varying(length)))
    return (values if step == 1 and len(bounds) == 1 else values * step + start).astype(dtype or INDEX)


def concatenated(joiner: Any, key: Any) -> Tracer:
    """`np.r_[key]` or `np.c_[key]`."""
    items = key if isinstance(key, tuple) else (key,)
    if isinstance(items[0], str):
        raise refusal("np.r_ and np.c_ take no directive with traced values; use np.concatenate")
    parts = [np.r_[x] if isinstance(x, slice) else x for x in items]
    dtype = result_type(*parts)
    arrays = [shapes.atleast_1d(Tracer.of(value_of(x, dtype))) for x in parts]
    if joiner is np.r_:
        return assembly.concatenate(arrays)
    return assembly.concatenate([x if x.ndim > 1 else shapes.reshape(x, (-1, 1)) for x in arrays], -1)


ON_TRACERS: dict[Any, Callable[..., Any]] = {
    **{dtype.type: functools.partial(_scalar, dtype) for dtype in (*NUMBERS, BOOL)},
    **{getattr(np, x.__name__): x for x in (array, asarray, ascontiguousarray, asfortranarray, full, copyto)},
    **{function: functools.partial(_filled, int(function is np.ones)) for function in (np.zeros, np.ones, np.empty)},
    np.eye: functools.partial(_band, "equal"),
    np.tri: functools.partial(_band, "less_equal"),
    np.identity: lambda n, dtype=None: _band("equal", n, dtype=dtype),
    np.asanyarray: asarray,
    np.require: require,
    np.linspace: linspace,
    np.logspace: logspace,
    np.from_dlpack: asarray,
    np.fft.fftfreq: fft.fftfreq,
    np.fft.rfftfreq: fft.rfftfreq,
    np.arange: arange,
}
