"""The singular value decomposition."""

from collections.abc import Sequence
from typing import Any

from lingraph.core.sizes import Size, same_size
from lingraph.core.values import ArrayType
from lingraph.library_nodes.base import Fallible, Rectangular, flag
from lingraph.library_nodes.expansion import library_node
from lingraph.library_nodes.terms.decomposition import Decomposition, leading_columns, read_columns
from lingraph.library_nodes.terms.term import Gradients, Term


@library_node
class Svd(Decomposition, Fallible, Rectangular):
    """A = U diag(s) Vᴴ for an m×n matrix, with s descending.

    `name` labels the node. U and V have min(m, n) columns, or are square if `complete`. With `check`, a failure to
    converge raises, unless the graph reads `_res`.
    """

    inputs, outputs = ("_a",), ("_s", "_u", "_vh", "_res")
    bases, optional, real_outputs = ("_u", "_vh"), ("_u", "_vh", "_res"), ("_s",)
    kernel, failure, structures = "svd", "diverged", {"_u": "orthogonal", "_vh": "orthogonal"}
    largest_on_stack = 8, 32

    complete = flag("Give a square U and V")

    def __init__(self, name: str, complete: bool = False, *, check: bool = True, **kwargs: Any) -> None:
        super().__init__(name, **kwargs)
        self.complete, self.check = complete, check

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return ("mn", "p1", "mm", "nn", "11") if self.complete else ("mn", "p1", "mp", "pn", "11")

    def options(self) -> dict[str, Any]:
        return {"vectors": self.vectors}

    def work(self, **sizes: Size) -> Size:
        """An estimate of LAPACK's operations, whose true number depends a little on the spectrum."""
        p, long = sizes["p"], sizes["m"] + sizes["n"] - sizes["p"]
        reducing = 4 * long * p**2 - 4 * p**3 / 3
        return reducing + int(self.vectors) * (4 * long * p * (long if self.complete else p) + 8 * p**3 / 3)

    def backward(
        self,
        inputs: Sequence[Term],
        outputs: Sequence[Term],
        gs: Term | None,
        gu: Term | None,
        gvh: Term | None,
        _: None,
    ) -> Gradients:
        """Ā = U diag(s̄) Vᴴ + T(U, Ū) Vᴴ + U T(V, V̄)ᴴ, where T is `_through_basis`."""
        (a,), (s, u, vh, _status) = inputs, self.with_vectors(inputs, outputs)
        u1, v1 = (leading_columns(basis, None, s.shape[-1])[0] for basis in (u, vh.H))
        if gs:
            yield a, (u1 * gs.as_row()) @ v1.H
        if gu:
            yield a, _through_basis(u, gu, s.as_row()) @ v1.H
        if gvh:
            yield a, u1 @ _through_basis(vh.H, gvh.H, s.as_row()).H


def _through_basis(whole: Term, g_whole: Term, s: Term) -> Term:
    """The gradient of A V that comes from Ū: U (F ∘ (Uᴴ Ū - Ūᴴ U)) + (I - U Uᴴ) Ū diag(s)⁻¹. Likewise for V.

    F[i, j] = s[j] / (s[j]² - s[i]²), and F[i, i] = 1 / (4 s[i]).
    """
    read, (basis, g) = read_columns(g_whole, s.shape[-1]), leading_columns(whole, g_whole, s.shape[-1])
    assert g
    inside = basis.H @ g
    skew = inside - inside.H
    # Between U and V, each takes half of a change of phase.
    phases = skew / (s * 4) if skew.is_complex else 0
    result = basis @ (read | read.T).where(skew.band("equal").where(phases, skew * (s / (s + s.T)) / (s - s.T)))
    return result if same_size(*basis.shape[-2:]) else result + read.where((g - basis @ inside) / s)
