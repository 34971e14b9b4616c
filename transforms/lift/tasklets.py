"""Reads Python tasklets, alone or in a map, as operations on whole arrays."""

from __future__ import annotations

import ast
from typing import Any

import dace
import numpy as np
from dace.frontend.python.astutils import unparse
from dace.sdfg.utils import dfs_topological_sort

from lingraph.core.layout import Layout
from lingraph.core.sizes import Size, is_fixed, same_shape, symbols_in
from lingraph.core.values import INDEX, Value
from lingraph.library_nodes import Reduce
from lingraph.library_nodes.elementwise import cast, evaluate, full, iota
from lingraph.library_nodes.reduce import NEUTRAL
from lingraph.transforms.lift.expressions import Table, execute
from lingraph.transforms.lift.frame import Counter, Frame, Slot, coefficient, dtype_of, require, spread
from lingraph.transforms.lift.memlets import Access, Memlets


def symbol_value(frame: Frame, name: str) -> Value | Table:
    """A symbol, or an array of one element, as a number."""
    if name in frame.sdfg.arrays:
        type_ = frame.type_of(name)
        if frame.doubts and type_.size != 1:
            require(not any(frame.sdfg.arrays[name].offset), f"the offset of {name}")
            return Table(frame.contents(name))
        require(type_.size == 1, f"the array {name} as a number")
        return frame.memory.read(frame.slot(name), type_, Layout.dense(()))
    if assigned := frame.memory.values.get(Slot(frame.sdfg, name)):
        return assigned
    require(name in {*frame.sdfg.symbols, *frame.counters, *frame.symbols, *frame.sdfg.constants}, f"the name {name}")
    if name in frame.sdfg.constants:
        constant = frame.sdfg.constants[name]
        require(np.isscalar(constant), f"the constant array {name}")
        return full((), constant, dtype_of(frame.sdfg.constants_prop[name][0].dtype))
    dtype = dtype_of(frame.sdfg.symbols.get(name, dace.int64))
    require(dtype.kind in "if", f"the symbol {name}")
    return frame.memory.number(frame.size(name), dtype)


