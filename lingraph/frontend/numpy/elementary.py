"""Elementwise functions that are short formulas in others."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from lingraph.frontend import sizes
from lingraph.frontend.dispatch import HANDLERS, traces
from lingraph.frontend.fitting import agree, cut
from lingraph.frontend.numpy import shapes
from lingraph.frontend.numpy.linalg import inexact
from lingraph.frontend.numpy.ufuncs import result_type
from lingraph.frontend.tracer import Tracer, as_tracer, value_of


def floating(x: Any) -> Any:
    """`x` as a traced array, in float64 if it holds integers."""
    return Tracer.of(value_of(x, inexact(x)))


def complex_from(real: Any, imag: Any) -> Any:
    """The complex numbers with these parts. An infinite `imag` makes the real part NaN."""
    return real + 1j * imag


@traces(np.round, np.around)
def round_(a: Any, decimals: int = 0) -> Any:
    a, scale = as_tracer(a), 10.0 ** abs(operator.index(decimals))
    if a.dtype.kind == "c":
        return complex_from(round_(a.real, decimals), round_(a.imag, decimals))
    if a.dtype.kind != "f" and decimals >= 0:
        return np.copy(a)
    return np.astype(np.rint(a * scale) / scale if decimals >= 0 else np.rint(a / scale) * scale, a.dtype)


@traces(np.angle)
def angle(z: Any, deg: bool = False) -> Any:
    radians = np.arctan2(z.imag, z.real)
    return np.degrees(radians) if deg else radians


@traces(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    b = b if type(b) in (int, float, complex) else floating(b)
    is_close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | np.equal(a, b)
    return is_close | (np.isnan(a) & np.isnan(b)) if equal_nan else is_close


@traces(np.allclose)
def allclose(*args: Any, **kwargs: Any) -> Any:
    return Tracer.of(value_of(np.all(isclose(*args, **kwargs))), weak=True)


@traces(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a1, a2 = as_tracer(a1), as_tracer(a2)
    if not agree(a1.sizes, a2.sizes):
        return False
    is_alike = functools.reduce(np.logical_and, map(np.equal, a1.shape, a2.shape), True)
    a1, a2 = (Tracer.of(cut(x.value, tuple(map(sizes.least, a1.sizes, a2.sizes)))) for x in (a1, a2))
    return Tracer.of(
        value_of(is_alike & np.all(np.equal(a1, a2) | (np.isnan(a1) & np.isnan(a2) & equal_nan))), weak=True
    )


@traces(np.nan_to_num)
def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if x.dtype.kind == "c":
        return complex_from(*(nan_to_num(part, nan=nan, posinf=posinf, neginf=neginf) for part in (x.real, x.imag)))
    if x.dtype.kind != "f":
        return np.copy(x)
    top = np.finfo(x.dtype).max
    new = nan, top if posinf is None else posinf, -top if neginf is None else neginf
    return np.astype(select([np.isnan(x), x == np.inf, x == -np.inf], new, x), x.dtype)


@traces(np.select)
def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    if len(condlist) != len(choicelist):
        raise ValueError("list of cases must be same length as list of conditions")
    result: Any = Tracer.of(value_of(default, result_type(*choicelist, default)))
    for condition, choice in [*zip(condlist, choicelist, strict=True)][::-1]:
        result = np.where(condition, choice, result)
    return result


@traces(np.sinc)
def sinc(x: Any) -> Any:
    """Near 0 it is a series, since the derivatives of the quotient cancel there."""
    y = np.pi * floating(x)
    is_near = abs(y) < 0.25
    square, far, series = np.where(is_near, y, 0) ** 2, np.where(is_near, 1, y), 1
    for k in range(12, 0, -2):
        series = 1 - square / (k * (k + 1)) * series
    return np.where(is_near, series, np.sin(far) / far)


@traces(np.heaviside)
def heaviside(x1: Any, x2: Any) -> Any:
    return np.where(np.equal(x1, 0), x2, np.where(np.isnan(x1), floating(x1), np.greater(x1, 0)))


@traces(np.cross)
def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Any:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else [axis] * 3
    u, v = ([*shapes.moveaxis(as_tracer(x), i, 0)] for x, i in ((a, axisa), (b, axisb)))
    if not {len(u), len(v)} <= {2, 3}:
        raise ValueError("incompatible dimensions for cross product (dimension must be 2 or 3)")
    if len(u) == len(v) == 2:
        return u[0] * v[1] - u[1] * v[0]
    u, v = ([*x, 0][:3] for x in (u, v))
    parts = np.broadcast_arrays(*(u[i - 2] * v[i - 1] - u[i - 1] * v[i - 2] for i in range(3)))
    return np.moveaxis(np.stack(parts, -1), -1, axisc)


def _cross_of_three(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    if np.shape(x1)[axis] != 3 or np.shape(x2)[axis] != 3:
        raise ValueError("Both input arrays must be (arrays of) 3-dimensional vectors")
    return cross(x1, x2, axis=axis)


HANDLERS[np.linalg.cross] = _cross_of_three
HANDLERS.update({np.isposinf: lambda x: x == np.inf, np.isneginf: lambda x: x == -np.inf, np.fix: np.trunc})
HANDLERS.update({np.isreal: lambda x: x.imag == 0, np.iscomplex: lambda x: x.imag != 0})
HANDLERS[np.divmod] = lambda a, b: (np.floor_divide(a, b), np.remainder(a, b))
HANDLERS[np.float_power] = lambda a, b: np.power(a, b, dtype=np.result_type(result_type(a, b), float))
HANDLERS[np.logaddexp2] = lambda a, b: np.logaddexp(a * math.log(2), b * math.log(2)) / math.log(2)
HANDLERS[np.can_cast] = lambda from_, to, casting="safe": np.can_cast(from_.dtype, to, casting)
