"""Functions that build an array from parts."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from lingraph.core.layout import Layout
from lingraph.core.sizes import tidy
from lingraph.core.structure import Blank
from lingraph.core.values import ArrayType, apply
from lingraph.frontend.constants import constant, supported
from lingraph.frontend.dispatch import HANDLERS, traces
from lingraph.frontend.fitting import agree, fitted, require_filled, simplest
from lingraph.frontend.numpy import shapes
from lingraph.frontend.numpy.rows import runs
from lingraph.frontend.numpy.ufuncs import astype, where
from lingraph.frontend.tracer import Tracer, as_tracer, in_place, load, value_of
from lingraph.library_nodes.elementwise import band, full

#: Among more parts than this, the rows of one array are looked for.
FEW = 8


@traces(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Tracer:
    dtype = supported(as_tracer(a).dtype if dtype is None else dtype)
    shape = shapes.as_shape(np.shape(a) if shape is None else shape)
    if shapes.is_negative(shape):
        raise ValueError("negative dimensions are not allowed")
    if np.isscalar(fill_value):
        value = full(shape, fill_value, dtype)
    else:
        value = shapes.broadcast_to(Tracer.of(value_of(fill_value, dtype)), shape).value
    return dataclasses.replace(Tracer.of(value), boxed=True)


def _filled_like(number: int, a: Any, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Tracer:
    return full_like(a, number, dtype, shape=shape)


HANDLERS.update(
    {f: functools.partial(_filled_like, int(f is np.ones_like)) for f in (np.zeros_like, np.ones_like, np.empty_like)}
)


@traces(np.concatenate)
def concatenate(arrays: Any, axis: int | None = 0, *, dtype: Any = None) -> Tracer:
    if isinstance(arrays, Tracer) and arrays.ndim > 1:
        return astype(shapes.ravel(arrays) if axis is None else _joined(arrays, axis), dtype or arrays.dtype)
    parts = [shapes.ravel(a) if axis is None else as_tracer(a) for a in arrays]
    if not parts:
        raise ValueError("need at least one array to concatenate")
    axis = normalize_axis_index(axis or 0, parts[0].ndim)
    others = {x.sizes[:axis] + x.sizes[axis + 1 :]: x for x in parts}
    if any(x.ndim != parts[0].ndim or not agree(rest, next(iter(others))) for rest, x in others.items()):
        raise ValueError(f"can't join shapes {', '.join(str(x.shape) for x in others.values())} along axis {axis}")
    parts = [_joined(run, axis) for run in runs(parts)] if len(parts) > FEW else parts
    shape = [*(map(simplest, *others) if len(others) > 1 else next(iter(others)))]
    shape.insert(axis, tidy(sum(part.sizes[axis] for part in parts)))
    dtype = supported(np.result_type(*(part.dtype for part in parts)) if dtype is None else dtype)
    result, start = Tracer.of(apply(Blank(ArrayType(tuple(shape), dtype)))[0]), 0
    for part in parts:
        window = result.viewed(result.layout.sliced(axis, start, part.sizes[axis]))
        window.write(fitted(part.value, window.sizes))
        start += part.sizes[axis]
    return result


def _joined(parts: Tracer, axis: int) -> Tracer:
    """Concatenates the arrays that lie along the first axis."""
    count, *shape = parts.sizes
    require_filled(count, "need at least one array to concatenate")
    shape[axis := normalize_axis_index(axis, len(shape))] *= count
    return shapes.reshape(shapes.moveaxis(parts, 0, axis), shape)


@traces(np.stack)
def stack(arrays: Sequence[Any], axis: int = 0, *, dtype: Any = None) -> Tracer:
    if isinstance(arrays, Tracer):
        require_filled(arrays.sizes[0], "need at least one array to stack")
        return astype(shapes.moveaxis(arrays, 0, axis), dtype or arrays.dtype)
    if axis == 0 and dtype is None and (table := _table_of_numbers(arrays)) is not None:
        return table
    if len(arrays) > FEW and all(isinstance(a, list | tuple) and 0 < len(a) == len(arrays[0]) <= FEW for a in arrays):
        parts = [stack([stack(column) for column in zip(*arrays, strict=True)], 1)]
    else:
        parts = [*map(as_tracer, arrays)]
        parts = runs(parts) if len(parts) > FEW else [shapes.expand_dims(part, 0) for part in parts]
    return concatenate([shapes.moveaxis(part, 0, axis) for part in parts], axis, dtype=dtype)


def _table_of_numbers(rows: Sequence[Any]) -> Tracer | None:
    """A small vector or matrix that is written out entry by entry: its plain numbers, with the traced ones put in."""
    is_matrix = all(isinstance(row, list | tuple) and len(row) == len(rows[0]) for row in rows)
    entries = [*map(load, itertools.chain(*rows) if is_matrix else rows)] if 0 < len(rows) <= FEW else []
    if not entries or not all(np.isscalar(x) or (isinstance(x, Tracer) and not x.ndim) for x in entries):
        return None
    dtype = np.result_type(*(as_tracer(x).dtype for x in entries))
    plain = np.array([0 if isinstance(x, Tracer) else x for x in entries], dtype)
    table = Tracer.of(constant(plain.reshape(len(rows), -1) if is_matrix else plain))
    for position, entry in enumerate(entries):
        if isinstance(entry, Tracer):
            table.viewed(Layout.dense((), position)).write(entry.value)
    return table


@traces(np.vstack)
def vstack(tup: Any) -> Tracer:
    if isinstance(tup, Tracer) and tup.ndim:
        return concatenate(shapes.expand_dims(tup, [*range(1, 4 - tup.ndim)]))
    return concatenate([shapes.atleast_2d(as_tracer(a)) for a in tup])


@traces(np.hstack)
def hstack(tup: Any) -> Tracer:
    if isinstance(tup, Tracer) and tup.ndim:
        return concatenate(tup[:, None] if tup.ndim == 1 else tup, int(tup.ndim > 2))
    parts = [shapes.atleast_1d(as_tracer(a)) for a in tup]
    return concatenate(parts, int(parts[0].ndim > 1))


@traces(np.column_stack)
def column_stack(tup: Any) -> Tracer:
    if isinstance(tup, Tracer) and tup.ndim:
        return concatenate(shapes.expand_dims(tup, [*range(tup.ndim, 3)]), 1)
    return concatenate([a if a.ndim > 1 else shapes.reshape(a, (-1, 1)) for a in map(as_tracer, tup)], 1)


@traces(np.block)
def block(arrays: Any) -> Tracer:
    def depth(item: Any) -> int:
        return 1 + depth(item[0]) if isinstance(item, list) else 0

    def rank(item: Any) -> int:
        return max(map(rank, item)) if isinstance(item, list) else np.ndim(item)

    def joined(item: Any, levels: int, ndim: int) -> Tracer:
        if isinstance(item, list) != (levels > 0):
            raise ValueError("the lists of np.block must be nested equally deep")
        if levels:
            return concatenate([joined(part, levels - 1, ndim) for part in item], -levels)
        return shapes.reshape(item, (1,) * (ndim - np.ndim(item)) + np.shape(item))

    return Tracer.of(joined(arrays, depth(arrays), max(depth(arrays), rank(arrays))).value)


def _triangle(comparison: str, m: Any, k: int = 0) -> Tracer:
    m = as_tracer(m)
    return where(Tracer.of(band(comparison, m.sizes[-2:][0], m.sizes[-1], operator.index(k))), m, m.dtype.type(0))


HANDLERS.update(
    {np.tril: functools.partial(_triangle, "less_equal"), np.triu: functools.partial(_triangle, "greater_equal")}
)


@traces(np.diag)
def diag(v: Tracer, k: int = 0) -> Tracer:
    if v.ndim == 2:
        return shapes.diagonal(v, k)
    if v.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    if k == 0:
        return where(Tracer.of(band("equal", *v.sizes * 2)), v, v.dtype.type(0))
    result = full_like(v, 0, shape=[v.size + abs(k)] * 2)
    shapes.diagonal(result, k).write(v.value)
    return result


@traces(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any) -> None:
    a = in_place(a)
    if a.ndim != 2:
        raise ValueError("a traced np.fill_diagonal takes a matrix")
    shapes.diagonal(a).write(value_of(val, a.dtype))
