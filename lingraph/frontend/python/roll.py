"""Traces the trips of a Python loop as one body, and makes a Scan or While of it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from lingraph.core.bounds import UNBOUNDED
from lingraph.core.guards.observer import unobserved
from lingraph.core.sizes import Size, nominal
from lingraph.core.structure import Scan, While, every_step
from lingraph.core.values import BOOL, INDEX, ArrayType, Function, Value, apply
from lingraph.frontend import counters, scope, sizes
from lingraph.frontend.checks import token
from lingraph.frontend.fitting import blank, cut, with_trips_known
from lingraph.frontend.python.loop_state import LoopState
from lingraph.frontend.python.merge import Merge, Snapshot, link
from lingraph.frontend.python.regions import Slot, seal
from lingraph.frontend.python.sequences import Walk
from lingraph.frontend.python.trip import Trip
from lingraph.frontend.scope import refusal
from lingraph.frontend.tracer import Tracer, counted, parameters_behind, value_of
from lingraph.library_nodes.callback import Callback
from lingraph.library_nodes.elementwise import evaluate, full
from lingraph.transforms.graph.dce import dce

#: What a body changes is known after two or three runs. This many means that it never settles.
MOST_RUNS = 10
#: A loop that may stop early gets room for a stack of its greatest length, if that has no more bytes than this.
ROOM = 64 << 20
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
        raise refusal(f"what {self._where} changes differs from trip to trip. An array may shrink, but not grow")

    def _emit(self, trip: Trip, merges: dict[Hashable, Merge]) -> None:
        carries: list[Carry] = [
            (parameter, column.value(0), column.value(-1))
            for place, merge in merges.items()
            for parameter, column in zip(trip.parameters_for(place, merge), merge.columns, strict=True)
        ]
        carries += ((x, cell.value, trip.region.cells[cell]) for cell, x in trip.parameters.items())
        checks, stacked = trip.region.scope.checks, [x for each in self.state.lists.values() for x in each.values]
        is_sure = self._trips is None or (
            (count := counters.affine(self._trips)) is not None and sizes.lowest(count) > 0
        )
        if is_sure:  # only the last trip says what the slots hold afterwards
            merges = {place: self._after(slot, ends[-1]) for place, (slot, ends) in self.state.slots.items()}
            counts = trip.region.scope.counts.values()
            ends = (column.value(-1) for merge in merges.values() for column in merge.columns)
            carries = _without_unread_firsts(carries, [value_of(trip.stop), *checks, *stacked, *ends, *counts])
        columns = [column for merge in merges.values() for column in merge.columns]
        for column in columns if is_sure else ():
            if not any(column.value(-1) is new for *_, new in carries):
                carries.append(_carry(full(column.tracer.sizes, 0, column.tracer.dtype), column.value(-1)))
        is_counted, verdict = self.state.count is not None, Value(ArrayType((), BOOL))
        if is_counted:  # as a carry, the checks would make each trip wait for the last
            outputs, trips = self._scan(trip, carries, [*stacked, *[token(checks)] * bool(checks)]), self.state.count
            stacks: Sequence[Value | None] = outputs[len(carries) :]
        else:
            carries += [(verdict, token([]), token([verdict, *checks]))] * bool(checks)
            outputs, trips, stacks = self._while(trip, carries, stacked)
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
        rest = iter(stacks)
        for appends in self.state.lists.values():
            own = [next(rest) for _ in appends.values]
            unobserved(appends.finish, own, trips, [*merges.values()], self.state.is_older)

    def _after(self, slot: Slot, end: Snapshot) -> Merge:
        if isinstance(end.item, Tracer) and end.item.index is not None and self.state.count is not None:
            last, own = end.item.index.subs(self.state.counter, self._first + self.state.count - 1), scope.current()
            if last.free_symbols <= {*own.ranges, *own.trace.signature.examples}:
                end = Snapshot(counted(last), True)
        return Merge([end], slot.label, self._where)

    def _scan(self, trip: Trip, carries: list[Carry], stacked: list[Value]) -> Sequence[Value]:
        parameters, firsts, nexts = ([carry[i] for carry in carries] for i in range(3))
        (body,), captured = trip.region.close(Function(tuple(parameters), (*nexts, *stacked)))
        scan = Scan(
            body,
            sizes.greatest(self.state.count, 0),
            len(carries),
            0,
            counter=self.state.counter.name,
            first=self._first,
            is_traced=True,
        )
        return apply(with_trips_known(scan), *firsts, *captured)

    def _while(
        self, trip: Trip, carries: list[Carry], stacked: list[Value]
    ) -> tuple[Sequence[Value], Size | None, Sequence[Value | None]]:
        """Gives the carries' last values, the number of trips if there are stacks, and those."""
        position, stopped = trip.position.value, Value(ArrayType((), BOOL))
        own = [(position, full((), self._first, INDEX), evaluate("add", INDEX, position, full((), 1, INDEX)))]
        own.append((stopped, full((), False, BOOL), value_of(trip.stop, BOOL)))
        again = evaluate("logical_not", BOOL, stopped)
        if self._trips is not None:
            again = evaluate(
                "logical_and", BOOL, again, evaluate("less", BOOL, position, value_of(self._length, INDEX))
            )
        most = None if self._trips is None else counters.affine(self._trips)
        most = most if most is None else sizes.greatest(most, 0)
        has_room = most is not None and all(nominal(most * x.type.size) * x.dtype.itemsize <= ROOM for x in stacked)
        rooms = [_room_for(x, most, trip.position - self._first) for x in stacked if has_room]
        parameters, firsts, nexts = zip(*own, *carries, *rooms, strict=True)
        bodies, captured = trip.region.close(Function(parameters, (again,)), Function(parameters, nexts))
        end, _, *outputs = apply(While(bodies[0], bodies[1], is_bounded=self._trips is not None), *firsts, *captured)
        if not stacked:
            return outputs, None, ()
        count = evaluate("subtract", INDEX, end, firsts[0])
        trips = sizes.measure(count, UNBOUNDED if most is None else most)
        if has_room:
            return outputs[: len(carries)], trips, [cut(x, (trips, *x.shape[1:])) for x in outputs[len(carries) :]]
        # The loop runs again, now that the length of its stacks is known.
        (body,), captured = trip.region.close(Function(parameters, (*nexts, *stacked)))
        stacks = apply(Scan(body, trips, len(parameters), 0), *firsts, *captured)[len(parameters) :]
        return outputs, trips, stacks if not _calls_back(body, len(parameters), trips) else [None] * len(stacks)


def _calls_back(body: Function, carries: int, trips: Size) -> bool:
    """Whether the stacks of a loop with this body need a callback, which must not run twice."""
    inputs = tuple(Value(x.type) for x in body.parameters)
    needed = dce(Function(inputs, apply(Scan(body, trips, carries, 0), *inputs)[carries:]))
    return any(isinstance(step.operation, Callback) for step in every_step(needed))


def _room_for(item: Value, most: Size, position: Tracer) -> Carry:
    """An array in which each trip writes its item."""
    shape = (most, *item.shape)
    room: Any = Tracer.of(parameter := Value(ArrayType(shape, item.dtype)))
    room[position] = Tracer.of(item)
    return parameter, blank(shape, item.dtype), room.value


def _without_unread_firsts(carries: list[Carry], results: list[Value]) -> list[Carry]:
    """A variable that each trip sets anew must not seem to depend on what an enclosing loop's last trip left in it."""
    read = parameters_behind(*results, *(new for *_, new in carries))
    return [(x, first if x in read else full(x.shape, 0, x.dtype), new) for x, first, new in carries]


def _carry(first: Value, new: Value) -> Carry:
    return Value(first.type), first, new
