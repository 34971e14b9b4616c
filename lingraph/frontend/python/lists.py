"""Lists that have other items than Python can see, because a loop or branch has appended to them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from lingraph.core.bounds import upper_bound
from lingraph.core.layout import Layout
from lingraph.core.sizes import is_fixed, tidy
from lingraph.core.structure import reshape
from lingraph.core.values import BOOL, Value
from lingraph.frontend import counters, scope, sizes
from lingraph.frontend.cells import Stale
from lingraph.frontend.checks import demand
from lingraph.frontend.fitting import padded
from lingraph.frontend.numpy.assembly import concatenate, stack
from lingraph.frontend.python.merge import Unusable, is_array
from lingraph.frontend.scope import refusal
from lingraph.frontend.tracer import Tracer, as_tracer, in_place, load
from lingraph.frontend.trees import Static, Tree, flatten
from lingraph.library_nodes.elementwise import full

#: How many of a list's last items a loop that appends to it may read.
TAIL = 2


class Stretch(NamedTuple):
    """An entry of a list that stands for any number of like items."""

    #: The items' tree, and whether each of its leaves is a Python number.
    outline: Static
    #: For each leaf, its value in every item.
    stacks: tuple[Any, ...]
    #: Which of the items are in the list, or None if all are.
    flags: Any = None

    @classmethod
    def of(cls, entries: Sequence[Any]) -> Stretch | None:
        """The entries as one, or None if they are unlike."""
        parts: list[Any] = []
        for is_stretch, run in itertools.groupby(entries, lambda x: isinstance(x, Stretch | Lost)):
            items = [*run]
            parts += items if is_stretch else [_stacked(items)]
        if not all(isinstance(x, Stretch) for x in parts) or len({x.kind for x in parts}) != 1:
            return None
        stacks = tuple(concatenate(x) if x[1:] else x[0] for x in zip(*(x.stacks for x in parts), strict=True))
        flags = concatenate([x.flagged().flags for x in parts]) if any(x.flags is not None for x in parts) else None
        weak = tuple(map(all, zip(*(x.outline.item[1] for x in parts), strict=True)))
        return cls(_outline(parts[0].tree, weak), stacks, flags)

    @property
    def tree(self) -> Tree:
        return self.outline.item[0]  # type: ignore[no-any-return]

    @property
    def kind(self) -> Any:
        return self.tree, *((x.sizes[1:], x.ndim > 1 and x.dtype) for x in self.stacks)

    def length(self) -> Any:
        return self.stacks[0].length() if self.flags is None else Tracer.of(self.flags.sum().value, weak=True)

    def flagged(self) -> Stretch:
        every = Tracer.of(full(self.stacks[0].sizes[:1], True, BOOL))
        return self._replace(flags=every) if self.flags is None else self

    def leaving(self, ranges: dict[Any, Any]) -> Stretch | None:
        """The same items with no size that holds one of these symbols, or None if they can't be had so."""
        count, rest = self.stacks[0].sizes[0], (size for x in self.stacks for size in x.sizes[1:])
        if any(upper_bound(size, ranges) != size for size in rest) or (room := upper_bound(count, ranges)) is None:
            return None
        if room == count:
            return self
        *stacks, flags = (
            Tracer.of(padded(x.value, (room, *x.sizes[1:]), zeros=True)) for x in (*self.stacks, self.flagged().flags)
        )
        return Stretch(self.outline, tuple(stacks), flags)

    def compact(self) -> Stretch:
        """With only the items that are in the list."""
        return self if self.flags is None else Stretch(self.outline, tuple(x[self.flags] for x in self.stacks))

    def item(self, key: Any) -> Any:
        return self.built([x[key] for x in self.compact().stacks])

    def built(self, rows: list[Any]) -> Any:
        frozen, pairs = "an item of a list whose length isn't fixed", zip(rows, self.outline.item[1], strict=True)
        return self.tree.build(Tracer.of(row.value, frozen, weak) for row, weak in pairs)

    def from_end(self, back: Any) -> tuple[list[Any], Any]:
        """The leaves of the item that is so far from the end, and whether there is one. There must be entries."""
        flags = self.flagged().flags
        is_it = flags & (np.cumsum(flags[::-1])[::-1] == back)
        return [x[np.argmax(is_it, -1)] for x in self.stacks], np.any(is_it, -1)

    def tail(self, count: int) -> Stretch:
        """The last items, in a stretch that has room for `count` of them."""
        leaves, flags = self.from_end(np.arange(count, 0, -1)[:, None])
        return Stretch(self.outline, tuple(leaves), flags)

    def emptied(self) -> Stretch:
        """A stretch for such items that has none."""
        return Stretch(
            self.outline, tuple(np.zeros_like(x, shape=(1, *x.sizes[1:])) for x in self.stacks), as_tracer([False])
        )


