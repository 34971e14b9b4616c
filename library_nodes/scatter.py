"""Writing through integer indices."""

from __future__ import annotations

from lingraph.core.errors import GraphError
from lingraph.core.operation import Operation
from lingraph.core.sizes import same_shape
from lingraph.core.values import INDEX, ArrayType
from lingraph.core.window import Window
from lingraph.library_nodes.cpu import cpp
from lingraph.library_nodes.expansion import library_node


@library_node
class Scatter(Operation):
    """The vector `_in`, with `_values[i]` at `_indices[i]`. Where an index repeats, the last value stays."""

    inputs, outputs = ("_in", "_indices", "_values"), ("_out",)
    overwrites = {"_out": "_in"}
    drops_unit_dimensions = False

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        base, indices, values = inputs
        vectors = base.ndim == indices.ndim == 1 and same_shape(indices.shape, values.shape)
        if not vectors or indices.dtype != INDEX or values.dtype != base.dtype:
            raise GraphError("it takes a vector, int64 indices, and as many values of the vector's dtype")
        return (base,)

    def cpu_call(self, windows: dict[str, Window]) -> str:
        def vector(name: str) -> str:
            (length,), (stride,) = windows[name].shape, windows[name].strides
            return f"lg::column({cpp.pointer(name)}, {cpp.extent(length)}, {cpp.size(stride)})"

        return cpp.call("lg::scatter", cpp.SITE, *map(vector, self.inputs + self.outputs))
