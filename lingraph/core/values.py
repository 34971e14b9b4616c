"""The value graph: immutable arrays, and the steps that compute them. Nothing in it aliases."""

from __future__ import annotations

import abc
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np

from lingraph.core.sizes import Shape, Size, is_fixed

INEXACT = tuple(map(np.dtype, ("float32", "float64", "complex64", "complex128")))
INTEGERS = tuple(np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64))
NUMBERS = INEXACT + INTEGERS
BOOL, INDEX = np.dtype(bool), np.dtype("int64")
#: How many floating-point numbers an element holds, by its kind.
REALS = {"f": 1, "c": 2}

#: Numbers the steps in the order of their making.
next_serial = itertools.count().__next__


@dataclass(frozen=True)
class ArrayType:
    """The shape and dtype of a value."""

    shape: Shape
    dtype: np.dtype

    def __post_init__(self) -> None:
        """Refuses an array that is too large for generated code, which counts bytes in 64 bits."""
        if is_fixed(*self.shape) and math.prod(filter(None, self.shape)) * self.dtype.itemsize >= 2**63:
            raise ValueError(f"an array of shape {self.shape} and dtype {self.dtype} is too big for any memory")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return math.prod(self.shape)


class Op(abc.ABC):
    """What a step does: a library node (`operation.py`), or a structural operation (`structure.py`)."""

    #: What errors call it. Empty if that is not known.
    origin: str = ""
    #: Whether its work is done by Python, which only the thread that makes the call can ask.
    calls_python: bool = False

    @abc.abstractmethod
    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        """The type of each output."""

    @abc.abstractmethod
    def key(self) -> Hashable:
        """A key that is equal for operations that compute the same."""

    @abc.abstractmethod
    def attributes(self) -> dict[str, Any]:
        """What the printer shows of it: the settings that differ from their defaults."""

    @property
    def mnemonic(self) -> str:
        """The operation's name in a printed graph."""
        return re.sub(r"(?<=.)(?=[A-Z])", "_", type(self).__name__).lower()

    def frozen(self) -> Self:
        """An immutable version of the operation, which is what a step holds."""
        return self

    def can_fail(self) -> bool:
        """Whether some values of the inputs make it raise, or never end."""
        return any(body.can_fail() for body in self.bodies.values())

    def reusable_inputs(self) -> Collection[int]:
        """The positions of the inputs whose memory its first output may take over."""
        return ()

    @property
    def free_symbols(self) -> set[str]:
        """The symbols in its own settings."""
        return set()

    # The rest concerns loops and branches.

    @property
    def bodies(self) -> dict[str, Function]:
        """The functions that it runs, by name."""
        return {}

    def with_bodies(self, bodies: Iterable[Function], **changes: Any) -> Self:
        """A copy with these functions in the place of its `bodies`, in the same order."""
        return self

    def map_bodies(self, transform: Callable[[Function], Function]) -> Self:
        """A copy with `transform` applied to each body. This is how a pass reaches into loops and branches."""
        return self.with_bodies(map(transform, bodies.values())) if (bodies := self.bodies) else self

    @property
    def carry_count(self) -> int:
        """How many of its first inputs pass from each trip to the next."""
        return 0

    @property
    def own_inputs(self) -> int:
        """How many inputs come before those that its bodies take."""
        return 0

    @property
    def bound_symbols(self) -> tuple[str, ...]:
        """The symbols that it defines for its bodies."""
        return ()


Kind = TypeVar("Kind", bound=Op)


@dataclass(frozen=True, eq=False)
class Step:
    """One application of an operation to earlier values."""

    operation: Op
    inputs: tuple[Value, ...]
    serial: int = field(default_factory=next_serial)

    @cached_property
    def outputs(self) -> tuple[Value, ...]:
        types = self.operation.infer(*(value.type for value in self.inputs))
        return tuple(Value(type_, self, index) for index, type_ in enumerate(types))


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """One output of a step, or without a step, a parameter."""

    type: ArrayType
    step: Step | None = None
    index: int = 0

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> np.dtype:
        return self.type.dtype

    @property
    def operation(self) -> Op | None:
        return self.step.operation if self.step else None


def apply(operation: Op, *inputs: Value) -> tuple[Value, ...]:
    """Makes a step, and gives its outputs."""
    return Step(operation.frozen(), inputs).outputs


def made_by(value: Value, kind: type[Kind]) -> tuple[Kind, tuple[Value, ...]]:
    """The operation and the inputs of the step behind a value that is known to come from such an operation."""
    assert value.step
    assert isinstance(value.step.operation, kind)
    return value.step.operation, value.step.inputs


