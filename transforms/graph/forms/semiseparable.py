"""The Cholesky factor of a diagonal matrix plus one of low rank, which has that low rank below its diagonal."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from lingraph.core.sizes import broadcast
from lingraph.core.structure import Scan, move_axis
from lingraph.core.values import ArrayType, Function, Value, apply
from lingraph.library_nodes.terms.term import Term
from lingraph.transforms.graph.forms.form import Form


@dataclass(frozen=True)
class Semiseparable(Form):
    """A triangular matrix with the diagonal `main`, and the strict triangle of left rightᵀ. Or its inverse."""

    main: Term
    left: Term
    right: Term
    is_upper: bool = False
    is_inverse: bool = False

    def __post_init__(self) -> None:
        vars(self).update(rows=self.main.shape[-2], cols=self.main.shape[-2], dtype=self.main.dtype)

    @classmethod
    def cholesky(cls, main: Term, left: Term, right: Term) -> Semiseparable:
        """L in L Lᴴ = diag(main) + left rightᵀ. Below its diagonal it is `left` Wᴴ. Earlier rows matter as Σ w wᴴ."""

        def row(gram: Term, d: Term, u: Term, v: Term) -> Sequence[Term]:
            rest = v - (gram * u.conj().T).sum([-2]).conj()
            root = (d + (u * rest).sum([-1])).real.map("sqrt").astype(d.dtype)
            w = rest / root
            return gram + w.T * w.conj(), root, w

        roots, weights = _by_rows(row, left.like(0, left.shape[-1:] * 2), main, left, right)
        return cls(roots, left, weights)

    def times(self, x: Term) -> Term:
        """Row by row, carrying the sum of right[j]ᵀ x[j] over the rows that are done."""

        def row(total: Term, d: Term, u: Term, v: Term, given: Term) -> Sequence[Term]:
            known = (u.T * total).sum([-2])
            found = (given - known) / d if self.is_inverse else d * given + known
            return total + v.T * (found if self.is_inverse else given), found

        first = x.like(0, (self.left.shape[-1], x.shape[-1]))
        return _by_rows(row, first, self.main, self.left, self.right, x, reverse=self.is_upper)[0]

    def flipped(self, trans: bool, conj: bool = False) -> Form:
        main, *sides = (x.flipped(False, conj) for x in (self.main, self.left, self.right))
        return Semiseparable(main, sides[trans], sides[not trans], self.is_upper != trans, self.is_inverse)

    def dense(self) -> Term:
        if self.is_inverse:
            return super().dense()
        return (self.left @ self.right.T).triangle(not self.is_upper, strict=True) + self.main.as_diagonal()

    def diagonal(self, k: int = 0) -> Term:
        return super().diagonal(k) if k else self.main.map("reciprocal") if self.is_inverse else self.main

    def absolute(self) -> Form:
        parts = {name: getattr(self, name).map("absolute") for name in ("main", "left", "right")}
        return super().absolute() if self.is_inverse else replace(self, **parts)


def _by_rows(step: Callable[..., Sequence[Term]], first: Term, *matrices: Term, reverse: bool = False) -> list[Term]:
    """A loop over the rows of the matrices. `step` takes the carry and a row of each, and gives a carry and rows."""
    batch = broadcast(x.shape[:-2] for x in matrices) or ()
    first, stacks = first.broadcast_to(batch + first.shape), [x.as_row() for x in matrices]
    rows = (Value(ArrayType((*x.shape[:-2], 1, x.shape[-1]), x.dtype)) for x in matrices)
    parameters = Value(first.value.type), *rows
    body = Function(parameters, tuple(x.value for x in step(*map(Term, parameters))))
    inputs = (move_axis(x.value, len(x.shape) - 3, 0) for x in stacks)
    _, *outputs = apply(Scan(body, matrices[0].shape[-2], 1, len(matrices), reverse), first.value, *inputs)
    return [Term(move_axis(y, 0, len(batch))).reshape((*batch, y.shape[0], y.shape[-1])) for y in outputs]
