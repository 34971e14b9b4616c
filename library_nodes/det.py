"""Determinants, with a gradient that holds at singular matrices too."""

from collections.abc import Sequence

from lingraph.core.sizes import Size
from lingraph.core.values import ArrayType, Value
from lingraph.library_nodes.base import Composite, Primitive
from lingraph.library_nodes.expansion import library_node
from lingraph.library_nodes.getrf import Getrf
from lingraph.library_nodes.getri import Getri
from lingraph.library_nodes.getrs import factorised
from lingraph.library_nodes.terms.term import Gradients, Term, run


@library_node
class Det(Composite):
    """The determinant of a matrix."""

    inputs, outputs = ("_a",), ("_det",)

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "nn", "11"

    def decompose(self, *inputs: Value) -> tuple[Value, ...]:
        lu, pivots, _ = Getrf("getrf", check=False)(*inputs)
        return LuDet("det")(lu, pivots)


@library_node
class LuDet(Primitive):
    """Det, given Getrf's factors and pivots."""

    inputs, outputs = ("_a", "_ipiv"), ("_det",)
    kernel, timed_as = "lu_det", "lu_slogdet"

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "nn", "n1", "11"

    def work(self, **sizes: Size) -> Size:
        return sizes["n"]

    def backward(self, inputs: Sequence[Term], outputs: Sequence[Term], g: Term) -> Gradients:
        """Ā = ḡ adj(A)ᴴ, which holds at singular matrices too."""
        yield factorised(*inputs), g.reshape((*g.shape, 1, 1)) * run(LuAdjugate("adjugate"), *inputs).H


@library_node
class LuAdjugate(Primitive):
    """The transposed cofactors of A, given Getrf's factors and pivots of A."""

    inputs, outputs = ("_a", "_ipiv"), ("_out",)
    kernel, timed_as = "lu_adjugate", "getri"

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "nn", "n1", "nn"

    def work(self, **sizes: Size) -> Size:
        return 4 * sizes["n"] ** 3 / 3

    def backward(self, inputs: Sequence[Term], outputs: Sequence[Term], g: Term) -> Gradients:
        """Differentiates adj(A) = det(A) A⁻¹, and so raises at a singular matrix."""
        yield run(LuDet("det"), *inputs).reshape((*g.shape[:-2], 1, 1)) * run(Getri("inverse"), *inputs), g
