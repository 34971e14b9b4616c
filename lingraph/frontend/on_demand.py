"""Lets what `grad` and `vmap` give be called on plain arrays, with no `jit` around it."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable
from typing import Any

from lingraph.core.errors import GradientError
from lingraph.frontend import scope
from lingraph.frontend.jit import Jitted, jit
from lingraph.frontend.lowered import Lowered
from lingraph.frontend.trees import as_argument, flatten
from lingraph.runtime.cuda.device import is_gpu_array
from lingraph.runtime.packing import reduction


class OnDemand:
    """A function made from `original`, which compiles itself when called, with any options that `original` has.

    Where its arguments can't all be traced, those that are no floats or arrays become static.
    """

    def __init__(self, function: Callable[..., Any], original: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original, updated=())
        function.__wrapped__ = original  # type: ignore[attr-defined]  # which lends it the parameters' names
        self._function, self._original, self._needs_static = function, original, False
        self._compiled = as_jitted(original)._alike(function)

        def with_static(traced: dict[int, Any], static: tuple[Any, ...]) -> Any:
            tree, *fixed = static
            args, kwargs = tree.build(traced.get(i, leaf) for i, leaf in enumerate(fixed))
            return function(*args, **kwargs)

        self._partly = self._compiled._alike(with_static, [1])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if scope.is_tracing():
            return self._function(*args, **kwargs)
        try:
            if not self._needs_static:
                return self._compiled(*args, **kwargs)
        except TypeError as error:
            if isinstance(error, GradientError) or all(map(_varies, flatten((args, kwargs))[0])):
                raise
        leaves, tree = flatten(([*map(_unless_static, args)], {key: _unless_static(x) for key, x in kwargs.items()}))
        traced = {i: leaf for i, leaf in enumerate(leaves) if _varies(leaf)}
        result = self._partly(traced, (tree, *(None if i in traced else leaf for i, leaf in enumerate(leaves))))
        self._needs_static = True
        return result

    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        """Gives the stages of compilation, as `Jitted.lower` does."""
        return self._compiled.lower(*args, **kwargs)

    __get__ = Jitted.__get__

    def __reduce__(self) -> Any:
        return reduction(self, OnDemand, self._function, self._original)


def as_jitted(function: Callable[..., Any]) -> Jitted:
    """The function as a `Jitted`, which keeps any options that it already has."""
    if isinstance(function, OnDemand):
        return function._compiled
    return function if isinstance(function, Jitted) else jit(function)


def _unless_static(item: Any) -> Any:
    """Turns a list of floats into an array. A list of integers stays, because it may be a list of axes."""
    array = as_argument(item)
    return array if array is not item and array.dtype.kind in "fc" else item


def _varies(leaf: Any) -> bool:
    return not isinstance(leaf, numbers.Integral) and (
        isinstance(leaf, numbers.Number) or hasattr(leaf, "__array__") or is_gpu_array(leaf)
    )
