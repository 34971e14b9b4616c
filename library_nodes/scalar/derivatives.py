"""The derivative rules that are too long for an entry of `table.py`. They take Terms."""

from collections.abc import Sequence

from lingraph.core.operation import AnyTerm as Term


def power(g: Term, y: Term, a: Term, b: Term) -> Sequence[Term]:
    """For y = aᵇ: g b aᵇ⁻¹ and g y log a. At a = 0, the first is 0 if b is 0, and the second if b isn't negative."""
    at_zero = a.equals(0)
    return (
        (~(at_zero & b.equals(0))).where(g * b * a ** (b - 1)),
        (~(at_zero & b.real.map("greater_equal", 0))).where(g * y * a.map("log")),
    )


def extreme(g: Term, y: Term, a: Term, b: Term) -> Sequence[Term]:
    """For max and min: g goes to the operand that equals y, or half to each. Where y is NaN, both get NaN."""
    hits = [x.equals(y) for x in (a, b)]
    mine, theirs = (hit.astype(g.dtype) for hit in hits)
    share = g * (mine + theirs).map("minimum", 1) / (mine + theirs)
    return [(hit | y.map("isnan")).where(share) for hit in hits]


def logaddexp(g: Term, y: Term, a: Term, b: Term) -> Sequence[Term]:
    """g σ(a - b) and g σ(b - a), for the logistic σ. It avoids y, which loses that difference if a and b are large."""
    gap = (a.equals(b) & (a - b).map("isnan")).where(0, a - b)
    return [g * (-x.map("logaddexp", 0)).map("exp") for x in (-gap, gap)]


def over_length(g: Term, y: Term) -> Term:
    """g / y for a length y. A length has the gradient 0 where it is 0, as an absolute value has."""
    return (~y.equals(0)).where(g / y)


def arctan2(g: Term, y: Term, a: Term, b: Term) -> Sequence[Term]:
    """g b / (a² + b²) and -g a / (a² + b²). It divides by the hypotenuse twice, because the square may overflow."""
    return [g * (x / a.map("hypot", b)) / a.map("hypot", b) for x in (b, -a)]


def remainder(g: Term, y: Term, a: Term, b: Term) -> Sequence[Term]:
    """For y = a - q b with an integer q: g and -g q."""
    return g, -g * ((a - y) / b).map("rint")


def sign(g: Term, y: Term, x: Term) -> Sequence[Term | None]:
    """For a complex y = x / |x|: (g - y Re(conj(y) g)) / |x|. A real sign is constant."""
    return (over_length(g - y * (y.conj() * g).real, x.map("absolute")) if x.is_complex else None,)
