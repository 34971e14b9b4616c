"""Traces the trips of a Python loop as one body, and makes a Scan or While of it."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from lingraph.core.guards.observer import unobserved
from lingraph.core.sizes import is_fixed, not_negative
from lingraph.core.structure import Scan, While
from lingraph.core.values import BOOL, INDEX, ArrayType, Function, Value, apply
from lingraph.frontend import counters, scope
from lingraph.frontend.checks import token
from lingraph.frontend.python.loop_state import LoopState
from lingraph.frontend.python.merge import Merge, Snapshot, link
from lingraph.frontend.python.regions import Slot, seal
from lingraph.frontend.python.sequences import Walk
from lingraph.frontend.python.trip import Trip
from lingraph.frontend.scope import refusal
from lingraph.frontend.tracer import Tracer, parameters_behind, value_of
from lingraph.library_nodes.elementwise import evaluate, full

#: What a body changes is known after two or three runs. This many means that it never settles.
MOST_RUNS = 10
#: A parameter, its first value and its next value.
Carry = tuple[Value, Value, Any]


class Roll:
    """Runs the body for a traced counter, with parameters in all that it changes, until that list is complete."""

    def __init__(self, walk: Walk, body: Callable[[Any], Any], first: int, where: str) -> None:
        self._walk, self._body, self._first, self._where = walk, body, first, where
        self._length = walk.length()
        self._trips = self._length - first if first and self._length is not None else self._length
        self.state = LoopState(counters.affine(self._trips), where)

    def run(self, could_unroll: bool, may_lose_track: bool) -> None:
        """Makes the loop. Without `may_lose_track`, refuses a write that reaches an older array on some trips only."""
        for _ in range(MOST_RUNS):
            trip = Trip(self.state, self._walk, self._body, self._first, could_unroll)
            if trip.loses_track and not may_lose_track:
                raise refusal(f"{self._where} writes to an array that it also replaces")
            is_news = self.state.learn(trip.region, trip.stop)
            merges = self.state.merges()
            if not is_news and trip.has_started_from(merges):
                self._emit(trip, merges)
                return
        raise refusal(f"what {self._where} changes differs from trip to trip")

    def _emit(self, trip: Trip, merges: dict[Hashable, Merge]) -> None:
        carries: list[Carry] = [
            (parameter, column.value(0), column.value(-1))
            for place, merge in merges.items()
            for parameter, column in zip(trip.parameters_for(place, merge), merge.columns, strict=True)
        ]
        carries += ((x, cell.value, trip.region.cells[cell]) for cell, x in trip.parameters.items())
        checks, stacked = trip.region.scope.checks, [x for each in self.state.lists.values() for x in each.values]
        is_sure = self._trips is None or (
            (count := counters.affine(self._trips)) is not None and counters.lowest(count) > 0
        )
        if is_sure:  # only the last trip says what the slots hold afterwards
            merges = {place: self._after(slot, ends[-1]) for place, (slot, ends) in self.state.slots.items()}
            ends = (column.value(-1) for merge in merges.values() for column in merge.columns)
            carries = _without_unread_firsts(carries, [value_of(trip.stop), *checks, *stacked, *ends])
        columns = [column for merge in merges.values() for column in merge.columns]
        for column in columns if is_sure else ():
            if not any(column.value(-1) is new for *_, new in carries):
                carries.append(_carry(full(column.tracer.shape, 0, column.tracer.dtype), column.value(-1)))
        if checks and is_fixed(self.state.count):  # as a carry, it would make each trip wait for the last
            stacked.append(token(checks))
        elif checks:
            so_far = Value(ArrayType((), BOOL))
            carries.append((so_far, token([]), token([so_far, *checks])))

        outputs = self._while(trip, carries) if self.state.count is None else self._scan(trip, carries, stacked)
        results = dict(zip((new for *_, new in reversed(carries)), outputs[len(carries) - 1 :: -1], strict=False))
        for column, output in zip(columns, outputs, strict=False):
            column.tracer.cell.content = output
        for column in columns if is_sure else ():
            column.tracer.cell.content = results[column.value(-1)]
        by_parameter = dict(zip((x for x, *_ in carries), outputs, strict=False))
        for cell, stale in self.state.cells.items():
            cell.set(stale or by_parameter[trip.parameters[cell]])
        if checks:
            scope.current().checks.append(Tracer.of(outputs[-1]).all().value)
        link(columns, self.state.is_older)
        for place, merge in merges.items():
            seal(merge, [trip.region], self._where)
            if place not in self.state.lists:
                self.state.slots[place][0].receive(merge)
        rest = iter(outputs[len(carries) :])
        for appends in self.state.lists.values():
            unobserved(appends.finish, rest, self.state.count, [*merges.values()], self.state.is_older)

    def _after(self, slot: Slot, end: Snapshot) -> Merge:
        if isinstance(end.item, Tracer) and end.item.index is not None and self.state.count is not None:
            end = Snapshot(
                counters.counted(end.item.index.subs(self.state.counter, self._first + self.state.count - 1)), True
            )
        return Merge([end], slot.label, self._where)

    def _scan(self, trip: Trip, carries: list[Carry], stacked: list[Value]) -> tuple[Value, ...]:
        parameters, firsts, nexts = ([carry[i] for carry in carries] for i in range(3))
        (body,), captured = trip.region.close(Function(tuple(parameters), (*nexts, *stacked)))
        count = self.state.count
        length = max(count, 0) if is_fixed(count) else count if counters.lowest(count) >= 0 else not_negative(count)
        scan = Scan(body, length, len(carries), 0, counter=self.state.counter.name, first=self._first, is_traced=True)
        return apply(scan, *firsts, *captured)

    def _while(self, trip: Trip, carries: list[Carry]) -> tuple[Value, ...]:
        position, stopped = trip.position.value, Value(ArrayType((), BOOL))
        own = [(position, full((), self._first, INDEX), evaluate("add", INDEX, position, full((), 1, INDEX)))]
        own.append((stopped, full((), False, BOOL), value_of(trip.stop, BOOL)))
        again = evaluate("logical_not", BOOL, stopped)
        if self._trips is not None:
            again = evaluate(
                "logical_and", BOOL, again, evaluate("less", BOOL, position, value_of(self._length, INDEX))
            )
        parameters, firsts, nexts = zip(*own, *carries, strict=True)
        bodies, captured = trip.region.close(Function(parameters, (again,)), Function(parameters, nexts))
        return apply(While(bodies[0], bodies[1], is_bounded=self._trips is not None), *firsts, *captured)[len(own) :]


def _without_unread_firsts(carries: list[Carry], results: list[Value]) -> list[Carry]:
    """A variable that each trip sets anew must not seem to depend on what an enclosing loop's last trip left in it."""
    read = parameters_behind(*results, *(new for *_, new in carries))
    return [(x, first if x in read else full(x.shape, 0, x.dtype), new) for x, first, new in carries]


def _carry(first: Value, new: Value) -> Carry:
    return Value(first.type), first, new
