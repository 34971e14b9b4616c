"""A list that a rolled loop appends to. The loop stacks the new items, and the list gets the rows of those stacks."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from lingraph.core.sizes import Size, is_fixed
from lingraph.core.values import Value
from lingraph.frontend import scope
from lingraph.frontend.cells import Cell
from lingraph.frontend.python.lists import TAIL, Lost, PartialList, Stretch, columns_of, is_plain
from lingraph.frontend.python.merge import Column, Merge, Snapshot, before, is_array
from lingraph.frontend.python.regions import Region, Slot, Unchanged
from lingraph.frontend.python.sequences import containers_in
from lingraph.frontend.scope import refusal
from lingraph.frontend.tracer import Tracer, as_tracer, in_place
from lingraph.frontend.trees import Tree


class Appends(Slot):
    """As a slot it stands for the list's last items, which the loop carries."""

    def __init__(self, slot: Slot, where: str) -> None:
        super().__init__(slot.watch, slot.label)
        self.slot, self._where, self._list = slot, where, slot.watch.owner
        self._before, self._outer = list(self._list), self._partial_lists.get(id(self._list))
        self._kept = next(n for n in range(min(len(self._before), TAIL), -1, -1) if is_plain(self._before[::-1][:n]))
        #: How many items a trip appends, or None if data decides that.
        self._added: int | None = 0
        #: In that case, the list's length and a stretch with its last items, before the loop and after a trip.
        self._first_tail: tuple[Any, ...] = ()
        self._last_tail: Snapshot | None = None
        self._own: Any = None
        self._visible: Sequence[Any] = self._before
        #: What a trip appends, with a stack for each leaf and then for any flags.
        self.values: list[Value] = []
        self._stretch: Stretch | None = None
        self._tree, self._leaves, self._cells = Tree(None), list[Tracer](), list[set[Cell]]()

    @property
    def _partial_lists(self) -> dict[int, Any]:
        return scope.current().trace.partial_lists

    @staticmethod
    def fits(slot: Slot, end: Snapshot) -> bool:
        return type(slot.watch.owner) is list and slot.is_list and len(end.item) != len(slot.get())

    def get(self) -> Any:
        if self._added is None:
            return self._first_tail
        return tuple(self._before[len(self._before) - self._kept :])

    def tail(self, end: Snapshot) -> Snapshot:
        if self._added is None:
            return self._last_tail or before(self._first_tail)
        parts = dict[Any, Snapshot](enumerate([*(end.parts or {}).values()][len(end.item) - self._kept :]))
        return Snapshot(tuple(x.item for x in parts.values()), all(x.is_settled for x in parts.values()), None, parts)

    def learn(self, end: Snapshot, trips: int, count: Size | None) -> bool:
        """Takes in the list as it was after some trips. True if they started from a wrong assumption."""
        if len(end.item) < len(self._visible) or not all(map(operator.is_, end.item, self._visible)):
            raise refusal(f"{self._where} changes {self.label} in another way than by appending")
        new, added = [*(end.parts or {}).values()][len(self._visible) :], self._added
        if added is not None and is_plain([x.item for x in new]):
            self._added = len(new) // trips
        elif added is not None:
            self._added, sample = None, Stretch.of([x.as_it_was() for x in new])
            whole = PartialList(self._before, "", self._outer.hidden if self._outer else 0)
            is_known = sample and whole.hidden is not None and not any(isinstance(x, Lost) for x in self._before)
            known = self._before[-TAIL:] if is_plain(self._before) else self._before
            if sample and is_known and (joined := Stretch.of([sample.emptied(), *known])):
                self._first_tail = whole.length(), joined.tail(TAIL)
        return not self._own or added != self._added

    def enter(self, tail: Merge, position: Any) -> None:
        """Leaves only the last items in the list, for the trip at this position, which is traced."""
        earlier, self._visible, hidden = self._outer.hidden if self._outer else 0, tail.item, None
        if self._added is None and tail.item:
            self._visible, hidden = tail.item[1:], tail.item[0] - tail.item[1].length()
        elif self._added is not None and earlier is not None and is_plain(self._before):
            hidden = earlier + len(self._before) - self._kept + position * self._added
        problem = f"{self._where} appends to {self.label}, and so can read only its last {TAIL} items"
        self._list[:] = self._visible
        self._own = self._partial_lists[id(self._list)] = PartialList(self._list, problem, hidden)

    def leave(self) -> None:
        self._list[:] = self._before
        if self._own and self._partial_lists.get(id(self._list)) is self._own:
            del self._partial_lists[id(self._list)]
            self._partial_lists.update({id(self._list): self._outer} if self._outer else {})

    def collect(self, run: Region, written: Collection[Cell], is_unrolled: bool) -> None:
        """Stacks what a trip has appended. `written` are the arrays that later trips change.

        If the list `is_unrolled`, it gets an entry for each item.
        """
        items, self.values, self._leaves, self._cells = self._new_items(run), [], [], []
        plain = [x for x in items if is_plain([x])]
        stretch = Stretch.of(items) if not any(run.is_old(x) for x in containers_in(tuple(plain))) else None
        self._stretch = stretch and stretch.leaving(run.ranges)
        found = columns_of(plain) if self._stretch or is_unrolled else None
        if is_unrolled and items and is_plain(items) and not (found and (self._stretch or not found[1])):
            raise refusal(f"{self._where} appends unlike items to {self.label}, or objects from before it")
        self._tree, columns = found or (Tree(None), [])
        self._cells = [{in_place(x).cell for x in column if is_array(x)} for column in columns]
        if any(cell.may_be(other) for cells in self._cells for cell in cells for other in written):
            raise refusal(f"{self._where} appends an array to {self.label} that it goes on to change. Append a .copy()")
        if self._first_tail and self._own.hidden is not None:
            if not (joined := Stretch.of(self._list)):
                raise refusal(f"{self._where} appends unlike items to {self.label}")
            self._last_tail = run.snapshot((self._own.length(), joined.tail(TAIL)))
        self._leaves = [as_tracer(column[0]) for column in columns]
        if self._stretch:
            self.values = [x.value for x in (*self._stretch.stacks, self._stretch.flags) if x is not None]

    def _new_items(self, run: Region) -> list[Any]:
        return list(self._list[len(self._visible) :])

    def _fill(self, items: list[Any]) -> None:
        self._list += items

    def finish(
        self, outputs: Sequence[Value | None], trips: Size, after: Sequence[Merge], is_older: Callable[[Cell], bool]
    ) -> None:
        """Fills the list from the stacks of the `values`, or None for one that the loop can't give.

        `after` is what the slots hold then.
        """
        stacks = [Tracer.of(x) for x in outputs if x]
        columns: list[Column] = [column for merge in after for column in merge.columns]
        for whole, cells in zip(stacks, self._cells, strict=False):
            same = {y for x in cells for y in (x, *x.aliases)}
            for cell in (*filter(is_older, same), *(x.tracer.cell for x in columns if x.cells[-1] in same)):
                whole.cell.link(cell)
        if not is_fixed(trips) or self._added is None:
            self._fill([self._joined(stacks)] * (self._added != 0))
            PartialList.mark(self._list)
            return
        rows = [_rows(whole, like) for whole, like in zip(stacks, self._leaves, strict=True)]
        self._fill(items := [self._tree.build(map(next, rows)) for _ in range(trips * self._added)])
        if containers_in(tuple(items[-1:])):  # a variable may hold the last, but has a copy
            problem = f"an object that {self._where} appended to {self.label} is changed later. Append a copy"
            scope.current().trace.seals += ((Unchanged(x), problem) for merge in after for x, _ in merge.copies)

    def _joined(self, stacks: list[Tracer]) -> Stretch | Lost:
        if not self._stretch or not stacks:
            return Lost(self.label, self._where)
        flat = [x.reshape((x.sizes[0] * x.sizes[1], *x.sizes[2:])) for x in stacks]
        flags = None if self._stretch.flags is None else flat.pop()
        return Stretch(self._stretch.outline, tuple(flat), flags)


def _rows(whole: Tracer, like: Tracer) -> Iterator[Tracer]:
    row = whole.layout.indexed(0, 0).indexed(0, 0)
    for position in range(whole.sizes[0] * whole.sizes[1]):
        yield Tracer(whole.cell, row.moved(position * like.layout.size), weak=like.weak, boxed=like.boxed)
