"""Values with NumPy's operators, so that derivatives and rewrites read as formulas. Sizes may be symbolic."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from lingraph.core.layout import Layout
from lingraph.core.sizes import Shape, Size, broadcast, symbols_in, tidy
from lingraph.core.structure import Assume, Update, View, broadcast_to, reshape, transposed, view
from lingraph.core.values import BOOL, Op, Value, apply
from lingraph.library_nodes.elementwise import band, band_of, cast, evaluate, full, literal_of, operands_of
from lingraph.library_nodes.matmul import MatMul
from lingraph.library_nodes.reduce import Reduce
from lingraph.library_nodes.scalar.table import SCALARS
from lingraph.library_nodes.scatter import Scatter


@dataclass(frozen=True)
class Term:
    """A value with NumPy's operators, each of which adds steps to the graph. Rules are written in these."""

    value: Value

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def dtype(self) -> np.dtype:
        return self.value.dtype

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    def like(self, number: Any, shape: Shape = ()) -> Term:
        """A constant of this term's dtype."""
        return Term(full(shape, number, self.dtype))

    def map(self, function: str, *others: Any) -> Term:
        """Applies a function of the scalar table. What is only broadcast is computed once, and broadcast after."""
        operands = _alike(self, *others)
        return _spread(evaluate(function, SCALARS[function].dtype(operands[0].dtype), *operands), self, *others)

    def where(self, yes: Any, no: Any = 0) -> Term:
        """`yes` where this mask is true, and `no` elsewhere."""
        a, b = _alike(yes, no)
        return _spread(evaluate("where", a.dtype, compact(self.value), a, b), self, yes, no)

    def __add__(self, other: Any) -> Term:
        return self.map("add", other)

    def __sub__(self, other: Any) -> Term:
        if (number := literal_of(self.value)) is not None and not isinstance(other, Term):
            return self.like(number - other, self.shape)
        return self.map("subtract", other)

    def __mul__(self, other: Any) -> Term:
        a, b = _alike(self, other)
        if 1 in map(literal_of, (a, b)):
            return _spread(b if literal_of(a) == 1 else a, self, other)
        return self.map("multiply", other)

    def __truediv__(self, other: Any) -> Term:
        return self.map("divide", other)

    def __pow__(self, exponent: Term) -> Term:
        return self * self if literal_of(exponent.value) == 2 and not exponent.shape else self.map("power", exponent)

    def __rsub__(self, other: Any) -> Term:
        return self.like(other).map("subtract", self)

    def __neg__(self) -> Term:
        return self.map("negative")

    def __and__(self, other: Term) -> Term:
        return self.map("logical_and", other)

    def __or__(self, other: Term) -> Term:
        return self.map("logical_or", other)

    def __invert__(self) -> Term:
        return self.map("logical_not")

    def equals(self, other: Any) -> Term:
        return self.map("equal", other)

    def astype(self, dtype: np.dtype) -> Term:
        return self if dtype == self.dtype else _spread(cast(compact(self.value), dtype), self)

    def conj(self) -> Term:
        if not self.is_complex:
            return self
        (inner,) = operands_of(self.value, "conjugate") or (None,)
        return Term(inner or evaluate("conjugate", self.dtype, self.value))

    @property
    def real(self) -> Term:
        return self.map("real") if self.is_complex else self

    @property
    def T(self) -> Term:
        return Term(transposed(self.value))

    @property
    def H(self) -> Term:
        return self.conj().T

    def flipped(self, trans: bool, conjugate: bool = False) -> Term:
        matrix = self.conj() if conjugate else self
        return matrix.T if trans else matrix

    def __matmul__(self, other: Term) -> Term:
        (a, trans_a, conj_a), (b, trans_b, conj_b) = unflipped(self.value), unflipped(other.value)
        return Term(MatMul("matmul", transA=trans_a, transB=trans_b, conjA=conj_a, conjB=conj_b)(a, b)[0])

    def identity(self) -> Term:
        """The identity matrix with as many rows as these matrices have."""
        return Term(band("equal", self.shape[-2], self.shape[-2])).astype(self.dtype)

    def as_diagonal(self) -> Term:
        """The matrices with these columns on their diagonals."""
        return Term(band("equal", self.shape[-2], self.shape[-2])).where(self)

    def diagonal_column(self, depth: int = 4) -> Term:
        """The diagonals as columns. Where it can, it takes them from the operands, so the matrices aren't computed."""
        base, _, conj = unflipped(self.value)
        step, shape = base.step, (*self.shape[:-1], 1)
        if step and isinstance(base.operation, Assume):
            return Term(step.inputs[0]).diagonal_column(depth).flipped(False, conj)
        operands = operands_of(base, "where", "cast", "add", "subtract", "multiply", "divide", "negative")
        if band_of(base) == (0, 0):
            column = Term(full((), True, BOOL))
        elif (
            (chosen := operands_of(base, "where"))
            and band_of(chosen[0]) == (0, 0)
            and chosen[0].shape == base.shape[-2:]
        ):
            column = Term(broadcast_to(chosen[1], base.shape)).diagonal_column(depth - 1)
        elif step and operands and depth and base.shape[-2:] == self.shape[-2:] and _holds_a_band(base, depth):
            parts = (
                Term(broadcast_to(x, base.shape)) if x.shape[-2:] != base.shape[-2:] else Term(x) for x in operands
            )
            column = Term(apply(step.operation, *(compact(x.diagonal_column(depth - 1).value) for x in parts))[0])
        else:
            column = Term(base).diagonal().reshape(shape)
        return column.flipped(False, conj).broadcast_to(shape)

    def band(self, comparison: str) -> Term:
        """A mask that is true where `comparison(column - row, 0)` holds: a triangle or the diagonal."""
        return Term(band(comparison, *self.shape[-2:]))

    def triangle(self, lower: bool, strict: bool = False) -> Term:
        """One triangle of the matrices, with zeros elsewhere. If `strict`, the diagonal is zero too."""
        return self.band(("less" if lower else "greater") + "_equal" * (not strict)).where(self)

    def hermitian_part(self) -> Term:
        """(A + Aᴴ) / 2."""
        return (self + self.H) * 0.5

    def diagonal(self) -> Term:
        return self.view(Layout.dense(self.shape).diagonal())

    def times(self, other: Term, batch: Shape) -> Term:
        """`self @ other`, summed over the batch axes that `batch` was broadcast along, as part of the product."""
        whole = broadcast([self.shape[:-2], other.shape[:-2]]) or ()
        kept = (1,) * (len(whole) - len(batch)) + batch
        summed = [axis for axis, extent in enumerate(whole) if extent != 1 and kept[axis] == 1]
        order = [*(axis for axis in range(len(whole) + 1) if axis not in summed), *summed, len(whole) + 1]

        def folded(m: Term) -> Term:
            length = math.prod(whole[axis] for axis in summed) * m.shape[-1]
            return m.broadcast_to(whole + m.shape[-2:]).permuted(order).reshape((*batch, m.shape[-2], length))

        return folded(self) @ folded(other.T).T if summed else self @ other

    def sum(self, axes: Sequence[int], kind: str = "a + b") -> Term:
        """Reduces along the axes, which stay with extent 1."""
        axes = [axis % len(self.shape) for axis in axes]
        if not (long := sorted(axis for axis in axes if self.shape[axis] != 1)):
            return self
        total = run(Reduce("sum", f"lambda a, b: {kind}", long), self)
        return total.reshape(tuple(1 if axis in axes else extent for axis, extent in enumerate(self.shape)))

    def all(self) -> Term:
        """One boolean that is true if every element is."""
        return self.sum(range(len(self.shape)), "a and b").reshape(())

    def view(self, layout: Layout) -> Term:
        return Term(view(self.value, layout))

    def reshape(self, shape: Shape) -> Term:
        return Term(reshape(self.value, shape))

    def broadcast_to(self, shape: Shape) -> Term:
        return Term(broadcast_to(self.value, shape))

    def columns(self, start: Size, stop: Size) -> Term:
        return self.view(Layout.dense(self.shape).sliced(-1, start, stop - start))

    def sliced(self, axis: int, start: Size, extent: Size) -> Term:
        return self.view(Layout.dense(self.shape).sliced(axis, start, extent))

    def padded(self, axis: int, before: Size, after: Size) -> Term:
        """With so many zeros at the two ends of an axis."""
        if before == after == 0:
            return self
        shape = [*self.shape]
        shape[axis] = tidy(before + shape[axis] + after)
        return self.like(0, tuple(shape)).updated(Layout.dense(shape).sliced(axis, before, self.shape[axis]), self)

    def as_row(self) -> Term:
        """Vectors as matrices of one row."""
        return self.reshape((*self.shape[:-1], 1, self.shape[-1]))

    def permuted(self, order: Sequence[int]) -> Term:
        return self.view(Layout.dense(self.shape).permuted(order))

    def through(self, operation: Op, *others: Term) -> Term:
        """The first output of an operation on this and the others."""
        return run(operation, self, *others)

    def updated(self, layout: Layout, part: Term) -> Term:
        """A copy with `part` written into the view at `layout`."""
        return run(Update(layout), self, part)

    def taken_back(self, indices: Term, g: Term) -> tuple[Term, Patch]:
        """The gradient of this vector, given that of its elements at the indices."""
        count, step = (g.value.type.size,), self.value.step
        is_flattened = step and step.operation == View(Layout.dense(self.shape))
        whole = Term(step.inputs[0]) if step and is_flattened and step.inputs[0].type.size == self.shape[0] else self
        pairs = indices.broadcast_to(g.shape).reshape(count), g.reshape(count)
        return whole, lambda total: run(Scatter("add_at", True), total.reshape(self.shape), *pairs).reshape(whole.shape)


