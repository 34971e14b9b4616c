"""What is being traced right now, and where in the user's code."""

from __future__ import annotations

import itertools
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FrameType

import numpy as np

from lingraph.core.errors import TracingError
from lingraph.core.guards.origins import is_installed_package, is_library_package, package_in
from lingraph.core.values import Value

LONGEST_TRACE = 5000
#: How the errors start that an oversized array causes, in code that doesn't know of the user's.
TOO_BIG = "an array of shape", "broadcast dimensions too large"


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
#: The scope that is being traced, or None. Every call asks, so it is no function of ours.
innermost = _current.get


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
        if str(error).startswith(TOO_BIG):
            *_, (frame, _) = traceback.walk_tb(error.__traceback__)
            error.args = (f"{location(frame)}: {error}",)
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


def package_of_frame(frame: FrameType) -> str:
    return package_in(frame.f_globals)


def frames(frame: FrameType | None) -> Iterator[FrameType]:
    """It and the calls that led to it."""
    while frame:
        yield frame
        frame = frame.f_back


def location(frame: FrameType | None, line: int | None = None) -> str:
    """The user's line that led to this frame, and the line in an installed package if that is where it is now.

    `line` stands for the frame's own.
    """

    def shown(at: FrameType) -> str:
        return f"{os.path.basename(at.f_code.co_filename)}, line {line if line and at is frame else at.f_lineno}"

    callers = (x for x in frames(frame) if not is_library_package(package_of_frame(x)))
    if (innermost := next(callers, None)) is None:
        return "an unknown line"
    theirs = (x for x in itertools.chain([innermost], callers) if not is_installed_package(package_of_frame(x)))
    own = next(theirs, innermost)
    return shown(own) if own is innermost else f"{shown(own)} (in {package_of_frame(innermost)}'s {shown(innermost)})"


def user_line() -> str:
    return location(sys._getframe(1))


def refusal(problem: str) -> TracingError:
    error = TracingError(f"{user_line()}: {problem}")
    if scope := _current.get():
        scope.trace.last_refusal = error
    return error
