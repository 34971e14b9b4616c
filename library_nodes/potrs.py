"""Solving with a Cholesky factor."""

from collections.abc import Sequence
from typing import Any

from lingraph.core.matrix_operation import right_hand_side
from lingraph.core.sizes import Size
from lingraph.core.values import ArrayType
from lingraph.library_nodes.base import Fallible, flag
from lingraph.library_nodes.expansion import library_node
from lingraph.library_nodes.potrf import factorised
from lingraph.library_nodes.terms.term import Gradients, Term, run


@library_node
class Potrs(Fallible):
    """Solves A X = B, given Potrf's factor of A. Only that triangle is read.

    `name` labels the node, and `lower` says which triangle holds the factor. With `check`, a zero on its diagonal
    raises, unless the graph reads `_res`.
    """

    inputs, outputs = ("_a", "_rhs_in"), ("_rhs_out", "_res")
    overwrites = {"_rhs_out": "_rhs_in"}
    kernel, separable = "potrs", "k"

    lower = flag("The factor is in the lower triangle", True)

    def __init__(self, name: str, lower: bool = True, *, check: bool = True, **kwargs: Any) -> None:
        super().__init__(name, **kwargs)
        self.lower, self.check = lower, check

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        x = right_hand_side(inputs[1])
        return "nn", x, x, "11"

    def options(self) -> dict[str, Any]:
        return {"upper": not self.lower, "test_diagonal": self.check}

    def work(self, **sizes: Size) -> Size:
        return 2 * sizes["n"] ** 2 * sizes["k"]

    def backward(self, inputs: Sequence[Term], outputs: Sequence[Term], g: Term, _: None) -> Gradients:
        """For X = A⁻¹ B: B̄ = A⁻¹ X̄, and Ā is the Hermitian part of -B̄ Xᴴ."""
        (factor, b), gb = inputs, run(self, inputs[0], g)
        yield b, gb
        yield factorised(factor, self.lower), -gb.times(outputs[0].H, factor.shape[:-2]).hermitian_part()
