"""Refuses Python's side effects, which would happen only while a function is traced and not when it is called."""

from __future__ import annotations

import contextlib
import functools
import inspect
import random
import sys
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextvars import ContextVar
from types import FrameType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lingraph.core.errors import TracingError
from lingraph.core.guards.files import files_read
from lingraph.core.guards.guard import Guard
from lingraph.core.guards.origins import is_library_package
from lingraph.core.guards.search import Route, Search
from lingraph.core.guards.watches import Keys, Stream, Watch
from lingraph.frontend import scope
from lingraph.frontend.tracer import Tracer

T = TypeVar("T")
Arguments = Mapping[int | str, Any]

#: The places of the counters and logs that the whole function only adds to.
_tallies: ContextVar[frozenset[Hashable]] = ContextVar("tallies", default=frozenset())


class Advice(NamedTuple):
    """What a refusal says after it has named the state."""

    write: str
    draw: str


IN_FUNCTION = Advice(
    ", which compiled code can't do. Return the new value, and store it outside the function",
    ", so every call would get the same numbers. Draw outside the function, and pass the numbers as an argument",
)
IN_BODY = Advice(
    " inside a loop or branch, whose function is traced only once. Return the new value from it instead",
    " inside a loop or branch, whose function is traced only once. Draw all the numbers before it, and pass them in",
)


class Change(NamedTuple):
    watch: Watch
    route: Route

    @property
    def label(self) -> str:
        if isinstance(self.watch, Keys) and self.watch.is_filled():
            return self.route.entry(self.watch.added()[0]).label
        return self.route.label

    def holds_a_tracer(self) -> bool:
        stored = Search([*self.watch.stored()], {}, contents=False)
        return any(isinstance(item, Tracer) for item in stored.objects.values())


def trace_function(
    function: Any, arguments: Arguments, trace: Callable[[], T], identity: Callable[[T], Any]
) -> tuple[T, Guard]:
    """Gives what `trace`, which calls `function`, does, and a guard on all that it could read.

    `identity` is equal for two traces that compute the same.
    """
    search = Search(function, arguments)
    for item, route in search.opaque():
        raise _unwatchable(item, route)
    tallies = {key for key, (watch, _) in search.write_only.items() if not isinstance(watch, Stream)}
    tallies -= search.watches.keys()
    with contextlib.ExitStack() as stack:
        stack.callback(_tallies.reset, _tallies.set(frozenset(tallies)))
        files = stack.enter_context(files_read(search.may_read_files))
        result, changes = _traced(search, trace, IN_FUNCTION, Change.holds_a_tracer)
        counted = [change for change in changes if change.watch.place in tallies]
        filled = [change for change in changes if change not in counted]
        if filled or search.volatile:
            search = _trace_again(function, arguments, lambda: identity(trace()), identity(result), filled, IN_FUNCTION)
    for change in counted:
        message = f"{change.route.site}: {change.label} changes when the function is traced, and not at each call"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return result, Guard([*(watch for watch, _ in search.watches.values()), *files])


def trace_body(
    function: Any, arguments: Arguments, trace: Callable[[], T], identity: Callable[[T], Any], is_branch: bool
) -> T:
    """As `trace_function`, for the body of a loop or branch. It is traced once, however often it runs."""
    search = Search(function, arguments)
    for item, route in search.opaque():
        if isinstance(item, Iterator):
            raise _unwatchable(item, route)

    def matters(change: Change) -> bool:
        return change.watch.place not in _tallies.get() and not _is_cached_property(change, search)

    result, changes = _traced(search, trace, IN_BODY, lambda change: is_branch and matters(change))
    if filled := [change for change in changes if matters(change)]:
        _trace_again(function, arguments, lambda: identity(trace()), identity(result), filled, IN_BODY)
    return result


def _traced(
    search: Search, trace: Callable[[], T], advice: Advice, is_refused: Callable[[Change], bool]
) -> tuple[T, list[Change]]:
    """Also gives the changes that may stay: tallies, and caches that were filled, unless `is_refused`."""
    candidates = _candidates(search)
    try:
        result = trace()
    except BaseException:
        _undo(candidates)
        raise
    harmless = []
    for change in (change for change in candidates if not change.watch.holds()):
        if change.route.is_private and not isinstance(change.watch, Stream) and not change.holds_a_tracer():
            continue  # a library's own affair: the guard fails, and the function is traced again
        if (change.watch.is_filled() or change.watch.place in _tallies.get()) and not is_refused(change):
            harmless.append(change)
        else:
            _refuse(change, candidates, trace, advice)
    return result, harmless


