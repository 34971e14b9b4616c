"""The pseudoinverse and least squares. They are smooth where singular vectors are not, and have their own rules."""

from __future__ import annotations

from collections.abc import Sequence

from lingraph.core.layout import Layout
from lingraph.core.matrix_operation import MatrixOperation
from lingraph.core.sizes import is_fixed, least, nominal, same_size
from lingraph.core.structure import Blank, either
from lingraph.core.values import ArrayType, Value
from lingraph.library_nodes.base import Derived, Rectangular
from lingraph.library_nodes.elementwise import iota
from lingraph.library_nodes.qr import Qr
from lingraph.library_nodes.svd import Svd
from lingraph.library_nodes.terms.term import Gradients, Term, run
from lingraph.library_nodes.trsm import Trsm


def _svd(node: MatrixOperation, a: Term) -> list[Term]:
    return [*map(Term, Svd("svd").replace(origin=node.origin)(a.value))]


def _counted(s: Term, cutoff: Term) -> Term:
    """Which singular values are not taken for zero. NaN counts, and so spreads."""
    row = s.as_row()
    size = row.shape[-1]  # a symbolic one may be 0
    largest = row.columns(0, 1) if is_fixed(size) else Term(iota(size)).equals(0).where(row).sum([-1])
    return ~(cutoff.real * largest).map("greater_equal", row)


def _inverse_factors(node: MatrixOperation, a: Term, cutoff: Term) -> tuple[Term, Term]:
    s, u, vh, _ = _svd(node, a)
    return vh.H * _counted(s, cutoff).where(s.as_row().map("reciprocal")), u.H


class Pinv(Derived):
    """The pseudoinverse. Singular values up to `_cutoff`, which is 1×1, times the largest are taken for zero."""

    inputs, outputs = ("_a", "_cutoff"), ("_out",)

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "mn", "ij", "nm"

    def lowered(self, *inputs: Value) -> tuple[Value, ...]:
        left, right = _inverse_factors(self, *map(Term, inputs))
        return ((left @ right).value,)

    def backward(self, inputs: Sequence[Term], outputs: Sequence[Term], g: Term) -> Gradients:
        """For P = A⁺: Ā = (I - A P) P̄ᴴ P Pᴴ + Pᴴ P P̄ᴴ (I - P A) - Pᴴ P̄ Pᴴ.

        This is Golub and Pereyra's formula, which holds while the rank stays the same.
        """
        (a, _), (p,) = inputs, outputs
        left, right = g.H - a @ (p @ g.H), g.H - (g.H @ p) @ a
        yield a, left @ (p @ p.H) + p.H @ (p @ right) - p.H @ (g @ p.H)


class Lstsq(Derived, Rectangular):
    """The least-squares solution X = A⁺ B, and A's singular values. `_cutoff` is as for Pinv."""

    inputs, outputs = ("_a", "_b", "_cutoff"), ("_x", "_s")
    real_outputs = ("_s",)

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "mn", "mk", "ij", "nk", "p1"

    def lowered(self, *inputs: Value) -> tuple[Value, ...]:
        a, b, cutoff = map(Term, inputs)
        shape = self.infer(*(value.type for value in inputs))[1].shape

        def by_svd(a: Term, b: Term) -> Value:
            left, right = _inverse_factors(self, a, cutoff)
            return (left @ (right @ b)).value

        if not same_size(least(*a.shape[-2:]), a.shape[-1]):  # it may be wide
            return by_svd(a, b), _svd(self, a)[0].broadcast_to(shape).value
        # With full rank, the singular vectors are not needed.
        r, rotated = _triangularised(a, b)
        counted = _counted(s := _svd(self, r)[0], cutoff)
        is_full, solver = counted.all(), Trsm("trsm", False, check=False)
        (x,) = either(
            is_full.value,
            lambda: [run(solver, r, rotated).broadcast_to((*shape[:-1], *rotated.shape[-2:])).value],
            lambda: [by_svd(r, rotated)],
        )
        return x, s.broadcast_to(shape).value

    def backward(self, inputs: Sequence[Term], outputs: Sequence[Term], g: Term | None, gs: Term | None) -> Gradients:
        """With P = A⁺: B̄ = Pᴴ X̄ and Ā = (B - A X) (P B̄)ᴴ + Pᴴ X (X̄ - Aᴴ B̄)ᴴ - B̄ Xᴴ. Svd's rule takes s̄."""
        (a, b, cutoff), x = inputs, outputs[0]
        if gs:
            yield _svd(self, a)[0], gs
        if g:
            p = run(Pinv("pinv"), a, cutoff)
            yield b, (gb := p.H @ g)
            yield a, (b - a @ x) @ (p @ gb).H + (p.H @ x) @ (g - a.H @ gb).H - gb @ x.H


def _triangularised(a: Term, b: Term) -> tuple[Term, Term]:
    """R and Qᴴ B for A = Q R. If B is narrow, [A B] is factorised instead, so that Q is never formed."""
    n, k = a.shape[-1], b.shape[-1]
    if a.shape[:-2] != b.shape[:-2] or nominal(k) > nominal(n):
        q, r = map(Term, Qr("qr")(a.value))
        return r, q.H @ b
    whole = Layout.dense((*a.shape[:-1], n + k))
    beside = run(Blank(ArrayType(whole.shape, a.dtype))).updated(whole.sliced(-1, 0, n), a)
    qr = Qr("qr").replace(vectors=False, any_signs=True)
    r = Term(qr(beside.updated(whole.sliced(-1, n, k), b).value)[1]).T.columns(0, n).T
    return r.columns(0, n), r.columns(n, n + k)
