"""Infers the structure of matrices from promises, constants and the operations that make them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable, Sequence

import numpy as np

from lingraph.core.layout import Layout
from lingraph.core.operation import Operation
from lingraph.core.sizes import same_size, tidy
from lingraph.core.structure import Assume, View
from lingraph.core.values import Value, steps_behind
from lingraph.library_nodes import Reduce
from lingraph.library_nodes.elementwise import Elementwise, band_of, literal_of, operands_of
from lingraph.library_nodes.term import Term, compact, unflipped
from lingraph.transforms.algebra.blocks import block_of
from lingraph.transforms.algebra.chains import Factor, Factors, Reader, Scaling, unscaled
from lingraph.transforms.algebra.context import Context
from lingraph.transforms.algebra.pairwise import parity
from lingraph.transforms.algebra.properties import NOTHING, PROMISES, SYMMETRIES, TRIANGLES, Is, is_number, mirrored
from lingraph.transforms.algebra.solvers import Solvers


class Facts:
    def __init__(self, context: Context, given: Sequence[Is] = ()) -> None:
        """`given` is what is known of the function's parameters."""
        self.context, self.solvers = context, Solvers(context, self)
        self._known = dict(zip(context.function.parameters, given, strict=False))
        self._first: dict[Hashable, Value] = {}
        # A symmetric part stays whole, so that it can be the middle of a longer chain.
        self._reader = Reader(
            self, lambda value: not self.of(value) & SYMMETRIES and not operands_of(value, "add", "subtract")
        )

    def of(self, value: Value) -> Is:
        for step in steps_behind([value], self._known.__contains__):
            for output in step.outputs:
                if output not in self._known:
                    self._known[output] = self._complete(output)
        return self._known.get(value, NOTHING)

    def one_of(self, key: Hashable, value: Value) -> Value:
        """The first value that came with this key."""
        return self._first.setdefault(key, value)

    def diagonal_matrix(self, vector: Term) -> Value:
        """From a row or a column."""
        column = vector if vector.shape[-1] == 1 else vector.T
        step = column.value.step
        key = (step.inputs, step.operation) if step and isinstance(step.operation, View) else column.value
        return self.one_of(("diagonal", key), column.as_diagonal().value)

    def flipped(self, factor: Factor, trans: bool, conj: bool) -> Factor:
        """With one spelling for equal matrices."""
        trans, conj, known = trans != factor.trans, conj != factor.conj, self.of(factor.matrix)
        if trans and known & SYMMETRIES:
            trans, conj = False, conj == (Is.SYMMETRIC in known)
        return factor._replace(trans=trans, conj=conj and factor.matrix.dtype.kind == "c" and SYMMETRIES not in known)

    def reversed(self, factors: Factors, conj: bool) -> Factors:
        """Those of the transposed product."""
        return tuple(self.flipped(factor, True, conj) for factor in factors[::-1])

    def of_factor(self, factor: Factor) -> Is:
        known = self.of_product(factor.group) if factor.group else self.of(factor.matrix)
        known = _unpromised(known) & ~Is.ZERO if factor.inverse else known
        return mirrored(known) if factor.trans else known

    def of_product(self, factors: Factors) -> Is:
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
        """Without the real numbers that scale it."""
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
                return self.of(inputs[0]) | PROMISES[structure]
            case View(layout):
                return self._viewed(inputs[0], layout)
            case Operation() if (output := node.outputs[value.index]) in node.structures:
                return PROMISES[node.structures[output]]
        known = self._elementwise(value) if isinstance(node, Elementwise) and not node.tables else NOTHING
        chain = None if operands_of(value, "add", "subtract") else self._reader.inside(value)
        return known | functools.reduce(_scaled, chain.scalings, self.of_product(chain.factors)) if chain else known

    def _viewed(self, base: Value, layout: Layout) -> Is:
        """It must take whole matrices, or the same rows as columns."""
        if base.type.ndim < 2 or not (known := self.of(base)):
            return NOTHING
        if (block := block_of(layout, base.shape)) and block.rows == block.cols != (0, base.shape[-1], 1):
            is_square = layout.shape[-2:] == (block.rows[1],) * 2
            kept = known & (SYMMETRIES | Is.PROMISED | Is.ZERO | (TRIANGLES if block.rows[2] > 0 else NOTHING))
            return (mirrored(kept) if block.is_turned else kept) if is_square else NOTHING
        area, matrix = tidy(base.shape[-2] * base.shape[-1]), Layout.dense(base.shape[-2:]).axes
        if area == 0 or any(tidy(step % area) != 0 for step in (layout.offset, *layout.strides[:-2])):
            return known & Is.ZERO
        axes = layout.axes[-2:]
        return known if axes == matrix else mirrored(known) if axes == matrix[::-1] else known & Is.ZERO

    def _elementwise(self, value: Value) -> Is:
        function = value.operation.lines[-1].function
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
                return common if Is.IDENTITY in common else _unpromised(common) & ~Is.ORTHOGONAL
            case "conjugate" | "stop_gradient" | "positive":
                return common
            case "where" if (diagonals := self._band(operands[0], value)) and literal_of(operands[2]) == 0:
                if diagonals == (0, 0):
                    return Is.IDENTITY if literal_of(operands[1]) == 1 else Is.DIAGONAL | _definiteness(operands[1])
                zeros = (Is.LOWER if diagonals[1] <= 0 else NOTHING) | (Is.UPPER if diagonals[0] >= 0 else NOTHING)
                return zeros | each[1] & TRIANGLES
            case "add":
                definiteness = Is.DEFINITE if Is.SEMIDEFINITE in common else Is.LIKELY_DEFINITE
                known = common & (TRIANGLES | SYMMETRIES | Is.ZERO) | _mirror_sum(*operands)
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

    def _as_broadcast(self, operand: Value, result: Value) -> Is:
        if is_number(operand):
            return Is.SYMMETRIC if operand.dtype.kind == "c" else SYMMETRIES
        return self.of(operand) if operand.shape[-2:] == result.shape[-2:] else NOTHING

    @staticmethod
    def _band(mask: Value, result: Value) -> tuple[float, float] | None:
        return band_of(mask) if mask.shape == result.shape[-2:] else None


def _unpromised(known: Is) -> Is:
    return known & ~Is.PROMISED | known & Is.DEFINITE


def _mirror_sum(a: Value, b: Value) -> Is:
    (x, *flips), (y, *others) = (unflipped(v) if v.type.ndim > 1 else (v, False, False) for v in (a, b))
    if x is not y or flips[0] == others[0]:
        return NOTHING
    return Is.SYMMETRIC if flips[1] == others[1] else Is.HERMITIAN


def _scaled(known: Is, scaling: Scaling) -> Is:
    number = scaling[1]
    kept = Is.DIAGONAL | Is.ZERO | (_definiteness(number.value) if number else Is.HERMITIAN)
    return known & kept


def _definiteness(value: Value, depth: int = 6) -> Is:
    """What a diagonal matrix of these numbers is."""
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