def _trace_again(
    function: Any, arguments: Arguments, trace: Callable[[], Any], first: Any, filled: list[Change], advice: Advice
) -> Search:
    """A function that fills a cache, or has a clock in reach, must give the same graph a second time."""
    search = Search(function, arguments)
    candidates = _candidates(search)
    try:
        is_same = trace() == first
        is_same &= all(x.watch.holds() or x.route.is_private or x.watch.place in _tallies.get() for x in candidates)
    finally:
        _undo(candidates)
    if is_same:
        return search
    if filled:
        _refuse(filled[0], filled, trace, advice)
    route = search.volatile[0] if search.volatile else Route("something outside it", scope.user_line())
    raise TracingError(
        f"{route.site}: the function computes something else each time that it is traced, as if {route.label} were "
        "a clock or gave fresh random numbers. Take those outside the function, and pass them as arguments"
    )


def _candidates(search: Search) -> list[Change]:
    """Libraries such as scipy.stats draw from the global generators, which the search can't see."""
    shared = {"np.random": np.random.random.__self__, "random": random.random.__self__}  # type: ignore[attr-defined]
    streams = {(watch := Stream(generator)).place: (watch, Route(name)) for name, generator in shared.items()}
    return [Change(*pair) for pair in (search.write_only | search.watches | streams).values()]


def _undo(candidates: list[Change]) -> None:
    for change in candidates:
        is_ours = not change.route.is_private or isinstance(change.watch, Stream)
        if not change.watch.holds() and (is_ours or change.holds_a_tracer()):
            change.watch.restore()


def _refuse(change: Change, candidates: list[Change], trace: Callable[[], Any], advice: Advice) -> None:
    """Puts everything back, and traces once more to find the line. Returns if the function didn't make the change."""
    label = change.label
    _undo(candidates)
    try:
        site = _line_that_changes(change.watch, trace) if change.watch.holds() else change.route.site
    finally:
        _undo(candidates)
    if site and isinstance(change.watch, Stream):
        raise TracingError(f"{site}: this draws from {label}{advice.draw}")
    if site:
        raise TracingError(f"{site}: this changes {label}{advice.write}")


def _line_that_changes(watch: Watch, trace: Callable[[], Any]) -> str | None:
    sites: list[str] = []
    lines: dict[FrameType, int] = {}

    def step(frame: FrameType, event: str, _: Any) -> Any:
        if sites or is_library_package(scope.package_of_frame(frame)):
            return None
        if not watch.holds():
            sites.append(scope.location(frame, lines[frame]) if frame in lines else scope.location(frame.f_back))
        lines[frame] = frame.f_lineno
        return step

    previous = sys.gettrace()
    sys.settrace(step)
    try:
        trace()
    finally:
        sys.settrace(previous)
    return sites[0] if sites else None if watch.holds() else scope.user_line()


def _is_cached_property(change: Change, search: Search) -> bool:
    """Whether it only filled a `functools.cached_property`, which gives the same whenever it is first read."""
    watch = change.watch
    if not watch.is_filled():
        return False
    names = watch.added() if isinstance(watch, Keys) else [getattr(watch, "key", "")]
    owners = (x for x in search.objects.values() if inspect.getattr_static(x, "__dict__", None) is not None)
    kind = next((type(x) for x in owners if getattr(x, "__dict__", None) is watch.owner), None)
    return all(isinstance(getattr(kind, str(name), None), functools.cached_property) for name in names)


def _unwatchable(item: Any, route: Route) -> TracingError:
    if isinstance(item, Iterator):
        problem = f"{route.label} is an iterator or open file, which tracing would use up. Make a list or array of it"
    elif inspect.isbuiltin(item):
        problem = f"what {route.label}() reads can't be watched for changes. Name the variable itself"
    else:
        problem = f"{route.label} is a {type(item).__name__}, which can't be watched for changes. Read it outside"
    return TracingError(f"{route.site or scope.user_line()}: {problem}, or pass the values as an argument")
