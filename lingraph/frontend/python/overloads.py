"""What converted code calls in the place of Python's built-in functions and of `math`, when a value is traced."""

from __future__ import annotations

import functools
import math
import operator
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from lingraph.core.guards.observer import unobserved
from lingraph.core.guards.watches import MISSING
from lingraph.core.values import BOOL, INDEX
from lingraph.frontend import scope, sizes
from lingraph.frontend.checks import demand, require
from lingraph.frontend.counters import affine
from lingraph.frontend.dispatch import dispatch_to, has_handler
from lingraph.frontend.fitting import require_filled
from lingraph.frontend.numpy import constructors
from lingraph.frontend.numpy.assembly import FEW
from lingraph.frontend.numpy.protocols import dispatch_with_out
from lingraph.frontend.python import draws, messages
from lingraph.frontend.python.branches import branch, negation, truth
from lingraph.frontend.python.lists import Listed, columns_of, extend
from lingraph.frontend.scipy.names import handler_for
from lingraph.frontend.tracer import Tracer, as_tracer, counted, holds_a_tracer, in_place, load, value_of

FLOAT = np.dtype(float)


def overload_for(function: Any, given: tuple[Any, ...]) -> Callable[..., Any] | None:
    """What takes the place of a function that is called with these arguments, if anything does."""
    if overload := ALWAYS.get(id(function)):
        return overload
    if overload := draws.overload_for(function, given) or messages.overload_for(function, given):
        return overload
    if holds_a_tracer(given) and (overload := handler_for(function)):
        return functools.partial(dispatch_to, overload, function)
    if given and isinstance(given[0], Listed) and getattr(function, "__qualname__", "") == "list.extend":
        return lambda items: extend(function.__self__, items) and None
    if function is np.random.RandomState and len(given) == 1 and given[0] is not None:
        return _random_state
    is_array_method = type(function) is types.BuiltinMethodType and type(function.__self__) is np.ndarray
    is_ufuncs = isinstance(getattr(function, "__self__", None), np.ufunc)
    is_numpys = (is_ufuncs or isinstance(function, np.ufunc | type(np.sum))) and has_handler(function)
    if not (is_array_method or is_numpys or id(function) in ON_TRACERS) or not holds_a_tracer(given):
        return None
    if is_array_method:
        return getattr(in_place(function.__self__), function.__name__)  # type: ignore[no-any-return]
    if id(function) in ON_TRACERS and function in constructors.ON_TRACERS:
        return functools.partial(dispatch_to, ON_TRACERS[id(function)], function)
    return ON_TRACERS.get(id(function)) or functools.partial(_with_arrays, function)


