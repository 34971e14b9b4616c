"""Reads sequences of states, loops and branches."""

import ast
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dace
from dace.sdfg.state import (
    AbstractControlFlowRegion,
    ConditionalBlock,
    ControlFlowRegion,
    FunctionCallRegion,
    LoopRegion,
    NamedRegion,
)
from dace.transformation.passes.analysis import loop_analysis

from lingraph.core.sizes import is_fixed, symbols_in
from lingraph.core.structure import Cond, Let, While, reshape
from lingraph.core.values import BOOL, INDEX, Value, apply
from lingraph.library_nodes.elementwise import cast
from lingraph.transforms.lift.bodies import Body, Bound, arguments_of, names_outside, outliving, types_of
from lingraph.transforms.lift.dataflow import StateReader
from lingraph.transforms.lift.expressions import translate
from lingraph.transforms.lift.frame import Counter, Frame, NotLiftable, Slot, Tally, dtype_of, require
from lingraph.transforms.lift.loops import TRIPS, read_trips
from lingraph.transforms.lift.tasklets import symbol_value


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
        StateReader(frame, block, lambda inner: read_blocks(inner, sequence(inner.sdfg))).read()
    elif type(block) is LoopRegion:
        require(not block.inverted, "a loop that tests last")
        (_counted_loop if block.loop_variable else _while_loop)(frame, block)
    elif isinstance(block, ConditionalBlock):
        _branches(frame, block.branches)
    elif type(block) in (ControlFlowRegion, NamedRegion, FunctionCallRegion):
        read_blocks(frame, sequence(block))
    else:
        raise NotLiftable(f"the {type(block).__name__} {block}")


def _expression(frame: Frame, code: str) -> Value:
    return translate(ast.parse(code, mode="eval").body, lambda name: symbol_value(frame, name), bool(frame.doubts))


def _read_body(frame: Frame, memory: Body, region: Any, weight: int = 1) -> list[Slot]:
    inner = replace(frame, memory=memory, tally=Tally())
    read_blocks(inner, sequence(region) if region else [])
    frame.tally.count += weight * inner.tally.count
    return outliving(inner, names_outside(frame.sdfg, sequence(region) if region else []))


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
    written, types = list(dict.fromkeys(written)), types_of(yes, no)
    results = [[body.load(slot, types[slot]) for slot in written] for body in (yes, no)]
    used = list({**yes.parameters, **no.parameters})
    cond = Cond(*(body.function(used, types, *values) for body, values in zip((yes, no), results, strict=True)))
    return frame.memory.values.update(zip(written, apply(cond, choice, *arguments_of(used, yes, no)), strict=True))


def _while_loop(frame: Frame, loop: LoopRegion) -> None:
    require(not loop.init_statement and not loop.update_statement, "a loop's statements")
    test, body = Body(frame.memory), Body(frame.memory)
    again = cast(_expression(replace(frame, memory=test), loop.loop_condition.as_string), BOOL)
    carries, types = _read_body(frame, body, loop, TRIPS), types_of(test, body)
    slots = list(dict.fromkeys([*carries, *body.parameters, *test.parameters]))
    results = (body.values[slot] for slot in carries)
    node = While(test.function(slots, types, again), body.function(slots, types, *results))
    frame.memory.values.update(zip(carries, apply(node, *arguments_of(slots, test, body)), strict=True))


def counter_of(frame: Frame, loop: LoopRegion) -> Counter:
    """The range of a counted loop's variable. Raises NotLiftable for any other loop."""
    bounds = (
        loop_analysis.get_init_assignment(loop),
        loop_analysis.get_loop_end(loop),
        loop_analysis.get_loop_stride(loop),
    )
    require(None not in bounds and not loop.inverted, "a loop that is not counted")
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
    read_trips(
        frame, loop.loop_variable, counter_of(frame, loop), lambda inner: read_blocks(inner, sequence(loop)), outside
    )


def _with_sizes(frame: Frame, block: Any, obstacle: NotLiftable) -> None:
    """Lifts a block that indexes with symbols which were assigned before it."""
    names = set(block.free_symbols & frame.assigned)
    values = {name: frame.memory.values.get(Slot(frame.sdfg, name)) for name in sorted(names)}
    if isinstance(block, LoopRegion):  # whose range may come from an argument
        bounds = set().union(*(code.get_free_symbols() for code in block.get_meta_codeblocks()))
        fixed = (bounds & frame.sdfg.arrays.keys()) - block.read_and_write_sets()[1] - frame.symbols.keys()
        values |= {name: reshape(frame.contents(name), ()) for name in sorted(fixed) if frame.type_of(name).size == 1}
    sizes = {name: cast(value, INDEX) for name, value in values.items() if value and value.dtype.kind in "iu"}
    if not sizes or any(sizes.keys() & edge.data.assignments.keys() for edge in _edges_inside(block)):
        raise obstacle
    symbols = {name: f"lg_size{len(frame.counters)}_{name}" for name in sizes}
    mapping = {**frame.symbols, **{name: dace.symbol(symbol, dace.int64) for name, symbol in symbols.items()}}
    counters = {**frame.counters, **{symbol: Counter(s := mapping[name], 1, s) for name, symbol in symbols.items()}}
    body = Bound(frame.memory, symbols.values())
    inner = replace(frame, memory=body, symbols=mapping, counters=counters, assigned=frame.assigned - sizes.keys())
    _read_block(inner, block)
    written = outliving(inner, names_outside(frame.sdfg, [block]))
    function = body.function(body.parameters, {}, *(body.values[slot] for slot in written))
    outputs = apply(Let(tuple(symbols.values()), function), *sizes.values(), *arguments_of(body.parameters, body))
    frame.memory.values.update(zip(written, outputs, strict=True))
