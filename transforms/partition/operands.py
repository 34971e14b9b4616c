"""Which part of an array a block of a view needs. Views cost nothing within a block, so they are never stored."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from lingraph.core.layout import Layout
from lingraph.core.sizes import Shape, is_fixed, pieces
from lingraph.core.structure import View
from lingraph.core.values import Value

#: For an array of at least this many bytes, a view of a few rows gets only those rows.
WORTH_CROPPING = 1 << 20


class Span(NamedTuple):
    """A stretch of an axis, in blocks of `size`. The position along axis `grid` of a grid of tasks selects one."""

    start: int
    stop: int
    size: int
    grid: int | None = None

    @classmethod
    def whole(cls, extent: int) -> Span:
        return cls(0, extent, extent)

    @property
    def blocks(self) -> int:
        return 1 if self.grid is None else int(pieces(self.stop - self.start, self.size))

    def length(self, position: Sequence[int]) -> int:
        if self.grid is None:
            return self.size
        return min(self.size, self.stop - self.start - position[self.grid] * self.size)


class Cut(NamedTuple):
    """Index i of a view's axis lies at `start + i * ratio` of the array's axis `source`, or is broadcast."""

    source: int | None
    start: int = 0
    ratio: Fraction = Fraction(1)


@dataclass(frozen=True)
class Operand:
    """A step's input, as a layout on the stored array behind it."""

    base: Value
    layout: Layout

    @classmethod
    def of(cls, value: Value) -> Operand:
        if value.step and isinstance(value.operation, View):
            return cls(value.step.inputs[0], value.operation.layout)
        return cls(value, Layout.dense(value.shape))

    @cached_property
    def _is_regular(self) -> bool:
        layout = self.layout
        return is_fixed(*self.base.shape, *layout.shape, *layout.strides, layout.offset) and layout.size > 0

    @cached_property
    def cuts(self) -> list[Cut | None]:
        """The Cut of each axis, or None for one whose blocks are no blocks of the array, such as a diagonal."""
        return [self._cut(axis) if self._is_regular else None for axis in range(len(self.layout.shape))]

    def _cut(self, axis: int) -> Cut | None:
        axes, shape = self.layout.axes, self.base.shape
        extent, stride = axes.pop(axis)
        if stride <= 0:
            return None if stride else Cut(None)
        source = next(i for i in range(len(shape)) if math.prod(shape[i + 1 :]) <= (extent - 1) * stride)
        unit, period = math.prod(shape[source + 1 :]), math.prod(shape[source:])
        # The other axes either skip whole periods, or have to stay within one step of this one.
        reaches = [(count - 1) * step for count, step in axes if step % period]
        start, first = divmod(self.layout.offset % period, unit)
        low, high = first + sum(min(x, 0) for x in reaches), first + sum(max(x, 0) for x in reaches)
        fits = low >= 0 and high < stride and start * unit + (extent - 1) * stride + high < period
        return Cut(source, start, Fraction(stride, unit)) if fits else None

    def is_aligned(self, axis: int) -> bool:
        """Whether the axis is broadcast, or is one of the array's own."""
        cut = self.cuts[axis]
        if cut is None or cut.source is None:
            return cut is not None
        return bool(cut.ratio == 1 and self.base.shape[cut.source] == self.layout.shape[axis])

    def needs(self, seen: Sequence[Span]) -> tuple[Span, ...]:
        """The stored array's spans that are needed for these spans of the view, each of which covers a whole axis."""
        shape = self.base.shape
        spans = [*map(Span.whole, shape)]
        if self._is_regular and self.base.type.size * self.base.dtype.itemsize >= WORTH_CROPPING:
            reaches, row = [(extent - 1) * stride for extent, stride in self.layout.axes], math.prod(shape[1:])
            first, last = ((self.layout.offset + sum(end(x, 0) for x in reaches)) // row for end in (min, max))
            spans[0] = Span(first, last + 1, last + 1 - first)
        for cut, span in zip(self.cuts, seen, strict=True):
            if cut and cut.source is not None and span.grid is not None:
                stop = min(cut.start + math.ceil(span.stop * cut.ratio), shape[cut.source])
                spans[cut.source] = Span(cut.start, stop, int(span.size * cut.ratio), span.grid)
        return tuple(spans)

    def layout_in(self, spans: Sequence[Span], block: Shape, shape: Shape) -> Layout:
        """The view, of that `shape`, on a `block` of the array that has these spans."""
        strides, offset = self.layout.strides, self.layout.offset
        for axis, (span, length) in enumerate(zip(spans, block, strict=True)):
            if length != self.base.shape[axis]:
                unit = math.prod(self.base.shape[axis + 1 :])
                period = self.base.shape[axis] * unit
                strides = tuple(step if step % period else step // period * length * unit for step in strides)
                offset = offset // period * length * unit + offset % period - span.start * unit
        return Layout(shape, strides, offset)
