"""Solves with a large Hermitian matrix that may be indefinite, in half the operations of LU.

It is A = L D Lᴴ without pivoting, which is not always stable, and so is checked. Bunch and Kaufman's pivoting would be
stable, but LAPACK's routine for it is slower than lingraph's LU.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

from lingraph.library_nodes.banded import unmoved
from lingraph.library_nodes.ldl import Ldl
from lingraph.library_nodes.terms.term import Term, run
from lingraph.transforms.graph.forms.inversion import SILENT, DenseInverse, Inversion, determinant

#: Below this side, the check takes the time that the factorisation saves.
SMALLEST_INDEFINITE = 500


@dataclass(frozen=True)
class IndefiniteInverse(DenseInverse):
    """The inverse of a Hermitian matrix, by its LU factors without pivoting."""

    @functools.cached_property
    def factors(self) -> list[Term]:
        return [run(Ldl("ldl"), self.matrix), unmoved(self.rows)]


def by_symmetry(matrix: Term) -> Inversion:
    inverse = IndefiniteInverse(matrix, SILENT)
    return Inversion(inverse, *determinant(inverse.factors[0].diagonal_column()), "symmetric, or else LU")
