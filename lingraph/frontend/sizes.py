"""What a trace knows of its symbolic sizes.

A size that follows from the arguments' shapes has a value in the call that is traced. A question about it gets that
call's answer, and the trace then serves only the calls with the same answer. A size that depends on data or on a
loop's counter has no value yet, so only its range can answer.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import dace
import sympy
from dace.symbolic import int_floor

from lingraph.core.bounds import UNBOUNDED, lower_bound, upper_bound
from lingraph.core.guards.observer import unobserved
from lingraph.core.sizes import Size, is_fixed, nominal, tidy
from lingraph.core.values import BOOL, Value, ancestors
from lingraph.frontend import scope
from lingraph.library_nodes.elementwise import operands_of
from lingraph.library_nodes.reduce import Reduce


def lowest(size: Size) -> int:
    """A number that the size never falls below."""
    own = scope.current()
    bound = unobserved(lower_bound, tidy(size), own.trace.signature.limits | own.ranges)
    return bound if is_fixed(bound) else -(2**63)  # type: ignore[return-value]


def is_sure(margin: Size) -> bool:
    """Whether `margin` is never negative, in the calls that the trace serves. To make it so, it may serve fewer."""
    if is_fixed(margin := tidy(margin)):
        return bool(margin >= 0)
    if lowest(margin) >= 0:
        return True
    own = scope.current()
    worst = unobserved(lower_bound, margin, own.ranges) if own.trace.signature.examples else None
    return worst is not None and unobserved(own.trace.signature.admit, worst, scope.user_line())


def decide(margin: Size) -> bool | None:
    """Whether `margin >= 0`, or None if that depends on data or on a counter."""
    return True if is_sure(margin) else False if is_sure(-1 - margin) else None


def equal(a: Size, b: Size) -> bool | None:
    """Whether two sizes are equal, or None if that depends on data or on a counter."""
    if is_fixed(gap := tidy(a - b)):
        return bool(gap == 0)
    if is_sure(gap - 1) or is_sure(-gap - 1):
        return False
    return (is_sure(gap) and is_sure(-gap)) or None


def is_of_arguments(size: Size) -> bool:
    """Whether it follows from the arguments' shapes alone."""
    return is_fixed(size) or size.free_symbols <= scope.current().trace.signature.examples.keys()


def value_now(size: Size) -> int | None:
    """Its value in the call that is traced, which it must then have in every call. None if it has none yet."""
    if not is_of_arguments(size):
        return None
    value = scope.current().trace.signature.example(size)
    equal(size, value)
    return value


def least(a: Size, b: Size) -> Size:
    return a if is_sure(b - a) else b if is_sure(a - b) else sympy.Min(a, b)


def greatest(a: Size, b: Size) -> Size:
    return a if is_sure(a - b) else b if is_sure(b - a) else sympy.Max(a, b)


def simplified(size: Size) -> Size:
    """The size without the minima and maxima whose outcome is known."""
    if is_fixed(size):
        return size
    for kind, choose in ((sympy.Max, greatest), (sympy.Min, least)):
        size = size.replace(kind, lambda *cases, choose=choose: sympy.S(functools.reduce(choose, map(tidy, cases))))
    return tidy(size)


def floor_divide(top: Size, bottom: Size) -> Size | None:
    """`top // bottom`, or None if their signs are not known. C++ rounds a negative quotient the other way."""
    if not is_sure(bottom - 1) or (is_positive := decide(top)) is None:
        return None
    return tidy(int_floor(tidy(top), bottom) if is_positive else -int_floor(tidy(bottom - 1 - top), bottom))


def measured(count: Value) -> Size | None:
    """The symbol that stands for this integer, if one does."""
    return scope.current().symbols.get(unobserved(_identity, count))


def measure(count: Value, most: Size = UNBOUNDED, also: Iterable[Value] = ()) -> Size:
    """A symbol for an integer that lies from 0 to `most`, and for the integers that are `also` equal to it."""
    if most == 0:
        return 0
    own, keys = scope.current(), [unobserved(_identity, x) for x in (count, *also)]
    if (symbol := next((own.symbols[key] for key in keys if key in own.symbols), None)) is None:
        symbol = dace.symbol(f"lg_count{own.trace.counts}", dace.int64)
        own.trace.counts += 1
        own.counts[symbol.name], own.ranges[symbol] = count, (0, most)
        if (bound := upper_bound(most, own.ranges)) is not None:
            signature = own.trace.signature
            signature.greatest[symbol.name] = bound
            signature.hints[symbol.name] = max(round(nominal(bound, signature.hints) / 2), 1)
    own.symbols |= dict.fromkeys(keys, symbol)
    return symbol


def counted_elements(count: Value) -> Size | None:
    """The size of the mask, if this is the number of its true elements."""
    if count.step and isinstance(count.operation, Reduce) and count.operation.kind == "sum":
        return next((x.type.size for x in operands_of(count.step.inputs[0], "cast") if x.dtype == BOOL), None)
    return None


def _identity(value: Value) -> Any:
    """A key that is equal for values which are computed alike, such as the masks in `X[y > 0]` and `y[y > 0]`."""
    known = scope.current().trace.identities
    for step in ancestors([value], known.__contains__):
        first = known.setdefault((step.operation.key(), *(known.get(x, x) for x in step.inputs)), step)
        known.update(zip(step.outputs, first.outputs, strict=True))
    return known.get(value, value)
