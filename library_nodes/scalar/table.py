"""Every function that a formula may hold. An entry is all that tracing, gradients and both back ends need."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lingraph.core.errors import GradientError
from lingraph.core.operation import AnyTerm
from lingraph.core.values import BOOL
from lingraph.library_nodes.scalar import derivatives as rules

#: Takes the gradient g of the result y, then y and the operands, as Terms. Gives g times the derivative by each
#: operand, or None for one that has none.
Derivative = Callable[..., Sequence[Any]]


def same(dtype: np.dtype) -> np.dtype:
    """The dtype rule for a result of the operands' dtype."""
    return dtype


def truth(dtype: np.dtype) -> np.dtype:
    """The dtype rule for a boolean result."""
    return BOOL


def real(dtype: np.dtype) -> np.dtype:
    """The dtype rule for a real result of the operands' precision."""
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def flat(g: AnyTerm, y: AnyTerm, *operands: AnyTerm) -> Sequence[None]:
    """The derivative of a function that is constant between its jumps."""
    return [None] * len(operands)


@dataclass(frozen=True)
class Scalar:
    """A function on one element: its name, dtype rule, cost and derivative."""

    #: Its name in formulas. Saved graphs hold it, so it never changes.
    name: str
    #: With None, a gradient through it is refused.
    derivative: Derivative | None = None
    #: The ufunc whose calls it traces. That decides which dtypes the operands are converted to.
    ufunc: np.ufunc | None = None
    #: A C++ expression in which `{0}` and `{1}` are the operands. By default, its namesake in `pure/functions.h`.
    kernel: str = ""
    #: The result's dtype from the operands', where a rule applies it with `Term.map`.
    dtype: Callable[[np.dtype], np.dtype] = same
    #: Whether it takes about as long as exp.
    is_costly: bool = False
    #: Whether it is complex differentiable. Its rule then gets conjugated operands, which conjugates the derivative.
    is_holomorphic: bool = False
    #: Whether it may raise. Its kernel then takes the error context first.
    checks: bool = False
    #: Whether `explain` counts it as an operation. It counts every ufunc.
    is_arithmetic: bool = False

    @property
    def flops(self) -> bool:
        return self.is_arithmetic or self.ufunc is not None

    def gradients(self, g: AnyTerm, y: AnyTerm, operands: Sequence[AnyTerm]) -> Sequence[AnyTerm | None]:
        """The gradient of each operand, given the gradient g of the result y. Raises GradientError without a rule."""
        if self.derivative is None:
            raise GradientError(f"{self.name} has no derivative")
        return self.derivative(g, *(x.conj() if self.is_holomorphic else x for x in (y, *operands)))


def numpy(ufunc: np.ufunc, derivative: Derivative | None = None, **settings: Any) -> Scalar:
    """The entry for a NumPy ufunc, under its own name."""
    return Scalar(ufunc.__name__, derivative, ufunc, **settings)


def algebraic(ufunc: np.ufunc, derivative: Derivative) -> Scalar:
    """The entry for a holomorphic ufunc that is cheap, like arithmetic."""
    return numpy(ufunc, derivative, is_holomorphic=True)


def analytic(ufunc: np.ufunc, derivative: Derivative) -> Scalar:
    """The entry for a holomorphic ufunc that is costly, like exp."""
    return numpy(ufunc, derivative, is_holomorphic=True, is_costly=True)


