"""A list that a rolled loop appends to. The loop stacks the new items, and the list gets the rows of those stacks."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from lingraph.core.sizes import Size
from lingraph.core.values import Value
from lingraph.frontend import scope
from lingraph.frontend.cells import Cell
from lingraph.frontend.numpy.assembly import stack
from lingraph.frontend.python.merge import Column, Merge, Snapshot, is_array
from lingraph.frontend.python.regions import Region, Slot, Unchanged
from lingraph.frontend.python.sequences import PartialList, columns_of, containers_in
from lingraph.frontend.scope import refusal
from lingraph.frontend.tracer import Tracer, as_tracer, in_place
from lingraph.frontend.trees import Tree

#: How many of a list's last items the body may read.
TAIL = 2


class Appends(Slot):
    """As a slot it stands for the list's last items, which the loop carries."""

    def __init__(self, slot: Slot, where: str) -> None:
        super().__init__(slot.watch, slot.label)
        self.slot, self._where, self._list = slot, where, slot.watch.owner
        self._before, self._outer = list(self._list), self._partial_lists.get(id(self._list))
        self._kept = min(len(self._before), TAIL)
        #: How many items a trip appends, or None if the list's final length depends on data.
        self._added: int | None = 0
        self._own: Any = None
        self._visible: Sequence[Any] = self._before
        #: The stack of each leaf of a trip's items.
        self.values: list[Value] = []
        self._tree, self._leaves, self._cells = Tree(None), list[Tracer](), list[set[Cell]]()

    @property
    def _partial_lists(self) -> dict[int, Any]:
        return scope.current().trace.partial_lists

    @staticmethod
    def fits(slot: Slot, end: Snapshot) -> bool:
        return type(slot.watch.owner) is list and slot.is_list and len(end.item) != len(slot.get())

    def get(self) -> Any:
        return tuple(self._before[len(self._before) - self._kept :])

    def tail(self, end: Snapshot) -> Snapshot:
        parts = dict[Any, Snapshot](enumerate([*(end.parts or {}).values()][len(end.item) - self._kept :]))
        return Snapshot(tuple(x.item for x in parts.values()), all(x.is_settled for x in parts.values()), None, parts)

    def learn(self, end: Snapshot, trips: int, is_counted: bool) -> bool:
        """Takes in the list as it was after some trips. True if they started from a wrong assumption."""
        if len(end.item) < len(self._visible) or not all(map(operator.is_, end.item, self._visible)):
            raise refusal(f"{self._where} changes {self.label} in another way than by appending")
        is_known = is_counted and self._is_readable
        added, self._added = self._added, (len(end.item) - len(self._visible)) // trips if is_known else None
        return not self._own or added != self._added or (self._own.is_readable and not self._is_readable)

    @property
    def _is_readable(self) -> bool:
        return getattr(self._partial_lists.get(id(self._list)), "is_readable", True)

    def enter(self, tail: Merge, position: Size | None) -> None:
        """Leaves only the last items in the list, for the trip at this position."""
        hidden = self._outer.hidden if self._outer else 0
        is_known = not (position is None or hidden is None or self._added is None)
        hidden = hidden + len(self._before) - self._kept + position * self._added if is_known else None  # type: ignore[operator]
        problem = f"{self._where} appends to {self.label}, and so can read only its last {TAIL} items"
        self._list[:] = self._visible = tail.item
        self._own = PartialList(self._list, problem, hidden, self._is_readable)
        if self._is_readable:
            self._partial_lists[id(self._list)] = self._own

    def leave(self) -> None:
        self._list[:] = self._before
        if self._own and self._partial_lists.get(id(self._list)) is self._own:
            del self._partial_lists[id(self._list)]
            self._partial_lists.update({id(self._list): self._outer} if self._outer else {})

    def collect(self, run: Region, written: Collection[Cell]) -> None:
        """Stacks what a trip has appended. `written` are the arrays that later trips change."""
        items, self.values, self._leaves = self._new_items(run), [], []
        if self._added is None or not items:
            return
        if not (found := columns_of(items)) or any(run.is_old(x) for x in containers_in(tuple(items))):
            raise refusal(f"{self._where} appends unlike items to {self.label}, or objects from before it")
        self._tree, columns = found
        self._cells = [{in_place(x).cell for x in column if is_array(x)} for column in columns]
        if any(cell.may_be(other) for cells in self._cells for cell in cells for other in written):
            raise refusal(f"{self._where} appends an array to {self.label} that it goes on to change. Append a .copy()")
        self._leaves = [as_tracer(column[0]) for column in columns]
        self.values = [stack(column).value for column in columns]

    def _new_items(self, run: Region) -> list[Any]:
        return list(self._list[len(self._visible) :])

    def _fill(self, items: list[Any]) -> None:
        self._list += items

    def finish(
        self, outputs: Iterator[Value], trips: Size, after: Sequence[Merge], is_older: Callable[[Cell], bool]
    ) -> None:
        """Fills the list from the loop's `outputs`. `after` is what the slots hold then."""
        if self._added is None:
            PartialList.of_unknown_length(self.slot, self._where)
            return
        stacks = [Tracer.of(next(outputs)) for _ in self.values]
        columns: list[Column] = [column for merge in after for column in merge.columns]
        for whole, cells in zip(stacks, self._cells, strict=False):
            same = {y for x in cells for y in (x, *x.aliases)}
            for cell in (*filter(is_older, same), *(x.tracer.cell for x in columns if x.cells[-1] in same)):
                whole.cell.link(cell)
        rows = [_rows(whole, like) for whole, like in zip(stacks, self._leaves, strict=True)]
        self._fill(items := [self._tree.build(map(next, rows)) for _ in range(trips * self._added)])
        if containers_in(tuple(items[-1:])):  # a variable may hold the last, but has a copy
            problem = f"an object that {self._where} appended to {self.label} is changed later. Append a copy"
            scope.current().trace.seals += ((Unchanged(x), problem) for merge in after for x, _ in merge.copies)


def _rows(whole: Tracer, like: Tracer) -> Iterator[Tracer]:
    row = whole.layout.indexed(0, 0).indexed(0, 0)
    for position in range(whole.shape[0] * whole.shape[1]):
        yield Tracer(whole.cell, row.moved(position * like.size), weak=like.weak, boxed=like.boxed)
