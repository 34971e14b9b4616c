"""The Schur decomposition."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from dace.properties import Property

from lingraph.core.errors import GraphError
from lingraph.core.layout import Layout
from lingraph.core.sizes import Size
from lingraph.core.values import ArrayType
from lingraph.library_nodes.base import OnHost, flag
from lingraph.library_nodes.expansion import library_node
from lingraph.library_nodes.terms.term import Gradients, Term, run

#: No order, the left and the right half-plane, and inside and outside the unit circle.
REGIONS = "", "lhp", "rhp", "iuc", "ouc"


@library_node
class Schur(OnHost):
    """A = Z T Zᴴ, with a unitary Z and an upper triangular T. A real T has a 2×2 block for each complex pair.

    `name` labels the node. With `sort`, one of REGIONS, the eigenvalues in that region come first, and `_count` says
    how many they are. With `check`, a failure to converge raises, unless the graph reads `_res`.
    """

    inputs, outputs = ("_a",), ("_t", "_z", "_count", "_res")
    kernel, timed_as, failure, structures = "schur", "svd", "diverged", {"_z": "orthogonal"}
    optional = "_count", "_res"

    sort = Property(dtype=str, default="", category="Semantics", desc="One of REGIONS")

    def __init__(self, name: str, sort: str = "", *, check: bool = True, **kwargs: Any) -> None:
        super().__init__(name, **kwargs)
        self.sort, self.check = sort, check

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        if self.sort not in REGIONS:
            raise GraphError(f"sort must be one of {', '.join(map(repr, REGIONS))}, not {self.sort!r}")
        return "nn", "nn", "nn", "11", "11"

    def dtype_of(self, connector: str, data: np.dtype) -> np.dtype:
        return super().dtype_of("_res" if connector == "_count" else connector, data)

    def options(self) -> dict[str, Any]:
        return {"first": np.int64(REGIONS.index(self.sort))}

    def work(self, **sizes: Size) -> Size:
        """An estimate of LAPACK's operations, whose true number depends a little on the spectrum."""
        return 25 * sizes["n"] ** 3

    def backward(
        self, inputs: Sequence[Term], outputs: Sequence[Term], gt: Term | None, gz: Term | None, *_: None
    ) -> Gradients:
        """With dZ = Z Ω for a skew Ω, dT = Zᴴ dA Z + T Ω - Ω T. Ω is what keeps the form of T."""
        t, z = outputs[:2]

        def turning(g: Term) -> Term:
            """Ω̄, less its adjoint."""
            parts = t.H @ g - g @ t.H
            parts = parts + z.H @ gz if gz else parts
            return parts - parts.H

        g = gt or t.like(0, t.shape)
        if not t.is_complex:  # a rotation within each 2×2 block keeps its diagonal equal, unless any rotation does
            bent, rounding = t + t.T, t.map("absolute") * float(np.finfo(t.dtype).eps ** 0.5)
            counts = t.band("less") & rounding.map("less", bent.map("absolute"))
            angles = (counts & ~t.equals(0)).where(turning(g) / (counts.where(bent, 1) * 2))
            g += (angles.sum([-1]) - angles.sum([-2]).T).as_diagonal()
        g += run(Commutator("commutator", trans=True), t, turning(g).conj()).conj()
        yield inputs[0], z @ g @ z.H


@library_node
class Commutator(OnHost):
    """For a Schur form T, the X that lies below its blocks and has X T - T X = E there. `trans` puts Tᵀ for T."""

    inputs, outputs = ("_t", "_e"), ("_x", "_res")
    kernel, failure = "commutator", "undefined"

    trans = flag("The equation has the transpose of T")

    def __init__(self, name: str, trans: bool = False, **kwargs: Any) -> None:
        super().__init__(name, **kwargs)
        self.trans = trans

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "nn", "nn", "nn", "11"

    def options(self) -> dict[str, Any]:
        return {"trans": self.trans}

    def work(self, **sizes: Size) -> Size:
        return 2 * sizes["n"] ** 3 / 3

    def backward(self, inputs: Sequence[Term], outputs: Sequence[Term], g: Term, _: None) -> Gradients:
        """Ē solves the adjoint equation, and T̄ = Ē Xᴴ - Xᴴ Ē."""
        (t, e), x = inputs, outputs[0]
        ge = run(self.replace(trans=not self.trans), t, g.conj()).conj()
        yield from ((e, ge), (t.flipped(self.trans), ge @ x.H - x.H @ ge))


def schur_of(a: Term, adjoint: bool = False) -> tuple[Term, Term]:
    """T and Z for A or for Aᴴ, from one decomposition of A. Reversing its order makes Tᴴ upper triangular again."""
    t, z = map(Term, Schur("schur")(a.value)[:2])
    n = a.shape[-1]
    backwards = Layout.dense(a.shape).sliced(-1, n - 1, n, -1)
    return (t.view(backwards.sliced(-2, n - 1, n, -1)).H, z.view(backwards)) if adjoint else (t, z)
