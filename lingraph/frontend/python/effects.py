"""Finds Python's side effects, which would happen only while a function is traced and not when it is called.

Those that a call can repeat become places (`places.py`), and the others are refused.
"""

from __future__ import annotations

import contextlib
import inspect
import itertools
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any, Generic, NamedTuple, TypeVar

from lingraph.core.errors import TracingError
from lingraph.core.guards.changes import Change, is_cached_property, may_draw_from
from lingraph.core.guards.clocks import first_misuse
from lingraph.core.guards.findings import Route
from lingraph.core.guards.guard import Guard
from lingraph.core.guards.origins import Original, is_library_package, original_of
from lingraph.core.guards.search import Arguments, Search
from lingraph.core.guards.watches import Binding, Reading, Stream, Watch
from lingraph.frontend import scope
from lingraph.frontend.python.observation import Observation, holds_a_tracer
from lingraph.frontend.python.places import Unplaced, places_of
from lingraph.frontend.python.runtime import call

T = TypeVar("T")
WatchTest = Callable[[Watch], bool]


class Advice(NamedTuple):
    """What a refusal says after it has named the state."""

    write: str
    draw: str


IN_FUNCTION = Advice(
    ", which compiled code can't do. Keep such state in arrays, numbers, lists, dicts or simple objects",
    ", so every call would get the same numbers. Draw outside the function, and pass the numbers as an argument",
)
IN_BODY = Advice(
    " inside a loop or branch, whose function is traced only once. Return the new value from it instead",
    " inside a loop or branch, whose function is traced only once. Draw all the numbers before it, and pass them in",
)


def trace_function(
    function: Any, arguments: Arguments, trace: Callable[[], T], identity: Callable[[T], Any], is_handled: WatchTest
) -> tuple[T, Guard, Search]:
    """Gives what `trace`, which calls `function`, does, a guard on all that it could read, and the search for that.

    `identity` is equal for two traces that compute the same. `trace` itself takes care of the state that `is_handled`.
    """
    first = last = Run(function, arguments, trace, is_handled)
    counted, filled = first.allowed_changes(may_fill=True)
    if filled or first.unexplained_draws or first.search.clocks or first.search.volatile:
        last = first.repeated(identity, filled)
    for site, label in {(change.route.site, change.route.label): None for change in counted}:
        _warn(f"{site or scope.user_line()}: {label} changes when the function is traced, and not at each call")
    # A place may be an item of a dict that is only written to, and that dict must stay the same one.
    tables = (x for x, _ in last.search.write_only.values() if isinstance(x, Binding) and isinstance(x.value, dict))
    watches = [x for x in (*last.search.guarded(), *tables) if not is_handled(x)]
    return last.result, Guard([*watches, *last.observer.files.values()]), last.search


def without_effects(function: Any, arguments: Sequence[Any], name: str) -> Any:
    """Calls a function for `name`, such as grad. It runs once, so only a traced value must not be stored."""
    observation = Observation(function, dict(enumerate(arguments)))
    result = observation.run(lambda: call(function, *arguments))
    for change in filter(holds_a_tracer, observation.all_changes()):
        if not is_cached_property(observation.search, change):
            observation.undo()
            site = change.route.site or scope.user_line()
            raise TracingError(f"{site}: the function changes {change.label} under {name}. Return the value instead")
    return result


def trace_body(
    function: Any, arguments: Arguments, trace: Callable[[], T], identity: Callable[[T], Any], is_branch: bool
) -> T:
    """As `trace_function`, for the body of a loop or branch. It is traced once, however often it runs."""
    run = Run(function, arguments, trace)
    _, filled = run.allowed_changes(may_fill=not is_branch)
    # No guard makes up for a library's own changes here, so they must not show in the graph.
    doubtful = filled + [change for change in run.changes if change.is_private]
    if doubtful or run.unexplained_draws:
        run.repeated(identity, doubtful)
    return run.result


