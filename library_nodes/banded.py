"""Band matrices. A band is an n×w array, whose row j holds column j of the matrix from its highest diagonal down.

That is the transpose of SciPy's form. What would lie outside the matrix is not read.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from dace.properties import Property, make_properties

from lingraph.core.errors import GradientError, GraphError
from lingraph.core.layout import Layout
from lingraph.core.operation import attributed
from lingraph.core.sizes import Size, is_fixed
from lingraph.core.values import ArrayType, Value
from lingraph.library_nodes.base import Derived, OnHost, flag
from lingraph.library_nodes.elementwise import iota
from lingraph.library_nodes.expansion import library_node
from lingraph.library_nodes.terms.term import Gradients, Term, run


@make_properties
class BandPrimitive(OnHost):
    """A primitive on a band."""

    kernel_class = "Bands"

    lower = Property(dtype=int, default=0, category="Semantics", desc="How many diagonals lie below the main one")

    def __init__(self, name: str, lower: int = 0, check: bool = True, **kwargs: Any) -> None:
        super().__init__(name, **kwargs)
        self.lower, self.check = lower, check

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        outputs, width = super().infer(*inputs), inputs[0].shape[-1]
        if not is_fixed(width) or not 0 <= self.lower * (1 + ("_ipiv" in self.inputs)) < width:
            raise GraphError(f"a band of width {width} can't have {self.lower} diagonals below the main one")
        return outputs


@library_node
class Gbtrf(BandPrimitive):
    """LU with partial pivoting. The factors' band has `lower` more diagonals at its top."""

    inputs, outputs = ("_a",), ("_lu", "_ipiv", "_res")
    kernel = "gbtrf"

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "nw", "nv", "n1", "11"

    def derived_sizes(self, sizes: dict[str, Size]) -> dict[str, Size]:
        return {"v": sizes["w"] + self.lower}

    def work(self, **sizes: Size) -> Size:
        return sizes["n"] * self.lower * (2 * sizes["w"] - 1)


@library_node
class Gbtrs(BandPrimitive):
    """Solves A X = B, or with `trans` Aᵀ X = B, given Gbtrf's factors and pivots of A."""

    inputs, outputs = ("_lu", "_b", "_ipiv"), ("_x", "_res")
    overwrites = {"_x": "_b"}
    kernel, separable = "gbtrs", "k"

    trans = flag("Solve with the transpose of A")

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "nv", "nk", "n1", "nk", "11"

    def options(self) -> dict[str, Any]:
        return {"lower": np.int64(self.lower), "trans": self.trans}

    def work(self, **sizes: Size) -> Size:
        return sizes["n"] * sizes["k"] * (2 * sizes["v"] - 1)

    def backward(self, inputs: Sequence[Term], outputs: Sequence[Term], g: Term, _: None) -> Gradients:
        """For X = A⁻¹ B: B̄ = A⁻ᴴ X̄, and Ā is the band of -B̄ Xᴴ."""
        (lu, b, pivots), x, step = inputs, outputs[0], inputs[0].value.step
        if not step or not isinstance(step.operation, Gbtrf):
            raise GradientError(f"{self.describe()} has a derivative only beside the factorisation of its matrix")
        gb, width = run(self.replace(trans=not self.trans), lu, g.conj(), pivots).conj(), step.inputs[0].shape[-1]
        yield b, gb
        left, right = (x.conj(), gb) if self.trans else (gb, x.conj())
        yield Term(step.inputs[0]), -band_of_product(left, right, self.lower, width - 1 - self.lower)


@library_node
class Gbtri(BandPrimitive):
    """The part of A⁻ᵀ that lies in the band of A, given Gbtrf's factors and pivots. It is laid out as the factors."""

    inputs, outputs = ("_lu", "_ipiv"), ("_out", "_res")
    kernel = "gbtri"

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "nv", "n1", "nv", "11"

    def options(self) -> dict[str, Any]:
        return {"lower": np.int64(self.lower)}

    def work(self, **sizes: Size) -> Size:
        return sizes["n"] * (4 * self.lower * (sizes["v"] - self.lower) + 1)


@library_node
class Pbtrf(BandPrimitive):
    """The band of U in A = Uᴴ U, from the upper half of the band of A."""

    inputs, outputs = ("_a",), ("_out", "_res")
    overwrites = {"_out": "_a"}
    kernel, failure = "pbtrf", "indefinite"

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "nw", "nw", "11"

    def work(self, **sizes: Size) -> Size:
        return sizes["n"] * sizes["w"] ** 2


class DefiniteBandSolve(Derived):
    """Solves A X = B by Cholesky, given the upper half of the band of A."""

    inputs, outputs = ("_a", "_b"), ("_x",)

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "nw", "nk", "nk"

    def lowered(self, *inputs: Value) -> tuple[Value, ...]:
        with attributed(origin=self.describe()):
            factor, b = run(Pbtrf("pbtrf"), Term(inputs[0])), Term(inputs[1])
            solve, pivots = Gbtrs("gbtrs", check=False), unmoved(b.shape[-2])
            half = run(solve.replace(trans=True), factor, b.conj(), pivots).conj()
            return (run(solve, factor, half, pivots).value,)

    def backward(self, inputs: Sequence[Term], outputs: Sequence[Term], g: Term) -> Gradients:
        """B̄ = A⁻¹ X̄. An element above the diagonal stands for its mirror image too, so it gets -(B̄ Xᴴ + X B̄ᴴ)."""
        (a, b), (x,), gb, upper = inputs, outputs, run(self, inputs[0], g), inputs[0].shape[-1] - 1
        both = band_of_product(gb, x.conj(), 0, upper) + band_of_product(x, gb.conj(), 0, upper)
        yield from ((b, gb), (a, -Term(iota(upper + 1)).equals(upper).where(both * 0.5, both)))


def unmoved(n: Size) -> Term:
    """The pivots of a factorisation that swaps no rows."""
    return (Term(iota(n)) + 1).astype(np.dtype("int32"))


def band_of_product(left: Term, right: Term, lower: int, upper: int) -> Term:
    """The band of left rightᵀ, with zeros for what lies outside the matrix."""
    n, k = left.shape[-2:]
    rows = left.padded(-2, upper, lower)
    windows = Layout.of_axes([*Layout.dense(rows.shape).axes[:-2], (n, k), (lower + upper + 1, k), (k, 1)], 0)
    terms = rows.view(windows) * right.reshape((*right.shape[:-1], 1, k))
    return terms.sum([-1]).reshape(terms.shape[:-1])


def transposed_band(band: Term, lower: int) -> Term:
    """The band of the transposed matrix, given how many of these diagonals lie below the main one."""
    n, width = band.shape[-2:]
    rows = band.padded(-2, lower, width - 1 - lower)
    return rows.view(Layout.of_axes([*Layout.dense(rows.shape).axes[:-2], (n, width), (width, width - 1)], width - 1))
