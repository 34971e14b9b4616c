"""Gram matrices."""

from collections.abc import Sequence
from typing import Any

from lingraph.core.sizes import Size
from lingraph.core.values import ArrayType
from lingraph.library_nodes.base import Primitive, flag
from lingraph.library_nodes.expansion import library_node
from lingraph.library_nodes.terms.term import Gradients, Term


@library_node
class Syrk(Primitive):
    """A Aᵀ in half a product's work. Both triangles are written, and they agree exactly.

    `name` labels the node. `trans` gives Aᵀ A, and `conjugate` uses Aᴴ for Aᵀ.
    """

    inputs, outputs = ("_a",), ("_c",)
    kernel, separable = "syrk", "k"

    trans = flag("Compute Aᵀ A")
    conjugate = flag("Use the conjugate transpose")

    def __init__(self, name: str, *, trans: bool = False, conjugate: bool = False, **kwargs: Any) -> None:
        super().__init__(name, **kwargs)
        self.trans, self.conjugate = trans, conjugate

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "kn" if self.trans else "nk", "nn"

    def options(self) -> dict[str, Any]:
        return {"trans": self.trans, "conjugate": self.conjugate}

    def work(self, **sizes: Size) -> Size:
        return sizes["n"] * (sizes["n"] + 1) * sizes["k"]

    def backward(self, inputs: Sequence[Term], outputs: Sequence[Term], g: Term) -> Gradients:
        """For C = A Aᴴ: Ā = (C̄ + C̄ᴴ) A. For C = A Aᵀ: Ā = (C̄ + C̄ᵀ) conj(A). With `trans`, the two factors swap."""
        (a,), both = inputs, g + g.flipped(True, self.conjugate)
        other = a if self.conjugate else a.conj()
        yield a, other @ both if self.trans else both @ other
