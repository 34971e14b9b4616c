"""Merges what a variable holds on several paths: the arms of a branch, or the trips of a loop."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from lingraph.core.bounds import Ranges, upper_bound
from lingraph.core.guards.watches import MISSING, NUMBERS, same
from lingraph.core.layout import Layout
from lingraph.core.sizes import Shape
from lingraph.core.structure import reshape
from lingraph.core.values import INDEX, ArrayType, Value, next_serial
from lingraph.frontend import scope, sizes
from lingraph.frontend.cells import Cell, Stale, is_awake, shadow_of
from lingraph.frontend.checks import demand
from lingraph.frontend.fitting import agree, padded
from lingraph.frontend.numpy.ufuncs import result_type
from lingraph.frontend.tracer import Deferred, Tracer, as_tracer, awake_view, in_place, value_of
from lingraph.frontend.trees import assemble, parts_of
from lingraph.library_nodes.elementwise import full

PASSING_LIST = "a list whose length isn't fixed can't be replaced in a loop or branch; make it an array with np.array"


class Unusable(Deferred):
    """Stands for values that can't be merged. That only matters if the variable is used."""

    def __init__(self, problem: str) -> None:
        self.problem = problem

    def resolve(self) -> NoReturn:
        raise scope.refusal(self.problem)

    def _refuse(self, *_: Any) -> NoReturn:
        Unusable.resolve(self)

    # Code that isn't converted gets the object itself.
    __bool__ = __eq__ = __ne__ = __format__ = __iter__ = __array__ = _refuse
    __hash__ = None  # type: ignore[assignment]


class Maybe(Unusable):
    """`item` where the traced `flag` holds. Otherwise `absent`, which is None or stands for an unset variable."""

    def __init__(self, flag: Tracer, item: Any, absent: Any, label: str) -> None:
        state = "None" if absent is None else "not set"
        super().__init__(f"{label} is {state} for some data. Give it a first value, such as an array of NaN")
        # The guards look for `wrapped`.
        self.flag, self.wrapped, self.absent = flag, item, absent

    def resolve(self) -> Any:
        scope.current().trace.doubtful_reads += 1
        kind = TypeError if self.absent is None else UnboundLocalError
        demand(self.flag.value, kind(f"{scope.user_line()}: {self.problem}"))
        return self.wrapped


class Ragged(Unusable):
    """An array whose shape a loop or branch has decided: the corner of a larger one, up to traced ends."""

    def __init__(self, room: Tracer, ends: Sequence[Tracer | None]) -> None:
        super().__init__("the shape of this array depends on data, so code that isn't converted can't use it")
        # The guards look for `wrapped`.
        self.wrapped, self.ends = room, ends

    def resolve(self) -> Any:
        room, pairs = self.wrapped, zip(self.ends, self.wrapped.sizes, strict=True)
        corner = tuple(most if end is None else sizes.measure(end.value, most) for end, most in pairs)
        return room.viewed(Layout(corner, room.layout.strides))


class Snapshot(NamedTuple):
    """An object as it was at the end of one path."""

    item: Any
    #: Whether it means the same outside the path: it was there before, or has nothing traced in it.
    is_settled: bool
    #: For a traced array, a copy. For a container, the snapshots of its parts.
    copy: Tracer | Unusable | None = None
    parts: dict[Hashable, Snapshot] | None = None
    #: For an array, its memory.
    cell: Cell | None = None
    #: For an array whose shape has no meaning outside the path, the greatest size of each axis, or None for no limit.
    room: Shape | None = None
    #: For a `Ragged` array, where each axis of the copy ends, or None if at its end.
    ends: tuple[Value | None, ...] = ()

    def as_it_was(self) -> Any:
        """The object, with the copies in the place of its traced arrays."""
        if self.parts is not None and not isinstance(self.item, Maybe):
            return assemble(type(self.item), {key: part.as_it_was() for key, part in self.parts.items()})
        return self.copy if self.copy is not None and not self.ends else self.item

    def cells(self) -> list[Cell]:
        """The memory of the arrays in it."""
        return [self.cell] if self.cell else [cell for part in (self.parts or {}).values() for cell in part.cells()]


def before(item: Any) -> Snapshot:
    """The snapshot of what a slot holds before a loop or branch."""
    return snapshot(item, next_serial(), lambda _: True, {})


