"""The operations of the value graph that an SDFG expresses as memlets and control flow, not as nodes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from lingraph.core.layout import Layout
from lingraph.core.sizes import Shape, Size, symbols_in
from lingraph.core.values import ArrayType, Function, Step, Value, apply, close_over, next_serial


class Structure:
    def key(self) -> Hashable:
        fields: list[Any] = [x.key if isinstance(x, Function) else x for x in vars(self).values()]
        return type(self).__name__, *fields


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

    def key(self) -> Hashable:
        return self


@dataclass(frozen=True)
class Assume(Structure):
    """Its input, whose matrices are promised to have a structure."""

    structure: str
    #: Who made the promise. Empty where it was seen to hold.
    origin: str = ""

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        return inputs

    def key(self) -> Hashable:
        return Assume, self.structure


@dataclass(frozen=True)
class Scan(Structure):
    """The inputs are carries, then arrays to walk along, then values that stay the same.

    The body takes the same, with one slice of each array. It gives the next carries, then slices to stack.
    """

    body: Function
    length: Size
    carries: int
    sliced: int
    reverse: bool = False
    #: A symbol that the body may use. It is `first` plus the position of the slices.
    counter: str = ""
    first: Size = 0
    #: What a gradient stores of each trip, if that is settled: "all" that it needs, or only the "carries".
    keeps: str = ""
    #: Whether threads share the trips. It then has no carries.
    parallel: bool = False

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
    #: Whether the second is only a fallback, which costs leave out.
    likely: bool = field(default=False, kw_only=True)

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        return tuple(value.type for value in self.if_true.results)


@dataclass(frozen=True)
class Let(Structure):
    """The first inputs give the values of symbols, which size the arrays inside the body. It takes the others."""

    symbols: tuple[str, ...]
    body: Function

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        return tuple(value.type for value in self.body.results)


@dataclass(frozen=True)
class Opaque(Structure):
    """An SDFG that can't be lifted. It takes whole arrays, and gives the new contents of the first few."""

    sdfg: Any
    arrays: tuple[str, ...]
    written: int
    symbol_mapping: tuple[tuple[str, Size], ...]
    #: What it is, and why it can't be lifted.
    description: str

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        return inputs[: self.written]

    def can_fail(self) -> bool:
        return True

    @property
    def free_symbols(self) -> set[str]:
        return symbols_in(*(size for _, size in self.symbol_mapping))


def bodies_of(operation: object) -> dict[str, Function]:
    fields = vars(operation) if isinstance(operation, Structure) else {}
    return {name: value for name, value in fields.items() if isinstance(value, Function)}


def carries_of(operation: object) -> int:
    return len(operation.body.results) if isinstance(operation, While) else getattr(operation, "carries", 0)


def own_inputs(operation: object) -> int:
    """How many inputs come before those that its bodies take."""
    return len(operation.symbols) if isinstance(operation, Let) else int(isinstance(operation, Cond))


def every_step(function: Function) -> Iterator[Step]:
    for step in function.steps:
        yield step
        for body in bodies_of(step.operation).values():
            yield from every_step(body)


def origins(function: Function) -> list[str]:
    """What errors would call each step."""
    return [getattr(step.operation, "origin", "") for step in every_step(function)]


def free_symbols(*steps: Step) -> set[str]:
    names: set[str] = set()
    for step in steps:
        operation, sizes = step.operation, [size for value in (*step.inputs, *step.outputs) for size in value.shape]
        if isinstance(operation, View | Update):
            sizes += [operation.layout.offset, *operation.layout.shape, *operation.layout.strides]
        elif isinstance(operation, Scan):
            sizes += [operation.length, operation.first]
        inside = free_symbols(*(inner for body in bodies_of(operation).values() for inner in body.steps))
        bound = {operation.counter} if isinstance(operation, Scan) else set(getattr(operation, "symbols", ()))
        names |= symbols_in(*sizes).union(getattr(operation, "free_symbols", ()), inside - bound)
    return names


def view(value: Value, layout: Layout) -> Value:
    """A view of a view becomes one view where it can, and a view of everything none."""
    if value.step and isinstance(value.operation, View) and (joined := layout.within(value.operation.layout)):
        value, layout = value.step.inputs[0], joined
    return value if layout == Layout.dense(value.shape) else apply(View(layout), value)[0]


def reshape(value: Value, shape: Shape) -> Value:
    return view(value, Layout.dense(shape))


def broadcast_to(value: Value, shape: Shape) -> Value:
    return view(value, Layout.dense(value.shape).broadcast(shape))


def move_axis(value: Value, source: int, target: int) -> Value:
    order = [axis for axis in range(value.type.ndim) if axis != source]
    order.insert(target, source)
    return view(value, Layout.dense(value.shape).permuted(order))


def transposed(matrices: Value) -> Value:
    return move_axis(matrices, matrices.type.ndim - 1, matrices.type.ndim - 2)


def unview(value: Value, layout: Layout, shape: Shape) -> Value | None:
    """The array of `shape` of which `value` is this view, if the view holds each of its elements once."""
    inverse = layout.inverse(shape)
    return view(view(value, inverse[0]), inverse[1]) if inverse else None


def either(
    choice: Value, likely: Callable[[], Sequence[Value]], other: Callable[[], Sequence[Value]]
) -> tuple[Value, ...]:
    """A branch with a fallback. Each function makes the steps of one side."""
    start = next_serial()
    bodies = [Function((), tuple(branch())) for branch in (likely, other)]
    closed, captured = close_over(bodies, lambda value: not value.step or value.step.serial < start)
    return apply(Cond(*closed, likely=True), choice, *captured)
