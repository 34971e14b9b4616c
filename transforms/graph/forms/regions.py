"""Rectangles and runs of diagonals in a matrix, and the views that select them. Sizes may be symbolic."""

from __future__ import annotations

from typing import NamedTuple

import sympy

from lingraph.core.layout import Layout
from lingraph.core.sizes import Shape, Size, difference, is_fixed, tidy


def at_most(a: Size, b: Size) -> bool:
    """Whether a ≤ b, whatever the symbols are. They stand for sizes, and so aren't negative."""
    if is_fixed(gap := difference(b, a)):
        return bool(gap >= 0)
    return bool(gap.xreplace({x: sympy.Dummy(nonnegative=True) for x in gap.free_symbols}).is_nonnegative)


class Rectangle(NamedTuple):
    top: Size
    left: Size
    rows: Size
    cols: Size

    @classmethod
    def between(cls, top: Size, left: Size, bottom: Size, right: Size) -> Rectangle:
        return cls(*map(tidy, (top, left, bottom - top, right - left)))

    @property
    def bottom(self) -> Size:
        return tidy(self.top + self.rows)

    @property
    def right(self) -> Size:
        return tidy(self.left + self.cols)

    def flipped(self, trans: bool) -> Rectangle:
        return Rectangle(self.left, self.top, self.cols, self.rows) if trans else self

    def moved(self, down: Size, across: Size) -> Rectangle:
        return self._replace(top=tidy(self.top + down), left=tidy(self.left + across))

    def layout(self, shape: Shape) -> Layout:
        return Layout.dense(shape).sliced(-2, self.top, self.rows).sliced(-1, self.left, self.cols)

    def misses(self, other: Rectangle) -> bool:
        """Whether the two surely have no element in common."""
        pairs = ((a.bottom, b.top, a.right, b.left) for a, b in ((self, other), (other, self)))
        return any(at_most(bottom, top) or at_most(right, left) for bottom, top, right, left in pairs)

    def overlap(self, other: Rectangle) -> Rectangle | None:
        """What the two have in common, or None if that depends on the symbols. They must not miss each other."""
        edges = [(x.top, x.left, -x.bottom, -x.right) for x in (self, other)]
        inner = [b if at_most(a, b) else a if at_most(b, a) else None for a, b in zip(*edges, strict=True)]
        top, left, bottom, right = inner
        return None if None in inner else Rectangle.between(top, left, -bottom, -right)  # type: ignore[operator]

    def around(self, hole: Rectangle) -> list[Rectangle]:
        """Up to four rectangles that cover the rest of this one."""
        strips = (
            (self.top, self.left, hole.top, self.right),
            (hole.top, self.left, hole.bottom, hole.left),
            (hole.top, hole.right, hole.bottom, self.right),
            (hole.bottom, self.left, self.bottom, self.right),
        )
        return [x for x in (Rectangle.between(*strip) for strip in strips) if x.rows != 0 != x.cols]


class Region(NamedTuple):
    """What a view takes from each matrix of a batch."""

    part: Rectangle
    #: Whether it has the columns first.
    is_turned: bool = False
    #: Whether it takes only the diagonal of its rectangle, which is a square.
    is_diagonal: bool = False


def region_of(layout: Layout, shape: Shape) -> Region | None:
    """What `layout` takes from an array of `shape`, if that is a block or a run of a diagonal."""
    *batch, height, width = shape
    leading = [axis for axis in Layout.dense(shape).axes[: len(batch)] if axis[0] != 1]
    axes = [axis for axis in layout.axes if axis[0] != 1]
    while axes[2:] and axes[0][1] == 0:  # a broadcast to a larger batch
        axes.pop(0)
    if axes[: len(leading)] != leading or layout.size == 0 or 1 in (height, width):
        return None
    extents = {stride: extent for extent, stride in axes[len(leading) :]}
    down, across, along = (extents.get(tidy(stride)) for stride in (width, 1, width + 1))
    if len(axes) - len(leading) != (1 if along is not None else (down is not None) + (across is not None)):
        return None
    top, left = divmod(layout.offset, width) if is_fixed(layout.offset, width) else _divided(layout.offset, width)
    part = Rectangle(top, left, *(next(x for x in (along, own, 1) if x is not None) for own in (down, across)))
    if not all(map(at_most, (0, 0, part.bottom, part.right), (top, left, height, width))):
        return None
    return Region(part, [*extents] == [1, width], along is not None)


def _divided(offset: Size, width: Size) -> tuple[Size, Size]:
    top, left = map(tidy, sympy.div(offset, width))
    if not (is_fixed(top) or top.is_integer):
        return 0, offset
    return (top, left) if at_most(0, left) else (tidy(top - 1), tidy(left + width))
