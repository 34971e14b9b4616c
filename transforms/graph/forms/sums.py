"""Sums and products of forms. A block matrix is a sum of blocks in their places, and a low-rank one is a product."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from lingraph.core.layout import Layout
from lingraph.core.sizes import Size, broadcast, difference, is_fixed, nominal, tidy
from lingraph.library_nodes.terms.term import Term
from lingraph.transforms.graph.forms.banded import Banded, is_zero, zeros
from lingraph.transforms.graph.forms.form import Dense, Form, masked, shifted, unscaled
from lingraph.transforms.graph.forms.regions import Rectangle


@dataclass(frozen=True)
class Placed(Form):
    """A matrix that is zero but for one block."""

    rows: Size
    cols: Size
    inner: Form
    part: Rectangle

    def __post_init__(self) -> None:
        vars(self).update(dtype=self.inner.dtype)

    def times(self, x: Term) -> Term:
        return Sum((self,)).times(x)

    def flipped(self, trans: bool, conj: bool = False) -> Placed:
        return Placed(*self.whole.flipped(trans)[2:], self.inner.flipped(trans, conj), self.part.flipped(trans))

    def dense(self) -> Term:
        return Sum((self,)).dense()

    def diagonal(self, k: int = 0) -> Term:
        if not is_fixed(offset := difference(self.part.left, self.part.top)):
            return super().diagonal(k)
        if not Banded.of(self.inner, [(k - offset, self.constant(0))]).diagonals:
            return self.constant(0, self.rows, 1)
        return self.inner.diagonal(k - offset).padded(-2, self.part.top, self.rows - self.part.bottom)

    def _block(self, part: Rectangle) -> Form:
        if part.misses(self.part):
            return zeros(part.rows, part.cols, self.dtype)
        if not (common := part.overlap(self.part)):
            return super()._block(part)
        inner = self.inner.block(common.moved(-self.part.top, -self.part.left))
        return placed(inner, common.moved(-part.top, -part.left), part.rows, part.cols)

    def scaled(self, number: Term) -> Form:
        return Placed(self.rows, self.cols, self.inner.scaled(number), self.part)

    def absolute(self) -> Form:
        return Placed(self.rows, self.cols, self.inner.absolute(), self.part)


def placed(inner: Form, part: Rectangle, rows: Size, cols: Size) -> Form:
    """The matrix of this shape that has `inner` in one rectangle, and zeros elsewhere."""
    if part == Rectangle(0, 0, rows, cols):
        return inner
    pieces = [
        (x.inner, x.part.moved(part.top, part.left)) if isinstance(x, Placed) else (x, part) for x in terms_of(inner)
    ]
    return total([zeros(rows, cols, inner.dtype), *(Placed(rows, cols, *piece) for piece in pieces)])


def without(form: Form, hole: Rectangle) -> Form | None:
    """The matrix with zeros in a rectangle, or None if it depends on the symbols which of its blocks that touches."""
    kept: list[Form] = [zeros(form.rows, form.cols, form.dtype)]
    for term in terms_of(form):
        part = term.part if isinstance(term, Placed) else term.whole
        if is_zero(term.block(hole)):
            kept.append(term)
        elif isinstance(term, Banded):
            kept.append(term.without(hole))
        elif common := part.overlap(hole):
            kept += (placed(term.block(strip), strip, form.rows, form.cols) for strip in part.around(common))
        else:
            return None
    return total(kept)


@dataclass(frozen=True)
class Sum(Form):
    """A sum of matrices of one shape. `total` makes one."""

    terms: tuple[Form, ...]

    def __post_init__(self) -> None:
        vars(self).update(rows=self.terms[0].rows, cols=self.terms[0].cols, dtype=self.terms[0].dtype)

    def times(self, x: Term) -> Term:
        def of_block(term: Placed) -> tuple[Rectangle, Term]:
            result = term.inner.times(x.sliced(-2, term.part.left, term.part.cols))
            return term.part._replace(left=0, cols=x.shape[-1]), result

        return self._added(x.shape[-1], lambda term: term.times(x), of_block)

    def dense(self) -> Term:
        return self._added(self.cols, lambda term: term.dense(), lambda term: (term.part, term.inner.dense()))

    def _added(
        self, cols: Size, of_whole: Callable[[Form], Term], of_block: Callable[[Placed], tuple[Rectangle, Term]]
    ) -> Term:
        """Adds up something of each term. That of a block is added in its place."""
        wholes = [of_whole(term) for term in self.terms if not isinstance(term, Placed)]
        blocks = [of_block(term) for term in self.terms if isinstance(term, Placed)]
        batch = broadcast(x.shape[:-2] for x in (*wholes, *(block for _, block in blocks))) or ()
        result = functools.reduce(operator.add, wholes or [self.constant(0)]).broadcast_to((*batch, self.rows, cols))
        for count, (part, block) in enumerate(blocks):
            is_first = not wholes and all(part.misses(earlier) for earlier, _ in blocks[:count])
            layout: Layout = part.layout(result.shape)
            result = result.updated(layout, block if is_first else result.view(layout) + block)
        return result

    def flipped(self, trans: bool, conj: bool = False) -> Form:
        return Sum(tuple(term.flipped(trans, conj) for term in self.terms))

    def diagonal(self, k: int = 0) -> Term:
        return functools.reduce(operator.add, (term.diagonal(k) for term in self.terms))

    def _block(self, part: Rectangle) -> Form:
        return total(term.block(part) for term in self.terms)

    def scaled(self, number: Term) -> Form:
        return Sum(tuple(term.scaled(number) for term in self.terms))

    def absolute(self) -> Form:
        return Sum(tuple(term.absolute() for term in self.terms))


def terms_of(form: Form) -> tuple[Form, ...]:
    """The terms of a sum. Zero has none."""
    return form.terms if isinstance(form, Sum) else () if is_zero(form) else (form,)


def total(forms: Iterable[Form]) -> Form:
    """The sum of one or more matrices, in which all bands are joined."""
    first, *_ = given = [*forms]
    terms = [term for form in given for term in terms_of(form)]
    bands = Banded.of(first, (pair for term in terms if isinstance(term, Banded) for pair in term.diagonals.items()))
    others = [term for term in terms if not isinstance(term, Banded)]
    terms = [bands, *others] if bands.diagonals or not others else others
    return Sum(tuple(terms)) if terms[1:] else terms[0]


@dataclass(frozen=True)
class Product(Form):
    """A product that is not multiplied out."""

    factors: tuple[Form, ...]

    def __post_init__(self) -> None:
        vars(self).update(rows=self.factors[0].rows, cols=self.factors[-1].cols, dtype=self.factors[0].dtype)

    @functools.cached_property
    def halves(self) -> tuple[Term, Term]:
        """L and R in L R, cut where the product is narrowest."""
        cut = min(range(1, len(self.factors)), key=lambda cut: nominal(self.factors[cut].rows))
        left, right = self.factors[:cut], [x.T for x in self.factors[cut:][::-1]]
        first, second = (functools.reduce(lambda x, f: f.times(x), fs[-2::-1], fs[-1].dense()) for fs in (left, right))
        return first, second.T

    def times(self, x: Term) -> Term:
        return functools.reduce(lambda x, factor: factor.times(x), self.factors[::-1], x)

    def flipped(self, trans: bool, conj: bool = False) -> Form:
        return Product(tuple(x.flipped(trans, conj) for x in self.factors[:: -1 if trans else 1]))

    def dense(self) -> Term:
        return self.halves[0] @ self.halves[1]

    def diagonal(self, k: int = 0) -> Term:
        left, right = self.halves
        return masked((left * shifted(right.T, k, self.rows)).sum([-1]), k, self.rows, self.cols)

    def _block(self, part: Rectangle) -> Form:
        first, *middle, last = self.factors
        rows, cols = part._replace(left=0, cols=first.cols), part._replace(top=0, rows=last.rows)
        return lazy_product(first.block(rows), *middle, last.block(cols))

    def absolute(self) -> Form:
        return Product(tuple(x.absolute() for x in self.factors))


def lazy_product(*factors: Form) -> Form:
    is_void = any(map(is_zero, factors))
    return zeros(factors[0].rows, factors[-1].cols, factors[0].dtype) if is_void else Product(factors)


def low_rank(left: Term, right: Term) -> Product:
    return Product((Dense(left), Dense(right)))


def thin_part(form: Form) -> tuple[Form, Term, Term] | None:
    """E, L and R in E + L R."""
    pairs = [(x.halves[0], x.halves[1] * c) for x, c in map(unscaled, terms_of(form)) if isinstance(x, Product)]
    rest = [term for term in terms_of(form) if not isinstance(unscaled(term)[0], Product)]
    if not pairs or not rest:
        return None
    return total(rest), _beside([x for x, _ in pairs]), _beside([x.T for _, x in pairs]).T


def _beside(matrices: Sequence[Term]) -> Term:
    """The matrices side by side."""
    whole, start, parts = tidy(sum(x.shape[-1] for x in matrices)), 0, []
    for x in matrices:
        parts.append(placed(Dense(x), Rectangle(0, start, *x.shape[-2:]), x.shape[-2], whole))
        start = tidy(start + x.shape[-1])
    return total(parts).dense()
