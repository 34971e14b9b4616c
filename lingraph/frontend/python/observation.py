"""Runs some of the user's code, and tells which of Python's state that has changed."""

import contextlib
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, TypeVar

from lingraph.core.guards.changes import Change, could_have_made, global_streams
from lingraph.core.guards.observer import Observer
from lingraph.core.guards.search import Arguments, Search
from lingraph.core.values import next_serial
from lingraph.frontend import scope
from lingraph.frontend.python.reach import refuse_outdated
from lingraph.frontend.tracer import Tracer

T = TypeVar("T")


class Observation:
    """Watches all that `function` can reach. For a body, `outer` is the search of the whole function."""

    def __init__(self, function: Any, arguments: Arguments, is_detailed: bool = False, start: int = 0) -> None:
        """What the search meets counts as older than the serial number `start`."""
        enclosing = scope.searches.get()
        self.outer = enclosing[0][1] if enclosing else None
        self.search, self.streams = Search(function, arguments, is_observed=True), global_streams()
        self.searches = (*enclosing, (start or next_serial(), self.search))
        self.observer = Observer(self.search, self.check, is_detailed and not self.outer, self._on_unconverted)

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        token = scope.searches.set(self.searches)
        try:
            yield
        finally:
            scope.searches.reset(token)

    def run(self, function: Callable[[], T]) -> T:
        with self.opened():
            self.check()
            result = self.observer.run(function)
            self.check()
            return result

    def check(self) -> None:
        """May raise, to stop code that the search has found fault with."""

    def _on_unconverted(self, frame: FrameType) -> None:
        if scope.searches.get() is self.searches:
            refuse_outdated(frame)

    def all_changes(self) -> list[Change]:
        found = [Change(*pair) for pair in (self.search.write_only | self.search.watches).values()]
        changes = {change.watch.place: change for change in found}
        for stream in self.streams:  # its watch is the earlier one, but only the search knows a line
            site = changes.get(stream.watch.place, stream).route.site
            changes[stream.watch.place] = stream._replace(route=stream.route._replace(site=site))
        return [change for change in changes.values() if change.watch.has_changed()]

    def is_ours(self, change: Change) -> bool:
        if not self.observer.has_company or could_have_made(self.search, change) or holds_a_tracer(change):
            return True
        # No other thread has what the function itself has made.
        is_outside = not self.outer or change.watch.place in self.outer.watches.keys() | self.outer.write_only.keys()
        return not is_outside and not change.is_global

    def undo(self) -> None:
        for change in [*filter(self.is_ours, self.all_changes())]:
            # To rewind a global generator would give other threads numbers that they have had.
            is_shared = self.observer.has_company and change.is_global
            may_stay = is_shared or change.is_private or change.is_lasting
            if change.watch.has_changed() and (not may_stay or holds_a_tracer(change)):
                change.watch.restore()


def holds_a_tracer(change: Change) -> bool:
    stored = Search([*change.watch.stored()], {}, contents=False)
    return any(type(item) is Tracer for item in stored.objects.values())
