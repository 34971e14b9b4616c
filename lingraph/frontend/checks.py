"""`raise` and `assert` that depend on data. Each becomes a check, which compiled code fails with that exception."""

import functools
from collections.abc import Mapping, Sequence

from lingraph.core.values import BOOL, Value
from lingraph.frontend import scope
from lingraph.library_nodes.elementwise import evaluate, full


def require(holds: Value, error: BaseException, is_the_users: bool = True) -> None:
    """Makes the call raise `error` if it comes here and `holds` is false."""
    own = scope.current()
    for site, caught in own.trace.handlers if is_the_users else ():
        if isinstance(error, caught()):
            raise scope.refusal(
                f"the try at {site} would catch this {type(error).__name__} for some data, and compiled code "
                "can't catch. Test for the case with an if statement"
            )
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
