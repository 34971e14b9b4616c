"""The ladder that finds the inverse and the determinant of a form."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from lingraph.core.sizes import Size, is_fixed, same_size
from lingraph.library_nodes.banded import Gbtrf, unmoved
from lingraph.library_nodes.structured import Nonzero
from lingraph.library_nodes.terms.term import Term, run
from lingraph.transforms.graph.algebra.solvers import ErrorPolicy
from lingraph.transforms.graph.forms.arithmetic import as_banded
from lingraph.transforms.graph.forms.banded import Banded, BandInverse, is_zero
from lingraph.transforms.graph.forms.form import Dense, Form, Scaled, unscaled
from lingraph.transforms.graph.forms.inversion import (
    SILENT,
    DenseInverse,
    Inversion,
    by_cholesky,
    by_lu,
    determinant,
    joined,
    of_factors,
    undone,
)
from lingraph.transforms.graph.forms.kronecker import Kronecker, kronecker
from lingraph.transforms.graph.forms.regions import Rectangle, at_most
from lingraph.transforms.graph.forms.selection import Selection
from lingraph.transforms.graph.forms.semiseparable import Semiseparable
from lingraph.transforms.graph.forms.spectra import by_eigenvectors
from lingraph.transforms.graph.forms.sums import Placed, Product, lazy_product, placed, terms_of, thin_part, total
from lingraph.transforms.graph.forms.verify import one_if

#: The largest share of a matrix's side that a band's width, or a rank, may be.
WIDEST = 0.4
#: How many cuts are tried for a Schur complement.
MOST_CUTS = 4


class Ladder(NamedTuple):
    """Tries the algorithms from the top, and takes the first that fits."""

    #: Gives a size as a number, by its hints.
    size: Callable[[Size], float]

    def invert(self, form: Form, policy: ErrorPolicy, may_cut: bool = True) -> Inversion | None:
        """None if nothing is better than dense LU."""
        match form:
            case Scaled():
                return self._scaled(form)
            case DenseInverse():
                return undone(form)
            case Semiseparable() if not form.is_inverse:
                return Inversion(replace(form, is_inverse=True), *determinant(form.main), "low-rank Cholesky")
            case Selection():
                holds = form.T.times(form.constant(1, form.rows, 1)) * form.times(form.constant(1, form.rows, 1))
                one = one_if(holds.equals(1), form.dtype)
                return Inversion(form.T.scaled(one), form.sign() * one, one.real * 0, "permutation", True)
            case Kronecker() if form.is_square:
                return self._by_factors(form)
        return (
            self._by_blocks(form, policy)
            or self._by_band(form, policy)
            or by_eigenvectors(form)
            or self._by_lemma(form)
            or (self._by_schur_complement(form) if may_cut else None)
        )

    def any_way(self, form: Form, policy: ErrorPolicy) -> Inversion:
        return self.invert(form, policy) or by_lu(form.dense(), policy)

    def is_narrow(self, width: Size, form: Form) -> bool:
        return self.size(width) <= WIDEST * min(self.size(form.rows), self.size(form.cols))

    def _scaled(self, form: Scaled) -> Inversion:
        """(c A)⁻¹ = A⁻¹ / c, so every multiple shares the factors of A."""
        number = form.number * form.constant(1, 1, 1)
        inner, own = self.any_way(form.inner, SILENT), Inversion(Dense(number), *determinant(number), is_exact=True)
        inverse = inner.inverse.scaled(form.number.map("reciprocal"))
        return of_factors(inverse, [inner, own], [1, form.rows], inner.rule or "scaled solve")

    def _by_factors(self, form: Kronecker) -> Inversion:
        """(A ⊗ B)⁻¹ = A⁻¹ ⊗ B⁻¹."""
        parts = [self.any_way(factor, SILENT) for factor in form.factors]
        powers = [Kronecker((*form.factors[:i], *form.factors[i + 1 :])).rows for i in range(len(parts))]
        return of_factors(kronecker(x.inverse for x in parts), parts, powers, "Kronecker factors")

    def _by_band(self, form: Form, policy: ErrorPolicy) -> Inversion | None:
        band = None if isinstance(form, Dense) else as_banded(form)
        if not band or not self.is_narrow(band.lower + band.upper, form):
            return None
        if band.lower == band.upper == 0:
            main = run(policy(Nonzero("nonzero")), band.diagonal()) if policy.check else band.diagonal()
            return Inversion(
                Banded.of_column(main.map("reciprocal")), *determinant(band.diagonal()), "diagonal solve", True
            )
        trans = band.upper == 0  # an upper triangle is its own factor
        band = band.flipped(trans)
        lu, pivots, _ = map(Term, Gbtrf("gbtrf", band.lower, check=False)(band.packed().value))
        is_swapped = ~pivots.equals(unmoved(form.rows)).as_row().T
        found = determinant(lu.sliced(-1, band.lower + band.upper, 1), is_swapped)
        return Inversion(BandInverse(lu, pivots, band.lower, policy, trans), *found, "band LU", True)

    def _by_lemma(self, form: Form) -> Inversion | None:
        """(E + L R)⁻¹ = E⁻¹ - E⁻¹ L C⁻¹ R E⁻¹ and det(E + L R) = det E det C, where C = I + R E⁻¹ L."""
        if not (found := thin_part(form)) or isinstance(unscaled(found[0])[0], Dense):
            return None
        rest, left, right = found
        if not self.is_narrow(left.shape[-1], form) or not (easy := self.invert(rest, SILENT)):
            return None
        solved = easy.inverse.times(left)
        core = by_lu(right @ solved + right.identity(), SILENT)
        correction = Product((Dense(solved), core.inverse.scaled(form.constant(-1)), Dense(right), easy.inverse))
        return Inversion(total([easy.inverse, correction]), *joined([easy, core]), "inversion lemma")

    def cuts(self, form: Form) -> Iterator[tuple[Rectangle, Rectangle]]:
        """The two diagonal blocks for each edge of a block, or start of a far diagonal. Even cuts come first."""
        edges: list[Size] = []
        for term in terms_of(form):
            edges += (
                (term.part.top, term.part.bottom, term.part.left, term.part.right) if isinstance(term, Placed) else ()
            )
            edges += (abs(k) for k in getattr(term, "diagonals", ()) if is_fixed(form.rows) and 2 * abs(k) > form.rows)
        inside = (x for x in dict.fromkeys(edges) if x != 0 and not same_size(x, form.rows) and at_most(x, form.rows))
        for cut in sorted(inside, key=lambda cut: abs(self.size(2 * cut - form.rows))):
            yield Rectangle(0, 0, cut, cut), Rectangle.between(cut, cut, form.rows, form.rows)

    def _by_blocks(self, form: Form, policy: ErrorPolicy) -> Inversion | None:
        """A block triangular matrix needs only the inverses of its diagonal blocks."""
        for first, second in self.cuts(form):
            voids = [is_zero(form.block(between(a, b))) for a, b in ((first, second), (second, first))]
            if any(voids) and (all(voids) or not self._by_band(form, policy)):
                parts = [self.any_way(form.block(part), policy) for part in (first, second)]
                if not (is_exact := all(voids) and all(x.is_exact for x in parts)) and policy.check:
                    parts = [self.any_way(form.block(part), SILENT) for part in (first, second)]
                return Inversion(_from_blocks(form, first, second, *parts), *joined(parts), "diagonal blocks", is_exact)
        return None

    def _by_schur_complement(self, form: Form) -> Inversion | None:
        """Eliminates the largest block P that is easy to invert, which leaves S = D - C P⁻¹ B."""
        choices = [pair for a, b in self.cuts(form) for pair in ((a, b), (b, a))]
        for first, second in sorted(choices, key=lambda pair: self.size(pair[1].rows))[:MOST_CUTS]:
            block = form.block(first)
            is_definite = isinstance(block, Dense) and block.is_definite
            if pivot := by_cholesky(block.dense()) if is_definite else self.invert(block, SILENT, may_cut=False):
                above, below = (form.block(between(a, b)) for a, b in ((first, second), (second, first)))
                rest = by_lu(form.block(second).dense() - below.times(pivot.inverse.times(above.dense())), SILENT)
                inverse = _from_blocks(form, first, second, pivot, rest)
                return Inversion(inverse, *joined([pivot, rest]), "Schur complement")
        return None


def between(rows: Rectangle, columns: Rectangle) -> Rectangle:
    """The block in the rows of one diagonal block and the columns of another."""
    return rows._replace(left=columns.left, cols=columns.cols)


def _from_blocks(form: Form, first: Rectangle, second: Rectangle, pivot: Inversion, rest: Inversion) -> Form:
    """[P B; C D]⁻¹ = [P⁻¹ + P⁻¹ B S⁻¹ C P⁻¹, -P⁻¹ B S⁻¹; -S⁻¹ C P⁻¹, S⁻¹], where S is the Schur complement."""
    p, s, above, below = pivot.inverse, rest.inverse, between(first, second), between(second, first)
    b, c, minus = form.block(above), form.block(below), form.constant(-1)
    blocks = (
        (p, first),
        (lazy_product(p, b, s, c, p), first),
        (lazy_product(p, b, s).scaled(minus), above),
        (lazy_product(s, c, p).scaled(minus), below),
        (s, second),
    )
    return total(placed(*block, form.rows, form.cols) for block in blocks)
