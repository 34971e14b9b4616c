"""Merges what a variable holds on several paths: the arms of a branch, or the trips of a loop."""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from lingraph.core.guards.watches import MISSING, NUMBERS, same
from lingraph.core.values import ArrayType, Value, next_serial
from lingraph.frontend import scope
from lingraph.frontend.cells import Cell, Stale, is_awake, shadow_of
from lingraph.frontend.checks import demand
from lingraph.frontend.numpy.ufuncs import result_type
from lingraph.frontend.tracer import Deferred, Tracer, as_tracer, awake_view, in_place, value_of
from lingraph.frontend.trees import assemble, parts_of
from lingraph.library_nodes.elementwise import full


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


def before(item: Any) -> Snapshot:
    """The snapshot of what a slot holds before a loop or branch."""
    return snapshot(item, next_serial(), lambda _: True)


def snapshot(item: Any, start: int, is_old: Callable[[Any], bool], within: tuple[int, ...] = ()) -> Snapshot:
    """The path began at the serial number `start`, and `is_old` tells the containers from before it."""
    array = awake_view(item) if type(item) is np.ndarray and is_awake(item) else item
    if isinstance(array, Tracer):
        content, age = array.cell.content, (array.born if array is item else array.cell.born)
        copy = Unusable(content.problem) if isinstance(content, Stale) else Tracer.of(array.value, weak=array.weak)
        return Snapshot(item, age < start, copy, cell=array.cell if is_array(array) else None)
    if type(item) is np.ndarray:
        return Snapshot(item, True, cell=found[0] if (found := shadow_of(item)) else None)
    parts = {"flag": item.flag, "item": item.wrapped} if isinstance(item, Maybe) else parts_of(item)
    if parts is None or id(item) in within:
        return Snapshot(item, True)
    if partial := scope.current().trace.partial_lists.get(id(item)):
        return Snapshot(item, is_old(item), Unusable(partial.problem))
    taken = {key: snapshot(part, start, is_old, (*within, id(item))) for key, part in parts.items()}
    is_mutable = not isinstance(item, tuple | Maybe)
    return Snapshot(item, (is_mutable and is_old(item)) or all(x.is_settled for x in taken.values()), None, taken)


def is_array(item: Any) -> bool:
    """Whether it has memory that a write can change, as a number hasn't."""
    if type(item) is np.ndarray:
        return item.dtype.kind in "biufc"
    return isinstance(item, Tracer) and bool(item.shape or item.boxed)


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
        return self.values[path] or full(self.tracer.shape, 0, self.tracer.dtype)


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

    def __init__(self, snapshots: Sequence[Snapshot], label: str, where: str) -> None:
        self._label, self._where = label, where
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
        if all(isinstance(x, (Tracer, *NUMBERS)) or (type(x) is np.ndarray and x.dtype.kind in "biufc") for x in items):
            return self._column(paths)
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
            if other.shape != first.shape or (first.shape and other.dtype != first.dtype):
                return self._mismatch(first, other)
        tracer = Tracer.of(Value(ArrayType(first.shape, dtype)), weak=all(x.weak for x in arrays))
        tracer.boxed = all(is_array(x.item) for x in given)
        values = iter([value_of(x, dtype) for x in arrays])
        self.columns.append(Column(tracer, [x and next(values) for x in paths], [x and x.cell for x in paths]))
        self.outline.append((tracer.cell.type, tracer.weak, tracer.boxed))
        return tracer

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
        return f"{item.dtype}{list(item.shape)}"
    if isinstance(item, list | tuple):
        return f"a {type(item).__name__} of {len(item)}"
    return repr(item) if isinstance(item, (str, enum.Enum, *NUMBERS)) else f"a {type(item).__name__}"
