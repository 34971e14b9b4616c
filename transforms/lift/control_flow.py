"""Reads sequences of states, loops and branches."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dace
import numpy as np
from dace.sdfg.state import (
    AbstractControlFlowRegion,
    ConditionalBlock,
    ControlFlowRegion,
    FunctionCallRegion,
    LoopRegion,
    NamedRegion,
)
from dace.transformation.passes.analysis import loop_analysis

from lingraph.core.layout import Layout
from lingraph.core.sizes import Size, is_fixed, symbols_in, tidy
from lingraph.core.structure import Cond, Let, Scan, While, broadcast_to, free_symbols
from lingraph.core.values import BOOL, INDEX, ArrayType, Function, Value, apply
from lingraph.library_nodes.elementwise import cast, evaluate, full, iota
from lingraph.transforms.lift.dataflow import StateReader
from lingraph.transforms.lift.expressions import translate
from lingraph.transforms.lift.frame import (
    Barrier,
    Counter,
    Frame,
    Memory,
    Slot,
    Tally,
    at,
    dtype_of,
    require,
    slope,
    spread,
)
from lingraph.transforms.lift.tasklets import symbol_value

#: How many times a loop is taken to run, in weighing its body against the steps around it.
TRIPS = 10


def sequence(region: ControlFlowRegion) -> list[Any]:
    """The blocks of a region in which each simply follows the last."""
    blocks = [region.start_block] if region.nodes() else []
    while blocks and (edges := region.out_edges(blocks[-1])):
        require(
            len(edges) == 1 and edges[0].data.is_unconditional() and edges[0].dst not in blocks, "jumps between states"
        )
        blocks.append(edges[0].dst)
    require(len(blocks) == region.number_of_nodes(), "states that are never reached")
    return blocks


def read_blocks(frame: Frame, blocks: Sequence[Any]) -> None:
    """Reads the blocks, and the assignments on the edges between them."""
    edges = [edge for block in blocks[1:] for edge in block.parent_graph.in_edges(block)]
    edges += [edge for block in blocks for edge in _edges_inside(block)]
    frame = replace(frame, assigned=frame.assigned.union(*(edge.data.assignments for edge in edges)))
    for position, block in enumerate(blocks):
        for edge in block.parent_graph.in_edges(block) if position else ():
            assigned = {name: _expression(frame, code) for name, code in edge.data.assignments.items()}
            for name, value in assigned.items():
                require(name not in frame.counters and name not in frame.symbols, "an assignment to a loop's variable")
                declared = frame.sdfg.symbols.get(name)
                new, slot = cast(value, dtype_of(declared)) if declared else value, Slot(frame.sdfg, name)
                require(frame.memory.values.get(slot, new).type == new.type, "a symbol that changes its type")
                frame.memory.values[slot] = new
        frame.attempt(partial(_read_block, frame, block), partial(_with_sizes, frame, block))


def _edges_inside(block: Any) -> Iterable[Any]:
    return block.all_interstate_edges() if isinstance(block, AbstractControlFlowRegion) else ()


def _read_block(frame: Frame, block: Any) -> None:
    if isinstance(block, dace.SDFGState):
        StateReader(frame, block, lambda inner: read_blocks(inner, sequence(inner.sdfg)), _trips).read()
    elif type(block) is LoopRegion:
        require(not block.inverted, "a loop that tests last")
        (_counted_loop if block.loop_variable else _while_loop)(frame, block)
    elif isinstance(block, ConditionalBlock):
        _branches(frame, block.branches)
    elif type(block) in (ControlFlowRegion, NamedRegion, FunctionCallRegion):
        read_blocks(frame, sequence(block))
    else:
        raise Barrier(f"the block {block}")


def _expression(frame: Frame, code: str) -> Value:
    return translate(ast.parse(code, mode="eval").body, lambda name: symbol_value(frame, name), bool(frame.doubts))


def names_outside(sdfg: dace.SDFG, blocks: Iterable[Any]) -> set[str]:
    """The arrays and symbols that the rest of the graph mentions."""
    own = {
        inner
        for block in blocks
        for inner in (block, *(block.all_control_flow_blocks() if isinstance(block, AbstractControlFlowRegion) else ()))
    }
    names: set[str] = set()
    for block in sdfg.all_control_flow_blocks():
        if block in own:
            continue
        if isinstance(block, dace.SDFGState):
            names |= {node.data for node in block.data_nodes()} | block.used_symbols(all_symbols=True)
        elif hasattr(block, "get_meta_codeblocks"):
            names = names.union(*(code.get_free_symbols() for code in block.get_meta_codeblocks()))
    edges = (edge for edge in sdfg.all_interstate_edges() if edge.src not in own or edge.dst not in own)
    return names.union(*(edge.data.read_symbols() for edge in edges))


def outliving(frame: Frame, outside: set[str]) -> list[Slot]:
    """The slots that were written, and that what is `outside` or the next run may look at."""
    memory = frame.memory

    def matters(slot: Slot) -> bool:
        array = slot.sdfg.arrays.get(slot.name)
        lasts = array is not None and (not array.transient or array.lifetime == dace.AllocationLifetime.Persistent)
        return lasts or slot.sdfg is not frame.sdfg or slot.name in outside or slot in memory.parameters

    slots = [slot for slot in memory.written if matters(slot)]
    carried = (slot.name in slot.sdfg.arrays or slot in memory.parameters for slot in slots)
    require(all(carried), "a symbol that is assigned here and used elsewhere")
    return slots


class Body(Memory):
    """The memory of a branch or loop. It sees the symbols that were assigned before it."""

    def __init__(self, outer: Memory) -> None:
        super().__init__()
        self.outer = outer
        for slot, value in outer.values.items():
            if isinstance(slot, Slot) and slot.name not in slot.sdfg.arrays:
                self.load(slot, value.type)

    def number(self, size: Size, dtype: np.dtype) -> Value:
        return (
            self.load(("number", size, dtype), ArrayType((), dtype))
            if symbols_in(size)
            else super().number(size, dtype)
        )

    def argument(self, slot: Any) -> Value:
        """What a parameter stands for outside."""
        return self.outer.load(slot, self.values[slot].type) if isinstance(slot, Slot) else self.outer.number(*slot[1:])

    def function(
        self, parameters: Iterable[Hashable], types: dict[Any, ArrayType], results: Iterable[Value]
    ) -> Function:
        results = tuple(results)
        return Function(tuple(self.parameters.get(slot) or Value(types[slot]) for slot in parameters), results)


def _read_body(frame: Frame, memory: Body, region: Any, weight: int = 1) -> list[Slot]:
    inner = replace(frame, memory=memory, tally=Tally())
    read_blocks(inner, sequence(region) if region else [])
    frame.tally.count += weight * inner.tally.count
    return outliving(inner, names_outside(frame.sdfg, sequence(region) if region else []))


def _types(*memories: Memory) -> dict[Any, ArrayType]:
    return {slot: value.type for memory in memories for slot, value in memory.values.items()}


def _arguments(slots: Iterable[Any], *bodies: Body) -> list[Value]:
    return [next(body for body in bodies if slot in body.values).argument(slot) for slot in slots]


def _branches(frame: Frame, branches: Sequence[tuple[Any, Any]]) -> None:
    (condition, region), *rest = branches
    if condition is None:
        return read_blocks(frame, sequence(region))
    choice = cast(_expression(frame, condition.as_string), BOOL)
    yes, no = Body(frame.memory), Body(frame.memory)
    written = _read_body(frame, yes, region)
    if rest:
        other = replace(frame, memory=no)
        _branches(other, rest)
        written += outliving(
            other, names_outside(frame.sdfg, [block for _, branch in rest for block in branch.nodes()])
        )
    written, types = list(dict.fromkeys(written)), _types(yes, no)
    results = [[body.load(slot, types[slot]) for slot in written] for body in (yes, no)]
    used = list({**yes.parameters, **no.parameters})
    cond = Cond(*(body.function(used, types, values) for body, values in zip((yes, no), results, strict=True)))
    return frame.memory.values.update(zip(written, apply(cond, choice, *_arguments(used, yes, no)), strict=True))


def _while_loop(frame: Frame, loop: LoopRegion) -> None:
    require(not loop.init_statement and not loop.update_statement, "a loop's statements")
    test, body = Body(frame.memory), Body(frame.memory)
    again = cast(_expression(replace(frame, memory=test), loop.loop_condition.as_string), BOOL)
    carries, types = _read_body(frame, body, loop, TRIPS), _types(test, body)
    slots = list(dict.fromkeys([*carries, *body.parameters, *test.parameters]))
    functions = (
        test.function(slots, types, [again]),
        body.function(slots, types, (body.values[slot] for slot in carries)),
    )
    frame.memory.values.update(zip(carries, apply(While(*functions), *_arguments(slots, test, body)), strict=True))


class Trip(Body):
    """The memory of one trip of a counted loop. What moves with its variable becomes a slice of a stack."""

    def __init__(self, outer: Memory, name: str, counter: Counter) -> None:
        super().__init__(outer)
        self.name, self.counter = name, counter
        self.sliced: dict[tuple[Slot, ArrayType, Layout], Value] = {}
        self.stacked: dict[Slot, tuple[ArrayType, Layout, Value]] = {}

    def _moves(self, layout: Layout) -> bool:
        return self.name in symbols_in(layout.offset, *layout.shape, *layout.strides)

    def read(self, slot: Slot, type_: ArrayType, layout: Layout) -> Value:
        if not self._moves(layout):
            return super().read(slot, type_, layout)
        return self.sliced.setdefault((slot, type_, layout), Value(ArrayType(layout.shape, type_.dtype)))

    def write(self, slot: Slot, type_: ArrayType, layout: Layout, value: Value) -> None:
        if not self._moves(layout):
            return super().write(slot, type_, layout, value)
        every_trip = spread(layout, {self.name: self.counter})
        require(slot not in self.stacked and every_trip.is_apart, "trips that may write the same element")
        self.stacked[slot] = type_, layout, broadcast_to(cast(value, type_.dtype), layout.shape)
        return None

    def argument(self, slot: Any) -> Value:
        if isinstance(slot, Slot) or self.name not in symbols_in(slot[1]):
            return super().argument(slot)
        start, step, _ = self.counter
        rate, first = (
            self.outer.number(size, INDEX) for size in (slope(slot[1], self.name) * step, at(slot[1], self.name, start))
        )
        return cast(evaluate("add", INDEX, evaluate("multiply", INDEX, iota(self.counter.count), rate), first), slot[2])


class Bound(Body):
    """The memory of a body in which some symbols have values of their own."""

    def __init__(self, outer: Memory, names: Iterable[str]) -> None:
        super().__init__(outer)
        self.names = set(names)

    def number(self, size: Size, dtype: np.dtype) -> Value:
        return full((), size, dtype) if symbols_in(size) & self.names else super().number(size, dtype)


def counter_of(frame: Frame, loop: LoopRegion) -> Counter:
    bounds = (
        loop_analysis.get_init_assignment(loop),
        loop_analysis.get_loop_end(loop),
        loop_analysis.get_loop_stride(loop),
    )
    require(
        None not in bounds and not loop.inverted,
        "a loop that is not counted",
    )
    start, last, step = frame.shape(bounds)
    assigned = {name for edge in loop.all_interstate_edges() for name in edge.data.assignments}
    require(is_fixed(step) and step and not assigned & {loop.loop_variable, *symbols_in(start, last)}, "a loop's range")
    comparison = ast.parse(loop.loop_condition.as_string, mode="eval").body
    towards = (ast.Lt, ast.LtE) if step > 0 else (ast.Gt, ast.GtE)
    require(isinstance(comparison, ast.Compare) and isinstance(comparison.ops[0], towards), "a loop's condition")
    return Counter(start, step, last)


def _counted_loop(frame: Frame, loop: LoopRegion) -> None:
    outside = names_outside(frame.sdfg, [loop])
    require(frame.doubts or loop.loop_variable not in outside, "a loop's variable")
    _trips(
        frame, loop.loop_variable, counter_of(frame, loop), lambda inner: read_blocks(inner, sequence(loop)), outside
    )


def _trips(frame: Frame, name: str, counter: Counter, read: Callable[[Frame], None], outside: set[str]) -> None:
    arguments = frame, name, counter, read, outside
    frame.attempt(lambda: _in_slices(*arguments), lambda _: _with_counter(*arguments))


def _with_counter(frame: Frame, name: str, counter: Counter, read: Callable[[Frame], None], outside: set[str]) -> None:
    """Any loop: it carries whole arrays, and its body indexes them with a symbol."""
    symbol = f"lg_trip{len(frame.counters)}"
    symbols = {**frame.symbols, name: tidy(counter.start + counter.step * dace.symbol(symbol, dace.int64))}
    counters, body = {**frame.counters, symbol: Counter(0, 1, counter.count - 1)}, Bound(frame.memory, [symbol])
    inner = replace(frame, memory=body, symbols=symbols, counters=counters)
    read(inner)
    carries = outliving(inner, outside)
    slots = list(dict.fromkeys([*carries, *body.parameters]))
    function = body.function(slots, _types(body), (body.values[slot] for slot in carries))
    outputs = apply(Scan(function, counter.count, len(carries), 0, counter=symbol), *_arguments(slots, body))
    frame.memory.values.update(zip(carries, outputs, strict=True))


def _with_sizes(frame: Frame, block: Any, barrier: Barrier) -> None:
    """A block that indexes with symbols that were assigned before it."""
    values = {
        name: frame.memory.values.get(Slot(frame.sdfg, name)) for name in sorted(block.free_symbols & frame.assigned)
    }
    sizes = {name: cast(value, INDEX) for name, value in values.items() if value and value.dtype.kind in "iu"}
    if not sizes or any(sizes.keys() & edge.data.assignments.keys() for edge in _edges_inside(block)):
        raise barrier
    symbols = {name: f"lg_size{len(frame.counters)}_{name}" for name in sizes}
    mapping = {**frame.symbols, **{name: dace.symbol(symbol, dace.int64) for name, symbol in symbols.items()}}
    counters = {**frame.counters, **{symbol: Counter(s := mapping[name], 1, s) for name, symbol in symbols.items()}}
    body = Bound(frame.memory, symbols.values())
    inner = replace(frame, memory=body, symbols=mapping, counters=counters, assigned=frame.assigned - sizes.keys())
    _read_block(inner, block)
    written = outliving(inner, names_outside(frame.sdfg, [block]))
    function = body.function(body.parameters, {}, (body.values[slot] for slot in written))
    outputs = apply(Let(tuple(symbols.values()), function), *sizes.values(), *_arguments(body.parameters, body))
    frame.memory.values.update(zip(written, outputs, strict=True))


def _in_slices(frame: Frame, name: str, counter: Counter, read: Callable[[Frame], None], outside: set[str]) -> None:
    """A loop whose trips each work on slices of their own."""
    frame.check_unused(name)
    require(not symbols_in(counter.count) & frame.counters.keys(), "a loop's range")
    trip, counters = Trip(frame.memory, name, counter), {name: counter}
    inner = replace(frame, memory=trip, counters={**frame.counters, **counters}, tally=Tally())
    read(inner)
    frame.tally.count += TRIPS * inner.tally.count
    carries = outliving(inner, outside)
    sliced = {slot for slot, _, _ in trip.sliced}
    require(
        not trip.stacked.keys() & {*sliced, *trip.values} and not sliced & {*trip.written},
        "trips that depend on each other",
    )

    others = [slot for slot in trip.parameters if slot not in carries]
    moving = [slot for slot in others if not isinstance(slot, Slot) and name in symbols_in(slot[1])]  # type: ignore[index]
    fixed = [slot for slot in others if slot not in moving]
    stacks = [frame.memory.read(slot, type_, spread(layout, counters)) for slot, type_, layout in trip.sliced]
    results = [*(trip.values[slot] for slot in carries), *(value for _, _, value in trip.stacked.values())]
    first = trip.function([*carries, *moving], _types(trip), []).parameters
    body = Function((*first, *trip.sliced.values(), *(trip.parameters[slot] for slot in fixed)), tuple(results))
    require(
        name not in free_symbols(*body.steps) | symbols_in(*(s for v in body.parameters for s in v.shape)),
        "an inner loop or branch that uses the outer variable",
    )
    scan = Scan(body, counter.count, len(carries), len(moving) + len(stacks))
    outputs = apply(scan, *_arguments([*carries, *moving], trip), *stacks, *_arguments(fixed, trip))
    frame.memory.values.update(zip(carries, outputs, strict=False))
    for (slot, (type_, layout, _)), value in zip(trip.stacked.items(), outputs[len(carries) :], strict=True):
        frame.memory.write(slot, type_, spread(layout, counters), value)
