"""Reading and writing through an index, with NumPy's rules for views and copies."""

import operator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from lingraph.core.layout import Layout
from lingraph.core.sizes import Size, is_fixed, tidy
from lingraph.core.structure import reshape
from lingraph.core.values import BOOL, INDEX, Value
from lingraph.frontend import counters
from lingraph.frontend.numpy.shapes import ravel
from lingraph.frontend.scope import refusal, user_line
from lingraph.frontend.tracer import Tracer, as_tracer, holds_a_tracer, scaled, traces, value_of
from lingraph.library_nodes.elementwise import evaluate, full


def _entries(key: Any, shape: tuple[int, ...]) -> list[Any]:
    """One entry for each axis, among any None and at most one Ellipsis, which here stands for no axes."""
    entries: list[Any] = []
    masks: dict[int, int] = {}
    for entry in key if isinstance(key, tuple) else (key,):
        if isinstance(entry, list | tuple) and holds_a_tracer(entry):
            entries.append(as_tracer(entry))
        elif entry is None or entry is Ellipsis or isinstance(entry, slice | Tracer):
            entries.append(entry)
        elif (array := np.asarray(entry)).dtype == BOOL and array.ndim:
            masks |= {len(entries) + axis: extent for axis, extent in enumerate(array.shape)}
            entries += array.nonzero()
        else:
            entries.append(array.astype(INDEX) if isinstance(entry, list) and not array.size else array)
    for entry in entries:
        if isinstance(entry, Tracer) and entry.dtype == BOOL:
            raise refusal("a traced mask would give a shape that depends on the data; use np.where")
        if isinstance(entry, Tracer | np.ndarray) and entry.dtype.kind not in "iu":
            raise IndexError("only integers, slices, ellipsis, None and integer or boolean arrays are valid indices")

    dots = [i for i, entry in enumerate(entries) if entry is Ellipsis]
    missing = len(shape) - sum(entry is not None and entry is not Ellipsis for entry in entries)
    if missing < 0 or len(dots) > 1:
        raise IndexError(f"too many indices for an array of {len(shape)} dimensions")
    at = dots[0] if dots else len(entries)
    for i, extent in masks.items():
        axis = sum(entry is not None and entry is not Ellipsis for entry in entries[:i]) + missing * (i > at)
        if shape[axis] != extent:
            raise IndexError(f"a boolean index of size {extent} does not match axis {axis}, of size {shape[axis]}")
    return entries[:at] + [slice(None)] * missing + entries[at:]


def _checked(index: Any, extent: int, axis: int) -> Value:
    if isinstance(index, Tracer) and (extent or not index.size):
        return evaluate("index", INDEX, index.value, full((), extent, INDEX), origin=f"indexing at {user_line()}")
    if isinstance(index, Tracer) or ((index < -extent) | (index >= extent)).any():
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {extent}")
    return value_of(index.astype(INDEX) % max(extent, 1))


def _position(index: Any, first: int, last: int, extent: int) -> Size | None:
    """The index, counted from the start, if it is affine and surely lies from `first` to `last`."""
    if (position := counters.affine(index)) is None:
        return None
    if counters.lowest(-1 - position) >= 0:
        position += extent
    elif counters.lowest(position) < 0:
        return None
    return position if counters.is_within(position, first, last) else None


def _sliced(entry: slice, extent: int) -> tuple[Size, int, int]:
    """The start, length and step. The ends may move with a loop's counter, if the length stays the same."""
    if isinstance(entry.start, Tracer) and isinstance(entry.stop, Tracer):
        step = operator.index(1 if entry.step is None else entry.step)
        start, stop = (_position(end, 0, extent - (step < 0), extent) for end in (entry.start, entry.stop))
        if start is not None and stop is not None and is_fixed(span := tidy(stop - start)):
            return start, len(range(0, span, step)), step
    chosen = range(*entry.indices(extent))
    return chosen.start, len(chosen), chosen.step


def _select(a: Tracer, key: Any) -> tuple[Tracer, Value | None]:
    """A view, and if there are arrays in the key, the positions of its elements in the cell."""
    entries = _entries(key, a.shape)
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
            elif isinstance(entry, Tracer) and (position := _position(entry, 0, extent - 1, extent)) is not None:
                offset += position * stride
            elif isinstance(entry, np.ndarray) and not entry.ndim and -extent <= entry < extent:
                offset += int(entry) % extent * stride
            else:
                term = scaled(_checked(entry, extent, axis), stride)
                shift = _sum(shift, term)

    if not shift or not shift.shape:
        return replace(a.viewed(Layout.of_axes(axes, offset)), shift=_sum(shift, a.shift)), None
    # The arrays' dimensions stand where they stood if they are adjacent, and else first.
    advanced = [i for i, entry in enumerate(entries) if isinstance(entry, Tracer | np.ndarray)]
    adjacent = advanced[-1] - advanced[0] == len(advanced) - 1
    at = sum(entry is not Ellipsis for entry in entries[: advanced[0]]) if adjacent else 0
    window = a.viewed(Layout.of_axes([*axes[:at], *[(1, 0)] * shift.type.ndim, *axes[at:]], offset))
    return window, window.positions(reshape(shift, shift.shape + (1,) * len(axes[at:])))


def _sum(a: Value | None, b: Value | None) -> Value | None:
    if not a or not b:
        return a or b
    try:
        np.broadcast_shapes(a.shape, b.shape)
    except ValueError:
        raise IndexError(f"indexing arrays could not be broadcast together with shapes {a.shape} {b.shape}") from None
    return evaluate("add", INDEX, a, b)


@traces(operator.getitem)
def getitem(a: Any, key: Any) -> Tracer:
    window, positions = _select(as_tracer(a), key)
    if positions:
        return Tracer.of(window.gather(positions))
    has_dots = any(entry is Ellipsis for entry in (key if isinstance(key, tuple) else (key,)))
    window.boxed = has_dots
    window.is_list = getattr(a, "is_list", False) and bool(window.shape) and isinstance(key, int | slice)
    return window if window.shape or has_dots else Tracer.of(window.value)  # a single element is a copy


@traces(operator.setitem)
def setitem(a: Tracer, key: Any, new: Any) -> None:
    if a.is_list:
        a.ask_for_list()
    value = value_of(new, a.dtype)
    if (
        isinstance(key, Tracer)
        and key.dtype == BOOL
        and key.shape == a.shape[: key.ndim]
        and value.type.ndim <= a.ndim - key.ndim
    ):
        mask = reshape(key.value, key.shape + (1,) * (a.ndim - key.ndim))
        return a.write(evaluate("where", a.dtype, mask, value, a.value))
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
    key = list(np.indices(np.shape(arr), sparse=True))
    key[axis] = indices
    return getitem(arr, tuple(key))
