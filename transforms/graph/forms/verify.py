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
#: As a share of the right-hand side.
LARGEST_RESIDUAL = 2.0**-8


@dataclass(frozen=True)
class Checked(StructuralOp):
    """Passes on its first input. What is computed from that holds only if the second is true. This pass removes it."""

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        return inputs[:1]


def one_if(holds: Term, dtype: np.dtype) -> Term:
    """The number 1. Whatever is multiplied by it falls back unless all of `holds` is true."""
    return run(Checked(), Term(full((), 1, dtype)), holds.all())


def is_rounding(residual: Term, absolute: Form, x: Term, b: Term, limit: float) -> Term:
    """Whether |r| ≤ limit ε (|A| |x| + |b|), and all is finite. Then x is exact for an A and b that are as close.

    A singular A passes that with a huge x. So r must also be far smaller than b, or LU decides whether to raise.
    """

    def largest(sizes: Term) -> Term:
        return sizes.sum([-2], "max(a, b)") if sizes.shape[-2] != 0 else sizes.like(0)

    residual, x, b = (term.map("absolute") for term in (residual, x, b))
    bound = (absolute.times(x + largest(x) * SMALLEST_SHARE) + b) * float(limit * np.finfo(x.dtype).eps)
    is_small = residual.map("less_equal", bound.map("minimum", largest(b) * LARGEST_RESIDUAL))
    return (is_small & bound.map("less", np.inf)).all()


def solved(matrix: Form, inverse: Form, b: Term) -> Term:
    """A⁻¹ B. If its residual is too large it is refined once, and if that still is, it falls back."""
    x, absolute = inverse.times(b), matrix.absolute()
    residual = b - matrix.times(x)

    def refined() -> list[Term]:
        better = x + inverse.times(residual)
        return [better, is_rounding(b - matrix.times(better), absolute, better, b, LARGEST_ERROR)]

    is_good = is_rounding(residual, absolute, x, b, LARGEST_ERROR).value
    arms = lambda: [x.value, full((), True, BOOL)], lambda: [term.value for term in refined()]
    return run(Checked(), *map(Term, either(is_good, *arms)))


def is_inverse(matrix: Form, inverse: Form) -> Term:
    """Whether it solves well for one column of noise. Then it is the exact inverse of a matrix that is close to A."""
    b = noise(matrix.rows, matrix.dtype)
    x = inverse.times(b)
    return is_rounding(b - matrix.times(x), matrix.absolute(), x, b, LARGEST_UNREFINED)


def is_factor(matrix: Form, lower: Form) -> Term:
    """Whether L Lᴴ acts on one column of noise as A does, and has no zero pivot."""
    x = noise(matrix.rows, matrix.dtype)
    b = matrix.times(x)
    is_regular = lower.diagonal().real.map("greater", 0).all()
    return is_rounding(b - lower.times(lower.H.times(x)), matrix.absolute(), x, b, LARGEST_UNREFINED) & is_regular
