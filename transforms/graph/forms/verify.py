"""The run-time checks of the algorithms that aren't always stable."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lingraph.core.structure import StructuralOp, either
from lingraph.core.values import BOOL, ArrayType
from lingraph.library_nodes.elementwise import full
from lingraph.library_nodes.terms.term import Term, run
from lingraph.transforms.graph.forms.form import Form, noise

#: The backward error that a solve may have in each row, in units of ε, and the same for one that can't be refined.
LARGEST_ERROR, LARGEST_UNREFINED = 64, 512
#: An element of a solution counts as at least this share of the largest, since it may be a rounded zero.
SMALLEST_SHARE = 2.0**-10


@dataclass(frozen=True)
class Checked(StructuralOp):
    """Passes on its first input. What is computed from that holds only if the second is true. This pass removes it."""

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        return inputs[:1]


def one_if(holds: Term, dtype: np.dtype) -> Term:
    """The number 1. Whatever is multiplied by it falls back unless all of `holds` is true."""
    return run(Checked(), Term(full((), 1, dtype)), holds.all())


def is_rounding(residual: Term, matrix: Form, x: Term, b: Term, limit: float) -> Term:
    """Whether |r| ≤ limit ε (|A| |x| + |b|), and all is finite. Then x is exact for an A and b that are as close."""
    sizes = x.map("absolute")
    sizes += sizes.sum([-2], "max(a, b)") * SMALLEST_SHARE if x.shape[-2] != 0 else 0
    bound = (matrix.absolute().times(sizes) + b.map("absolute")) * float(limit * np.finfo(x.dtype).eps)
    return (residual.map("absolute").map("less_equal", bound) & bound.map("less", np.inf)).all()


def solved(matrix: Form, inverse: Form, b: Term) -> Term:
    """A⁻¹ B. If its residual is too large it is refined once, and if that still is, it falls back."""
    x = inverse.times(b)
    residual = b - matrix.times(x)

    def refined() -> list[Term]:
        better = x + inverse.times(residual)
        return [better, is_rounding(b - matrix.times(better), matrix, better, b, LARGEST_ERROR)]

    is_good = is_rounding(residual, matrix, x, b, LARGEST_ERROR).value
    arms = lambda: [x.value, full((), True, BOOL)], lambda: [term.value for term in refined()]
    return run(Checked(), *map(Term, either(is_good, *arms)))


def is_inverse(matrix: Form, inverse: Form) -> Term:
    """Whether it solves well for one column of noise. Then it is the exact inverse of a matrix that is close to A."""
    b = noise(matrix.rows, matrix.dtype)
    x = inverse.times(b)
    return is_rounding(b - matrix.times(x), matrix, x, b, LARGEST_UNREFINED)


def is_factor(matrix: Form, lower: Form) -> Term:
    """Whether L Lᴴ acts on one column of noise as A does, and has no zero pivot."""
    x = noise(matrix.rows, matrix.dtype)
    b = matrix.times(x)
    is_regular = lower.diagonal().real.map("greater", 0).all()
    return is_rounding(b - lower.times(lower.H.times(x)), matrix, x, b, LARGEST_UNREFINED) & is_regular