class Listed(Tracer):
    """Stands for a whole list with stretches in it. To NumPy, it is the array that would be made of that list."""

    def __init__(self, stretch: Stretch, source: list[Any] | None = None) -> None:
        """`stretch` must be compact. It is out of date once the list `source` changes."""
        self.stretch = stretch._replace(stacks=tuple(Tracer.of(x.value) for x in stretch.stacks))
        self.source = [self.stretch] if source is None else source
        self._contents = _contents(self.source)
        stacks, tree = stretch.stacks, stretch.tree
        is_table = (
            tree.kind in (tuple, list) and len({x.sizes for x in stacks}) == 1 and len(tree.children) == len(stacks)
        )
        array = stack(stacks, 1) if is_table else Tracer.of(stacks[0].value)
        super().__init__(array.cell, array.layout, lists=1)
        if tree.kind is not None and not is_table:
            self.cell.content = Stale("the items of this list have parts of unlike shapes, so it makes no array")
        if array.ndim > 1:  # an empty list has no such shape
            sizes.decide(array.sizes[0] - 1)

    def current(self) -> Stretch:
        if [*map(id, _contents(self.source))] != [*map(id, self._contents)]:
            raise refusal("a list whose length isn't fixed has changed since it got this name; use its own name")
        return self.stretch

    @property
    def value(self) -> Value:
        self.current()
        return super().value

    def viewed(self, layout: Layout) -> Tracer:
        return Tracer.of(self.value).viewed(layout)

    def length(self) -> Any:
        return self.current().stacks[0].length()

    def copy(self) -> Listed:
        return Listed(self.current())

    def ask_for_list(self) -> NoReturn:
        raise refusal("the length of this list isn't fixed, so it can only be read and appended to; use np.array")

    def __getitem__(self, key: Any) -> Any:
        whole = self.current()
        return (
            Listed(whole._replace(stacks=tuple(x[key] for x in whole.stacks)))
            if type(key) is slice
            else whole.item(key)
        )

    def __add__(self, other: Any) -> Any:
        return _joined(self, other) if isinstance(other, list | Listed) else super().__add__(other)

    def __radd__(self, other: Any) -> Any:
        return _joined(other, self) if isinstance(other, list) else self + other


def _contents(entries: Sequence[Any]) -> list[Any]:
    return [*entries, *(x.cell.content for entry in entries if isinstance(entry, Stretch) for x in entry.stacks)]


def assigned(item: Any) -> Any:
    """What an assignment stores: a list itself, and not what stands for it."""
    if not isinstance(item, Listed):
        return item
    PartialList.mark(item.source)
    return item.source


def _joined(a: Any, b: Any) -> Listed:
    return Listed(PartialList([*entries(a), *entries(b)]).whole())


def entries(items: Any) -> Any:
    """What stands for these items in a list."""
    return [items.current()] if isinstance(items, Listed) else items


def extend(target: list[Any], items: Any) -> list[Any]:
    """`target += items`."""
    count = len(target)
    target.extend(entries(items))
    if not is_plain(target[count:]):
        PartialList.mark(target)
    return target


def addend(item: Any) -> Any:
    """The right side of `+=`. Python would join a `Listed` to a list, and leave that list as it was."""
    return _Extension(item) if isinstance(item, Listed) else item


class _Extension(Listed):
    def __init__(self, items: Listed) -> None:
        super().__init__(items.current())

    def __radd__(self, other: Any) -> Any:
        return extend(other, self) if isinstance(other, list) else self + other


class Lost(Unusable):
    """An entry of a list that stands for items which could not be kept."""

    def __init__(self, label: str, where: str) -> None:
        super().__init__(
            f"the length of {label} depends on data, because of {where}. Its items must then be arrays or numbers of "
            "one shape and dtype, or tuples of such, and a loop without a greatest length can't draw or call back"
        )


def columns_of(items: Sequence[Any]) -> tuple[Tree, list[list[Any]]] | None:
    """The tree that all the items have, and the items' leaves at each place in it. None unless they are alike."""
    rows = [([item], Tree(None)) if type(item) is Tracer else flatten(item) for item in items]
    if not rows or any(tree != rows[0][1] for _, tree in rows):
        return None
    columns = [[*map(load, column)] for column in zip(*(leaves for leaves, _ in rows), strict=True)]
    return (rows[0][1], columns) if all(len({*map(_kind, column)}) == 1 for column in columns) else None


