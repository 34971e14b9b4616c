"""Sylvester's equation, of which Lyapunov's are special cases."""

from collections.abc import Sequence
from typing import Any

from dace.properties import make_properties

from lingraph.core.operation import attributed
from lingraph.core.sizes import Size
from lingraph.core.values import ArrayType, Value
from lingraph.library_nodes.base import Derived, OnHost, Primitive, flag
from lingraph.library_nodes.eigh import Eigh
from lingraph.library_nodes.expansion import library_node
from lingraph.library_nodes.schur import schur_of
from lingraph.library_nodes.terms.term import Gradients, Term, run


@make_properties
class Sylvester(Derived):
    """The X in A X + X B = C, or if it is `discrete`, in X - A X B = C, by the method of Bartels and Stewart."""

    inputs, outputs = ("_a", "_b", "_c"), ("_x",)

    discrete = flag("Solve X - A X B = C")
    adjoint_a = flag("The equation has Aᴴ")
    adjoint_b = flag("The equation has Bᴴ")
    hermitian = flag("A and B are Hermitian, and the equation is continuous. Where eigenvalues cancel, X is 0")

    def __init__(self, name: str, **flags: bool) -> None:
        super().__init__(name)
        for setting, value in flags.items():
            setattr(self, setting, value)

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "mm", "nn", "mn", "mn"

    def lowered(self, *inputs: Value) -> tuple[Value, ...]:
        a, b, c = map(Term, inputs)
        with attributed(origin=self.describe()):
            if self.hermitian:
                (s, u), (t, v) = (map(Term, Eigh("eigh")(x.value)[:2]) for x in (a, b))
                sums = s.as_row().T + t.as_row()
                return ((u @ (~sums.equals(0)).where(u.H @ c @ v / sums) @ v.H).value,)
            if not self.discrete:
                return (self._by_schur_forms(a, b, c).value,)
            d, e = (run(Balance("balance"), x).as_row().T for x in (a, b))
            scales = (d.like(1) / d if self.adjoint_a else d) * (e if self.adjoint_b else e.like(1) / e).T
            return ((self._by_schur_forms(a / d * d.T, b / e * e.T, c / scales) * scales).value,)

    def _by_schur_forms(self, a: Term, b: Term, c: Term) -> Term:
        (s, u), (t, v) = schur_of(a, self.adjoint_a), schur_of(b, self.adjoint_b)
        return u @ run(Trsyl("trsyl", self.discrete), s, t, u.H @ c @ v) @ v.H

    def backward(self, inputs: Sequence[Term], outputs: Sequence[Term], g: Term) -> Gradients:
        """C̄ solves the equation with Aᴴ and Bᴴ. Then Ā = -C̄ Xᴴ and B̄ = -Xᴴ C̄, or Ā = C̄ (X B)ᴴ and B̄ = (A X)ᴴ C̄."""
        (a, b, c), (x,) = inputs, outputs
        gc = run(self.replace(adjoint_a=not self.adjoint_a, adjoint_b=not self.adjoint_b), a, b, g)
        a, b = a.H if self.adjoint_a else a, b.H if self.adjoint_b else b
        yield c, gc
        yield a, gc @ (x @ b).H if self.discrete else -(gc @ x.H)
        yield b, (a @ x).H @ gc if self.discrete else -(x.H @ gc)


@library_node
class Balance(Primitive):
    """The diagonal of a D, in powers of 2, that evens out the rows and columns of D⁻¹ (|A| + I) D.

    A Schur form loses digits if the states have very different units. The identity keeps tiny elements tiny.
    """

    inputs, outputs = ("_a",), ("_d",)
    kernel, kernel_class, timed_as = "balance", "MatrixFunctions", "lu_slogdet"
    backends, largest_on_stack = ("cpu",), (0, 0)

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "nn", "n1"

    def work(self, **sizes: Size) -> Size:
        return 4 * sizes["n"] ** 2

    def backward(self, inputs: Sequence[Term], outputs: Sequence[Term], g: Term) -> Gradients:
        """Powers of 2 don't change with A, except where they jump."""
        yield from ()


@library_node
class Trsyl(OnHost):
    """Sylvester, for A and B that are Schur forms."""

    inputs, outputs = ("_a", "_b", "_c"), ("_x", "_res")
    overwrites = {"_x": "_c"}
    kernel, failure = "trsyl", "undefined"

    discrete = flag("Solve X - A X B = C")

    def __init__(self, name: str, discrete: bool = False, **kwargs: Any) -> None:
        super().__init__(name, **kwargs)
        self.discrete = discrete

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "mm", "nn", "mn", "mn", "11"

    def options(self) -> dict[str, Any]:
        return {"discrete": self.discrete}

    def work(self, **sizes: Size) -> Size:
        return sizes["m"] * sizes["n"] * (sizes["m"] * (1 + self.discrete) + sizes["n"])