def ancestors(values: Iterable[Value], outside: Callable[[Value], bool] = lambda value: False) -> list[Step]:
    """The steps that the values need, oldest first, without looking behind values that are `outside`."""
    found: set[Step] = set()
    pending = list(values)
    while pending:
        value = pending.pop()
        if value.step and value.step not in found and not outside(value):
            found.add(value.step)
            pending += value.step.inputs
    return sorted(found, key=lambda step: step.serial)


#: Gives a step's outputs anew, from new inputs.
Rule = Callable[[Step, tuple[Value, ...]], Sequence[Value]]


def unchanged(step: Step, inputs: tuple[Value, ...]) -> Sequence[Value]:
    """The rewriting rule that applies a step's own operation to its new inputs."""
    return apply(step.operation, *inputs)


def replay(steps: Iterable[Step], new: dict[Value, Value], rule: Rule = unchanged) -> dict[Value, Value]:
    """Makes the steps again, adding the new value of each output to `new`."""
    for step in steps:
        new.update(zip(step.outputs, rule(step, tuple(new[value] for value in step.inputs)), strict=True))
    return new


@dataclass(frozen=True, eq=False)
class Function:
    """A closed graph. Steps that no result needs are no part of it."""

    parameters: tuple[Value, ...]
    results: tuple[Value, ...]

    @cached_property
    def steps(self) -> list[Step]:
        return ancestors(self.results)

    @cached_property
    def users(self) -> dict[Value, list[Step | None]]:
        """The steps that use each value, where None stands for being one of the function's results."""
        users: dict[Value, list[Step | None]] = defaultdict(list)
        for step in self.steps:
            for value in step.inputs:
                users[value].append(step)
        for value in self.results:
            users[value].append(None)
        return users

    def __call__(self, *arguments: Value, rule: Rule = unchanged) -> tuple[Value, ...]:
        new = replay(self.steps, dict(zip(self.parameters, arguments, strict=True)), rule)
        return tuple(new[value] for value in self.results)

    def rewritten(self, rule: Rule) -> Function:
        """The function rebuilt step by step, with `rule` making each step's outputs from its new inputs."""
        return Function(self.parameters, self(*self.parameters, rule=rule))

    def can_fail(self) -> bool:
        return any(step.operation.can_fail() for step in self.steps)

    @cached_property
    def key(self) -> Hashable:
        """A key that is equal for functions that take the same steps in the same order."""
        values = (*self.parameters, *(value for step in self.steps for value in step.outputs))
        number = {value: position for position, value in enumerate(values)}.__getitem__
        steps = tuple((step.operation.key(), *map(number, step.inputs)) for step in self.steps)
        return tuple(value.type for value in self.parameters), steps, tuple(map(number, self.results))


def substituted(values: Sequence[Value], better: Mapping[Value, Value]) -> tuple[Value, ...]:
    """Rebuilds `values` with each ancestor that is a key of `better` replaced. A replacement may be a newer value."""

    def sources(value: Value) -> Sequence[Value]:
        return (better[value],) if value in better else value.step.inputs if value.step else ()

    needed, pending = {}, list(values)
    while pending:
        if (value := pending.pop()) not in needed:
            needed[value] = value.step.serial if value.step else -1
            pending += sources(value)
    # The steps keep their order as far as they can, which decides what can be done in place.
    new: dict[Value, Value] = {}
    pending = sorted(needed, key=needed.__getitem__, reverse=True)
    while pending:
        if missing := [source for source in sources(pending[-1]) if source not in new]:
            pending += reversed(missing)
        elif (value := pending.pop()) in better:
            new[value] = new[better[value]]
        elif value not in new:
            made = apply(value.step.operation, *(new[x] for x in sources(value))) if value.step else (value,)
            outputs = value.step.outputs if value.step else made
            new |= {old: output for old, output in zip(outputs, made, strict=True) if old not in better}
    return tuple(new[value] for value in values)


def close_over(bodies: Sequence[Function], outside: Callable[[Value], bool]) -> tuple[list[Function], list[Value]]:
    """Gives each body further parameters for the outside values that any of them uses, and those values."""
    inner = [ancestors(body.results, outside) for body in bodies]
    captured: dict[Value, None] = {}
    for body, steps in zip(bodies, inner, strict=True):
        used = [*(value for step in steps for value in step.inputs), *body.results]
        captured |= {v: None for v in used if v not in body.parameters and (v.step is None or outside(v))}
    closed = []
    for body, steps in zip(bodies, inner, strict=True):
        new = {value: Value(value.type) for value in (*body.parameters, *captured)}
        parameters = tuple(new.values())
        replay(steps, new)
        closed.append(Function(parameters, tuple(new[value] for value in body.results)))
    return closed, list(captured)
