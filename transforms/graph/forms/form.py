"""A form says how a matrix is made of smaller arrays. Its methods build the steps for what is wanted of the matrix.

Every array here is a batch of matrices, and batches broadcast. A vector is a column, and a number is 1×1 or less.
"""

from __future__ import annotations

import abc
from dataclasses import dataclass, replace

import numpy as np
import sympy

from lingraph.core.layout import Layout
from lingraph.core.sizes import Size, as_size, difference, is_fixed, least, tidy
from lingraph.core.values import Value
from lingraph.library_nodes.elementwise import band, full, iota
from lingraph.library_nodes.terms.term import Term, compact
from lingraph.transforms.graph.forms.regions import Rectangle


class Form(abc.ABC):
    """A matrix that need not be stored."""

    rows: Size
    cols: Size
    dtype: np.dtype

    @abc.abstractmethod
    def times(self, x: Term) -> Term:
        """A X."""

    @abc.abstractmethod
    def flipped(self, trans: bool, conj: bool = False) -> Form:
        """A transposed, conjugated, both or neither."""

    @property
    def T(self) -> Form:
        return self.flipped(True)

    @property
    def H(self) -> Form:
        return self.flipped(True, True)

    @property
    def whole(self) -> Rectangle:
        return Rectangle(0, 0, self.rows, self.cols)

    def constant(self, number: complex, *shape: Size) -> Term:
        """An array of the matrix's dtype."""
        return Term(full(shape, number, self.dtype))

    def dense(self) -> Term:
        """The matrix as an array."""
        return self.times(Term(band("equal", self.cols, self.cols)).astype(self.dtype))

    def diagonal(self, k: int = 0) -> Term:
        """A[i, i + k] for each row i, with zeros where that lies outside."""
        return Dense(self.dense()).diagonal(k)

    def block(self, part: Rectangle) -> Form:
        return self if part == self.whole else self._block(part)

    def _block(self, part: Rectangle) -> Form:
        return Slice(self, part)

    def scaled(self, number: Term) -> Form:
        return Scaled(self, number)

    def absolute(self) -> Form:
        """A bound on |A|, to which rounding errors are proportional. By default, one estimate for all elements."""
        size = self.times(noise(self.cols, self.dtype)).map("absolute").sum([-2], "max(a, b)")
        return Dense((size / size.like(self.cols)).broadcast_to((*size.shape[:-2], self.rows, self.cols)))


@dataclass(frozen=True)
class Dense(Form):
    """A matrix of which nothing is known."""

    term: Term
    #: Whether it is worth trying a Cholesky factorisation on.
    is_definite: bool = False

    def __post_init__(self) -> None:
        vars(self).update(rows=self.term.shape[-2], cols=self.term.shape[-1], dtype=self.term.dtype)

    def times(self, x: Term) -> Term:
        if self.rows != 1 != self.cols and (number := as_matrix(self.term.value)).shape[-2:] == (1, 1):
            total = number * x.sum([-2])
            return total.broadcast_to((*total.shape[:-2], self.rows, x.shape[-1]))
        return self.term @ x

    def flipped(self, trans: bool, conj: bool = False) -> Form:
        return replace(self, term=self.term.flipped(trans, conj))

    def dense(self) -> Term:
        return self.term

    def diagonal(self, k: int = 0) -> Term:
        small = as_matrix(self.term.value)
        if small.shape[-1] == 1:
            return masked(small, k, self.rows, self.cols)
        if small.shape[-2] == 1:
            return shifted(small.T, k, self.rows)
        top, left = max(-k, 0), max(k, 0)
        length = at_least_zero(least(tidy(self.rows - top), tidy(self.cols - left)))
        *batch, (_, down), (_, across) = Layout.dense(self.term.shape).axes
        run = self.term.view(Layout.of_axes([*batch, (length, down + across), (1, 0)], top * down + left * across))
        return shifted(run, -top, self.rows)

    def _block(self, part: Rectangle) -> Form:
        return Dense(self.term.view(part.layout(self.term.shape)))

    def absolute(self) -> Form:
        return Dense(self.term.map("absolute"))


