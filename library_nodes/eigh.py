"""Eigenvalues and eigenvectors of Hermitian matrices."""

from collections.abc import Sequence
from typing import Any

from lingraph.core.sizes import Size
from lingraph.core.values import ArrayType
from lingraph.library_nodes.base import Fallible, flag
from lingraph.library_nodes.expansion import library_node
from lingraph.library_nodes.terms.decomposition import Decomposition, read_columns
from lingraph.library_nodes.terms.term import Gradients, Term


@library_node
class Eigh(Decomposition, Fallible):
    """A = V diag(w) Vᴴ, with w ascending. Only one triangle of A is read.

    `name` labels the node, and `lower` selects the triangle. With `check`, a failure to converge raises, unless the
    graph reads `_res`.
    """

    inputs, outputs = ("_a",), ("_w", "_v", "_res")
    bases, optional, real_outputs = ("_v",), ("_v", "_res"), ("_w",)
    kernel, failure, structures = "eigh", "diverged", {"_v": "orthogonal"}
    largest_on_stack = 8, 32

    lower = flag("Read the lower triangle", True)

    def __init__(self, name: str, lower: bool = True, *, check: bool = True, **kwargs: Any) -> None:
        super().__init__(name, **kwargs)
        self.lower, self.check = lower, check

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "nn", "n1", "nn", "11"

    def options(self) -> dict[str, Any]:
        return {"upper": not self.lower, "vectors": self.vectors}

    def work(self, **sizes: Size) -> Size:
        """An estimate of LAPACK's operations, whose true number depends a little on the spectrum."""
        return (14 if self.vectors else 4) * sizes["n"] ** 3 / 3

    def backward(
        self, inputs: Sequence[Term], outputs: Sequence[Term], gw: Term | None, gv: Term | None, _: None
    ) -> Gradients:
        """V (diag(w̄) + F ∘ Vᴴ V̄) Vᴴ, where F has the reciprocal gaps between the eigenvalues."""
        w, v, _status = self.with_vectors(inputs, outputs)
        parts = [v * gw.as_row()] if gw else []
        if gv:
            turning, gaps = v.H @ gv, w.as_row() - w.as_row().T
            read = read_columns(gv, w.shape[-1])
            parts.append(v @ (~gaps.band("equal") & (read | read.T)).where((turning - turning.H) / (gaps * 2)))
        yield inputs[0], (sum(parts[1:], parts[0]) @ v.H).hermitian_part()
