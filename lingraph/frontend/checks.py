"""`raise` and `assert` that depend on data. Each becomes a check, which compiled code fails with that exception."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lingraph.core.values import BOOL, Value
from lingraph.frontend import scope
from lingraph.frontend.tracer import value_of
from lingraph.library_nodes.elementwise import evaluate, full


def require(holds: Value, error: BaseException) -> None:
    """Makes the call raise `error` if it comes here and `holds` is false. No `try` may be waiting for it."""
    if site := scope.catcher_of(type(error)):
        raise scope.refusal(
            f"the try at {site} would catch this {type(error).__name__} for some data, and compiled code "
            "can't catch. Test for the case with an if statement"
        )
    demand(holds, error)


def demand(holds: Any, error: BaseException) -> None:
    """As `require`, for a library's own test on every element. Its error reaches the caller past any `try`."""
    own = scope.current()
    if not isinstance(holds, Value):
        holds = value_of(np.all(holds))
    origin = f"check {len(own.trace.raises) + 1} at {scope.user_line()}: {type(error).__name__}: {error}"
    own.trace.raises[origin] = error
    own.checks.append(evaluate("promise", BOOL, holds, holds, origin=origin))


def token(checks: Sequence[Value]) -> Value:
    """A truth value that depends on all the checks. As a result of a graph, it keeps them in it."""
    first, *others = checks or [full((), True, BOOL)]
    return functools.reduce(lambda a, b: evaluate("logical_and", BOOL, a, b), others, first)


def tied(value: Value, checks: Sequence[Value]) -> Value:
    """The same value, which can't be computed without the checks."""
    return evaluate("promise", value.dtype, value, token(checks)) if checks else value


def exception_for(failure: ValueError, raises: Mapping[str, BaseException]) -> BaseException:
    """The user's exception, if the failure is that of one of these checks."""
    for origin, error in raises.items():
        if origin in str(failure):
            # Its class may take other arguments than it keeps, so this doesn't call __init__.
            new = type(error).__new__(type(error), *error.args)
            new.args = error.args
            vars(new).update(vars(error))
            return new
    return failure
