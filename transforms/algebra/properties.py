"""The structures that a matrix can be known to have."""

from __future__ import annotations

import enum

from lingraph.core.values import Value
from lingraph.library_nodes.term import compact


class Is(enum.Flag):
    """Each includes the bits of what it implies. Only a square matrix has any, unless it is zero."""

    LOWER = 1
    UPPER = 2
    SYMMETRIC = 4
    HERMITIAN = 8
    ORTHOGONAL = 16
    #: Worth trying a Cholesky factorisation on.
    LIKELY_DEFINITE = 32 | HERMITIAN
    SEMIDEFINITE = 64 | LIKELY_DEFINITE
    DEFINITE = 128 | SEMIDEFINITE
    #: Definite on the user's word, and so even after rounding.
    PROMISED = 256 | DEFINITE
    DIAGONAL = LOWER | UPPER | SYMMETRIC
    IDENTITY = 512 | DIAGONAL | DEFINITE | ORTHOGONAL
    ZERO = 1024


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
