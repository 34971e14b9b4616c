"""The operations of the value graph that an SDFG expresses as memlets and control flow, not as nodes."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self

from lingraph.core.layout import Layout
from lingraph.core.sizes import Shape, Size, is_fixed, symbols_in
from lingraph.core.values import ArrayType, Function, Op, Step, Value, apply, close_over, next_serial


@dataclass(frozen=True, eq=False)
class StructuralOp(Op):
    """An operation that becomes memlets or control flow, and no library node.

    Its dataclass fields are its settings, and those that are functions are its bodies.
    """

    def key(self) -> Hashable:
        return type(self).__name__, *(x.key if isinstance(x, Function) else x for x in vars(self).values())

    def attributes(self) -> dict[str, Any]:
        shown = (x for x in fields(self) if x.repr and x.name not in self.bodies)
        return {x.name: value for x in shown if (value := getattr(self, x.name)) != x.default}

    @property
    def bodies(self) -> dict[str, Function]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Function)}

    def with_bodies(self, bodies: Iterable[Function], **changes: Any) -> Self:
        return replace(self, **dict(zip(self.bodies, bodies, strict=True)), **changes)


@dataclass(frozen=True)
class Strided(StructuralOp):
    """An operation that reads or writes the elements that its layout selects."""

    layout: Layout

    def attributes(self) -> dict[str, Any]:
        return {"strides": list(self.layout.strides)} | ({"offset": self.layout.offset} if self.layout.offset else {})

    @property
    def free_symbols(self) -> set[str]:
        return symbols_in(self.layout.offset, *self.layout.shape, *self.layout.strides)


@dataclass(frozen=True)
class View(Strided):
    """A slice, transpose, diagonal, reshape or broadcast of its input."""

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        return (ArrayType(self.layout.shape, inputs[0].dtype),)


@dataclass(frozen=True)
class Update(Strided):
    """The first input, with the second broadcast into a view of it."""

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        return inputs[:1]

    def attributes(self) -> dict[str, Any]:
        return {"shape": list(self.layout.shape)} | super().attributes()

    def reusable_inputs(self) -> Collection[int]:
        return (0,)


@dataclass(frozen=True)
class Blank(StructuralOp):
    """An array that updates are about to fill."""

    type: ArrayType = field(repr=False)

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        return (self.type,)


@dataclass(frozen=True)
class Assume(StructuralOp):
    """Passes on its input, and records that its matrices are assumed to have a structure."""

    structure: str
    #: Where the user made the assumption. Empty if lingraph saw that it holds, so that it needs no check.
    origin: str = field(default="", repr=False)

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        return inputs

    def key(self) -> Hashable:
        return Assume, self.structure


@dataclass(frozen=True)
class Pattern(Assume):
    """Passes on a small constant array, and records which of its elements are 0 or 1."""

    structure: str = "sparse"
    #: In C order, "0", "1" or "." for each element.
    entries: str = field(default="", kw_only=True, repr=False)
    #: Whether it holds the directions of a Jacobian. A zero that comes from those stays zero, whatever multiplies it.
    is_basis: bool = field(default=False, kw_only=True)

    #: The most elements that an array with a pattern has, not counting its batch.
    LARGEST: ClassVar[int] = 256

    def key(self) -> Hashable:
        return Pattern, self.entries, self.is_basis


@dataclass(frozen=True)
class Diagonals(Assume):
    """Passes on its input, and records that its matrices are zero but for the diagonals at these rising offsets."""

    structure: str = "banded"
    offsets: Sequence[int] = field(default=(), kw_only=True)

    def key(self) -> Hashable:
        return Diagonals, self.offsets


@dataclass(frozen=True)
class Scan(StructuralOp):
    """A counted loop. Its inputs are the carries, then the arrays to walk along, then values that stay the same.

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
    #: If its trips are blocks of a batch, the entries in each. A failure then names its entry in the whole batch.
    block: int = 0
    #: Whether it was traced from Python's own syntax. Its views then lie inside their arrays on every trip.
    is_traced: bool = field(default=False, repr=False)
    #: Whether a symbolic length is known not to be 0.
    is_filled: bool = field(default=False, repr=False)

    @property
    def surely_runs(self) -> bool:
        """Whether it has a trip. Only then may a step that can fail be taken out of it."""
        return bool(self.length > 0) if is_fixed(self.length) else self.is_filled

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        stacked = (ArrayType((self.length, *y.shape), y.dtype) for y in self.body.results[self.carries :])
        return (*inputs[: self.carries], *stacked)

    @property
    def free_symbols(self) -> set[str]:
        return symbols_in(self.length, self.first)

    @property
    def carry_count(self) -> int:
        return self.carries

    @property
    def bound_symbols(self) -> tuple[str, ...]:
        return (self.counter,) if self.counter else ()


