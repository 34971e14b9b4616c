"""What is being traced right now, and where in the user's code."""

from __future__ import annotations

import itertools
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any

import numpy as np

from lingraph.core.errors import TracingError
from lingraph.core.guards.findings import Findings
from lingraph.core.guards.origins import is_installed_package, is_library_package, package_in
from lingraph.core.guards.watches import Watch
from lingraph.core.sizes import Size
from lingraph.core.values import Value, next_serial
from lingraph.frontend.signature import Signature
from lingraph.transforms.graph.scoping import with_symbols_bound

LONGEST_TRACE = 5000
TOO_LONG = f"the trace is past {LONGEST_TRACE} operations"
#: How the errors start that an oversized array causes, in code that doesn't know of the user's.
TOO_BIG = "an array of shape", "broadcast dimensions too large"


@dataclass
class Trace:
    """What one run of the user's function has found out so far."""

    signature: Signature = field(default_factory=Signature)
    #: How many symbols stand for sizes that depend on data, and what finds the same size again. See `sizes.py`.
    counts: int = 0
    identities: dict[Any, Any] = field(default_factory=dict)
    is_for_gpu: bool = False
    #: The arrays that the function took from outside, which become hidden arguments.
    constants: dict[Value, np.ndarray] = field(default_factory=dict)
    constants_vary: bool = False
    #: The cells of ordinary arrays, by the id of the array that owns the memory.
    shadows: dict[int, Any] = field(default_factory=dict)
    #: The lists that have more items than Python can see, by id.
    partial_lists: dict[int, Any] = field(default_factory=dict)
    #: Watches that must still hold when the trace ends, each with the refusal if it doesn't.
    seals: list[tuple[Watch, str]] = field(default_factory=list)
    #: The exceptions that the function raises for some data, by the origin of their checks.
    raises: dict[str, BaseException] = field(default_factory=dict)
    #: What the compiled code calls for each callback, and what fills in each marker in a message.
    callbacks: list[Any] = field(default_factory=list)
    texts: list[tuple[Callable[..., str], list[Any]]] = field(default_factory=list)
    #: Whether a message has become a callback, so that later ones must too.
    has_messages: bool = False
    #: The end of the refusal of any callback, if there can be none.
    no_callbacks: str = ""
    #: Whether a generator that the function makes is made by a callback, and whether that turns out to be needed.
    makes_generators_late: bool = False
    wants_late_generators: bool = False
    #: The parameters that stand for lists of numbers which are used as lists, and not as arrays.
    lists: set[Value] = field(default_factory=set)
    #: Whether the function asks if two of its arguments are one array.
    compares_arguments: bool = False
    #: The code of each arm that is being traced, by id.
    open_arms: list[int] = field(default_factory=list)
    #: For each `try` that is running, its line and what gives the exceptions that it catches.
    handlers: list[tuple[str, Callable[[], Any]]] = field(default_factory=list)
    #: The parameters that stand for Python's numbers, and those of them whose values were needed.
    numbers: set[Value] = field(default_factory=set)
    needed: set[Value] = field(default_factory=set)
    #: The carries of loops that would be plain Python integers if those unrolled.
    plain_integers: set[Value] = field(default_factory=set)
    #: Whether a loop that could unroll may stay a loop, and whether any did.
    may_roll: bool = True
    has_rolled: bool = False
    #: Whether variables or attributes outside the function hold traced values.
    has_places: bool = False
    #: Why each loop had to unroll, and the loops that had nothing traced to do, by the id of their code.
    obstacles: dict[int, str] = field(default_factory=dict)
    quiet_loops: set[int] = field(default_factory=set)
    operations: int = 0
    #: How often a variable was used that is set for some data only.
    doubtful_reads: int = 0
    #: How many derivatives are being taken of the code that runs now.
    gradients: int = 0
    last_refusal: TracingError | None = None


@dataclass(eq=False)
class Scope:
    """A traced function, or the body of a loop or branch in it."""

    trace: Trace
    #: Arrays that are older than this serial number must not be written.
    barrier: int = -1
    #: The first and last value of each enclosing loop's counter and of each size that depends on data, oldest first.
    ranges: dict[Any, tuple[Size, Size]] = field(default_factory=dict)
    #: The symbol of each integer that is used as a size, and by their names the values of those that were made here.
    symbols: dict[Any, Size] = field(default_factory=dict)
    counts: dict[str, Value] = field(default_factory=dict)
    #: Whether an enclosing loop is short enough to unroll.
    could_unroll: bool = False
    #: Whether the code runs for some data only, and whether it may run many times.
    is_conditional: bool = False
    is_repeated: bool = False
    #: The cell of the token that keeps callbacks in order, and the end of the refusal of a draw, if there is one.
    order: Any = None
    no_draws: str = ""
    start: int = field(default_factory=next_serial)
    #: What the older cells held before this scope first wrote to them.
    journal: dict[Any, Any] = field(default_factory=dict)
    #: Truth values that raise as they are computed, and so must be computed.
    checks: list[Value] = field(default_factory=list)

    def bound(self, results: Sequence[Value]) -> tuple[Value, ...]:
        """The same results, with a `Let` for each of the scope's own sizes."""
        return with_symbols_bound(results, self.counts, lambda x: x.step is None or x.step.serial < self.start)


_current: ContextVar[Scope | None] = ContextVar("scope", default=None)
#: The scope that is being traced, or None. Every call asks, so it is no function of ours.
innermost = _current.get
#: The searches of the function and of the bodies that are running, each with the serial number of its start.
searches: ContextVar[tuple[tuple[int, Findings], ...]] = ContextVar("searches", default=())


def is_tracing() -> bool:
    return _current.get() is not None


def current() -> Scope:
    scope = _current.get()
    if scope is None:
        raise refusal("a traced array was used after its function had returned; return it instead of storing it")
    return scope


@contextmanager
def entered(is_pure: bool = True) -> Iterator[Scope]:
    """A new scope in the current one, or in a new trace. A pure one writes to nothing that is older."""
    if outer := _current.get():
        scope = replace(outer, ranges=dict(outer.ranges), start=next_serial(), journal={}, checks=[])
        scope.symbols, scope.counts = dict(outer.symbols), {}
        if is_pure:
            scope.barrier, scope.order = scope.start, None
    else:
        scope = Scope(Trace())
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
def differentiating(levels: int = 1) -> Iterator[None]:
    trace = current().trace
    trace.gradients += levels
    try:
        yield
    finally:
        trace.gradients -= levels


def catcher_of(kind: type[BaseException]) -> str:
    """The line of a `try` that is running and would catch this kind of exception, or ""."""
    return next((site for site, caught in current().trace.handlers if issubclass(kind, caught())), "")


def count_operation() -> None:
    trace = current().trace
    trace.operations += 1
    if trace.operations > LONGEST_TRACE:
        cause = next(reversed(trace.obstacles.values()), "")
        advice = "A loop stays a loop if it goes over a range, an array or a list of like items, and not a generator"
        raise refusal(f"{TOO_LONG}, because a loop unrolls. {cause or advice}")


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
