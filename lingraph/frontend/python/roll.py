"""Traces the trips of a Python loop as one body, and makes a Scan or While of it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import dace

from lingraph.core.guards.observer import unobserved
from lingraph.core.guards.watches import MISSING
from lingraph.core.sizes import Size, is_fixed, not_negative
from lingraph.core.structure import Scan, While
from lingraph.core.values import BOOL, INDEX, ArrayType, Function, Value, apply, next_serial
from lingraph.frontend import counters, scope
from lingraph.frontend.cells import Cell, Stale
from lingraph.frontend.checks import token
from lingraph.frontend.python.appends import Appends
from lingraph.frontend.python.merge import Column, Merge, Snapshot, aliases_of, before, link
from lingraph.frontend.python.regions import Region, Slot, region, seal, wake
from lingraph.frontend.python.sequences import Walk
from lingraph.frontend.scope import refusal
from lingraph.frontend.tracer import Tracer, value_of
from lingraph.library_nodes.elementwise import evaluate, full

#: What a body changes is known after two or three runs. This many means that it never settles.
MOST_RUNS = 10


class Roll:
    """Runs the body for a traced counter, with parameters in all that it changes, until that list is complete."""

    def __init__(self, walk: Walk, body: Callable[[Any], Any], first: int, where: str) -> None:
        self._walk, self._body, self._first, self._where = walk, body, first, where
        length = walk.length()
        self._trips = None if length is None else length - first
        #: The number of trips, for as long as the loop seems to be a Scan.
        self._count: Size | None = counters.affine(self._trips)
        self._counter = dace.symbol(f"lg_trip{len(scope.current().ranges)}", dace.int64)
        #: Each slot that changes, with its snapshots from before the loop and after each run.
        self._slots: dict[Hashable, tuple[Slot, list[Snapshot]]] = {}
        self._cells: dict[Cell, Stale | None] = {}
        self._lists: dict[Hashable, Appends] = {}
        #: The serial numbers that the runs so far have used.
        self._runs: list[range] = []

    def learn(self, run: Region, stop: Any, trips: int = 1) -> bool:
        """Takes in what a run has changed. True if some of that is news."""
        if run.obstacle:
            raise refusal(f"{self._where} can't stay a loop: {run.obstacle}")
        self._runs.append(range(run.scope.start, next_serial()))
        is_news = wake(run.arrays) or (stop is not False and self._count is not None)
        self._count = self._count if stop is False else None
        for cell, content in run.cells.items():
            stale = self._cells.get(cell) or (content if isinstance(content, Stale) else None)
            is_news |= cell not in self._cells or stale is not self._cells[cell]
            self._cells[cell] = stale
        for place, (slot, end) in run.slots.items():
            if place not in self._slots and place not in self._lists and Appends.fits(slot, end):
                self._lists[place] = Appends(slot, self._where)
            if appends := self._lists.get(place):
                is_news |= appends.learn(end, trips, is_counted=is_fixed(self._count))
                slot, end = appends, appends.tail(end)  # noqa: PLW2901
            if place not in self._slots:
                self._slots[place] = slot, [before(slot.get())]
            self._slots[place][1].append(end)
        return is_news

    def run(self, could_unroll: bool, may_lose_track: bool) -> None:
        """Makes the loop. Without `may_lose_track`, refuses a write that reaches an older array on some trips only."""
        for _ in range(MOST_RUNS):
            trip = Trip(self, could_unroll)
            if trip.loses_track and not may_lose_track:
                raise refusal(f"{self._where} writes to an array that it also replaces")
            is_news = self.learn(trip.region, trip.stop)
            merges = self._merges()
            if not is_news and trip.has_started_from(merges):
                self._emit(trip, merges)
                return
        raise refusal(f"what {self._where} changes differs from trip to trip")

    def _merges(self) -> dict[Hashable, Merge]:
        return {place: Merge(ends, slot.label, self._where) for place, (slot, ends) in self._slots.items()}

    def _is_older(self, cell: Cell) -> bool:
        return not any(cell.born in serials for serials in self._runs)

    def _emit(self, trip: Trip, merges: dict[Hashable, Merge]) -> None:
        # A carry is a parameter, a first value and a next value.
        carries = [
            (parameter, column.value(0), column.value(-1))
            for place, merge in merges.items()
            for parameter, column in zip(trip.parameters_for(place, merge), merge.columns, strict=True)
        ]
        carries += ((x, cell.value, trip.region.cells[cell]) for cell, x in trip.parameters.items())
        is_sure = self._trips is None or (
            (count := counters.affine(self._trips)) is not None and counters.lowest(count) > 0
        )
        if is_sure:  # only the last trip says what the slots hold afterwards
            merges = {place: self._after(slot, ends[-1]) for place, (slot, ends) in self._slots.items()}
        columns = [column for merge in merges.values() for column in merge.columns]
        for column in columns if is_sure else ():
            if not any(column.value(-1) is new for *_, new in carries):
                carries.append(_carry(full(column.tracer.shape, 0, column.tracer.dtype), column.value(-1)))
        checks, stacked = trip.region.scope.checks, [x for each in self._lists.values() for x in each.values]
        if checks and is_fixed(self._count):  # as a carry, it would make each trip wait for the last
            stacked.append(token(checks))
        elif checks:
            so_far = Value(ArrayType((), BOOL))
            carries.append((so_far, token([]), token([so_far, *checks])))

        outputs = self._while(trip, carries) if self._count is None else self._scan(trip, carries, stacked)
        results = dict(zip((new for *_, new in reversed(carries)), outputs[len(carries) - 1 :: -1], strict=False))
        for column, output in zip(columns, outputs, strict=False):
            column.tracer.cell.content = output
        for column in columns if is_sure else ():
            column.tracer.cell.content = results[column.value(-1)]
        by_parameter = dict(zip((x for x, *_ in carries), outputs, strict=False))
        for cell, stale in self._cells.items():
            cell.set(stale or by_parameter[trip.parameters[cell]])
        if checks:
            scope.current().checks.append(Tracer.of(outputs[-1]).all().value)  # type: ignore[attr-defined]
        link(columns, self._is_older)
        for place, merge in merges.items():
            seal(merge, [trip.region], self._where)
            if place not in self._lists:
                self._slots[place][0].receive(merge)
        rest = iter(outputs[len(carries) :])
        for appends in self._lists.values():
            unobserved(appends.finish, rest, self._count, [*merges.values()], self._is_older)

    def _after(self, slot: Slot, end: Snapshot) -> Merge:
        if isinstance(end.item, Tracer) and end.item.index is not None and self._count is not None:
            end = Snapshot(counters.counted(end.item.index.subs(self._counter, self._count - 1)), True)
        return Merge([end], slot.label, self._where)

    def _scan(self, trip: Trip, carries: list[tuple[Value, ...]], stacked: list[Value]) -> tuple[Value, ...]:
        parameters, firsts, nexts = ([carry[i] for carry in carries] for i in range(3))
        (body,), captured = trip.region.close(Function(tuple(parameters), (*nexts, *stacked)))
        length = self._count if counters.lowest(self._count) >= 0 else not_negative(self._count)
        scan = Scan(body, max(length, 0) if is_fixed(length) else length, len(carries), 0, counter=self._counter.name)
        return apply(scan, *firsts, *captured)

    def _while(self, trip: Trip, carries: list[tuple[Value, ...]]) -> tuple[Value, ...]:
        position, stopped = trip.position.value, Value(ArrayType((), BOOL))
        own = [(position, full((), 0, INDEX), evaluate("add", INDEX, position, full((), 1, INDEX)))]
        own.append((stopped, full((), False, BOOL), value_of(trip.stop, BOOL)))
        again = evaluate("logical_not", BOOL, stopped)
        if self._trips is not None:
            again = evaluate("logical_and", BOOL, again, evaluate("less", BOOL, position, value_of(self._trips, INDEX)))
        parameters, firsts, nexts = zip(*own, *carries, strict=True)
        bodies, captured = trip.region.close(Function(parameters, (again,)), Function(parameters, nexts))
        return apply(While(*bodies), *firsts, *captured)[len(own) :]


def _carry(first: Value, new: Value) -> tuple[Value, Value, Value]:
    return Value(first.type), first, new


class Trip:
    """One run of the body for a traced counter, which has been taken back."""

    def __init__(self, roll: Roll, could_unroll: bool) -> None:
        self._roll, trace = roll, scope.current().trace
        slots, reads = [slot for slot, _ in roll._slots.values()], trace.doubtful_reads
        items = [slot.get() for slot in slots]
        try:
            with region(roll._body, roll._walk) as self.region:
                self.region.scope.could_unroll |= could_unroll and roll._count is not None
                self._start()
                self.stop = self.region.run(lambda: roll._body(roll._walk.item(self.position + roll._first)))
                self.region.take_stock([x.slot if isinstance(x, Appends) else x for x in slots])
                self._finish()
        finally:
            for slot, item in zip(slots, items, strict=True):
                slot.leave() if isinstance(slot, Appends) else slot.set(item)
        self._has_read_a_maybe = trace.doubtful_reads != reads

    def _start(self) -> None:
        roll = self._roll
        if roll._count is None:
            self.position = Tracer.of(Value(ArrayType((), INDEX)), weak=True)
        else:
            self.region.scope.ranges[roll._counter] = 0, roll._count - 1
            self.position = counters.counted(roll._counter)
        self.merges = roll._merges()
        self._values = {place: [x.tracer.cell.value for x in merge.columns] for place, merge in self.merges.items()}
        self.parameters = {cell: Value(cell.type) for cell, stale in roll._cells.items() if not stale}
        for cell, stale in roll._cells.items():
            cell.set(stale or self.parameters[cell])
        self._aliases = self._aliases_in(self.merges)
        link([column for merge in self.merges.values() for column in merge.columns], roll._is_older)
        for place, merge in self.merges.items():
            self.region.copies |= {id(made) for made, _ in merge.copies}
            if appends := roll._lists.get(place):
                appends.enter(merge, self.position.index if is_fixed(roll._count) else None)
            else:
                roll._slots[place][0].receive(merge)

    def _finish(self) -> None:
        roll, run = self._roll, self.region
        replaced = [x for merge in self.merges.values() for made, originals in merge.copies for x in (made, *originals)]
        owners = {id(y) for x in replaced for y in (x, getattr(x, "__dict__", x))}
        for slot, _ in run.slots.values():
            if id(slot.watch.owner) in owners:
                raise refusal(f"{roll._where} changes {slot.label}, and also replaces what holds it. Change a copy")
        #: The columns and older cells that it has written to.
        self._written: set[Hashable] = {x for x, content in run.cells.items() if content is not self.parameters.get(x)}
        cells = {cell for cell in self._written if isinstance(cell, Cell)}
        for (place, i), column in _columns(self.merges):
            if column.tracer.cell.content is not self._values[place][i] and isinstance(
                column.tracer.cell.content, Value
            ):
                self._written.add((place, i))
                ends = Merge([run.slots[place][1]], "", "").columns if place not in roll._lists else []
                cells |= {column.tracer.cell, *(x.cells[0] for x in ends if x.cells[0])}
        self.loses_track = any(key in self._written and isinstance(other, Cell) for key, other in self._aliases)
        for appends in roll._lists.values():
            appends.collect(run, cells)

    def _aliases_in(self, merges: dict[Hashable, Merge]) -> set[tuple[Hashable, Hashable]]:
        """Each column's key, with the key of each other column and each older cell that may be the same memory."""
        keys = {column.tracer.cell: key for key, column in _columns(merges)}
        pairs = aliases_of([column for _, column in _columns(merges)], self._roll._is_older)
        return {(keys[a], keys.get(b, b)) for a, b in pairs}

    def _is_unused(self, place: Hashable) -> bool:
        """Whether a variable that was not set before the loop got its value before the body used it."""
        slot, ends = self._roll._slots[place]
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


def _columns(merges: dict[Hashable, Merge]) -> Iterator[tuple[tuple[Hashable, int], Column]]:
    return (((place, i), column) for place, merge in merges.items() for i, column in enumerate(merge.columns))
