"""Elementwise work, alone or feeding a reduction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from dace.properties import ListProperty, Property, ShapeProperty, make_properties

from lingraph.core.errors import GraphError, ShapeError
from lingraph.core.operation import Operation
from lingraph.core.properties import as_number
from lingraph.core.sizes import Shape, as_size, broadcast, is_fixed, show, symbols_in
from lingraph.core.values import INDEX, ArrayType, Value
from lingraph.core.window import Window
from lingraph.library_nodes import formula
from lingraph.library_nodes.cpu.loops import elementwise_call, map_reduce_call
from lingraph.library_nodes.expansion import library_node
from lingraph.library_nodes.formula import Line
from lingraph.library_nodes.reduce import NEUTRAL

#: The function that combines two terms in each kind of reduction.
COMBINERS = {"sum": "add", "product": "multiply", "max": "maximum", "min": "minimum"} | {
    kind: kind for kind in ("logical_and", "logical_or")
}


@make_properties
class FormulaNode(Operation):
    """Evaluates a formula (see `formula.py`) over `shape`, broadcast with its inputs."""

    outputs = ("_out",)
    drops_unit_dimensions = False

    code = Property(dtype=str, default="", category="Semantics", desc="The formula for one element")
    shape = ShapeProperty(default=(), category="Semantics", desc="Broadcast with the inputs' shapes")

    def __init__(self, name: str, code: str, shape: Shape = (), **kwargs: Any) -> None:
        self.code, self.shape = code, tuple(shape)
        super().__init__(name, **kwargs)

    @property
    def lines(self) -> tuple[Line, ...]:
        return formula.read(self.code)

    @property
    def inputs(self) -> tuple[str, ...]:  # type: ignore[override]
        names = {name for line in self.lines for name in line.operands if name.startswith("_")}
        return tuple(sorted(names, key=lambda name: int(name[2:])))

    @property
    def tables(self) -> set[str]:
        """The inputs that are indexed, not broadcast."""
        return {line.arguments[0] for line in self.lines if line.function == "take"}

    @property
    def free_symbols(self) -> set[str]:
        literals = (as_number(", ".join(line.arguments)) for line in self.lines if line.function == "literal")
        return symbols_in(*self.shape, *literals).union(super().free_symbols)

    def domain(self, *inputs: ArrayType) -> Shape:
        shapes = [type_.shape for name, type_ in zip(self.inputs, inputs, strict=True) if name not in self.tables]
        shape = broadcast([tuple(map(as_size, self.shape)), *shapes])
        if shape is None:
            raise ShapeError(f"shapes {', '.join(map(show, shapes))} don't broadcast")
        return shape

    def can_fail(self) -> bool:
        return any(line.function in formula.CHECKS for line in self.lines)


@library_node
class Elementwise(FormulaNode):
    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        return (ArrayType(self.domain(*inputs), self.lines[-1].dtype),)

    def may_overwrite(self, output: str, source: str) -> bool:
        return source not in self.tables

    def cpu_call(self, windows: dict[str, Window]) -> str:
        return elementwise_call(self, windows)


@library_node
class MapReduce(FormulaNode):
    """Reduces a formula's values along adjacent axes, without storing them."""

    kind = Property(dtype=str, default="sum", category="Semantics", desc="A key of COMBINERS")
    axes = ListProperty(element_type=int, category="Semantics", desc="Adjacent axes, in order")

    def __init__(self, name: str, code: str, shape: Shape, kind: str, axes: Sequence[int], **kwargs: Any) -> None:
        super().__init__(name, code, shape, **kwargs)
        self.kind, self.axes = kind, list(axes)

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        shape = self.domain(*inputs)
        first, last = self.axes[0], self.axes[-1] + 1
        filled = self.kind in NEUTRAL or (is_fixed(*shape[first:last]) and 0 not in shape[first:last])
        if self.kind not in COMBINERS or self.axes != list(range(len(shape)))[first:last] or not filled:
            raise GraphError(f"can't take the {self.kind} of shape {show(shape)} along axes {self.axes}")
        return (ArrayType(shape[:first] + shape[last:], self.lines[-1].dtype),)

    def cpu_call(self, windows: dict[str, Window]) -> str:
        return map_reduce_call(self, windows, COMBINERS[self.kind], NEUTRAL.get(self.kind, 0))


def is_made_up(value: Value, depth: int = 3) -> bool:
    """Whether it is a few cheap operations on constants and indices, better done again than stored."""
    node = value.operation
    if not value.step or not isinstance(node, Elementwise) or node.tables or node.can_fail():
        return False
    return formula.cost(node.lines) < 2 and all(depth and is_made_up(x, depth - 1) for x in value.step.inputs)


def evaluate(function: str, dtype: np.dtype, *operands: Value, origin: str = "", shape: Shape = ()) -> Value:
    line = Line(function, dtype, tuple(f"_x{i}" for i in range(len(operands))))
    node = Elementwise(function, formula.write([line]), shape)
    node.origin = origin
    return node(*operands)[0]


def cast(value: Value, dtype: np.dtype) -> Value:
    return value if value.dtype == dtype else evaluate("cast", dtype, value)


def full(shape: Shape, number: Any, dtype: np.dtype) -> Value:
    """`number` may be an expression in symbols."""
    text = str(number if symbols_in(number) else as_number(np.array(number, dtype).item()))
    if dtype.kind == "c" and not symbols_in(number):
        text = repr(np.array(number, dtype).item())  # with the sign of an imaginary zero
    return Elementwise("full", formula.write([Line("literal", dtype, (text,))]), shape)()[0]


def iota(extent: int, trailing: int = 0) -> Value:
    """0, 1, 2, ... along an axis that has `trailing` axes of extent 1 after it."""
    return Elementwise(
        "iota", formula.write([Line("iota", INDEX, (str(-1 - trailing),))]), (extent, *[1] * trailing)
    )()[0]
