"""Elementwise work, alone or feeding a reduction."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from dace.properties import ListProperty, Property, ShapeProperty, make_properties

from lingraph.core.batching import Batched
from lingraph.core.errors import GraphError, ShapeError
from lingraph.core.iteration import IterationSpace, LoopNest, Piece, axis_names, broadcast_axes
from lingraph.core.operation import EVERY_BACKEND, AnyTerm, Operation
from lingraph.core.properties import as_number
from lingraph.core.sizes import Shape, Size, as_size, broadcast, canonical, same_shape, show, symbols_in
from lingraph.core.structure import View, broadcast_to, reshape
from lingraph.core.values import BOOL, INDEX, REALS, ArrayType, Value
from lingraph.library_nodes.expansion import library_node
from lingraph.library_nodes.reduce import BODIES, COMBINERS, NEUTRAL, Reduce
from lingraph.library_nodes.scalar import formula
from lingraph.library_nodes.scalar.formula import Line
from lingraph.library_nodes.scalar.table import SCALARS


@make_properties
class FormulaNode(Operation):
    """Evaluates a formula (see `formula.py`) over `shape`, broadcast with its inputs."""

    outputs = ("_out",)
    backends = EVERY_BACKEND
    drops_unit_dimensions = is_attributed = False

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
        return formula.inputs(self.code)

    @property
    def tables(self) -> set[str]:
        """The inputs that are indexed, not broadcast."""
        return {line.arguments[0] for line in self.lines if line.function == "take"}

    @property
    def free_symbols(self) -> set[str]:
        literals = (as_number(", ".join(line.arguments)) for line in self.lines if line.function == "literal")
        return symbols_in(*self.shape, *literals).union(super().free_symbols)

    def domain(self, *inputs: ArrayType) -> Shape:
        """The shape over which the formula is evaluated."""
        shapes = [type_.shape for name, type_ in zip(self.inputs, inputs, strict=True) if name not in self.tables]
        shape = broadcast([tuple(map(as_size, self.shape)), *shapes])
        if shape is None:
            raise ShapeError(f"shapes {', '.join(map(show, shapes))} don't broadcast")
        return shape

    def can_fail(self) -> bool:
        return any(SCALARS[line.function].checks for line in self.lines)

    @property
    def is_guard(self) -> bool:
        """Whether the node checks a boolean condition, as the bounds checks on memlets do."""
        return any(line.function == "promise" and line.dtype == BOOL for line in self.lines)

    def flops(self, *inputs: ArrayType) -> Size:
        lines = (line for line in self.lines if SCALARS[line.function].flops)
        counts = [REALS.get(line.dtype.kind, 0) for line in lines]
        summing = REALS.get(self.lines[-1].dtype.kind, 0) * isinstance(self, MapReduce)
        return canonical(math.prod(self.domain(*inputs))) * (sum(counts) + summing)

    def loop_nest(self, *inputs: ArrayType) -> LoopNest:
        costly = sum(SCALARS[line.function].is_costly for line in self.lines)
        return LoopNest("loop", math.prod(self.domain(*inputs)), costly)

    @property
    def mnemonic(self) -> str:
        return self.lines[0].function if len(self.lines) == 1 else "elementwise"

    def attributes(self) -> dict[str, Any]:
        if len(self.lines) > 1:
            return {"formula": formula.brief(self.lines)}
        (line,) = self.lines
        return {} if line.operands else {"value" if line.function == "literal" else "axis": ", ".join(line.arguments)}

    def iteration_space(self, *inputs: ArrayType) -> IterationSpace:
        every = tuple(range(len(shape := self.domain(*inputs))))
        arrays = zip(self.inputs, inputs, strict=True)
        axes = [(None,) if name in self.tables else broadcast_axes(x.shape, every) for name, x in arrays]
        counted = frozenset(int(line.arguments[0]) % len(shape) for line in self.lines if line.function == "iota")
        return IterationSpace(axis_names(every), shape, axes, [every], positional=counted)

    def line_by_line(self, *inputs: Value) -> Value:
        """The formula's values, with a step for each line."""
        domain, known = self.domain(*(value.type for value in inputs)), dict(zip(self.inputs, inputs, strict=True))
        for number, line in enumerate(self.lines):
            if line.function == "literal":
                (value,) = Elementwise("full", formula.write([line]))()
            elif line.function == "iota":
                value = iota(domain[axis := int(line.arguments[0])], -1 - axis)
            else:
                value = evaluate(line.function, line.dtype, *(known[x] for x in line.operands), origin=self.origin)
            known[f"t{number}"] = value
        return value if same_shape(value.shape, domain) else broadcast_to(value, domain)


