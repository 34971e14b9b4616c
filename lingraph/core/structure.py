"""The operations of the value graph that an SDFG expresses as memlets and control flow, not as nodes."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from lingraph.core.layout import Layout
from lingraph.core.values import ArrayType, Function, Value, apply


class Structure:
    def key(self) -> Hashable:
        return self


@dataclass(frozen=True)
class View(Structure):
    layout: Layout

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        return (ArrayType(self.layout.shape, inputs[0].dtype),)


@dataclass(frozen=True)
class Update(Structure):
    """The first input, with the second broadcast into a view of it."""

    layout: Layout

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        return inputs[:1]


@dataclass(frozen=True, eq=False)
class Blank(Structure):
    """An array that updates are about to fill."""

    type: ArrayType

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        return (self.type,)


@dataclass(frozen=True)
class Scan(Structure):
    """The inputs are carries, then arrays to walk along, then values that stay the same.

    The body takes the same, with one slice of each array. It gives the next carries, then slices to stack.
    """

    body: Function
    length: int
    carries: int
    sliced: int
    reverse: bool = False

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        stacked = (ArrayType((self.length, *y.shape), y.dtype) for y in self.body.results[self.carries :])
        return (*inputs[: self.carries], *stacked)


@dataclass(frozen=True)
class While(Structure):
    """The inputs are carries, then values that stay the same. Both functions take them all."""

    condition: Function
    body: Function

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        return inputs[: len(self.body.results)]


@dataclass(frozen=True)
class Cond(Structure):
    """The first input chooses a function, which takes the others."""

    if_true: Function
    if_false: Function

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        return tuple(value.type for value in self.if_true.results)


def bodies_of(operation: object) -> dict[str, Function]:
    fields = vars(operation) if isinstance(operation, Structure) else {}
    return {name: value for name, value in fields.items() if isinstance(value, Function)}


def view(value: Value, layout: Layout) -> Value:
    """A view of a view becomes one view where it can, and a view of everything none."""
    if value.step and isinstance(value.operation, View) and (joined := layout.within(value.operation.layout)):
        value, layout = value.step.inputs[0], joined
    return value if layout == Layout.dense(value.shape) else apply(View(layout), value)[0]


def reshape(value: Value, shape: tuple[int, ...]) -> Value:
    return view(value, Layout.dense(shape))


def broadcast_to(value: Value, shape: tuple[int, ...]) -> Value:
    return view(value, Layout.dense(value.shape).broadcast(shape))


def move_axis(value: Value, source: int, target: int) -> Value:
    order = [axis for axis in range(value.type.ndim) if axis != source]
    order.insert(target, source)
    return view(value, Layout.dense(value.shape).permuted(order))
