"""The primitives that rewrites choose for matrices of known structure."""

from collections.abc import Mapping, Sequence
from typing import Any

import sympy
from dace.properties import Property

from lingraph.core.iteration import Piece
from lingraph.core.properties import NumberProperty
from lingraph.core.sizes import Size, nominal
from lingraph.core.values import ArrayType, Value, made_by
from lingraph.library_nodes.base import Fallible, Primitive, flag
from lingraph.library_nodes.expansion import library_node
from lingraph.library_nodes.matmul import MatMul
from lingraph.library_nodes.terms.term import Gradients, Term

PARTS = ("all", "lower", "upper")
#: Below this side, a kernel gains nothing by skipping half of a product.
SMALLEST_STRUCTURED = 33


def share_of_work(a: str, b: str, symmetric: bool) -> Any:
    """How much of a full product is left, given the parts of its factors that are not zero."""
    triangles = (a != "all") + (b != "all")
    denominator = 6 if triangles == 2 and (a == b or symmetric) else triangles + 1
    return sympy.Rational(1, 2 if symmetric and not triangles else denominator)


@library_node
class StructuredMatMul(MatMul):
    """A MatMul that skips zeros which its operands are known to hold, and half of a symmetric result."""

    kernel, timed_as = "structured_matmul", "matmul"

    part_a = Property(dtype=str, default="all", category="Semantics", desc="One of PARTS, after any transposition")
    part_b = Property(dtype=str, default="all", category="Semantics", desc="One of PARTS, after any transposition")
    symmetric = flag("The result is symmetric")
    hermitian = flag("With `symmetric`: it is Hermitian instead")

    @property
    def structures(self) -> Mapping[str, str]:  # type: ignore[override]
        return {"_c": "hermitian" if self.hermitian else "symmetric"} if self.symmetric else {}

    def routine(self, *inputs: ArrayType) -> str:
        triangles = (self.part_a != "all") + (self.part_b != "all")
        return ("lauum" if triangles == 2 else "gemmt") if self.symmetric else "trmm"

    def on_block(self, piece: Piece, *inputs: Value) -> Sequence[Value]:
        """Becomes a plain MatMul if its matrices are cut, because a block need not have the whole's structure."""
        is_cut = any(piece.is_cut[-len(self.separable) :])
        return (MatMul(self.name, **MatMul.options(self)) if is_cut else self)(*inputs)

    def work(self, **sizes: Size) -> Size:
        return super().work(**sizes) * share_of_work(self.part_a, self.part_b, self.symmetric)

    def options(self) -> dict[str, Any]:
        parts = {
            f"{name}_{x}": part == name for x, part in (("a", self.part_a), ("b", self.part_b)) for name in PARTS[1:]
        }
        return super().options() | parts | self.named("symmetric", "hermitian")


def structured_product(a: Term, b: Term, part_a: str, part_b: str, hermitian: bool | None) -> Term:
    """`a @ b`, given the parts of them that are not zero, and how the result is symmetric if it is."""
    plain = a @ b
    if nominal(plain.shape[-1]) < SMALLEST_STRUCTURED:
        return plain
    product, inputs = made_by(plain.value, MatMul)
    structure = {"part_a": part_a, "part_b": part_b, "symmetric": hermitian is not None, "hermitian": bool(hermitian)}
    return Term(StructuredMatMul("matmul", **product.options()).replace(**structure)(*inputs)[0])


@library_node
class Trtri(Fallible):
    """The inverse of one triangle of A. The other is not read."""

    inputs, outputs = ("_a",), ("_out", "_res")
    kernel, timed_as = "trtri", "trsm"

    lower = flag("Invert the lower triangle", True)

    def __init__(self, name: str, lower: bool = True, check: bool = True, **kwargs: Any) -> None:
        super().__init__(name, **kwargs)
        self.lower, self.check = lower, check

    @property
    def structures(self) -> Mapping[str, str]:  # type: ignore[override]
        return {"_out": "lower" if self.lower else "upper"}

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "nn", "nn", "11"

    def work(self, **sizes: Size) -> Size:
        return sizes["n"] ** 3 / 3

    def options(self) -> dict[str, Any]:
        return {"lower": self.lower}

    def backward(self, inputs: Sequence[Term], outputs: Sequence[Term], g: Term, _: None) -> Gradients:
        """For Y = T⁻¹: T̄ = -Yᴴ Ȳ Yᴴ, in the triangle that was read."""
        yield inputs[0].triangle(self.lower), -(outputs[0].H @ g @ outputs[0].H)


@library_node
class Nonzero(Fallible):
    """Passes on the diagonal of a diagonal matrix, given as a column, and reports a zero in it."""

    inputs, outputs = ("_in",), ("_out", "_res")
    overwrites = {"_out": "_in"}
    kernel = "nonzero"

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "nk", "nk", "11"

    def work(self, **sizes: Size) -> Size:
        return 0

    def backward(self, inputs: Sequence[Term], outputs: Sequence[Term], g: Term, _: None) -> Gradients:
        """x̄ = ȳ, since the output is the input."""
        yield inputs[0], g


@library_node
class Geam(Primitive):
    """alpha A + beta B, or with beta 0 just alpha A, which may be transposed. It can join a chain of small matrices."""

    outputs = ("_c",)
    kernel = "geam"

    alpha = NumberProperty(default=1, category="Semantics", desc="The factor of A")
    beta = NumberProperty(default=0, category="Semantics", desc="The factor of B")
    trans = flag("Transpose A's matrices")

    def __init__(self, name: str, alpha: Any = 1, beta: Any = 0, trans: bool = False, **kwargs: Any) -> None:
        self.alpha, self.beta, self.trans = alpha, beta, trans
        super().__init__(name, **kwargs)

    @property
    def inputs(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("_a",) if self.beta == 0 else ("_a", "_b")

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "nm" if self.trans else "mn", *["mn"] * len(inputs)

    def work(self, **sizes: Size) -> Size:
        return sizes["m"] * sizes["n"] * ((self.alpha != 1) + (self.beta != 0) + (self.beta not in (0, 1, -1)))

    def options(self) -> dict[str, Any]:
        return self.named("trans", "alpha", "beta")

    def lowered(self, *inputs: Any) -> Any:
        a, *others = map(Term, inputs)
        return (sum((b * self.beta for b in others), a.flipped(self.trans) * self.alpha).value,)
