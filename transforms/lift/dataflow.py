"""Reads the nodes of one state."""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import dace
from dace.frontend.python.astutils import unparse
from dace.sdfg.utils import dfs_topological_sort, get_view_edge

from lingraph.core.layout import Layout
from lingraph.core.operation import Operation
from lingraph.core.sizes import Size, is_fixed, same_shape, symbols_in
from lingraph.core.structure import view
from lingraph.core.values import INDEX, ArrayType, Value, steps_behind
from lingraph.core.window import Span, spans_of
from lingraph.library_nodes import Reduce, Transpose
from lingraph.library_nodes.base import Composite
from lingraph.library_nodes.elementwise import cast, evaluate, iota
from lingraph.library_nodes.reduce import NEUTRAL, kind_of
from lingraph.library_nodes.wiring import is_observed
from lingraph.transforms.lift.expressions import translate
from lingraph.transforms.lift.frame import Barrier, Counter, Frame, Slot, dtype_of, require, slope, spread


class Access(NamedTuple):
    slot: Slot
    type: ArrayType
    layout: Layout


def symbol_value(frame: Frame, name: str) -> Value:
    """A symbol, or an array of one element, as a number."""
    if name in frame.sdfg.arrays:
        type_ = frame.type_of(name)
        require(type_.size == 1, f"the array {name} as a number")
        return frame.memory.read(frame.slot(name), type_, Layout.dense(()))
    if assigned := frame.memory.values.get(Slot(frame.sdfg, name)):
        return assigned
    require(name in frame.sdfg.symbols or name in frame.counters, f"the name {name}")
    dtype = dtype_of(frame.sdfg.symbols.get(name, dace.int64))
    require(dtype.kind in "if", f"the symbol {name}")
    return frame.memory.number(frame.size(name), dtype)