def _with_arrays(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """NumPy itself looks for traced arrays neither in lists nor among indices."""
    if function is np.prod and len(args) == 1 and not kwargs and type(args[0]) is tuple and all(map(_is_size, args[0])):
        return math.prod(args[0])
    is_at = function.__name__ == "at"  # whose second argument is a key
    if function not in constructors.JOINS:
        args = tuple(x if _is_kept(x, i, is_at) else as_tracer(x) for i, x in enumerate(args))
    return function(*args, **kwargs) if isinstance(function, np.ufunc) else dispatch_with_out(function, *args, **kwargs)


def _is_kept(argument: Any, position: int, is_at: bool) -> bool:
    """Whether it is no array to NumPy: a key, or a shape with sizes in it."""
    is_shape = isinstance(argument, tuple | list) and all(map(_is_size, argument))
    return not holds_a_tracer(argument) or (position > 0 and (is_shape or (is_at and position == 1)))


# Numbers


def _number(item: Any, dtype: np.dtype) -> Any:
    """A traced Python number."""
    array = as_tracer(item)
    if sizes.equal(array.layout.size, 1) is False:
        raise TypeError("only length-1 arrays can be converted to Python scalars")
    if array.dtype.kind == "c" and dtype.kind != "c":
        raise TypeError("a complex number can't be converted to a real one; take its .real")
    return Tracer.of(value_of(array.reshape(()), dtype), weak=True)


def _integer(rounding: Any, item: Any) -> Any:
    if (array := as_tracer(item)).dtype.kind in "iub":
        return item if array.index is not None else _number(item, INDEX)
    real = _number(item, FLOAT)
    require(value_of(abs(real) < 2.0**63), ValueError("cannot convert NaN or so large a float to an integer"))
    return _number(rounding(real), INDEX)


def _round(number: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return _integer(np.rint, number)
    scale = 10.0 ** operator.index(ndigits)
    return Tracer.of(value_of(np.rint(number * scale) / scale, number.dtype), weak=number.weak)


def _math(function: Any, domain: Callable[..., Any] | None, /, *args: Any) -> Any:
    """`domain` tells where Python raises."""
    numbers = [_number(x, FLOAT) for x in args]
    if domain:
        require(value_of(~domain(*numbers)), ValueError("math domain error"))
    result = function(*numbers)
    if result.dtype == FLOAT and scope.catcher_of(OverflowError):
        demand(
            ~np.isinf(result) | np.isinf(numbers[0]), OverflowError("math range error, which compiled code can't catch")
        )
    return _number(result, result.dtype)


def _log(x: Any, base: Any = MISSING) -> Any:
    natural = functools.partial(_math, np.log, lambda x: np.less_equal(x, 0))
    return natural(x) if base is MISSING else natural(x) / natural(base)


def _is_close(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    tolerance = np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return _number(np.equal(a, b) | ((abs(a - b) <= tolerance) & np.isfinite(a - b)), BOOL)


# Sequences


def _extreme(builtin: Any, beats: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`min` or `max`. As in Python, the first item stays unless another beats it, so a later NaN is passed over."""
    if (
        len(args) == 1
        and isinstance(array := args[0], Tracer)
        and array.ndim == 1
        and not kwargs
        and not sizes.equal(array.sizes[0], 0)
    ):
        require_filled(array.sizes[0], f"{builtin.__name__}() arg is an empty sequence")
        return (np.max if builtin is max else np.min)(np.where(np.isnan(array), array[0], array))
    items = [*map(load, args[0] if len(args) == 1 else args)]
    if len(items) > FEW and not kwargs and isinstance(items[0], Tracer) and not items[0].shape and columns_of(items):
        return Tracer.of(_extreme(builtin, beats, as_tracer(items)).value, weak=items[0].weak)
    if not kwargs and any(isinstance(x, Tracer) for x in items) and all(map(_is_size, items)):
        return counted(functools.reduce(sizes.least if builtin is min else sizes.greatest, map(affine, items)))
    if not items or kwargs.keys() - {"key", "default"}:
        return builtin(items, **kwargs)
    key = kwargs.get("key") or (lambda item: item)
    pairs = [(key(item), item) for item in items]
    return functools.reduce(functools.partial(_better, beats), pairs)[1]


def _is_size(item: Any) -> bool:
    return type(item) is int or (isinstance(item, Tracer) and item.index is not None)


def _better(beats: Any, old: tuple[Any, Any], new: tuple[Any, Any]) -> Any:
    return branch(truth(beats(new[0], old[0])), lambda: new, lambda: old)


def _folded(builtin: Any, combine: Any, neutral: int, items: Iterable[Any], /, start: Any = MISSING) -> Any:
    """`sum` or `math.prod`."""
    start = neutral if start is MISSING else start
    if not isinstance(items, Tracer):
        items = [*map(load, items)]
        is_alike = len(items) > FEW and isinstance(items[-1], Tracer) and columns_of(items[1:])
        if not is_alike:
            return builtin(items, start=start)
        start, weak, items = combine(start, items[0]), items[-1].weak, as_tracer(items[1:])
    else:
        weak = False
    dtype = INDEX if items.dtype == BOOL else items.dtype
    total: Any = (np.sum if builtin is sum else np.prod)(items, axis=0, dtype=dtype)
    return combine(start, Tracer.of(total.value, weak=weak))


def _any(wanted: bool, items: Iterable[Any], /) -> Any:
    """`any`, or with `wanted` False, `all`. It stops at the first plain item that decides."""
    if isinstance(items, Tracer) and items.ndim == 1:
        return truth(np.any(items) if wanted else np.all(items))
    found = []
    for test in map(truth, items):
        if test is wanted:
            return wanted
        found += [test] if isinstance(test, Tracer) else []
    return _any(wanted, as_tracer(found)) if found else not wanted


# Types


def _stand_in(item: Any) -> Any:
    """A plain object of the class that a traced one stands for."""
    if not isinstance(item, Tracer):
        return item
    if isinstance(item, Listed):
        return []
    if item.lists:
        item.ask_for_list()
    if item.ndim or item.boxed:
        return np.empty((0,) * item.ndim, item.dtype)
    return item.dtype.type().item() if item.weak else item.dtype.type()


def _of_stand_in(function: Any) -> Callable[..., Any]:
    return lambda item, *others: function(_stand_in(item), *others)


def _zeros(*args: Any, **kwargs: Any) -> Any:
    return (constructors.ON_TRACERS[np.zeros] if holds_a_tracer((*args, *kwargs.values())) else np.zeros)(
        *args, **kwargs
    )


def _random_state(seed: Any) -> np.random.RandomState:
    """NumPy takes entropy before it applies a seed, which the guards would take for a generator with none."""
    return unobserved(np.random.RandomState, seed)


_SAME_NAME = [
    "exp",
    "expm1",
    "exp2",
    "cbrt",
    "sin",
    "cos",
    "tan",
    "sinh",
    "cosh",
    "tanh",
    "copysign",
    "degrees",
    "radians",
    "isnan",
    "isinf",
    "isfinite",
]
_MATH: dict[str, tuple[Any, Any]] = {name: (getattr(np, name), None) for name in _SAME_NAME} | {
    "fabs": (np.absolute, None),
    "atan": (np.arctan, None),
    "atan2": (np.arctan2, None),
    "asinh": (np.arcsinh, None),
    "hypot": (lambda *xs: functools.reduce(np.hypot, xs[1:], abs(xs[0])), None),
    "sqrt": (np.sqrt, lambda x: np.less(x, 0)),
    "log2": (np.log2, lambda x: np.less_equal(x, 0)),
    "log10": (np.log10, lambda x: np.less_equal(x, 0)),
    "log1p": (np.log1p, lambda x: np.less_equal(x, -1)),
    "asin": (np.arcsin, lambda x: np.greater(abs(x), 1)),
    "acos": (np.arccos, lambda x: np.greater(abs(x), 1)),
    "acosh": (np.arccosh, lambda x: np.less(x, 1)),
    "atanh": (np.arctanh, lambda x: np.greater_equal(abs(x), 1)),
    "fmod": (np.fmod, lambda x, y: np.isinf(x) | np.equal(y, 0)),
    "pow": (np.power, lambda x, y: (np.less(x, 0) & np.less(np.floor(y), y)) | (np.equal(x, 0) & np.less(y, 0))),
}
_ON_TRACERS: dict[Any, Callable[..., Any]] = {
    **{getattr(math, name): functools.partial(_math, *how) for name, how in _MATH.items()},
    **{function: _of_stand_in(function) for function in (isinstance, type, hasattr, np.isscalar, np.iterable)},
    **constructors.ON_TRACERS,
    math.log: _log,
    math.isclose: _is_close,
    math.floor: functools.partial(_integer, np.floor),
    math.ceil: functools.partial(_integer, np.ceil),
    math.trunc: functools.partial(_integer, np.trunc),
    math.fsum: lambda items: _number(_folded(sum, operator.add, 0, items), FLOAT),
    int: functools.partial(_integer, np.trunc),
    float: lambda x: _number(x, FLOAT),
    complex: lambda real, imag=0: _number(real + 1j * imag, np.dtype(complex)),
    bool: truth,
    list: lambda items: items.copy() if isinstance(items, Listed) else list(items),
    len: lambda items: items.length() if isinstance(items, Tracer) else len(items),
    operator.not_: lambda x: negation(truth(x)),
    round: _round,
}
_ALWAYS: dict[Any, Callable[..., Any]] = {
    min: functools.partial(_extreme, min, operator.lt),
    max: functools.partial(_extreme, max, operator.gt),
    sum: functools.partial(_folded, sum, operator.add, 0),
    math.prod: functools.partial(_folded, math.prod, operator.mul, 1),
    any: functools.partial(_any, True),
    all: functools.partial(_any, False),
    np.empty: _zeros,  # whatever was in the memory would become a constant of the graph
    np.empty_like: np.zeros_like,
}
#: By id, since what the user calls may have no hash.
ON_TRACERS, ALWAYS = ({id(function): overload for function, overload in x.items()} for x in (_ON_TRACERS, _ALWAYS))
