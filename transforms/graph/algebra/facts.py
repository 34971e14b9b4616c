"""Infers the structure of matrices from assumptions, constants and the operations that make them."""

import functools
import operator
from collections.abc import Callable, Sequence

import numpy as np

from lingraph.core.layout import Layout
from lingraph.core.operation import Operation
from lingraph.core.sizes import same_size, tidy
from lingraph.core.structure import Assume, View
from lingraph.core.values import Value, ancestors
from lingraph.library_nodes import Reduce
from lingraph.library_nodes.elementwise import Elementwise, band_of, function_of, literal_of, operands_of
from lingraph.library_nodes.terms.term import compact
from lingraph.transforms.graph.algebra.blocks import block_of
from lingraph.transforms.graph.algebra.chains import Reader, unscaled
from lingraph.transforms.graph.algebra.context import Context
from lingraph.transforms.graph.algebra.factors import Factor, Factors, Scaling, Spelling
from lingraph.transforms.graph.algebra.pairwise import parity
from lingraph.transforms.graph.algebra.properties import ASSUMPTIONS, NOTHING, SYMMETRIES, TRIANGLES, Is, is_number
from lingraph.transforms.graph.algebra.solvers import Solvers


class Facts(Spelling):
    """Infers the structure of the matrices of one function, as they are asked for."""

    def __init__(self, context: Context, given: Sequence[Is] = ()) -> None:
        """`given` is what is known of the function's parameters."""
        super().__init__()
        self.context, self.solvers = context, Solvers(context, self)
        self._known = dict(zip(context.function.parameters, given, strict=False))
        # A symmetric part stays whole, so that it can be the middle of a longer chain.
        self._reader = self.reader(
            lambda value: not self.of(value) & SYMMETRIES and not operands_of(value, "add", "subtract")
        )

    def reader(self, opens: Callable[[Value], bool]) -> Reader:
        """A Reader that expands the products for which `opens` holds."""
        return Reader(self, self.solvers, opens)

    def of(self, value: Value) -> Is:
        for step in ancestors([value], self._known.__contains__):
            for output in step.outputs:
                if output not in self._known:
                    self._known[output] = self._complete(output)
        return self._known.get(value, NOTHING)

    def reversed(self, factors: Factors, conj: bool) -> Factors:
        """The factors of the transposed product, or with `conj` of its adjoint."""
        return tuple(self.flipped(factor, True, conj) for factor in factors[::-1])

    def of_factor(self, factor: Factor) -> Is:
        """The structure of a factor, after its transposition and inversion."""
        known = self.of_product(factor.group) if factor.group else self.of(factor.matrix)
        known = _unassumed(known) & ~Is.ZERO if factor.inverse else known
        return known.flipped(factor.trans)

    def of_product(self, factors: Factors) -> Is:
        """The structure of a product. Triangularity and orthogonality carry over, and Xᵀ S X is as symmetric as S."""
        each = [self.of_factor(factor) for factor in factors]
        if len(each) == 1:
            return each[0]
        known = functools.reduce(operator.and_, each) & (TRIANGLES | Is.ORTHOGONAL)
        known |= Is.ZERO if any(Is.ZERO in fact for fact in each) else NOTHING
        bare = tuple(map(self._bare, factors))
        for symmetry in (Is.SYMMETRIC, Is.HERMITIAN):
            if self.reversed(bare, symmetry == Is.HERMITIAN) == bare:
                known |= symmetry
        if Is.HERMITIAN in known:  # Xᴴ S X is semidefinite if S is, whatever the rank of X
            is_exact = self.reversed(factors, True) == factors
            middle = each[len(each) // 2] if len(each) % 2 else Is.SEMIDEFINITE
            known |= middle & (Is.SEMIDEFINITE if is_exact else Is.LIKELY_DEFINITE)
        return known

    def _bare(self, factor: Factor) -> Factor:
        """The factor without the real numbers that scale it."""
        while (found := unscaled(factor.matrix)) and not (found[1][1] and found[1][1].is_complex):
            (inner,) = self._reader.leaf(found[0]).factors
            factor = self.flipped(inner._replace(inverse=factor.inverse), factor.trans, factor.conj)
        return factor

    def _complete(self, value: Value) -> Is:
        if value.type.ndim < 2 or value.dtype.kind not in "fc":
            return NOTHING
        known = self._infer(value)
        if not same_size(*value.shape[-2:]):
            return known & Is.ZERO
        if not known and value.dtype.kind == "f" and parity(value, self._is_symmetric) == 1:
            known = Is.SYMMETRIC
        known |= Is.DIAGONAL if TRIANGLES in known or Is.ZERO in known else NOTHING
        return known | SYMMETRIES if known & SYMMETRIES and value.dtype.kind == "f" else known

    def _is_symmetric(self, value: Value) -> bool:
        return Is.SYMMETRIC in self._known.get(value, NOTHING)

    def _infer(self, value: Value) -> Is:
        assert value.step
        node, inputs = value.operation, value.step.inputs
        match node:
            case Assume(structure):
                return self.of(inputs[0]) | ASSUMPTIONS.get(structure, NOTHING)
            case View(layout):
                return self._viewed(inputs[0], layout)
            case Operation() if (output := node.outputs[value.index]) in node.structures:
                return ASSUMPTIONS[node.structures[output]]
        known = self._elementwise(value) if isinstance(node, Elementwise) and not node.tables else NOTHING
        chain = None if operands_of(value, "add", "subtract") else self._reader.inside(value)
        return known | functools.reduce(_scaled, chain.scalings, self.of_product(chain.factors)) if chain else known

    def _viewed(self, base: Value, layout: Layout) -> Is:
        """The structure of a view of `base`, which survives in whole matrices and in principal blocks."""
        if base.type.ndim < 2 or not (known := self.of(base)):
            return NOTHING
        if (block := block_of(layout, base.shape)) and block.rows == block.cols != (0, base.shape[-1], 1):
            is_square = layout.shape[-2:] == (block.rows[1],) * 2
            kept = known & (SYMMETRIES | Is.ASSUMED_DEFINITE | Is.ZERO | (TRIANGLES if block.rows[2] > 0 else NOTHING))
            return kept.flipped(block.is_turned) if is_square else NOTHING
        area, matrix = tidy(base.shape[-2] * base.shape[-1]), Layout.dense(base.shape[-2:]).axes
        if area == 0 or any(tidy(step % area) != 0 for step in (layout.offset, *layout.strides[:-2])):
            return known & Is.ZERO
        axes = layout.axes[-2:]
        return known.flipped(axes != matrix) if axes in (matrix, matrix[::-1]) else known & Is.ZERO

    def _elementwise(self, value: Value) -> Is:
        function = function_of(value)
        if not (operands := operands_of(value, function)):
            return Is.ZERO if literal_of(value) == 0 else NOTHING
        if found := unscaled(value):
            return _scaled(self.of(found[0]), found[1])
        each = [self._as_broadcast(x, value) for x in operands]
        common, some = functools.reduce(operator.and_, each), functools.reduce(operator.or_, each)
        match function:
            case "cast" if self._band(operands[0], value) == (0, 0):
                return Is.IDENTITY
            case "cast" if np.can_cast(operands[0].dtype, value.dtype, "same_kind"):
                return common if Is.IDENTITY in common else _unassumed(common) & ~Is.ORTHOGONAL
            case "conjugate" | "stop_gradient" | "positive":
                return common
            case "where" if (diagonals := self._band(operands[0], value)) and literal_of(operands[2]) == 0:
                if diagonals == (0, 0):
                    return Is.IDENTITY if literal_of(operands[1]) == 1 else Is.DIAGONAL | _definiteness(operands[1])
                zeros = (Is.LOWER if diagonals[1] <= 0 else NOTHING) | (Is.UPPER if diagonals[0] >= 0 else NOTHING)
                return zeros | each[1] & TRIANGLES
            case "add":
                definiteness = Is.DEFINITE if Is.SEMIDEFINITE in common else Is.LIKELY_DEFINITE
                known = common & (TRIANGLES | SYMMETRIES | Is.ZERO) | self._sum_with_transpose(*operands)
                return known | some & definiteness if Is.HERMITIAN in common else known
            case "subtract":  # as in a Schur complement
                return common & (TRIANGLES | SYMMETRIES) | (
                    each[0] & Is.LIKELY_DEFINITE if Is.HERMITIAN in common else NOTHING
                )
            case "multiply":
                is_real_diagonal = TRIANGLES in some and value.dtype.kind == "f"
                return (
                    common & (Is.SYMMETRIC | Is.DEFINITE)
                    | some & TRIANGLES
                    | (Is.LIKELY_DEFINITE if is_real_diagonal else NOTHING)
                )
        return common & Is.SYMMETRIC

    def _sum_with_transpose(self, a: Value, b: Value) -> Is:
        """The symmetry of A + Aᵀ or A + Aᴴ, where A may be a product that is written out both times."""
        if a.shape != b.shape or a.type.ndim < 2:
            return NOTHING
        for read in self._reader.leaf, self._reader.operand:
            first, second = read(a), read(b)
            for symmetry in Is.SYMMETRIC, Is.HERMITIAN:
                if self._reader.flipped(first, True, symmetry == Is.HERMITIAN)[:2] == second[:2]:
                    return symmetry
        return NOTHING

    def _as_broadcast(self, operand: Value, result: Value) -> Is:
        if is_number(operand):
            return Is.SYMMETRIC if operand.dtype.kind == "c" else SYMMETRIES
        return self.of(operand) if operand.shape[-2:] == result.shape[-2:] else NOTHING

    @staticmethod
    def _band(mask: Value, result: Value) -> tuple[float, float] | None:
        return band_of(mask) if mask.shape == result.shape[-2:] else None


def _unassumed(known: Is) -> Is:
    return known & ~Is.ASSUMED_DEFINITE | known & Is.DEFINITE


def _scaled(known: Is, scaling: Scaling) -> Is:
    number = scaling[1]
    kept = Is.DIAGONAL | Is.ZERO | (_definiteness(number.value) if number else Is.HERMITIAN)
    return known & kept


def _definiteness(value: Value, depth: int = 6) -> Is:
    """The definiteness of diag(value), from what is known of the signs of its elements."""
    value = compact(value)
    if (number := literal_of(value)) is not None:
        return NOTHING if number.imag else Is.DEFINITE if number > 0 else Is.HERMITIAN
    if value.dtype.kind in "iub":  # a square or a sum may have wrapped
        return Is.LIKELY_DEFINITE if value.dtype.kind == "i" else Is.SEMIDEFINITE
    if operands := operands_of(value, "cast"):
        return _definiteness(operands[0], depth)
    if value.dtype.kind == "c":
        return NOTHING
    if operands_of(value, "exp"):
        return Is.DEFINITE
    if operands_of(value, "square", "absolute", "sqrt", "length"):
        return Is.SEMIDEFINITE
    is_sum = isinstance(value.operation, Reduce) and value.operation.kind == "sum" and not value.operation.identity
    passes_on = (
        is_sum or isinstance(value.operation, View) or operands_of(value, "add", "multiply", "divide", "reciprocal")
    )
    if value.step and passes_on and depth:
        each = [_definiteness(x, depth - 1) for x in value.step.inputs]
        return functools.reduce(operator.and_, each) & (Is.SEMIDEFINITE if is_sum else Is.DEFINITE)
    return Is.HERMITIAN if operands_of(value, "negative") else Is.LIKELY_DEFINITE
