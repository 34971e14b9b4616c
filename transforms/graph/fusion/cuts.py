"""How a step runs on one block of a long axis, where it can."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lingraph.core.iteration import Axes, IterationSpace, Piece
from lingraph.core.layout import Layout
from lingraph.core.matrix_operation import MatrixOperation
from lingraph.core.sizes import Shape, Size, is_fixed, nominal, quotient, symbols_in
from lingraph.core.structure import Blank, Cond, Scan, Update, View, is_fallback, view
from lingraph.core.values import ArrayType, Function, Step, Value, apply
from lingraph.library_nodes.elementwise import FormulaNode, function_of
from lingraph.library_nodes.reduce import COMBINERS, NEUTRAL, Reduce
from lingraph.library_nodes.unrolled import Unrolled

#: The most elements of a matrix that every block reads or adds to, and the most pieces of memory in a block.
LARGEST_SHARED, MOST_PIECES = 4096, 64
#: The reductions whose partial results can be combined even if a block is empty, by the function that does that.
KINDS = {function: kind for kind, function in COMBINERS.items() if kind in NEUTRAL}
Splittable = FormulaNode | Reduce | MatrixOperation | Unrolled


class Cut(NamedTuple):
    """The axis of each operand along which a step takes or gives blocks. None stands for the whole operand."""

    inputs: Axes
    outputs: Axes
    #: The kind of reduction that combines the blocks' outputs, if they are partial results.
    combine: str = ""
    #: For each way to fail that names an entry of a batch, whether the cut is along its first axis.
    failures: frozenset[bool] = frozenset()


def resized(shape: Shape, axis: int | None, extent: Size) -> Shape:
    """The shape with another extent along one axis."""
    return shape if axis is None else (*shape[:axis], extent, *shape[axis + 1 :])


def cut_of(step: Step, length: Size) -> Cut | None:
    """How the step works on blocks of an axis of this length, if it can and they are quick to reach."""
    node, values = step.operation, (*step.inputs, *step.outputs)
    sides = {side for value in values for side in value.shape}
    if length not in sides or 0 in sides:
        return None
    if isinstance(node, Scan):
        return _of_loop(step, node, length)
    if isinstance(node, View | Update):
        return _of_view(step, node.layout, length)
    if isinstance(node, Blank):
        return Cut((), (_axis(step.outputs[0], length),))
    if not isinstance(node, Splittable) or not is_fixed(*(sides - {length})):
        return None
    cut = _of_node(step, node, length)
    is_scattered = cut and any(
        _pieces(x, i) > MOST_PIECES for x, i in zip(values, cut.inputs + cut.outputs, strict=True)
    )
    return None if is_scattered else cut


def on_block(step: Step, cut: Cut, length: Size, height: Size, inputs: Sequence[Value]) -> Sequence[Value]:
    """The step's outputs for a block of this height, given those blocks of its inputs."""
    node = step.operation
    if isinstance(node, Scan | Cond):
        return apply(node.map_bodies(lambda body: _narrowed_body(body, length, height)), *inputs)
    if isinstance(node, View | Update):
        layout = _narrowed(node.layout, step.inputs[0].shape, cut.inputs[0], length, height)
        assert layout
        return [view(inputs[0], layout)] if isinstance(node, View) else apply(Update(layout), *inputs)
    if isinstance(node, Blank):
        return apply(Blank(_block_type(step.outputs[0], length, height)))
    assert isinstance(node, Splittable)
    space, dimension = _dimension(step, node, length)
    assert space
    is_cut = [i == dimension for i in range(len(space.extents))]
    return node.on_block(Piece(resized(space.extents, dimension, height), is_cut, lambda _: None), *inputs)


def _axis(value: Value, length: Size) -> int | None:
    return value.shape.index(length) if length in value.shape else None


def _block_type(value: Value, length: Size, height: Size) -> ArrayType:
    return ArrayType(resized(value.shape, _axis(value, length), height), value.dtype)


def _pieces(value: Value, axis: int | None) -> float:
    """In how many separate pieces of memory a block lies."""
    layout = value.operation.layout if isinstance(value.operation, View) else Layout.dense(value.shape)
    stride = 0 if axis is None else abs(nominal(layout.strides[axis]))
    return math.prod(nominal(extent) for extent, other in layout.axes if abs(nominal(other)) > stride > 0)


def _dimension(step: Step, node: Splittable, length: Size) -> tuple[IterationSpace | None, int | None]:
    """The node's iteration space, and the dimension that the first long axis of its largest operand follows."""
    if not (space := node.iteration_space(*(x.type for x in step.inputs))):
        return None, None
    operands = zip((*step.outputs, *step.inputs), (*space.outputs, *space.inputs), strict=True)
    value, axes = max(((x, axes) for x, axes in operands if length in x.shape), key=lambda x: nominal(x[0].type.size))
    return space, axes[value.shape.index(length)] if len(axes) == value.type.ndim else None


