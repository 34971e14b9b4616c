"""What a search has found."""

from __future__ import annotations

import collections
import io
import random
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, TypeVar, cast

from lingraph.core.guards.bytecode import Key, Use
from lingraph.core.guards.kinds import is_a
from lingraph.core.guards.watches import NUMBERS, Binding, Items, Keys, Stream, Watch

W = TypeVar("W", bound=Watch)

#: Code that names one of these can use a generator's state without moving it on.
_STATE_READERS = {"state", "get_state", "getstate", "jumped", "__reduce_ex__", "__getstate__", "dump", "dumps"}


class Route(NamedTuple):
    """How the search came to an object."""

    #: An expression for it, such as `self.model.noise`.
    label: str
    #: The file and line of the user's code that starts the route.
    site: str = ""
    #: The code and offset of the instruction that starts it.
    start: tuple[types.CodeType, int] | None = None
    #: If it lies under an attribute that only an escape led to, that attribute's name.
    attribute: str | None = None
    #: Whether it is private to an installed package, which may keep caches there.
    is_private: bool = False
    #: Whether it is the dict of an object's attributes.
    is_namespace: bool = False
    #: Whether a library may read any attribute of it, and of all that it holds.
    is_exposed: bool = False

    def entry(self, key: Hashable) -> Route:
        return self.to(str(key) if self.is_namespace else Key(key))

    def to(self, step: str | Key) -> Route:
        return self._replace(label=self.label + (f"[{step.value!r}]" if isinstance(step, Key) else f".{step}"))


class Findings:
    def __init__(self) -> None:
        #: The state that the code could read, by place.
        self.watches: dict[Hashable, tuple[Watch, Route]] = {}
        #: Counters and logs that the code adds to, and generators that it could draw from.
        self.write_only: dict[Hashable, tuple[Watch, Route]] = {}
        #: The clocks that it reaches.
        self.clocks: list[Route] = []
        #: What else may give another value at each call, though nothing that is watched has changed.
        self.volatile: list[Route] = []
        #: The objects that it met, by id. Holding them keeps the ids of temporaries apart.
        self.objects: dict[int, Any] = {}
        #: The attributes that the code names, and the attributes and variables that it assigns to.
        self.names, self.stores = set[str](), set[str]()
        #: The objects that the code changes in place, by id.
        self.written: dict[int, Any] = {}
        #: The methods with which it changes other objects, which can't be told.
        self.loose_changes = set[str]()
        #: The lines that seed a generator, each as its code, its number and the generator's place.
        self.seeds = set[tuple[types.CodeType, int, Hashable]]()
        self.may_read_files = False
        self._opaque: list[tuple[Any, Route]] = []
        self._seen = set[Hashable]()
        # A queue in the place of recursion, so that no structure is too deep.
        self._pending: collections.deque[Callable[[], None]] = collections.deque()

    def opaque(self) -> Iterator[tuple[Any, Route]]:
        """The objects whose state can't be watched, unless they lie in an attribute that no code names."""
        for item, route in self._opaque:
            if not route.is_private and (route.attribute is None or route.attribute in self.names):
                yield item, route

    def guarded(self) -> list[Watch]:
        """The watches that the result depends on."""
        streams = [watch for watch, _ in self.write_only.values() if isinstance(watch, Stream)]
        return [watch for watch, _ in self.watches.values()] + (streams if self.names & _STATE_READERS else [])

    def is_tally(self, watch: Watch) -> bool:
        return watch.place in self.write_only and watch.place not in self.watches and not isinstance(watch, Stream)

    def note_write(self, item: Any) -> None:
        """A view stands for its base too, and a generator for its bit generator."""
        self.written[id(item)] = item
        if type(item) is property:
            self.loose_changes |= {"__setitem__", "add"}
        for name in ("base", "bit_generator", "__self__"):
            if isinstance(getattr(type(item), name, None), types.GetSetDescriptorType | types.MemberDescriptorType):
                inner = getattr(item, name, None)
                self.written[id(inner)] = inner

    def _settle(self) -> None:
        while self._pending:
            self._pending.popleft()()

    def _watch(self, watch: W, route: Route) -> W:
        """Gives the earliest watch on that place: by now, the trace may have changed what is there."""
        earliest, _ = self.write_only.get(watch.place, (watch, route))
        return cast(W, self.watches.setdefault(watch.place, (earliest, route))[0])

    def _is_new(self, item: Any, route: Route, *details: Hashable) -> bool:
        self.objects[id(item)] = item
        key = id(item), route.attribute is None, route.is_private, route.is_exposed, details
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _generator(self, generator: Any, route: Route) -> None:
        if not is_a(generator, random.SystemRandom):  # it has no state, and its draws are seen as they happen
            self.write_only.setdefault((watch := Stream(generator)).place, (watch, route))

    def _tally(self, binding: Binding, use: Use, route: Route) -> bool:
        """Notes that the code adds to what `binding` holds. False if that is no counter or log, but a read."""
        value, found = binding.value, list[Watch]()
        if use == "count" and type(value) in (int, float):
            found = [binding]
        elif use in ("append", "count") and type(value) is list:
            found = [Items(value), binding]
        elif use == "store" and type(value) in (dict, collections.defaultdict, collections.Counter):
            if not all(isinstance(x, (*NUMBERS, list)) for x in value.values()):
                return False
            found = [Keys(value), binding, *(Binding(value, key, dict.get) for key in value)]
            found += (Items(x) for x in value.values() if isinstance(x, list))
        elif use != "print" or not is_a(value, io.IOBase):
            return False
        for watch in found:
            self.write_only.setdefault(watch.place, (watch, route))
        return True
