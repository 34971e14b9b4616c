"""Determinants."""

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
class Slogdet(Composite):
    """The sign and the logarithm of the absolute value of the determinant: 0 and -inf if singular.

    `name` labels the node.
    """

    inputs, outputs = ("_a",), ("_sign", "_logabsdet")
    real_outputs = ("_logabsdet",)

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "nn", "11", "11"

    def decompose(self, *inputs: Value) -> tuple[Value, ...]:
        lu, pivots, _ = Getrf("getrf", check=False)(*inputs)
        return LuSlogdet("slogdet")(lu, pivots)


@library_node
class LuSlogdet(Primitive):
    """Slogdet, given Getrf's factors and pivots."""

    inputs, outputs = ("_a", "_ipiv"), ("_sign", "_logabsdet")
    kernel, real_outputs = "lu_slogdet", ("_logabsdet",)

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "nn", "n1", "11", "11"

    def work(self, **sizes: Size) -> Size:
        return sizes["n"]

    def backward(
        self, inputs: Sequence[Term], outputs: Sequence[Term], g_sign: Term | None, g: Term | None
    ) -> Gradients:
        """Ā = (ḡ + i Im(conj(s) s̄)) A⁻ᴴ, where s is the sign and ḡ the gradient of the logarithm."""
        sign = outputs[0]
        if g_sign and sign.is_complex:
            turning = (sign.conj() * g_sign).map("imag") * 1j
            g = turning + g if g else turning
        if g:
            scale = g.reshape((*sign.shape, 1, 1))
            yield factorised(*inputs), scale * run(Getri("inverse"), *inputs).H
