"""Reads a view as some rows and columns of every matrix in a batch."""

from typing import NamedTuple

import sympy

from lingraph.core.layout import Layout
from lingraph.core.sizes import Shape, Size, is_fixed, same_size, tidy

Range = tuple[Size, Size, Size]  # start, extent, step


class Block(NamedTuple):
    """The rows and columns that a view takes from each matrix."""

    rows: Range
    cols: Range
    #: Whether the view has the columns first.
    is_turned: bool

    def layout(self, shape: Shape) -> Layout:
        """The layout of this block in an array of `shape`, with the rows first."""
        return Layout.dense(shape).sliced(-2, *self.rows).sliced(-1, *self.cols)


def block_of(layout: Layout, shape: Shape) -> Block | None:
    """The block that `layout` takes from every matrix of an array of `shape`, or None if it is another kind of view."""
    (*batch, height, width), axes = shape, [axis for axis in layout.axes if axis[0] != 1]
    leading = [axis for axis in Layout.dense(shape).axes[: len(batch)] if axis[0] != 1]
    if axes[: len(leading)] != leading or 0 in (*shape, *layout.shape):
        return None
    top, left = _divided(layout.offset, width)
    ranges: dict[bool, Range] = {}  # by whether it runs down
    for extent, stride in axes[len(leading) :]:
        down, across = _divided(stride, width)
        runs_down = across == 0
        step = down if runs_down else stride
        if runs_down in ranges or not is_fixed(step) or step == 0:
            return None
        ranges[runs_down] = top if runs_down else left, extent, step
    block = Block(ranges.get(True, (top, 1, 1)), ranges.get(False, (left, 1, 1)), list(ranges) == [False, True])
    return block if _is_inside(block.rows, height) and _is_inside(block.cols, width) else None


def _divided(size: Size, width: Size) -> tuple[Size, Size]:
    if is_fixed(size, width):
        return divmod(size, width)  # type: ignore[no-any-return]
    quotient, remainder = map(tidy, sympy.div(size, width))
    if not (is_fixed(quotient) or quotient.is_integer):
        return 0, size
    return (quotient - 1, tidy(remainder + width)) if is_fixed(remainder) and remainder < 0 else (quotient, remainder)


def _is_inside(indices: Range, size: Size) -> bool:
    """Whether the indices lie in an axis of this size. If it is symbolic, only 0 and size - 1 are known to."""
    start, extent, step = indices
    ends = start, tidy(start + (extent - 1) * step)
    return all(end == 0 or same_size(end, size - 1) or (is_fixed(end, size) and 0 <= end < size) for end in ends)
