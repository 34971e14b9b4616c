"""The factors of a matrix product, and the chains that they form."""

from __future__ import annotations

import abc
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from lingraph.core.sizes import Shape
from lingraph.core.structure import View
from lingraph.core.values import Value
from lingraph.library_nodes import MatMul
from lingraph.library_nodes.elementwise import literal_of
from lingraph.library_nodes.terms.term import Term
from lingraph.transforms.graph.algebra.properties import SYMMETRIES, Is


class Factor(NamedTuple):
    """A matrix in a product, which may be transposed, conjugated or inverted."""

    matrix: Value
    trans: bool = False
    conj: bool = False
    inverse: bool = False
    #: If the matrix is a sum: its terms, over which a product may be distributed.
    terms: tuple[Chain, ...] = ()
    #: If the factor is a product in brackets, to be computed first: its factors. `matrix` then only gives the shape.
    group: tuple[Factor, ...] = ()

    @property
    def shape(self) -> Shape:
        *batch, rows, cols = self.matrix.shape
        return (*batch, cols, rows) if self.trans else (*batch, rows, cols)


Factors = tuple[Factor, ...]
#: "multiply" or "divide" with a number for each matrix, or "negative" with none.
Scaling = tuple[str, Term | None]


class Chain(NamedTuple):
    """A product of factors, and the scalings that apply to the result."""

    factors: Factors
    scalings: tuple[Scaling, ...] = ()
    #: The source's brackets: a rank for each gap between two factors. The highest was multiplied last.
    order: tuple[int, ...] = ()
    #: Whether the source scaled before a product, by a number that may be what kept it in range.
    is_rescaled: bool = False

    @property
    def length(self) -> int:
        """The number of factors, counting those inside sums."""
        return sum(sum(term.length for term in factor.terms) or 1 for factor in self.factors)

    def times(self, other: Chain) -> Chain:
        """The chain for `self @ other`."""
        scalings, last = self.scalings + other.scalings, 1 + max((0, *self.order, *other.order))
        order = (*self.order, last, *other.order)
        return Chain(self.factors + other.factors, scalings, order, not all(map(is_harmless, scalings)))

    def scaled(self, function: str, number: Term | None = None) -> Chain:
        """The chain with one more scaling of its result."""
        return self._replace(scalings=(*self.scalings, (function, number)))

    def products(self) -> Iterator[tuple[Factors, Factors]]:
        """The two sides of each product that the source computed."""
        if self.order:
            cut = self.order.index(max(self.order)) + 1
            yield self.factors[:cut], self.factors[cut:]
            yield from Chain(self.factors[:cut], order=self.order[: cut - 1]).products()
            yield from Chain(self.factors[cut:], order=self.order[cut:]).products()

    def with_terms(self) -> Iterator[Chain]:
        """This chain, and the terms of all the sums in it."""
        yield self
        yield from (inner for factor in self.factors for term in factor.terms for inner in term.with_terms())


def plain_product(value: Value) -> tuple[Term, Term] | None:
    """(A, B) if the value is the MatMul A @ B, with no factor or addend. Otherwise None."""
    if not value.step or type(node := value.operation) is not MatMul or (node.alpha, node.beta) != (1, 0):
        return None
    a, b = map(Term, value.step.inputs)
    return a.flipped(node.transA, node.conjA), b.flipped(node.transB, node.conjB)


def is_harmless(scaling: Scaling) -> bool:
    """Whether a scaling can be put off until after a product: a negation, or a literal factor of size 1 to 4.

    The product then can't overflow sooner, and loses at most two more bits to underflow.
    """
    function, number = scaling
    return not number or (function == "multiply" and 1 <= abs(literal_of(number.value) or 0) <= 4)


class Spelling(abc.ABC):
    """Gives equal matrices one spelling as factors, so that chains can be compared. `Facts` completes it."""

    def __init__(self) -> None:
        self._first: dict[Hashable, Value] = {}

    @abc.abstractmethod
    def of(self, value: Value) -> Is:
        """What is known of the structure of its matrices."""

    def one_of(self, key: Hashable, value: Value) -> Value:
        """The first value that came with this key."""
        return self._first.setdefault(key, value)

    def diagonal_matrix(self, vector: Term) -> Value:
        """diag(vector) for a row or a column. Equal vectors give the same value."""
        column = vector if vector.shape[-1] == 1 else vector.T
        step = column.value.step
        key = (step.inputs, step.operation) if step and isinstance(step.operation, View) else column.value
        return self.one_of(("diagonal", key), column.as_diagonal().value)

    def flipped(self, factor: Factor, trans: bool, conj: bool) -> Factor:
        """The factor transposed, conjugated or both, without the flips that its symmetry or dtype makes void."""
        trans, conj, known = trans != factor.trans, conj != factor.conj, self.of(factor.matrix)
        if trans and known & SYMMETRIES:
            trans, conj = False, conj == (Is.SYMMETRIC in known)
        return factor._replace(trans=trans, conj=conj and factor.matrix.dtype.kind == "c" and SYMMETRIES not in known)
