"""The checks that run before each call."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

from lingraph.core.guards.origins import is_library
from lingraph.core.guards.watches import MISSING, NUMBERS, Binding, Items, Watch

#: How many watches get a test of their own. Python takes long to compile a huge expression.
INLINED = 1000


class Guard:
    """Holds for as long as none of the watched state has changed."""

    def __init__(self, watches: Iterable[Watch] = ()) -> None:
        # One expression, because a loop that calls each watch would take longer than a small solve.
        watches, tests = list(watches), []
        names = {"MISSING": MISSING, "others": watches[INLINED:]}
        for i, watch in enumerate(watches[:INLINED]):
            names |= {f"{name}{i}": getattr(watch, name, None) for name in ("holds", "owner", "key", "read", "value")}
            tests.append(f"({_shortcut(watch)}holds#())".replace("#", str(i)))
        tests.append("all(watch.holds() for watch in others)" if names["others"] else "True")
        self.holds: Callable[[], bool] = eval(f"lambda: {' and '.join(tests)}", names)


def _shortcut(watch: Watch) -> str:
    """The start of a test, which spares asking the watch if it is true. None of the user's text is in it."""
    if not isinstance(watch, Binding):
        is_empty = isinstance(watch, Items) and type(watch.owner) in (dict, list) and not watch.items
        return "not owner# or " if is_empty else ""
    if watch.read is getattr and watch.key in ("__code__", "__class__", "__dict__") and watch.value is not MISSING:
        return f"owner#.{watch.key} is value# or "
    is_item = watch.read is dict.get and type(watch.owner) is dict
    return "owner#.get(key#, MISSING) is value# or " if is_item else "read#(owner#, key#, MISSING) is value# or "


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
