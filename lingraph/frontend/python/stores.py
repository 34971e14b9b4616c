"""A list in which each trip of a rolled loop sets one item, as in `gains[k] = K`. The loop stacks those items."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NoReturn

from lingraph.core.sizes import Size, is_fixed, tidy
from lingraph.frontend import counters, scope, sizes
from lingraph.frontend.numpy.assembly import FEW
from lingraph.frontend.python.appends import Appends
from lingraph.frontend.python.merge import Merge, Snapshot
from lingraph.frontend.python.regions import Region, Slot
from lingraph.frontend.python.sequences import chosen
from lingraph.frontend.scope import refusal


class Stores(Appends):
    """As a slot it stands for the item that the trip before has set, if a trip reads that.

    While a trip runs, it also stands for the list as a `PartialList` does.
    """

    def __init__(self, slot: Slot, where: str, end: Snapshot) -> None:
        super().__init__(slot, where)
        self.problem = f"{where} sets items of {self.label}, and so can use only its own item and the one before"
        #: The positions that the first trips have set, and what each trip adds to the position.
        self._first, self._step = _changed(self._before, end.item), 0
        self._is_carried = self._was_carried = False
        self._added, self._end = 1, Snapshot((), True, None, {})

    @staticmethod
    def fits(slot: Slot, end: Snapshot) -> bool:
        """A short list is carried whole."""
        is_long = type(slot.watch.owner) is list and slot.is_list and len(end.item) == len(slot.get()) > FEW
        return is_long and 0 < 2 * len(_changed(slot.get(), end.item)) < len(end.item)

    def get(self) -> Any:
        return (self._before[self._start - self._step],) if self._is_carried else ()

    @property
    def _start(self) -> int:
        return self._first[0 if self._step > 0 else -1]

    def tail(self, end: Snapshot) -> Snapshot:
        return self._end

    def learn(self, end: Snapshot, trips: int, count: Size | None) -> bool:
        if (
            not is_fixed(count)
            or self._outer
            or (self._step and (len(end.item) != self.length() or self._differs(end)))
        ):
            raise refusal(self.problem)
        return not self._step or self._is_carried != self._was_carried

    def _differs(self, end: Snapshot) -> bool:
        return bool(_changed(self._before, end.item))

    def enter(self, tail: Merge, position: Any) -> None:
        self._trip: Any = counters.affine(position)
        self._scope, self._previous = scope.current(), tail.item
        self._stored: list[Any] = []
        self._was_carried, self._own = self._is_carried, self
        self._partial_lists[id(self._list)] = self

    def _new_items(self, run: Region) -> list[Any]:
        if not self._stored:
            raise refusal(self.problem)
        self._end = run.snapshot(tuple(self._stored) if self._is_carried else ())
        return self._stored

    def _fill(self, items: list[Any]) -> None:
        for trip, item in enumerate(items):
            self._list[self._start + trip * self._step] = item

    def is_ordinary(self) -> bool:
        return False

    def resolve(self) -> NoReturn:
        raise refusal(self.problem)

    def length(self) -> int:
        return len(self._before)

    def item(self, key: Any) -> Any:
        ahead = self._trips_ahead(key)
        if ahead == -1:
            self._is_carried = True
            return (self._previous or self.get())[0]
        if ahead < 0:
            raise refusal(self.problem)
        return self._stored[0] if self._stored and not ahead else chosen(self._before, key)

    def store(self, key: Any, value: Any) -> None:
        if self._trips_ahead(key) or scope.current() is not self._scope:
            raise refusal(self.problem)
        self._stored = [value]

    def _trips_ahead(self, key: Any) -> int:
        """How many trips after this one the item is set."""
        position: Any = counters.affine(key)
        if position is not None and sizes.lowest(-1 - position) >= 0:
            position += self.length()
        if position is None or is_fixed(self._trip) or not counters.is_within(position, 0, self.length() - 1):
            raise refusal(self.problem)
        (counter,) = self._trip.free_symbols
        self._step = self._step or (0 if is_fixed(position) else tidy(position.coeff(counter)))
        gap = tidy(position - self._start - self._step * self._trip)
        if not self._step or not is_fixed(gap) or gap % self._step:
            raise refusal(self.problem)
        return int(gap // self._step)


def _changed(before: Sequence[Any], after: Sequence[Any]) -> list[int]:
    return [i for i, is_other in enumerate(map(operator.is_not, before, after)) if is_other]