def _kind(leaf: Any) -> Any:
    if isinstance(leaf, Tracer):
        return leaf.sizes, leaf.dtype, leaf.weak, is_array(leaf)
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.shape, leaf.dtype, False, is_array(leaf)
    return ((), np.dtype(type(leaf)), True, False) if type(leaf) in (bool, int, float, complex) else id(leaf)


def _stacked(items: list[Any]) -> Stretch | None:
    if any(type(x) is Unusable for x in flatten(items)[0]):
        return None
    if len(items) > 1 and not columns_of(items):  # a Python number beside NumPy's, perhaps
        parts = [_stacked([x]) for x in items]
        return None if any(x is None for x in parts) else Stretch.of(parts)
    tree, columns = columns_of(items) or (Tree(None), [])
    if not columns or not all(isinstance(kind := _kind(x[0]), tuple) and kind[1].kind in "biufc" for x in columns):
        return None
    outline = _outline(tree, tuple(as_tracer(column[0]).weak for column in columns))
    return Stretch(outline, tuple(Tracer.of(stack(column).value) for column in columns))


@functools.lru_cache(1024)
def _outline(tree: Tree, weak: tuple[bool, ...]) -> Static:
    """Equal outlines are one object, which a loop or branch then leaves as it is."""
    return Static((tree, weak), (tree, weak))


def is_plain(entries: Sequence[Any]) -> bool:
    """Whether each entry is one item."""
    return not any(isinstance(x, Stretch | Lost) for x in entries)


class PartialList(NamedTuple):
    """A list whose entries may be stretches. In a loop that appends to it, it has only its last items."""

    items: list[Any]
    #: Why it can't be read as a whole, if it can't.
    problem: str = ""
    #: How many items come before the entries. That may be traced, or None if it isn't known.
    hidden: Any = 0

    @staticmethod
    def mark(items: list[Any]) -> None:
        """Has converted code look out for stretches in the list."""
        scope.current().trace.partial_lists.setdefault(id(items), PartialList(items))

    def is_ordinary(self) -> bool:
        return not self.problem and is_plain(self.items)

    def whole(self) -> Stretch:
        """All the items, as one compact stretch."""
        if problem := self.problem or next((x.problem for x in self.items if isinstance(x, Lost)), ""):
            raise refusal(problem)
        if not (joined := Stretch.of(self.items)):
            raise refusal("the length of this list isn't fixed, so its items must all have one shape and dtype")
        return joined.compact()

    def resolve(self) -> Any:
        """What stands for the list in code that may use all of it."""
        return self.items if self.is_ordinary() else Listed(self.whole(), self.items)

    def length(self) -> Any:
        if self.hidden is None or any(isinstance(x, Lost) for x in self.items):
            self.whole()
        counts = (x.length() if isinstance(x, Stretch) else 1 for x in self.items)
        return sum(counts, self.hidden)

    def item(self, key: Any) -> Any:
        position, hidden = counters.affine(key), counters.affine(self.hidden)
        if self.problem and position is not None and hidden is not None and sizes.lowest(position) >= 0:
            position = tidy(position - hidden - len(self.items)) if is_plain(self.items) else None
        if is_fixed(position) and -len(self.items) <= position < 0 and is_plain(self.items[position:]):  # type: ignore[operator]
            return self.items[position]  # type: ignore[index]
        is_near_end = self.hidden is not None and is_fixed(position) and -TAIL <= position < 0  # type: ignore[operator]
        if is_near_end and (joined := Stretch.of(self.items)) and joined.flags is not None:
            leaves, exists = joined.from_end(-position)  # type: ignore[operator]
            demand(exists, IndexError("list index out of range"))
            return joined.built(leaves)
        if isinstance(key, slice):
            return self.resolve()[key]
        return self.whole().item(key)

    def store(self, key: Any, value: Any) -> None:
        """Writes into the stacks, once the list is one stretch."""
        whole, new = self.whole(), Stretch.of([value])
        has_same_dtypes = new and [x.dtype for x in new.stacks] == [x.dtype for x in whole.stacks]
        if isinstance(key, slice) or not new or new.kind != whole.kind or not has_same_dtypes:
            raise refusal("the length of this list isn't fixed, so an item can be replaced only by one like it")
        if len(self.items) > 1 or self.items[0].flags is not None:
            self.items[:] = [whole._replace(stacks=tuple(Tracer.of(x.value) for x in whole.stacks))]
        for target, row, leaf in zip(self.items[0].stacks, new.stacks, flatten(value)[0], strict=True):
            changed: Any = Tracer.of(target.value)
            changed[key] = row[0]
            target.cell.set(reshape(changed.value, target.cell.type.shape))
            if is_array(leaf):  # a later write to it would be lost
                in_place(leaf).cell.aliases.add(target.cell)
