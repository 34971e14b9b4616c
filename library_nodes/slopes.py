"""The derivative of each function that a formula may hold."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lingraph.library_nodes.term import Term

#: Takes the gradient g of the result y, then y and the operands. Gives g times the derivative by each operand.
Slope = Callable[..., Sequence[Any]]


def _power(g: Term, y: Term, a: Term, b: Term) -> Sequence[Term]:
    """0⁰ is 1 whatever the base, and 0 to any higher power is 0."""
    at_zero = a.equals(0)
    return (
        (~(at_zero & b.equals(0))).where(g * b * a ** (b - 1)),
        (~(at_zero & b.real.map("greater_equal", 0))).where(g * y * a.map("log")),
    )


def _extreme(g: Term, y: Term, a: Term, b: Term) -> Sequence[Term]:
    """Ties share. Where the result is NaN, neither operand has it, and 0 / 0 spreads that."""
    hits = [x.equals(y) for x in (a, b)]
    mine, theirs = (hit.astype(g.dtype) for hit in hits)
    share = g * (mine + theirs).map("minimum", 1) / (mine + theirs)
    return [(hit | y.map("isnan")).where(share) for hit in hits]


def _logaddexp(g: Term, y: Term, a: Term, b: Term) -> Sequence[Term]:
    """From their difference, because the result has lost that if they are large."""
    gap = (a.equals(b) & (a - b).map("isnan")).where(0, a - b)
    return [g * (-x.map("logaddexp", 0)).map("exp") for x in (-gap, gap)]


def _over_length(g: Term, y: Term) -> Term:
    """A length has the gradient 0 where it is 0, as an absolute value has."""
    return (~y.equals(0)).where(g / y)


# Complex operands come conjugated, which conjugates these derivatives.
ANALYTIC: dict[str, Slope] = {
    "add": lambda g, y, a, b: (g, g),
    "subtract": lambda g, y, a, b: (g, -g),
    "multiply": lambda g, y, a, b: (g * b, g * a),
    "divide": lambda g, y, a, b: (g / b, -(g / b * y)),
    "power": _power,
    "negative": lambda g, y, x: (-g,),
    "positive": lambda g, y, x: (g,),
    "square": lambda g, y, x: (g * 2 * x,),
    "sqrt": lambda g, y, x: (g * 0.5 / y,),
    "cbrt": lambda g, y, x: (g / (y * y * 3),),
    "reciprocal": lambda g, y, x: (-(g * y * y),),
    "exp": lambda g, y, x: (g * y,),
    "exp2": lambda g, y, x: (g * math.log(2) * y,),
    "expm1": lambda g, y, x: (g * x.map("exp"),),
    "log": lambda g, y, x: (g / x,),
    "log2": lambda g, y, x: (g / math.log(2) / x,),
    "log10": lambda g, y, x: (g / math.log(10) / x,),
    "log1p": lambda g, y, x: (g / (x + 1),),
    "sin": lambda g, y, x: (g * x.map("cos"),),
    "cos": lambda g, y, x: (-g * x.map("sin"),),
    "tan": lambda g, y, x: (g * (y * y + 1),),
    "arcsin": lambda g, y, x: (g / ((1 - x) * (x + 1)).map("sqrt"),),
    "arccos": lambda g, y, x: (-g / ((1 - x) * (x + 1)).map("sqrt"),),
    "arctan": lambda g, y, x: (g / (x * x + 1),),
    "sinh": lambda g, y, x: (g * x.map("cosh"),),
    "cosh": lambda g, y, x: (g * x.map("sinh"),),
    "tanh": lambda g, y, x: (g * ((1 - y) * (y + 1)),),
    "arcsinh": lambda g, y, x: (g / y.map("cosh"),),
    "arccosh": lambda g, y, x: (g / y.map("sinh"),),
    "arctanh": lambda g, y, x: (g / ((1 - x) * (x + 1)),),
}

OTHERS: dict[str, Slope] = {
    "maximum": _extreme,
    "minimum": _extreme,
    "fmax": _extreme,
    "fmin": _extreme,
    "absolute": lambda g, y, x: (g * x.map("sign"),),
    "fabs": lambda g, y, x: (g * x.map("sign"),),
    "cast": lambda g, y, x: (g,),
    "real": lambda g, y, x: (g,),
    "promise": lambda g, y, x, ok: (g, None),
    "imag": lambda g, y, x: (g * 1j,),
    "conjugate": lambda g, y, x: (g.conj(),),
    "sign": lambda g, y, x: (_over_length(g - y * (y.conj() * g).real, x.map("absolute")) if x.is_complex else None,),
    "where": lambda g, y, choice, a, b: (None, choice.where(g), (~choice).where(g)),
    "erf": lambda g, y, x: (g * (2 / math.sqrt(math.pi)) * (-(x * x)).map("exp"),),
    "length": lambda g, y, x: (_over_length(g * 0.5, y),),
    "hypot": lambda g, y, a, b: (_over_length(g * a, y), _over_length(g * b, y)),
    "arctan2": lambda g, y, a, b: [g * (x / a.map("hypot", b)) / a.map("hypot", b) for x in (b, -a)],
    "logaddexp": _logaddexp,
    "copysign": lambda g, y, a, b: (g * a.map("sign") * y.map("sign"), None),
    "remainder": lambda g, y, a, b: (g, -g * ((a - y) / b).map("rint")),
    "fmod": lambda g, y, a, b: (g, -g * ((a - y) / b).map("rint")),
}

#: Constant between their jumps, or by decree.
FLAT = {"floor", "ceil", "trunc", "rint", "floor_divide", "stop_gradient"}


def slopes(function: str, g: Term, y: Term, operands: Sequence[Term]) -> Sequence[Term | None]:
    if function in ANALYTIC:
        return ANALYTIC[function](g, y.conj(), *(x.conj() for x in operands))
    return OTHERS[function](g, y, *operands)
