"""Sorting, searching, and the statistics that rest on an order."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lingraph.core.sizes import Size, is_fixed
from lingraph.core.structure import While
from lingraph.core.values import INDEX, Function, Value, apply, close_over, next_serial
from lingraph.frontend import sizes
from lingraph.frontend.checks import demand
from lingraph.frontend.dispatch import HANDLERS, traces
from lingraph.frontend.numpy import shapes
from lingraph.frontend.numpy.editing import lined_up
from lingraph.frontend.numpy.elementary import floating
from lingraph.frontend.numpy.indexing import taken
from lingraph.frontend.numpy.reductions import as_rows
from lingraph.frontend.scope import refusal, user_line
from lingraph.frontend.tracer import Tracer, as_tracer, call, counted, holds_a_tracer, known, value_of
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


def _is_short(length: Size) -> bool:
    return is_fixed(length) and length <= SHORT


def _starts(rows: Any) -> Any:
    """Where each row starts in the flattened array."""
    return Tracer.of(iota(math.prod(rows.sizes[:-1]))).reshape(*rows.shape[:-1], 1) * rows.shape[-1]


def _order(rows: Any, is_stable: bool) -> Any:
    if not _is_short(n := rows.sizes[-1]):
        return call(Routine("argsort", "stable_argsort" if is_stable else "argsort"), rows.value)[0]
    own, other, index = rows[..., None], rows[..., None, :], Tracer.of(iota(n))
    ranks = np.where(index < index[:, None], ~_precedes(own, other), _precedes(other, own)).sum(-1)
    places, indices = (np.ravel(np.broadcast_to(x, rows.shape)) for x in (ranks + _starts(rows), index))
    return call(Scatter("argsort"), *map(value_of, (np.zeros_like(places), places, indices)))[0].reshape(rows.shape)


def _sorted(rows: Any) -> Any:
    if not _is_short(rows.sizes[-1]):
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
    if not holds_a_tracer(kth) and not is_fixed(line.sizes[along]):
        demand(
            np.max(np.where(np.less(kth, 0), np.invert(kth), kth)) < line.shape[along], ValueError("kth out of bounds")
        )
    elif not holds_a_tracer(kth):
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

    def advanced(found: Any, half: Any) -> Any:
        probe = taken(table, found + (half - 1))
        return found + half * (_precedes(probe, wanted) if side == "left" else ~_precedes(wanted, probe))

    found, rest = np.zeros_like(wanted, INDEX), table.length()
    if isinstance(rest, Tracer):
        return _until_none_is_left(advanced, found, rest)
    while rest:
        found, rest = advanced(found, half := max(rest // 2, 1)), rest - half
    return found


def _until_none_is_left(advanced: Callable[[Any, Any], Any], *first: Any) -> Tracer:
    """The loop of a binary search in a table of symbolic length."""
    start, parameters = next_serial(), tuple(Value(x.type) for x in first)
    found, rest = map(Tracer.of, parameters)
    half = np.maximum(np.right_shift(rest, 1), 1)
    condition = Function(parameters, (value_of(np.greater(rest, 0)),))
    body = Function(parameters, (advanced(found, half).value, value_of(rest - half)))
    bodies, captured = close_over([condition, body], lambda value: not value.step or value.step.serial < start)
    return Tracer.of(apply(While(bodies[0], bodies[1], is_bounded=True), *map(value_of, first), *captured)[0])


@traces(np.unique)
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,  # noqa: A002
) -> Any:
    if axis is not None and ar.ndim > 1:
        raise refusal("np.unique can't be traced along an axis; combine each row into one number")
    line, is_ranked = shapes.ravel(ar), return_index or return_inverse
    order = _order(line, is_stable=True) if is_ranked else None
    ordered = taken(line, order) if is_ranked else _sorted(line)
    index = Tracer.of(iota(line.sizes[0]))
    before = taken(ordered, np.maximum(index - 1, 0))
    is_new = np.equal(index, 0) | ((ordered != before) & ((before == before) | (not equal_nan)))
    starts = np.flatnonzero(is_new)
    results = [taken(ordered, starts), *([taken(order, starts)] if return_index else [])]
    if return_inverse:
        groups = call(Scatter("unique"), *map(value_of, (index, order, np.cumsum(is_new) - 1)))[0]
        results.append(groups.reshape(ar.shape))
    if return_counts:
        results.append(np.diff(starts, append=line.length()))
    return tuple(results) if results[1:] else results[0]


def _unique_parts(function: Any, x: Any, /) -> Any:
    """One of the functions that the array API standard has in the place of `unique`'s flags."""
    kind = type(function(np.zeros(0)))
    wanted = (name in getattr(kind, "_fields", ()) for name in ("indices", "inverse_indices", "counts"))
    parts = unique(x, *wanted, equal_nan=False)
    return parts if kind is np.ndarray else kind(*parts)


