"""Writing through integer indices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from lingraph.core.batching import Batched
from lingraph.core.errors import GraphError
from lingraph.core.operation import EVERY_BACKEND, AnyTerm, Operation
from lingraph.core.sizes import Size, canonical, same_shape
from lingraph.core.structure import reshape
from lingraph.core.values import INDEX, REALS, ArrayType, Value
from lingraph.library_nodes.base import flag
from lingraph.library_nodes.elementwise import evaluate, iota, positions_in
from lingraph.library_nodes.expansion import library_node


@library_node
class Scatter(Operation):
    """The vector `_in`, with `_values[i]` at `_indices[i]`. Where an index repeats, the last value stays."""

    inputs, outputs = ("_in", "_indices", "_values"), ("_out",)
    backends = EVERY_BACKEND
    overwrites = {"_out": "_in"}
    drops_unit_dimensions = False

    add = flag("Add every value to what is there")

    def __init__(self, name: str, add: bool = False, **kwargs: Any) -> None:
        super().__init__(name, **kwargs)
        self.add = add

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        base, indices, values = inputs
        vectors = base.ndim == indices.ndim == 1 and same_shape(indices.shape, values.shape)
        if not vectors or indices.dtype != INDEX or values.dtype != base.dtype:
            raise GraphError("it takes a vector, int64 indices, and as many values of the vector's dtype")
        return (base,)

    def flops(self, *inputs: ArrayType) -> Size:
        return canonical(inputs[2].size) * REALS.get(inputs[0].dtype.kind, 0) * int(self.add)

    def backward(self, inputs: Sequence[AnyTerm], outputs: Sequence[AnyTerm], g: AnyTerm) -> Iterator[Any]:
        """v̄[i] = ȳ[indices[i]], and x̄ = ȳ. Without `add`, whatever is overwritten, in x or in v, gets 0 instead."""
        base, indices, values = inputs

        def at_indices(table: AnyTerm) -> AnyTerm:
            return type(g)(evaluate("take", table.dtype, table.value, indices.value))

        if self.add:
            yield from ((base, g), (values, at_indices(g)))
        else:
            turns = type(g)(iota(indices.shape[0]))
            last_turn = (
                turns if indices.shape == (1,) else at_indices(turns.like(0, base.shape).through(self, indices, turns))
            )
            yield values, last_turn.equals(turns).where(at_indices(g))
            yield base, g.through(self, indices, g.like(0, values.shape))

    def tangent(self, inputs: Sequence[AnyTerm], outputs: Sequence[AnyTerm], tangents: Sequence[AnyTerm]) -> Any:
        """The same scatter, of the tangents."""
        base, values = (tangents[i] or inputs[i].like(0, inputs[i].shape) for i in (0, 2))
        return [base.through(self, inputs[1], values)]

    def batched(self, *operands: Batched) -> Sequence[Value]:
        """One scatter into all the entries, laid end to end."""
        base, indices, values = operands
        flat = (reshape(x, (x.type.size,)) for x in (base.stacked(), positions_in(base, indices), values.stacked()))
        return [reshape(self(*flat)[0], base.stacked().shape)]
