"""Reading and writing through an index, with NumPy's rules for views and copies."""

import operator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dace.symbolic import int_floor
from numpy.lib.array_utils import normalize_axis_index

from lingraph.core.layout import Layout
from lingraph.core.sizes import Shape, Size, is_fixed
from lingraph.core.structure import reshape
from lingraph.core.values import BOOL, INDEX, Value
from lingraph.frontend import counters, sizes
from lingraph.frontend.checks import demand
from lingraph.frontend.constants import one_hot
from lingraph.frontend.dispatch import traces
from lingraph.frontend.fitting import broadcastable, fitted_to_broadcast, stretches_to
from lingraph.frontend.numpy.index_patterns import columns_of_ones, diagonal_run, is_identity
from lingraph.frontend.numpy.masks import nonzero
from lingraph.frontend.numpy.shapes import ravel
from lingraph.frontend.scope import refusal, user_line
from lingraph.frontend.tracer import Tracer, as_tracer, counted, holds_a_tracer, scaled, value_of, with_plain_sizes
from lingraph.library_nodes.elementwise import evaluate, full, iota


@dataclass
class InBounds:
    """Indices that need no check, such as those of a mask."""

    positions: Value


def _entries(key: Any, shape: Shape) -> list[Any]:
    """One entry for each axis, among any None and at most one Ellipsis, which here stands for no axes."""
    entries: list[Any] = []
    masks: dict[int, Size] = {}
    for given in key if isinstance(key, tuple) else (key,):
        entry = as_tracer(given) if isinstance(given, list | tuple) and holds_a_tracer(given) else given
        if isinstance(entry, Tracer) and entry.dtype == BOOL:
            if not entry.ndim:
                raise refusal("a single traced truth value can't be an index; write an if statement")
            masks |= {len(entries) + axis: extent for axis, extent in enumerate(entry.sizes)}
            entries += nonzero(entry)
        elif entry is None or entry is Ellipsis or isinstance(entry, slice | Tracer | InBounds):
            entries.append(entry)
        elif (array := np.asarray(entry)).dtype == BOOL and array.ndim:
            masks |= {len(entries) + axis: extent for axis, extent in enumerate(array.shape)}
            entries += array.nonzero()
        else:
            entries.append(array.astype(INDEX) if isinstance(entry, list) and not array.size else array)
    if any(isinstance(entry, Tracer | np.ndarray) and entry.dtype.kind not in "iu" for entry in entries):
        raise IndexError("only integers, slices, ellipsis, None and integer or boolean arrays are valid indices")

    dots = [i for i, entry in enumerate(entries) if entry is Ellipsis]
    missing = len(shape) - sum(entry is not None and entry is not Ellipsis for entry in entries)
    if missing < 0 or len(dots) > 1:
        raise IndexError(f"too many indices for an array of {len(shape)} dimensions")
    at = dots[0] if dots else len(entries)
    for i, extent in masks.items():
        axis = sum(entry is not None and entry is not Ellipsis for entry in entries[:i]) + missing * (i > at)
        if (fits := sizes.equal(shape[axis], extent)) is False:
            raise IndexError(f"a boolean index of size {extent} does not match axis {axis}, of size {shape[axis]}")
        if fits is None:
            error = IndexError("a boolean index does not match the size of its axis")
            demand(np.equal(counted(shape[axis]), counted(extent)), error)
        elif isinstance(entries[i], Tracer):
            entries[i] = InBounds(entries[i].value)
    return entries[:at] + [slice(None)] * missing + entries[at:]


def _checked(index: Any, extent: Size, axis: int) -> Value:
    if isinstance(index, InBounds):
        return index.positions
    known = with_plain_sizes(index) if isinstance(index, Tracer) and not index.ndim else index
    if not isinstance(known, Tracer) and np.size(known) and not is_fixed(extent):
        low, high = int(np.min(known)), int(np.max(known))
        if (is_inside := sizes.decide(extent - max(high + 1, -low))) is False:
            raise IndexError(f"index {known} is out of bounds for axis {axis} with size {counted(extent)}")
        index = np.asarray(known) if low >= 0 and is_inside else as_tracer(known)
    if isinstance(index, Tracer) and (extent != 0 or not is_fixed(*index.sizes) or not index.size):
        return evaluate("index", INDEX, index.value, full((), extent, INDEX), origin=f"indexing at {user_line()}")
    if not is_fixed(extent):
        return value_of(index.astype(INDEX))
    if isinstance(index, Tracer) or ((index < -extent) | (index >= extent)).any():
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {extent}")
    return value_of(index.astype(INDEX) % max(extent, 1))


def _position(index: Any, extent: Size) -> Size | None:
    """The index, counted from the start, if it is an expression that surely lies on the axis."""
    position = int(index) if isinstance(index, np.ndarray) and not index.ndim else counters.affine(index)
    if position is None or (is_forwards := sizes.decide(position)) is None:
        return None
    position += 0 if is_forwards else extent
    return position if counters.is_within(position, 0, extent - 1) else None


def _sliced(entry: slice, extent: Size) -> tuple[Size, Size, int]:
    """The start, length and step."""
    if is_fixed(extent) and not holds_a_tracer((entry.start, entry.stop)):
        chosen = range(*entry.indices(extent))
        return chosen.start, len(chosen), chosen.step
    step = slice(None, None, entry.step).indices(0)[2]
    ends = zip((entry.start, entry.stop), (0, extent) if step > 0 else (extent - 1, -1), strict=True)
    start, stop = (usual if end is None else counters.as_position(end, extent, -(step < 0)) for end, usual in ends)
    if step > 0 and (first := counters.affine(entry.start)) is not None and sizes.lowest(first) >= 0:
        start = first  # past the end, the length is 0 either way
    span = sizes.greatest(stop - start if step > 0 else start - stop, 0)
    return start, counters.varying(int_floor(span + abs(step) - 1, abs(step))), step


