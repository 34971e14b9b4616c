"""What the runs of a loop's body have shown that it changes."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import dace

from lingraph.core.sizes import Size
from lingraph.core.values import next_serial
from lingraph.frontend import scope
from lingraph.frontend.cells import Cell, Stale
from lingraph.frontend.python.appends import Appends
from lingraph.frontend.python.merge import Merge, Snapshot, before
from lingraph.frontend.python.regions import Region, Slot, wake
from lingraph.frontend.python.stores import Stores
from lingraph.frontend.scope import refusal


class LoopState:
    """The slots, cells and lists that pass from each trip to the next."""

    def __init__(self, count: Size | None, where: str) -> None:
        #: The number of trips, for as long as the loop seems to be a Scan.
        self.count: Any = count
        self.where = where
        self.counter = dace.symbol(f"lg_trip{len(scope.current().ranges)}", dace.int64)
        #: Each slot that changes, with its snapshots from before the loop and after each run.
        self.slots: dict[Hashable, tuple[Slot, list[Snapshot]]] = {}
        self.cells: dict[Cell, Stale | None] = {}
        self.lists: dict[Hashable, Appends] = {}
        #: The serial numbers that the runs so far have used.
        self._runs: list[range] = []

    def learn(self, run: Region, stop: Any, trips: int = 1) -> bool:
        """Takes in what a run has changed. True if some of that is news."""
        if run.obstacle:
            raise refusal(f"{self.where} can't stay a loop: {run.obstacle}")
        self._runs.append(range(run.scope.start, next_serial()))
        is_news = wake(run.arrays) or (stop is not False and self.count is not None)
        self.count = self.count if stop is False else None
        for cell, content in run.cells.items():
            stale = self.cells.get(cell) or (content if isinstance(content, Stale) else None)
            is_news |= cell not in self.cells or stale is not self.cells[cell]
            self.cells[cell] = stale
        for place, (slot, end) in run.slots.items():
            if place not in self.slots and Appends.fits(slot, end):
                self.lists[place] = Appends(slot, self.where)
            elif place not in self.slots and len(self._runs) == 1 and Stores.fits(slot, end):
                self.lists[place] = Stores(slot, self.where, end)
            if appends := self.lists.get(place):
                is_news |= appends.learn(end, trips, self.count)
                slot, end = appends, appends.tail(end)  # noqa: PLW2901
            if place not in self.slots or (appends and len(end.item) != len(self.slots[place][1][0].item)):
                self.slots[place] = slot, [before(slot.get())]
            self.slots[place][1].append(end)
        return is_news

    def merges(self) -> dict[Hashable, Merge]:
        """For each slot, one item that stands for all that it has held."""
        return {place: Merge(ends, slot.label, self.where) for place, (slot, ends) in self.slots.items()}

    def is_older(self, cell: Cell) -> bool:
        return not any(cell.born in serials for serials in self._runs)