class StateReader:
    def __init__(self, frame: Frame, state: dace.SDFGState, read_nested: Callable[[Frame], None]) -> None:
        self.frame, self.state, self.read_nested = frame, state, read_nested
        #: What tasklets have handed on without an array in between, by the edge or access node.
        self.wires: dict[Any, Value] = {}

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
                    self._tasklets([node], {})
                case dace.nodes.MapEntry():
                    self._map(node)
                case dace.nodes.NestedSDFG():
                    self._nested(node)
                case _:
                    raise Barrier(f"the node {node}")

    def _access(self, node: Any, subset: Any, counters: Mapping[str, Counter] | None = None) -> Access:
        """The elements that a subset of an access node's array, or of its view, selects."""
        frame = self.frame
        require(isinstance(node, dace.nodes.AccessNode) and type(subset) is dace.subsets.Range, "a memlet")
        require(all(tile == 1 for tile in subset.tile_sizes), "a tiled memlet")
        array = node.desc(frame.sdfg)
        spans = [Span(*frame.shape(span)) for span in spans_of(frame.sdfg, node.data, subset)]
        for span, (_, limit, _) in zip(spans, subset.ndrange(), strict=True):
            frame.check_inside(span, frame.size(limit), {**frame.counters, **(counters or {})})
        if isinstance(array, dace.data.ArrayView):
            edge = get_view_edge(self.state, node)
            require(edge is not None and edge.data.wcr is None, "a view")
            base, subset = _end(edge, self.state, edge.dst is node)
            slot, type_, whole = self._access(base, subset)
            fits = same_shape((whole.size,), (Layout.dense(frame.shape(array.shape)).size,))
            require(fits and dtype_of(array.dtype) == type_.dtype, "a view that reinterprets")
            offset = whole.offset
        else:
            slot, type_, offset = frame.slot(node.data), frame.type_of(node.data), 0
        pairs = list(zip(spans, frame.shape(array.strides), strict=True))
        offset += sum(span.start * stride for span, stride in pairs)
        return Access(
            slot, type_, Layout.of_axes(((span.extent, stride * span.step) for span, stride in pairs), offset)
        )

    def _at_edge(self, edge: Any, reads: bool, counters: Mapping[str, Counter] | None = None) -> Access:
        require(not edge.data.dynamic or reads, "a write that may not happen")
        path = self.state.memlet_path(edge)
        node = path[0].src if reads else path[-1].dst
        require(getattr(node, "data", None) == edge.data.data, "a memlet of another array")
        return self._access(node, edge.data.subset, counters)

    def _write(self, access: Access, value: Value, wcr: str | None) -> None:
        if wcr:
            require(kind_of(wcr) == "sum" and access.type.dtype.kind != "b", "a write conflict that is no sum")
            value = evaluate("add", access.type.dtype, self.frame.memory.read(*access), cast(value, access.type.dtype))
        self.frame.memory.write(*access, value)

    def _copies(self, node: dace.nodes.AccessNode) -> None:
        require(not node.setzero, "an array that starts as zeros")
        for edge in self.state.in_edges(node):
            if edge.data.is_empty() or not isinstance(edge.src, dace.nodes.AccessNode):
                continue
            views = (end for end in (edge.src, node) if isinstance(end.desc(self.frame.sdfg), dace.data.View))
            if any(get_view_edge(self.state, end) is edge for end in views):
                continue
            source, target = (self._access(*_end(edge, self.state, reads)) for reads in (True, False))
            source = _reshaped(source, target.layout.shape)
            require(source.type.dtype == target.type.dtype and not edge.data.dynamic, "a copy that converts")
            self._write(target, self.frame.memory.read(*source), edge.data.wcr)
            self.frame.tally.count += 1

    def _operation(self, original: Operation) -> None:
        windows, node = original.windows(self.state), copy.deepcopy(original)
        require(not node.reads_output() and not node.free_symbols, "a node that accumulates or holds symbols")
        require("_res" not in windows or not is_observed(self.state, windows["_res"]), "a status that is read")
        node.origin, accesses = original.describe(), {}
        for name, window in windows.items():
            access = self._at_edge(window.edge, window.edge.dst is original)
            require(window.reshaped(tuple(span.extent for span in window.spans)), "an addend that broadcasts")
            accesses[name] = _reshaped(access, self.frame.shape(window.shape))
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
                self._write(accesses[name], value, windows[name].edge.data.wcr)
        stand_ins = [Value(value.type) for value in inputs]
        self.frame.tally.count += len(steps_behind(node.decompose(*stand_ins))) if isinstance(node, Composite) else 1

    def _map(self, entry: dace.nodes.MapEntry) -> None:
        require(all(name.startswith("IN_") for name in entry.in_connectors), "a range from data")
        counters = {}
        for name, bounds in zip(entry.map.params, entry.map.range.ndrange(), strict=True):
            start, last, step = self.frame.shape(bounds)
            require(
                is_fixed(step) and name not in self.frame.symbols and name not in self.frame.counters, "a map's range"
            )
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
        self._tasklets([node for node in nodes if not isinstance(node, dace.nodes.AccessNode)], counters)

    def _check_private(self, node: dace.nodes.AccessNode) -> None:
        """An array inside a map must be a number that one tasklet hands to others."""
        sdfg, edges = self.frame.sdfg, self.state.all_edges(node)
        alone = sum(other.data == node.data for state in sdfg.states() for other in state.data_nodes()) == 1
        between = all(
            isinstance(e.src if e.dst is node else e.dst, dace.nodes.Tasklet) and not e.data.wcr for e in edges
        )
        is_number = node.desc(sdfg).transient and self.frame.type_of(node.data).size == 1
        require(alone and between and is_number and self.state.in_degree(node) == 1, "an array inside a map")

    def _tasklets(self, tasklets: list[Any], counters: dict[str, Counter]) -> None:
        """Every iteration reads before any writes, so one may touch only its own element of an array that is written."""
        reads: list[Access] = []
        writes: list[tuple[Access, Value, Any]] = []
        for tasklet in tasklets:
            require(
                isinstance(tasklet, dace.nodes.Tasklet) and tasklet.language == dace.Language.Python,
                f"the node {tasklet}",
            )
            names = {e.dst_conn: self._input(e, counters, reads) for e in self.state.in_edges(tasklet) if e.dst_conn}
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
            own = (
                not edge.data.wcr
                and all(other in reads and other == access for other in clashes)
                and len(tasklets) == 1
            )
            require(not clashes or own or (not counters and len(writes) == 1), "iterations that depend on each other")
            self._scatter(access, value, edge, counters)
        self.frame.tally.count += bool(counters)

    def _connector_type(self, edge: Any, declared: dace.typeclass) -> Any:
        actual = self.frame.sdfg.arrays[edge.data.data].dtype
        require(declared is None or declared.type is None or declared == actual, "a connector of another type")
        return dtype_of(actual)

    def _input(self, edge: Any, counters: dict[str, Counter], reads: list[Access]) -> Value:
        require(edge.data.data, "an input with no array")
        self._connector_type(edge, edge.dst.in_connectors[edge.dst_conn])
        if wire := self.wires.get(edge) or self.wires.get(edge.src):
            return wire
        reads.append(access := self._element(edge, True, counters))
        # An axis that it doesn't vary along is left to broadcasting.
        axes = [(extent if stride != 0 else 1, stride) for extent, stride in access.layout.axes]
        while axes and axes[0][0] == 1:
            axes.pop(0)
        return self.frame.memory.read(access.slot, access.type, Layout.of_axes(axes, access.layout.offset))

    def _element(self, edge: Any, reads: bool, counters: dict[str, Counter]) -> Access:
        access = self._at_edge(edge, reads, counters)
        require(access.layout.size == 1, "a tasklet that takes a range")
        return access._replace(layout=spread(Layout((), (), access.layout.offset), counters))

    def _run(self, tasklet: dace.nodes.Tasklet, names: dict[str, Value], counters: dict[str, Counter]) -> None:
        def lookup(name: str) -> Value:
            if name not in counters or name in names:
                return names.get(name) or symbol_value(self.frame, name)
            start, step, _ = counters[name]
            position = iota(counters[name].count, len(counters) - 1 - list(counters).index(name))
            number = self.frame.memory.number
            return evaluate(
                "add", INDEX, evaluate("multiply", INDEX, position, number(step, INDEX)), number(start, INDEX)
            )

        for statement in ast.parse(unparse(tasklet.code.code)).body:
            match statement:
                case ast.Assign([ast.Name(name)], expression) if name not in names:
                    names[name] = translate(expression, lookup)
                    if name in tasklet.out_connectors and (
                        edges := list(self.state.out_edges_by_connector(tasklet, name))
                    ):
                        require(edges[0].data.data, "an output with no array")
                        names[name] = cast(names[name], self._connector_type(edges[0], tasklet.out_connectors[name]))
                case _:
                    raise Barrier(f"the statement {ast.unparse(statement)}")

    def _scatter(self, access: Access, value: Value, edge: Any, counters: dict[str, Counter]) -> None:
        """Each variable must have a dimension of the memlet to itself, or be summed over."""
        starts: list[Size] = [self.frame.size(start) for start, _, _ in edge.data.subset.ndrange()]
        moving = [[name for name in counters if slope(start, name) != 0] for start in starts]
        require(all(len(names) < 2 for names in moving), "iterations that may write the same element")
        summed = [axis for axis, name in enumerate(counters) if [name] not in moving and counters[name].count != 1]
        if summed:
            require(edge.data.wcr, "iterations that write the same element")
            terms = evaluate("cast", value.dtype, value, shape=access.layout.shape)
            (value,) = Reduce("sum", "lambda a, b: a + b", summed)(terms)
            kept = [axis for position, axis in enumerate(access.layout.axes) if position not in summed]
            access = access._replace(layout=Layout.of_axes(kept, access.layout.offset))
        elif not same_shape(value.shape, access.layout.shape):
            value = evaluate("cast", value.dtype, value, shape=access.layout.shape)
        self._write(access, value, edge.data.wcr)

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


def _end(edge: Any, state: dace.SDFGState, source: bool) -> tuple[Any, Any]:
    """One end of a copy, and its subset. One that the memlet leaves out is the whole array."""
    node = edge.src if source else edge.dst
    require(isinstance(node, dace.nodes.AccessNode), "a view through a map")
    subset = edge.data.get_src_subset(edge, state) if source else edge.data.get_dst_subset(edge, state)
    return node, subset or dace.subsets.Range.from_array(node.desc(state.sdfg))


def _reshaped(access: Access, shape: tuple[Size, ...]) -> Access:
    """With axes of extent 1 added or dropped."""
    long = [axis for axis in access.layout.axes if axis[0] != 1]
    require(
        same_shape(tuple(extent for extent, _ in long), tuple(extent for extent in shape if extent != 1)), "a reshaping"
    )
    strides = (stride for _, stride in long)
    return access._replace(
        layout=Layout(shape, tuple(0 if extent == 1 else next(strides) for extent in shape), access.layout.offset)
    )
