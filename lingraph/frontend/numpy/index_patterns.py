"""Index arrays that build a structured matrix. As a gather or a scatter, they would hide that structure."""

from typing import Any

import numpy as np

from lingraph.core.layout import Layout
from lingraph.core.sizes import is_fixed, same_size
from lingraph.core.values import Value
from lingraph.frontend.constants import LARGE
from lingraph.frontend.tracer import Tracer, peek
from lingraph.library_nodes.elementwise import band_of, literal_of, operands_of


def _is_vector(index: Any) -> bool:
    return type(peek(index)) is np.ndarray and index.ndim == 1 and index.dtype.kind in "iu"


def diagonal_run(a: Tracer, key: Any) -> Tracer | None:
    """The view for `a[i, j]` or `a[..., i, j]`, if the plain arrays i and j both count up by one."""
    if type(key) is not tuple or a.ndim < 2 or len(key) < 2 or a.shift or not is_fixed(*a.sizes[-2:]):
        return None
    *leading, i, j = key
    is_whole = [x is Ellipsis for x in leading] == [True] or (
        len(leading) == a.ndim - 2 and all(type(x) is slice and x == slice(None) for x in leading)
    )
    if not is_whole or not (_is_vector(i) and _is_vector(j)) or not len(i) == len(j) >= LARGE - 2:
        return None
    top, left, count = int(i[0]), int(j[0]), len(i)
    for index, first, side in zip((i, j), (top, left), a.sizes[-2:], strict=True):
        if not 0 <= first <= side - count or not np.array_equal(index, np.arange(first, first + count)):
            return None
    square: Layout = a.layout.sliced(-2, top, count).sliced(-1, left, count)
    return a.viewed(square.diagonal())


def is_identity(a: Tracer) -> bool:
    """Whether it is an identity matrix of floats, as `np.eye` makes it."""
    if a.ndim != 2 or a.dtype.kind != "f" or not same_size(*a.sizes):
        return False
    mask, *numbers = operands_of(a.value, "where", "cast") or (a.value,)
    return mask.shape == a.sizes and band_of(mask) == (0, 0) and [*map(literal_of, numbers)] in ([], [1, 0])


def columns_of_ones(a: Tracer, key: Any, new: Value) -> Any:
    """j, in `a[np.arange(len(a)), j] = 1` on a matrix of zeros. Otherwise None."""
    if (
        type(key) is not tuple
        or len(key) != 2
        or a.ndim != 2
        or a.dtype.kind != "f"
        or literal_of(new) != 1
        or new.shape
    ):
        return None
    i, j = key
    counts_rows = _is_vector(i) and is_fixed(*a.sizes) and len(i) >= LARGE and np.array_equal(i, np.arange(a.sizes[0]))
    fits = counts_rows and isinstance(j, Tracer) and j.sizes == i.shape and j.dtype.kind in "iu"
    return j if fits and literal_of(a.value) == 0 else None
