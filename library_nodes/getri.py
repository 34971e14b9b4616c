"""The inverse from LU factors."""

from collections.abc import Sequence
from typing import Any

from lingraph.core.sizes import Size
from lingraph.core.values import ArrayType
from lingraph.library_nodes.base import Fallible
from lingraph.library_nodes.expansion import library_node
from lingraph.library_nodes.getrs import factorised
from lingraph.library_nodes.terms.term import Gradients, Term


@library_node
class Getri(Fallible):
    """The inverse of A, given Getrf's factors and pivots of A.

    `name` labels the node. `n` is accepted as in DaCe, and ignored. With `check`, a zero pivot raises, unless the graph
    reads `_res`.
    """

    inputs, outputs = ("_xin", "_ipiv"), ("_xout", "_res")
    kernel = "getri"

    def __init__(self, name: str, n: Any = None, *args: Any, check: bool = True, **kwargs: Any) -> None:
        super().__init__(name, *args, **kwargs)
        self.check = check

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "nn", "n1", "nn", "11"

    def work(self, **sizes: Size) -> Size:
        return 4 * sizes["n"] ** 3 / 3

    def backward(self, inputs: Sequence[Term], outputs: Sequence[Term], g: Term, _: None) -> Gradients:
        """For Y = A⁻¹: Ā = -Yᴴ Ȳ Yᴴ."""
        yield factorised(*inputs), -(outputs[0].H @ g @ outputs[0].H)
