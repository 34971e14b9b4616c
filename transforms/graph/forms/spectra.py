"""Inverts a sum of Kronecker products by the eigenvectors of their factors."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from lingraph.library_nodes import Eigh, Potrf, Trsm
from lingraph.library_nodes.terms.term import Term, run
from lingraph.transforms.graph.forms.banded import multiple_of_identity
from lingraph.transforms.graph.forms.form import Form, unscaled
from lingraph.transforms.graph.forms.inversion import (
    Inversion,
    determinant,
)
from lingraph.transforms.graph.forms.kronecker import Kronecker, Spectral, kron
from lingraph.transforms.graph.forms.sums import terms_of


def by_eigenvectors(form: Form) -> Inversion | None:
    """For a sum of Kronecker products and a multiple of I, with at most two Hermitian matrices in each place.

    One basis V makes both of those diagonal. The Kronecker product of these bases then makes the whole sum so.
    """
    terms = [*map(unscaled, terms_of(form))]
    products = [x for x, _ in terms if isinstance(x, Kronecker) and x.is_square]
    if len({tuple(x.rows for x in each.factors) for each in products}) != 1:
        return None
    shifts = [multiple_of_identity(x) for x, _ in terms if x not in products]
    if not all(shifts):
        return None
    bases, spectra, logarithm = [], [], form.constant(0).real
    for place in zip(*(x.factors for x in products), strict=True):
        has_identity = bool(shifts) or any(map(multiple_of_identity, place))
        if not (found := _common_basis(place, has_identity)):
            return None
        bases.append(found[0]), spectra.append(found[1])  # type: ignore[func-returns-value]
        logarithm += found[2] * (logarithm.like(form.rows) / logarithm.like(place[0].rows))
    numbers = (c for x, c in terms if x in products)
    parts = [functools.reduce(kron, each) * c for each, c in zip(zip(*spectra, strict=True), numbers, strict=True)]
    values = functools.reduce(operator.add, [*parts, *filter(None, shifts)])
    sign, own = determinant(values)
    inverse = Spectral(tuple(bases), values.map("reciprocal"), is_unitary=bool(shifts))
    return Inversion(inverse, sign, own + logarithm, "Kronecker eigenvectors")


def _common_basis(matrices: Sequence[Form], has_identity: bool) -> tuple[Term, list[Term], Term] | None:
    """V, the diagonal of Vᴴ A V for each A, and log det M. M is the last of the matrices or I, and Vᴴ M V = I."""
    distinct = [x for i, x in enumerate(matrices) if not multiple_of_identity(x) and x not in matrices[:i]]
    if len(distinct) + has_identity > 2:
        return None
    ones = matrices[0].constant(1, matrices[0].rows, 1)
    a, logarithm = distinct[0].dense() if distinct else ones.as_diagonal(), ones.real.like(0)
    if distinct[1:]:
        factor, solve = run(Potrf("potrf", clean=True, check=False), distinct[1].dense()), Trsm("trsm", check=False)
        a, logarithm = run(solve, factor, run(solve, factor, a).H), determinant(factor.diagonal_column())[1] * 2
    values, basis = map(Term, Eigh("eigh", check=False)(a.value)[:2])
    basis = run(solve.replace(trans=True, conjugate=True), factor, basis) if distinct[1:] else basis
    own = values.as_row().T.astype(a.dtype)
    return basis, [own if x in distinct[:1] else ones * (multiple_of_identity(x) or 1) for x in matrices], logarithm
