"""Reads a counted loop, or a map as one."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import dace

from lingraph.core.layout import Layout
from lingraph.core.sizes import symbols_in, tidy
from lingraph.core.structure import Scan, broadcast_to, free_symbols
from lingraph.core.values import INDEX, ArrayType, Function, Value, apply
from lingraph.library_nodes.elementwise import cast, evaluate, iota
from lingraph.transforms.lift.bodies import Body, Bound, arguments_of, outliving, types_of
from lingraph.transforms.lift.frame import Counter, Frame, Memory, Slot, Tally, at, coefficient, require, spread

#: How many times a loop is taken to run, in weighing its body against the steps around it.
TRIPS = 10


class Trip(Body):
    """The memory of one trip of a counted loop. An access that moves with the loop's variable becomes a slice."""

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
            self.outer.number(x, INDEX) for x in (coefficient(slot[1], self.name) * step, at(slot[1], self.name, start))
        )
        return cast(evaluate("add", INDEX, evaluate("multiply", INDEX, iota(self.counter.count), rate), first), slot[2])


def read_trips(frame: Frame, name: str, counter: Counter, read: Callable[[Frame], None], outside: set[str]) -> None:
    """Lifts a counted loop: over slices if it can, and otherwise with whole arrays that its counter indexes."""
    arguments = frame, name, counter, read, outside
    frame.attempt(lambda: _in_slices(*arguments), lambda _: _with_counter(*arguments))


def _with_counter(frame: Frame, name: str, counter: Counter, read: Callable[[Frame], None], outside: set[str]) -> None:
    """Lifts any counted loop, by carrying whole arrays, which its body indexes with a symbol."""
    symbol = f"lg_trip{len(frame.counters)}"
    symbols = {**frame.symbols, name: tidy(counter.start + counter.step * dace.symbol(symbol, dace.int64))}
    counters, body = {**frame.counters, symbol: Counter(0, 1, counter.count - 1)}, Bound(frame.memory, [symbol])
    inner = replace(frame, memory=body, symbols=symbols, counters=counters)
    read(inner)
    carries = outliving(inner, outside)
    slots = list(dict.fromkeys([*carries, *body.parameters]))
    function = body.function(slots, types_of(body), *(body.values[slot] for slot in carries))
    outputs = apply(Scan(function, counter.count, len(carries), 0, counter=symbol), *arguments_of(slots, body))
    frame.memory.values.update(zip(carries, outputs, strict=True))


def _in_slices(frame: Frame, name: str, counter: Counter, read: Callable[[Frame], None], outside: set[str]) -> None:
    """Lifts a loop whose trips each work on slices of their own."""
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
    first = trip.function([*carries, *moving], types_of(trip)).parameters
    body = Function((*first, *trip.sliced.values(), *(trip.parameters[slot] for slot in fixed)), tuple(results))
    require(
        name not in free_symbols(*body.steps) | symbols_in(*(s for v in body.parameters for s in v.shape)),
        "an inner loop or branch that uses the outer variable",
    )
    scan = Scan(body, counter.count, len(carries), len(moving) + len(stacks))
    outputs = apply(scan, *arguments_of([*carries, *moving], trip), *stacks, *arguments_of(fixed, trip))
    frame.memory.values.update(zip(carries, outputs, strict=False))
    for (slot, (type_, layout, _)), value in zip(trip.stacked.items(), outputs[len(carries) :], strict=True):
        frame.memory.write(slot, type_, spread(layout, counters), value)
