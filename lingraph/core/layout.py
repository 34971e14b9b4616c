"""Strided views of an array, as NumPy has them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import sympy

from lingraph.core.sizes import Shape, Size, difference, is_fixed, quotient, tidy


@dataclass(frozen=True)
class Layout:
    """Element i of the view is element `offset + sum(i * strides)` of an array in C order."""

    shape: Shape
    strides: Shape
    offset: Size = 0

    def __post_init__(self) -> None:
        # One spelling for each view, so that equal views compare equal.
        empty = 0 in self.shape
        strides = (0 if empty or extent == 1 else s for extent, s in zip(self.shape, self.strides, strict=True))
        object.__setattr__(self, "shape", tuple(map(tidy, self.shape)))
        object.__setattr__(self, "strides", tuple(map(tidy, strides)))
        object.__setattr__(self, "offset", 0 if empty else tidy(self.offset))

    @classmethod
    def dense(cls, shape: Sequence[Size], offset: Size = 0) -> Layout:
        return cls(tuple(shape), tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))), offset)

    @classmethod
    def of_axes(cls, axes: Iterable[tuple[Size, Size]], offset: Size) -> Layout:
        pairs = list(axes)
        return cls(tuple(extent for extent, _ in pairs), tuple(stride for _, stride in pairs), offset)

    @property
    def axes(self) -> list[tuple[Size, Size]]:
        return list(zip(self.shape, self.strides, strict=True))

    @property
    def size(self) -> Size:
        return math.prod(self.shape)

    @property
    def is_dense(self) -> bool:
        return self == Layout.dense(self.shape, self.offset)

    @property
    def repeats(self) -> bool:
        return self.size != 0 and any(extent != 1 and stride == 0 for extent, stride in self.axes)

    @property
    def is_apart(self) -> bool:
        """Whether the view surely has no element twice, because each axis steps over all those inside it."""
        pending = [(extent, -stride if is_backwards(stride) else stride) for extent, stride in self.axes if extent != 1]
        reach: Size = 0
        while pending:
            gaps = {axis: gap for axis in pending if is_fixed(gap := difference(axis[1], reach)) and gap > 0}
            # In an array that has elements, a stride that is a product of its sides is at least 1.
            gaps = gaps or {axis: 1 for axis in pending if reach == 0 and _is_product(axis[1])}
            if not gaps:
                return False
            pending.remove(axis := min(gaps, key=gaps.__getitem__))
            reach += (axis[0] - 1) * axis[1]
        return True

    def permuted(self, order: Iterable[int]) -> Layout:
        return Layout.of_axes((self.axes[axis] for axis in order), self.offset)

    def sliced(self, axis: int, start: Size, extent: Size, step: int = 1) -> Layout:
        """The view of `extent` indices from `start` along an axis."""
        axes = self.axes
        axes[axis] = extent, self.strides[axis] * step
        return Layout.of_axes(axes, self.offset + start * self.strides[axis])

    def indexed(self, axis: int, position: Size) -> Layout:
        """The view of one position along an axis, without that axis."""
        axes = self.axes
        return Layout.of_axes(axes[:axis] + axes[axis + 1 :], self.offset + position * self.strides[axis])

    def moved(self, distance: Size) -> Layout:
        return Layout(self.shape, self.strides, self.offset + distance)

    def diagonal(self) -> Layout:
        """The layout of the main diagonal of each matrix, which must be square."""
        return Layout.of_axes([*self.axes[:-2], (self.shape[-1], sum(self.strides[-2:]))], self.offset)

    def inverse(self, shape: Shape) -> tuple[Layout, Layout] | None:
        """If this view has each element of an array of `shape` once, the two views in turn that give that back."""
        dense = Layout.dense(self.shape)
        order: list[int] = []
        pending, step = [axis for axis, extent in enumerate(self.shape) if extent != 1], 1
        first: Size = 0
        while found := [axis for axis in pending if self.strides[axis] in (step, -step)]:
            pending.remove(axis := found[0])
            order.insert(0, axis)
            if self.strides[axis] != step:
                dense = dense.sliced(axis, self.shape[axis] - 1, self.shape[axis], -1)
                first += step * (self.shape[axis] - 1)
            step = tidy(step * self.shape[axis])
        if pending or step != tidy(math.prod(shape)) or self.offset != tidy(first):
            return None
        return dense.permuted(order), Layout.dense(shape)

    def broadcast(self, shape: Shape) -> Layout:
        return Layout(shape, (0,) * (len(shape) - len(self.shape)) + self.strides, self.offset)

    def reshaped(self, shape: Shape) -> Layout | None:
        """The layout of the same elements in a new shape, or None if that takes a copy."""
        if self.size == 0 or self.is_dense:
            return Layout.dense(shape, self.offset)
        runs, strides = merged(self.axes), []
        for extent in reversed(shape):
            length, stride = runs.pop() if extent != 1 and runs else (1, 0)
            if (rest := quotient(length, extent)) is None:
                return None
            if rest != 1:
                runs.append((rest, stride * extent))
            strides.append(stride)
        return Layout(shape, tuple(reversed(strides)), self.offset)

    def within(self, base: Layout) -> Layout | None:
        """This view of an array that is itself laid out as `base`, or None if no strides describe that."""
        if base.is_dense or self.size == 0:
            return Layout(self.shape, self.strides, self.offset + base.offset)
        if self == Layout.dense(base.shape):
            return base
        if not is_fixed(self.offset, *self.shape, *self.strides, *base.shape):
            return self._of_whole_axes(base)
        runs = merged(base.axes)
        shape, strides = zip(*runs, strict=True)
        origin = unravel(self.offset, shape)
        low, high, result = list(origin), list(origin), []
        for extent, stride in self.axes:
            move = [b - a for a, b in zip(origin, unravel(self.offset + stride, shape), strict=True)]
            for axis, step in enumerate(move):
                (high if step > 0 else low)[axis] += step * (extent - 1)
            result.append(_dot(move, strides))
        if min(low) < 0 or any(last >= size for last, size in zip(high, shape, strict=True)):
            return None
        return Layout(self.shape, tuple(result), base.offset + _dot(origin, strides))

    def _of_whole_axes(self, base: Layout) -> Layout | None:
        """`within` for symbolic sizes. It recognises whole axes in any order, their diagonals, and broadcasts."""
        free, axes = [*zip(Layout.dense(base.shape).axes, base.strides, strict=True)], []
        for extent, stride in self.axes:
            alike = [x for x in free if x[0][0] == extent]
            choices = itertools.chain.from_iterable(itertools.combinations(alike, count) for count in range(3))
            walked = next((x for x in choices if tidy(sum(dense for (_, dense), _ in x)) == stride), None)
            if walked is None or self.offset != 0:
                return None
            free = [x for x in free if x not in walked]
            axes.append((extent, sum(actual for _, actual in walked)))
        return Layout.of_axes(axes, base.offset)


def is_backwards(stride: Size) -> bool:
    """Whether a stride is negative, or if symbolic, has a leading minus sign."""
    return bool(stride < 0 if is_fixed(stride) else stride.could_extract_minus_sign())


def _is_product(stride: Size) -> bool:
    return not is_fixed(stride) and all(x.is_Symbol or x.is_positive for x in sympy.Mul.make_args(stride))


def merged(axes: Iterable[tuple[Size, Size]]) -> list[tuple[Size, Size]]:
    """The same walk through memory in as few (extent, stride) loops as possible."""
    runs: list[tuple[Size, Size]] = []
    for extent, stride in axes:
        if extent != 1:
            outer = runs.pop()[0] if runs and runs[-1][1] == tidy(extent * stride) else 1
            runs.append((outer * extent, stride))
    return runs


def unravel(position: int, shape: Shape) -> list[int]:
    """The index of the element at this position in C order."""
    return [position // math.prod(shape[axis + 1 :]) % extent for axis, extent in enumerate(shape)]


def _dot(a: Iterable[Size], b: Iterable[Size]) -> Size:
    return sum(x * y for x, y in zip(a, b, strict=True))
