"""Functions that repeat, move, add or drop the elements of an array."""

import functools
import itertools
import operator
from typing import Any

import numpy as np
import sympy
from dace.symbolic import int_floor
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from lingraph.core.layout import Layout
from lingraph.core.sizes import is_fixed
from lingraph.frontend import sizes
from lingraph.frontend.checks import demand
from lingraph.frontend.counters import as_extent
from lingraph.frontend.dispatch import HANDLERS, traces
from lingraph.frontend.fitting import broadcast_shapes, require_filled
from lingraph.frontend.numpy import shapes
from lingraph.frontend.numpy.linalg import square
from lingraph.frontend.scope import refusal
from lingraph.frontend.tracer import Tracer, as_tracer, counted, holds_a_tracer, is_traced, known, with_plain_sizes
from lingraph.library_nodes.elementwise import iota

#: The modes of `np.pad` that only repeat elements.
COPYING = "edge", "reflect", "symmetric", "wrap"
STATISTICS: dict[str, Any] = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """The key that indexes one axis, which is counted from 0."""
    return (*[slice(None)] * axis, index)


def lined_up(a: Any, axis: int | None) -> tuple[Any, int]:
    """The array and its axis, counted from 0. With no axis, the array is flattened."""
    a = shapes.ravel(a) if axis is None else as_tracer(a)
    return a, normalize_axis_index(0 if axis is None else axis, a.ndim)


