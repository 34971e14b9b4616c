"""The polar decomposition. It is smooth where singular vectors are not, and has its own rule."""

from collections.abc import Sequence

from lingraph.core.sizes import same_size
from lingraph.core.values import ArrayType, Value
from lingraph.library_nodes.base import Derived
from lingraph.library_nodes.solve import Solve
from lingraph.library_nodes.svd import Svd
from lingraph.library_nodes.sylvester import Sylvester
from lingraph.library_nodes.terms.term import Gradients, Term, run


class Polar(Derived):
    """U in A = U P, where U has orthonormal columns and P is semidefinite. A must not be wide."""

    inputs, outputs = ("_a",), ("_u",)

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "mn", "mn"

    def lowered(self, *inputs: Value) -> tuple[Value, ...]:
        _, u, vh, _ = map(Term, Svd("svd").replace(origin=self.origin)(*inputs))
        return ((u @ vh).value,)

    def backward(self, inputs: Sequence[Term], outputs: Sequence[Term], g: Term) -> Gradients:
        """Ā = U Ω + (I - U Uᴴ) Ū P⁻¹, where the skew Ω solves P Ω + Ω P = Uᴴ Ū - Ūᴴ U."""
        (a,), (u,) = inputs, outputs
        p, inside = (u.H @ a).hermitian_part(), u.H @ g
        turning = run(Sylvester("sylvester", hermitian=True), p, p, inside - inside.H)
        yield a, u @ ((turning - turning.H) * 0.5)
        if not same_size(*a.shape[-2:]):
            yield a, run(Solve("solve"), p, (g - u @ inside).H).H
