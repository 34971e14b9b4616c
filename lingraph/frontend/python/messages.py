"""`print`, warnings and logging. In a loop or branch, or with traced values, they become callbacks.

Text is made during the trace, with a marker for each traced value, which the callback replaces by its digits.
"""

from __future__ import annotations

import builtins
import functools
import logging
import re
import sys
import warnings
from collections.abc import Callable
from typing import Any

from lingraph.frontend import scope
from lingraph.frontend.callbacks import call_later
from lingraph.frontend.tracer import Tracer, holds_a_tracer, load

#: Characters from Unicode's private area, around a number.
MARKER = re.compile("\ue000(\\d+)\ue001")
LEVELS = {name: getattr(logging, name.upper()) for name in ("debug", "info", "warning", "error", "critical")}
NO_DIGITS = "text with a traced value in it can only be printed or logged; pass the value to lg.callback"
#: The names of the calls whose arguments are messages.
NAMES = {"print", "warn", "write", *LEVELS}


def marker(render: Callable[..., str], *values: Any) -> str:
    """Stands for the text that `render` will make of the values."""
    texts = scope.current().trace.texts
    texts.append((render, [Tracer.of(x.value, weak=x.weak) if isinstance(x, Tracer) else x for x in values]))
    return f"\ue000{len(texts) - 1}\ue001"


def without_markers(item: Any) -> Any:
    """What an exception shows, whose message is fixed while tracing."""
    return MARKER.sub("<traced>", item) if type(item) is str else "<traced>" if isinstance(item, Tracer) else item


class Shown:
    """A traced value in a message."""

    def __init__(self, value: Tracer) -> None:
        self._value = value

    def __format__(self, specification: str) -> str:
        return marker(format, self._value, specification)

    def __str__(self) -> str:
        return marker(str, self._value)

    def __repr__(self) -> str:
        return marker(repr, self._value)


def shown(item: Any) -> Any:
    return Shown(item) if isinstance(item, Tracer) else item


def percent(template: str, values: Any) -> str:
    """`template % values`."""
    if not holds_a_tracer(values):
        return str(template % values)
    return marker(lambda *each: template % each, *(map(load, values) if type(values) is tuple else [values]))


def overload_for(function: Any, given: tuple[Any, ...]) -> Callable[..., Any] | None:
    """What takes the place of a call that shows a message, unless it may simply run during the trace."""
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    logger = owner if isinstance(owner, logging.Logger | logging.LoggerAdapter) else logging.root
    is_log = name in (*LEVELS, "log") and (logger is owner or function is getattr(logging, name))
    is_write = name == "write" and (owner is sys.stdout or owner is sys.stderr)
    if name == "write" and not is_write and any(MARKER.search(x) for x in map(_text, given)):
        raise scope.refusal(NO_DIGITS)
    if function is not builtins.print and function is not warnings.warn and not is_log and not is_write:
        return None
    own = scope.current()
    is_traced = holds_a_tracer(given) or any(MARKER.search(x) for x in map(_text, given))
    if is_log and not logger.isEnabledFor(LEVELS.get(name) or given[0]):
        return lambda *args, **kwargs: None
    if own.trace.no_callbacks:
        return lambda *args, **kwargs: function(*map(without_markers, args), **kwargs)
    if function is warnings.warn:
        frame = next(x for x in scope.frames(sys._getframe()) if scope.package_of_frame(x) != "lingraph")
        function = functools.partial(_warn, frame.f_code.co_filename, frame.f_lineno, frame.f_globals)
    is_late = is_traced or own.is_conditional or own.is_repeated or own.trace.has_messages
    return functools.partial(_later, name, function) if is_late else None


def _text(item: Any) -> str:
    """The text in an argument that may hold markers."""
    return str(item) if isinstance(item, str | BaseException) else ""


def _later(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    trace = scope.current().trace
    trace.has_messages = True
    used = {int(number): trace.texts[int(number)] for x in args for number in MARKER.findall(_text(x))}
    renders = {number: render for number, (render, _) in used.items()}

    def show(_: Any, values: dict[int, list[Any]], *items: Any) -> None:
        def filled(item: Any) -> Any:
            text, count = MARKER.subn(lambda found: renders[int(found[1])](*values[int(found[1])]), _text(item))
            return type(item)(text) if count else item

        function(*map(filled, items), **kwargs)

    call_later(name, show, None, ({number: values for number, (_, values) in used.items()}, *args))


def _warn(
    file: str, line: int, namespace: dict[str, Any], message: Any, category: Any = None, *_: Any, **__: Any
) -> None:
    """Warns as if from the user's line, which is no longer running."""
    registry = namespace.setdefault("__warningregistry__", {})
    warnings.warn_explicit(message, category or UserWarning, file, line, namespace.get("__name__"), registry)
