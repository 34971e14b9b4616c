"""Runs the body of a loop or branch on trial: all that it changes is noted, and then taken back."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lingraph.core.guards import watches
from lingraph.core.guards.changes import Change, is_cached_property
from lingraph.core.guards.watches import MISSING, Binding, Elements, Items, Keys, Stream
from lingraph.core.values import Function, Value, close_over
from lingraph.frontend import scope
from lingraph.frontend.cells import Cell, Shadow, Stale, shadow_of
from lingraph.frontend.python.merge import Merge, Snapshot, is_same, snapshot
from lingraph.frontend.python.observation import Observation
from lingraph.frontend.python.reach import EVERY_NAME, reachable
from lingraph.frontend.trees import parts_of


class Slot:
    """A variable, attribute or item, or all the items of a list."""

    def __init__(self, watch: Binding | Items, label: str) -> None:
        self.watch, self.label = watch, "the result" if label == ".value" else label
        #: Only converted code reads a variable, so only a variable can hold a value that is `Unusable`.
        self.is_variable = isinstance(watch, watches.Cell)
        self.is_list = isinstance(watch, Items)

    @property
    def place(self) -> Hashable:
        return self.watch.place

    def get(self) -> Any:
        return tuple(self.watch.owner) if self.is_list else next(iter(self.watch.stored()))

    def set(self, item: Any) -> None:
        self.watch.assign(item)

    def receive(self, merge: Merge) -> None:
        if merge.problem and not self.is_variable:
            raise scope.refusal(merge.problem)
        self.set(merge.item)


class Region:
    """One run of some converted code. `roots` lead to all that it can reach. Use it in a `with` statement."""

    def __init__(self, own: scope.Scope, roots: Sequence[Any]) -> None:
        self.scope, self._roots, self._outer_symbols = own, tuple(roots), set(own.ranges)
        #: What it left in the slots and cells that it changed.
        self.slots: dict[Hashable, tuple[Slot, Snapshot]] = {}
        self.cells: dict[Cell, Value | Stale] = {}
        #: The ordinary arrays from before it that it wrote plain numbers to.
        self.arrays: list[Shadow] = []
        #: What it did that can't be part of a graph, and whether that can't even be taken back.
        self.obstacle, self.is_final = "", False
        self.is_kept = False
        #: The ids of the containers that were made for this run, in the place of older ones.
        self.copies: set[int] = set()
        self._observation: Observation | None = None

    @property
    def ranges(self) -> dict[Any, Any]:
        """Those of the symbols that have no meaning outside it."""
        return {symbol: ends for symbol, ends in self.scope.ranges.items() if symbol not in self._outer_symbols}

    def run(self, function: Callable[[], Any]) -> Any:
        self._observation = observation = Observation(self._roots, {}, start=self.scope.start)
        result = observation.run(function)
        for item, route in observation.search.opaque():
            if isinstance(item, Iterator):
                self.obstacle, self.is_final = f"{route.label} is an iterator, which each run uses up further", True
        return result

    def take_stock(self, also: Sequence[Slot] = ()) -> None:
        """Notes what has changed, and what is in the slots `also`."""
        assert self._observation
        slots = {slot.place: slot for slot in also}
        with self._observation.opened():
            for change in self._changes():
                slots = {x.place: x for x in self._slots_of(change)} | slots
        self.slots = {place: (slot, self.snapshot(slot.get())) for place, slot in slots.items()}
        self.cells = {cell: cell.content for cell in self.scope.journal if cell.content}

    def snapshot(self, item: Any) -> Snapshot:
        assert self._observation
        with self._observation.opened():
            return snapshot(item, self.scope.start, self.is_old, self.ranges)

    def end_of(self, slot: Slot) -> Snapshot:
        """What the slot held as the run ended. If it wasn't assigned, what is in it may still have changed."""
        if slot.place in self.slots:
            return self.slots[slot.place][1]
        cells, items = {cell: cell.content for cell in self.cells}, [(x, x.get()) for x, _ in self.slots.values()]
        older = {id(x) for x in reachable([slot.get()], EVERY_NAME)}
        _put(self.cells, [(x, end.item) for x, end in self.slots.values()])
        try:
            return snapshot(
                slot.get(), self.scope.start, lambda item: self.is_old(item) or id(item) in older, self.ranges
            )
        finally:
            _put(cells, items)

    def is_old(self, item: Any) -> bool:
        """Whether a container was there before the run."""
        return (
            self._observation is not None
            and id(item) in self._observation.search.objects
            and id(item) not in self.copies
        )

    def _changes(self) -> list[Change]:
        assert self._observation
        search, changes = self._observation.search, filter(self._observation.is_ours, self._observation.all_changes())
        return [x for x in changes if not (x.is_private or x.is_lasting or is_cached_property(search, x))]

    def _slots_of(self, change: Change) -> list[Slot]:
        watch = change.watch
        if isinstance(watch, Binding):
            return [] if is_same(watch.value, *watch.stored()) else [Slot(watch, change.label)]
        if isinstance(watch, Keys):
            keys = [key for key in watch.owner if key not in set(watch.items)]
            return [Slot(Binding(watch.owner, key, dict.get), change.route.entry(key).label) for key in keys]
        if isinstance(watch, Items) and type(watch.owner) in (list, collections.deque):
            return [Slot(watch, change.label)]
        if isinstance(watch, Elements) and type(watch.owner) is np.ndarray and (found := shadow_of(watch.owner)):
            self.arrays.append(found[0])
        elif isinstance(watch, Stream):
            self.obstacle = f"it draws from {change.label}. Draw all the numbers before it"
        else:
            self.obstacle = f"it changes {change.label}, which is no array, number, list, dict or simple object"
            self.is_final |= not isinstance(watch, Items | Elements)
        return []

    def undo(self) -> None:
        if self._observation:
            self._observation.undo()
        _put(self.scope.journal, [])

    def close(self, *bodies: Function) -> tuple[list[Function], list[Value]]:
        """The bodies with parameters for what they use from before this region, and those values."""
        bodies = tuple(Function(body.parameters, self.scope.bound(body.results)) for body in bodies)
        return close_over(bodies, lambda value: value.step is None or value.step.serial < self.scope.start)


