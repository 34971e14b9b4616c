"""Lets what `grad` and `vmap` give be called on plain arrays, with no `jit` around it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from lingraph.frontend import scope
from lingraph.frontend.jit import Jitted, jit
from lingraph.frontend.lowered import Lowered
from lingraph.frontend.trace_cache import CacheInfo
from lingraph.runtime.packing import reduction


class OnDemand:
    """A function made from `original`, which compiles itself when called, with any options that `original` has."""

    def __init__(self, function: Callable[..., Any], original: Callable[..., Any], keeps_axes: bool = True) -> None:
        functools.update_wrapper(self, original, updated=())
        function.__wrapped__ = original  # type: ignore[attr-defined]  # which lends it the parameters' names
        self._function, self._original, self._keeps_axes = function, original, keeps_axes
        self._compiled = as_jitted(original)._alike(function, keeps_axes=keeps_axes)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return (self._function if scope.is_tracing() else self._compiled)(*args, **kwargs)

    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        """Gives the stages of compilation, as `Jitted.lower` does."""
        return self._compiled.lower(*args, **kwargs)

    def cache_info(self) -> CacheInfo:
        """As `Jitted.cache_info`."""
        return self._compiled.cache_info()

    def cache_clear(self) -> None:
        """As `Jitted.cache_clear`."""
        self._compiled.cache_clear()

    __get__ = Jitted.__get__

    def __reduce__(self) -> Any:
        return reduction(self, OnDemand, self._function, self._original, self._keeps_axes)


def as_jitted(function: Callable[..., Any]) -> Jitted:
    """The function as a `Jitted`, which keeps any options that it already has."""
    if isinstance(function, OnDemand):
        return function._compiled
    return function if isinstance(function, Jitted) else jit(function)
