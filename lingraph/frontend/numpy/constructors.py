"""NumPy's constructors, on traced values. NumPy never hands these over, so only converted code reaches them."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from lingraph.core.values import BOOL, NUMBERS
from lingraph.frontend.numpy import assembly, fft, shapes
from lingraph.frontend.numpy.ufuncs import result_type
from lingraph.frontend.scope import refusal
from lingraph.frontend.tracer import Tracer, as_tracer, in_place, value_of

#: The functions that take a list as several arrays, and not as one.
JOINS = {np.concatenate, np.stack, np.vstack, np.hstack, np.dstack, np.column_stack, np.block, np.linalg.multi_dot}
JOINS |= {np.select}


def array(
    item: Any, dtype: Any = None, *, copy: bool | None = True, order: Any = "K", subok: bool = False, ndmin: int = 0
) -> Tracer:
    """A traced array has no order in memory and no subclass, so `order` and `subok` change nothing."""
    source = as_tracer(item)
    copy = None if getattr(copy, "name", "") == "IF_NEEDED" else copy  # NumPy's own enumeration, which libraries pass
    is_same = (dtype is None or source.dtype == dtype) and bool(source.shape or source.boxed)
    if copy is False and not (is_same and source is item):
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    if copy or not is_same:
        source = Tracer.of(value_of(Tracer.of(source.value), None if dtype is None else np.dtype(dtype)))
        source.boxed = True
    return shapes.reshape(source, (1,) * (ndmin - source.ndim) + source.shape) if ndmin > source.ndim else source


def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: bool | None = None) -> Tracer:
    return array(a, dtype, copy=copy)


def ascontiguousarray(a: Any, dtype: Any = None) -> Tracer:
    return array(a, dtype, copy=None if as_tracer(a).layout.is_dense else True, ndmin=1)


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
    first, last, count = as_tracer(start), as_tracer(stop), operator.index(num)
    steps = np.arange(count, dtype=np.result_type(result_type(first, last), 1.0))
    step = (last - first) / max(count - endpoint, 1)
    values = steps.reshape(-1, *[1] * step.ndim) * step + first
    if endpoint and count > 1:
        values[-1] = last
    values = np.moveaxis(np.floor(values) if np.issubdtype(dtype, np.integer) else values, 0, axis)
    values = values.astype(dtype or values.dtype)
    return (values, step if count > endpoint else np.nan) if retstep else values


def logspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0) -> Any:
    return np.power(base, linspace(start, stop, num, endpoint))


def arange(*bounds: Any, **kwargs: Any) -> Any:
    """Its length is known if its ends move together with a loop's counter."""
    if len(bounds) > 1 and isinstance(bounds[0], Tracer) and type(span := bounds[1] - bounds[0]) is int:
        return bounds[0] + np.arange(0, span, *bounds[2:], **kwargs)
    for bound in bounds:
        if isinstance(bound, Tracer):
            bound.blame(floats=True)
    raise refusal("the length of np.arange would depend on a traced value; use np.linspace, or scale a fixed range")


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
    np.asanyarray: asarray,
    np.require: require,
    np.linspace: linspace,
    np.logspace: logspace,
    np.from_dlpack: asarray,
    np.fft.fftfreq: fft.fftfreq,
    np.fft.rfftfreq: fft.rfftfreq,
    np.arange: arange,
}
