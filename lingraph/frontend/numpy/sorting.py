"""Sorting, searching, and the statistics that rest on an order."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lingraph.core.values import INDEX
from lingraph.frontend.checks import demand
from lingraph.frontend.numpy import shapes
from lingraph.frontend.numpy.editing import lined_up
from lingraph.frontend.numpy.elementary import floating
from lingraph.frontend.numpy.indexing import taken
from lingraph.frontend.numpy.reductions import axes_of
from lingraph.frontend.scope import refusal, user_line
from lingraph.frontend.tracer import HANDLERS, Tracer, as_tracer, call, known, traces, value_of
from lingraph.library_nodes.elementwise import evaluate, iota
from lingraph.library_nodes.routine import Routine
from lingraph.library_nodes.scatter import Scatter

#: Up to this length, a row is sorted by comparing all pairs, on any device. NumPy sorts longer ones.
SHORT = 32
#: Where a quantile lies between two neighbours, as a share of the way, given the position and its fraction.
METHODS: dict[str, Callable[[Any, Any], Any]] = {
    "linear": lambda position, fraction: fraction,
    "lower": lambda position, fraction: fraction * 0,
    "higher": lambda position, fraction: np.ceil(fraction),
    "midpoint": lambda position, fraction: np.ceil(fraction) / 2,
    "nearest": lambda position, fraction: np.rint(position) - np.floor(position),
}


def _precedes(a: Any, b: Any) -> Any:
    """`a < b`, with NaN after all else."""
    return (a < b) | ((b != b) & (a == a))


def _starts(rows: Any) -> Any:
    """Where each row starts in the flattened array."""
    return Tracer.of(iota(math.prod(rows.shape[:-1]))).reshape(*rows.shape[:-1], 1) * rows.shape[-1]


def _order(rows: Any, is_stable: bool) -> Any:
    if (n := rows.shape[-1]) > SHORT:
        return call(Routine("argsort", "stable_argsort" if is_stable else "argsort"), rows.value)[0]
    own, other, index = rows[..., None], rows[..., None, :], Tracer.of(iota(n))
    ranks = np.where(index < index[:, None], ~_precedes(own, other), _precedes(other, own)).sum(-1)
    places, indices = (np.ravel(np.broadcast_to(x, rows.shape)) for x in (ranks + _starts(rows), index))
    return call(Scatter("argsort"), *map(value_of, (np.zeros_like(places), places, indices)))[0].reshape(rows.shape)


def _sorted(rows: Any) -> Any:
    if rows.shape[-1] > SHORT:
        return call(Routine("sort", "sort"), rows.value)[0]
    return taken(rows, _order(rows, is_stable=True) + _starts(rows))


@traces(np.sort)
def sort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = lined_up(a, axis)
    return np.moveaxis(_sorted(np.moveaxis(a, axis, -1)), -1, axis)


@traces(np.argsort)
def argsort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = lined_up(a, axis)
    return np.moveaxis(_order(np.moveaxis(a, axis, -1), bool(stable) or kind in ("stable", "mergesort")), -1, axis)


def _partition(sorter: Any, a: Any, kth: Any, axis: int | None = -1, kind: Any = None) -> Any:
    """A sorted array is partitioned at every position."""
    line, along = lined_up(a, axis)
    if not isinstance(kth, Tracer):
        np.partition(np.zeros(line.shape[along], bool), kth)  # NumPy's own checks
    return sorter(a, axis)


HANDLERS[np.partition] = functools.partial(_partition, sort)
HANDLERS[np.argpartition] = functools.partial(_partition, argsort)


@traces(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    """A binary search whose steps don't depend on the data, so that all values are searched for at once."""
    table, wanted = as_tracer(a) if sorter is None else as_tracer(a)[sorter], as_tracer(v)
    if table.ndim != 1 or side not in ("left", "right"):
        raise ValueError("searchsorted takes a vector, and the side 'left' or 'right'")
    found, rest = np.zeros_like(wanted, INDEX), len(table)
    while rest:
        half = max(rest // 2, 1)
        probe = taken(table, found + (half - 1))
        found = found + half * (_precedes(probe, wanted) if side == "left" else ~_precedes(wanted, probe))
        rest -= half
    return found


@traces(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    bins, side = shapes.ravel(bins), "left" if right else "right"
    if bins.size:
        is_monotonic = (bins[1:] >= bins[:-1]).all() | (bins[1:] <= bins[:-1]).all()
        demand(is_monotonic, ValueError("bins must be monotonically increasing or decreasing"))
    is_rising = bins[0] <= bins[-1] if bins.size else True
    return np.where(is_rising, searchsorted(bins, x, side), len(bins) - searchsorted(bins[::-1], x, side))


@traces(np.isin)
def isin(element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    element, table = as_tracer(element), shapes.ravel(test_elements)
    if table.size <= SHORT:
        return (element[..., None] == table).any(-1) != invert
    table = _sorted(table)
    return (taken(table, searchsorted(table[:-1], element)) == element) != invert


def _rows(a: Any, axis: Any) -> tuple[Any, list[int]]:
    """The array with the axes that are reduced as one last axis, and those axes."""
    axes = axes_of(a, axis)
    moved = shapes.moveaxis(a, axes, range(-len(axes), 0))
    return moved.reshape(*moved.shape[: a.ndim - len(axes)], math.prod(a.shape[i] for i in axes)), axes


def _neighbours(rows: Any, below: Any, above: Any) -> tuple[Any, Any, Any]:
    """The elements that would stand at these positions of the sorted rows, and at the last."""
    if rows.shape[-1] <= SHORT or isinstance(below, Tracer):
        ordered = _sorted(rows)
        return taken(ordered, below + _starts(rows)), taken(ordered, above + _starts(rows)), ordered[..., -1:]
    ranks = [*below.tolist(), *above.tolist(), rows.shape[-1] - 1]
    chosen = call(Routine("select", "select", ranks=ranks), rows.value)[0]
    return chosen[..., : len(below)], chosen[..., len(below) : -1], chosen[..., -1:]


def _quantile(
    whole: float, skips_nan: bool, a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
) -> Any:
    if method not in METHODS:
        raise refusal(f"quantiles can't be traced with method={method!r}; use one of {', '.join(METHODS)}")
    if as_tracer(a).dtype.kind == "c":
        raise TypeError("a must be an array of real numbers")
    shares: Any = (q if isinstance(q, Tracer) else known(q, "q")).reshape(-1) / whole
    problem = f"Quantiles must be in the range [0, {whole:g}]"
    if isinstance(shares, Tracer):
        is_valid = value_of(np.greater_equal(shares, 0) & np.less_equal(shares, 1))
        shares = Tracer.of(
            evaluate("promise", shares.dtype, shares.value, is_valid, origin=f"{user_line()}: {problem}")
        )
    elif not ((shares >= 0) & (shares <= 1)).all():
        raise ValueError(problem)
    is_exact = method in ("lower", "higher", "nearest") or (whole == 1 and as_tracer(q).dtype.kind in "iu")
    rows, axes = _rows(as_tracer(a) if is_exact else floating(a), axis)
    rows = rows if rows.shape[-1] else np.full_like(floating(rows), np.nan, shape=(*rows.shape[:-1], 1))
    last = np.maximum((rows == rows).sum(-1, keepdims=True) - 1, 0) if skips_nan else rows.shape[-1] - 1
    position = shares * last
    below = np.floor(position).astype(INDEX)
    low, high, top = _neighbours(rows, below, np.minimum(below + 1, last))
    share = METHODS[method](position, position - below)
    dtype = rows.dtype if as_tracer(q).weak else np.result_type(rows.dtype, shares.dtype)
    result = np.where(share == 1, high, low) if is_exact else _between(low, high, share.astype(dtype))
    result = result if skips_nan else np.where(top == top, result, top)
    result = np.expand_dims(result, axes) if keepdims else result
    return np.moveaxis(result, -1, 0).reshape(np.shape(q) + result.shape[:-1])


def _between(low: Any, high: Any, share: Any) -> Any:
    """Counted from the nearer end, so that the ends are exact."""
    return np.where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))


def _median(skips_nan: bool, a: Any, axis: Any = None, *, overwrite_input: bool = False, keepdims: bool = False) -> Any:
    rows, axes = _rows(floating(a), axis)
    rows = rows if rows.shape[-1] else np.full_like(rows, np.nan, shape=(*rows.shape[:-1], 1))
    count = np.maximum((rows == rows).sum(-1, keepdims=True), 1) if skips_nan else np.array([rows.shape[-1]])
    low, high, top = _neighbours(rows, (count - 1) // 2, count // 2)
    middle = np.where(count % 2 == 1, low, (low + high) / 2)
    result = (middle if skips_nan else np.where(top == top, middle, top))[..., 0]
    return np.expand_dims(result, axes) if keepdims else Tracer.of(result.value)


for _prefix in ("", "nan"):
    HANDLERS[getattr(np, f"{_prefix}median")] = functools.partial(_median, bool(_prefix))
    HANDLERS[getattr(np, f"{_prefix}quantile")] = functools.partial(_quantile, 1, bool(_prefix))
    HANDLERS[getattr(np, f"{_prefix}percentile")] = functools.partial(_quantile, 100, bool(_prefix))
