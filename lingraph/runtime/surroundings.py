"""Notices when a value that a function took from outside has changed since it was compiled."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

NUMBERS = (bool, int, float, complex, np.generic)
LARGEST_CONTAINER, DEEPEST = 100, 6


class Surroundings:
    """The arrays and numbers in a function's closure, globals and defaults, and in those of its helpers."""

    def __init__(self, function: Callable[..., Any], contents: bool = True) -> None:
        """Without `contents`, an array may change in place, because the compiled code reads it there."""
        self._snapshot = functools.partial(_snapshot, contents=contents)
        self.watched = [(read, self._snapshot(read())) for read in _within(lambda: function, set(), set(), 0)]

    def without_side_effects(self) -> Surroundings | None:
        """Stops watching what tracing itself has changed, such as a counter. None if nothing is left."""
        self.watched = [(read, seen) for read, seen in self.watched if not self._differs(read, seen)]
        return self if self.watched else None

    def changed(self) -> bool:
        return any(self._differs(read, seen) for read, seen in self.watched)

    def _differs(self, read: Callable[[], Any], seen: Any) -> bool:
        try:
            return bool(self._snapshot(read()) != seen)
        except (LookupError, AttributeError, ValueError):
            return True


def _snapshot(item: Any, contents: bool) -> Any:
    if isinstance(item, np.ndarray):
        return item.shape, item.dtype, item.tobytes() if contents else item.ctypes.data
    return (type(item), repr(item)) if isinstance(item, NUMBERS) else id(item)


def _names(code: types.CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, types.CodeType)))


def _within(read: Callable[[], Any], names: set[str], seen: set[int], depth: int) -> Iterator[Callable[[], Any]]:
    """`names` are those that the code nearby mentions, which limits the attributes to look at."""
    try:
        item = read()
    except ValueError:  # a closure's variable that is not set yet
        return
    if isinstance(item, (np.ndarray, *NUMBERS)):
        yield read
        return
    if id(item) in seen or depth > DEEPEST or isinstance(item, types.ModuleType | type):
        return
    seen.add(id(item))
    parts: list[Callable[[], Any]] = []
    if isinstance(item, types.FunctionType):
        names = _names(item.__code__)
        parts += [functools.partial(getattr, cell, "cell_contents") for cell in item.__closure__ or ()]
        if not item.__module__ or item.__module__.partition(".")[0] not in ("lingraph", "numpy", "scipy"):
            parts += [functools.partial(item.__globals__.__getitem__, name) for name in names & item.__globals__.keys()]
        parts += [lambda: item.__defaults__, lambda: item.__kwdefaults__]
    elif isinstance(item, types.MethodType):
        names = _names(item.__func__.__code__) if isinstance(item.__func__, types.FunctionType) else names
        parts += [lambda: item.__func__, lambda: item.__self__]
    elif isinstance(item, functools.partial):
        parts += [lambda: item.func, lambda: item.args, lambda: item.keywords]
    elif isinstance(item, tuple | list | dict):
        keys = item if isinstance(item, dict) else range(len(item))
        parts += [functools.partial(lambda key: read()[key], key) for key in keys if len(item) <= LARGEST_CONTAINER]
    else:  # a wrapper keeps its function in __wrapped__, and a @dace.program in f
        attributes = (names | {"__wrapped__", "f"}) & getattr(item, "__dict__", {}).keys()
        parts += [functools.partial(lambda name: getattr(read(), name), name) for name in attributes]
    for part in parts:
        yield from _within(part, names, seen, depth + 1)
