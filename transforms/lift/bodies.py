"""The memory of a loop's or branch's body, and what of it lasts."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

import dace
import numpy as np
from dace.sdfg.state import AbstractControlFlowRegion

from lingraph.core.sizes import Size, symbols_in
from lingraph.core.values import ArrayType, Function, Value
from lingraph.library_nodes.elementwise import full
from lingraph.transforms.lift.frame import Frame, Memory, Slot, require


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
    """The written slots that must be stored, because code `outside` or a later run of the same blocks may read them."""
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

    def function(self, parameters: Iterable[Hashable], types: dict[Any, ArrayType], *results: Value) -> Function:
        return Function(tuple(self.parameters.get(slot) or Value(types[slot]) for slot in parameters), results)


def types_of(*memories: Memory) -> dict[Any, ArrayType]:
    """The type of each slot that has a value in any of the memories."""
    return {slot: value.type for memory in memories for slot, value in memory.values.items()}


def arguments_of(slots: Iterable[Any], *bodies: Body) -> list[Value]:
    """The outer value to pass for each slot, from the first body that has it."""
    return [next(body for body in bodies if slot in body.values).argument(slot) for slot in slots]


class Bound(Body):
    """The memory of a body in which some symbols have values of their own."""

    def __init__(self, outer: Memory, names: Iterable[str]) -> None:
        super().__init__(outer)
        self.names = set(names)

    def number(self, size: Size, dtype: np.dtype) -> Value:
        return full((), size, dtype) if symbols_in(size) & self.names else super().number(size, dtype)
