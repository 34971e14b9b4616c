"""One run of a loop's body, with a parameter in all that the loop is known to change."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from lingraph.core.guards.watches import MISSING
from lingraph.core.sizes import is_fixed
from lingraph.core.values import INDEX, ArrayType, Value
from lingraph.frontend import scope
from lingraph.frontend.cells import Cell
from lingraph.frontend.python.appends import Appends
from lingraph.frontend.python.loop_state import LoopState
from lingraph.frontend.python.merge import Column, Merge, Snapshot, aliases_of, link
from lingraph.frontend.python.regions import region
from lingraph.frontend.python.sequences import Walk
from lingraph.frontend.scope import refusal
from lingraph.frontend.tracer import Tracer, counted, parameters_behind


class Trip:
    """One run of the body for a traced counter, which has been taken back."""

    def __init__(
        self, state: LoopState, walk: Walk, body: Callable[[Any], Any], first: int, could_unroll: bool
    ) -> None:
        self._state, trace = state, scope.current().trace
        slots, reads = [slot for slot, _ in state.slots.values()], trace.doubtful_reads
        items = [slot.get() for slot in slots]
        try:
            with region(body, walk) as self.region:
                self.region.scope.could_unroll |= could_unroll and state.count is not None
                self._start(first)
                self.stop = self.region.run(lambda: body(walk.item(self.position)))
                self.region.take_stock([x.slot if isinstance(x, Appends) else x for x in slots])
                self._finish()
        finally:
            for slot, item in zip(slots, items, strict=True):
                slot.leave() if isinstance(slot, Appends) else slot.set(item)
        self._has_read_a_maybe = trace.doubtful_reads != reads

    def _start(self, first: int) -> None:
        state = self._state
        if state.count is None:
            self.position: Any = Tracer.of(Value(ArrayType((), INDEX)), weak=True)
        else:
            self.region.scope.ranges[state.counter] = first, first + state.count - 1
            self.position = counted(state.counter)
        self.merges = state.merges()
        self._values = {place: [x.tracer.cell.value for x in merge.columns] for place, merge in self.merges.items()}
        plain = scope.current().trace.plain_integers
        for place, (_, ends) in state.slots.items():
            if all(type(x.item) is int or _follows_from(x, plain) for x in ends):
                plain.update(self._values[place])
        self.parameters = {cell: Value(cell.type) for cell, stale in state.cells.items() if not stale}
        for cell, stale in state.cells.items():
            cell.set(stale or self.parameters[cell])
        self._aliases = self._aliases_in(self.merges)
        link([column for merge in self.merges.values() for column in merge.columns], state.is_older)
        for place, merge in self.merges.items():
            self.region.copies |= {id(made) for made, _ in merge.copies}
            if appends := state.lists.get(place):
                appends.enter(merge, self.position - first)
            else:
                state.slots[place][0].receive(merge)

    def _finish(self) -> None:
        state, run = self._state, self.region
        replaced = [x for merge in self.merges.values() for made, originals in merge.copies for x in (made, *originals)]
        owners = {id(y) for x in replaced for y in (x, getattr(x, "__dict__", x))}
        for slot, _ in run.slots.values():
            if id(slot.watch.owner) in owners:
                raise refusal(f"{state.where} changes {slot.label}, and also replaces what holds it. Change a copy")
        #: The columns and older cells that it has written to.
        self._written: set[Hashable] = {x for x, content in run.cells.items() if content is not self.parameters.get(x)}
        cells = {cell for cell in self._written if isinstance(cell, Cell)}
        for (place, i), column in _columns(self.merges):
            if isinstance(content := column.tracer.cell.content, Value) and content is not self._values[place][i]:
                self._written.add((place, i))
                ends = Merge([run.slots[place][1]], "", "").columns if place not in state.lists else []
                cells |= {column.tracer.cell, *(x.cells[0] for x in ends if x.cells[0])}
        self.loses_track = any(key in self._written and isinstance(other, Cell) for key, other in self._aliases)
        for appends in state.lists.values():
            appends.collect(run, cells, is_fixed(state.count) and self.stop is False)

    def _aliases_in(self, merges: dict[Hashable, Merge]) -> set[tuple[Hashable, Hashable]]:
        """Each column's key, with the key of each other column and each older cell that may be the same memory."""
        keys = {column.tracer.cell: key for key, column in _columns(merges)}
        pairs = aliases_of([column for _, column in _columns(merges)], self._state.is_older)
        return {(keys[a], keys.get(b, b)) for a, b in pairs}

    def _is_unused(self, place: Hashable) -> bool:
        """Whether a variable that was not set before the loop got its value before the body used it."""
        slot, ends = self._state.slots[place]
        is_unset = slot.is_variable and ends[0].item is MISSING
        return is_unset and not self._has_read_a_maybe and not Merge(ends[-1:], "", "").problem

    def has_started_from(self, merges: dict[Hashable, Merge]) -> bool:
        """Whether it would have run the same from these merges, which also cover what it left behind."""
        for place, merge in merges.items():
            if merge.outline != getattr(self.merges.get(place), "outline", None) and not self._is_unused(place):
                return False
        news = self._aliases_in(merges) - self._aliases
        used = ((a, b) for a, b in news if not any(isinstance(x, tuple) and self._is_unused(x[0]) for x in (a, b)))
        return self._written.isdisjoint(itertools.chain(*used))

    def parameters_for(self, place: Hashable, merge: Merge) -> list[Value]:
        is_same = place in self.merges and merge.outline == self.merges[place].outline
        return self._values[place] if is_same else [Value(column.tracer.cell.type) for column in merge.columns]


def _follows_from(end: Snapshot, parameters: set[Value]) -> bool:
    return isinstance(end.copy, Tracer) and end.copy.weak and parameters_behind(end.copy.value) <= parameters


def _columns(merges: dict[Hashable, Merge]) -> Iterator[tuple[tuple[Hashable, int], Column]]:
    return (((place, i), column) for place, merge in merges.items() for i, column in enumerate(merge.columns))
