"""A step's iteration space: the dimensions along which it can work on blocks, and how its operands follow them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lingraph.core.iteration import Axes, IterationSpace, Piece, axis_names, broadcast_axes
from lingraph.core.layout import Layout
from lingraph.core.operation import Operation
from lingraph.core.sizes import Shape, is_fixed
from lingraph.core.structure import Blank, Update, View, view
from lingraph.core.values import ArrayType, Step, Value, apply
from lingraph.transforms.partition.blocks import Block
from lingraph.transforms.partition.operands import Operand, Span

#: Gives the block of a value that has these spans.
Fetch = Callable[[Value, tuple[Span, ...]], Value]


@dataclass(frozen=True, eq=False, kw_only=True)
class Space(IterationSpace):
    """The iteration space of one step."""

    step: Step
    #: For a structural operation, gives one block of its outputs. None where the operation itself will do.
    build: Callable[[Block, Sequence[Span], Sequence[Value]], Sequence[Value]] | None = None

    @functools.cached_property
    def operands(self) -> list[Operand]:
        return [*map(Operand.of, self.step.outputs if isinstance(self.step.operation, View) else self.step.inputs)]

    @functools.cached_property
    def grains(self) -> dict[int, int]:
        """The dimensions that can be cut, and what the size of their blocks must be a multiple of."""
        grains = {dimension: 1 for dimension, extent in enumerate(self.extents) if is_fixed(extent)}
        for operand, axes in zip(self.operands, self.inputs, strict=True):
            for cut, dimension in zip(operand.cuts, axes, strict=True):
                if dimension is not None and dimension in grains:
                    grains[dimension] = math.lcm(grains[dimension], cut.ratio.denominator) if cut else 0
        return {dimension: grain for dimension, grain in grains.items() if 0 < grain < self.extents[dimension]}

    def needs(self, spans: Sequence[Span]) -> list[tuple[Span, ...]]:
        """For the block at `spans`, the part that it needs of the array behind each operand."""
        pairs = zip(self.operands, self.inputs, strict=True)
        return [operand.needs(following(axes, operand.layout.shape, spans)) for operand, axes in pairs]

    def gives(self, spans: Sequence[Span]) -> list[tuple[Span, ...]]:
        """For the block at `spans`, the part of each output that it computes."""
        return [following(axes, x.shape, spans) for axes, x in zip(self.outputs, self.step.outputs, strict=True)]

    def run(self, block: Block, spans: Sequence[Span], fetch: Fetch) -> Sequence[Value]:
        """Makes the steps that compute one block of its outputs."""
        inputs = []
        for operand, axes, needed in zip(self.operands, self.inputs, self.needs(spans), strict=True):
            base, shape = fetch(operand.base, needed), block.shape(following(axes, operand.layout.shape, spans))
            inputs.append(view(base, operand.layout_in(needed, base.shape, shape)))
        return self.on_block(block, spans, inputs)

    def on_block(self, block: Block, spans: Sequence[Span], inputs: Sequence[Value]) -> Sequence[Value]:
        if self.build:
            return self.build(block, spans, inputs)
        if not (isinstance(node := self.step.operation, Operation) and self.extents):
            return apply(node, *inputs)
        piece = Piece(block.shape(spans), [span.grid is not None for span in spans], lambda i: block.first(spans[i]))
        return block.tagged(node, spans[: self.batch]).on_block(piece, *inputs)


def rematerialized(value: Value, block: Block, spans: Sequence[Span]) -> Value:
    """A block of a constant or pattern, computed where it is needed."""
    assert value.step
    space = space_of_node(value.step)
    pairs = zip(value.step.inputs, space.inputs, strict=True)
    return space.on_block(
        block, spans, [rematerialized(x, block, following(axes, x.shape, spans)) for x, axes in pairs]
    )[0]


def following(axes: Axes, shape: Shape, spans: Sequence[Span]) -> tuple[Span, ...]:
    """The spans of an array whose `axes` follow these dimensions. An axis that follows none is whole."""
    return tuple(Span.whole(extent) if i is None else spans[i] for i, extent in zip(axes, shape, strict=True))


def space_of_node(step: Step) -> Space:
    """The dimensions along which a step without bodies can be split."""
    node, shape = step.operation, step.outputs[0].shape
    every = tuple(range(len(shape)))
    each_axis = functools.partial(Space, axis_names(every), shape, outputs=[every], step=step)
    match node:
        case View():
            return each_axis([every], build=lambda block, spans, inputs: inputs)
        case Blank(type_):
            return each_axis([], build=lambda block, spans, _: apply(Blank(ArrayType(block.shape(spans), type_.dtype))))
        case Update(layout):
            return _of_update(step, layout)
        case Operation() if own := node.iteration_space(*(value.type for value in step.inputs)):
            return Space(**vars(own), step=step)
    inputs, outputs = ([(None,) * x.type.ndim for x in values] for values in (step.inputs, step.outputs))
    return Space((), (), inputs, outputs, step=step)  # it can't be split


def _of_update(step: Step, layout: Layout) -> Space:
    """The space of an Update, which can be split along the axes of which it writes every index."""
    base, target = step.inputs[0], Operand(step.inputs[0], layout)
    sources = [cut.source if cut and target.is_aligned(i) else None for i, cut in enumerate(target.cuts)]
    carried = [source for source in sources if source is not None]
    own, seen = (
        tuple(carried.index(x) if x in carried else None for x in xs) for xs in (range(base.type.ndim), sources)
    )

    def build(block: Block, spans: Sequence[Span], inputs: Sequence[Value]) -> Sequence[Value]:
        shape = block.shape(following(seen, target.layout.shape, spans))
        return apply(Update(target.layout_in(following(own, base.shape, spans), inputs[0].shape, shape)), *inputs)

    extents = tuple(base.shape[axis] for axis in carried)
    return Space(
        axis_names(carried), extents, [own, broadcast_axes(step.inputs[1].shape, seen)], [own], step=step, build=build
    )