class Run(Observation, Generic[T]):
    """One observed trace, of the whole function or of a body that must have no effects."""

    def __init__(
        self,
        function: Any,
        arguments: Arguments,
        trace: Callable[[], T],
        is_handled: WatchTest = lambda _: False,
        is_repeat: bool = False,
    ) -> None:
        super().__init__(function, arguments, is_repeat)
        self.function, self.arguments, self.trace, self.is_handled = function, arguments, trace, is_handled
        self.advice = IN_BODY if self.outer else IN_FUNCTION
        try:
            self.result = self.run(trace)
        except BaseException:
            self.undo()
            raise
        changes = self.all_changes()
        self.changes = [*filter(self.is_ours, changes)]
        #: Probably another thread's. They are this one's if a second trace differs.
        self.unexplained_draws = [x for x in changes if isinstance(x.watch, Stream) and x not in self.changes]

    def allowed_changes(self, may_fill: bool) -> tuple[list[Change], list[Change]]:
        """The tallies and seeded generators, and the caches that were filled. Any other change is refused."""
        counted, filled, refused = [], [], []
        for change in self.changes:
            if holds_a_tracer(change) and not (self.outer and may_fill and change.watch.is_filled()):
                refused.append(change)
            elif self._is_tally(change):
                counted.append(change)
            elif change.is_private or (self.outer and is_cached_property(self.search, change)):
                continue  # if the result depends on it, the guard fails, and the function is traced again
            elif change.is_lasting or (may_fill and change.watch.is_filled()):
                filled.append(change)
            else:
                refused.append(change)
        self._ask_for_places(refused)
        for change in refused:
            self._refuse(change)
        return counted + refused, filled

    def repeated(self, identity: Callable[[T], Any], doubtful: list[Change]) -> Run[T]:
        """A function that fills a cache, or has a clock in reach, must give the same graph a second time."""
        first = identity(self.result)
        again = Run(self.function, self.arguments, self.trace, self.is_handled, is_repeat=True)
        is_same = identity(again.result) == first or self._was_disturbed()
        further = [x for x in again.changes if not (x.is_private or x.is_lasting or again._is_tally(x))]
        further += (x for x in again.unexplained_draws if not is_same or may_draw_from(again.search, x))
        if further and all(change.is_lasting for change in doubtful):
            again._ask_for_places(further)
            again._refuse(further[0])
        again.undo()
        if misuse := first_misuse(again.search.clocks, again.observer.lines, again.observer.callers):
            step, label = misuse
            raise self._clock_refusal(f"{os.path.basename(step.code.co_filename)}, line {step.line}", f"uses {label}")
        if is_same and not further:
            return again
        if doubtful:
            self._ask_for_places(doubtful)
            self._refuse(doubtful[0])
        route = next(iter(self.search.clocks + self.search.volatile), Route("something outside it"))
        raise self._clock_refusal(route.site or scope.user_line(), f"seems to depend on {route.label}")

    def all_changes(self) -> list[Change]:
        return [change for change in super().all_changes() if not self.is_handled(change.watch)]

    def _ask_for_places(self, changes: list[Change]) -> None:
        found = [places_of(self.search, change) for change in changes]
        if not self.outer and found and all(found):
            self.undo()
            raise Unplaced(dict(itertools.chain(*found)))

    def _is_tally(self, change: Change) -> bool:
        return (self.outer or self.search).is_tally(change.watch)

    def _was_disturbed(self) -> bool:
        """Whether another thread has changed what the trace read."""
        ours = {change.watch.place for change in self.changes}
        others = (x for x in self.search.guarded() if x.place not in ours and not self.is_handled(x))
        return self.observer.has_company and not all(x.holds() for x in others)

    def check(self) -> None:
        """A body may use what the whole function may, and what that has made, unless it would be used up."""
        for item, route in self.search.opaque():
            if not self.outer or isinstance(item, Iterator):
                raise _unwatchable(item, route)
        for route in self.observer.connections:
            raise TracingError(
                f"{route.site}: {route.label}, which can't be watched for changes. "
                "Read it outside, and pass the values as an argument"
            )

    def _refuse(self, change: Change) -> None:
        """Puts everything back, and traces once more to find the line. Returns if that seeds the generator first."""
        label, site = change.label, None
        self.undo()
        # A write that can't be undone must not happen twice.
        if not any(isinstance(x.watch, Reading) and self.is_ours(x) for x in self.all_changes()):
            site, is_seeded = self._line_that_changes(change)
            if is_seeded:
                return
            self.undo()
        site = site or change.route.site or scope.user_line()
        if isinstance(change.watch, Stream):
            raise TracingError(f"{site}: this draws from {label}{self.advice.draw}")
        raise TracingError(f"{site}: this changes {label}{self.advice.write}")

    def _clock_refusal(self, site: str, cause: str) -> TracingError:
        """Puts everything back too."""
        self.undo()
        return TracingError(
            f"{site}: the function {cause}, and so may compute something else each time that it is called. "
            "Take the time or the random numbers outside the function, and pass them as arguments"
        )

    def _line_that_changes(self, change: Change) -> tuple[str | None, bool]:
        """Also tells whether a line that seeds the generator comes before it."""
        watch = Stream(change.watch.owner) if isinstance(change.watch, Stream) else change.watch
        found: list[tuple[str | None, bool]] = [] if watch.holds() else [(None, False)]
        lines: dict[FrameType, int] = {}

        def step(frame: FrameType, event: str, _: Any) -> Any:
            if found or is_library_package(scope.package_of_frame(frame)):
                return None
            if not watch.holds():
                site = scope.location(frame, lines[frame]) if frame in lines else scope.location(frame.f_back)
                found.append((site, False))
            elif (
                (original_of(frame.f_code) or Original(frame.f_code, False)).code,
                frame.f_lineno,
                watch.place,
            ) in self.search.seeds:
                found.append((None, True))
            lines[frame] = frame.f_lineno
            return step

        previous, token = sys.gettrace(), scope.searches.set(self.searches)
        sys.settrace(step)
        try:
            with contextlib.suppress(Exception):  # the first trace has shown what is wrong
                self.trace()
        finally:
            sys.settrace(previous)
            scope.searches.reset(token)
        return found[0] if found else (None, False)


def _warn(message: str) -> None:
    """Attributes it to the user's call."""
    stack = enumerate(scope.frames(sys._getframe()), 1)
    level = next((level for level, frame in stack if not is_library_package(scope.package_of_frame(frame))), 1)
    warnings.warn(message, RuntimeWarning, stacklevel=level)


def _unwatchable(item: Any, route: Route) -> TracingError:
    if isinstance(item, Iterator):
        problem = f"{route.label} is an iterator or open file, which tracing would use up. Make a list or array of it"
    elif inspect.isbuiltin(item):
        problem = f"what {route.label}() reads can't be watched for changes. Name the variable itself"
    else:
        problem = f"{route.label} is a {type(item).__name__}, which can't be watched for changes. Read it outside"
    return TracingError(f"{route.site or scope.user_line()}: {problem}, or pass the values as an argument")
