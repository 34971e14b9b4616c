"""Watches one thread run a function, and tells its search of each piece of code before that runs."""

from __future__ import annotations

import collections
import dis
import functools
import importlib.util
import itertools
import os
import sys
from collections.abc import Callable, Hashable, Iterator
from types import CodeType, FrameType
from typing import Any, TypeVar

from lingraph.core.guards import files
from lingraph.core.guards.bytecode import can_inspect, may_reflect, own_accesses
from lingraph.core.guards.clocks import Position, written_clocks
from lingraph.core.guards.entropy import takes_entropy
from lingraph.core.guards.findings import Route
from lingraph.core.guards.instructions import inner_code
from lingraph.core.guards.kinds import peek
from lingraph.core.guards.origins import is_installed_package, is_library_package, original_of, package_in
from lingraph.core.guards.search import Search
from lingraph.core.guards.watches import Reading

T = TypeVar("T")
Hook = Callable[[FrameType, str, Any], Any]

OWN, MUTED, LIBRARY, INSTALLED, USER = range(5)
#: Nothing that these modules do, or call, is part of a result.
_MUTED = "importlib._bootstrap", "_frozen_importlib", "logging", "warnings", "linecache", "traceback", "tempfile"
_HAND_OVER = {"Thread.start", "ThreadPoolExecutor.submit", "ProcessPoolExecutor.submit", "Pool._check_running"}
_PATH_MODULES = "genericpath", "posixpath", "pathlib"


@functools.cache
def _origin(module: str | None) -> int:
    package = (name := str(module)).partition(".")[0]
    if package == "lingraph" or package.startswith("namedtuple_"):
        return OWN
    if is_library_package(package) or package == "_frozen_importlib":
        return MUTED if name.startswith(_MUTED) else LIBRARY
    return INSTALLED if is_installed_package(package) else USER


def _origin_of(frame: FrameType) -> int:
    return _origin(frame.f_globals.get("__name__"))


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _caller(frame: FrameType | None, least: int) -> FrameType | None:
    """The innermost frame whose origin is `least` or above."""
    return next((x for x in _stack(frame) if _origin_of(x) >= least), None)


def _site(frame: FrameType | None) -> str:
    user = _caller(frame, USER) or _caller(frame, INSTALLED)
    return f"{os.path.basename(user.f_code.co_filename)}, line {user.f_lineno}" if user else ""


def _as_written(code: CodeType) -> list[CodeType]:
    """The code itself. For converted code, its original and the comprehensions in that."""
    if not (original := original_of(code)):
        return [code]
    found = [original.code]
    for each in found:
        found.extend(x for x in inner_code(each) if x.co_name.startswith("<") and x.co_name != "<lambda>")
    return found


