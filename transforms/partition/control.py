"""The iteration space of a loop or branch: the axes that pass through all of its steps with no exchange."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

from networkx.utils import UnionFind

from lingraph.core.iteration import Axes
from lingraph.core.structure import Cond, Scan, While
from lingraph.core.values import ArrayType, Function, Step, Value, apply
from lingraph.transforms.partition.blocks import Block
from lingraph.transforms.partition.operands import Span
from lingraph.transforms.partition.spaces import Space, following, space_of_node

#: What an axis is tied to if it can't be cut.
WHOLE = "whole"


def space_of(step: Step) -> Space:
    """The dimensions along which a step can be split. A loop's or branch's follow from the steps in its bodies."""
    if not isinstance(step.operation, Scan | While | Cond):
        return space_of_node(step)
    bodies = step.operation.bodies
    spaces = {inner: space_of(inner) for body in bodies.values() for inner in body.steps}
    ties = UnionFind()
    for tied in (*_ties_across(step), *(pair for space in spaces.values() for pair in _ties_within(space))):
        ties.union(*tied)
    # Operands are named by position, because one value may be given twice.
    outer = [[(i, axis) for axis in range(x.type.ndim)] for i, x in enumerate((*step.inputs, *step.outputs))]
    inner = [[(space, i) for i in range(len(space.extents))] for space in spaces.values()]
    for members in list[Sequence[Hashable]]([*outer, *inner]):
        roots = [ties[member] for member in members]
        ties.union(WHOLE, *(root for root in roots if roots.count(root) > 1))
    sizes = [size for x in (*step.inputs, *step.outputs) for size in x.shape]
    extents = {ties[key]: size for key, size in zip((key for keys in outer for key in keys), sizes, strict=True)}
    extents.pop(ties[WHOLE], None)
    dimensions = {root: number for number, root in enumerate(extents)}

    def axes(owner: Hashable, rank: int) -> Axes:
        return tuple(dimensions.get(ties[owner, axis]) for axis in range(rank))

    def narrowed(body: Function, block: Block, spans: Sequence[Span]) -> Function:
        shapes = (block.shape(following(axes(x, x.type.ndim), x.shape, spans)) for x in body.parameters)
        parameters = tuple(Value(ArrayType(shape, x.dtype)) for shape, x in zip(shapes, body.parameters, strict=True))
        new = dict(zip(body.parameters, parameters, strict=True))
        for space in (spaces[inner] for inner in body.steps):
            own = following(axes(space, len(space.extents)), space.extents, spans)
            new.update(zip(space.step.outputs, space.run(block, own, lambda value, _: new[value]), strict=True))
        return Function(parameters, tuple(new[value] for value in body.results))

    def build(block: Block, spans: Sequence[Span], inputs: Sequence[Value]) -> Sequence[Value]:
        return apply(step.operation.map_bodies(lambda body: narrowed(body, block, spans)), *inputs)

    around, count = [axes(i, len(keys)) for i, keys in enumerate(outer)], len(step.inputs)
    return Space(
        ["batch"] * len(extents), tuple(extents.values()), around[:count], around[count:], step=step, build=build
    )


def _ties_across(step: Step) -> Iterator[Sequence[Hashable]]:
    """The axes that must be cut alike, between a step's operands and its bodies' parameters and results."""
    node, count = step.operation, len(step.inputs)
    for name, body in node.bodies.items():
        pairs = [*enumerate(body.parameters, node.own_inputs)]
        if name == "condition":
            yield WHOLE, *((body.results[0], axis) for axis in range(body.results[0].type.ndim))
        else:
            pairs += [*enumerate(body.results, count), *enumerate(body.results[: node.carry_count])]
        for position, value in pairs:
            stacked = (*step.inputs, *step.outputs)[position].type.ndim - value.type.ndim
            yield from (((position, stacked + axis), (value, axis)) for axis in range(value.type.ndim))
            yield WHOLE, *((position, axis) for axis in range(stacked))
    yield WHOLE, *((0, axis) for axis in range(step.inputs[0].type.ndim if node.own_inputs else 0))


def _ties_within(space: Space) -> Iterator[Sequence[Hashable]]:
    """The axes that must be cut alike, between a step's dimensions and the arrays that it reads and writes."""
    closed = {i for i in range(len(space.extents)) if space.grains.get(i) != 1} | space.reduced | space.positional
    yield WHOLE, *((space, dimension) for dimension in closed)
    for value, axes in zip(space.step.outputs, space.outputs, strict=True):
        yield from (((value, axis), WHOLE if i is None else (space, i)) for axis, i in enumerate(axes))
    for operand, axes in zip(space.operands, space.inputs, strict=True):
        followed: dict[int | None, Hashable] = {}
        for axis, (cut, dimension) in enumerate(zip(operand.cuts, axes, strict=True)):
            if cut and dimension is not None and operand.is_aligned(axis):
                followed[cut.source] = space, dimension
            elif dimension is not None:
                yield WHOLE, (space, dimension)
        yield from (((operand.base, axis), followed.get(axis, WHOLE)) for axis in range(operand.base.type.ndim))
