"""The memory behind traced arrays. A write gives a cell a new value, and its scope remembers the old one."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import numpy as np

from lingraph.core.guards.watches import Elements
from lingraph.core.layout import Layout
from lingraph.core.values import BOOL, NUMBERS, ArrayType, Value, next_serial
from lingraph.frontend import scope
from lingraph.frontend.constants import constant
from lingraph.frontend.scope import refusal


class Stale(NamedTuple):
    """What a cell holds after a write that reaches it for some data only."""

    problem: str


class Cell:
    """The memory behind an array and its views."""

    def __init__(self, value: Value, frozen: str = "") -> None:
        self.content: Value | Stale | None = value
        self.type, self.trace, self.born = value.type, scope.current().trace, next_serial()
        #: Why it must not be written, if so.
        self.frozen = frozen
        #: The cells that are the same memory for some data, as that of `x if c else y` is with those of x and y.
        self.aliases = weakref.WeakSet[Cell]()

    @property
    def value(self) -> Value:
        if isinstance(self.content, Stale):
            raise refusal(self.content.problem)
        assert self.content
        return self.content

    def write(self, value: Value) -> None:
        """What the user's write does. The aliases can't be read after it."""
        self.set(value)
        for alias in self.aliases:
            alias.set(
                Stale(
                    f"the write at {scope.user_line()} changes this array or another, as a loop or branch decides. "
                    "Give each variable its own array with .copy()"
                )
            )

    def set(self, content: Value | Stale) -> None:
        own = scope.current()
        if self.born < own.barrier:
            raise refusal(
                "can't write to an array from outside a function that grad, vmap, scan, cond or while_loop runs; "
                "write to a .copy(), and return that"
            )
        if self.born < own.start:
            own.journal.setdefault(self, self.content)
        self.content = content

    def may_be(self, other: Cell) -> bool:
        return other is self or other in self.aliases

    def link(self, other: Cell) -> None:
        if other is not self:
            self.aliases.add(other)
            other.aliases.add(self)


class Shadow(Cell):
    """The cell of an ordinary array. It sleeps, with no content, for as long as the array itself is up to date."""

    def __init__(self, owner: np.ndarray, memory: np.ndarray) -> None:
        """`memory` is all of `owner`, with its axes in the order in which they are stored."""
        super().__init__(Value(ArrayType(memory.shape, memory.dtype)))
        self.owner, self.memory, self.content = owner, memory, None
        self.born = next((start - 1 for start, search in scope.searches.get() if _has_met(search, owner)), self.born)
        self.frozen = "" if owner.flags.writeable else "a read-only array"
        #: Holds unless code that isn't converted has written to the array, since that stopped being safe.
        self.watch: Elements | None = None

    @property
    def value(self) -> Value:
        return super().value if self.content else constant(self.memory)

    def set(self, content: Value | Stale) -> None:
        if not self.content:
            self.watch = Elements(self.memory)
        super().set(content)

    def link(self, other: Cell) -> None:
        super().link(other)
        self.watch = self.watch or Elements(self.memory)


def owner_of(array: np.ndarray) -> np.ndarray:
    """The array that it is a view of, or else itself."""
    link: Any = array
    while (link := link.obj if isinstance(link, memoryview) else getattr(link, "base", None)) is not None:
        array = link if isinstance(link, np.ndarray) else array
    return array


def _has_met(search: Any, owner: np.ndarray) -> bool:
    return any(issubclass(type(x), np.ndarray) and owner_of(x) is owner for x in search.objects.values())


def known_shadow(array: np.ndarray) -> Shadow | None:
    own = scope.innermost()
    return own.trace.shadows.get(id(owner_of(array))) if own and own.trace.shadows else None


def is_awake(array: np.ndarray) -> bool:
    """Whether traced values were written to its memory, so that the numbers in it are out of date."""
    return (shadow := known_shadow(array)) is not None and shadow.content is not None


def shadow_of(array: np.ndarray) -> tuple[Shadow, Layout] | None:
    """The cell of its memory, and its layout there. None if strides can't tell that, as for a field of a record."""
    owner = owner_of(array)
    memory = np.asarray(owner).transpose(sorted(range(owner.ndim), key=lambda axis: -owner.strides[axis]))
    memory = np.asarray(owner) if owner.flags.c_contiguous else memory
    steps = [*array.strides, array.ctypes.data - memory.ctypes.data]
    is_plain = memory.flags.c_contiguous and array.dtype == owner.dtype and array.dtype in (*NUMBERS, BOOL)
    if not is_plain or any(step % array.itemsize for step in steps):
        return None
    shadows = scope.current().trace.shadows
    if id(owner) not in shadows:
        shadows[id(owner)] = Shadow(owner, memory)
    *strides, offset = (step // array.itemsize for step in steps)
    return shadows[id(owner)], Layout(array.shape, tuple(strides), offset)
