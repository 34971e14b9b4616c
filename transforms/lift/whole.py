"""Lifts all of an SDFG, at any cost in speed, as a gradient needs."""

from collections.abc import Collection
from typing import NamedTuple

import dace
from dace.transformation.passes.simplification.control_flow_raising import ControlFlowRaising

from lingraph.core.layout import Layout
from lingraph.core.sizes import Size
from lingraph.core.structure import free_symbols
from lingraph.core.values import ArrayType, Function, Value
from lingraph.transforms.lift.assumptions import as_assumed
from lingraph.transforms.lift.control_flow import read_blocks, sequence
from lingraph.transforms.lift.frame import Doubts, Frame, Memory, Tally, require
from lingraph.transforms.lift.jumps import remove_jumps


class Whole(NamedTuple):
    """An entire SDFG, lifted into one function."""

    #: From the arrays that are the `arguments` to what the `results` hold at the end.
    function: Function
    arguments: list[str]
    results: list[str]
    layouts: dict[str, Layout]
    doubts: Doubts
    margins: list[tuple[str, Size, Size]]


def lift_expanded(sdfg: dace.SDFG, wanted: Collection[str] = ()) -> Whole:
    """Lifts all of `sdfg`, which it may change. The results are the arguments that it writes, and those `wanted`."""
    if any(not edge.data.is_unconditional() for edge in sdfg.all_interstate_edges(recursive=True)):
        ControlFlowRaising().apply_pass(sdfg, {})
    known = set(sdfg.free_symbols)
    remove_jumps(sdfg)
    frame = Frame(sdfg, Memory(), Tally(), doubts=(doubts := Doubts()))
    given = (name for name, array in sdfg.arrays.items() if not array.transient or name in sdfg.constants)
    layouts, memory = {name: frame.layout_of(name) for name in given}, frame.memory.values
    parameters = {name: Value(ArrayType(layout.shape, frame.type_of(name).dtype)) for name, layout in layouts.items()}
    for name, parameter in parameters.items():
        frame.fill(name, as_assumed(parameter, sdfg, name))
    before = dict(memory)
    frame.zero_transients()
    read_blocks(frame, sequence(sdfg))
    require(not frame.memory.parameters, "an array that is read before it is written")

    results = [name for name in layouts if name in wanted or memory[frame.slot(name)] is not before[frame.slot(name)]]
    function = Function(tuple(parameters.values()), tuple(map(frame.contents, results)))
    unknown = free_symbols(*function.steps) - known
    require(not unknown, f"{', '.join(sorted(unknown))}, which is used after its loop or set as the graph runs")
    return Whole(function, list(layouts), results, layouts, doubts, frame.margins)
