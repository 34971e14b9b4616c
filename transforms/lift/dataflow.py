"""Reads the nodes of one state."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import dace
import numpy as np
from dace.sdfg.utils import dfs_topological_sort, get_view_edge

from lingraph.core.operation import Operation
from lingraph.core.sizes import same_size, symbols_in
from lingraph.core.structure import reshape
from lingraph.core.values import Value, ancestors
from lingraph.library_nodes import Reduce
from lingraph.library_nodes.base import Composite
from lingraph.library_nodes.elementwise import cast
from lingraph.library_nodes.lowering.wiring import is_observed
from lingraph.library_nodes.reduce import NEUTRAL
from lingraph.transforms.lift.frame import Counter, Frame, Memory, NotLiftable, dtype_of, require
from lingraph.transforms.lift.loops import read_trips
from lingraph.transforms.lift.memlets import Memlets, end_of_copy, reshaped
from lingraph.transforms.lift.opaque import read_opaque
from lingraph.transforms.lift.tasklets import TaskletReader


class StateReader:
    """Lifts the nodes of one state into the frame's values."""

    def __init__(self, frame: Frame, state: dace.SDFGState, read_nested: Callable[[Frame], None]) -> None:
        self.frame, self.state, self.read_nested = frame, state, read_nested
        self.memlets = Memlets(frame, state)
        self.tasklets = TaskletReader(self.memlets)

    def read(self, entry: dace.nodes.MapEntry | None = None) -> None:
        """Lifts the state's top-level nodes, or those of one iteration of the map at `entry`."""
        scope = self.state.scope_dict()
        for node in dfs_topological_sort(self.state):
            if scope[node] is entry and not isinstance(node, dace.nodes.MapExit):
                self.frame.attempt(partial(self._node, node), partial(read_opaque, self.frame, self.state, node))

    def _node(self, node: Any) -> None:
        match node:
            case dace.nodes.AccessNode():
                self._copies(node)
            case Operation():
                self._operation(node)
            case dace.nodes.Tasklet():
                self.tasklets.read_tasklets([node], {})
            case dace.nodes.MapEntry():
                self.frame.attempt(partial(self.tasklets.read_map, node), lambda _: self._as_loops(self.frame, node, 0))
            case dace.nodes.NestedSDFG():
                self._nested(node)
            case _:
                raise NotLiftable(f"the node {node}")

    def _as_loops(self, frame: Frame, entry: dace.nodes.MapEntry, depth: int) -> None:
        if depth == len(entry.map.params):
            return StateReader(frame, self.state, self.read_nested).read(entry)
        require(all(name.startswith("IN_") for name in entry.in_connectors), "a range from data")
        start, last, step = frame.shape(entry.map.range.ndrange()[depth])
        inside = self.state.scope_subgraph(entry).nodes()
        outside = {node.data for state in frame.sdfg.states() for node in state.data_nodes() if node not in inside}
        inner = partial(self._as_loops, entry=entry, depth=depth + 1)
        return read_trips(frame, entry.map.params[depth], Counter(start, step, last), inner, outside)

    def _copies(self, node: dace.nodes.AccessNode) -> None:
        runs_once = self.frame.doubts and type(self.frame.memory) is Memory
        require(not node.setzero or runs_once or 0 in node.desc(self.frame.sdfg).shape, "an array that starts as zeros")
        leaving = [edge for edge in self.state.out_edges(node) if isinstance(edge.dst, dace.nodes.MapExit)]
        for edge in self.state.in_edges(node) + leaving:
            if edge.data.is_empty() or not isinstance(edge.src, dace.nodes.AccessNode | dace.nodes.MapEntry):
                continue
            ends = (end for end in (edge.src, edge.dst) if isinstance(end, dace.nodes.AccessNode))
            views = (end for end in ends if isinstance(end.desc(self.frame.sdfg), dace.data.View))
            if any(get_view_edge(self.state, end) is edge for end in views):
                continue
            source, target = (self.memlets.access(*end_of_copy(edge, self.state, reads)) for reads in (True, False))
            require(source.type.dtype == target.type.dtype and not edge.data.dynamic, "a copy that converts")
            if self.frame.doubts and same_size(source.layout.size, target.layout.size):
                value = reshape(self.frame.memory.read(*source), target.layout.shape)
            else:
                value = self.frame.memory.read(*reshaped(source, target.layout.shape))
            self.memlets.write(target, value, edge.data.wcr)
            self.frame.tally.count += 1

    def _operation(self, original: Operation) -> None:
        windows, node, loosely = original.windows(self.state), copy.deepcopy(original), self.frame.doubts
        is_plain = not node.reads_output() and not node.free_symbols
        mapped = {name for name in node.free_symbols if loosely and symbols_in(self.frame.size(name)) != {name}}
        require(is_plain or (loosely and not mapped), "a node that accumulates or holds symbols")
        observed = "_res" in windows and is_observed(self.state, windows["_res"])
        require(loosely or not observed, "a status that is read")
        node.origin, accesses = original.describe(), {}
        for name, window in windows.items():
            access = self.memlets.at_edge(window.edge, window.edge.dst is original)
            if window.reshaped(tuple(span.extent for span in window.spans)):
                accesses[name] = reshaped(access, self.frame.shape(window.shape))
            else:  # an addend that broadcasts
                accesses[name] = access._replace(layout=access.layout.broadcast(self.frame.shape(window.shape)))
        inputs = [self.frame.memory.read(*accesses[name]) for name in node.inputs]
        if observed:
            node.check = False
        conflicts = {name: window.edge.data.wcr for name, window in windows.items()}
        if isinstance(node, Reduce):
            node.identity = None if node.identity == NEUTRAL.get(node.kind) else node.identity
            if node.accumulate:
                node.accumulate, conflicts["_out"] = False, node.wcr
            if loosely and not node.kind.startswith("logical"):
                inputs = [cast(inputs[0], np.result_type(inputs[0].dtype, accesses["_out"].type.dtype))]
        for name, value in zip(node.outputs, node(*inputs), strict=True):
            if name in accesses and (name != "_res" or observed):
                require(loosely or value.dtype == accesses[name].type.dtype, "a result that is converted")
                self.memlets.write(accesses[name], value, conflicts[name])
        stand_ins = [Value(value.type) for value in inputs]
        self.frame.tally.count += len(ancestors(node.decompose(*stand_ins))) if isinstance(node, Composite) else 1

    def _nested(self, node: dace.nodes.NestedSDFG) -> None:
        aliases, views = {}, []
        for edge in self.state.all_edges(node):
            name, reads = (edge.dst_conn, True) if edge.dst is node else (edge.src_conn, False)
            if self.frame.doubts and isinstance(array := self.frame.sdfg.arrays.get(edge.data.data), dace.data.View):
                end = self.state.memlet_path(edge)[0].src if reads else self.state.memlet_path(edge)[-1].dst
                views.append((name, reads, self.memlets.access(end, dace.subsets.Range.from_array(array))))
            elif not edge.data.is_empty():
                self.frame.type_of(edge.data.data)
                aliases[name] = self.frame.slot(edge.data.data)
        outer = self.frame.sdfg.symbols
        for size in node.symbol_mapping.values():
            whole = all(dtype_of(outer.get(name, dace.int64)).kind == "i" for name in symbols_in(size))
            require(
                whole and getattr(dace.symbolic.pystr_to_symbolic(size), "is_integer", False),
                "a symbol that is no integer",
            )
        symbols = {name: self.frame.size(size) for name, size in node.symbol_mapping.items()}
        inner = replace(self.frame, sdfg=node.sdfg, aliases=aliases, symbols=symbols)
        if inner.doubts:
            inner.zero_transients()
        for name, _, access in views:  # it gets a copy of a view, which is copied back
            inner.fill(name, self.frame.memory.read(*access))
        self.read_nested(inner)
        for name, access in ((name, access) for name, reads, access in views if not reads):
            self.frame.memory.write(*access, reshape(inner.contents(name), access.layout.shape))
        for slot in [slot for slot in self.frame.memory.values if getattr(slot, "sdfg", None) is node.sdfg]:
            require(slot not in self.frame.memory.parameters, "a nested graph's array that is read before it is whole")
            del self.frame.memory.values[slot]
