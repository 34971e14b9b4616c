"""Reads products and solves as chains of factors, in which an inverse is a factor like any other."""

from collections.abc import Callable

from lingraph.core.layout import Layout
from lingraph.core.operation import Operation
from lingraph.core.sizes import nominal
from lingraph.core.structure import View, transposed
from lingraph.core.values import Value, made_by
from lingraph.library_nodes import Getri, Getrs, MatMul, Potrs, Syrk, Trsm
from lingraph.library_nodes.elementwise import literal_of, operands_of
from lingraph.library_nodes.terms.term import Term, compact, unflipped
from lingraph.transforms.graph.algebra.blocks import Block, block_of
from lingraph.transforms.graph.algebra.factors import Chain, Factor, Scaling, Spelling
from lingraph.transforms.graph.algebra.properties import SYMMETRIES, Is, is_number
from lingraph.transforms.graph.algebra.solvers import Solvers

#: The most factors in a chain. Longer ones are cut, because ordering n factors takes n³ steps.
LONGEST = 12


def unscaled(value: Value) -> tuple[Value, Scaling] | None:
    """(A, scaling) if the value is -A, c * A or A / c, with one number c for each matrix. Otherwise None."""
    if operands := operands_of(value, "negative"):
        return operands[0], ("negative", None)
    for function in ("multiply", "divide"):
        operands = operands_of(value, function)
        for matrix, number in [operands, operands[::-1]][: 1 + (function == "multiply")] if operands else ():
            if is_number(number) and matrix.shape == value.shape:
                return matrix, (function, Term(compact(number)))
    return None


