"""Operators on traced Python numbers. They give Python numbers, and an integer must not wrap."""

import operator
from typing import Any

import numpy as np

from lingraph.core.guards.observer import unobserved
from lingraph.core.values import BOOL, INDEX
from lingraph.frontend import counters, scope, sizes
from lingraph.frontend.checks import demand
from lingraph.frontend.dispatch import dispatch
from lingraph.frontend.numpy.protocols import dispatch_quickly
from lingraph.frontend.scope import refusal, user_line
from lingraph.frontend.tracer import Tracer, value_of
from lingraph.library_nodes.elementwise import evaluate

#: Those that may leave 64 bits, each with the same operation on floats.
ESTIMATES: dict[np.ufunc, Any] = {
    ufunc: ufunc for ufunc in (np.add, np.subtract, np.multiply, np.power, np.negative, np.absolute, np.floor_divide)
} | {np.left_shift: lambda a, b: a * np.exp2(np.minimum(b, 64))}
#: Those that may do so within a few trips of a loop.
GROWING = np.multiply, np.power, np.left_shift
#: What Python demands of a second operand, and its complaint.
DEMANDS: dict[np.ufunc, tuple[np.ufunc, str]] = {
    **dict.fromkeys((np.floor_divide, np.remainder), (np.not_equal, "integer division or modulo by zero")),
    **dict.fromkeys((np.left_shift, np.right_shift), (np.greater_equal, "negative shift count")),
}
# A loop's position may follow these, as in "at step = 18".
TOO_LARGE = "use a float or jit's static_argnums here, since a Python integer needs more than 64 bits"
NOT_REAL = "use a complex number here, since a fractional power is taken of a negative Python number"


def operate(ufunc: np.ufunc, *operands: Any) -> Any:
    """What the operator for `ufunc` does. Unlike NumPy's function, it gives a Python number for Python numbers."""
    if not all(type(x) in (bool, int, float, complex) or (isinstance(x, Tracer) and x.weak) for x in operands):
        return dispatch_quickly(ufunc, *operands)
    if (known := unobserved(counters.operate, ufunc, operands)) is not None:
        return known
    terms = [*map(counters.affine, operands)]
    if ufunc in (*ESTIMATES, *DEMANDS) and all(x is not None and sizes.is_of_arguments(x) for x in terms):
        return ufunc(*(np.array(operator.index(x), object) for x in operands))  # only Python has this result
    if ufunc not in (np.bitwise_and, np.bitwise_or, np.bitwise_xor):  # Python counts with its truths
        operands = tuple(map(_as_count, operands))
    result = dispatch(ufunc, *operands)
    if ufunc is np.divide and _dtype(operands[1]) == INDEX and (holds := operands[1] != 0) is not True:
        result = _checked(result, holds, "division by zero")
    elif ufunc is np.divide and scope.catcher_of(ZeroDivisionError):
        demand(
            np.not_equal(operands[1], 0), ZeroDivisionError("float division by zero, which compiled code can't catch")
        )
    elif ufunc is np.power and result.dtype.kind == "f" and (holds := _has_real_power(*operands)) is not True:
        result = _checked(result, holds, NOT_REAL)
    elif result.dtype == INDEX:
        if ufunc in DEMANDS and (holds := DEMANDS[ufunc][0](operands[1], 0)) is not np.True_:
            result = _checked(result, holds, DEMANDS[ufunc][1])
        is_small = all(
            x is not None and min(map(sizes.lowest, (x, -x))) >= -(2**31) for x in map(counters.affine, operands)
        )
        if ufunc in GROWING and not (is_small and ufunc is np.multiply) and counters.is_plain_if_unrolled(result):
            raise refusal("a Python integer may need more than 64 bits")  # unrolled, Python computes it
        if ufunc in ESTIMATES and not (is_small and ufunc not in (np.power, np.left_shift)):
            # A result that has wrapped is off by a multiple of 2⁶⁴, far beyond the estimate's rounding.
            estimate = ESTIMATES[ufunc](*(Tracer.of(value_of(x, np.dtype(float))) for x in operands))
            result = _checked(result, abs(estimate - result) < 2.0**62, TOO_LARGE)
    result.weak = True
    return result


def _dtype(number: Any) -> np.dtype:
    return number.dtype if isinstance(number, Tracer) else np.dtype(type(number))


def _has_real_power(base: Any, exponent: Any) -> Any:
    """True if that is known without a check, as for `s**2` and `2.0**s`."""
    is_whole = _dtype(exponent) == INDEX or (not isinstance(exponent, Tracer) and exponent.is_integer())
    if is_whole or (not isinstance(base, Tracer) and base >= 0):
        return True
    return ~(np.less(base, 0) & np.isfinite(base) & np.less(np.floor(exponent), exponent))


def _as_count(number: Any) -> Any:
    is_truth = number.dtype == BOOL if isinstance(number, Tracer) else isinstance(number, bool)
    return Tracer.of(value_of(number, INDEX), weak=True) if is_truth else number


def _checked(result: Tracer, holds: Any, problem: str) -> Tracer:
    origin = f"arithmetic at {user_line()}: {problem}"
    return Tracer.of(evaluate("promise", result.dtype, result.value, value_of(holds), origin=origin))
