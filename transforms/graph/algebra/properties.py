"""The structures that a matrix can be known to have."""

import enum

from lingraph.core.values import Value
from lingraph.library_nodes.terms.term import compact


class Is(enum.Flag):
    """The structures of a matrix, as flags. Each includes those that it implies. Only ZERO fits a non-square matrix."""

    LOWER, UPPER, SYMMETRIC, HERMITIAN, ORTHOGONAL, ZERO = 1, 2, 4, 8, 16, 32
    _LIKELY, _NOT_NEGATIVE, _POSITIVE, _ASSUMED, _ONES = 64, 128, 256, 512, 1024
    #: Worth trying a Cholesky factorisation on.
    LIKELY_DEFINITE = _LIKELY | HERMITIAN
    SEMIDEFINITE = _NOT_NEGATIVE | LIKELY_DEFINITE
    DEFINITE = _POSITIVE | SEMIDEFINITE
    #: Definite on the user's word, and so even after rounding.
    ASSUMED_DEFINITE = _ASSUMED | DEFINITE
    DIAGONAL = LOWER | UPPER | SYMMETRIC
    IDENTITY = _ONES | DIAGONAL | DEFINITE | ORTHOGONAL

    def flipped(self, trans: bool) -> "Is":
        """The structure of the transpose if `trans`, in which lower and upper change places."""
        return self ^ TRIANGLES if trans and self & TRIANGLES in (Is.LOWER, Is.UPPER) else self


NOTHING = Is(0)
TRIANGLES = Is.LOWER | Is.UPPER
SYMMETRIES = Is.SYMMETRIC | Is.HERMITIAN

ASSUMPTIONS = {
    "spd": Is.ASSUMED_DEFINITE,
    "psd": Is.SEMIDEFINITE,
    "symmetric": Is.SYMMETRIC,
    "hermitian": Is.HERMITIAN,
    "lower": Is.LOWER,
    "upper": Is.UPPER,
    "diagonal": Is.DIAGONAL,
    "orthogonal": Is.ORTHOGONAL,
}


def part(known: Is) -> str:
    """The part of the matrix that may be nonzero: "lower", "upper" or "all"."""
    return "lower" if Is.LOWER in known else "upper" if Is.UPPER in known else "all"


def name(known: Is) -> str:
    """The name of the most specific structure in `known`, for reports."""
    order = Is.ZERO, Is.IDENTITY, Is.DIAGONAL, Is.LOWER, Is.UPPER, Is.DEFINITE, Is.SEMIDEFINITE, Is.LIKELY_DEFINITE
    found = (str(x.name) for x in (*order, Is.SYMMETRIC, Is.HERMITIAN, Is.ORTHOGONAL) if x in known)
    return next(found, "").lower().replace("_", " ")


def is_number(value: Value) -> bool:
    """Whether the value is one number for each matrix that it is broadcast to."""
    return set(compact(value).shape[-2:]) <= {1}
