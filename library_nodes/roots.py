"""The square root of a matrix, and its logarithm, which is found by repeated roots."""

from collections.abc import Sequence
from typing import Any, ClassVar

from lingraph.core.operation import attributed
from lingraph.core.sizes import Size
from lingraph.core.values import ArrayType, Value
from lingraph.library_nodes.base import Derived, OnHost, flag
from lingraph.library_nodes.expansion import library_node
from lingraph.library_nodes.frechet import Frechet
from lingraph.library_nodes.schur import schur_of
from lingraph.library_nodes.sylvester import Sylvester
from lingraph.library_nodes.terms.term import Gradients, Term, run


@library_node
class Trfun(OnHost):
    """The principal square root or logarithm of a Schur form. It fails if that of a real form isn't real."""

    inputs, outputs = ("_t",), ("_out", "_res")
    kernel, failure = "trfun", "undefined"

    logarithm = flag("Give the logarithm")

    def __init__(self, name: str, logarithm: bool = False, **kwargs: Any) -> None:
        super().__init__(name, **kwargs)
        self.logarithm = logarithm

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "nn", "nn", "11"

    def options(self) -> dict[str, Any]:
        return {"logarithm": self.logarithm}

    def work(self, **sizes: Size) -> Size:
        """A logarithm is taken to need five roots, beside its seven solves."""
        return (12 if self.logarithm else 1) * sizes["n"] ** 3 / 3


class Sqrtm(Derived):
    """The principal square root: f(Z T Zᴴ) = Z f(T) Zᴴ."""

    inputs, outputs = ("_a",), ("_out",)
    is_logarithm: ClassVar[bool] = False

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "nn", "nn"

    def lowered(self, *inputs: Value) -> tuple[Value, ...]:
        with attributed(origin=self.describe()):
            t, z = schur_of(Term(inputs[0]))
            return ((z @ run(Trfun("trfun", self.is_logarithm), t) @ z.H).value,)

    def backward(self, inputs: Sequence[Term], outputs: Sequence[Term], g: Term) -> Gradients:
        """From X² = A: Xᴴ Ā + Ā Xᴴ = X̄."""
        yield inputs[0], run(Sylvester("sylvester", adjoint_a=True, adjoint_b=True), outputs[0], outputs[0], g)


class Logm(Sqrtm):
    """The principal logarithm."""

    is_logarithm = True

    def backward(self, inputs: Sequence[Term], outputs: Sequence[Term], g: Term) -> Gradients:
        """Ā is the derivative at Aᴴ in the direction of the gradient."""
        yield inputs[0], run(Frechet(self), inputs[0].H, g)
