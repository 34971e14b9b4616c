"""Integers that are expressions in sizes and in the counters of loops.

An index of that kind gives a view, and needs no check.
"""

import operator
from typing import Any

import numpy as np

from lingraph.core.bounds import UNBOUNDED, upper_bound
from lingraph.core.sizes import Size, is_fixed, tidy
from lingraph.core.values import INDEX, Value
from lingraph.frontend import scope, sizes
from lingraph.frontend.fitting import require
from lingraph.frontend.scope import refusal
from lingraph.frontend.tracer import Tracer, counted, parameters_behind, value_of
from lingraph.library_nodes.elementwise import evaluate
from lingraph.library_nodes.terms.term import Term

#: For each comparison of a with b, the sign of a - b in what must not be negative, and what is added to that.
_MARGINS = {np.less: (-1, -1), np.less_equal: (-1, 0), np.greater: (1, -1), np.greater_equal: (1, 0)}
#: A loop unrolls, if it can, rather than have arrays of changing sizes that are never longer than this.
SHORT = 8
NEGATIVE = "negative dimensions are not allowed"


def affine(number: Any) -> Size | None:
    """Its expression, or None if it is no integer or depends on data."""
    if isinstance(number, Tracer):
        return number.index
    return int(number) if isinstance(number, int | np.integer) else None


def is_within(expression: Size, first: Size, last: Size) -> bool:
    return sizes.is_sure(expression - first) and sizes.is_sure(last - expression)


def operate(ufunc: np.ufunc, operands: tuple[Any, ...]) -> Any:
    """The result if it is an expression too, or a truth that is known. Otherwise None."""
    terms: list[Any] = [affine(x) for x in operands]
    if any(x is None for x in terms):
        return None
    a, b = terms[0], terms[-1]
    if ufunc in _MARGINS:
        sign, extra = _MARGINS[ufunc]
        return sizes.decide(sign * (a - b) + extra)
    if ufunc in (np.equal, np.not_equal):
        return None if (is_equal := sizes.equal(a, b)) is None else is_equal == (ufunc is np.equal)
    result = {np.add: a + b, np.subtract: a - b, np.negative: -a, np.positive: a}.get(ufunc)
    if ufunc is np.multiply and not (has_counter(a) and has_counter(b)):
        result = a * b
    elif ufunc is np.power and b in range(1, 8) and not has_counter(a):
        result = a**b
    elif ufunc is np.absolute and not has_counter(a):
        result = sizes.greatest(a, -a)
    elif ufunc in (np.floor_divide, np.remainder) and not has_counter(a) and not has_counter(b):
        result = sizes.floor_divide(a, b)
        result = result if result is None or ufunc is np.floor_divide else a - b * result
    return counted(result) if result is not None and is_within(result, -UNBOUNDED, UNBOUNDED) else None


def has_counter(expression: Size) -> bool:
    return not is_fixed(expression) and any(x.name.startswith("lg_trip") for x in expression.free_symbols)


def is_plain_if_unrolled(number: Tracer, or_constant: bool = False) -> bool:
    """Whether Python itself would compute it, if an enclosing loop unrolled."""
    own = scope.current()
    plain = own.trace.plain_integers.union(own.trace.constants if or_constant else ())
    return own.could_unroll and parameters_behind(number.value) <= plain


def as_extent(number: Any) -> Size:
    """The length of an axis that a user asks for. It may be negative only if it is a plain integer."""
    if not isinstance(number, Tracer):
        return operator.index(number)
    if (extent := expression_for(number)) is None:
        count, origin = Term(_from_data(number)), f"{scope.user_line()}: {NEGATIVE}"
        held, holds = count.map("maximum", 0).value, count.map("greater_equal", 0).value
        return sizes.measure(evaluate("promise", INDEX, held, holds, origin=origin))
    if not sizes.is_sure(extent):
        require("greater_equal", extent, 0, NEGATIVE)
    return varying(sizes.greatest(extent, 0))


def as_position(number: Any, extent: Size, least: int = 0) -> Size:
    """An end of a slice, counted from the start and held to the axis. Going backwards, the `least` is -1."""
    position = expression_for(number) if isinstance(number, Tracer) else operator.index(number)
    if position is not None and (is_forwards := sizes.decide(position)) is not None:
        return sizes.least(position, extent + least) if is_forwards else sizes.greatest(position + extent, least)
    given = Term(_from_data(number) if position is None else value_of(number, INDEX))
    ahead = given.map("less", 0).where(given + given.like(extent), given)
    held = ahead.map("maximum", least).map("minimum", given.like(extent + least))
    return sizes.measure((held - least).value, extent) + least


def expression_for(number: Tracer) -> Size | None:
    """As `affine`, but also for an integer that has a symbol already, or that counts a mask."""
    if number.index is not None:
        return number.index
    if number.ndim or number.dtype.kind not in "iu":
        raise TypeError(f"{number!r} cannot be interpreted as an integer")
    if (most := sizes.counted_elements(count := value_of(number, INDEX))) is not None:
        return sizes.measure(count, most)
    return sizes.measured(count)


def _from_data(number: Tracer) -> Value:
    if number.blame(floats=True) or is_plain_if_unrolled(number, or_constant=True):
        raise refusal("a size must be known here")  # the next trace knows it
    return value_of(number, INDEX)


def varying(extent: Size) -> Size:
    """Passes on the length of an axis, unless its loop had better unroll."""
    own, extent = scope.current(), tidy(extent)
    most: Any = upper_bound(extent, own.ranges) if own.could_unroll and has_counter(extent) else None
    if is_fixed(most) and most <= SHORT:
        raise refusal("a loop's counter is used as a size, so the shapes would differ from trip to trip")
    return extent
