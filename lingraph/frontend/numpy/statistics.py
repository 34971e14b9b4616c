"""Weighted means, covariances, counts, and the reductions that skip NaN."""

import functools
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from lingraph.core.values import INDEX
from lingraph.frontend import sizes
from lingraph.frontend.checks import demand
from lingraph.frontend.counters import as_extent
from lingraph.frontend.dispatch import HANDLERS, traces
from lingraph.frontend.fitting import agree
from lingraph.frontend.numpy import shapes
from lingraph.frontend.numpy.constructors import linspace
from lingraph.frontend.numpy.elementary import complex_from, floating
from lingraph.frontend.numpy.linalg import inexact
from lingraph.frontend.numpy.reductions import length, squared_modulus
from lingraph.frontend.numpy.sorting import searchsorted
from lingraph.frontend.scope import refusal
from lingraph.frontend.tracer import Tracer, as_tracer, call, counted, value_of
from lingraph.library_nodes.scatter import Scatter

HANDLERS[np.ptp] = lambda a, axis=None, *, keepdims=False: (
    a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)
)
HANDLERS[np.count_nonzero] = lambda a, axis=None, *, keepdims=False: (a != 0).sum(axis, keepdims=keepdims)


@traces(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False) -> Any:
    a = as_tracer(a)
    if weights is None:
        mean = a.mean(axis, keepdims=keepdims)
        return (mean, np.full_like(mean, a.size / np.maximum(mean.size, 1))) if returned else mean
    weights = as_tracer(weights).astype(np.result_type(inexact(a), as_tracer(weights).dtype))
    if not agree(weights.sizes, a.sizes):
        if axis is None:
            raise TypeError("Axis must be specified when shapes of a and weights differ.")
        axes = normalize_axis_tuple(axis, a.ndim)
        if not agree(weights.sizes, tuple(a.sizes[i] for i in axes)):
            raise ValueError("Shape of weights must be consistent with shape of a along specified axis.")
        weights = weights.transpose(np.argsort(axes)).reshape([n if i in axes else 1 for i, n in enumerate(a.sizes)])
    total = weights.sum(axis, keepdims=keepdims)
    demand(total != 0, ZeroDivisionError("Weights sum to zero, can't be normalized"))
    mean = (a * weights).sum(axis, keepdims=keepdims) / total
    return (mean, np.copy(np.broadcast_to(total, mean.shape))) if returned else mean


