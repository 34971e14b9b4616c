"""What takes two forms, or turns one into another."""

from __future__ import annotations

import functools
import operator
from dataclasses import replace

from lingraph.core.sizes import difference, is_fixed
from lingraph.library_nodes.terms.term import Term
from lingraph.transforms.graph.forms import banded
from lingraph.transforms.graph.forms.banded import (
    MOST_DIAGONALS,
    Banded,
    BandTimes,
    is_diagonal,
    is_zero,
    multiple_of_identity,
    zeros,
)
from lingraph.transforms.graph.forms.contraction import contracted
from lingraph.transforms.graph.forms.form import Dense, Form, Scaled, unscaled
from lingraph.transforms.graph.forms.kronecker import Kronecker, Spectral, kron, kronecker
from lingraph.transforms.graph.forms.sums import Placed, Product, Sum, low_rank, placed, terms_of, total

#: A dense block with up to so many rows and columns may count as a part of a band.
LARGEST_IN_BAND = 16
#: Limits on the time to compile: the terms of a sum, and the products of pairs that multiplying out may take.
MOST_TERMS, MOST_PAIRS = 256, 1024


def product(a: Form, b: Form) -> Form | None:
    """A B, if it has a form of the same kinds."""
    if is_zero(a) or is_zero(b):
        return zeros(a.rows, b.cols, a.dtype)
    for one, other in (a, b), (b, a):
        if number := multiple_of_identity(one):
            return other.scaled(number)
    match a, b:
        case (Scaled(), _) | (_, Scaled()):
            (left, c), (right, d) = unscaled(a), unscaled(b)
            return (found := product(left, right)) and found.scaled(c * d)
        case Banded(), Banded() if len(a.diagonals) * len(b.diagonals) <= MOST_PAIRS:
            return banded.product(a, b)
        case Kronecker(), Kronecker() if [x.cols for x in a.factors] == [x.rows for x in b.factors]:
            return kronecker(map(_any_product, a.factors, b.factors))
        case Spectral(), Spectral() if a.bases == b.bases and a.is_unitary:
            return replace(a, weights=a.weights * b.weights)
        case _, Product() if not isinstance(a, Dense):
            return low_rank(a.times(b.halves[0]), b.halves[1])
        case Product(), _ if not isinstance(b, Dense):
            return low_rank(a.halves[0], b.T.times(a.halves[1].T).T)
        case (Sum(), _) | (_, Sum()) if len(terms_of(a)) * len(terms_of(b)) <= MOST_PAIRS:
            parts = [product(x, y) for x in terms_of(a) for y in terms_of(b)]
            return total(filter(None, parts)) if all(parts) else None
        case Placed(), _ if isinstance(b, Placed) or is_diagonal(b):
            return _of_blocks(a, b)
        case _, Placed() if is_diagonal(a):
            return _of_blocks(b.flipped(True), a).T
        case Banded(), _:
            return BandTimes(a, b)
        case _, Banded():
            return BandTimes(b.flipped(True), a.T, trans=True)
    return None


def _any_product(a: Form, b: Form) -> Form:
    return product(a, b) or Dense(a.times(b.dense()))


def _of_blocks(a: Placed, b: Form) -> Form:
    """A B, where B is one block too, or diagonal."""
    inside = b.part if isinstance(b, Placed) else a.part._replace(top=a.part.left, rows=a.part.cols)
    met = inside._replace(top=a.part.left, rows=a.part.cols)
    return placed(_any_product(a.inner, b.block(met)), met._replace(top=a.part.top, rows=a.part.rows), a.rows, b.cols)


def inner(a: Form, b: Form) -> Term:
    """Σ A[i, j] B[i, j], as a 1×1 matrix."""
    order = Banded, Sum, Scaled, Placed, Product, Kronecker, Form
    a, b = sorted((a, b), key=lambda x: [isinstance(x, kind) for kind in order].index(True))
    match a:
        case Banded():
            sums = [(column * b.diagonal(k)).sum([-2]) for k, column in a.diagonals.items()]
            return functools.reduce(operator.add, sums or [a.constant(0, 1, 1)])
        case Sum():
            return functools.reduce(operator.add, (inner(term, b) for term in a.terms))
        case Scaled():
            return inner(a.inner, b) * a.number
        case Placed():
            return inner(a.inner, b.block(a.part))
        case Product():
            return (a.halves[0] * b.times(a.halves[1].T)).sum([-2, -1])
        case Kronecker():
            return inner(kronecker(a.factors[:-1]), contracted(b, a.factors[-1], True))
    return (a.dense() * b.dense()).sum([-2, -1])


def as_banded(form: Form) -> Banded | None:
    """The same matrix as one band, if it is made of bands and small blocks."""
    found = _as_banded(form)
    return found if found and len(found.diagonals) <= MOST_DIAGONALS else None


def _as_banded(form: Form) -> Banded | None:
    match form:
        case Banded():
            return form
        case Scaled() if band := as_banded(form.inner):
            return band.scaled(form.number)
        case Placed() if is_fixed(offset := difference(form.part.left, form.part.top)) and (
            band := as_banded(form.inner)
        ):
            room = form.part.top, form.rows - form.part.bottom
            return Banded.of(form, ((k + offset, x.padded(-2, *room)) for k, x in band.diagonals.items()))
        case Sum() if all(bands := [*map(as_banded, form.terms)]):
            return Banded.of(form, (pair for band in filter(None, bands) for pair in band.diagonals.items()))
        case Kronecker() if form.is_square and all(bands := [*map(as_banded, form.factors)]):
            return functools.reduce(_kronecker_band, bands)
    if is_fixed(form.rows, form.cols) and max(form.rows, form.cols) <= LARGEST_IN_BAND:
        return Banded.of(form, ((k, form.diagonal(k)) for k in range(1 - form.rows, form.cols)))
    return None


def _kronecker_band(a: Banded | None, b: Banded | None) -> Banded | None:
    if (
        not a
        or not b
        or len(a.diagonals) * len(b.diagonals) > MOST_PAIRS
        or not (is_fixed(b.rows) or a.lower == a.upper == 0)
    ):
        return None
    parts = ((int(j * b.rows) + k, kron(x, y)) for j, x in a.diagonals.items() for k, y in b.diagonals.items())
    return Banded.of(Kronecker((a, b)), parts)