class TaskletReader:
    """Lifts Python tasklets, alone or in maps, into elementwise steps."""

    def __init__(self, memlets: Memlets) -> None:
        self.memlets, self.frame, self.state = memlets, memlets.frame, memlets.state
        #: What tasklets have handed on without an array in between, by the edge or access node.
        self.wires: dict[Any, Value] = {}

    def read_map(self, entry: dace.nodes.MapEntry) -> None:
        require(all(name.startswith("IN_") for name in entry.in_connectors), "a range from data")
        counters = {}
        for name, bounds in zip(entry.map.params, entry.map.range.ndrange(), strict=True):
            start, last, step = self.frame.shape(bounds)
            require(is_fixed(step), "a map with a symbolic step")
            self.frame.check_unused(name)
            counters[name] = Counter(start, step, last)
        require(
            not symbols_in(*(c.count for c in counters.values())) & {*counters, *self.frame.counters},
            "a range that varies",
        )
        inside = set(self.state.scope_children()[entry]) - {self.state.exit_node(entry)}
        nodes = [node for node in dfs_topological_sort(self.state) if node in inside]
        for node in nodes:
            if isinstance(node, dace.nodes.AccessNode):
                self._check_private(node)
        self.read_tasklets([node for node in nodes if not isinstance(node, dace.nodes.AccessNode)], counters)

    def _check_private(self, node: dace.nodes.AccessNode) -> None:
        """Refuses an array inside a map, unless it is a number that one tasklet hands to others."""
        sdfg, edges = self.frame.sdfg, self.state.all_edges(node)
        alone = sum(other.data == node.data for state in sdfg.states() for other in state.data_nodes()) == 1
        between = all(
            isinstance(e.src if e.dst is node else e.dst, dace.nodes.Tasklet) and not e.data.wcr for e in edges
        )
        is_number = node.desc(sdfg).transient and self.frame.type_of(node.data).size == 1
        require(alone and between and is_number and self.state.in_degree(node) == 1, "an array inside a map")

    def read_tasklets(self, tasklets: list[Any], counters: dict[str, Counter]) -> None:
        """Lifts the tasklets for all iterations at once.

        All reads then come before all writes, so an iteration may touch only its own element of an array that is
        written.
        """
        reads: list[Access] = []
        writes: list[tuple[Access, Value, Any]] = []
        for tasklet in tasklets:
            require(isinstance(tasklet, dace.nodes.Tasklet), f"the node {tasklet}")
            require(tasklet.language == dace.Language.Python, f"the {tasklet.language.name} code of tasklet {tasklet}")
            names = {e.dst_conn: self._input(e, counters, reads) for e in self.state.in_edges(tasklet) if e.dst_conn}
            for edge in self.state.out_edges(tasklet):
                if edge.data.dynamic and self.frame.doubts and edge.src_conn:
                    names[edge.src_conn] = self._if_unset(edge, counters)
            self._run(tasklet, names, counters)
            for edge in self.state.out_edges(tasklet):
                if edge.src_conn is None:
                    continue
                require(edge.src_conn in names and edge.data.data, "an output that is not set")
                dtype = self._connector_type(edge, tasklet.out_connectors[edge.src_conn])
                value = cast(names[edge.src_conn], dtype)
                if isinstance(edge.dst, dace.nodes.Tasklet) or (
                    counters and isinstance(edge.dst, dace.nodes.AccessNode)
                ):
                    self.wires[edge if isinstance(edge.dst, dace.nodes.Tasklet) else edge.dst] = value
                else:
                    writes.append((self._element(edge, False, counters), value, edge))
        for access, value, edge in writes:
            others = [*reads, *(other for other, _, e in writes if e is not edge)]
            clashes = [other for other in others if other.slot == access.slot]
            own = len(tasklets) == 1 and not edge.data.wcr and access in reads and set(clashes) <= {access}
            require(not clashes or own or (not counters and len(writes) == 1), "iterations that depend on each other")
            self._scatter(access, value, edge, counters)
        self.frame.tally.count += bool(counters)

    def _connector_type(self, edge: Any, declared: dace.typeclass) -> Any:
        actual = self.frame.sdfg.arrays[edge.data.data].dtype
        require(declared is None or declared.type is None or declared == actual, "a connector of another type")
        return dtype_of(actual)

    def _input(self, edge: Any, counters: dict[str, Counter], reads: list[Access]) -> Any:
        require(edge.data.data, "an input with no array")
        self._connector_type(edge, edge.dst.in_connectors[edge.dst_conn])
        if wire := self.wires.get(edge) or self.wires.get(edge.src):
            return wire
        if self.frame.doubts and (table := self.memlets.at_edge(edge, True, counters)).layout.size != 1:
            require(not symbols_in(table.layout.offset) & counters.keys(), "a range that moves with the map")
            reads.append(table)
            return Table(self.frame.memory.read(*table))
        reads.append(access := self._element(edge, True, counters))
        # An axis that it doesn't vary along is left to broadcasting.
        axes = [(extent if stride != 0 else 1, stride) for extent, stride in access.layout.axes]
        while axes and axes[0][0] == 1:
            axes.pop(0)
        return self.frame.memory.read(access.slot, access.type, Layout.of_axes(axes, access.layout.offset))

    def _if_unset(self, edge: Any, counters: dict[str, Counter]) -> Value:
        """What to write where the tasklet writes nothing."""
        access = self._element(edge, False, counters)
        if not edge.data.wcr:
            return self.frame.memory.read(*access)
        require(
            (kind := self.memlets.conflict(edge.data.wcr, access)) in NEUTRAL, "a write conflict that may not happen"
        )
        return full((), NEUTRAL[kind], access.type.dtype)

    def _element(self, edge: Any, reads: bool, counters: dict[str, Counter]) -> Access:
        access = self.memlets.at_edge(edge, reads, counters)
        require(access.layout.size == 1, "a tasklet that takes a range")
        return access._replace(layout=spread(Layout((), (), access.layout.offset), counters))

    def _run(self, tasklet: dace.nodes.Tasklet, names: dict[str, Any], counters: dict[str, Counter]) -> None:
        def lookup(name: str) -> Value | Table:
            if name not in counters:
                return symbol_value(self.frame, name)
            start, step, _ = counters[name]
            position = iota(counters[name].count, len(counters) - 1 - list(counters).index(name))
            number = self.frame.memory.number
            return evaluate(
                "add", INDEX, evaluate("multiply", INDEX, position, number(step, INDEX)), number(start, INDEX)
            )

        dtypes = {}
        for edge in self.state.out_edges(tasklet):
            if edge.src_conn:
                require(edge.data.data, "an output with no array")
                dtypes[edge.src_conn] = self._connector_type(edge, tasklet.out_connectors[edge.src_conn])
        execute(ast.parse(unparse(tasklet.code.code)).body, names, dtypes, lookup, bool(self.frame.doubts))

    def _scatter(self, access: Access, value: Value, edge: Any, counters: dict[str, Counter]) -> None:
        """Writes a value through a memlet. Each map variable must index a dimension of its own, or be summed over."""
        starts: list[Size] = [self.frame.size(start) for start, _, _ in edge.data.subset.ndrange()]
        moving = [[name for name in counters if coefficient(start, name) != 0] for start in starts]
        require(all(len(names) < 2 for names in moving), "iterations that may write the same element")
        summed = [axis for axis, name in enumerate(counters) if [name] not in moving and counters[name].count != 1]
        if summed:
            require(edge.data.wcr, "iterations that write the same element")
            terms = evaluate("cast", value.dtype, value, shape=access.layout.shape)
            (value,) = Reduce(self.memlets.conflict(edge.data.wcr, access), edge.data.wcr, summed)(terms)
            kept = [axis for position, axis in enumerate(access.layout.axes) if position not in summed]
            access = access._replace(layout=Layout.of_axes(kept, access.layout.offset))
        elif not same_shape(value.shape, access.layout.shape):
            value = evaluate("cast", value.dtype, value, shape=access.layout.shape)
        self.memlets.write(access, value, edge.data.wcr)
