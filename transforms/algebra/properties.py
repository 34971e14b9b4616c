"""The structures that a matrix can be known to have."""

from __future__ import annotations

import enum

from lingraph.core.values import Value
from lingraph.library_nodes.term import compact


class Is(enum.Flag):
    """Each includes the bits of what it implies. Only a square matrix has any, unless it is zero."""

    LOWER, UPPER, SYMMETRIC, HERMITIAN, ORTHOGONAL, ZERO = 1, 2, 4, 8, 16, 32
    _LIKELY, _NOT_NEGATIVE, _POSITIVE, _PROMISED, _ONES = 64, 128, 256, 512, 1024
    #: Worth trying a Cholesky factorisation on.
    LIKELY_DEFINITE = _LIKELY | HERMITIAN
    SEMIDEFINITE = _NOT_NEGATIVE | LIKELY_DEFINITE
    DEFINITE = _POSITIVE | SEMIDEFINITE
    #: Definite on the user's word, and so even after rounding.
    PROMISED = _PROMISED | DEFINITE
    DIAGONAL = LOWER | UPPER | SYMMETRIC
    IDENTITY = _ONES | DIAGONAL | DEFINITE | ORTHOGONAL


NOTHING = Is(0)
TRIANGLES = Is.LOWER | Is.UPPER
SYMMETRIES = Is.SYMMETRIC | Is.HERMITIAN

PROMISES = {
    "spd": Is.PROMISED,
    "psd": Is.SEMIDEFINITE,
    "symmetric": Is.SYMMETRIC,
    "hermitian": Is.HERMITIAN,
    "lower": Is.LOWER,
    "upper": Is.UPPER,
    "diagonal": Is.DIAGONAL,
    "orthogonal": Is.ORTHOGONAL,
}


def mirrored(known: Is) -> Is:
    """What the transpose is."""
    return known ^ TRIANGLES if known & TRIANGLES in (Is.LOWER, Is.UPPER) else known


def part(known: Is) -> str:
    return "lower" if Is.LOWER in known else "upper" if Is.UPPER in known else "all"


def name(known: Is) -> str:
    """The one that says most."""
    order = Is.ZERO, Is.IDENTITY, Is.DIAGONAL, Is.LOWER, Is.UPPER, Is.DEFINITE, Is.SEMIDEFINITE, Is.LIKELY_DEFINITE
    found = (str(x.name) for x in (*order, Is.SYMMETRIC, Is.HERMITIAN, Is.ORTHOGONAL) if x in known)
    return next(found, "").lower().replace("_", " ")


def is_number(value: Value) -> bool:
    """Whether it has one element for each matrix that it is broadcast to."""
    return set(compact(value).shape[-2:]) <= {1}
