"""Kronecker products, and the matrices that a Kronecker product diagonalises."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from lingraph.core.sizes import Size, same_size, tidy
from lingraph.library_nodes.terms.term import Term
from lingraph.transforms.graph.forms.form import Dense, Form, Scaled, unscaled


def kron(a: Term, b: Term) -> Term:
    (p, q), (r, s) = a.shape[-2:], b.shape[-2:]
    spread = a.reshape((*a.shape[:-2], p, 1, q, 1)) * b.reshape((*b.shape[:-2], 1, r, 1, s))
    return spread.reshape((*spread.shape[:-4], tidy(p * r), tidy(q * s)))


@dataclass(frozen=True)
class Kronecker(Form):
    """A ⊗ B ⊗ …. `kronecker` makes one."""

    factors: tuple[Form, ...]

    def __post_init__(self) -> None:
        rows, cols = (tidy(math.prod(sides)) for sides in zip(*((x.rows, x.cols) for x in self.factors), strict=True))
        vars(self).update(rows=rows, cols=cols, dtype=self.factors[0].dtype)

    @property
    def is_square(self) -> bool:
        """Whether every factor is."""
        return all(same_size(x.rows, x.cols) for x in self.factors)

    def times(self, x: Term) -> Term:
        """Each factor acts on the first axis of X as a tensor, which then moves to the back."""
        count, sides = x.shape[-1], [factor.cols for factor in self.factors]
        for i, factor in enumerate(self.factors):
            others = tidy(math.prod((*sides[:i], *sides[i + 1 :], count)))
            x, sides[i] = factor.times(x.reshape((*x.shape[:-2], factor.cols, others))).T, factor.rows
        return x.reshape((*x.shape[:-2], count, self.rows)).T

    def flipped(self, trans: bool, conj: bool = False) -> Form:
        return Kronecker(tuple(x.flipped(trans, conj) for x in self.factors))

    def dense(self) -> Term:
        return functools.reduce(kron, (x.dense() for x in self.factors))

    def diagonal(self, k: int = 0) -> Term:
        if k or not self.is_square:
            return super().diagonal(k)
        return functools.reduce(kron, (x.diagonal() for x in self.factors))

    def absolute(self) -> Form:
        return Kronecker(tuple(x.absolute() for x in self.factors))

    def split(self, rows: Size, cols: Size) -> tuple[Form, Form] | None:
        """A and B in A ⊗ B, where A has this shape."""
        halves = ((kronecker(self.factors[:i]), kronecker(self.factors[i:])) for i in range(1, len(self.factors)))
        return next((x for x in halves if same_size(x[0].rows, rows) and same_size(x[0].cols, cols)), None)


def kronecker(forms: Iterable[Form]) -> Form:
    """The Kronecker product of one or more matrices, with their numbers taken out."""
    forms = [*forms]
    inner = [unscaled(x)[0] for x in forms]
    factors = tuple(itertools.chain(*(x.factors if isinstance(x, Kronecker) else [x] for x in inner)))
    numbers = [x.number for x in forms if isinstance(x, Scaled)]
    return functools.reduce(lambda form, c: form.scaled(c), numbers, Kronecker(factors) if factors[1:] else factors[0])


@dataclass(frozen=True)
class Spectral(Form):
    """V diag(w) Vᴴ, where V is the Kronecker product of `bases`."""

    bases: tuple[Term, ...]
    weights: Term
    is_unitary: bool = False

    def __post_init__(self) -> None:
        vars(self).update(rows=self.weights.shape[-2], cols=self.weights.shape[-2], dtype=self.weights.dtype)

    @property
    def basis(self) -> Form:
        return kronecker(map(Dense, self.bases))

    def times(self, x: Term) -> Term:
        return self.basis.times(self.weights * self.basis.H.times(x))

    def flipped(self, trans: bool, conj: bool = False) -> Form:
        bases = tuple(x.flipped(False, trans != conj) for x in self.bases)
        return replace(self, bases=bases, weights=self.weights.flipped(False, conj))

    def diagonal(self, k: int = 0) -> Term:
        return super().diagonal(k) if k else kronecker(Dense(x * x.conj()) for x in self.bases).times(self.weights)

    def scaled(self, number: Term) -> Form:
        return replace(self, weights=self.weights * number)
