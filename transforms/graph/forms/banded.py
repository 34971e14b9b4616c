"""Matrices with few diagonals. A diagonal matrix and a zero matrix are among them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from lingraph.core.layout import Layout
from lingraph.core.sizes import Size, broadcast, difference, is_fixed, same_size, tidy
from lingraph.library_nodes.banded import Gbtri, Gbtrs
from lingraph.library_nodes.elementwise import band, iota
from lingraph.library_nodes.terms.term import Term, compact, run
from lingraph.transforms.graph.algebra.properties import is_number
from lingraph.transforms.graph.algebra.solvers import ErrorPolicy
from lingraph.transforms.graph.forms.form import Form, at_least_zero, masked, shifted
from lingraph.transforms.graph.forms.regions import Rectangle, at_most

#: Each diagonal takes steps of its own, and so time to compile.
MOST_DIAGONALS = 257


@dataclass(frozen=True, eq=False)
class Banded(Form):
    """A matrix that is zero but for some diagonals."""

    rows: Size
    cols: Size
    dtype: np.dtype
    #: By offset, as `Form.diagonal` gives them.
    diagonals: Mapping[int, Term]

    @classmethod
    def of(cls, like: Form, parts: Iterable[tuple[int, Term]]) -> Banded:
        """The sum of these diagonals, in a matrix of the same shape and dtype."""
        diagonals: dict[int, Term] = {}
        for k, column in parts:
            if not at_most(like.cols, k) and not at_most(like.rows, -k):
                diagonals[k] = diagonals[k] + column if k in diagonals else column
        return cls(like.rows, like.cols, like.dtype, diagonals)

    @classmethod
    def of_column(cls, column: Term) -> Banded:
        return cls(column.shape[-2], column.shape[-2], column.dtype, {0: column})

    @property
    def lower(self) -> int:
        return -min((0, *self.diagonals))

    @property
    def upper(self) -> int:
        return max((0, *self.diagonals))

    def mapped(self, function: Callable[[int, Term], Term], dtype: np.dtype | None = None) -> Banded:
        """With a function of its offset and itself in the place of each diagonal."""
        new = {k: masked(function(k, x), k, self.rows, self.cols) for k, x in self.diagonals.items()}
        return Banded(self.rows, self.cols, dtype or self.dtype, new)

    def within(self, low: float, high: float) -> Banded:
        return replace(self, diagonals={k: x for k, x in self.diagonals.items() if low <= k <= high})

    def without(self, hole: Rectangle) -> Banded:
        """With zeros in a rectangle."""

        def is_between(position: Term, low: Size, high: Size) -> Term:
            return position.map("greater_equal", position.like(low)) & position.map("less", position.like(high))

        i = Term(iota(self.rows, 1))
        return self.mapped(
            lambda k, x: (is_between(i, hole.top, hole.bottom) & is_between(i + k, hole.left, hole.right)).where(0, x)
        )

    def times(self, x: Term) -> Term:
        wide = x.padded(-2, self.lower, at_least_zero(difference(self.rows + self.upper, self.cols)))
        terms = [column * wide.sliced(-2, k + self.lower, self.rows) for k, column in sorted(self.diagonals.items())]
        return functools.reduce(operator.add, terms) if terms else x.like(0, (*x.shape[:-2], self.rows, x.shape[-1]))

    def flipped(self, trans: bool, conj: bool = False) -> Banded:
        columns = {k: x.flipped(False, conj) for k, x in self.diagonals.items()}
        if not trans:
            return replace(self, diagonals=columns)
        return Banded(self.cols, self.rows, self.dtype, {-k: shifted(x, -k, self.cols) for k, x in columns.items()})

    def dense(self) -> Term:
        """Diagonals are written to a wider matrix, where they are whole."""
        if {*self.diagonals} == {0}:
            return Term(band("equal", self.rows, self.cols)).where(self.diagonals[0])
        width = tidy(self.lower + self.cols + at_least_zero(difference(self.rows + self.upper, self.cols)))
        return self._written(self.rows, width, lambda k: (k + self.lower, width + 1)).columns(
            self.lower, self.lower + self.cols
        )

    def packed(self) -> Term:
        """The band of a square matrix, as the kernels take it."""
        width = self.lower + self.upper + 1
        rows = self._written(self.rows + width - 1, width, lambda k: ((k + self.lower) * width + self.upper - k, width))
        return rows.sliced(-2, self.lower, self.rows)

    def _written(self, rows: Size, cols: Size, place: Callable[[int], tuple[Size, Size]]) -> Term:
        """Zeros, with each diagonal written at the offset and stride that `place` gives for it."""
        batch = broadcast(x.shape[:-2] for x in self.diagonals.values()) or ()
        whole = self.constant(0, *batch, tidy(rows), cols)
        for k, column in self.diagonals.items():
            (offset, stride), leading = place(k), Layout.dense(whole.shape).axes[:-2]
            whole = whole.updated(Layout.of_axes([*leading, (self.rows, stride), (1, 0)], offset), column)
        return whole

    def diagonal(self, k: int = 0) -> Term:
        return self.diagonals.get(k) or self.constant(0, self.rows, 1)

    def _block(self, part: Rectangle) -> Form:
        block = zeros(part.rows, part.cols, self.dtype)
        crossing = {
            k: x
            for k, x in self.diagonals.items()
            if not at_most(part.bottom + k, part.left) and not at_most(part.right, part.top + k)
        }
        if not is_fixed(offset := difference(part.left, part.top)):
            return super()._block(part) if crossing else block
        parts = ((k - offset, x.sliced(-2, part.top, part.rows)) for k, x in crossing.items())
        return Banded.of(block, parts).mapped(lambda _, x: x)

    def scaled(self, number: Term) -> Banded:
        return self.mapped(lambda _, x: x * number)

    def absolute(self) -> Banded:
        return self.mapped(lambda _, x: x.map("absolute"), np.finfo(self.dtype).dtype)


def zeros(rows: Size, cols: Size, dtype: np.dtype) -> Banded:
    return Banded(rows, cols, dtype, {})


def is_zero(form: Form) -> bool:
    return isinstance(form, Banded) and not form.diagonals


def is_diagonal(form: Form) -> bool:
    return isinstance(form, Banded) and {*form.diagonals} == {0} and same_size(form.rows, form.cols)


def multiple_of_identity(form: Form) -> Term | None:
    """c, if the matrix is c I."""
    return Term(compact(form.diagonal().value)) if is_diagonal(form) and is_number(form.diagonal().value) else None


def product(a: Banded, b: Banded) -> Banded:
    """(A B)[i, i + j + k] = Σ A[i, i + j] B[i + j, i + j + k]."""
    parts = ((j + k, x * shifted(y, j, a.rows)) for j, x in a.diagonals.items() for k, y in b.diagonals.items())
    return Banded.of(zeros(a.rows, b.cols, a.dtype), parts)


@dataclass(frozen=True)
class BandTimes(Form):
    """B A for a band B, or its transpose. A diagonal of it needs only a few of those of A."""

    band: Banded
    other: Form
    trans: bool = False

    def __post_init__(self) -> None:
        rows, cols = (self.band.rows, self.other.cols)[:: -1 if self.trans else 1]
        vars(self).update(rows=rows, cols=cols, dtype=self.other.dtype)

    def times(self, x: Term) -> Term:
        return self.other.T.times(self.band.T.times(x)) if self.trans else self.band.times(self.other.times(x))

    def flipped(self, trans: bool, conj: bool = False) -> Form:
        return BandTimes(self.band.flipped(False, conj), self.other.flipped(False, conj), self.trans != trans)

    def dense(self) -> Term:
        return self.band.times(self.other.dense()).flipped(self.trans)

    def diagonal(self, k: int = 0) -> Term:
        if self.trans:
            return shifted(self.T.diagonal(-k), k, self.rows)
        parts = (x * shifted(self.other.diagonal(k - j), j, self.rows) for j, x in self.band.diagonals.items())
        return functools.reduce(operator.add, parts)

    def absolute(self) -> Form:
        return BandTimes(self.band.absolute(), self.other.absolute(), self.trans)


@dataclass(frozen=True)
class BandInverse(Form):
    """The inverse of a band matrix, or of its transpose, by way of its LU factors."""

    lu: Term
    pivots: Term
    lower: int
    policy: ErrorPolicy
    trans: bool = False

    def __post_init__(self) -> None:
        vars(self).update(rows=self.lu.shape[-2], cols=self.lu.shape[-2], dtype=self.lu.dtype)

    def times(self, x: Term) -> Term:
        return run(self.policy(Gbtrs("gbtrs", self.lower).replace(trans=self.trans)), self.lu, x, self.pivots)

    def flipped(self, trans: bool, conj: bool = False) -> Form:
        return replace(self, lu=self.lu.flipped(False, conj), trans=self.trans != trans)

    def diagonal(self, k: int = 0) -> Term:
        """Those that lie in the band of the transposed matrix come without the rest."""
        main, own = self.lu.shape[-1] - 1 - self.lower, k if self.trans else -k
        if not -self.lower <= own <= main - self.lower:
            return super().diagonal(k)
        column = run(self.policy(Gbtri("gbtri", self.lower)), self.lu, self.pivots).sliced(-1, main - own, 1)
        return shifted(column, k, self.rows) if self.trans else column
