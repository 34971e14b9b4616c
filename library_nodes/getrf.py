"""LU factorisation."""

from collections.abc import Sequence
from typing import Any

from lingraph.core.layout import Layout
from lingraph.core.sizes import Size, same_size
from lingraph.core.values import ArrayType
from lingraph.library_nodes.base import Fallible, Rectangular
from lingraph.library_nodes.elementwise import iota
from lingraph.library_nodes.expansion import library_node
from lingraph.library_nodes.getrs import unpivoted
from lingraph.library_nodes.terms.term import Gradients, Term, run
from lingraph.library_nodes.trsm import Trsm


@library_node
class Getrf(Fallible, Rectangular):
    """Factorises an m×n matrix as P L U. `_ipiv` holds the row swaps, counted from 1 as in LAPACK.

    `name` labels the node. `n` is accepted as in DaCe, and as there, the size comes from the memlet. With `check`, a
    zero pivot raises, unless the graph reads `_res`.
    """

    inputs, outputs = ("_xin",), ("_xout", "_ipiv", "_res")
    overwrites = {"_xout": "_xin"}
    kernel, column_major = "getrf", ("_xout",)

    def __init__(self, name: str, n: Any = None, *args: Any, check: bool = True, **kwargs: Any) -> None:
        super().__init__(name, *args, **kwargs)
        self.check = check

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "mn", "mn", "p1", "11"

    def work(self, **sizes: Size) -> Size:
        m, n, p = (sizes[letter] for letter in "mnp")
        return 2 * m * n * p - (m + n) * p**2 + 2 * p**3 / 3

    def backward(self, inputs: Sequence[Term], outputs: Sequence[Term], g: Term, *_: None) -> Gradients:
        """For a square matrix, Pᵀ L⁻ᴴ (the strict lower triangle of Lᴴ G + the upper one of G Uᴴ) U⁻ᴴ."""
        lu, pivots, _status = outputs
        (m, n), p, whole = lu.shape[-2:], pivots.shape[-1], Layout.dense(lu.shape)
        corner, below, beside = (
            whole.sliced(-2, *rows).sliced(-1, *cols)
            for rows, cols in (((0, p), (0, p)), ((p, m - p), (0, p)), ((0, p), (p, n - p)))
        )
        square, adjoint = lu.view(corner), {"trans": True, "conjugate": True}
        by_lower, by_upper = Trsm("trsm", unit_diagonal=True, **adjoint), Trsm("trsm", False, right=True, **adjoint)
        result, g_lower, g_upper = g, g.view(corner), g.view(corner)
        if not same_size(m, p):
            result = result.updated(below, part := run(by_upper, square, g.view(below)))
            g_upper -= lu.view(below).H @ part
            unmoved = (Term(iota(m)) + 1).astype(pivots.dtype).broadcast_to(lu.shape[:-1])
            pivots = unmoved.updated(Layout.dense(unmoved.shape).sliced(-1, 0, p), pivots)
        if not same_size(n, p):
            result = result.updated(beside, part := run(by_lower, square, g.view(beside)))
            g_lower -= part @ lu.view(beside).H
        lower, upper = square.band("less").where(square, square.band("equal")), square.triangle(False)
        middle = square.band("less").where(lower.H @ g_lower.triangle(True, True), g_upper.triangle(False) @ upper.H)
        yield inputs[0], unpivoted(result.updated(corner, run(by_upper, square, run(by_lower, square, middle))), pivots)