def _select(a: Tracer, key: Any) -> tuple[Tracer, Value | None]:
    """A view, and if there are arrays in the key, the positions of its elements in the cell."""
    entries = _entries(key, a.sizes)
    axes, offset, old = [], a.layout.offset, iter(enumerate(a.layout.axes))
    shift: Value | None = None
    for entry in entries:
        if entry is None:
            axes.append((1, 0))
        elif entry is not Ellipsis:
            axis, (extent, stride) = next(old)
            if isinstance(entry, slice):
                start, length, step = _sliced(entry, extent)
                axes.append((length, stride * step))
                offset += start * stride
            elif (position := _position(entry, extent)) is not None:
                offset += position * stride
            else:
                term = scaled(_checked(entry, extent, axis), stride)
                shift = _sum(shift, term)

    if not shift or not shift.shape:
        return replace(a.viewed(Layout.of_axes(axes, offset)), shift=_sum(shift, a.shift)), None
    # The arrays' dimensions stand where they stood if they are adjacent, and else first.
    advanced = [i for i, entry in enumerate(entries) if isinstance(entry, Tracer | np.ndarray | InBounds)]
    adjacent = advanced[-1] - advanced[0] == len(advanced) - 1
    at = sum(entry is not Ellipsis for entry in entries[: advanced[0]]) if adjacent else 0
    window = a.viewed(Layout.of_axes([*axes[:at], *[(1, 0)] * shift.type.ndim, *axes[at:]], offset))
    return window, window.positions(reshape(shift, shift.shape + (1,) * len(axes[at:])))


def _sum(a: Value | None, b: Value | None) -> Value | None:
    if not a or not b:
        return a or b
    try:
        return evaluate("add", INDEX, *broadcastable(a, b))
    except ValueError:
        raise IndexError(f"indexing arrays could not be broadcast together with shapes {a.shape} {b.shape}") from None


@traces(operator.getitem)
def getitem(a: Any, key: Any) -> Tracer:
    array = as_tracer(a)
    if (run := diagonal_run(array, key)) is not None:
        return Tracer.of(run.value)
    if isinstance(key, Tracer) and key.ndim == 1 and key.dtype.kind in "iu" and is_identity(array):
        return Tracer.of(one_hot(_checked(key, array.sizes[0], 0), array.sizes[0], array.dtype))
    window, positions = _select(array, key)
    if positions:
        return Tracer.of(window.gather(positions))
    has_dots = any(entry is Ellipsis for entry in (key if isinstance(key, tuple) else (key,)))
    window.boxed = has_dots
    window.lists = max(getattr(a, "lists", 0) - (not isinstance(key, slice)), 0) * _indexes_lists(key)
    return window if window.ndim or has_dots else Tracer.of(window.value)  # a single element is a copy


def _indexes_lists(key: Any) -> bool:
    return isinstance(key, int | slice) or (isinstance(key, Tracer) and not key.ndim)


@traces(operator.setitem)
def setitem(a: Tracer, key: Any, new: Any) -> None:
    if a.lists:
        a.ask_for_list()
    value = value_of(new, a.dtype)
    if (
        isinstance(key, Tracer)
        and key.dtype == BOOL
        and key.sizes == a.sizes[: key.ndim]
        and stretches_to(value.shape, a.sizes[key.ndim :])
    ):
        mask = reshape(key.value, key.sizes + (1,) * (a.ndim - key.ndim))
        return a.write(evaluate("where", a.dtype, mask, fitted_to_broadcast(value, a.sizes), a.value))
    if (run := diagonal_run(a, key)) is not None:
        return run.write(value)
    if (columns := columns_of_ones(a, key, value)) is not None:
        return a.write(one_hot(_checked(columns, a.sizes[1], 1), a.sizes[1], a.dtype))
    window, positions = _select(a, key)
    if (
        isinstance(new, Tracer)
        and not positions
        and (new.cell, new.layout, new.shift) == (a.cell, window.layout, window.shift)
    ):
        return None  # the second half of `a[key] += x`
    return window.write(value, positions)


def positions_of(a: Tracer, key: Any) -> Tracer:
    """Where the elements of `a[key]` are in its cell."""
    window, positions = _select(a, key)
    return Tracer.of(positions or window.positions())


def taken(a: Any, positions: Any) -> Any:
    """The elements at these positions of the flattened array. They must be in bounds, which isn't checked."""
    table = value_of(ravel(a))
    return Tracer.of(evaluate("take", table.dtype, table, value_of(positions, INDEX)))


@traces(np.take)
def take(a: Any, indices: Any, axis: int | None = None) -> Tracer:
    a = ravel(a) if axis is None else as_tracer(a)
    if as_tracer(indices).dtype == BOOL:  # they count as 0 and 1 here, and not as a mask
        indices = Tracer.of(value_of(indices, INDEX))
    return Tracer.of(getitem(a, (*[slice(None)] * normalize_axis_index(axis or 0, a.ndim), indices)).value)


@traces(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int = -1) -> Tracer:
    if np.ndim(indices) != np.ndim(arr):
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    if as_tracer(indices).dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    key: list[Any] = [InBounds(iota(n, np.ndim(arr) - 1 - i)) for i, n in enumerate(as_tracer(arr).sizes)]
    key[axis] = indices
    return getitem(arr, tuple(key))
