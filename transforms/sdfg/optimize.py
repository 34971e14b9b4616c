"""Gives a hand-built graph the passes that a traced function gets: lift, simplify, fuse, emit."""

from __future__ import annotations

import collections
import itertools
import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import dace
from dace.sdfg.state import ConditionalBlock, ControlFlowRegion, LoopRegion

from lingraph.core.layout import Layout
from lingraph.core.sizes import Size, symbols_in
from lingraph.core.structure import Assume, Blank, Cond, View, every_step
from lingraph.core.values import ArrayType, Function, ancestors
from lingraph.library_nodes.lowering.wiring import is_read
from lingraph.transforms.emit.emitter import Emitter
from lingraph.transforms.emit.storage import Place
from lingraph.transforms.lift.assumptions import as_assumed
from lingraph.transforms.lift.bodies import names_outside, outliving, types_of
from lingraph.transforms.lift.control_flow import counter_of, read_blocks, sequence
from lingraph.transforms.lift.frame import Counter, Frame, Memory, NotLiftable, Slot, Tally, require
from lingraph.transforms.lift.loops import TRIPS
from lingraph.transforms.options import Options
from lingraph.transforms.pipeline import Stages

log = logging.getLogger("lingraph")


class Lifted(NamedTuple):
    """A run of blocks as a value graph, with the arrays that it reads and writes."""

    #: Takes the arrays that are `updated` and then those only `read`. Gives the `updated` and then the `replaced`.
    function: Function
    updated: list[Slot]
    read: list[Slot]
    replaced: list[Slot]
    types: dict[Slot, ArrayType]
    #: How many kernels and loops the blocks run.
    tally: int
    margins: list[tuple[str, Size, Size]]


class Optimizer(NamedTuple):
    """Replaces the runs of an SDFG that can be lifted by their optimised versions."""

    options: Options
    #: Whether to replace what can be lifted even if that gains nothing.
    always: bool
    #: How often each rule has fired in what was replaced.
    fired: collections.Counter[str]


def optimize(sdfg: dace.SDFG, options: Options, always: bool = False) -> collections.Counter[str]:
    """Rewrites each run of blocks that can be lifted, if fewer steps or operations come of it, or `always`.

    A state with anything that can't be lifted stays as it is, and the blocks on either side are rewritten apart.
    Gives how often each rule fired.
    """
    optimizer = Optimizer(options, always, collections.Counter())
    if not any(isinstance(array, dace.data.Reference) for array in sdfg.arrays.values()):  # which hide who writes what
        _optimize_region(sdfg, {}, optimizer)
        sdfg.reset_cfg_list()
    return optimizer.fired


def lift(blocks: Sequence[Any], counters: Mapping[str, Counter]) -> Lifted:
    """Lifts consecutive blocks of an SDFG into one function, or raises NotLiftable."""
    frame = Frame(blocks[0].sdfg, Memory(), Tally(), counters=counters)
    read_blocks(frame, blocks)
    memory, kept = frame.memory, outliving(frame, names_outside(frame.sdfg, blocks))
    # A result that nothing reads stays, because whoever built the graph may be waiting for it to raise.
    kept += [s for s in memory.written if s not in kept and s.name in s.sdfg.arrays and not is_read(s.sdfg, s.name)]
    results = [memory.values[slot] for slot in kept]
    used = {value for step in ancestors(results) for value in step.inputs}.union(results)
    needed: list[Any] = [slot for slot, value in memory.parameters.items() if value in used]
    updated, replaced = [slot for slot in kept if slot in needed], [slot for slot in kept if slot not in needed]
    read = [slot for slot in needed if slot not in kept]
    parameters = tuple(memory.parameters[slot] for slot in updated + read)
    function = Function(parameters, tuple(memory.values[slot] for slot in updated + replaced))
    # An assumption holds as the graph starts, and for good if the array is never written.
    sdfg, is_first = frame.sdfg, blocks[0] is frame.sdfg.start_block and not frame.sdfg.in_edges(blocks[0])
    written = sdfg.read_and_write_sets()[1]
    arguments = (
        as_assumed(value, sdfg, slot.name)
        if slot.name in sdfg.arrays and (is_first or slot.name not in written)
        else value
        for slot, value in zip(updated + read, parameters, strict=True)
    )
    function = Function(parameters, function(*arguments))
    # Temporaries are allocated as the call starts.
    sizes = symbols_in(*(size for step in every_step(function) for value in step.outputs for size in value.shape))
    require(sizes <= frame.sdfg.free_symbols, "a size that is set as the graph runs")
    return Lifted(function, updated, read, replaced, types_of(memory), frame.tally.count, frame.margins)