def _put(cells: Mapping[Cell, Any], items: Sequence[tuple[Slot, Any]]) -> None:
    for cell, content in cells.items():
        cell.content = content
    for slot, item in items:
        slot.set(item)


@contextlib.contextmanager
def region(*roots: Any) -> Iterator[Region]:
    """Afterwards all is as it was before, unless the region `is_kept`."""
    outer = scope.current()
    with scope.entered(is_pure=False) as own:
        made = Region(own, roots)
        try:
            yield made
        finally:
            if made.is_kept:
                outer.checks += own.checks
                outer.ranges, outer.symbols, outer.counts = own.ranges, own.symbols, outer.counts | own.counts
                outer.journal = {x: old for x, old in own.journal.items() if x.born < outer.start} | outer.journal
            else:
                made.undo()


def wake(arrays: Sequence[Shadow]) -> bool:
    """Has converted code treat these ordinary arrays as traced from now on. False if it did already."""
    asleep = [shadow for shadow in arrays if not shadow.content]
    for shadow in asleep:
        shadow.set(shadow.value)
    return bool(asleep)


def seal(merge: Merge, regions: Sequence[Region], where: str) -> None:
    """A merged container is a copy. If it stands for one from before, a later change to either would be lost."""
    for made, originals in merge.copies:
        if old := [x for x in originals if any(each.is_old(x) for each in regions)]:
            problem = f"{where} chooses between {type(made).__name__} objects, one of which is changed later. Copy it"
            scope.current().trace.seals += ((Unchanged(x), problem) for x in (made, *old))


class Unchanged(watches.Watch):
    """Which objects a container holds."""

    def __init__(self, owner: Any) -> None:
        self.owner, self.parts = owner, parts_of(owner) or {}

    def changed(self) -> dict[Hashable, Any]:
        """The parts that differ, with MISSING for those that are gone."""
        now = dict.fromkeys(self.parts, MISSING) | (parts_of(self.owner) or {})
        return {key: part for key, part in now.items() if not is_same(part, self.parts.get(key, MISSING))}

    def holds(self) -> bool:
        return not self.changed()
