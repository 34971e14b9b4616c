"""Elementwise functions, with NumPy 2's promotion."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from lingraph.core.values import BOOL, INDEX, Value
from lingraph.frontend import scope
from lingraph.frontend.checks import demand
from lingraph.frontend.constants import supported
from lingraph.frontend.dispatch import HANDLERS, traces
from lingraph.frontend.fitting import broadcastable
from lingraph.frontend.scope import user_line
from lingraph.frontend.tracer import Tracer, as_tracer, value_of
from lingraph.frontend.trees import tree_map
from lingraph.library_nodes.elementwise import cast, evaluate
from lingraph.library_nodes.scalar.table import SCALARS

PYTHON_TYPES = {"i": int, "f": float, "c": complex}
COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
# The powers that NumPy, too, computes another way.
SIMPLE_POWERS = {2: np.square, 0.5: np.sqrt, -1: np.reciprocal, 1: np.positive}


def promotes_as(item: Any) -> Any:
    """What an operand counts as in type promotion: its dtype, or for a Python number its type."""
    if type(item) in PYTHON_TYPES.values():
        return type(item)
    array = as_tracer(item)
    return PYTHON_TYPES.get(array.dtype.kind, BOOL) if array.weak else array.dtype


def result_type(*items: Any) -> np.dtype:
    """The dtype that NumPy 2 promotes these operands to."""
    kinds = (promotes_as(item) for item in items)
    return np.result_type(*(kind if isinstance(kind, np.dtype) else kind() for kind in kinds))


def elementwise(function: str, dtype: np.dtype, *operands: Value) -> Tracer:
    """Traces a scalar function of operands that must broadcast."""
    return Tracer.of(evaluate(function, supported(dtype), *broadcastable(*operands)))


def _ufunc(name: str, ufunc: np.ufunc, *inputs: Any, dtype: Any = None) -> Tracer:
    kinds = [promotes_as(item) for item in inputs]
    if ufunc in COMPARISONS and all(np.dtype(kind).kind in "iu" for kind in kinds):
        kinds = [INDEX if kind is int else kind for kind in kinds]  # a Python integer need not fit the array's dtype
    if not any(isinstance(kind, np.dtype) for kind in kinds):
        kinds = [np.dtype(kind) for kind in kinds]
    signature = (*[None] * ufunc.nin, None if dtype is None else np.dtype(dtype))
    *computed, result = ufunc.resolve_dtypes((*kinds, None), signature=signature)
    operands = [value_of(item, kind) for item, kind in zip(inputs, computed, strict=True)]
    if ufunc is np.power:
        exponent = inputs[1]
        if type(exponent) in (int, float) and exponent in SIMPLE_POWERS and (result.kind in "fc" or exponent > 0):
            return elementwise(SIMPLE_POWERS[exponent].__name__, result, operands[0])
        if result.kind == "i":
            operands[1] = evaluate("exponent", result, operands[1], origin=f"power at {user_line()}")
    outcome = elementwise(name, result, *operands)
    if result.kind in "fc" and "raise" in np.geterr().values() and scope.catcher_of(FloatingPointError):
        was_finite = functools.reduce(np.logical_and, (np.isfinite(Tracer.of(x)) for x in operands))
        demand(
            np.isfinite(outcome) | ~was_finite, FloatingPointError(f"{name} failed, which compiled code can't catch")
        )
    return outcome


HANDLERS.update({x.ufunc: functools.partial(_ufunc, x.name, x.ufunc) for x in SCALARS.values() if x.ufunc})
HANDLERS.update({ufunc: lambda x: x * (math.pi / 180) for ufunc in (np.deg2rad, np.radians)})
HANDLERS.update({ufunc: lambda x: x * (180 / math.pi) for ufunc in (np.rad2deg, np.degrees)})


@traces(np.where)
def _where_or_nonzero(condition: Any, *choices: Any) -> Any:
    if len(choices) == 1:
        raise ValueError("either both or neither of x and y should be given")
    return where(condition, *choices) if choices else np.nonzero(condition)


def where(condition: Any, *choices: Any) -> Tracer:
    dtype = result_type(*choices)
    return elementwise("where", dtype, value_of(condition, BOOL), *(value_of(choice, dtype) for choice in choices))


@traces(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:  # noqa: A002
    a = copy(a)
    for limit, bound in ((np.maximum, min if a_min is None else a_min), (np.minimum, max if a_max is None else a_max)):
        if type(bound) is int and a.dtype.kind in "iu":  # one beyond the dtype's range holds nothing back
            info = np.iinfo(a.dtype)
            if bound < info.min if limit is np.maximum else bound > info.max:
                continue
        if isinstance(bound, Tracer) and bound.weak and bound.dtype == INDEX and a.dtype.kind in "iu":
            info = np.iinfo(a.dtype)
            edge = info.min if limit is np.maximum else np.iinfo(INDEX).max if a.dtype == np.uint64 else info.max
            a = limit(a, Tracer.of(value_of(limit(bound, edge)), weak=True))
        elif bound is not None:
            a = limit(a, bound)
    return a


@traces(np.astype)
def astype(a: Any, dtype: Any, /, *, copy: bool = True) -> Tracer:
    a = as_tracer(a)
    return a if not copy and a.dtype == dtype else Tracer.of(cast(a.value, supported(dtype)))


@traces(np.copy)
def copy(a: Any) -> Tracer:
    return Tracer.of(value_of(a))


def stop_gradient(x: Any) -> Any:
    """`x`, which gradients take for a constant. It may be a tuple, list or dict of arrays."""

    def stopped(a: Any) -> Any:
        return Tracer.of(evaluate("stop_gradient", a.dtype, a.value), weak=a.weak) if isinstance(a, Tracer) else a

    return tree_map(stopped, x)


def _part(name: str, a: Any) -> Any:
    a = as_tracer(a)
    if a.dtype.kind != "c":
        return a if name == "real" else np.zeros_like(a)
    return Tracer.of(evaluate(name, np.finfo(a.dtype).dtype, a.value), f"the {name} part of an array")


HANDLERS.update({np.real: functools.partial(_part, "real"), np.imag: functools.partial(_part, "imag")})
HANDLERS[np.iscomplexobj] = lambda x: x.dtype.kind == "c"
HANDLERS[np.isrealobj] = lambda x: x.dtype.kind != "c"
HANDLERS[np.result_type] = lambda *items: np.result_type(
    *(
        item if not isinstance(item, Tracer) else item.dtype.type(0).item() if item.weak else item.dtype
        for item in items
    )
)