@dataclass(frozen=True)
class While(StructuralOp):
    """A loop with a condition. Its inputs are the carries, then values that stay the same. Both functions take all."""

    condition: Function
    body: Function
    #: Whether the condition limits the number of trips, as that of a `for` with a `break` does.
    is_bounded: bool = field(default=False, repr=False)

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        return inputs[: self.carry_count]

    def can_fail(self) -> bool:
        return True

    @property
    def carry_count(self) -> int:
        return len(self.body.results)


@dataclass(frozen=True)
class Cond(StructuralOp):
    """A branch. The first input chooses one of two functions, which takes the other inputs."""

    if_true: Function
    if_false: Function
    #: Whether `if_false` is only a fallback, which costs leave out.
    likely: bool = field(default=False, kw_only=True)

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        return tuple(value.type for value in self.if_true.results)

    @property
    def own_inputs(self) -> int:
        return 1


@dataclass(frozen=True)
class Let(StructuralOp):
    """Binds symbols, which size arrays in the body, to the values of its first inputs. The body takes the others."""

    symbols: tuple[str, ...]
    body: Function

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        return tuple(value.type for value in self.body.results)

    @property
    def own_inputs(self) -> int:
        return len(self.symbols)

    @property
    def bound_symbols(self) -> tuple[str, ...]:
        return self.symbols


@dataclass(frozen=True)
class Opaque(StructuralOp):
    """An SDFG that can't be lifted. It takes whole arrays, and gives the new contents of the first few."""

    sdfg: Any = field(repr=False)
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


def is_parallel(operation: Op) -> bool:
    """Whether threads share the trips of its body."""
    return isinstance(operation, Scan) and operation.parallel


def is_fallback(operation: Op) -> bool:
    """Whether it is a branch whose second body runs only where the first can't be trusted."""
    return isinstance(operation, Cond) and operation.likely


def usual_bodies(operation: Op) -> list[Function]:
    """An operation's bodies except for a fallback, which costs and reports leave out."""
    return list(operation.bodies.values())[: 1 if is_fallback(operation) else None]


def every_step(function: Function) -> Iterator[Step]:
    """The function's steps, including those in the bodies of its loops and branches."""
    for step in function.steps:
        yield step
        for body in step.operation.bodies.values():
            yield from every_step(body)


def origins(function: Function) -> list[str]:
    """The name that errors would give each step."""
    return [step.operation.origin for step in every_step(function)]


def free_symbols(*steps: Step) -> set[str]:
    """The symbols that the steps use and don't define."""
    names: set[str] = set()
    for step in steps:
        operation, sizes = step.operation, [size for value in (*step.inputs, *step.outputs) for size in value.shape]
        inside = free_symbols(*(inner for body in operation.bodies.values() for inner in body.steps))
        names |= symbols_in(*sizes).union(operation.free_symbols, inside.difference(operation.bound_symbols))
    return names


def view(value: Value, layout: Layout) -> Value:
    """A view of `value`. A view of a view becomes one view where it can, and a view of everything is `value` itself."""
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
    """A view with the last two axes swapped."""
    return move_axis(matrices, matrices.type.ndim - 1, matrices.type.ndim - 2)


def unview(value: Value, layout: Layout, shape: Shape) -> Value | None:
    """The array of `shape` of which `value` is this view, if the view holds each of its elements once."""
    inverse = layout.inverse(shape)
    return view(view(value, inverse[0]), inverse[1]) if inverse else None


def either(
    choice: Value, likely: Callable[[], Sequence[Value]], other: Callable[[], Sequence[Value]]
) -> tuple[Value, ...]:
    """A branch that runs `likely` if `choice` holds, and else the fallback `other`. Each makes its arm's steps."""
    start = next_serial()
    bodies = [Function((), tuple(branch())) for branch in (likely, other)]
    closed, captured = close_over(bodies, lambda value: not value.step or value.step.serial < start)
    return apply(Cond(*closed, likely=True), choice, *captured)