def lifts_whole(sdfg: dace.SDFG) -> bool:
    """Whether the entire graph can be lifted as one run."""
    try:
        return bool(lift(sequence(sdfg), {}))
    except NotLiftable:
        return False


def _try(blocks: Sequence[Any], counters: Mapping[str, Counter]) -> Lifted | None:
    try:
        return lift(blocks, counters)
    except NotLiftable as obstacle:
        log.debug("%s can't be lifted, because of %s", ", ".join(block.label for block in blocks), obstacle)
        return None


def _optimize_region(region: ControlFlowRegion, counters: Mapping[str, Counter], optimizer: Optimizer) -> None:
    try:
        runs = [sequence(region)] if region.nodes() else []
    except NotLiftable:
        runs = [[block] for block in region.nodes()]
    for blocks in runs:
        if _rewrite(region, blocks, counters, optimizer):
            continue
        alone = {block: len(blocks) > 1 and bool(_try([block], counters)) for block in blocks}
        for liftable, group in itertools.groupby(blocks, alone.get):
            run = list(group)
            if not (liftable and _rewrite(region, run, counters, optimizer)):
                for block in run:
                    _optimize_inside(block, counters, optimizer)


def _optimize_inside(block: Any, counters: Mapping[str, Counter], optimizer: Optimizer) -> None:
    if isinstance(block, ConditionalBlock):
        for _, branch in block.branches:
            _optimize_region(branch, counters, optimizer)
    elif isinstance(block, ControlFlowRegion):
        if isinstance(block, LoopRegion) and block.loop_variable:
            try:
                counters = {**counters, block.loop_variable: counter_of(Frame(block.sdfg, Memory(), Tally()), block)}
            except NotLiftable:
                return
        _optimize_region(block, counters, optimizer)


def _tally(function: Function) -> int:
    total = 0
    for step in function.steps:
        inner = sum(map(_tally, step.operation.bodies.values()))
        total += (
            inner * (1 if isinstance(step.operation, Cond) else TRIPS)
            if inner
            else not isinstance(step.operation, View | Blank)
        )
    return total


def _rewrite(
    region: ControlFlowRegion, blocks: Sequence[Any], counters: Mapping[str, Counter], optimizer: Optimizer
) -> bool:
    """Lifts the blocks, and replaces them if that gains anything. Gives False if they can't be lifted."""
    lifted = _try(blocks, counters)
    if lifted is None:
        return False
    options, stages = optimizer.options, Stages(lifted.function, optimizer.options)
    function = stages.before("plan")
    copies = sum(value.step is None or isinstance(value.operation, View) for value in function.results)
    is_checked = options.check_assumptions and any(isinstance(s.operation, Assume) for s in lifted.function.steps)
    gains = optimizer.always or is_checked or stages.fired or _tally(function) + copies < lifted.tally
    if gains or (options.target == "auto" and stages.plan.uses_gpu):
        optimizer.fired.update(stages.fired)
        _replace(region, blocks, lifted._replace(function=stages.last))
    return True


def _replace(region: ControlFlowRegion, blocks: Sequence[Any], lifted: Lifted) -> None:
    sdfg, function = blocks[0].sdfg, lifted.function
    new = ControlFlowRegion(f"{blocks[0].label}_optimized", sdfg)
    region.add_node(new, is_start_block=blocks[0] is region.start_block)
    for edge in region.in_edges(blocks[0]):
        region.add_edge(new if edge.src is blocks[-1] else edge.src, new, edge.data)
    for edge in region.out_edges(blocks[-1]):
        if edge.dst is not blocks[0]:
            region.add_edge(new, edge.dst, edge.data)
    start = region.start_block
    region.remove_nodes_from(blocks)
    region.start_block = region.node_id(start)

    emitter = Emitter(sdfg, new)
    emitter.check_bounds(lifted.margins)

    def places(slots: Sequence[Slot]) -> list[Place]:
        return [emitter.storage.adopt(slot.name, Layout.dense(lifted.types[slot].shape)) for slot in slots]

    emitter.iterate(function, places(lifted.updated), places(lifted.read), places(lifted.replaced))
