"""What is being traced right now, and where in the user's code."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FrameType

import numpy as np

from lingraph.core.errors import TracingError
from lingraph.core.values import Value

LONGEST_TRACE = 5000


@dataclass
class Trace:
    #: The arrays that the function took from outside, which become hidden arguments.
    constants: dict[Value, np.ndarray] = field(default_factory=dict)
    operations: int = 0
    #: How many gradients are being taken of the code that runs now.
    gradients: int = 0
    last_refusal: TracingError | None = None


@dataclass(eq=False)
class Scope:
    """A traced function, or the body of a loop or branch in it."""

    trace: Trace


_current: ContextVar[Scope | None] = ContextVar("scope", default=None)


def is_tracing() -> bool:
    return _current.get() is not None


def current() -> Scope:
    scope = _current.get()
    if scope is None:
        raise refusal("a traced array was used after its function had returned; return it instead of storing it")
    return scope


@contextmanager
def entered() -> Iterator[Scope]:
    scope = Scope(current().trace if is_tracing() else Trace())
    token = _current.set(scope)
    try:
        yield scope
    except (TypeError, ValueError) as error:
        # NumPy replaces some of our errors by vaguer ones of its own.
        refused = scope.trace.last_refusal
        if refused and not isinstance(error, TracingError) and (error.__cause__ is refused or "<traced" in str(error)):
            raise refused from None
        raise
    finally:
        _current.reset(token)


@contextmanager
def differentiating() -> Iterator[None]:
    trace = current().trace
    trace.gradients += 1
    try:
        yield
    finally:
        trace.gradients -= 1


def count_operation() -> None:
    trace = current().trace
    trace.operations += 1
    if trace.operations > LONGEST_TRACE:
        raise refusal(f"the trace is past {LONGEST_TRACE} operations. A Python loop is unrolled; write it with lg.scan")


def frames() -> Iterator[tuple[str, FrameType]]:
    """The calls that led here, innermost first, each with the name of its top-level package."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield str(frame.f_globals.get("__name__")).partition(".")[0], frame
        frame = frame.f_back


def user_line() -> str:
    theirs = (frame for package, frame in frames() if package not in ("lingraph", "numpy", "scipy", "contextlib"))
    frame = next(theirs, None)
    return f"{os.path.basename(frame.f_code.co_filename)}, line {frame.f_lineno}" if frame else "an unknown line"


def refusal(problem: str) -> TracingError:
    error = TracingError(f"{user_line()}: {problem}")
    if scope := _current.get():
        scope.trace.last_refusal = error
    return error
