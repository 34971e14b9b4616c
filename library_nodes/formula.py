"""Straight-line code for one element, as elementwise nodes hold it.

Each line is like `t2: float64 = multiply(_x0, t1)`, and the last gives the result. `_x0` is the
element of an input. A function is NumPy's of that name, on operands that are already of the dtypes
it computes in, or one of these:

    literal(1.5)     a number
    cast(x)          x in the line's dtype
    erf(x)           the error function
    length(x)        sqrt(x), with the gradient 0 at 0
    stop_gradient(x) x, with no gradient
    iota(-1)         the element's index along an axis, counted from the last
    take(_x0, i)     element i of a whole input, which is a vector
    index(i, n)      i as an index into n elements, counted from the end if negative; else IndexError
    exponent(i)      i, or ValueError if it is negative
    exact(a, b)      the integer a, or ValueError if it differs from b
    promise(x, ok)   x, or unless ok, a ValueError with the node's origin
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from lingraph.core.errors import GraphError
from lingraph.core.values import BOOL, NUMBERS

CHECKS = {"index", "exponent", "exact", "promise"}
COSTLY = {
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "logaddexp", "power", "cbrt", "hypot"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2", "sinh", "cosh", "tanh"),
    *("arcsinh", "arccosh", "arctanh", "floor_divide", "remainder", "fmod"),
}
UFUNCS = COSTLY | {
    *("add", "subtract", "multiply", "divide", "negative", "positive", "absolute", "fabs", "sign", "conjugate"),
    *("sqrt", "square", "reciprocal", "floor", "ceil", "trunc", "rint", "copysign", "signbit"),
    *("maximum", "minimum", "fmax", "fmin", "isnan", "isinf", "isfinite"),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
    *("logical_and", "logical_or", "logical_xor", "logical_not"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"),
}
FUNCTIONS = (
    UFUNCS | CHECKS | {"literal", "cast", "iota", "take", "where", "real", "imag", "length", "stop_gradient", "erf"}
)

_LINE = re.compile(r"t(\d+): (\w+) = (\w+)\((.*)\)")
_OPERAND = re.compile(r"_x\d+|t\d+")


class Line(NamedTuple):
    function: str
    dtype: np.dtype
    arguments: tuple[str, ...]

    @property
    def operands(self) -> tuple[str, ...]:
        return () if self.function in ("literal", "iota") else self.arguments


def write(lines: Iterable[Line]) -> str:
    return "\n".join(
        f"t{i}: {line.dtype} = {line.function}({', '.join(line.arguments)})" for i, line in enumerate(lines)
    )


@functools.lru_cache(4096)
def read(code: str) -> tuple[Line, ...]:
    lines = []
    dtypes = {dtype.name: dtype for dtype in (*NUMBERS, BOOL)}
    for number, text in enumerate(code.split("\n")):
        match = _LINE.fullmatch(text)
        if not match or int(match[1]) != number or match[2] not in dtypes or match[3] not in FUNCTIONS:
            raise GraphError(f"{text!r} is not line {number} of a formula")
        lines.append(Line(match[3], dtypes[match[2]], tuple(match[4].split(", "))))
        if not all(_OPERAND.fullmatch(x) and (x[0] == "_" or int(x[1:]) < number) for x in lines[-1].operands):
            raise GraphError(f"{text!r} uses something that is neither an input nor an earlier line")
    return tuple(lines)


def cost(lines: Iterable[Line]) -> float:
    """Rough cycles for each element."""
    return 0.5 + sum((3 if line.function in COSTLY else 0.1) * (8 if line.dtype.kind == "c" else 1) for line in lines)