@library_node
class Elementwise(FormulaNode):
    """Evaluates a formula for each element of its broadcast inputs."""

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        return (ArrayType(self.domain(*inputs), self.lines[-1].dtype),)

    def may_overwrite(self, output: str, source: str) -> bool:
        return source not in self.tables

    def lowered(self, *inputs: Value) -> tuple[Value, ...] | None:
        is_simple = len(self.lines) == 1 and self.lines[0].operands == self.inputs
        return None if is_simple else (self.line_by_line(*inputs),)

    def backward(self, inputs: Sequence[AnyTerm], outputs: Sequence[AnyTerm], g: AnyTerm) -> Iterator[Any]:
        """x̄ᵢ = ȳ conj(∂f/∂xᵢ), by the scalar table's rule.

        For y = table[i], ȳ is added to the table's gradient at i.
        """
        scalar, (y,) = SCALARS[self.lines[0].function], outputs
        if scalar.name == "take":
            yield inputs[0].taken_back(inputs[1], g)
        else:
            parts = zip(inputs, scalar.gradients(g, y, inputs), strict=True)
            yield from ((x, part.broadcast_to(y.shape)) for x, part in parts if part)

    def tangent(self, inputs: Sequence[AnyTerm], outputs: Sequence[AnyTerm], tangents: Sequence[AnyTerm]) -> Any:
        """A `where` chooses among the tangents in one step, where its transposed rule would add two."""
        if self.lines[0].function != "where":
            return None
        return [inputs[0].where(tangents[1] or 0, tangents[2] or 0).broadcast_to(outputs[0].shape)]

    def batched(self, *operands: Batched) -> Sequence[Value]:
        if self.tables and operands[0].is_mapped:
            return self(reshape(operands[0].value, (operands[0].value.type.size,)), positions_in(*operands))
        rank = len(self.domain(*(x.entry for x in operands)))
        return self(*(x.padded(rank - x.entry.ndim) for x in operands))

    def on_block(self, piece: Piece, *inputs: Value) -> Sequence[Value]:
        (value,), line = (self.replace(shape=piece.shape) if self.shape else self)(*inputs), self.lines[0]
        if line.function == "iota" and (first := piece.first(int(line.arguments[0]))):  # it then has no other line
            value = evaluate("add", INDEX, value, first)
        return (broadcast_to(value, piece.shape),)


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
        filled = self.kind in NEUTRAL or 0 not in shape[first:last]
        if self.kind not in COMBINERS or self.axes != list(range(len(shape)))[first:last] or not filled:
            raise GraphError(f"can't take the {self.kind} of shape {show(shape)} along axes {self.axes}")
        return (ArrayType(shape[:first] + shape[last:], self.lines[-1].dtype),)

    def lowered(self, *inputs: Value) -> tuple[Value, ...] | None:
        return Reduce(self.name, f"lambda a, b: {BODIES[self.kind]}", self.axes)(self.line_by_line(*inputs))

    def loop_nest(self, *inputs: ArrayType) -> LoopNest:
        return super().loop_nest(*inputs)._replace(family="reduce")

    def iteration_space(self, *inputs: ArrayType) -> IterationSpace:
        space = super().iteration_space(*inputs)
        kept = tuple(axis for axis in range(len(space.extents)) if axis not in self.axes)
        return dataclasses.replace(space, outputs=[kept], reduced=frozenset(self.axes), combine=COMBINERS[self.kind])

    def on_block(self, piece: Piece, *inputs: Value) -> Sequence[Value]:
        return self.replace(shape=piece.shape)(*inputs)

    @property
    def mnemonic(self) -> str:
        return "map_reduce"

    def attributes(self) -> dict[str, Any]:
        return {"kind": self.kind, "axes": self.axes, "formula": formula.brief(self.lines)}