class Reader:
    """Reads values as chains. It expands an operand into its own factors only if `opens(operand)` holds."""

    def __init__(self, facts: Spelling, solvers: Solvers, opens: Callable[[Value], bool]) -> None:
        self.facts, self.solvers, self.opens = facts, solvers, opens
        self._inside: dict[Value, Chain | None] = {}

    def inside(self, value: Value) -> Chain | None:
        """The chain that computes `value`, or None if it is neither a product nor a sum of products.

        Call it in the order of the steps: results are cached, which keeps the recursion shallow.
        """
        if value not in self._inside:
            chain = self._read(value, self.operand) if value.type.ndim > 1 and value.dtype.kind in "fc" else None
            self._inside[value] = self._read(value, self.leaf) if chain and chain.length > LONGEST else chain
        return self._inside[value]

    def operand(self, value: Value) -> Chain:
        """The chain for an operand: its factors if it is opened, 1 rᵀ or c 1ᵀ if it is broadcast, and else itself."""
        base, trans, conj = unflipped(value)
        if self.opens(base) and (chain := self.inside(base)):
            return self.flipped(chain, trans, conj)
        if base.step and isinstance(base.operation, View) and not {0, 1} & {*base.shape[-2:]}:
            layout, ones = base.operation.layout, Term(base).like
            for axis in (axis for axis in (-1, -2) if layout.strides[axis] == 0):  # a row or a column, repeated
                one = self.leaf(Term(base).view(Layout.dense(base.shape).sliced(axis, 0, 1)).value)
                spread = self.leaf(
                    self.facts.one_of(("ones", base.shape[axis], base.dtype), ones(1, (base.shape[axis], 1)).value)
                )
                chain = spread.times(one) if axis == -2 else one.times(self.flipped(spread, True, False))
                return self.flipped(chain, trans, conj)
        return self.leaf(value)

    def leaf(self, value: Value) -> Chain:
        """The chain with `value` as its only factor."""
        base, trans, conj = unflipped(value)
        if base.step and isinstance(base.operation, View):
            base, trans, conj = self._below_diagonal(base, trans, conj)
        if base.step and isinstance(base.operation, View):
            # A view and its transpose have to be one factor: the one with rows in order, or the column.
            down, across = (abs(nominal(stride)) for stride in base.operation.layout.strides[-2:])
            if (down < across or base.shape[-2] == 1) and base.shape[-1] != 1:
                base, trans = transposed(base), not trans
            base = self.facts.one_of((base.step.inputs, base.operation), base) if base.step else base
        return self.flipped(Chain((Factor(base),)), trans, conj)

    def _below_diagonal(self, view: Value, trans: bool, conj: bool) -> tuple[Value, bool, bool]:
        """A block above the diagonal of a symmetric matrix is the transpose of one below."""
        node, (whole,) = made_by(view, View)
        known = self.facts.of(whole)
        block = block_of(node.layout, whole.shape) if known & SYMMETRIES else None
        if not block or nominal(block.rows[0]) >= nominal(block.cols[0]):
            return view, trans, conj
        other = Term(whole).view(Block(block.cols, block.rows, False).layout(whole.shape))
        if other.flipped(not block.is_turned).shape != view.shape:
            return view, trans, conj
        return other.value, trans == block.is_turned, conj == (Is.SYMMETRIC in known)

    def flipped(self, chain: Chain, trans: bool, conj: bool) -> Chain:
        """The chain transposed, conjugated or both: (A B)ᵀ = Bᵀ Aᵀ."""
        factors = tuple(self.facts.flipped(factor, trans, conj) for factor in chain.factors[:: -1 if trans else 1])
        scalings = ((function, number.conj() if number and conj else number) for function, number in chain.scalings)
        return Chain(factors, tuple(scalings), chain.order[:: -1 if trans else 1], chain.is_rescaled)

    def _read(self, value: Value, read: Callable[[Value], Chain]) -> Chain | None:
        node, step = value.operation, value.step
        if not step or value.index or (isinstance(node, Operation) and not node.is_rewritable):
            return None
        if type(node) is MatMul and node.beta == 0:
            a, b = map(read, step.inputs)
            chain = self.flipped(a, node.transA, node.conjA).times(self.flipped(b, node.transB, node.conjB))
            return chain if node.alpha == 1 else chain.scaled("multiply", Term(value).like(node.alpha))
        if isinstance(node, Syrk):
            a = read(step.inputs[0])
            other = self.flipped(a, True, node.conjugate)
            return other.times(a) if node.trans else a.times(other)
        if isinstance(node, Getri | Getrs | Potrs | Trsm) and (inverse := self.solvers.inverse_in(step)):
            flips = (node.trans, node.conjugate) if isinstance(node, Getrs | Trsm) else (False, False)
            chain = self.flipped(Chain((inverse,)), *flips)
            if isinstance(node, Getri):
                return chain
            other = read(step.inputs[1])
            return other.times(chain) if isinstance(node, Trsm) and node.right else chain.times(other)
        return self._elementwise(value, read) or self._sum(value, read)

    def _elementwise(self, value: Value, read: Callable[[Value], Chain]) -> Chain | None:
        """Reads c * A as a scaled chain, column * row as a product, and A * v or A / v as one with diag(v)^±1."""
        if found := unscaled(value):
            # Move only mild scales, or a product's first, to the end. With more, a long product would often overflow.
            chain, (function, number) = read(found[0]), found[1]
            is_mild = not number or 1e-3 <= abs(literal_of(number.value) or 0) <= 1e3
            is_first = _is_product(chain) and not any(number for _, number in chain.scalings)
            return chain.scaled(function, number) if (is_mild and len(chain.scalings) < 3) or is_first else None
        operands = [Term(compact(x)) for x in operands_of(value, "multiply", "divide")]
        if not operands or 1 in value.shape[-2:]:
            return None
        a, b = (x.reshape((1, 1)[len(x.shape) :] + x.shape) for x in operands)
        divides, vectors = bool(operands_of(value, "divide")), ((value.shape[-2], 1), (1, value.shape[-1]))
        for matrix, vector in [(a, b), (b, a)][: 1 if divides else 2]:
            if (matrix.shape[-2:], vector.shape[-2:]) == vectors and not divides:
                return read(matrix.value).times(read(vector.value))  # an outer product
            if matrix.shape == value.shape and vector.shape[-2:] in vectors:
                diagonal = self.facts.diagonal_matrix(vector)
                scale = Chain((self.solvers.divisor(diagonal),)) if divides else self.leaf(diagonal)
                return scale.times(read(matrix.value)) if vector.shape[-1] == 1 else read(matrix.value).times(scale)
        return None

    def _sum(self, value: Value, read: Callable[[Value], Chain]) -> Chain | None:
        """Reads A ± B as a factor that may be distributed, if A or B is a product. Any other sum is cheap to form."""
        operands = operands_of(value, "add", "subtract")
        if not operands or any(x.shape[-2:] != value.shape[-2:] for x in operands):
            return None
        a, b = map(read, operands)
        terms = a, b.scaled("negative") if operands_of(value, "subtract") else b
        chain = Chain((Factor(value, terms=terms),))
        return chain if any(map(self._rounds, terms)) else None

    def _rounds(self, chain: Chain) -> bool:
        """Whether the chain is a product that rounds appreciably. Diagonal and constant factors don't count."""
        dense = [
            f for f in chain.factors if Is.DIAGONAL not in self.facts.of(f.matrix) and literal_of(f.matrix) is None
        ]
        return _is_product(Chain(tuple(dense))) if dense else False


def _is_product(chain: Chain) -> bool:
    return len(chain.factors) > 1 or chain.factors[0].inverse or bool(chain.factors[0].terms)
