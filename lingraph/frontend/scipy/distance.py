"""`cdist`, `pdist` and `squareform` of `scipy.spatial.distance`."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lingraph.frontend.checks import demand
from lingraph.frontend.numpy.reductions import length
from lingraph.frontend.scope import refusal
from lingraph.frontend.tracer import Tracer, as_tracer

#: With no more coordinates than this, the sum over them is written out, and fuses with what uses the distances.
FEW = 8


def _total(term: Callable[..., Any], u: Any, v: Any, w: Any = None) -> Any:
    """The weighted sum over the coordinates, for each pair of a row of u and one of v."""
    if 0 < u.shape[1] <= FEW:
        columns = np.copy(v.T)
        terms = [term(u[:, k, None], columns[k]) for k in range(u.shape[1])]
        first, *others = terms if w is None else [x * weight for x, weight in zip(terms, w, strict=True)]
        return sum(others, first)
    return np.sum(term(u[:, None], v) * (1 if w is None else w), -1)


def _squared(u: Any, v: Any, w: Any = None) -> Any:
    return _total(lambda a, b: np.square(a - b), u, v, w)


def _minkowski(u: Any, v: Any, p: float = 2, w: Any = None) -> Any:
    if not isinstance(p, Tracer) and p == math.inf:
        return _chebyshev(u, v, w)
    total = _total(lambda a, b: abs(a - b) ** p, u, v, w)
    return np.where(total == 0, 0, total ** (1 / p))  # which has a gradient at 0


def _chebyshev(u: Any, v: Any, w: Any = None) -> Any:
    gaps = abs(u[:, None] - v)
    return np.max(gaps, -1, initial=0, where=gaps >= 0 if w is None else (gaps >= 0) & np.greater(w, 0))


def _cosine(u: Any, v: Any) -> Any:
    lengths = np.linalg.norm(u, axis=1)[:, None] * np.linalg.norm(v, axis=1)
    return 1 - np.clip(u @ v.T / lengths, -1, 1)


def _mahalanobis(u: Any, v: Any, VI: Any) -> Any:
    differences = u[:, None] - v
    return length(np.sum(differences @ VI * differences, -1))


METRICS: dict[str, Callable[..., Any]] = {
    "euclidean": lambda u, v, w=None: length(_squared(u, v, w)),
    "sqeuclidean": _squared,
    "seuclidean": lambda u, v, V: length(_squared(u, v, 1 / V)),
    "cityblock": lambda u, v, w=None: _total(lambda a, b: abs(a - b), u, v, w),
    "chebyshev": _chebyshev,
    "minkowski": _minkowski,
    "cosine": _cosine,
    "correlation": lambda u, v: _cosine(u - u.mean(1, keepdims=True), v - v.mean(1, keepdims=True)),
    "mahalanobis": _mahalanobis,
    "hamming": lambda u, v: _total(lambda a, b: (a != b) * 1.0, u, v) / u.shape[1],
}


def _distances(u: Any, v: Any, sample: Any, metric: Any, options: dict[str, Any]) -> Any:
    """`sample` gives the points whose spread scales two of the metrics, unless the options do."""
    if not isinstance(metric, str) or metric not in METRICS:
        raise refusal(f"the metric {metric!r} can't be traced; use one of {', '.join(METRICS)}")
    if metric == "seuclidean" and options.get("V") is None:
        options["V"] = np.var(sample(), 0, ddof=1)
    if metric == "mahalanobis" and options.get("VI") is None:
        options["VI"] = np.linalg.inv(np.atleast_2d(np.cov(sample().T))).T
    options |= {name: as_tracer(x) for name, x in options.items() if isinstance(x, list | tuple)}
    try:
        inspect.signature(METRICS[metric]).bind(u, v, **options)
    except TypeError as error:
        raise refusal(f"the metric {metric!r} can't be traced with these options: {error}") from None
    return METRICS[metric](u, v, **options)


def _points(x: Any) -> Any:
    if np.ndim(x := as_tracer(x)) != 2 or x.dtype.kind == "c":
        raise ValueError("the points must be a 2-dimensional array of real numbers")
    return x.astype(float)


def cdist(XA: Any, XB: Any, metric: Any = "euclidean", **options: Any) -> Any:
    u, v = _points(XA), _points(XB)
    if u.shape[1] != v.shape[1]:
        raise ValueError("XA and XB must have the same number of columns (i.e. feature dimension.)")
    return _distances(u, v, lambda: np.vstack([u, v]), metric, options)


def pdist(X: Any, metric: Any = "euclidean", **options: Any) -> Any:
    u = _points(X)
    return _distances(u, u, lambda: u, metric, options)[np.triu_indices(len(u), 1)]


def squareform(X: Any, force: str = "no", checks: bool = True) -> Any:
    if (X := as_tracer(X)).ndim == 2:
        if checks:
            problem = "Distance matrix 'X' must be symmetric, with a zero diagonal."
            demand(np.all(X == X.T) & np.all(np.diag(X) == 0), ValueError(problem))
        return X[np.triu_indices(len(X), 1)]
    n = math.isqrt(2 * X.size) + 1
    if X.ndim != 1 or n * (n - 1) != 2 * X.size:
        raise ValueError("Incompatible vector size. It must be a binomial coefficient n choose 2 for some integer n.")
    positions = np.zeros((n, n), int)
    positions[np.triu_indices(n, 1)] = np.arange(X.size) + 1
    return np.pad(X, (1, 0))[positions + positions.T]
