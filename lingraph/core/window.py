"""The part of an array that a memlet selects."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from typing import NamedTuple

import dace
import numpy as np

from lingraph.core.errors import GraphError
from lingraph.core.sizes import Shape, Size, as_size, broadcast, is_fixed, range_length, same_shape, same_size
from lingraph.core.values import ArrayType


class Span(NamedTuple):
    """The indices that a memlet takes from one dimension of `size`."""

    start: Size
    step: Size
    extent: Size
    size: Size

    @property
    def last(self) -> Size:
        return self.start + (self.extent - 1) * self.step

    def is_inside(self) -> bool:
        """Whether the indices are known to exist, whatever the symbols are."""
        if is_fixed(*self):
            return self.extent == 0 or all(0 <= i < self.size for i in (self.start, self.last))
        return self.start == 0 and self.step == 1 and same_size(self.extent, self.size)


def spans_of(sdfg: dace.SDFG, name: str, subset: dace.subsets.Range) -> tuple[Span, ...]:
    """The range that a memlet's subset takes along each dimension of the array `name`."""
    array, constants, spans = sdfg.arrays[name], sdfg.constants, []
    for bounds, *layout in zip(subset.ndrange(), array.offset, array.shape, strict=True):
        start, last, step, offset, size = (as_size(x, constants) for x in (*bounds, *layout))
        if step == 0:
            raise GraphError(f"{name}[{subset}] has a step of 0")
        spans.append(Span(start + offset, step, range_length(start, last, step), size))
    return tuple(spans)


@dataclass(frozen=True)
class Window:
    """A shape and strides over a memlet's elements, which need not have the memlet's rank."""

    edge: dace.sdfg.graph.MultiConnectorEdge
    dtype: np.dtype
    spans: tuple[Span, ...]
    shape: Shape
    strides: Shape

    @classmethod
    def of(cls, sdfg: dace.SDFG, edge: dace.sdfg.graph.MultiConnectorEdge) -> Window:
        memlet = edge.data
        array = sdfg.arrays.get(memlet.data)
        if not isinstance(array, dace.data.Array | dace.data.Scalar) or type(array.dtype) is not dace.typeclass:
            raise GraphError(f"{memlet.data} is not an array of numbers")
        subset = memlet.subset or dace.subsets.Range.from_array(array)
        if len(subset) != len(array.shape):
            raise GraphError(f"{memlet} has {len(subset)} dimensions, but the array has {len(array.shape)}")
        if any(tile != 1 for tile in subset.tile_sizes):
            raise GraphError(f"{memlet} is tiled, which no strides can describe")

        spans = spans_of(sdfg, memlet.data, subset)
        if any(is_fixed(*span) and not span.is_inside() for span in spans):
            raise GraphError(f"{memlet} reaches outside the array")
        strides = (
            as_size(stride, sdfg.constants) * span.step for stride, span in zip(array.strides, spans, strict=True)
        )
        return cls(edge, array.dtype.as_numpy_dtype(), spans, tuple(span.extent for span in spans), tuple(strides))

    @property
    def type(self) -> ArrayType:
        return ArrayType(self.shape, self.dtype)

    def squeezings(self) -> list[Window]:
        """Every distinct way to drop some dimensions of extent 1."""
        choices = [(True, False) if extent == 1 else (True,) for extent in self.shape]
        shapes = {tuple(itertools.compress(self.shape, kept)): None for kept in itertools.product(*choices)}
        return [window for shape in shapes if (window := self.reshaped(shape))]

    def stretched(self, shape: Shape) -> Window:
        """Broadcast to `shape` if that is possible, and else unchanged."""
        result = broadcast([self.shape, shape])
        if result is None or not same_shape(result, shape):
            return self
        strides = tuple(0 if extent == 1 else stride for extent, stride in zip(self.shape, self.strides, strict=True))
        return replace(self, shape=shape, strides=(0,) * (len(shape) - len(strides)) + strides)

    def reshaped(self, shape: Shape) -> Window | None:
        """The same elements with dimensions of extent 1 added or dropped, if that gives `shape`."""
        long = [(extent, stride) for extent, stride in zip(self.shape, self.strides, strict=True) if extent != 1]
        if not same_shape(tuple(extent for extent, _ in long), tuple(extent for extent in shape if extent != 1)):
            return None
        strides = iter(stride for _, stride in long)
        return replace(self, shape=shape, strides=tuple(0 if extent == 1 else next(strides) for extent in shape))
