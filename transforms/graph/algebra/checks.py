"""The conditions under which a chain in a new order is as accurate as it was in the source's.

A new order can go wrong in two ways. A partial product that the source never had can overflow or underflow. And a
product that the source had can be far smaller than its factors, which hides their rounding errors from all that
follows. An order without that product cancels later instead, when the errors are already made.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from lingraph.core.sizes import nominal
from lingraph.core.structure import View
from lingraph.core.values import Value, ancestors
from lingraph.library_nodes.elementwise import operands_of
from lingraph.library_nodes.terms.term import Term, unflipped
from lingraph.transforms.graph.algebra.factors import Chain, Factor, Factors, is_harmless
from lingraph.transforms.graph.algebra.facts import Facts
from lingraph.transforms.graph.algebra.properties import Is

#: How much smaller a sum may be than its terms would make it if their signs were random.
MOST_CANCELLATION = 16.0
#: The same for one number, or two or three, which are often small by chance.
MOST_CANCELLATION_OF_FEW = 256.0


class Formed(NamedTuple):
    """A partial result of a chain."""

    factors: Factors
    term: Term
    #: If one of these is zero, the result is exact, and passes its checks.
    operands: tuple[Term, ...] = ()
    #: How it adds up the two operands, if it can cancel: as `a @ b`, `(a * b).sum()` along an axis, or `a + b`.
    kind: Literal["product", "dots", "sum", ""] = ""
    #: The factors of each operand of a product.
    halves: tuple[Factors, ...] = ()


def stored(value: Value) -> Value:
    """The array of which this is a view or the conjugate."""
    while value.step and (isinstance(value.operation, View) or operands_of(value, "conjugate")):
        value = value.step.inputs[0]
    return value


class Source:
    """The order in which the source computed a chain."""

    def __init__(self, chain: Chain, facts: Facts) -> None:
        self.facts, self.chains = facts, list(chain.with_terms())
        self.products = [halves for inner in self.chains for halves in inner.products()]
        self.partials = {self._key(left + right) for left, right in self.products}

    def forms(self, factors: Factors) -> bool:
        """Whether the source computed the product of these factors, or its transpose or conjugate."""
        key = self._key(factors)
        return all(len(spelling) < 2 for spelling in key) or key in self.partials

    def _key(self, factors: Factors) -> frozenset[Factors]:
        plain = tuple(f for f in _ungrouped(factors) if Is.IDENTITY not in self.facts.of_factor(f))
        turned = [self.facts.reversed(plain, conj) for conj in (False, True)]
        return frozenset((*turned, *(self.facts.reversed(x, False) for x in turned)))

    def condition(self, result: Term, made: Mapping[Value, Formed]) -> Term | None:
        """The run-time test that `result` is as accurate as the source's, or None if it needs none.

        `made` describes the partial results that `result` was computed from.
        """
        steps = ancestors([result.value], lambda value: bool(self.facts.context.users.get(value)))
        formed = [made[value] for step in steps for value in step.outputs if value in made]
        sums = [end for x in formed if x.kind == "sum" for end in (x.factors[0], x.factors[-1]) if end.terms]
        # The terms of a distributed sum are chains of their own, and about as large as the result.
        wholes = [chain.factors for chain in self.chains] + [h for x in formed if x.kind == "sum" for h in x.halves]
        finals = {self._key(factors) for factors in wholes}
        is_rescaled = any(chain.is_rescaled for chain in self.chains) or not all(
            is_harmless(scaling) for total in sums for term in total.terms for scaling in term.scalings
        )
        may_cancel = (
            self._skips_a_product(formed)
            or any(self._is_inner(x.factors, wholes) for x in formed if x.kind != "dots")
            or not all(map(self._is_inexact, sums))
        )

        def is_new(x: Formed) -> bool:
            if len(x.factors) == 1:
                return x.factors[0].matrix not in self.facts.solvers.inverted
            return x.kind != "dots" and not self.forms(x.factors) and self._key(x.factors) not in finals

        def is_new_step(x: Formed) -> bool:
            spans = x.halves if x.kind == "dots" else (x.factors, *x.halves)
            return x.kind == "sum" or not all(map(self.forms, spans))

        weights = Weights()
        conditions = [
            _is_sound(x, weights.expected_energy(x) if cancels else None)
            for x in formed
            if (cancels := may_cancel and bool(x.kind) and is_new_step(x)) or is_rescaled or is_new(x)
        ]
        if conditions:  # A norm that is in range hides a row that underflowed, unless no scale can bring it back.
            conditions += [_energy(scale).map("less", np.inf) for scale in self._scales()]
        return functools.reduce(Term.__and__, map(Term.all, conditions)) if conditions else None

    def _dense(self, factors: Factors) -> Factors:
        return tuple(f for f in _ungrouped(factors) if Is.DIAGONAL not in self.facts.of_factor(f))

    def _skips_a_product(self, formed: Sequence[Formed]) -> bool:
        """Whether the new order leaves out a product of the source's that could cancel exactly.

        Differences of data far from the origin do so. A product with an inverse doesn't count, because it always
        rounds.
        """
        kept = {self._key(factors) for factors in (self.chains[0].factors, *(x.factors for x in formed))}
        return any(
            self._key(left + right) not in kept
            and left[-1].shape[-1] != 1
            and self._dense(left)
            and self._dense(right)
            and not any(f.inverse for f in self._dense(left + right))
            for left, right in self.products
        )

    def _is_inner(self, factors: Factors, wholes: Sequence[Factors]) -> bool:
        """Whether the product is new and has factors on both sides, like XᵀX in Vᵀ Xᵀ X W.

        Both sides can then cancel against it. Working inwards from the ends has the error bound of any other order.
        """
        dense = self._dense(factors)
        ends = (end for whole in map(self._dense, wholes) for end in (whole[: len(dense)], whole[-len(dense) :]))
        return len(dense) > 1 and not self.forms(factors) and self._key(dense) not in map(self._key, ends)

    def _is_inexact(self, total: Factor) -> bool:
        """Whether the sum is like I - K S⁻¹ H: only its diagonal can cancel, and the solve has rounded that."""
        few, many = sorted((self._dense(term.factors) for term in total.terms), key=len)
        return not few and any(factor.inverse for factor in many)

    def _scales(self) -> Iterator[Term]:
        for factor in (factor for chain in self.chains for factor in chain.factors):
            known = self.facts.of(factor.matrix)
            if Is.DIAGONAL in known and Is.IDENTITY not in known and not factor.terms:
                column = Term(factor.matrix).diagonal_column()
                yield column.map("reciprocal") if factor.inverse else column


class Weights:
    """Measures the operands of products, with one pass over each matrix."""

    def __init__(self) -> None:
        self._first: dict[Value, bool] = {}  # whether the matrix was transposed when it was first measured

    def expected_energy(self, formed: Formed) -> Term:
        """The squared Frobenius norm that the result would have if the terms of its sums had random signs."""
        a, b = formed.operands
        if formed.kind == "product":
            return (self._columns(a) * self._columns(b.T)).sum([-1])
        return _energy(a * b) if formed.kind == "dots" else _energy(a) + _energy(b)

    def _columns(self, x: Term) -> Term:
        """The energy of each column, as a row. If its rows were measured already, the columns get their mean."""
        base, trans, _ = unflipped(x.value)
        if self._first.setdefault(base, trans) == trans or 1 in x.shape[-2:]:
            return _squares(x, [-2])
        mean = _squares(x.T, [-2]).sum([-1])
        return (mean / mean.like(x.shape[-1])).broadcast_to((*x.shape[:-2], 1, x.shape[-1]))


def _ungrouped(factors: Factors) -> Factors:
    return tuple(inner for factor in factors for inner in (_ungrouped(factor.group) or (factor,)))


def _is_sound(formed: Formed, expected: Term | None) -> Term:
    """For each matrix: whether it is far from both ends of the range, and not far below the expected energy."""
    energy = _energy(formed.term)
    sound = _is_in_range(energy)
    if expected:
        is_few = nominal(formed.term.shape[-2] * formed.term.shape[-1]) < 4
        most = MOST_CANCELLATION_OF_FEW if is_few else MOST_CANCELLATION
        sound &= _is_in_range(expected) & (expected / most**2).map("less", energy)
    if not formed.operands:
        return sound
    smallest = min(formed.operands, key=lambda x: nominal(x.value.type.size))
    return sound | smallest.equals(0).sum([-2, -1], "a and b")


def keeps_its_digits(total: Term, terms: Sequence[Term]) -> Term:
    """Whether a sum is in range, and not much smaller than its terms."""
    energy, expected = _energy(total), functools.reduce(Term.__add__, map(_energy, terms))
    return (_is_in_range(energy) & (expected / MOST_CANCELLATION**2).map("less", energy)).all()


def _squares(x: Term, axes: Sequence[int] = ()) -> Term:
    """The squared moduli, summed along the axes in the order in which they are stored."""
    base, trans, _ = unflipped(x.value)
    parts = (Term(base).real, Term(base).map("imag")) if x.is_complex else (Term(base),)
    squares = functools.reduce(Term.__add__, (part.map("square") for part in parts))
    return squares.sum([-3 - axis if trans else axis for axis in axes]).flipped(trans)


def _energy(x: Term) -> Term:
    """The square of each matrix's Frobenius norm."""
    return _squares(x, [-2, -1])


def _is_in_range(energy: Term) -> Term:
    return energy.map("greater_equal", np.finfo(energy.dtype).tiny) & energy.map("less", np.inf)
