"""Matrices that select rows. A permutation is one."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from lingraph.core.sizes import Size, broadcast, tidy
from lingraph.library_nodes.elementwise import evaluate, iota
from lingraph.library_nodes.scatter import Scatter
from lingraph.library_nodes.terms.term import Term, run
from lingraph.transforms.graph.forms.form import Form


@dataclass(frozen=True)
class Selection(Form):
    """Row i has a 1 in the column `indices[i]`, if that is below `count`, and zeros elsewhere. Or its transpose."""

    indices: Term
    count: Size
    dtype: np.dtype
    trans: bool = False

    def __post_init__(self) -> None:
        rows, cols = (self.indices.shape[-2], self.count)[:: -1 if self.trans else 1]
        vars(self).update(rows=rows, cols=cols)

    def times(self, x: Term) -> Term:
        """Takes rows, or if transposed, adds them up. An index that is out of range leads to a spare row."""
        batch, width = broadcast([self.indices.shape[:-2], x.shape[:-2]]) or (), x.shape[-1]
        is_inside = self.indices.map("greater_equal", 0) & self.indices.map("less", self.indices.like(self.count))
        entries, roomy = Term(iota(math.prod(batch))).reshape((*batch, 1, 1)), (*batch, tidy(self.count + 1), width)
        rows = entries * entries.like(self.count + 1) + is_inside.where(self.indices, self.indices.like(self.count))
        positions = rows * rows.like(width) + Term(iota(width))
        if not self.trans:
            table = _flat(x.padded(-2, 0, 1).broadcast_to(roomy))
            return Term(evaluate("take", x.dtype, table.value, positions.value))
        sums = run(Scatter("add_at", True), *map(_flat, (x.like(0, roomy), positions, x.broadcast_to(positions.shape))))
        return sums.reshape(roomy).sliced(-2, 0, self.count)

    def flipped(self, trans: bool, conj: bool = False) -> Form:
        return replace(self, trans=self.trans != trans)

    def dense(self) -> Term:
        return self.indices.equals(Term(iota(self.count))).astype(self.dtype).flipped(self.trans)

    def absolute(self) -> Form:
        return replace(self, dtype=np.finfo(self.dtype).dtype)

    def sign(self) -> Term:
        """The determinant of a permutation, from the number of pairs that are out of order."""
        swapped = self.indices.map("greater", self.indices.T) & Term(iota(self.rows, 1)).map(
            "less", Term(iota(self.rows))
        )
        return 1 - (swapped.astype(self.indices.dtype).sum([-2, -1]).map("bitwise_and", 1) * 2).astype(self.dtype)


def _flat(x: Term) -> Term:
    return x.reshape((tidy(x.value.type.size),))