def is_rematerializable(value: Value, depth: int = 3) -> bool:
    """Whether the value is a few cheap operations on constants and indices, better done again than stored."""
    node = value.operation
    if not value.step or not isinstance(node, Elementwise) or node.tables or node.can_fail():
        return False
    return formula.cost(node.lines) < 2 and all(depth and is_rematerializable(x, depth - 1) for x in value.step.inputs)


def function_of(value: Value) -> str:
    """The scalar function that gives the value, if just one does, and else ""."""
    node = value.operation
    return node.lines[0].function if isinstance(node, Elementwise) and len(node.lines) == 1 else ""


def operands_of(value: Value, *functions: str) -> tuple[Value, ...]:
    """The operands, if the value is just one of these functions of them."""
    node = value.operation
    matches = isinstance(node, Elementwise) and function_of(value) in functions and not node.shape
    return value.step.inputs if value.step and matches else ()


def expression_of(value: Value) -> Any:
    """The number or expression in symbols that is in every element, or None if there is none."""
    node = value.operation
    if value.step and isinstance(node, View):
        return expression_of(value.step.inputs[0])
    if not isinstance(node, Elementwise) or function_of(value) != "literal":
        return None
    return as_number(", ".join(node.lines[0].arguments))


def literal_of(value: Value) -> Any:
    """The number in every element, if it is known, and else None."""
    return None if symbols_in(number := expression_of(value)) else number


def evaluate(function: str, dtype: np.dtype, *operands: Value, origin: str = "", shape: Shape = ()) -> Value:
    """The scalar `function` of the operands, elementwise, with a result of `dtype`."""
    line = Line(function, dtype, tuple(f"_x{i}" for i in range(len(operands))))
    return _one_line(function, line, tuple(shape), origin)(*operands)[0]


@functools.lru_cache(4096)
def _one_line(name: str, line: Line, shape: Shape, origin: str = "") -> Elementwise:
    """Steps share these nodes, since making one takes longer than all else in tracing."""
    (node := Elementwise(name, formula.write([line]), shape)).origin = origin
    return node.frozen()


def cast(value: Value, dtype: np.dtype) -> Value:
    return value if value.dtype == dtype else evaluate("cast", dtype, value)


def full(shape: Shape, number: Any, dtype: np.dtype) -> Value:
    """An array filled with `number`, which may be an expression in symbols."""
    text = str(number if symbols_in(number) else as_number(np.array(number, dtype).item()))
    if dtype.kind == "c" and not symbols_in(number):
        text = repr(np.array(number, dtype).item())  # with the sign of an imaginary zero
    return _one_line("full", Line("literal", dtype, (text,)), tuple(shape))()[0]


def iota(extent: Size, trailing: int = 0) -> Value:
    """0, 1, 2, ... along an axis that has `trailing` axes of extent 1 after it."""
    return _one_line("iota", Line("iota", INDEX, (str(-1 - trailing),)), (extent, *[1] * trailing))()[0]


def positions_in(table: Batched, indices: Batched) -> Value:
    """Indices into each entry of a batch of vectors, as positions in the whole of it."""
    starts = evaluate("multiply", INDEX, iota(table.size, indices.entry.ndim), full((), table.entry.size, INDEX))
    return evaluate("add", INDEX, indices.value, starts)


def band(comparison: str, rows: Size, cols: Size, k: int = 0) -> Value:
    """Compares each element's diagonal, counted upwards from the main one, with k."""
    return evaluate(comparison, BOOL, evaluate("subtract", INDEX, iota(cols), iota(rows, 1)), full((), k, INDEX))


def band_of(mask: Value) -> tuple[float, float] | None:
    """The lowest and highest diagonal on which a mask is true, if `band` made it. Otherwise None."""
    comparisons: dict[str, tuple[float, float]] = {
        "equal": (0, 0),
        "less": (-math.inf, -1),
        "less_equal": (-math.inf, 0),
    }
    comparisons |= {"greater": (1, math.inf), "greater_equal": (0, math.inf)}
    if not (operands := operands_of(mask, *comparisons)) or (k := literal_of(operands[1])) is None:
        return None
    indices = [
        x.operation.attributes()
        for x in operands_of(operands[0], "subtract")
        if function_of(x) == "iota" and x.operation
    ]
    if indices != [{"axis": "-1"}, {"axis": "-2"}]:
        return None
    low, high = comparisons[function_of(mask)]
    return low + k, high + k
