"""Array types, and the immutable values in which a composite node describes itself."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from lingraph.core.sizes import Shape

if TYPE_CHECKING:
    from lingraph.core.operation import Operation

INEXACT = tuple(map(np.dtype, ("float32", "float64", "complex64", "complex128")))
INTEGERS = tuple(np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64))
NUMBERS = INEXACT + INTEGERS
BOOL = np.dtype(bool)


@dataclass(frozen=True)
class ArrayType:
    shape: Shape
    dtype: np.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)


@dataclass(frozen=True, eq=False)
class Step:
    """An operation applied to values."""

    operation: Operation
    inputs: tuple[Value, ...]

    @cached_property
    def outputs(self) -> tuple[Value, ...]:
        types = self.operation.infer(*(value.type for value in self.inputs))
        return tuple(Value(type_, self, name) for type_, name in zip(types, self.operation.outputs, strict=True))


@dataclass(frozen=True)
class Value:
    """One output of a step, or without a step, the argument of that name."""

    type: ArrayType
    step: Step | None
    connector: str


def steps_behind(values: Iterable[Value]) -> list[Step]:
    """The steps that the values need, each after those that it needs."""
    order: dict[Step, None] = {}
    pending = [value.step for value in values if value.step]
    while pending:
        step = pending[-1]
        if needed := [value.step for value in step.inputs if value.step and value.step not in order]:
            pending += needed
        else:
            order[pending.pop()] = None
    return list(order)