for _function in (np.unique_all, np.unique_counts, np.unique_inverse, np.unique_values):
    HANDLERS[_function] = functools.partial(_unique_parts, _function)


@traces(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    bins, side = shapes.ravel(bins), "left" if right else "right"
    if bins.size:
        is_monotonic = (bins[1:] >= bins[:-1]).all() | (bins[1:] <= bins[:-1]).all()
        demand(is_monotonic, ValueError("bins must be monotonically increasing or decreasing"))
    is_rising = bins[0] <= bins[-1] if bins.size else True
    return np.where(is_rising, searchsorted(bins, x, side), bins.length() - searchsorted(bins[::-1], x, side))


@traces(np.isin)
def isin(element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    element, table = as_tracer(element), shapes.ravel(test_elements)
    if _is_short(table.sizes[0]) or not sizes.is_sure(table.sizes[0] - 1):
        return (element[..., None] == table).any(-1) != invert
    table = _sorted(table)
    return (taken(table, searchsorted(table[:-1], element)) == element) != invert


def _not_empty(rows: Any) -> Any:
    """The rows, each with a NaN if they have no element."""
    if is_filled := sizes.decide((length := rows.sizes[-1]) - 1):
        return rows
    if is_filled is None and rows.dtype.kind not in "fc":
        demand(rows.shape[-1] > 0, IndexError("a quantile of no elements has no value"))
    rows = rows if is_filled is None else floating(rows)
    longer = np.full_like(
        rows, np.nan if rows.dtype.kind in "fc" else 0, shape=(*rows.sizes[:-1], sizes.greatest(length, 1))
    )
    longer[..., : counted(length)] = rows
    return longer


def _neighbours(name: str, rows: Any, below: Any, above: Any) -> tuple[Any, Any, Any]:
    """The elements that would stand at these positions of the sorted rows, and at the last. Errors show `name`."""
    if _is_short(rows.sizes[-1]) or isinstance(below, Tracer):
        ordered = _sorted(rows)
        return taken(ordered, below + _starts(rows)), taken(ordered, above + _starts(rows)), ordered[..., -1:]
    ranks = [*below.tolist(), *above.tolist(), rows.shape[-1] - 1]
    chosen = call(Routine(name, "select", ranks=ranks), rows.value)[0]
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
    rows, axes = as_rows(as_tracer(a) if is_exact else floating(a), axis)
    rows = _not_empty(rows)
    last = np.maximum((rows == rows).sum(-1, keepdims=True) - 1, 0) if skips_nan else rows.shape[-1] - 1
    position = shares * last
    below = np.floor(position).astype(INDEX)
    low, high, top = _neighbours("quantile", rows, below, np.minimum(below + 1, last))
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
    rows, axes = as_rows(floating(a), axis)
    rows = _not_empty(rows)
    count = np.maximum((rows == rows).sum(-1, keepdims=True), 1) if skips_nan else rows.shape[-1] + np.zeros(1, int)
    low, high, top = _neighbours("median", rows, (count - 1) // 2, count // 2)
    middle = np.where(count % 2 == 1, low, (low + high) / 2)
    result = (middle if skips_nan else np.where(top == top, middle, top))[..., 0]
    return np.expand_dims(result, axes) if keepdims else Tracer.of(result.value)


for _prefix in ("", "nan"):
    HANDLERS[getattr(np, f"{_prefix}median")] = functools.partial(_median, bool(_prefix))
    HANDLERS[getattr(np, f"{_prefix}quantile")] = functools.partial(_quantile, 1, bool(_prefix))
    HANDLERS[getattr(np, f"{_prefix}percentile")] = functools.partial(_quantile, 100, bool(_prefix))