def _position(frame: FrameType) -> Position:
    """The instruction that the frame is at. In converted code, the last of the original at that place in the file."""
    if not original_of(frame.f_code):
        return frame.f_code, frame.f_lasti
    place = next(itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    known = ((code, x) for code in _as_written(frame.f_code) for x in dis.get_instructions(code))
    ends = [(code, x.offset) for code, x in known if x.positions and x.positions[1::2] == place[1::2]]
    return ends[-1] if ends else (frame.f_code, frame.f_lasti)


class Observer:
    """It uses `sys.settrace`, and passes every event on to the debugger or coverage tool that was there before.

    `check` may raise, to stop code that the search has found fault with. With `is_detailed`, lines are recorded too.
    `on_unconverted` sees each frame that starts to run as it was written, unless it is a library's.
    """

    def __init__(
        self, search: Search, check: Callable[[], None], is_detailed: bool, on_unconverted: Callable[[FrameType], None]
    ) -> None:
        self.search, self._check, self._is_detailed, self._on_unconverted = search, check, is_detailed, on_unconverted
        #: Whether other threads could have changed things meanwhile.
        self.has_company = len(sys._current_frames()) > 1
        self.files: dict[Hashable, Reading] = {}
        #: What the code connected to, though it can't be watched.
        self.connections: list[Route] = []
        self.lines: dict[CodeType, set[int]] = collections.defaultdict(set)
        self.callers: dict[CodeType, set[Position]] = collections.defaultdict(set)
        self._entered: dict[tuple[int, int], CodeType] = {}
        self._previous: Any = None
        self._is_muted = self._is_called = self._is_busy = False

    def run(self, function: Callable[[], T]) -> T:
        self._previous = sys.gettrace()
        # The observer of an enclosing trace has no more use for lingraph's frames than this one.
        outer = getattr(self._previous, "__self__", None)
        self._is_chained: bool = outer._is_chained if isinstance(outer, Observer) else self._previous is not None
        token = files.listener.set(files.listener.get() or self._on_audit)
        sys.settrace(hook := self._on_call)
        self._hook: Hook = hook
        try:
            if not self._is_working():  # at a debugger's prompt, Python calls no hooks
                self._go_blind()
            return function()
        finally:
            was_displaced = (current := sys.gettrace()) is not hook
            if current in (hook, None):  # a debugger that has started meanwhile stays
                sys.settrace(self._previous)
            files.listener.reset(token)
            self.has_company |= len(sys._current_frames()) > 1
            if was_displaced:
                self._go_blind()

    def _is_working(self) -> bool:
        """The call of this method is itself the test."""
        return self._is_called

    def _go_blind(self) -> None:
        files.listen()
        self.search.volatile.append(Route("something outside it"))
        self.search.stop_observing()

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Hook | None:
        self._is_called = True
        origin = OWN if self._is_muted else _origin(frame.f_globals.get("__name__"))
        if origin == OWN and not self._is_chained:
            return None
        self._is_busy = True
        try:
            own = None if origin == OWN else self._enter(frame, origin)
        finally:
            self._is_busy = False
        if self._previous is None:
            return own
        theirs: Hook | None = self._previous(frame, event, argument)
        if sys.gettrace() is not self._hook:  # coverage.py installs itself again at each call
            sys.settrace(self._hook)
        return _both(own, theirs) if own and theirs else own or theirs

    def _enter(self, frame: FrameType, origin: int) -> Hook | None:
        """Gives the hook for the frame's own events, if they matter."""
        code = frame.f_code
        if origin == MUTED:
            self._is_muted = True
            return self._on_muted_event
        key, original = (id(code), id(frame.f_globals)), original_of(code)
        is_new = key not in self._entered
        is_users = original or (origin == USER and "__name__" in frame.f_globals)  # SymPy evaluates nameless code
        if (is_new or origin == LIBRARY) and not is_users and not self._is_for_the_function(frame):
            return None
        if is_new:
            self._entered[key] = code
            self.search.release(code)
            for each in _as_written(code):
                self._read(each, frame, origin)
        if origin == LIBRARY:
            self._inspect_arguments(frame)
        elif not original:
            self._on_unconverted(frame)
        if origin == USER and self._is_detailed:
            own, *comprehensions = _as_written(code)
            if not (original and original.is_part) and (caller := _caller(frame.f_back, LIBRARY)):
                self.callers[own].add(_position(caller))
            for each in comprehensions:  # where their values go isn't known
                self.callers[each].add((code, 0))
            return self._on_event
        return self._on_event if self.has_company and _changes_its_locals(_as_written(code)[0]) else None

    def _is_for_the_function(self, frame: FrameType) -> bool:
        """False for the calls that lingraph makes for its own ends, as to SymPy."""
        if self.search.expects(frame.f_code):
            return True
        for caller in _stack(frame.f_back):
            if (origin := _origin_of(caller)) == OWN:
                break
            if origin != LIBRARY and (id(caller.f_code), id(caller.f_globals)) in self._entered:
                return True
        return False

    def _read(self, code: CodeType, frame: FrameType, origin: int) -> None:
        search = self.search
        if origin == LIBRARY:
            search.enter_library(code)
        else:
            search.enter(code, frame.f_globals, _site(frame))
            search.clocks += (Route(label, start=start) for label, start in written_clocks(code))
        if origin == LIBRARY and code.co_qualname in _HAND_OVER:
            self.has_company = True
            self._go_blind()
        if search.may_read_files or not files.READERS.isdisjoint(code.co_names):
            files.listen()
        self._check()

    def _inspect_arguments(self, frame: FrameType) -> None:
        """A library's code isn't read, so this knows what it does with its arguments."""
        code, package = frame.f_code, package_in(frame.f_globals)
        if may_reflect(code):
            for value in list(frame.f_locals.values()):
                for item in (value, *(value[:16] if type(value) in (tuple, list) else ())):
                    self.search.expose(item)
        if package in _PATH_MODULES and code.co_name in files.QUERIES and code.co_argcount:
            if frame.f_back and frame.f_back.f_code.co_name not in files.QUERIES:
                self._watch_file(frame.f_locals[code.co_varnames[0]], files.QUERIES[code.co_name])
        elif package == "importlib" and code.co_name == "import_module":
            name, parent = frame.f_locals["name"], frame.f_locals["package"]
            self.search.add_module(importlib.util.resolve_name(name, parent), _site(frame))
        elif package == "random" and takes_entropy(frame):
            user = _caller(frame, USER)
            start = user and _position(user)
            self.search.clocks.append(Route("a generator with no seed", _site(frame), start))

    def _on_muted_event(self, frame: FrameType, event: str, _: Any) -> Hook:
        self._is_muted = event != "return"
        return self._on_muted_event

    def _on_event(self, frame: FrameType, event: str, _: Any) -> Hook:
        code, *comprehensions = _as_written(frame.f_code)
        if self._is_detailed and _origin_of(frame) == USER:
            for each in (code, *comprehensions):
                self.lines[each].add(frame.f_lineno)
        else:
            frame.f_trace_lines = self._is_chained or self._previous is not None
        if event == "return" and self.has_company and _changes_its_locals(code):
            for access in own_accesses(code):
                if access.scope == "local" and access.changes is not None:
                    self.search.note_write(peek(frame.f_locals.get(access.name), access.changes))
        return self._on_event

    def _on_audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        frame = sys._getframe(2)
        if self._is_muted or self._is_busy or _origin_of(frame) == OWN:
            return
        path = arguments[0]
        if event in files.CONNECTIONS:
            caller = _caller(frame, INSTALLED)
            is_private = event != "sqlite3.connect" and caller is not None and _origin_of(caller) == INSTALLED
            if path != ":memory:" and not is_private:
                self.connections.append(Route(f"{event} reaches {files.CONNECTIONS[event]}", _site(frame)))
                self._check()
        elif event != "open":
            self._watch_file(path or ".", files.listing)
        elif arguments[2] & os.O_ACCMODE != os.O_WRONLY and not arguments[2] & os.O_TRUNC:
            self._watch_file(path, files.stamp)

    def _watch_file(self, path: Any, read: Callable[[Any], Hashable]) -> None:
        if isinstance(path, str | bytes | os.PathLike) and (key := (os.fspath(path), read)) not in self.files:
            self.files[key] = Reading(*key)


def _both(own: Hook, theirs: Hook) -> Hook:
    def hook(frame: FrameType, event: str, argument: Any) -> Hook:
        own(frame, event, argument)
        return _both(own, theirs(frame, event, argument) or theirs)

    return hook


def _changes_its_locals(code: CodeType) -> bool:
    return can_inspect(code) and any(x.scope == "local" and x.changes is not None for x in own_accesses(code))


def unobserved(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Calls it without the hook, which makes all Python code slower. It must run none of the user's code."""
    hook = sys.gettrace()
    if not isinstance(observer := getattr(hook, "__self__", None), Observer) or observer._is_chained:
        return function(*args, **kwargs)
    sys.settrace(None)
    try:
        return function(*args, **kwargs)
    finally:
        sys.settrace(hook)
