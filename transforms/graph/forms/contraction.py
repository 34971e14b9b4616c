"""The gradient of a Kronecker product's factor, from the form of the product's own gradient."""

from __future__ import annotations

from dataclasses import dataclass, replace

from lingraph.core.sizes import Size, is_fixed, tidy
from lingraph.library_nodes.terms.term import Term
from lingraph.transforms.graph.forms.banded import Banded, multiple_of_identity
from lingraph.transforms.graph.forms.form import Dense, Form, Scaled, masked
from lingraph.transforms.graph.forms.kronecker import Kronecker, Spectral
from lingraph.transforms.graph.forms.sums import Product, Sum, total


def contracted(form: Form, other: Form, keeps_first: bool) -> Form:
    """Σ G[(i, a), (j, b)] B[a, b], or unless it `keeps_first`, Σ A[i, j] G[(i, a), (j, b)]."""
    general, order = Contraction(form, other, keeps_first), 1 if keeps_first else -1
    first = (general.rows, general.cols) if keeps_first else (other.rows, other.cols)
    match form:
        case Scaled():
            return contracted(form.inner, other, keeps_first).scaled(form.number)
        case Sum():
            return total(contracted(term, other, keeps_first) for term in form.terms)
        case Banded() if general.rows == general.cols and (number := multiple_of_identity(form)):
            trace = other.diagonal().sum([-2]) * number
            return Banded.of_column(trace.broadcast_to((*trace.shape[:-2], general.rows, 1)))
        case Kronecker() if halves := form.split(*first):
            own, summed = halves[::order]
            return own.scaled((summed.dense() * other.dense()).sum([-2, -1]))
        case Spectral() if isinstance(form.basis, Kronecker) and (halves := form.basis.split(*first)):
            own, summed = halves[::order]
            v, w = summed.dense(), form.weights.reshape((*form.weights.shape[:-2], halves[0].cols, halves[1].cols))
            bases = tuple(x.dense() for x in (own.factors if isinstance(own, Kronecker) else [own]))
            return Spectral(bases, w.flipped(not keeps_first) @ (other.T.times(v).T * v.H).sum([-1]))
        case Product():
            left = _by_kept(form.halves[0], general.rows, other.rows, keeps_first)
            right = _by_kept(form.halves[1].T, general.cols, other.cols, keeps_first)
            return Dense(_joined(other.T.times(left.T).T, general.rows, form) @ _joined(right, general.cols, form).T)
    return general


def _by_kept(columns: Term, kept: Size, summed: Size, keeps_first: bool) -> Term:
    """The columns, with a row for each kept index and column, and a column for each summed index."""
    *batch, _, count = columns.shape
    rank, (sides, order) = len(batch), ((kept, summed), (0, 2, 1)) if keeps_first else ((summed, kept), (1, 2, 0))
    tensor = columns.reshape((*batch, *sides, count)).permuted([*range(rank), *(rank + axis for axis in order)])
    return tensor.reshape((*batch, tidy(kept * count), summed))


def _joined(rows: Term, kept: Size, form: Product) -> Term:
    """What `_by_kept` gives, with one row for each kept index."""
    return rows.reshape((*rows.shape[:-2], kept, tidy(rows.shape[-1] * form.halves[0].shape[-1])))


@dataclass(frozen=True)
class Contraction(Form):
    """What `contracted` gives for any G. If the other factor is a band, a diagonal needs only a few of those of G."""

    whole_matrix: Form
    other: Form
    keeps_first: bool

    def __post_init__(self) -> None:
        pairs = (self.whole_matrix.rows, self.other.rows), (self.whole_matrix.cols, self.other.cols)
        rows, cols = (a // b if is_fixed(a, b) else tidy(a / b) for a, b in pairs)
        vars(self).update(rows=rows, cols=cols, dtype=self.whole_matrix.dtype)

    def times(self, x: Term) -> Term:
        return self.dense() @ x

    def flipped(self, trans: bool, conj: bool = False) -> Form:
        return replace(self, whole_matrix=self.whole_matrix.flipped(trans, conj), other=self.other.flipped(trans, conj))

    def dense(self) -> Term:
        (first, second), g, other = self._sides, self.whole_matrix.dense(), self.other.dense()
        spread = (1, second.rows, 1, second.cols) if self.keeps_first else (first.rows, 1, first.cols, 1)
        g = g.reshape((*g.shape[:-2], first.rows, second.rows, first.cols, second.cols))
        sums = (g * other.reshape((*other.shape[:-2], *spread))).sum([-3, -1] if self.keeps_first else [-4, -2])
        return sums.reshape((*sums.shape[:-4], self.rows, self.cols))

    def diagonal(self, k: int = 0) -> Term:
        first, second = self._sides
        if not isinstance(self.other, Banded) or second.rows != second.cols or not is_fixed(second.rows):
            return super().diagonal(k)
        result = self.constant(0, self.rows, 1)
        for j, weights in self.other.diagonals.items():
            column = self.whole_matrix.diagonal(k * second.rows + j if self.keeps_first else j * second.rows + k)
            grid = column.reshape((*column.shape[:-2], first.rows, second.rows)).flipped(not self.keeps_first)
            result += (grid * weights.T).sum([-1])
        return masked(result, k, self.rows, self.cols)

    @property
    def _sides(self) -> tuple[Form, Form]:
        return (self, self.other) if self.keeps_first else (self.other, self)
