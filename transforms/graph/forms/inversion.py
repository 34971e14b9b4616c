"""What inverting a form gives, and the inversions of dense matrices, which the others are built from."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lingraph.core.sizes import Size
from lingraph.library_nodes import Getrf, Getri, Getrs, Potrf, Potrs
from lingraph.library_nodes.slogdet import LuSlogdet
from lingraph.library_nodes.terms.term import Term, run
from lingraph.transforms.graph.algebra.solvers import ErrorPolicy
from lingraph.transforms.graph.forms.form import Dense, Form
from lingraph.transforms.graph.forms.regions import Rectangle
from lingraph.transforms.graph.forms.verify import is_inverse, one_if

#: For the parts of an algorithm that is checked. A singular part gives infinity or NaN, and so a fallback.
SILENT = ErrorPolicy("", False)


class Inversion(NamedTuple):
    """A⁻¹, and the determinant of A as a sign and the logarithm of its modulus."""

    inverse: Form
    sign: Term
    logarithm: Term
    #: The rule that found it, for reports.
    rule: str = ""
    #: Whether it is as stable as LU. Otherwise its results need a check, and it never raises.
    is_exact: bool = False


@dataclass(frozen=True)
class DenseInverse(Form):
    """The inverse of a dense matrix, by LU."""

    matrix: Term
    policy: ErrorPolicy
    trans: bool = False
    conj: bool = False

    def __post_init__(self) -> None:
        vars(self).update(rows=self.matrix.shape[-1], cols=self.matrix.shape[-1], dtype=self.matrix.dtype)

    @functools.cached_property  # or a branch that refines would factorise again
    def factors(self) -> list[Term]:
        return [*map(Term, Getrf("getrf", check=False)(self.matrix.value)[:2])]

    def times(self, x: Term) -> Term:
        lu, pivots = self.factors
        return run(self.policy(Getrs("getrs", trans=self.trans, conjugate=self.conj)), lu, x, pivots)

    def flipped(self, trans: bool, conj: bool = False) -> Form:
        return replace(self, trans=self.trans != trans, conj=self.conj != conj and self.matrix.is_complex)

    def dense(self) -> Term:
        return run(self.policy(Getri("getri")), *self.factors).flipped(self.trans, self.conj)

    def _block(self, part: Rectangle) -> Form:
        return Dense(self.dense()).block(part)


@dataclass(frozen=True)
class DefiniteInverse(Form):
    """The inverse of L Lᴴ."""

    factor: Term

    def __post_init__(self) -> None:
        vars(self).update(rows=self.factor.shape[-1], cols=self.factor.shape[-1], dtype=self.factor.dtype)

    def times(self, x: Term) -> Term:
        return run(Potrs("potrs", check=False), self.factor, x)

    def flipped(self, trans: bool, conj: bool = False) -> Form:
        return DefiniteInverse(self.factor.flipped(False, trans != conj))


def determinant(pivots: Term, is_swapped: Term | None = None) -> tuple[Term, Term]:
    """The sign and the logarithm of the product of a column."""
    signs = pivots.map("sign")
    signs = is_swapped.where(-signs, signs) if is_swapped else signs
    return signs.sum([-2], "a * b"), pivots.map("absolute").map("log").sum([-2])


def joined(parts: Sequence[Inversion], powers: Sequence[Size] = ()) -> tuple[Term, Term]:
    """The sign and the logarithm of the product of the determinants, or of these powers of them."""
    pairs = [(x.sign, x.logarithm) for x in parts]
    pairs = (
        [(s ** s.like(n), log * log.like(n)) for (s, log), n in zip(pairs, powers, strict=True)] if powers else pairs
    )
    return functools.reduce(operator.mul, (x[0] for x in pairs)), functools.reduce(operator.add, (x[1] for x in pairs))


def of_factors(inverse: Form, parts: Sequence[Inversion], powers: Sequence[Size], rule: str) -> Inversion:
    """Solving with each factor in turn is stable, unless one is singular or so large or small that a step overflows."""
    limit = np.finfo(inverse.dtype).maxexp * math.log(2) / 4
    are_mild = (x.logarithm.map("absolute").map("less_equal", x.logarithm.like(x.inverse.rows) * limit) for x in parts)
    checked = inverse.scaled(one_if(functools.reduce(operator.and_, are_mild), inverse.dtype))
    return Inversion(checked, *joined(parts, powers), rule, all(x.is_exact for x in parts))


def by_lu(matrix: Term, policy: ErrorPolicy) -> Inversion:
    inverse = DenseInverse(matrix, policy)
    found = LuSlogdet("slogdet")(*(x.value for x in inverse.factors))
    sign, logarithm = (Term(x).reshape((*x.shape, 1, 1)) for x in found)
    return Inversion(inverse, sign, logarithm, is_exact=True)


def by_cholesky(matrix: Term) -> Inversion:
    factor = run(Potrf("potrf", clean=True, check=False), matrix)
    sign, logarithm = determinant(factor.diagonal_column())
    return Inversion(DefiniteInverse(factor), sign, logarithm * 2)


def undone(form: DenseInverse) -> Inversion:
    """(A⁻¹)⁻¹ = A. It is still factorised, so that a singular A raises."""
    _, sign, logarithm, *_ = by_lu(form.matrix, SILENT)
    one = one_if(logarithm.map("isfinite"), form.dtype)
    matrix = Dense(form.matrix).flipped(form.trans, form.conj).scaled(one)
    return Inversion(
        matrix, sign.flipped(False, not form.conj) * one, -logarithm * one.real, "inverse of an inverse", True
    )


def trust(matrix: Form, inversion: Inversion) -> Term:
    """1, as long as the inversion passes any check that it needs."""
    return matrix.constant(1) if inversion.is_exact else one_if(is_inverse(matrix, inversion.inverse), matrix.dtype)


def explicit(matrix: Form, inversion: Inversion) -> Form:
    """The inverse, with the check that it needs."""
    return inversion.inverse if inversion.is_exact else inversion.inverse.scaled(trust(matrix, inversion))