def _of_node(step: Step, node: Splittable, length: Size) -> Cut | None:
    if node.pins or node.implementation not in (None, "auto") or (isinstance(node, Reduce) and node.accumulate):
        return None
    if isinstance(node, FormulaNode) and (node.can_fail() or node.tables):
        return None
    space, dimension = _dimension(step, node, length)
    if not space or dimension is None or dimension in space.positional:
        return None
    inputs, outputs = (
        tuple(axes.index(dimension) if dimension in axes else None for axes in operands)
        for operands in (space.inputs, space.outputs)
    )
    is_reduced = dimension in space.reduced
    whole = [x for x, axis in zip(step.inputs + step.outputs, inputs + outputs, strict=True) if axis is None]
    are_small = all(is_fixed(*x.shape) and x.type.size <= LARGEST_SHARED for x in whole)
    if not are_small and (is_reduced or isinstance(node, MatrixOperation)):
        return None
    if is_reduced and space.combine not in KINDS:
        return None
    failures = frozenset([dimension == 0] if node.can_fail() and space.batch else ())
    if node.can_fail() and 0 < dimension < space.batch:
        return None
    return Cut(inputs, outputs, KINDS[space.combine] if is_reduced else "", failures)


def _of_view(step: Step, layout: Layout, length: Size) -> Cut | None:
    """For a view of the first input, which an Update writes its second to."""
    if length not in layout.shape:
        return None
    base, axis = step.inputs[0], layout.shape.index(length)
    along = (length, layout.strides[axis])
    source = next((i for i, x in enumerate(Layout.dense(base.shape).axes) if x == along), None)
    if not _narrowed(layout, base.shape, source, length, 2):
        return None
    if isinstance(step.operation, View):
        return Cut((source,), (axis,))
    part = step.inputs[1]
    own = axis - len(layout.shape) + part.type.ndim
    return None if source is None else Cut((source, own if own >= 0 and part.shape[own] != 1 else None), (source,))


def _narrowed(layout: Layout, base: Shape, source: int | None, length: Size, height: Size) -> Layout | None:
    """The layout on a block of the base along `source`, if each row of the view lies in the same row of the base."""
    axis = layout.shape.index(length)
    shape = resized(layout.shape, axis, height)
    if source is None:
        return Layout(shape, layout.strides, layout.offset) if layout.strides[axis] == 0 else None
    row = layout.strides[axis]
    steps = [*resized(layout.strides, axis, 0), layout.offset]
    if source == 0:  # the view is inside its base, so it can't leave a row
        return None if symbols_in(*steps) & symbols_in(length) else Layout(shape, layout.strides, layout.offset)
    # Each step moves by whole slabs before the axis, and by some elements within a row.
    slab = length * math.prod(base[source + 1 :])
    parts = [divmod(x, slab) if is_fixed(x, slab) else (0, x) if is_fixed(x) else (quotient(x, slab), 0) for x in steps]
    if any(slabs is None or within < 0 for slabs, within in parts) or not is_fixed(row):
        return None
    if nominal(sum((extent - 1) * within for extent, (_, within) in zip((*shape, 2), parts, strict=True))) >= row:
        return None
    *strides, offset = (slabs * height * row + within for slabs, within in parts)
    return Layout(shape, resized(tuple(strides), axis, row), offset)


def _of_loop(step: Step, loop: Scan, length: Size) -> Cut | None:
    """A loop works on blocks if no step of its body mixes the entries along the axis."""
    if loop.parallel or symbols_in(loop.length, loop.first) & symbols_in(length) or loop.length == length:
        return None
    return _of_bodies(step, length)


def _of_bodies(step: Step, length: Size) -> Cut | None:
    if any(x.shape.count(length) > 1 for x in (*step.inputs, *step.outputs)):
        return None
    failures, counters = set[bool](), {*step.operation.bound_symbols}
    for body, inner in ((x, inner) for x in step.operation.bodies.values() for inner in x.steps):
        node, values = inner.operation, (*inner.inputs, *inner.outputs)
        axes = tuple(_axis(x, length) for x in values)
        if any(counters & symbols_in(*x.shape) for x in values) or node.calls_python:
            return None
        if set(axes) == {None}:
            if node.bodies or (node.can_fail() and any(x.type.ndim > 2 for x in values)):
                return None
            continue
        cut = _inside_loop(inner, length)
        if not cut or cut.inputs + cut.outputs != axes:
            return None
        if cut.combine and not (cut.combine == "logical_and" and _only_spares_fallbacks(body, inner.outputs[0])):
            return None
        failures |= cut.failures
    inputs, outputs = (tuple(_axis(x, length) for x in values) for values in (step.inputs, step.outputs))
    return Cut(inputs, outputs, failures=frozenset(failures))


def _inside_loop(step: Step, length: Size) -> Cut | None:
    """In a loop, a branch works on blocks too."""
    is_branch = isinstance(step.operation, Cond) and any(length in x.shape for x in (*step.inputs, *step.outputs))
    return _of_bodies(step, length) if is_branch else cut_of(step, length)


def _only_spares_fallbacks(body: Function, check: Value) -> bool:
    """Whether a check of all entries only decides if a fallback runs. Each block may then decide that for itself."""

    def is_such(user: Step) -> bool:
        if isinstance(user.operation, View) or function_of(user.outputs[0]) == "logical_and":
            return _only_spares_fallbacks(body, user.outputs[0])
        return is_fallback(user.operation) and check not in user.inputs[1:]

    return all(user and is_such(user) for user in body.users[check])


def _narrowed_body(body: Function, length: Size, height: Size) -> Function:
    def rule(step: Step, inputs: tuple[Value, ...]) -> Sequence[Value]:
        cut = _inside_loop(step, length)
        return on_block(step, cut, length, height, inputs) if cut else apply(step.operation, *inputs)

    parameters = tuple(Value(_block_type(x, length, height)) for x in body.parameters)
    return Function(parameters, body(*parameters, rule=rule))
