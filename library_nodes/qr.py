"""QR factorisation."""

from collections.abc import Sequence
from typing import Any

from lingraph.core.errors import GradientError
from lingraph.core.sizes import Size, least, same_size
from lingraph.core.values import ArrayType
from lingraph.library_nodes.base import Primitive, Rectangular, flag
from lingraph.library_nodes.expansion import library_node
from lingraph.library_nodes.terms.decomposition import Decomposition, leading_columns
from lingraph.library_nodes.terms.term import Gradients, Term, run
from lingraph.library_nodes.trsm import Trsm


def _reflecting(m: Size, n: Size, p: Size) -> Size:
    """The operations of p reflections on an m×n matrix."""
    return 4 * m * n * p - 2 * (m + n) * p**2 + 4 * p**3 / 3


@library_node
class Qr(Decomposition, Rectangular):
    """A = Q R for an m×n matrix, with LAPACK's signs.

    `name` labels the node. Q has min(m, n) columns, or m if `complete`.
    """

    inputs, outputs = ("_a",), ("_q", "_r")
    bases = optional = ("_q",)
    kernel, structures = "qr", {"_q": "orthogonal", "_r": "upper"}
    combine = "qr"

    complete = flag("Give a square Q")
    any_signs = flag("R's rows may have other signs or phases than LAPACK's")

    def __init__(self, name: str, complete: bool = False, **kwargs: Any) -> None:
        super().__init__(name, **kwargs)
        self.complete = complete

    @property
    def separable(self) -> str:
        """ "m" if the rows can be split: R of a tall matrix is the R of its blocks' Rs, stacked, up to signs."""
        return "m" * (self.any_signs and not self.vectors and not self.complete)

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return ("mn", "mm", "mn") if self.complete else ("mn", "mp", "pn")

    def options(self) -> dict[str, Any]:
        return {"vectors": self.vectors}

    def work(self, **sizes: Size) -> Size:
        m, n, p = (sizes[letter] for letter in "mnp")
        return _reflecting(m, n, p) + int(self.vectors) * _reflecting(m, m if self.complete else p, p)

    def backward(self, inputs: Sequence[Term], outputs: Sequence[Term], gq: Term | None, gr: Term | None) -> Gradients:
        """For a tall matrix, (Q̄ + Q S) R⁻ᴴ, where S is Hermitian and has the lower triangle of R R̄ᴴ - Q̄ᴴ Q."""
        (a,), (q, r) = inputs, self.with_vectors(inputs, outputs)
        n, p = a.shape[-1], least(*a.shape[-2:])
        q, gq = leading_columns(q, gq, p)
        r, gr = r.T.columns(0, p).T, gr and gr.triangle(False).T.columns(0, p).T
        if gr and not same_size(n, p):  # the columns past the square only add Qᴴ A to R
            yield a.columns(p, n), q @ gr.columns(p, n)
            through_q = a.columns(p, n) @ gr.columns(p, n).H
            gq = gq + through_q if gq else through_q
        square = r.columns(0, p)
        parts = [*([square @ gr.columns(0, p).H] if gr else ()), *([-(gq.H @ q)] if gq else ())]
        m = sum(parts[1:], parts[0])
        turned = q @ m.band("less_equal").where(m, m.H).hermitian_part()
        solver = Trsm("trsm", False, trans=True, conjugate=True, right=True)
        yield a.columns(0, p), run(solver, square, gq + turned if gq else turned)


@library_node
class Geqrf(Primitive, Rectangular):
    """QR in LAPACK's packed form: R above the Householder reflectors, and the reflectors' scalar factors."""

    inputs, outputs = ("_a",), ("_packed", "_tau")
    kernel, timed_as = "geqrf", "qr"

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "mn", "mn", "p1"

    def work(self, **sizes: Size) -> Size:
        return _reflecting(*(sizes[letter] for letter in "mnp"))

    def backward(self, inputs: Sequence[Term], outputs: Sequence[Term], *gradients: Term | None) -> Gradients:
        raise GradientError(f"{self.describe()} has no derivative in mode 'raw'; use another mode")
