"""Integers that are affine in the counters of loops. An index of that kind gives a view, and needs no check."""

from typing import Any

import numpy as np

from lingraph.core.sizes import Size, is_fixed, tidy
from lingraph.core.values import INDEX
from lingraph.frontend import scope
from lingraph.frontend.tracer import Tracer
from lingraph.library_nodes.elementwise import full

#: For each comparison of a with b, the sign of a - b in what must not be negative, and what is added to that.
_MARGINS = {np.less: (-1, -1), np.less_equal: (-1, 0), np.greater: (1, -1), np.greater_equal: (1, 0)}


def counted(expression: Size) -> Any:
    """A traced Python integer for the expression, or a plain one if there is no counter in it."""
    if is_fixed(expression := tidy(expression)):
        return expression
    number = Tracer.of(full((), expression, INDEX), weak=True)
    number.index = expression
    return number


def affine(number: Any) -> Size | None:
    """Its expression, or None if it is no integer or depends on data."""
    if isinstance(number, Tracer):
        return number.index
    return int(number) if isinstance(number, int | np.integer) else None


def lowest(expression: Size) -> int:
    """A bound that the expression never falls below in the loops that are running."""
    for counter, (first, last) in reversed(scope.current().ranges.items()):
        if not is_fixed(expression := tidy(expression)) and (slope := expression.coeff(counter)):
            expression = expression.subs(counter, first if slope > 0 else last)
    return expression if is_fixed(expression := tidy(expression)) else -(2**63)


def is_within(expression: Size, first: int, last: int) -> bool:
    return lowest(expression - first) >= 0 and lowest(last - expression) >= 0


def operate(ufunc: np.ufunc, operands: tuple[Any, ...]) -> Any:
    """The result if it is affine too, or a truth that is the same on every trip. Otherwise None."""
    terms: list[Any] = [affine(x) for x in operands]
    if any(x is None for x in terms):
        return None
    a, b = terms[0], terms[-1]
    if ufunc in _MARGINS:
        sign, extra = _MARGINS[ufunc]
        margin = sign * (a - b) + extra
        return True if lowest(margin) >= 0 else False if lowest(-1 - margin) >= 0 else None
    if ufunc in (np.equal, np.not_equal):
        is_known = tidy(a - b) == 0 or max(lowest(a - b), lowest(b - a)) > 0
        return (tidy(a - b) == 0) == (ufunc is np.equal) if is_known else None
    results = {np.add: a + b, np.subtract: a - b, np.negative: -a, np.positive: a}
    result = a * b if ufunc is np.multiply and (is_fixed(a) or is_fixed(b)) else results.get(ufunc)
    return counted(result) if result is not None and is_within(result, -(2**62), 2**62) else None