@dataclass(frozen=True)
class Scaled(Form):
    """c A, with one number c for each matrix."""

    inner: Form
    number: Term

    def __post_init__(self) -> None:
        vars(self).update(rows=self.inner.rows, cols=self.inner.cols, dtype=self.inner.dtype)

    def times(self, x: Term) -> Term:
        return self.inner.times(x) * self.number

    def flipped(self, trans: bool, conj: bool = False) -> Form:
        return Scaled(self.inner.flipped(trans, conj), self.number.flipped(False, conj))

    def dense(self) -> Term:
        return self.inner.dense() * self.number

    def diagonal(self, k: int = 0) -> Term:
        return masked(self.inner.diagonal(k) * self.number, k, self.rows, self.cols)

    def _block(self, part: Rectangle) -> Form:
        return self.inner.block(part).scaled(self.number)

    def scaled(self, number: Term) -> Form:
        return Scaled(self.inner, self.number * number)

    def absolute(self) -> Form:
        return self.inner.absolute().scaled(self.number.map("absolute"))


@dataclass(frozen=True)
class Slice(Form):
    """A block of a matrix whose form has no blocks."""

    outer: Form
    part: Rectangle

    def __post_init__(self) -> None:
        vars(self).update(rows=self.part.rows, cols=self.part.cols, dtype=self.outer.dtype)

    def times(self, x: Term) -> Term:
        wide = x.padded(-2, self.part.left, self.outer.cols - self.part.right)
        return self.outer.times(wide).sliced(-2, self.part.top, self.rows)

    def flipped(self, trans: bool, conj: bool = False) -> Form:
        return Slice(self.outer.flipped(trans, conj), self.part.flipped(trans))

    def diagonal(self, k: int = 0) -> Term:
        if not is_fixed(offset := difference(self.part.left, self.part.top)):
            return super().diagonal(k)
        return masked(self.outer.diagonal(k + offset).sliced(-2, self.part.top, self.rows), k, self.rows, self.cols)

    def _block(self, part: Rectangle) -> Form:
        return Slice(self.outer, part.moved(self.part.top, self.part.left))


def unscaled(form: Form) -> tuple[Form, Term]:
    """A and c in c A."""
    return (form.inner, form.number) if isinstance(form, Scaled) else (form, form.constant(1))


def as_matrix(value: Value) -> Term:
    """The smallest array of at least two axes that broadcasts to the value."""
    small = compact(value)
    return Term(small).reshape((1, 1)[small.type.ndim :] + small.shape)


def at_least_zero(size: Size) -> Size:
    return max(size, 0) if is_fixed(size) else size if size.is_Symbol else as_size(sympy.Max(size, 0))


def shifted(x: Term, k: int, rows: Size) -> Term:
    """Row i + k of x for each i below `rows`, with zeros where x has none."""
    before, after = max(-k, 0), at_least_zero(difference(rows + k, x.shape[-2]))
    return x.padded(-2, before, after).sliced(-2, k + before, rows)


def masked(column: Term, k: int, rows: Size, cols: Size) -> Term:
    """The column as the k-th diagonal of a matrix, with zeros where that lies outside."""
    columns, spare = Term(iota(rows, 1)) + k, difference(cols, rows + k)
    if k < 0:
        column = columns.map("greater_equal", 0).where(column)
    if not is_fixed(spare) or spare < 0:
        column = columns.map("less", columns.like(cols)).where(column)
    return column.broadcast_to((*column.shape[:-2], rows, 1))


def noise(rows: Size, dtype: np.dtype) -> Term:
    """A fixed column of numbers between -1 and 1 that no structure is likely to suit."""
    i = Term(iota(rows, 1)).map("bitwise_and", 0xFFFFF)
    hashed = ((i * i * 40_503 + i * 25_031 + 12_345).map("right_shift", 3)).map("bitwise_and", 0xFFFF)
    return (hashed.astype(np.dtype("int32")).astype(dtype) - 32_767.5) * 2.0**-15
