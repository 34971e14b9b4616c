"""Finds and calls the handler that traces one of NumPy's or SciPy's functions."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from lingraph.core.guards.observer import unobserved
from lingraph.frontend import naming, scope
from lingraph.frontend.scope import refusal

#: NumPy's functions and ufuncs, and some of Python's operators, with what traces each.
HANDLERS: dict[Any, Callable[..., Any]] = {}
#: What registers the handlers for a module that is slow to import, once the user has imported it.
ON_IMPORT: dict[str, Callable[[], None]] = {}
Handler = TypeVar("Handler", bound=Callable[..., Any])


def traces(*functions: Any) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


def has_handler(function: Any) -> bool:
    for name in ON_IMPORT.keys() & sys.modules.keys() if function not in HANDLERS else ():
        unobserved(ON_IMPORT[name])
        ON_IMPORT.pop(name, None)
    return function in HANDLERS


def dispatch(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not has_handler(function):
        name = naming.public_name(function)
        raise refusal(f"{naming.with_caller(function)} can't be traced{naming.way_out(name, HANDLERS)}")
    return dispatch_to(HANDLERS[function], function, *args, **kwargs)


def dispatch_to(handler: Callable[..., Any], function: Any, /, *args: Any, **kwargs: Any) -> Any:
    scope.count_operation()
    try:
        return handler(*args, **kwargs)
    except TypeError:
        try:
            inspect.signature(handler).bind(*args, **kwargs)
        except TypeError as error:
            raise refusal(f"{naming.with_caller(function)} can't be traced with these arguments: {error}") from None
        raise