def snapshot(
    item: Any, start: int, is_old: Callable[[Any], bool], ranges: Ranges, within: tuple[int, ...] = ()
) -> Snapshot:
    """The path began at the serial number `start`. `is_old` tells the containers from before it, and `ranges` are
    those of its own symbols.
    """
    if isinstance(item, Ragged):
        whole = snapshot(item.wrapped, start, is_old, ranges)
        ends = tuple(None if end is None else end.value for end in item.ends)
        return whole._replace(item=item, room=whole.room or item.wrapped.sizes, ends=ends)
    array = awake_view(item) if type(item) is np.ndarray and is_awake(item) else item
    if isinstance(array, Tracer):
        content, age = array.cell.content, (array.born if array is item else array.cell.born)
        problem = content.problem if isinstance(content, Stale) else PASSING_LIST * (type(array) is not Tracer)
        copy = Unusable(problem) if problem else Tracer.of(array.value, weak=array.weak)
        room = tuple(upper_bound(size, ranges) for size in array.sizes)
        cell = array.cell if is_array(array) else None
        return Snapshot(item, age < start, copy, None, cell, None if room == array.sizes else room)
    if type(item) is np.ndarray:
        return Snapshot(item, True, cell=found[0] if (found := shadow_of(item)) else None)
    parts = {"flag": item.flag, "item": item.wrapped} if isinstance(item, Maybe) else parts_of(item)
    if parts is None or id(item) in within:
        return Snapshot(item, True)
    if (partial := scope.current().trace.partial_lists.get(id(item))) and not partial.is_ordinary():
        return Snapshot(item, is_old(item), Unusable(partial.problem or PASSING_LIST))
    taken = {key: snapshot(part, start, is_old, ranges, (*within, id(item))) for key, part in parts.items()}
    is_mutable = not isinstance(item, tuple | Maybe)
    return Snapshot(item, (is_mutable and is_old(item)) or all(x.is_settled for x in taken.values()), None, taken)


def is_array(item: Any) -> bool:
    """Whether it has memory that a write can change, as a number hasn't."""
    if type(item) is np.ndarray:
        return item.dtype.kind in "biufc"
    return isinstance(item, Tracer) and bool(item.ndim or item.boxed)


def is_same(a: Any, b: Any) -> bool:
    """Whether nothing tells them apart. Two views of the same elements are the same."""
    if same(a, b):
        return True
    if isinstance(a, Tracer) or isinstance(b, Tracer):
        if not (is_array(a) and is_array(b)):
            return False
        a, b = in_place(a), in_place(b)
        return bool(a.cell is b.cell and a.layout == b.layout and a.shift is b.shift)
    return type(a) is type(b) is tuple and len(a) == len(b) and all(map(is_same, a, b))


class Column(NamedTuple):
    """One array or number of a merged object."""

    #: What stands for it. Its cell holds a new parameter, until the caller gives it a value.
    tracer: Tracer
    #: Its value and its memory on each path. A value is None where it doesn't matter, and a number has no memory.
    values: Sequence[Value | None]
    cells: Sequence[Cell | None]

    def value(self, path: int) -> Value:
        return self.values[path] or full(self.tracer.sizes, 0, self.tracer.dtype)


def aliases_of(columns: Sequence[Column], is_alive: Callable[[Cell], bool]) -> list[tuple[Cell, Cell]]:
    """A merged array may be the same memory as whatever it stands for, and as another that does on the same path."""
    pairs = []
    for i, column in enumerate(columns):
        own, sources = column.tracer.cell, {y for x in column.cells if x for y in (x, *x.aliases)}
        pairs += [(own, cell) for cell in sources if is_alive(cell)]
        for other in columns[:i] if sources else ():
            # The paths of a slot are its entry, and then the latest runs.
            paths = [(column.cells[0], other.cells[0]), *zip(column.cells[:0:-1], other.cells[:0:-1], strict=False)]
            if any(a and b and a.may_be(b) for a, b in paths):
                pairs.append((own, other.tracer.cell))
    return pairs


def link(columns: Sequence[Column], is_alive: Callable[[Cell], bool] = lambda _: True) -> None:
    for a, b in aliases_of(columns, is_alive):
        a.link(b)


