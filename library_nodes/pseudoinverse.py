"""The pseudoinverse and least squares. They are smooth where singular vectors are not, and have their own rules."""

from __future__ import annotations

from collections.abc import Sequence

from lingraph.core.matrix_operation import MatrixOperation
from lingraph.core.sizes import nominal
from lingraph.core.structure import either
from lingraph.core.values import ArrayType, Value
from lingraph.library_nodes.base import Derived
from lingraph.library_nodes.qr import Qr
from lingraph.library_nodes.svd import Svd
from lingraph.library_nodes.term import Gradients, Term, run
from lingraph.library_nodes.trsm import Trsm


def _svd(node: MatrixOperation, a: Term) -> list[Term]:
    svd = Svd("svd")
    svd.origin = node.origin
    return [*map(Term, svd(a.value))]


def _counted(s: Term, cutoff: Term) -> Term:
    """Which singular values are not taken for zero. NaN counts, and so spreads."""
    row = s.as_row()
    return ~(cutoff.real * row.columns(0, 1)).map("greater_equal", row)


def _inverse_factors(node: MatrixOperation, a: Term, cutoff: Term) -> tuple[Term, Term]:
    s, u, vh, _ = _svd(node, a)
    return vh.H * _counted(s, cutoff).where(s.as_row().map("reciprocal")), u.H


class Pinv(Derived):
    """`_cutoff` is 1×1. Singular values up to that share of the largest are taken for zero."""

    inputs, outputs = ("_a", "_cutoff"), ("_out",)

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "mn", "ij", "nm"

    def unfolded(self, *inputs: Value) -> tuple[Value, ...]:
        left, right = _inverse_factors(self, *map(Term, inputs))
        return ((left @ right).value,)

    def backward(self, inputs: Sequence[Term], outputs: Sequence[Term], g: Term) -> Gradients:
        """Golub and Pereyra's, which holds while the rank stays the same."""
        (a, _), (p,) = inputs, outputs
        left, right = g.H - a @ (p @ g.H), g.H - (g.H @ p) @ a
        yield a, left @ (p @ p.H) + p.H @ (p @ right) - p.H @ (g @ p.H)


class Lstsq(Derived):
    """Pinv times B."""

    inputs, outputs = ("_a", "_b", "_cutoff"), ("_x",)

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "mn", "mk", "ij", "nk"

    def unfolded(self, *inputs: Value) -> tuple[Value, ...]:
        a, b, cutoff = map(Term, inputs)

        def by_svd(a: Term, b: Term) -> Term:
            left, right = _inverse_factors(self, a, cutoff)
            return left @ (right @ b)

        if nominal(a.shape[-2]) < nominal(a.shape[-1]):
            return (by_svd(a, b).value,)
        # With full rank, the singular vectors are not needed.
        q, r = map(Term, Qr("qr")(a.value))
        rotated, counted = q.H @ b, _counted(_svd(self, r)[0], cutoff)
        is_full = counted.sum(range(len(counted.shape)), "a and b").reshape(())
        solver = Trsm("trsm", False, check=False)
        return either(is_full.value, lambda: [run(solver, r, rotated).value], lambda: [by_svd(r, rotated).value])

    def backward(self, inputs: Sequence[Term], outputs: Sequence[Term], g: Term) -> Gradients:
        (a, b, cutoff), (x,) = inputs, outputs
        p = run(Pinv("pinv"), a, cutoff)
        yield b, (gb := p.H @ g)
        yield a, (b - a @ x) @ (p @ gb).H + (p.H @ x) @ (g - a.H @ gb).H - gb @ x.H
