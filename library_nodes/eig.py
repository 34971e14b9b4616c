"""Eigenvalues and eigenvectors of general matrices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lingraph.core.operation import attributed
from lingraph.core.sizes import Size
from lingraph.core.values import ArrayType
from lingraph.library_nodes.base import OnHost
from lingraph.library_nodes.expansion import library_node
from lingraph.library_nodes.solve import Solve
from lingraph.library_nodes.terms.decomposition import Decomposition, read_columns
from lingraph.library_nodes.terms.term import Gradients, Term, run


@library_node
class Eig(Decomposition, OnHost):
    """A V = V diag(w). Both are complex. Each column of V has length 1, and its largest element is real.

    `name` labels the node. With `check`, a failure to converge raises, unless the graph reads `_res`.
    """

    inputs, outputs = ("_a",), ("_w", "_v", "_res")
    bases, optional = ("_v",), ("_v", "_res")
    kernel, timed_as, failure = "eig", "svd", "diverged"

    def __init__(self, name: str, *, check: bool = True, **kwargs: Any) -> None:
        super().__init__(name, **kwargs)
        self.check = check

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "nn", "n1", "nn", "11"

    def dtype_of(self, connector: str, data: np.dtype) -> np.dtype:
        return np.result_type(data, 1j) if connector in ("_w", "_v") else super().dtype_of(connector, data)

    def options(self) -> dict[str, Any]:
        return {"vectors": self.vectors}

    def work(self, **sizes: Size) -> Size:
        """An estimate of LAPACK's operations, whose true number depends a little on the spectrum."""
        return (26 if self.vectors else 10) * sizes["n"] ** 3

    def backward(
        self, inputs: Sequence[Term], outputs: Sequence[Term], gw: Term | None, gv: Term | None, _: None
    ) -> Gradients:
        """V⁻ᴴ (diag(w̄) + F ∘ Vᴴ V̄) Vᴴ, where F has the conjugated reciprocal gaps between the eigenvalues."""
        w, v, _status = self.with_vectors(inputs, outputs)
        parts = [gw.as_row().T * v.H] if gw else []
        if gv:
            gaps = (w.as_row() - w.as_row().T).conj()
            counts = ~gaps.band("equal") & read_columns(gv, w.shape[-1])
            parts.append(counts.where(v.H @ _before_normalising(v, gv) / counts.where(gaps, 1)) @ v.H)
        with attributed(origin=f"the eigenvectors of {self.describe()}, which has no derivative at a defective matrix"):
            gradient = run(Solve("solve"), (~_is_defective(w, v)).where(v.H), sum(parts[1:], parts[0]))
        yield inputs[0], gradient


def _is_defective(w: Term, v: Term) -> Term:
    """Whether two eigenvalues agree to rounding and share their vector. A solve with such vectors gives noise."""
    rounding, values = 100 * float(np.finfo(w.dtype).eps), w.as_row()
    radius = values.map("absolute").sum([-1], "max(a, b)")
    are_equal = (values - values.T).map("absolute").map("less_equal", radius * rounding)
    are_parallel = (v.H @ v).map("absolute").map("greater", 1 - rounding)
    return (are_equal & are_parallel & ~v.band("equal")).sum([-2, -1], "a or b")


def _before_normalising(v: Term, g: Term) -> Term:
    """The gradient of columns that are then scaled to length 1, and turned so that their largest element is real."""
    along, sizes = (v.conj() * g).sum([-2]), v.map("imag").equals(0).where(v.map("absolute"))
    anchors = sizes.equals(sizes.sum([-2], "max(a, b)")).where(v.real)
    return g - v * along.real - anchors * (along.map("imag") / (anchors * anchors).sum([-2])) * 1j