@traces(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    given = [as_tracer(x) for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in given):
        raise ValueError("an argument has more than 2 dimensions")
    dtype = dtype or np.result_type(*(x.dtype for x in given), float)
    parts = [shapes.atleast_2d(x if rowvar or x.ndim < 2 else x.T).astype(dtype) for x in given]
    X, ddof = np.concatenate(parts) if y is not None else parts[0], int(not bias) if ddof is None else ddof
    if factors := [floating(w) for w in (fweights, aweights) if w is not None]:
        for w in factors:
            demand(w >= 0, ValueError("weights cannot be negative"))
        if fweights is not None:
            demand(factors[0] == np.rint(factors[0]), TypeError("fweights must be integer"))
        weights = functools.reduce(operator.mul, factors)
        mean, total = average(X, 1, weights, keepdims=True), weights.sum()
        count = total - (ddof if aweights is None else ddof * (weights * aweights).sum() / total)
        X = X - mean
        product = X @ (X * weights).T.conj()
    else:
        X, count = X - X.mean(1, keepdims=True), X.shape[1] - ddof
        product = X @ X.T.conj()
    return np.squeeze(product / np.maximum(count, 0)).astype(dtype)


@traces(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    scales = np.sqrt(np.diag(c).real)
    c = c / scales[:, None] / scales
    return complex_from(np.clip(c.real, -1, 1), np.clip(c.imag, -1, 1)) if c.dtype.kind == "c" else np.clip(c, -1, 1)


def _totals(bins: Any, weights: Any, size: Any) -> Any:
    """The sum of the weights in each bin."""
    each = shapes.ravel(shapes.broadcast_to(weights, bins.shape))
    return call(Scatter("bincount", add=True), *map(value_of, (np.zeros_like(each, shape=size), bins, each)))[0]


@traces(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Any:
    """With a `minlength`, that is the length, so that the result has a fixed shape."""
    bins = as_tracer(x)
    if (
        bins.ndim != 1
        or bins.dtype.kind not in "iub"
        or not agree(as_tracer(x if weights is None else weights).sizes, bins.sizes)
    ):
        raise ValueError("bincount takes a vector of integers, and as many weights")
    bins, size = bins.astype(INDEX), counted(as_extent(minlength))
    if not isinstance(x, Tracer):
        size = len(np.bincount(x, minlength=size))
    elif not isinstance(size, Tracer) and not size:
        size = counted(as_extent(bins.max(initial=-1) + 1))
    limit = "minlength" if isinstance(size, Tracer) else f"minlength={size}"
    demand(
        (bins >= 0) & (bins < size),
        ValueError(f"bincount takes no negative values, and was compiled for ones below {limit}"),
    )
    return _totals(np.clip(bins, 0, size - 1), 1 if weights is None else as_tracer(weights).astype(float), size)


@traces(np.histogram)
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:  # noqa: A002
    if isinstance(bins, str):
        raise refusal(f"the number of bins for {bins!r} would depend on the data; give a number or the edges")
    if weights is not None and not agree(as_tracer(weights).sizes, as_tracer(a).sizes):
        raise ValueError("weights should have the same shape as a.")
    values = shapes.ravel(a)
    if np.ndim(bins):
        edges = as_tracer(bins)
        demand(edges[1:] >= edges[:-1], ValueError("`bins` must increase monotonically, when an array"))
    else:
        if operator.index(bins) < 1:
            raise ValueError("`bins` must be positive, when an integer")
        ends = _extremes(values) if range is None else range
        low, high = (as_tracer(end).astype(inexact(values)) for end in ends)
        demand(
            np.isfinite(high - low) & (low <= high), ValueError("the range of the histogram must be finite and rise")
        )
        margin = np.astype(low == high, low.dtype) / 2
        edges = linspace(low - margin, high + margin, operator.index(bins) + 1)
    # One more bin takes what lies outside.
    size, is_inside = edges.length() - 1, (values >= edges[0]) & (values <= edges[-1])
    found = np.where(is_inside, searchsorted(edges[1:-1], values, "right"), size)
    counts = _totals(found, 1 if weights is None else shapes.ravel(weights), size + 1)[:size]
    return counts / np.diff(edges).astype(float) / counts.sum() if density else counts, edges


def _extremes(values: Any) -> tuple[Any, Any]:
    """The least and the greatest element, or 0 and 1 if there is none."""
    if sizes.is_sure(values.sizes[0] - 1):
        return values.min(), values.max()
    values, is_empty = floating(values), np.equal(values.size, 0)
    return np.where(is_empty, 0, values.min(initial=np.inf)), np.where(is_empty, 1, values.max(initial=-np.inf))


def _without_nan(a: Any, instead: Any) -> Any:
    return np.where(np.isnan(a), instead, a) if a.dtype.kind in "fc" else a


def _filled(function: Any, neutral: float, a: Any, *args: Any, **kwargs: Any) -> Any:
    return function(_without_nan(a, neutral), *args, **kwargs)


def _extreme(function: Any, neutral: float, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    found = function(_without_nan(a, neutral), axis, keepdims=keepdims)
    return np.where(np.isnan(a).all(axis, keepdims=keepdims), np.nan, found) if a.dtype.kind in "fc" else found


def _position(function: Any, neutral: float, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    demand(~np.isnan(a).all(axis), ValueError("All-NaN slice encountered"))
    return function(_without_nan(a, neutral), axis, keepdims=keepdims)


@traces(np.nanmean)
def nanmean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return np.mean(a, axis, dtype, keepdims=keepdims, where=a == a)


@traces(np.nanvar)
def nanvar(a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    spread = squared_modulus(np.where(a == a, a - nanmean(a, axis, dtype, keepdims=True), 0))
    count = np.sum(a == a, axis, spread.dtype, keepdims=keepdims) - ddof
    return np.where(count > 0, np.sum(spread, axis, keepdims=keepdims) / count, np.nan)


HANDLERS[np.nanstd] = lambda *args, **kwargs: length(nanvar(*args, **kwargs))
for _kind, _neutrals in (
    (_filled, {"sum": 0, "prod": 1, "cumsum": 0, "cumprod": 1}),
    (_extreme, {"max": -np.inf, "min": np.inf}),
    (_position, {"argmax": -np.inf, "argmin": np.inf}),
):
    HANDLERS.update({getattr(np, f"nan{x}"): functools.partial(_kind, getattr(np, x), y) for x, y in _neutrals.items()})
