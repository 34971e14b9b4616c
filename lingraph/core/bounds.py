"""Bounds on a size, from the ranges of its symbols. No symbol is ever negative."""

import functools
from collections.abc import Mapping
from typing import Any

import sympy
from dace.symbolic import int_floor

from lingraph.core.sizes import Size, is_fixed, tidy

#: Each symbol's first and last value. These may hold the symbols that come before it.
Ranges = Mapping[Any, tuple[Size, Size]]
#: The last value of a symbol that has no other.
UNBOUNDED = 2**62


def lower_bound(size: Size, ranges: Ranges) -> Size | None:
    """An expression without the symbols of `ranges` that `size` never falls below, or None if none is found."""
    if is_fixed(size):
        return size
    bound = _lower(size, tuple(ranges.items()))
    if not bound.free_symbols:
        return int(sympy.ceiling(bound)) if bound.is_finite else None
    top, bottom = bound.as_numer_denom()
    if not all(number.is_Integer for number in top.atoms(sympy.Number)):
        return None
    return tidy(top) if bottom == 1 else -int_floor(tidy(-top), bottom) if top.could_extract_minus_sign() else None


def upper_bound(size: Size, ranges: Ranges) -> Size | None:
    """As `lower_bound`, from above. A bound that rests on UNBOUNDED counts as none."""
    bound = lower_bound(-size, ranges)
    if bound is None or any(abs(number) > UNBOUNDED // 2**20 for number in sympy.S(bound).atoms(sympy.Number)):
        return None
    return tidy(-bound)


@functools.lru_cache(8192)
def _lower(size: sympy.Expr, ranges: tuple[tuple[Any, tuple[Size, Size]], ...]) -> sympy.Expr:
    """Replaces the newest symbol by the end of its range that makes each term least, and goes on with the others."""
    size = sympy.expand(size)
    symbol, (first, last) = next((x for x in reversed(ranges) if size.has(x[0])), (None, (0, 0)))
    if symbol is None:
        return size
    terms = []
    for term in sympy.Add.make_args(size):
        factor, atom = term.as_coeff_Mul()
        if not term.has(symbol):
            terms.append(term)
        elif isinstance(atom, sympy.Min | sympy.Max):
            cases = [_lower(size - term + factor * x, ranges) for x in atom.args]
            return (sympy.Min if isinstance(atom, sympy.Min) == bool(factor > 0) else sympy.Max)(*cases)
        elif isinstance(atom, int_floor):
            return _lower(size - term + factor * _quotient_bound(atom, from_below=bool(factor > 0)), ranges)
        elif all(x.as_base_exp()[0].is_Symbol for x in sympy.Mul.make_args(atom)):
            terms.append(term.xreplace({symbol: sympy.S(first if factor > 0 else last)}))
        else:
            return -sympy.oo
    return _lower(sympy.Add(*terms), ranges)


def _quotient_bound(quotient: int_floor, from_below: bool) -> sympy.Expr:
    top, bottom = quotient.args
    if bottom.is_Integer:
        return (top - bottom + 1) / bottom if from_below else top / bottom
    return sympy.S.Zero if from_below else top
