"""Triangular solves."""

from collections.abc import Sequence
from typing import Any

from lingraph.core.matrix_operation import right_hand_side
from lingraph.core.sizes import Size
from lingraph.core.values import ArrayType
from lingraph.library_nodes.base import Fallible, flag
from lingraph.library_nodes.expansion import library_node
from lingraph.library_nodes.terms.term import Gradients, Term, run


@library_node
class Trsm(Fallible):
    """Solves T X = B, or with `right` X T = B, where T is one triangle of A. The other is not read.

    `name` labels the node, and `lower` selects the triangle. `unit_diagonal` takes T's diagonal for ones. `trans` and
    `conjugate` solve with the transpose and the conjugate of T. With `check`, a zero on the diagonal raises, unless the
    graph reads `_res`.
    """

    inputs, outputs = ("_a", "_rhs_in"), ("_rhs_out", "_res")
    overwrites = {"_rhs_out": "_rhs_in"}
    kernel, separable = "trsm", "k"

    lower = flag("T is the lower triangle of A", True)
    unit_diagonal = flag("Take the diagonal to be ones, without reading it")
    trans = flag("Solve with the transpose of T")
    conjugate = flag("Solve with the conjugate of T")
    right = flag("Solve X T = B")

    def __init__(
        self,
        name: str,
        lower: bool = True,
        *,
        unit_diagonal: bool = False,
        trans: bool = False,
        conjugate: bool = False,
        right: bool = False,
        check: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(name, **kwargs)
        self.lower, self.unit_diagonal, self.right = lower, unit_diagonal, right
        self.trans, self.conjugate, self.check = trans, conjugate, check

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        x = right_hand_side(inputs[1])[:: -1 if self.right else 1]
        return "nn", x, x, "11"

    def options(self) -> dict[str, Any]:
        return self.named("lower", "unit_diagonal", "trans", "conjugate", "right")

    def work(self, **sizes: Size) -> Size:
        return sizes["n"] ** 2 * sizes["k"]

    def backward(self, inputs: Sequence[Term], outputs: Sequence[Term], g: Term, _: None) -> Gradients:
        """For X = T⁻¹ B: B̄ = T⁻ᴴ X̄ and T̄ = -B̄ Xᴴ. For X = B T⁻¹: B̄ = X̄ T⁻ᴴ and T̄ = -Xᴴ B̄."""
        (a, b), x = inputs, outputs[0]
        gb = run(self.replace(trans=not self.trans, conjugate=not self.conjugate), a, g)
        yield b, gb
        left, right = (x.H, -gb) if self.right else (-gb, x.H)
        triangle = a.triangle(self.lower, self.unit_diagonal)
        yield triangle.flipped(self.trans, self.conjugate), left.times(right, a.shape[:-2])
