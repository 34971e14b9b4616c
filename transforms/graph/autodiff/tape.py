"""Cuts a body's joint graph in two, and finds what the forward half must store for the backward one."""

from collections.abc import Collection, Sequence

from lingraph.core.bounds import Ranges, upper_bound
from lingraph.core.layout import Layout
from lingraph.core.sizes import Shape, nominal, not_negative, symbols_in
from lingraph.core.structure import Assume, Blank, Update, View, free_symbols, view
from lingraph.core.values import ArrayType, Function, Value, ancestors, apply, close_over
from lingraph.library_nodes.elementwise import is_rematerializable
from lingraph.transforms.graph.autodiff.sweep import Joint


def split(
    joint: Joint,
    gradients: Sequence[Value],
    given: Collection[Value],
    same: Collection[Value] = (),
    symbols: Collection[str] = (),
    ranges: Ranges | None = None,
) -> tuple[Function, list[Value]]:
    """The backward half, and for each of its parameters a seed, a parameter or a value of the forward half.

    It computes again what is cheap: views of what it is `given`, and all that follows from what stays the `same`.
    A view whose size changes with a symbol of `ranges` is stored padded to its greatest size.
    """
    stored: set[Value] = set()
    free, constant = set(given), set(same)
    for step in ancestors(joint.results):
        value, operation = step.outputs[0], step.operation
        if isinstance(operation, Blank) or is_rematerializable(value):
            constant.update([value] * free_symbols(step).isdisjoint(symbols))
        elif same and constant.issuperset(step.inputs) and free_symbols(step).isdisjoint(symbols):
            constant.update(step.outputs)
            free.update(step.outputs)
        elif isinstance(operation, View | Assume) and step.inputs[0] in free:
            free.add(value)
        elif not isinstance(operation, View | Assume) or nominal(value.type.size) < nominal(step.inputs[0].type.size):
            # A value that is sized by the body's own symbols can't leave the body.
            stored.update(output for output in step.outputs if symbols_in(*output.shape).isdisjoint(symbols))
    changing = stored.union(joint.parameters) - free
    views = (x for x in ancestors(gradients, stored.__contains__) if isinstance(x.operation, View))
    padded = {y: room for x in views if x.inputs[0] in changing and (room := _padded(y := x.outputs[0], ranges or {}))}
    (backward,), captured = close_over([Function((), tuple(gradients))], stored.union(padded).__contains__)
    if padded.keys().isdisjoint(captured):
        return backward, captured
    needed = [padded.get(x, x) for x in captured]
    parameters = tuple(Value(x.type) for x in needed)
    corners = (view(x, _corner(y.shape, x.shape)) for x, y in zip(parameters, captured, strict=True))
    return Function(parameters, backward(*corners)), needed


def _padded(value: Value, ranges: Ranges) -> Value | None:
    """The view in an array whose shape is the same on every trip, if it has fewer axes than its array."""
    room: Shape = tuple(upper_bound(size, ranges) for size in value.shape)
    if room == value.shape or None in room or not value.step or _long_axes(value) >= _long_axes(value.step.inputs[0]):
        return None
    room = tuple(map(not_negative, room))  # the loop may have no trip
    return apply(Update(_corner(value.shape, room)), *apply(Blank(ArrayType(room, value.dtype))), value)[0]


def _long_axes(value: Value) -> int:
    return value.type.ndim - value.shape.count(1)


def _corner(shape: Shape, room: Shape) -> Layout:
    return Layout(shape, Layout.dense(room).strides)
