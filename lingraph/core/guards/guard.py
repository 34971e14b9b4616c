"""The checks that run before each call."""

from collections.abc import Hashable, Iterable
from typing import Any

from lingraph.core.guards.origins import is_library
from lingraph.core.guards.watches import MISSING, NUMBERS, Binding, Items, Watch, same


class Guard:
    """Holds for as long as none of the watched state has changed."""

    def __init__(self, watches: Iterable[Watch] = ()) -> None:
        watches = list(watches)
        # Most watches are bindings, and a method call for each would take longer than a small solve.
        self._bindings = [(x.read, x.owner, x.key, x.value) for x in watches if isinstance(x, Binding)]
        self._empty = [x.owner for x in watches if _is_empty(x)]
        self._others = [x.holds for x in watches if not isinstance(x, Binding) and not _is_empty(x)]

    def holds(self) -> bool:
        for read, owner, key, value in self._bindings:
            if read(owner, key, MISSING) is not value and not same(read(owner, key, MISSING), value):
                return False
        for holds in self._others:
            if not holds():
                return False
        return not (self._empty and any(self._empty))


def _is_empty(watch: Watch) -> bool:
    """The attributes of most functions are."""
    return isinstance(watch, Items) and type(watch.owner) in (dict, list) and not watch.items


def exact(item: Any) -> Any:
    """A key that is equal only for values that nothing tells apart. By `==`, 1 is True and 0.0 is -0.0."""
    if isinstance(item, NUMBERS):
        return type(item), repr(item)
    if isinstance(item, tuple | list | frozenset | dict):
        return type(item), *map(exact, item.items() if isinstance(item, dict) else item)
    if not isinstance(item, Hashable):
        return id(item)
    if type(item).__eq__ is object.__eq__ or is_library(item):
        return type(item), item
    return type(item), item, exact(object.__getstate__(item))
