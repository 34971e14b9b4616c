"""Describes a call that has passed the checks, so that native/plan.h can make calls like it, at any size."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import sympy

from lingraph.core.layout import Layout
from lingraph.core.sizes import Size, canonical, is_fixed, symbols_in
from lingraph.runtime.binding import Binding, Signature
from lingraph.runtime.parameters import Number

# What the caller does with an argument, and the instructions of a formula. Numbered as in native/plan.h and formula.h.
CONSTANT, FLOAT, INTEGER, SYMBOL, READ, WRITTEN = range(6)
NUMBER, VARIABLE, ADD, MULTIPLY, DIVIDE, MIN, MAX = range(7)
_OPERATORS = {sympy.Add: ADD, sympy.Mul: MULTIPLY, sympy.Min: MIN, sympy.Max: MAX}


def plan_of(
    signature: Signature, binding: Binding, slots: Sequence[str], conditions: Sequence[Size]
) -> tuple[Any, ...] | None:
    """The arguments of native/plan.h's Plan, or None if an argument had to be converted.

    A symbol is a variable of the plan if it is an argument, or the length of an argument's axis. Any other keeps its
    value. The `conditions` must not be negative.
    """
    arrays, slot = signature.arrays, {name: i for i, name in enumerate(slots)}
    conditions = [*conditions, *_limits(signature, binding)]
    variables = _variables(signature, binding, conditions)

    def formulas(*sizes: Size) -> tuple[tuple[int, ...], ...]:
        return tuple(tuple(_postfix(_with_constants(size, variables, binding), variables)) for size in sizes)

    described: list[Any] = []
    for name, value in binding.given.items():
        if name in arrays and binding.values[name] is value and not arrays[name].is_result:
            array = arrays[name]
            layout = formulas(*array.shape), formulas(*(x * value.itemsize for x in array.strides))
            described.append((WRITTEN if array.written else READ, slot[name], value.itemsize, *layout))
        elif name in variables and type(value) is int:
            described.append((SYMBOL, variables.index(name)))
        elif name in slot and isinstance(value, float) and binding.values[name].dtype == np.float64:
            described.append((FLOAT, slot[name]))
        elif name in slot and name in signature.integers and type(value) is int:
            described.append((INTEGER, slot[name]))
        elif name not in arrays and isinstance(value, int | float | complex | np.generic):
            described.append((CONSTANT, -1))
        else:
            return None
    numbers = tuple(None if name in arrays else binding.values[name] for name in slots)
    results = tuple(
        (partial(np.empty, dtype=arrays[name].dtype), slot[name], formulas(*arrays[name].shape))
        if symbols_in(*arrays[name].shape) & {*variables}
        else (binding.makers[name], slot[name], ())
        for name in signature.results
    )
    varying = (x for x in dict.fromkeys(conditions) if symbols_in(x) & {*variables})
    return tuple(described), numbers, results, tuple(slot.get(name, -1) for name in variables), formulas(*varying)


def _limits(signature: Signature, binding: Binding) -> Iterator[Size]:
    """What must not be negative if the arrays are to exist, and their elements are to be counted in their symbols."""
    counts = [*(math.prod(x.shape) for x in signature.arrays.values()), *(x.size for x in signature.temporaries)]
    for count in (x for x in counts if not is_fixed(x) and symbols_in(x) <= binding.values.keys()):
        is_narrow = any(signature.parameters[name].dtype.itemsize < 8 for name in symbols_in(count))
        yield (2**31 - 1 if is_narrow else 2**58) - count
    yield from (size for name in signature.results for size in signature.arrays[name].shape)


def _variables(signature: Signature, binding: Binding, conditions: Sequence[Size]) -> list[str]:
    given = [signature.arrays[name] for name in binding.given if name in signature.arrays]
    sizes = [*conditions, *(size for x in signature.arrays.values() for size in (*x.shape, *x.strides))]
    names = {size.name for x in given for size in x.shape if not is_fixed(size) and size.is_Symbol}
    names |= symbols_in(*sizes) & binding.given.keys()
    names -= {name for name, value in binding.given.items() if type(value) is not int}
    names -= symbols_in(*(x for x in sizes if not _has_formula(x)))
    for result in (signature.arrays[name] for name in signature.results):
        if not Layout(result.shape, result.strides).is_dense:
            names -= symbols_in(*result.shape, *result.strides)
    numbers = (x for x in map(signature.parameters.get, names) if isinstance(x, Number))
    return sorted(x.name for x in numbers if x.dtype.kind in "iu" and x.dtype.itemsize >= 4)


def _with_constants(size: Size, variables: Collection[str], binding: Binding) -> sympy.Expr:
    size = canonical(size)
    return size.subs({x: binding.values[x.name].item() for x in size.free_symbols if x.name not in variables})


def _has_formula(size: Size) -> bool:
    try:
        return is_fixed(size) or bool([*_postfix(canonical(size), sorted(symbols_in(size)))])
    except NotImplementedError:
        return False


def _postfix(size: sympy.Expr, variables: Sequence[str]) -> Iterator[int]:
    """The instructions that compute a size, each followed by its operand."""
    if size.is_Integer and abs(size) < 2**63:
        yield from (NUMBER, int(size))
    elif size.is_Symbol:
        yield from (VARIABLE, variables.index(size.name))
    elif isinstance(size, sympy.floor):
        for part in size.args[0].as_numer_denom():
            yield from _postfix(part, variables)
        yield from (DIVIDE, 0)
    elif size.func in _OPERATORS or (size.is_Pow and size.exp.is_Integer and 0 < size.exp < 8):
        first, *others = [size.base] * size.exp if size.is_Pow else size.args
        yield from _postfix(first, variables)
        for part in others:
            yield from (*_postfix(part, variables), _OPERATORS.get(size.func, MULTIPLY), 0)
    else:
        raise NotImplementedError(size)
