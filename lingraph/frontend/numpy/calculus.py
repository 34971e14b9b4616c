"""Differences, integrals, interpolation, convolution and polynomials."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from lingraph.frontend import sizes
from lingraph.frontend.dispatch import traces
from lingraph.frontend.fitting import agree, fitted
from lingraph.frontend.numpy import shapes
from lingraph.frontend.numpy.editing import along, lined_up
from lingraph.frontend.numpy.elementary import floating
from lingraph.frontend.numpy.indexing import taken
from lingraph.frontend.numpy.sorting import searchsorted
from lingraph.frontend.tracer import Tracer, as_tracer
from lingraph.library_nodes.elementwise import iota

#: A convolution with no more weights than this is a sum of shifted arrays, which fuses into one loop.
FEW_WEIGHTS = 16


@traces(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if operator.index(n) < 0:
        raise ValueError(f"order must be non-negative but got {n}")
    a, axis = lined_up(a, axis)
    if n and (prepend is not None or append is not None):
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        parts = (x if np.ndim(x) else shapes.broadcast_to(x, edge) for x in (prepend, a, append) if x is not None)
        a = np.concatenate([*parts], axis)
    for _ in range(n):
        a = (np.not_equal if a.dtype == bool else np.subtract)(
            a[along(axis, slice(1, None))], a[along(axis, slice(-1))]
        )
    return a


@traces(np.gradient)
def gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    axes = range(np.ndim(f)) if axis is None else normalize_axis_tuple(axis, np.ndim(f))
    spacings = spacings or (1.0,)
    spacings *= len(axes) if len(spacings) == 1 and not np.ndim(spacings[0]) else 1
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    if edge_order not in (1, 2) or any(np.shape(f)[i] <= edge_order for i in axes):
        raise ValueError("edge_order must be 1 or 2, and each axis needs at least (edge_order + 1) elements")
    f = floating(f)
    slopes = [
        np.moveaxis(_slopes(np.moveaxis(f, i, -1), spacing, edge_order), -1, i).astype(f.dtype)
        for i, spacing in zip(axes, spacings, strict=True)
    ]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slopes(y: Any, spacing: Any, order: int) -> Any:
    """At each point, the slope of the parabola through it and its neighbours. With order 1, a line's at the ends."""
    if np.ndim(spacing) and np.shape(spacing) != y.shape[-1:]:
        raise ValueError("when 1d, distances must match the length of the corresponding dimension")
    steps = np.diff(floating(spacing)) if np.ndim(spacing) else shapes.broadcast_to(spacing, y.shape[-1] - 1)
    chords, left, right = np.diff(y) / steps, steps[:-1], steps[1:]
    bends = np.diff(chords) / (left + right)
    middle = chords[..., :-1] + bends * left if np.ndim(spacing) else (y[..., 2:] - y[..., :-2]) / (2 * spacing)
    first, last = chords[..., :1], chords[..., -1:]
    if order == 2:
        first, last = first - bends[..., :1] * left[:1], last + bends[..., -1:] * right[-1:]
    return np.concatenate([first, middle, last], -1)


@traces(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    heights, axis = lined_up(y, axis)
    if x is not None:
        dx = (
            diff(x).reshape(-1, *[1] * (heights.ndim - 1 - axis))
            if np.ndim(x) == 1
            else diff(x, axis=axis - heights.ndim)
        )
    return np.sum(
        dx * (heights[along(axis, slice(1, None))] + heights[along(axis, slice(-1))]) / 2.0, axis - heights.ndim
    )


@traces(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    x, xp, fp = (floating(a).astype(np.result_type(as_tracer(a).dtype, float)) for a in (x, xp, fp))
    if xp.ndim != 1 or not agree(xp.sizes, fp.sizes) or sizes.equal(xp.sizes[0], 0):
        raise ValueError("xp and fp must be vectors of one length, and not empty")
    fp = Tracer.of(fitted(fp.value, xp.sizes))
    if period is not None:
        x, xp, order = x % abs(period), xp % abs(period), np.argsort(xp % abs(period))
        xp, fp, left, right = xp[order], fp[order], None, None
        xp, fp = np.hstack([xp[-1] - abs(period), xp, xp[0] + abs(period)]), np.hstack([fp[-1], fp, fp[0]])
    below = np.clip(searchsorted(xp, x, "right") - 1, 0, xp.length() - 1)
    above = np.minimum(below + 1, xp.length() - 1)
    x0, y0, x1, y1 = (taken(table, at) for at in (below, above) for table in (xp, fp))
    slope = (y1 - y0) / np.where(x1 == x0, 1, x1 - x0)
    # Beside an infinite entry, the line is drawn from the other end, or is level.
    inside, other = y0 + slope * (x - x0), np.where(y0 == y1, y0, y1 + slope * (x - x1))
    inside = np.where((inside == inside) | (x != x), inside, np.where(x == x0, y0, other))
    return np.select(
        [x < xp[0], x > xp[-1]], [fp[0] if left is None else left, fp[-1] if right is None else right], inside
    )


@traces(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    signal, weights = sorted((shapes.atleast_1d(as_tracer(x)) for x in (a, v)), key=Tracer.length, reverse=True)
    if signal.ndim != 1 or weights.ndim != 1 or not weights.size:
        raise ValueError("the arguments must be vectors, and not empty")
    m = len(weights)
    padding = {"full": (m - 1, m - 1), "same": (m // 2, (m - 1) // 2), "valid": (0, 0)}
    if mode not in padding:
        raise ValueError(f"mode must be one of 'valid', 'same', or 'full', not {mode!r}")
    windows: Any = sliding_window_view(np.pad(signal, padding[mode]), m)
    # The padding is no part of the sum, which matters if a weight isn't finite.
    positions: Any = Tracer.of(iota(windows.sizes[0])) - padding[mode][0]

    def term(k: Any, elements: Any, weight: Any) -> Any:
        is_inside = mode == "valid" or (positions + k >= 0) & (positions + k < signal.length())
        return elements * weight if is_inside is True else np.where(is_inside, elements * weight, np.zeros((), dtype))

    dtype = np.result_type(signal.dtype, weights.dtype)
    if m > FEW_WEIGHTS:
        return np.sum(term(Tracer.of(iota(m, 1)), windows.T, weights[::-1, None]), 0, dtype)
    first, *others = (term(k, windows[:, k], weights[m - 1 - k]) for k in range(m))
    return sum(others, first)


@traces(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    if np.size(v) > np.size(a):
        return np.conj(correlate(v, a, mode))[::-1]
    return convolve(a, as_tracer(v).conj()[::-1], mode)


@traces(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    y: Any = np.zeros_like(as_tracer(x))
    for coefficient in as_tracer(p):
        y = y * x + coefficient
    return y


@traces(np.vander)
def vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    count, powers = len(x) if N is None else operator.index(N), [np.ones_like(x, np.result_type(x.dtype, int))]
    for _ in range(count - 1):
        powers.append(powers[-1] * x)
    return np.stack(powers[:: 1 if increasing else -1], 1)[:, :count]


@traces(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    steps = diff(shapes.ravel(ary))
    return np.concatenate([shapes.ravel(x).astype(steps.dtype) for x in (to_begin, steps, to_end) if x is not None])
