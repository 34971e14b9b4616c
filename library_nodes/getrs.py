"""Solving with LU factors."""

from collections.abc import Sequence
from typing import Any

from lingraph.core.matrix_operation import right_hand_side
from lingraph.core.sizes import Size
from lingraph.core.values import ArrayType
from lingraph.library_nodes.base import Fallible, flag
from lingraph.library_nodes.expansion import library_node
from lingraph.library_nodes.terms.term import Gradients, Term, run


@library_node
class Getrs(Fallible):
    """Solves A X = B, given Getrf's factors and pivots of A.

    `name` labels the node. `n` is accepted as in DaCe, and ignored. `trans` and `conjugate` solve with the transpose
    and the conjugate of A. As in LAPACK, a zero pivot is Getrf's to report: here it counts only with `check=True`.
    """

    inputs, outputs = ("_a", "_rhs_in", "_ipiv"), ("_rhs_out", "_res")
    overwrites = {"_rhs_out": "_rhs_in"}
    kernel, separable = "getrs", "k"

    trans = flag("Solve with the transpose of A")
    conjugate = flag("Solve with the conjugate of A")

    def __init__(
        self,
        name: str,
        n: Any = None,
        *args: Any,
        trans: bool = False,
        conjugate: bool = False,
        check: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(name, *args, **kwargs)
        self.trans, self.conjugate, self.check = trans, conjugate, check

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        x = right_hand_side(inputs[1])
        return "nn", x, "n1", x, "11"

    def options(self) -> dict[str, Any]:
        return {"trans": self.trans, "conjugate": self.conjugate, "test_diagonal": self.check}

    def work(self, **sizes: Size) -> Size:
        return 2 * sizes["n"] ** 2 * sizes["k"]

    def backward(self, inputs: Sequence[Term], outputs: Sequence[Term], g: Term, _: None) -> Gradients:
        """For X = A⁻¹ B: B̄ = A⁻ᴴ X̄ and Ā = -B̄ Xᴴ."""
        lu, b, pivots = inputs
        gb = run(self.replace(trans=not self.trans, conjugate=not self.conjugate), lu, g, pivots)
        yield b, gb
        a = factorised(lu, pivots)
        yield a.flipped(self.trans, self.conjugate), (-gb).times(outputs[0].H, a.shape[:-2])


def unpivoted(rows: Term, pivots: Term) -> Term:
    """Undoes Getrf's row swaps, by solving with factors that are the identity."""
    return run(Getrs("unpivot", trans=True), rows.identity(), rows, pivots)


def factorised(lu: Term, pivots: Term) -> Term:
    """The matrix that these are the factors of. A gradient that goes straight there skips the factorisation."""
    step = lu.value.step
    if step and step.operation.mnemonic == "getrf" and pivots.value is step.outputs[1]:
        return Term(step.inputs[0])
    lower, upper = lu.band("less").where(lu, lu.band("equal")), lu.triangle(False)
    return unpivoted(lower @ upper, pivots)
