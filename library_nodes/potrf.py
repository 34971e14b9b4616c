"""Cholesky factorisation, as LAPACK has it."""

from collections.abc import Mapping, Sequence
from typing import Any

from lingraph.core.sizes import Size
from lingraph.core.values import ArrayType
from lingraph.library_nodes.base import Fallible, flag
from lingraph.library_nodes.expansion import library_node
from lingraph.library_nodes.terms.term import Gradients, Term, run
from lingraph.library_nodes.trsm import Trsm


@library_node
class Potrf(Fallible):
    """Replaces one triangle of a positive definite matrix by its factor: A = L Lᴴ if `lower`, or else A = Uᴴ U.

    `name` labels the node. `n` is accepted as in DaCe, and ignored. `clean` zeroes the other triangle. With `check`, a
    matrix that is not positive definite raises, unless the graph reads `_res`.
    """

    inputs, outputs = ("_xin",), ("_xout", "_res")
    overwrites = {"_xout": "_xin"}
    kernel, failure = "potrf", "indefinite"

    lower = flag("Read and write the lower triangle", True)
    clean = flag("Zero the other triangle instead of keeping the input's")

    def __init__(
        self,
        name: str,
        lower: bool = True,
        n: Any = None,
        *args: Any,
        clean: bool = False,
        check: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(name, *args, **kwargs)
        self.lower, self.clean, self.check = lower, clean, check

    @property
    def structures(self) -> Mapping[str, str]:  # type: ignore[override]
        return {"_xout": "lower" if self.lower else "upper"} if self.clean else {}

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "nn", "nn", "11"

    def options(self) -> dict[str, Any]:
        return {"upper": not self.lower, "clean": self.clean}

    def work(self, **sizes: Size) -> Size:
        return sizes["n"] ** 3 / 3

    def backward(self, inputs: Sequence[Term], outputs: Sequence[Term], g: Term, _: None) -> Gradients:
        """½ L⁻ᴴ S L⁻¹, where S is Hermitian and has the lower triangle of Lᴴ G."""
        if not self.clean:
            yield inputs[0], g.triangle(not self.lower, strict=True)
        factor, g = (x if self.lower else x.H for x in (outputs[0], g))
        product = (factor if self.clean else factor.triangle(True)).H @ g.triangle(True)
        middle = product.band("less_equal").where(product, product.H)
        half = run(Trsm("trsm", trans=True, conjugate=True, check=False), factor, middle)
        yield inputs[0], run(Trsm("trsm", right=True, check=False), factor, half).hermitian_part() * 0.5


def factorised(factor: Term, lower: bool) -> Term:
    """The matrix that this is the Cholesky factor of. A gradient that goes straight there skips the factorisation."""
    step = factor.value.step
    if step and isinstance(step.operation, Potrf) and step.operation.lower == lower:
        return Term(step.inputs[0])
    triangle = factor.triangle(lower)
    return triangle @ triangle.H if lower else triangle.H @ triangle
