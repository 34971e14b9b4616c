"""Algebraic Riccati equations."""

from collections.abc import Sequence
from typing import Any

from lingraph.core.sizes import Size
from lingraph.core.values import ArrayType
from lingraph.library_nodes.base import OnHost, flag
from lingraph.library_nodes.expansion import library_node
from lingraph.library_nodes.solve import Solve
from lingraph.library_nodes.sylvester import Sylvester
from lingraph.library_nodes.terms.term import Gradients, Term, run


@library_node
class Riccati(OnHost):
    """The stabilising X of the regulator with the dynamics A and B, and the Hermitian costs [Q S; Sᴴ R].

    It solves Aᴴ X + X A - (X B + S) K + Q = 0 with R K = Bᴴ X + Sᴴ. If it is `discrete`, it solves
    Aᴴ X A - X - (Aᴴ X B + S) K + Q = 0 with (R + Bᴴ X B) K = Bᴴ X A + Sᴴ. `name` labels the node. With `check`, an
    equation that has no such solution raises, unless the graph reads `_res`.
    """

    inputs, outputs = ("_a", "_b", "_q", "_r", "_s"), ("_x", "_res")
    kernel, failure, structures = "riccati", "undefined", {"_x": "hermitian"}

    discrete = flag("Time is discrete")

    def __init__(self, name: str, discrete: bool = False, *, check: bool = True, **kwargs: Any) -> None:
        super().__init__(name, **kwargs)
        self.discrete, self.check = discrete, check

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "nn", "nm", "nn", "mm", "nm", "nn", "11"

    def options(self) -> dict[str, Any]:
        return {"discrete": self.discrete}

    def work(self, **sizes: Size) -> Size:
        """An estimate for the QZ algorithm on a pencil of side 2 n, after the inputs are rotated out."""
        n, m = sizes["n"], sizes["m"]
        return 400 * n**3 + 2 * m * (2 * n + m) * (8 * n + m)

    def backward(self, inputs: Sequence[Term], outputs: Sequence[Term], g: Term, _: None) -> Gradients:
        """X is the cost of the gain K, which is optimal and so may be held fixed. That leaves a Lyapunov equation."""
        (a, b, q, r, s), x, g = inputs, outputs[0], g.hermitian_part()
        reach = b.H @ x
        gain = run(Solve("solve"), *((r + reach @ b, reach @ a + s.H) if self.discrete else (r, reach + s.H)))
        closed = a - b @ gain
        lyapunov = Sylvester("lyapunov", discrete=self.discrete, adjoint_b=True)
        gq = run(lyapunov, closed, closed, g if self.discrete else -g).hermitian_part()
        ga = (x @ closed if self.discrete else x) @ gq * 2
        yield from ((a, ga), (b, -(ga @ gain.H)), (q, gq), (r, gain @ gq @ gain.H), (s, gq @ gain.H * -2))
