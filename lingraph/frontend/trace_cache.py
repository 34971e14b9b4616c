"""Keeps what was built from a function's traces, and says why if it keeps needing new ones."""

from __future__ import annotations

import dataclasses
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from lingraph.core.guards.guard import Guard, exact
from lingraph.core.sizes import Shape
from lingraph.frontend import dynamic, scope
from lingraph.frontend.call import Call, Needs, Source
from lingraph.frontend.lowered import Lowered
from lingraph.frontend.signature import Signature

T = TypeVar("T")

#: A function keeps this many programs, and then drops the one that was used longest ago.
MOST_PROGRAMS = 128
#: A function warns when it has been compiled again this often for one reason.
PATIENCE = 8


class CacheInfo(NamedTuple):
    """What `cache_info()` gives, as for `functools.lru_cache`. A miss is a call that had to trace."""

    hits: int
    misses: int
    maxsize: int
    currsize: int


@dataclasses.dataclass(eq=False)
class Entry(Generic[T]):
    """What was built from one trace."""

    item: T
    #: Equal for calls that differ in their sizes at most.
    family: Hashable
    signature: Signature
    guard: Guard
    #: Equal for traces that one program serves.
    graph: Hashable
    #: The shapes of the family's first call.
    first: list[Shape]


class TraceCache(Generic[T]):
    """Keeps what was built from each trace, for as long as the trace's guard holds."""

    def __init__(self, source: Source, no_callbacks: str = "") -> None:
        self._source, self._needs = source, Needs(no_callbacks=no_callbacks)
        self._lock = threading.Lock()
        self.clear()

    def clear(self) -> None:
        self.hits = self._misses = 0
        #: By family, and all of them in the order of their last use.
        self._families: dict[Hashable, tuple[Entry[T], ...]] = {}
        self._entries: dict[Entry[T], None] = {}
        self._reasons, self._static = Counter[str](), None

    def info(self) -> CacheInfo:
        return CacheInfo(self.hits, self._misses, MOST_PROGRAMS, len(self._entries))

    def call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Call:
        return self._source.call(args, kwargs, self._needs)

    def get(self, call: Call, make: Callable[[Lowered, T | None], T], extra: Hashable = None) -> tuple[Call, T]:
        """The cached item. If there is none, or its guard fails, it traces the call and runs `make`.

        `make` also gets the old item, if the new trace has the same graph. Tracing may take the call apart anew.
        """
        family = self._families.get((call.key, extra), ())
        known = next((entry for entry in family if entry.signature.admits(call.shapes)), None)
        if known is not None and known.guard.holds():
            self.hits += 1
            self._use(known, known)
            return call, known.item
        first = family[0].first if family else None
        changes = {"places": ()} if known else {}  # the way to a place may have changed
        lowered = Lowered(call.with_needs(groups=tuple(dynamic.groups_for(call, first).items()), **changes))
        call, graph = lowered.call, (lowered.trace.key, lowered.call.forms)
        is_same = known is not None and known.graph == graph
        item = make(lowered, known.item if known and is_same else None)
        constants_vary = call.needs.constants_vary or (known is not None and not is_same)
        self._misses, self._needs = self._misses + 1, call.needs._replace(groups=(), constants_vary=constants_vary)
        key, is_again = (call.key, extra), bool(self._entries) and not is_same
        first = self._families[key][0].first if key in self._families else call.shapes
        self._use(Entry(item, key, lowered.trace.signature, lowered.guard, graph, first), known)
        if is_again:
            self._warn(_reason(lowered, known is not None, bool(family), self._static))
        self._static = _static(call)
        return call, item

    def _use(self, entry: Entry[T], old: Entry[T] | None) -> None:
        """Makes the entry the newest, in the place of `old`."""
        with self._lock:
            for dropped in [old] if old in self._entries else [*self._entries][: -MOST_PROGRAMS + 1]:
                assert dropped
                del self._entries[dropped]
                if others := tuple(x for x in self._families.pop(dropped.family) if x is not dropped):
                    self._families[dropped.family] = others
            self._entries[entry] = None
            self._families[entry.family] = entry, *self._families.get(entry.family, ())

    def _warn(self, reason: str) -> None:
        self._reasons[reason] += 1
        if reason and self._reasons[reason] == PATIENCE:
            name = getattr(self._source.function, "__name__", "the function")
            message = f"{scope.user_line()}: {name} has been compiled {PATIENCE} more times, because {reason}"
            warnings.warn(message, RuntimeWarning, stacklevel=4)


def _static(call: Call) -> Any:
    return dict(zip(call.untraced(), map(exact, call.untraced().values()), strict=True))


def _reason(lowered: Lowered, is_outdated: bool, has_family: bool, static: Any) -> str:
    """Why a function that has been compiled before must be again. Empty if the user has asked for that."""
    call = lowered.call
    if is_outdated:
        return "something changes that it reads from outside. Pass that as an argument"
    if not has_family:
        names = dict[Any, str](enumerate(call.source.parameter_names()))
        changed = [names.get(key, str(key)) for key, x in _static(call).items() if (static or {}).get(key, x) != x]
        if changed:
            return f"it is compiled for each value of {', '.join(changed)}, which it needs to know"
        return "its arguments differ in their structure, dtypes or numbers of dimensions"
    if call.source.dynamic_axes is None:
        return ""
    return call.needs.why_fixed or f"{lowered.trace.signature.site} depends on a size that changes"