class Merge:
    """One `item` that stands for a snapshot from each path. `label` and `where` are for refusals."""

    def __init__(self, snapshots: Sequence[Snapshot | None], label: str, where: str, may_pad: bool = False) -> None:
        """With `may_pad`, arrays of different fixed shapes become a `Ragged` too."""
        self._label, self._where, self._may_pad = label, where, may_pad
        self.columns: list[Column] = []
        #: Equal for merges whose items have the same structure.
        self.outline: list[Any] = []
        #: Each list, dict or object that was made anew, with those that it stands for.
        self.copies: list[tuple[Any, list[Any]]] = []
        #: Set if there is a `Maybe` or `Unusable` in the item.
        self.problem = ""
        self.item = self._merged(snapshots)

    def _merged(self, paths: Sequence[Snapshot | None]) -> Any:
        given = [x for x in paths if x is not None]
        items = [x.item for x in given]
        if all(x.is_settled and is_same(x.item, items[0]) for x in given):
            self.outline.append("same")
            return items[0]
        if unusable := [y for x in given for y in (x.item, x.copy) if type(y) is Unusable]:
            return self._unusable(unusable[0].problem)
        for absent in (MISSING, None):
            if any(x is absent or (isinstance(x, Maybe) and x.absent is absent) for x in items):
                return self._optional(paths, absent)
        if all(isinstance(x, (Tracer, Ragged, *NUMBERS)) or is_array(x) for x in items):
            return self._ragged(paths) if any(x.room for x in given) else self._column(paths)
        if all(x.parts is not None and type(x.item) is type(items[0]) for x in given):
            return self._container(paths, given)
        return self._mismatch(items[0], next((x for x in items if not is_same(x, items[0])), items[0]))

    def _optional(self, paths: Sequence[Snapshot | None], absent: Any) -> Maybe:
        def split(path: Snapshot | None) -> tuple[Snapshot | None, Snapshot | None]:
            if path is None or path.item is absent:
                return path and Snapshot(False, True), None
            if isinstance(path.item, Maybe) and path.item.absent is absent and path.parts:
                return path.parts["flag"], path.parts["item"]
            return Snapshot(True, True), path

        flags, items = zip(*map(split, paths), strict=True)
        self.outline.append(absent is None)
        maybe = Maybe(self._column(flags), self._merged(items), absent, self._label)
        self.problem = self.problem or maybe.problem
        return maybe

    def _column(self, paths: Sequence[Snapshot | None]) -> Any:
        given = [x for x in paths if x is not None]
        arrays = [as_tracer(x.copy if x.copy is not None else x.item) for x in given]
        first, dtype = arrays[0], result_type(*arrays)
        for other in arrays:
            is_alike = other.ndim == first.ndim and all(map(sizes.equal, other.sizes, first.sizes))
            if not is_alike or (first.ndim and other.dtype != first.dtype):
                is_open = self._may_pad or agree(other.sizes, first.sizes)
                return self._ragged(paths) if is_open else self._mismatch(first, other)
        tracer = Tracer.of(Value(ArrayType(first.sizes, dtype)), weak=all(x.weak for x in arrays))
        tracer.boxed = all(is_array(x.item) for x in given)
        values = iter([reshape(value_of(x, dtype), first.sizes) for x in arrays])
        self.columns.append(Column(tracer, [x and next(values) for x in paths], [x and x.cell for x in paths]))
        self.outline.append((tracer.cell.type, tracer.weak, tracer.boxed))
        return tracer

    def _ragged(self, paths: Sequence[Snapshot | None]) -> Any:
        """Arrays whose shapes differ are padded to one shape, and the ends of their axes are merged as numbers."""
        given = [x for x in paths if x is not None]
        arrays = [as_tracer(x.copy if x.copy is not None else x.item) for x in given]
        rooms = [x.room or array.sizes for x, array in zip(given, arrays, strict=True)]
        for other, room in zip(arrays, rooms, strict=True):
            if (other.ndim, other.dtype) != (arrays[0].ndim, arrays[0].dtype) or None in room:
                return self._mismatch(arrays[0], other)
        shape = tuple(functools.reduce(sizes.greatest, column) for column in zip(*rooms, strict=True))

        def merged(values: Iterable[Value], has_memory: bool = False) -> Any:
            copies = map(Tracer.of, values)
            return self._column(
                [x and Snapshot(next(copies), False, cell=x.cell if has_memory else None) for x in paths]
            )

        ends = []
        for axis, most in enumerate(shape):
            pairs = [(x.ends and x.ends[axis], array.sizes[axis]) for x, array in zip(given, arrays, strict=True)]
            is_whole = all(not end and size == most for end, size in pairs)
            ends.append(None if is_whole else merged(end or full((), size, INDEX) for end, size in pairs))
        return Ragged(merged((padded(x.value, shape) for x in arrays), has_memory=True), ends)

    def _container(self, paths: Sequence[Snapshot | None], given: Sequence[Snapshot]) -> Any:
        first, keys = given[0].item, tuple(given[0].parts or ())
        for other in given:
            if tuple(other.parts or ()) != keys:
                return self._mismatch(first, other.item)
        self.outline.append((type(first), keys))
        parts = {key: self._merged([x.parts[key] if x and x.parts else None for x in paths]) for key in keys}
        made = assemble(type(first), parts)
        if not isinstance(first, tuple):
            self.copies.append((made, [x.item for x in given]))
        return made

    def _mismatch(self, a: Any, b: Any) -> Unusable:
        return self._unusable(
            f"{self._label} is {_shown(a)} or {_shown(b)}, as {self._where} decides. "
            "It must be an array or number of one shape and dtype, or a container of such. Use integers for states"
        )

    def _unusable(self, problem: str) -> Unusable:
        self.outline.append("unusable")
        self.problem = problem
        return Unusable(problem)


def _shown(item: Any) -> str:
    if isinstance(item, Tracer | np.ndarray):
        return f"{item.dtype}{list(item.sizes if isinstance(item, Tracer) else item.shape)}"
    if isinstance(item, list | tuple):
        return f"a {type(item).__name__} of {len(item)}"
    return repr(item) if isinstance(item, (str, enum.Enum, *NUMBERS)) else f"a {type(item).__name__}"
