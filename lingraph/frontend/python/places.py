"""Places: the variables, attributes and items outside a function that it changes. Each call reads and sets them."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from lingraph.core.guards.changes import Change
from lingraph.core.guards.findings import Findings
from lingraph.core.guards.watches import MISSING, Binding, Elements, Items, Keys, Names, own_attribute, public_names
from lingraph.frontend.cells import owner_of
from lingraph.frontend.python.reach import reachable

Place = tuple[str, Binding]


class Unplaced(Exception):
    """The function has changed these places, which are given by their labels."""


def places_of(search: Findings, change: Change) -> list[Place]:
    """The places that make the change a part of the call. There are none for a file, a set or a generator."""
    watch, route = change.watch, change.route
    if isinstance(watch, Binding):
        return [(change.label, watch)] if _is_assignable(watch) else []
    if isinstance(watch, Keys):
        keys = {*watch.owner} ^ {*watch.items}
        return [(route.entry(key).label, Binding(watch.owner, key, dict.get)) for key in sorted(keys, key=str)]
    if isinstance(watch, Names):
        owner, read = (watch.owner, own_attribute) if isinstance(watch.owner, type) else (vars(watch.owner), dict.get)
        names = sorted({*public_names(watch.owner)} ^ {*watch.names})
        return [(route.to(name).label, Binding(owner, name, read)) for name in names]
    if isinstance(watch, Elements):
        return holders_of(search, watch.owner)
    return (
        _holders(search, lambda x: x is watch.owner) if isinstance(watch, Items) and type(watch.owner) is list else []
    )


def holders_of(search: Findings, array: np.ndarray) -> list[Place]:
    """The places that hold a part of the array's memory."""
    return _holders(search, lambda x: type(x) is np.ndarray and owner_of(x) is owner_of(array))


def _holders(search: Findings, is_wanted: Callable[[Any], bool]) -> list[Place]:
    bindings = ((x, route) for x, route in (search.write_only | search.watches).values() if isinstance(x, Binding))
    held = ((watch, route) for watch, route in bindings if _is_assignable(watch) and type(watch.value) is not dict)
    return [(route.label, watch) for watch, route in held if any(map(is_wanted, reachable([watch.value], ())))]


def _is_assignable(watch: Any) -> bool:
    return watch.key is not None and not str(watch.key).startswith("__")


@contextlib.contextmanager
def holding(places: Sequence[Place], values: dict[str, Any]) -> Iterator[None]:
    """Puts the values into the places for a while. Afterwards `values` has what was left there."""
    before = [next(iter(place.stored())) for _, place in places]
    try:
        for label, place in places:
            place.assign(values.get(label, MISSING))
        yield
        left = {label: value for label, place in places for value in place.stored() if value is not MISSING}
        values.clear()
        values.update(left)
    finally:
        for (_, place), value in zip(places, before, strict=True):
            place.assign(value)
