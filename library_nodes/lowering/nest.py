"""A nested SDFG that stands in for one node."""

import copy
import math
from collections.abc import Mapping

import dace
import sympy

from lingraph.core.operation import Operation
from lingraph.core.sizes import is_fixed
from lingraph.core.values import ArrayType
from lingraph.library_nodes.common.cpp import identifier
from lingraph.library_nodes.lowering.error_context import scope_variables
from lingraph.library_nodes.lowering.request import Request
from lingraph.library_nodes.lowering.spaces import ExecutionSpace
from lingraph.library_nodes.lowering.wiring import rewire, wired


class Nest:
    """Builds the nested SDFG that replaces a node, one step after another. Operands go by the connectors' names."""

    def __init__(self, request: Request) -> None:
        node, state = request.node, request.state
        self.node, self.outer, self.windows, self.space = node, state, wired(node, request.windows), request.space
        self.sdfg = dace.SDFG(identifier(node.name))
        self.memlets: dict[str, dace.Memlet] = {}
        self.last: dace.SDFGState | None = None
        # DaCe passes whole arrays in, so the memlets inside keep their subsets.
        for name, window in self.windows.items():
            given = state.sdfg.arrays[window.edge.data.data]
            if isinstance(given, dace.data.Scalar):
                self.sdfg.add_scalar(_inner(name), given.dtype, given.storage)
            else:
                layout = {key: getattr(given, key) for key in ("storage", "strides", "offset", "total_size")}
                self.sdfg.add_array(_inner(name), given.shape, given.dtype, **layout)
            self.memlets[name] = dace.Memlet(data=_inner(name), subset=copy.deepcopy(window.edge.data.subset))

    def add_temporary(
        self, name: str, type_: ArrayType, column_major: bool = False, space: ExecutionSpace | None = None
    ) -> None:
        shape = type_.shape or (1,)
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        if column_major:
            strides[-2:] = 1, shape[-2]
        # A negative extent stands for an empty range.
        total = math.prod(shape) if is_fixed(*shape) else sympy.Max(0, math.prod(shape))
        dtype = dace.dtype_to_typeclass(type_.dtype.type)
        array = dace.data.Array(
            dtype, shape, True, storage=(space or self.space).value, strides=strides, total_size=total
        )
        self.sdfg.add_datadesc(_inner(name), array)
        self.memlets[name] = dace.Memlet.from_array(_inner(name), array)

    def add_state(self) -> dace.SDFGState:
        self.last = self.sdfg.add_state_after(self.last) if self.last else self.sdfg.add_state()
        return self.last

    def run(self, node: Operation, arrays: Mapping[str, str], implementation: str) -> None:
        """Adds a copy of a node, with an array for each connector that is wired."""
        step = node.replace(implementation=implementation, origin=node.origin or self.node.describe())
        state = self.add_state()
        step.in_connectors, step.out_connectors = {}, {}
        for connector, name in arrays.items():
            memlet = copy.deepcopy(self.memlets[name])
            if connector in step.inputs:
                step.add_in_connector(connector)
                state.add_edge(state.add_read(memlet.data), None, step, connector, memlet)
            else:
                step.add_out_connector(connector)
                state.add_edge(step, connector, state.add_write(memlet.data), None, memlet)

    def transfer(self, source: str, target: str) -> None:
        """Copies a temporary to one that is laid out like it."""
        state, memlet = self.add_state(), copy.deepcopy(self.memlets[source])
        memlet.other_subset = copy.deepcopy(memlet.subset)
        state.add_nedge(state.add_read(memlet.data), state.add_write(self.memlets[target].data), memlet)

    def close(self) -> dace.nodes.NestedSDFG:
        """Finishes the graph, and gives the node that holds it."""
        known = self.outer.symbols_defined_at(self.node)
        names = set(self.node.free_symbols).union(
            *(memlet.free_symbols for memlet in self.memlets.values()), self.sdfg.symbols
        )
        names.update(scope_variables(self.outer, self.node))  # for error messages
        for name in names:
            self.sdfg.symbols[name] = known.get(name, self.sdfg.symbols.get(name, dace.int64))
        inputs, outputs = (
            {_inner(n): None for n in side if n in self.windows} for side in (self.node.inputs, self.node.outputs)
        )
        rewire(self.node, {_inner(name): window for name, window in self.windows.items()})
        mapping = {name: name for name in sorted(names)}
        return dace.nodes.NestedSDFG(self.sdfg.name, self.sdfg, inputs, outputs, mapping)


def _inner(name: str) -> str:
    return f"_lg_array_{name.lstrip('_')}"