@traces(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    a: Any = as_tracer(array)
    if isinstance(pad_width, dict):
        given = {normalize_axis_index(axis, a.ndim): width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(given.get(axis, 0), 2) for axis in range(a.ndim)]
    widths = np.broadcast_to(known(pad_width, "the width of np.pad"), (a.ndim, 2)).tolist()
    if any(operator.index(n) < 0 for pair in widths for n in pair):
        raise ValueError("index can't contain negative values")
    if mode not in ("constant", "empty", *COPYING, *STATISTICS) or options.keys() - {"constant_values"}:
        raise refusal(f"np.pad can't be traced with mode={mode!r} and these options; use np.concatenate")
    values: Any = np.broadcast_to(as_tracer(options.get("constant_values", 0)), (a.ndim, 2))
    for axis, sides in enumerate(widths):
        if mode in COPYING:
            # On a symbolic axis that is longer than the padding, only the elements near its ends are repeated.
            reach = max(sides) + 1
            if is_fixed(a.sizes[axis]) or not sizes.is_sure(a.sizes[axis] - reach):
                a = np.take(a, np.pad(np.arange(operator.index(a.shape[axis])), sides, mode), axis)
            else:
                ends = np.pad(np.r_[:reach, -reach:0], sides, mode)
                before, after = (np.take(a, x, axis) for x in (ends[: sides[0]], ends[len(ends) - sides[1] :]))
                a = np.concatenate([before, a, after], axis)
            continue
        fills = [STATISTICS[mode](a, axis, keepdims=True)] * 2 if mode in STATISTICS else values[axis]
        fills = [np.rint(x) if mode in STATISTICS and a.dtype.kind in "iu" else x for x in fills]
        before, after = (
            np.full_like(a, fill, shape=(*a.shape[:axis], n, *a.shape[axis + 1 :]))
            for n, fill in zip(sides, fills, strict=True)
        )
        a = np.concatenate([before, a, after], axis) if any(sides) else a
    return np.copy(a)


@traces(np.repeat)
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    a, axis = lined_up(a, axis)
    if np.ndim(repeats) and holds_a_tracer(repeats):
        counts: Any = shapes.broadcast_to(repeats, a.sizes[axis])
        demand(counts >= 0, ValueError("repeats may not contain negative values."))
        positions = Tracer.of(iota(as_extent(counts.sum())))
        return np.take(a, np.searchsorted(np.cumsum(counts), positions, "right"), axis)
    if not isinstance(repeats, Tracer) and ((counts := np.asarray(repeats)).size != 1 or counts.min() < 0):
        return np.take(a, np.repeat(np.arange(a.shape[axis]), counts), axis)
    (*outer, n), inner = a.sizes[: axis + 1], a.sizes[axis + 1 :]
    count = as_extent(repeats if isinstance(repeats, Tracer) else counts.item())
    copies = np.copy(np.broadcast_to(np.expand_dims(a, axis + 1), (*outer, n, count, *inner)))
    return copies.reshape(*outer, n * count, *inner)


@traces(np.tile)
def tile(A: Any, reps: Any) -> Any:
    counts, own = shapes.as_shape(reps), as_tracer(A).sizes
    pairs = [*itertools.zip_longest(counts[::-1], own[::-1], fillvalue=1)][::-1]
    spaced = shapes.reshape(A, [n for _, size in pairs for n in (1, size)])
    copies = Tracer.of(shapes.broadcast_to(spaced, [n for pair in pairs for n in pair]).value)
    return shapes.reshape(copies, [count * size for count, size in pairs])


@traces(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    if axis is None:
        return roll(shapes.ravel(a), shift, 0).reshape(np.shape(a))
    a, axes = as_tracer(a), normalize_axis_tuple(axis, np.ndim(a), allow_duplicate=True)
    steps = [*shift] if np.ndim(shift) else [shift]
    for i, j in np.broadcast(range(len(steps)), axes):
        step, n = steps[i], counted(sizes.greatest(a.sizes[j], 1))
        if isinstance(step, Tracer) or (isinstance(n, Tracer) and not sizes.is_sure(a.sizes[j] - abs(step))):
            a = np.take(a, (Tracer.of(iota(a.sizes[j])) - step) % n, j)
        elif isinstance(n, Tracer):
            a = np.concatenate([a[along(j, slice(-step, None))], a[along(j, slice(-step))]], j)
        else:
            a = np.concatenate([a[along(j, slice(-step % n, None))], a[along(j, slice(-step % n))]], j)
    return a


def _split(splitter: Any, ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    a, axis = lined_up(ary, axis)
    if np.ndim(indices_or_sections):
        return [a[along(axis, slice(*ends))] for ends in itertools.pairwise([None, *indices_or_sections, None])]
    if not is_fixed(n := a.sizes[axis]) and (count := operator.index(indices_or_sections)) > 0:
        extra = n - count * (size := int_floor(n, count))
        if splitter is np.split and counted(extra):
            raise ValueError("array split does not result in an equal division")
        starts = [i * size + sympy.Min(i, extra) for i in range(count)]
        return [a.viewed(a.layout.sliced(axis, x, y - x)) for x, y in itertools.pairwise([*starts, n])]
    pieces = splitter(np.arange(a.shape[axis]), known(indices_or_sections, "where an array is split"))
    return [a[along(axis, slice(x[0], x[-1] + 1) if x.size else slice(0))] for x in pieces]


HANDLERS.update({f: functools.partial(_split, f) for f in (np.split, np.array_split)})
HANDLERS[np.hsplit] = lambda ary, indices_or_sections: np.split(ary, indices_or_sections, int(ary.ndim > 1))
HANDLERS[np.vsplit] = lambda ary, indices_or_sections: np.split(ary, indices_or_sections, 0)
HANDLERS[np.dsplit] = lambda ary, indices_or_sections: np.split(ary, indices_or_sections, 2)
HANDLERS[np.unstack] = lambda x, *, axis=0: tuple(np.moveaxis(x, axis, 0))
HANDLERS[np.append] = lambda arr, values, axis=None: HANDLERS[np.concatenate]([arr, values], axis)
HANDLERS[np.dstack] = lambda tup: np.concatenate([np.atleast_3d(as_tracer(a)) for a in tup], 2)
HANDLERS.update({np.flipud: lambda m: np.flip(m, 0), np.fliplr: lambda m: np.flip(m, 1)})


@traces(np.atleast_3d)
def atleast_3d(a: Any) -> Any:
    return a if a.ndim > 2 else shapes.expand_dims(shapes.atleast_2d(a), 2)


@traces(np.rot90)
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    for _ in range(operator.index(k) % 4):
        m = np.swapaxes(np.flip(m, axes[1]), *axes)
    return m[...]


@traces(np.delete)
def delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    a, axis = lined_up(arr, axis)
    if is_fixed(n := a.sizes[axis]) and not is_traced(obj):
        return np.take(a, np.delete(np.arange(n), obj), axis)
    positions: Any = Tracer.of(iota(n))
    if not isinstance(obj, slice) and not as_tracer(obj).ndim:
        return np.take(a, positions[:-1] + (positions[:-1] >= positions[obj]), axis)
    is_kept = np.ones_like(positions, bool)
    is_kept[list(obj) if isinstance(obj, tuple) else obj] = False
    return a[along(axis, is_kept)]


@traces(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    """NumPy arranges the positions of the elements, in the array and the values laid end to end."""
    a, new = as_tracer(arr), np.astype(as_tracer(values), as_tracer(arr).dtype)  # type: ignore[call-overload]
    if a.ndim == 1 and type(obj) is int and new.ndim < 2 and axis in (None, 0, -1):
        demand(a.length() >= abs(obj), IndexError(f"index {obj} is out of bounds for np.insert"))
        return np.concatenate([a[:obj], new.reshape(-1), a[obj:]])
    old, added = (np.arange(operator.index(x.size)).reshape(with_plain_sizes(x.shape)) for x in (a, new))
    where = obj if isinstance(obj, slice) else known(obj, "where values are inserted")
    return np.append(a, new)[np.insert(old, where, old.size + added, axis)]


@traces(np.broadcast_arrays)
def broadcast_arrays(*args: Any) -> tuple[Any, ...]:
    shape = broadcast_shapes(*(as_tracer(x).sizes for x in args))
    return tuple(shapes.broadcast_to(a, shape) for a in args)


@traces(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Any, ...]:
    outlines = np.meshgrid(*[[0, 0]] * len(xi), sparse=True, indexing=indexing)  # type: ignore[call-overload]
    grids = tuple(shapes.reshape(x, [-1 if n > 1 else 1 for n in y.shape]) for x, y in zip(xi, outlines, strict=True))
    grids = grids if sparse else broadcast_arrays(*grids)
    return tuple(Tracer.of(x.value) for x in grids) if copy else grids


@traces(sliding_window_view)
def windows(x: Any, window_shape: Any, axis: Any = None, *, writeable: bool = False) -> Tracer:
    a, widths = as_tracer(x), shapes.as_shape(window_shape)
    axes = range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim, allow_duplicate=True)
    if len(axes) != len(widths) or shapes.is_negative(widths):
        raise ValueError(f"window_shape must have {len(axes)} sizes, none of them negative")
    counts, problem = [*a.sizes], "window shape cannot be larger than input array shape"
    for i, width in zip(axes, widths, strict=True):
        require_filled(counts[i] - width + 1, problem)
        counts[i] = sizes.greatest(counts[i] - width + 1, 0)
    strides = (*a.layout.strides, *(a.layout.strides[i] for i in axes))
    return a.viewed(Layout((*counts, *widths), strides, a.layout.offset))


def _from_shape(function: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    return function(np.broadcast_to(0, arr.shape), *args, **kwargs)


_INDICES = np.tril_indices_from, np.triu_indices_from
HANDLERS.update({function: functools.partial(_from_shape, function) for function in _INDICES})
HANDLERS[np.diag_indices_from] = lambda arr: (Tracer.of(iota(square(arr).shape[0])),) * arr.ndim
HANDLERS[np.diagflat] = lambda v, k=0: np.diag(np.ravel(v), k)


@traces(np.ix_)
def ix(*args: Any) -> tuple[Any, ...]:
    return meshgrid(*(np.flatnonzero(x) if as_tracer(x).dtype == bool else x for x in args), sparse=True, indexing="ij")


@traces(np.unravel_index)
def unravel_index(indices: Any, shape: Any) -> tuple[Any, ...]:
    layout = Layout.dense(shapes.as_shape(shape))
    problem = f"an index is out of bounds for size {layout.size}"
    demand((indices >= 0) & (indices < counted(layout.size)), ValueError(problem))
    return tuple(indices // np.maximum(counted(stride), 1) % counted(extent) for extent, stride in layout.axes)
