"""Work on small arrays, written out element by element."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from dace.properties import Property, ShapeProperty

from lingraph.core.errors import GraphError
from lingraph.core.iteration import IterationSpace, LoopNest, Piece, axis_names, broadcast_axes
from lingraph.core.layout import Layout
from lingraph.core.operation import EVERY_BACKEND, Operation
from lingraph.core.sizes import Shape, Size, as_size, broadcast, canonical, same_shape, show, symbols_in
from lingraph.core.structure import Blank, Update, view
from lingraph.core.values import ArrayType, Value, apply
from lingraph.library_nodes.elementwise import Elementwise, evaluate
from lingraph.library_nodes.expansion import library_node
from lingraph.library_nodes.scalar import formula
from lingraph.library_nodes.scalar.formula import Line
from lingraph.library_nodes.scalar.table import SCALARS


@library_node
class Unrolled(Operation):
    """Runs one formula (see `formula.py`) for each entry of a batch, which gives all the elements of several arrays.

    Each operand has the batch's axes first, and those of an input may be broadcast. The line `element(_x0, 5)` reads
    element 5, in C order, of that input's entry.
    """

    backends = EVERY_BACKEND
    drops_unit_dimensions = is_attributed = False

    code = Property(dtype=str, default="", category="Semantics", desc="The formula")
    batch = ShapeProperty(default=(), category="Semantics", desc="The shape of the batch")
    results = Property(
        dtype=str, default="[]", category="Semantics", desc="JSON: for each output, the line of each of its elements"
    )

    def __init__(self, name: str, code: str, batch: Shape, results: Sequence[np.ndarray], **kwargs: Any) -> None:
        self.code, self.batch, self.results = code, tuple(batch), json.dumps([x.tolist() for x in results])
        super().__init__(name, **kwargs)

    @property
    def lines(self) -> tuple[Line, ...]:
        return formula.read(self.code)

    @property
    def elements(self) -> list[np.ndarray]:
        """For each output, an array with the number of the line that gives each element of an entry."""
        return [np.array(x, int) for x in json.loads(self.results)]

    @property
    def inputs(self) -> tuple[str, ...]:  # type: ignore[override]
        return formula.inputs(self.code)

    @property
    def outputs(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(f"_y{i}" for i in range(len(json.loads(self.results))))

    @property
    def domain(self) -> Shape:
        return tuple(map(as_size, self.batch))

    @property
    def free_symbols(self) -> set[str]:
        return symbols_in(*self.batch).union(super().free_symbols)

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        batch, lines, types = self.domain, self.lines, dict(zip(self.inputs, inputs, strict=True))
        for name, x in types.items():
            if x.ndim < len(batch) or not same_shape(broadcast([x.shape[: len(batch)], batch]) or (), batch):
                raise GraphError(f"{name} has shape {show(x.shape)}, but must start with the batch {show(batch)}")
        for name, position in (line.arguments for line in lines if line.function == "element"):
            if not 0 <= int(position) < math.prod(types[name].shape[len(batch) :]):
                raise GraphError(f"an entry of {name} has no element {position}")
        return tuple(ArrayType((*batch, *x.shape), lines[x.flat[0]].dtype) for x in self.elements)

    def flops(self, *inputs: ArrayType) -> Size:
        lines = (line for line in self.lines if line.dtype.kind == "f" and SCALARS[line.function].flops)
        return canonical(math.prod(self.domain)) * sum(1 + (line.function == "plus_product") for line in lines)

    def loop_nest(self, *inputs: ArrayType) -> LoopNest:
        count = max(x.size for x in self.elements)
        return LoopNest(
            "loop", math.prod(self.domain) * count, sum(SCALARS[x.function].is_costly for x in self.lines) // count
        )

    def iteration_space(self, *inputs: ArrayType) -> IterationSpace:
        every = tuple(range(rank := len(self.batch)))
        operands = (
            [(*broadcast_axes(x.shape[:rank], every), *[None] * (x.ndim - rank)) for x in arrays]
            for arrays in (inputs, self.infer(*inputs))
        )
        return IterationSpace(axis_names(every), self.domain, next(operands), next(operands))

    def on_block(self, piece: Piece, *inputs: Value) -> Sequence[Value]:
        return self.replace(batch=piece.shape)(*inputs)

    def attributes(self) -> dict[str, Any]:
        return {"lines": len(self.lines)}

    def lowered(self, *inputs: Value) -> tuple[Value, ...]:
        """A step for each line and each element, which is slow but has a derivative."""
        rank, arrays = len(self.batch), dict(zip(self.inputs, inputs, strict=True))

        def at(array: Value, position: int) -> Layout:
            return Layout.of_axes(Layout.dense(array.shape).axes[:rank], position)

        values: list[Value] = []
        for line in self.lines:
            if line.function == "literal":
                values += Elementwise("full", formula.write([line]))()
            elif line.function == "element":
                values.append(view(array := arrays[line.arguments[0]], at(array, int(line.arguments[1]))))
            else:
                values.append(evaluate(line.function, line.dtype, *(values[int(x[1:])] for x in line.operands)))
        outputs = []
        for type_, numbers in zip(self.infer(*(x.type for x in inputs)), self.elements, strict=True):
            (output,) = apply(Blank(type_))
            for position, number in enumerate(numbers.flat):
                (output,) = apply(Update(at(output, position)), output, values[number])
            outputs.append(output)
        return tuple(outputs)
