"""Matrix products."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lingraph.core.operation import AnyTerm
from lingraph.core.properties import NumberProperty, check_fits
from lingraph.core.sizes import Size, symbols_in
from lingraph.core.values import NUMBERS, ArrayType
from lingraph.core.window import Window
from lingraph.library_nodes.base import Primitive, flag
from lingraph.library_nodes.expansion import library_node


@library_node
class MatMul(Primitive):
    """alpha A B + beta C, with the vectors and broadcasting of `numpy.matmul`.

    C is broadcast from `_cin`, or if that is not wired, read from the output. `transA` and `transB` transpose the
    matrices of A and B, and `conjA` and `conjB` conjugate them. `name` labels the node, and `location` is DaCe's.
    """

    outputs = ("_c",)
    overwrites = {"_c": "_cin"}
    kernel, dtypes = "matmul", NUMBERS

    alpha = NumberProperty(default=1, category="Semantics", desc="The factor of A B")
    beta = NumberProperty(default=0, category="Semantics", desc="The factor of C")
    transA = flag("Transpose A's matrices")
    transB = flag("Transpose B's matrices")
    conjA = flag("Conjugate A")
    conjB = flag("Conjugate B")

    def __init__(
        self,
        name: str,
        location: Any = None,
        alpha: Any = 1,
        beta: Any = 0,
        transA: bool = False,
        transB: bool = False,
        *,
        conjA: bool = False,
        conjB: bool = False,
        **kwargs: Any,
    ) -> None:
        self.alpha, self.beta = alpha, beta
        self.transA, self.transB, self.conjA, self.conjB = bool(transA), bool(transB), conjA, conjB
        super().__init__(name, location=location, **kwargs)

    @property
    def inputs(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("_a", "_b", *self.accumulators())

    @property
    def separable(self) -> str:
        return "mnk" if self.beta == 0 else "mn"

    def accumulators(self) -> Mapping[str, str]:
        return {} if self.beta == 0 else {"_cin": "_c"}

    @property
    def free_symbols(self) -> set[str]:
        return symbols_in(self.alpha, self.beta).union(super().free_symbols)

    def check_operands(self, windows: dict[str, Window]) -> None:
        check_fits("alpha", self.alpha, windows["_c"].dtype)
        check_fits("beta", self.beta, windows["_c"].dtype)

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        m, n = "1" if inputs[0].ndim == 1 else "m", "1" if inputs[1].ndim == 1 else "n"
        a, b = "k" + m if self.transA else m + "k", n + "k" if self.transB else "k" + n
        return (a, b, *[m + n] * (len(inputs) - 1))

    def options(self) -> dict[str, Any]:
        return self.named("transA", "transB", "conjA", "conjB", "alpha", "beta")

    def routine(self, *inputs: ArrayType) -> str:
        return ("gemm", "gemv", "dot")[self.infer(*inputs)[0].shape[-2:].count(1)]

    def work(self, **sizes: Size) -> Size:
        return 2 * sizes["m"] * sizes["n"] * sizes["k"]

    def backward(self, inputs: Sequence[AnyTerm], outputs: Sequence[AnyTerm], g: AnyTerm) -> Iterator[Any]:
        """For Y = α A B + β C: Ā = conj(α) Ȳ Bᴴ, B̄ = conj(α) Aᴴ Ȳ and C̄ = conj(β) Ȳ."""
        a, b = inputs[0].flipped(self.transA, self.conjA), inputs[1].flipped(self.transB, self.conjB)

        def scaled(term: AnyTerm, factor: Any) -> AnyTerm:
            return term if factor == 1 else term * term.like(factor).conj()

        # Each is computed the way round that its operand is stored.
        left = b.conj().times(g.T, a.shape[:-2]).T if self.transA else g.times(b.H, a.shape[:-2])
        right = g.T.times(a.conj(), b.shape[:-2]).T if self.transB else a.H.times(g, b.shape[:-2])
        yield from ((a, scaled(left, self.alpha)), (b, scaled(right, self.alpha)))
        yield from ((addend, scaled(g, self.beta)) for addend in inputs[2:])
