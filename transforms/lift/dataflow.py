"""Reads the nodes of one state."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import replace

import dace
from dace.sdfg.utils import dfs_topological_sort, get_view_edge

from lingraph.core.layout import Layout
from lingraph.core.operation import Operation
from lingraph.core.sizes import symbols_in
from lingraph.core.structure import view
from lingraph.core.values import Value, steps_behind
from lingraph.library_nodes import Reduce, Transpose
from lingraph.library_nodes.base import Composite
from lingraph.library_nodes.elementwise import evaluate
from lingraph.library_nodes.reduce import NEUTRAL
from lingraph.library_nodes.wiring import is_observed
from lingraph.transforms.lift.frame import Barrier, Frame, dtype_of, require
from lingraph.transforms.lift.memlets import Memlets, end_of_copy, reshaped
from lingraph.transforms.lift.tasklets import TaskletReader


class StateReader:
    def __init__(self, frame: Frame, state: dace.SDFGState, read_nested: Callable[[Frame], None]) -> None:
        self.frame, self.state, self.read_nested = frame, state, read_nested
        self.memlets = Memlets(frame, state)
        self.tasklets = TaskletReader(self.memlets)

    def read(self) -> None:
        scope = self.state.scope_dict()
        for node in dfs_topological_sort(self.state):
            if scope[node] is not None:
                continue
            match node:
                case dace.nodes.AccessNode():
                    self._copies(node)
                case Operation():
                    self._operation(node)
                case dace.nodes.Tasklet():
                    self.tasklets.read_tasklets([node], {})
                case dace.nodes.MapEntry():
                    self.tasklets.read_map(node)
                case dace.nodes.NestedSDFG():
                    self._nested(node)
                case _:
                    raise Barrier(f"the node {node}")

    def _copies(self, node: dace.nodes.AccessNode) -> None:
        require(not node.setzero, "an array that starts as zeros")
        for edge in self.state.in_edges(node):
            if edge.data.is_empty() or not isinstance(edge.src, dace.nodes.AccessNode):
                continue
            views = (end for end in (edge.src, node) if isinstance(end.desc(self.frame.sdfg), dace.data.View))
            if any(get_view_edge(self.state, end) is edge for end in views):
                continue
            source, target = (self.memlets.access(*end_of_copy(edge, self.state, reads)) for reads in (True, False))
            source = reshaped(source, target.layout.shape)
            require(source.type.dtype == target.type.dtype and not edge.data.dynamic, "a copy that converts")
            self.memlets.write(target, self.frame.memory.read(*source), edge.data.wcr)
            self.frame.tally.count += 1

    def _operation(self, original: Operation) -> None:
        windows, node = original.windows(self.state), copy.deepcopy(original)
        require(not node.reads_output() and not node.free_symbols, "a node that accumulates or holds symbols")
        require("_res" not in windows or not is_observed(self.state, windows["_res"]), "a status that is read")
        node.origin, accesses = original.describe(), {}
        for name, window in windows.items():
            access = self.memlets.at_edge(window.edge, window.edge.dst is original)
            require(window.reshaped(tuple(span.extent for span in window.spans)), "an addend that broadcasts")
            accesses[name] = reshaped(access, self.frame.shape(window.shape))
        inputs = [self.frame.memory.read(*accesses[name]) for name in node.inputs]
        if isinstance(node, Reduce) and node.identity == NEUTRAL.get(node.kind):
            node.identity = None
        if isinstance(node, Transpose):
            moved = view(inputs[0], Layout.dense(inputs[0].shape).permuted(node.order(inputs[0].type)))
            outputs = (evaluate("conjugate", moved.dtype, moved) if node.conjugate else moved,)
        else:
            outputs = node(*inputs)  # type: ignore[assignment]
        for name, value in zip(node.outputs, outputs, strict=True):
            if name in accesses and name != "_res":
                require(value.dtype == accesses[name].type.dtype, "a result that is converted")
                self.memlets.write(accesses[name], value, windows[name].edge.data.wcr)
        stand_ins = [Value(value.type) for value in inputs]
        self.frame.tally.count += len(steps_behind(node.decompose(*stand_ins))) if isinstance(node, Composite) else 1

    def _nested(self, node: dace.nodes.NestedSDFG) -> None:
        aliases = {}
        for edge in self.state.all_edges(node):
            if not edge.data.is_empty():
                self.frame.type_of(edge.data.data)
                aliases[edge.dst_conn if edge.dst is node else edge.src_conn] = self.frame.slot(edge.data.data)
        outer = self.frame.sdfg.symbols
        for size in node.symbol_mapping.values():
            whole = all(dtype_of(outer.get(name, dace.int64)).kind == "i" for name in symbols_in(size))
            require(
                whole and getattr(dace.symbolic.pystr_to_symbolic(size), "is_integer", False),
                "a symbol that is no integer",
            )
        symbols = {name: self.frame.size(size) for name, size in node.symbol_mapping.items()}
        self.read_nested(replace(self.frame, sdfg=node.sdfg, aliases=aliases, symbols=symbols))
        for slot in [slot for slot in self.frame.memory.values if getattr(slot, "sdfg", None) is node.sdfg]:
            require(slot not in self.frame.memory.parameters, "a nested graph's array that is read before it is whole")
            del self.frame.memory.values[slot]