ENTRIES = (
    algebraic(np.add, lambda g, y, a, b: (g, g)),
    algebraic(np.subtract, lambda g, y, a, b: (g, -g)),
    algebraic(np.multiply, lambda g, y, a, b: (g * b, g * a)),
    algebraic(np.divide, lambda g, y, a, b: (g / b, -(g / b * y))),
    algebraic(np.negative, lambda g, y, x: (-g,)),
    algebraic(np.positive, lambda g, y, x: (g,)),
    algebraic(np.square, lambda g, y, x: (g * 2 * x,)),
    algebraic(np.sqrt, lambda g, y, x: (g * 0.5 / y,)),
    algebraic(np.reciprocal, lambda g, y, x: (-(g * y * y),)),
    analytic(np.power, rules.power),
    analytic(np.cbrt, lambda g, y, x: (g / (y * y * 3),)),
    analytic(np.exp, lambda g, y, x: (g * y,)),
    analytic(np.exp2, lambda g, y, x: (g * math.log(2) * y,)),
    analytic(np.expm1, lambda g, y, x: (g * x.map("exp"),)),
    analytic(np.log, lambda g, y, x: (g / x,)),
    analytic(np.log2, lambda g, y, x: (g / math.log(2) / x,)),
    analytic(np.log10, lambda g, y, x: (g / math.log(10) / x,)),
    analytic(np.log1p, lambda g, y, x: (g / (x + 1),)),
    analytic(np.sin, lambda g, y, x: (g * x.map("cos"),)),
    analytic(np.cos, lambda g, y, x: (-g * x.map("sin"),)),
    analytic(np.tan, lambda g, y, x: (g * (y * y + 1),)),
    analytic(np.arcsin, lambda g, y, x: (g / ((1 - x) * (x + 1)).map("sqrt"),)),
    analytic(np.arccos, lambda g, y, x: (-g / ((1 - x) * (x + 1)).map("sqrt"),)),
    analytic(np.arctan, lambda g, y, x: (g / (x * x + 1),)),
    analytic(np.sinh, lambda g, y, x: (g * x.map("cosh"),)),
    analytic(np.cosh, lambda g, y, x: (g * x.map("sinh"),)),
    analytic(np.tanh, lambda g, y, x: (g * ((1 - y) * (y + 1)),)),
    analytic(np.arcsinh, lambda g, y, x: (g / y.map("cosh"),)),
    analytic(np.arccosh, lambda g, y, x: (g / y.map("sinh"),)),
    analytic(np.arctanh, lambda g, y, x: (g / ((1 - x) * (x + 1)),)),
    numpy(np.hypot, lambda g, y, a, b: [rules.over_length(g * x, y) for x in (a, b)], is_costly=True),
    numpy(np.arctan2, rules.arctan2, is_costly=True),
    numpy(np.logaddexp, rules.logaddexp, is_costly=True),
    numpy(np.floor_divide, flat, is_costly=True),
    *(numpy(ufunc, rules.remainder, is_costly=True) for ufunc in (np.remainder, np.fmod)),
    *(numpy(ufunc, rules.extreme) for ufunc in (np.maximum, np.minimum, np.fmax, np.fmin)),
    *(numpy(ufunc, lambda g, y, x: (g * x.map("sign"),), dtype=real) for ufunc in (np.absolute, np.fabs)),
    *(numpy(ufunc, flat) for ufunc in (np.floor, np.ceil, np.trunc, np.rint)),
    numpy(np.conjugate, lambda g, y, x: (g.conj(),)),
    numpy(np.sign, rules.sign),
    numpy(np.copysign, lambda g, y, a, b: (g * a.map("sign") * y.map("sign"), None)),
    *(numpy(x, dtype=truth) for x in (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)),
    *(numpy(ufunc, dtype=truth) for ufunc in (np.logical_and, np.logical_or, np.logical_xor, np.logical_not)),
    *(numpy(ufunc, dtype=truth) for ufunc in (np.isnan, np.isinf, np.isfinite, np.signbit)),
    *map(numpy, (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert, np.left_shift, np.right_shift)),
    Scalar("real", lambda g, y, x: (g,), dtype=real),
    Scalar("imag", lambda g, y, x: (g * 1j,), dtype=real),
    Scalar("where", lambda g, y, choice, a, b: (None, choice.where(g), (~choice).where(g))),
    Scalar("erf", lambda g, y, x: (g * (2 / math.sqrt(math.pi)) * (-(x * x)).map("exp"),)),
    Scalar("erfc", lambda g, y, x: (g * (-2 / math.sqrt(math.pi)) * (-(x * x)).map("exp"),), is_costly=True),
    # ndtri(p) is the quantile of the standard normal distribution.
    Scalar("ndtri", lambda g, y, p: (g * math.sqrt(2 * math.pi) * (y * y * 0.5).map("exp"),), is_costly=True),
    Scalar("gamma", lambda g, y, x: (g * y * x.map("digamma"),), is_costly=True),
    Scalar("gammaln", lambda g, y, x: (g * x.map("digamma"),), is_costly=True),
    Scalar("digamma", lambda g, y, x: (g * x.map("trigamma"),), is_costly=True),
    Scalar("trigamma", is_costly=True),
    numpy(np.nextafter, lambda g, y, a, b: (g, None)),
    # length(x) is sqrt(x), with the gradient 0 at 0.
    Scalar("length", lambda g, y, x: (rules.over_length(g * 0.5, y),), is_arithmetic=True),
    Scalar("stop_gradient", flat),
    # cast(x) is x in the line's dtype, and literal(1.5) is a number.
    Scalar("cast", lambda g, y, x: (g,)),
    Scalar("literal"),
    # iota(-1) is the element's index along an axis, counted from the last.
    Scalar("iota"),
    # take(_x0, i) is element i of a whole input, which is a vector. Elementwise has its derivative.
    Scalar("take"),
    # element(_x0, 5) is one element of an input of Unrolled.
    Scalar("element"),
    # plus_product(s, a, b) is s + a b for real numbers, which may be rounded only once.
    Scalar(
        "plus_product",
        lambda g, y, s, a, b: (g, g * b, g * a),
        kernel="lg::plus_product({}, {}, {})",
        is_arithmetic=True,
    ),
    # index(i, n) is i as an index into n elements, counted from the end if it is negative. Else IndexError.
    Scalar("index", checks=True),
    # exponent(i) is i, or ValueError if it is negative.
    Scalar("exponent", checks=True),
    # exact(a, b) is the integer a, or ValueError if it differs from b.
    Scalar("exact", checks=True),
    # promise(x, ok) is x, or unless ok, a ValueError whose message is the node's origin.
    Scalar("promise", lambda g, y, x, ok: (g, None), checks=True),
)
SCALARS = {scalar.name: scalar for scalar in ENTRIES}
