"""The ladder that finds the inverse and the determinant of a form."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from lingraph.core.sizes import Size, is_fixed, same_size, tidy
from lingraph.library_nodes import Eigh, Getrf, Getri, Getrs, Potrf, Potrs, Trsm
from lingraph.library_nodes.banded import Gbtrf, unmoved
from lingraph.library_nodes.slogdet import LuSlogdet
from lingraph.library_nodes.structured import Nonzero
from lingraph.library_nodes.terms.term import Term, run
from lingraph.transforms.graph.algebra.solvers import ErrorPolicy
from lingraph.transforms.graph.forms.arithmetic import as_banded
from lingraph.transforms.graph.forms.banded import Banded, BandInverse, is_zero, multiple_of_identity
from lingraph.transforms.graph.forms.form import Dense, Form, Scaled, unscaled
from lingraph.transforms.graph.forms.kronecker import Kronecker, Spectral, kron, kronecker
from lingraph.transforms.graph.forms.regions import Rectangle, at_most
from lingraph.transforms.graph.forms.selection import Selection
from lingraph.transforms.graph.forms.semiseparable import Semiseparable
from lingraph.transforms.graph.forms.sums import Placed, Product, lazy_product, placed, terms_of, total
from lingraph.transforms.graph.forms.verify import one_if

#: For the parts of an algorithm that is checked. A singular part gives infinity or NaN, and so a fallback.
SILENT = ErrorPolicy("", False)
#: The largest share of a matrix's side that a band's width, or a rank, may be.
WIDEST = 0.4
#: How many cuts are tried for a Schur complement.
MOST_CUTS = 4


class Inversion(NamedTuple):
    """A⁻¹, and the determinant of A as a sign and the logarithm of its modulus."""

    inverse: Form
    sign: Term
    logarithm: Term
    #: The rule that found it, for reports.
    rule: str = ""
    #: Whether it is as stable as LU, and raises as the policy says. Otherwise it needs a check, and never raises.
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

    @property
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


def _determinant(pivots: Term, is_swapped: Term | None = None) -> tuple[Term, Term]:
    """The sign and the logarithm of the product of a column."""
    signs = pivots.map("sign")
    signs = is_swapped.where(-signs, signs) if is_swapped else signs
    return signs.sum([-2], "a * b"), pivots.map("absolute").map("log").sum([-2])


def _joined(parts: Sequence[Inversion], powers: Sequence[Size] = ()) -> tuple[Term, Term]:
    """The sign and the logarithm of the product of the determinants, or of these powers of them."""
    pairs = [(x.sign, x.logarithm) for x in parts]
    pairs = (
        [(s ** s.like(n), log * log.like(n)) for (s, log), n in zip(pairs, powers, strict=True)] if powers else pairs
    )
    return functools.reduce(operator.mul, (x[0] for x in pairs)), functools.reduce(operator.add, (x[1] for x in pairs))


def _by_lu(matrix: Term, policy: ErrorPolicy) -> Inversion:
    inverse = DenseInverse(matrix, policy)
    determinant = (Term(x).reshape((*x.shape, 1, 1)) for x in LuSlogdet("slogdet")(*(x.value for x in inverse.factors)))
    return Inversion(inverse, *determinant, is_exact=True)


def _by_cholesky(matrix: Term) -> Inversion:
    factor = run(Potrf("potrf", clean=True, check=False), matrix)
    sign, logarithm = _determinant(factor.diagonal_column())
    return Inversion(DefiniteInverse(factor), sign, logarithm * 2)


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
                return _undone(form)
            case Semiseparable() if not form.is_inverse:
                return Inversion(replace(form, is_inverse=True), *_determinant(form.main), "low-rank Cholesky")
            case Selection():
                holds = form.T.times(form.constant(1, form.rows, 1)) * form.times(form.constant(1, form.rows, 1))
                one = one_if(holds.equals(1), form.dtype)
                return Inversion(form.T.scaled(one), form.sign() * one, one.real * 0, "permutation", True)
            case Kronecker() if form.is_square:
                parts = [self.any_way(factor, SILENT) for factor in form.factors]
                powers = [Kronecker((*form.factors[:i], *form.factors[i + 1 :])).rows for i in range(len(parts))]
                return Inversion(kronecker(x.inverse for x in parts), *_joined(parts, powers), "Kronecker factors")
        return (
            self._by_blocks(form, policy)
            or self._by_band(form, policy)
            or _by_eigenvectors(form)
            or self._by_lemma(form)
            or (self._by_schur_complement(form) if may_cut else None)
        )

    def any_way(self, form: Form, policy: ErrorPolicy) -> Inversion:
        return self.invert(form, policy) or _by_lu(form.dense(), policy)

    def is_narrow(self, width: Size, form: Form) -> bool:
        return self.size(width) <= WIDEST * min(self.size(form.rows), self.size(form.cols))

    def _scaled(self, form: Scaled) -> Inversion:
        """(c A)⁻¹ = A⁻¹ / c, so every multiple shares the factors of A."""
        inner, (sign, logarithm) = self.any_way(form.inner, SILENT), _determinant(form.number * form.constant(1, 1, 1))
        determinant = _joined([inner, Inversion(form, sign, logarithm)], [1, form.rows])
        return Inversion(
            inner.inverse.scaled(form.number.map("reciprocal")), *determinant, inner.rule or "scaled solve"
        )

    def _by_band(self, form: Form, policy: ErrorPolicy) -> Inversion | None:
        band = None if isinstance(form, Dense) else as_banded(form)
        if not band or not self.is_narrow(band.lower + band.upper, form):
            return None
        if band.lower == band.upper == 0:
            main = run(policy(Nonzero("nonzero")), band.diagonal()) if policy.check else band.diagonal()
            return Inversion(
                Banded.of_column(main.map("reciprocal")), *_determinant(band.diagonal()), "diagonal solve", True
            )
        trans = band.upper == 0  # an upper triangle is its own factor
        band = band.flipped(trans)
        lu, pivots, _ = map(Term, Gbtrf("gbtrf", band.lower, check=False)(band.packed().value))
        is_swapped = ~pivots.equals(unmoved(form.rows)).as_row().T
        determinant = _determinant(lu.sliced(-1, band.lower + band.upper, 1), is_swapped)
        return Inversion(BandInverse(lu, pivots, band.lower, policy, trans), *determinant, "band LU", True)

    def _by_lemma(self, form: Form) -> Inversion | None:
        """(E + L R)⁻¹ = E⁻¹ - E⁻¹ L C⁻¹ R E⁻¹ and det(E + L R) = det E det C, where C = I + R E⁻¹ L."""
        if not (found := thin_part(form)) or isinstance(unscaled(found[0])[0], Dense):
            return None
        rest, left, right = found
        if not self.is_narrow(left.shape[-1], form) or not (easy := self.invert(rest, SILENT)):
            return None
        solved = easy.inverse.times(left)
        core = _by_lu(right @ solved + right.identity(), SILENT)
        correction = Product((Dense(solved), core.inverse.scaled(form.constant(-1)), Dense(right), easy.inverse))
        return Inversion(total([easy.inverse, correction]), *_joined([easy, core]), "inversion lemma")

    def cuts(self, form: Form) -> Iterator[tuple[Rectangle, Rectangle]]:
        """The two diagonal blocks for each edge of a block, or start of a far diagonal. The most even cut comes first."""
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
                return Inversion(
                    _from_blocks(form, first, second, *parts), *_joined(parts), "diagonal blocks", is_exact
                )
        return None

    def _by_schur_complement(self, form: Form) -> Inversion | None:
        """Eliminates the largest block P that is easy to invert, which leaves S = D - C P⁻¹ B."""
        choices = [pair for a, b in self.cuts(form) for pair in ((a, b), (b, a))]
        for first, second in sorted(choices, key=lambda pair: self.size(pair[1].rows))[:MOST_CUTS]:
            block = form.block(first)
            is_definite = isinstance(block, Dense) and block.is_definite
            if pivot := _by_cholesky(block.dense()) if is_definite else self.invert(block, SILENT, may_cut=False):
                above, below = (form.block(between(a, b)) for a, b in ((first, second), (second, first)))
                rest = _by_lu(form.block(second).dense() - below.times(pivot.inverse.times(above.dense())), SILENT)
                inverse = _from_blocks(form, first, second, pivot, rest)
                return Inversion(inverse, *_joined([pivot, rest]), "Schur complement")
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


def _undone(form: DenseInverse) -> Inversion:
    """(A⁻¹)⁻¹ = A. It is still factorised, so that a singular A raises."""
    _, sign, logarithm, *_ = _by_lu(form.matrix, SILENT)
    one = one_if(logarithm.map("isfinite"), form.dtype)
    matrix = Dense(form.matrix).flipped(form.trans, form.conj).scaled(one)
    return Inversion(
        matrix, sign.flipped(False, not form.conj) * one, -logarithm * one.real, "inverse of an inverse", True
    )


def _by_eigenvectors(form: Form) -> Inversion | None:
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
    sign, own = _determinant(values)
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
        a, logarithm = run(solve, factor, run(solve, factor, a).H), _determinant(factor.diagonal_column())[1] * 2
    values, basis = map(Term, Eigh("eigh", check=False)(a.value)[:2])
    basis = run(solve.replace(trans=True, conjugate=True), factor, basis) if distinct[1:] else basis
    own = values.as_row().T.astype(a.dtype)
    return basis, [own if x in distinct[:1] else ones * (multiple_of_identity(x) or 1) for x in matrices], logarithm