#: Adds a part of a gradient into the total so far, in place.
Patch: TypeAlias = Callable[[Term], Term]
#: What a derivative rule yields: an input, or anything computed from the inputs, with its part of the gradient.
#: That part may have axes that the input was broadcast along, and may be complex where the input is real.
Gradients: TypeAlias = Iterator[tuple[Term, Term | Patch]]


def run(operation: Op, *operands: Term) -> Term:
    """Applies an operation to terms, and gives its first output."""
    return Term(apply(operation, *(operand.value for operand in operands))[0])


def _alike(*operands: Any) -> list[Value]:
    dtype = np.result_type(*(x.dtype if isinstance(x, Term) else 0 if symbols_in(x) else x for x in operands))
    return [cast(compact(x.value), dtype) if isinstance(x, Term) else full((), x, dtype) for x in operands]


def _holds_a_band(value: Value, depth: int) -> bool:
    operands = operands_of(value, "where", "cast", "add", "subtract", "multiply", "divide", "negative") if depth else ()
    return band_of(value) == (0, 0) or any(_holds_a_band(x, depth - 1) for x in operands)


def _spread(result: Value, *operands: Any) -> Term:
    shape = broadcast(x.shape for x in operands if isinstance(x, Term))
    assert shape is not None
    return Term(broadcast_to(result, shape))


def compact(value: Value) -> Value:
    """Undoes a broadcast: the smallest view that broadcasts back to the value."""
    if not value.step or not isinstance(value.operation, View) or not value.operation.layout.repeats:
        return value
    layout = value.operation.layout
    axes = [(1 if stride == 0 and extent != 0 else extent, stride) for extent, stride in layout.axes]
    while axes and axes[0][0] == 1:
        axes.pop(0)
    return view(value.step.inputs[0], Layout.of_axes(axes, layout.offset))


def unflipped(matrix: Value) -> tuple[Value, bool, bool]:
    """(A, trans, conj) such that `matrix` is A transposed and conjugated as those say. Kernels do both for free."""
    other = transposed(matrix)
    trans = isinstance(matrix.operation, View) and not isinstance(other.operation, View)
    stored = other if trans else matrix
    if inner := operands_of(stored, "conjugate"):
        base, also_trans, also_conjugate = unflipped(inner[0])
        return base, trans != also_trans, not also_conjugate
    return stored, trans, False
