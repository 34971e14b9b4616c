"""Finds the cheapest way to compute a chain, or its diagonal, by dynamic programming."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from lingraph.core.sizes import Shape, broadcast
from lingraph.core.values import ArrayType, Value
from lingraph.library_nodes import Syrk
from lingraph.library_nodes.structured import SMALLEST_STRUCTURED, share_of_work, structured_product
from lingraph.library_nodes.terms.term import Term, run, unflipped
from lingraph.transforms.graph.algebra.chains import Reader
from lingraph.transforms.graph.algebra.checks import Formed, Source, stored
from lingraph.transforms.graph.algebra.factors import Chain, Factor, Factors, is_harmless
from lingraph.transforms.graph.algebra.facts import Facts
from lingraph.transforms.graph.algebra.properties import NOTHING, SYMMETRIES, Is, part
from lingraph.transforms.graph.algebra.solvers import Cholesky, Either, Solver, rescaled
from lingraph.transforms.graph.cost import PER_ELEMENT, PER_STEP

#: Distributing adds steps and rounding errors, so it has to save this much.
DISTRIBUTING = 1.25
#: About how many steps it takes to check a partial product that the source doesn't have.
CHECKING = 8


class Plan(NamedTuple):
    """One way to compute a product: its cost, and a function that builds its steps."""

    cost: float
    make: Callable[[], Term]


def cheapest(plans: Iterator[Plan]) -> Plan:
    return min(plans, key=lambda plan: plan.cost)


def shape_of(factors: Factors) -> Shape:
    """The shape of the product of the factors."""
    return (*(broadcast(factor.shape[:-2] for factor in factors) or ()), factors[0].shape[-2], factors[-1].shape[-1])


class Planner:
    """Orders the chains of one function. A product that it has built once is free afterwards, transposed or not."""

    def __init__(self, facts: Facts, reader: Reader) -> None:
        self.facts, self.context, self._reader = facts, facts.context, reader
        self.made: dict[Factors, Term] = {}
        self.plans: dict[Factors, Plan] = {}
        #: The names of the rules that were applied, for reports.
        self.fired: list[str] = []
        #: The partial results that were made, by the array that holds each.
        self._formed: dict[Value, Formed] = {}
        self._source = Source(Chain(()), facts)

    def compute(self, chain: Chain, kind: str) -> tuple[Term, Term | None]:
        """Builds the chain in its cheapest order. Gives the result, and the run-time check that it needs, if any.

        `kind` is "matrix", "diagonal" for a column, or "trace" for a 1×1 matrix. A trace may rotate the chain, because
        tr(A B) = tr(B A).
        """
        self.plans.clear()
        self._source, fs = Source(chain, self.facts), chain.factors
        if kind == "matrix":
            term = self._plan(fs).make()
        else:  # a trace is the same wherever the chain starts
            starts = range(len(fs) if kind == "trace" else 1)
            term = cheapest(p for i in starts for p in self._diagonals(fs[i:] + fs[:i])).make()
        term = self._scaled(self._trace(term) if kind == "trace" else term, chain)
        return term, self._source.condition(term, self._formed)

    def _trace(self, diagonal: Term) -> Term:
        """tr(A) = sum(diag(A)). The sum is recorded for checking, because in a rotated chain it may be what cancels."""
        trace, last = diagonal.sum([-2]), self._formed.get(stored(diagonal.value))
        if not last:
            return trace
        halves = last.halves if last.kind == "dots" else (last.factors,)
        return self._record(Formed(last.factors, trace, (diagonal, diagonal.like(1, diagonal.shape)), "dots", halves))

    def _record(self, formed: Formed) -> Term:
        self._formed.setdefault(stored(formed.term.value), formed)
        return formed.term

    def _scaled(self, term: Term, chain: Chain) -> Term:
        for function, number in chain.scalings:
            if number and chain.is_rescaled:
                self._record(Formed(chain.factors, term))
            term = term.map(function, *[number] * bool(number))
        return term

    def _price(self, factors: Factors, operations: float, elements: float) -> float:
        """The cost of one step with this many operations and elements for each matrix in the product's batch."""
        weight = self.context.weight(value for factor in factors for value in _matrices(factor))
        return (self._batch(factors) * (operations + PER_ELEMENT * elements) + PER_STEP) * weight

    def _sides(self, factors: Factors) -> tuple[float, float]:
        return self.context.size(factors[0].shape[-2]), self.context.size(factors[-1].shape[-1])

    def _noted(self, rule: str, term: Term) -> Term:
        self.fired.append(rule)
        return term

    def _plan(self, factors: Factors) -> Plan:
        if factors not in self.plans:
            self.plans[factors] = self._known(factors) or self._new(factors)
        return self.plans[factors]

    def _known(self, factors: Factors) -> Plan | None:
        """A free plan, if this product or its transpose or conjugate has been built already."""
        for conj in (False, True)[: 1 + (factors[0].matrix.dtype.kind == "c")]:
            same = tuple(self.facts.flipped(factor, False, conj) for factor in factors)
            for trans, key in ((False, same), (True, self.facts.reversed(factors, conj))):
                if term := self.made.get(key):
                    return Plan(0, lambda: term.flipped(trans, conj))  # noqa: B023 - it returns at once
        return None

    def _new(self, factors: Factors) -> Plan:
        """The cheapest plan for a product that is not built yet. A 0 B = 0 and A I B = A B come first."""
        shape, known = shape_of(factors), [self.facts.of_factor(factor) for factor in factors]
        rest = tuple(factor for factor, fact in zip(factors, known, strict=True) if Is.IDENTITY not in fact)
        if len(factors) > 1 and any(Is.ZERO in fact for fact in known):
            best = Plan(0, lambda: self._noted("zero factor", Term(factors[0].matrix).like(0, shape)))
        elif 0 < len(rest) < len(factors):
            inner = self._plan(rest)
            best = Plan(inner.cost, lambda: self._noted("identity factor", inner.make().broadcast_to(shape)))
        else:
            best = self._single(factors[0]) if len(factors) == 1 else cheapest(self._products(factors))

        def make() -> Term:
            if made := self._known(factors):
                return made.make()
            return self.made.setdefault(factors, best.make())

        return Plan(best.cost + (0 if self._source.forms(factors) else self._checking(factors)), make)

    def _checking(self, factors: Factors) -> float:
        """The cost of checking a product that the source doesn't have.

        It is infinite for two diagonal scalings, which are never merged, because their product may overflow.
        """
        if len(factors) > 1 and all(Is.DIAGONAL in self.facts.of_factor(factor) for factor in factors):
            return 0 if any(Is.IDENTITY in self.facts.of_factor(factor) for factor in factors) else math.inf
        return self._price(factors, CHECKING * PER_STEP / self._batch(factors), math.prod(self._sides(factors)) / 4)

    def _batch(self, factors: Factors) -> float:
        return max(1, self.context.size(math.prod(shape_of(factors)[:-2])))

    def _single(self, factor: Factor) -> Plan:
        """The plan for one factor: a matrix, a sum, a bracket or an inverse. Q⁻¹ = Qᴴ for an orthogonal Q."""
        (rows, cols), flips = self._sides((factor,)), (factor.trans, factor.conj)
        if factor.inverse and Is.ORTHOGONAL in self.facts.of(factor.matrix):
            return Plan(0, lambda: self._noted("orthogonal inverse", Term(factor.matrix).H.flipped(*flips)))
        if factor.inverse:
            cost = self._price((factor,), self.facts.solvers[factor.matrix].inverting * rows**3, 2 * rows**2)
            return Plan(cost, lambda: self._inverse(factor).flipped(*flips))
        if factor.group:  # which its maker pays for
            return Plan(0, lambda: self._plan(factor.group).make().flipped(*flips))
        if factor.terms:
            cost = sum(self._plan(term.factors).cost for term in factor.terms) + self._price((factor,), 0, rows * cols)
            return Plan(cost, lambda: self._sum(factor.terms)[0].flipped(*flips))
        return Plan(0, lambda: Term(factor.matrix).flipped(*flips))

    def through(self, inverse: Factor, work: Callable[[Solver], Term]) -> Term:
        """Runs `work` with the solver of an inverse factor, and notes that solver's rule if it replaced LU."""
        solver = self.facts.solvers[inverse.matrix]
        self.fired += [solver.rule] * (inverse.matrix in self.facts.solvers.replaced)
        return solver.using(lambda solver: [work(solver)])[0]

    def _inverse(self, factor: Factor) -> Term:
        return self._record(Formed((factor,), self.through(factor, lambda solver: solver.inverse())))

    def _sum(self, terms: tuple[Chain, ...]) -> tuple[Term, tuple[Term, Term]]:
        """The sum, and what it adds or subtracts."""
        a, b = terms
        subtracts = b.scalings[-1:] == (("negative", None),)
        b = b._replace(scalings=b.scalings[:-1]) if subtracts else b
        x, y = (self._scaled(self._plan(term.factors).make(), term) for term in (a, b))
        return x - y if subtracts else x + y, (x, y)

    def _products(self, factors: Factors) -> Iterator[Plan]:
        """The plans for a product: each cut (A…)(…B), as a product, a solve or a distributed sum.

        Ties go to the first.
        """
        if half := self._mirrored_half(factors):
            yield from self._congruences(factors, *half)
            if len(factors) == 2 * len(half[0]) > 2 and not half[0][0].inverse:
                # Any other cut would square the condition number of a factor.
                yield self._product(factors[: len(half[0])], half[0])
                return
        for cut in reversed(range(1, len(factors))):
            left, right = factors[:cut], factors[cut:]
            sides = (left, right, False), (right, left, True)
            solves = [self._solve(*side) for side in sides if self._solves(*side[:2])]
            yield from solves
            if not solves or (len(factors) == 2 and all(factor.inverse for factor in factors)):
                yield self._product(left, right)
            for one, other, is_right in sides:
                if len(one) == 1 and one[0].terms and self._may_distribute(one[0], other, is_right):
                    yield self._distributed(one[0], other, is_right)

    def _may_distribute(self, total: Factor, other: Factors, is_right: bool) -> bool:
        """Whether `other` may be distributed over a sum.

        A residual, as in A⁻¹ (B - A X) or Aᵀ (B - A X), may not be: it is written that way so that it cancels first.
        """
        if _only_products(total):
            return True
        beside, inside = other[-1 if is_right else 0], [f for term in total.terms for f in term.factors]
        if len(other) == 1 and beside.inverse:
            return False
        ends = (term.factors[0 if is_right != total.trans else -1] for term in total.terms if len(term.factors) > 1)
        is_operator = any(Is.DIAGONAL in self.facts.of_factor(f) for f in inside)
        is_larger = math.prod(self._sides((total,))) >= math.prod(self._sides(other))
        return (is_operator or is_larger) and all(end.matrix is not beside.matrix for end in ends)

    def _solves(self, one: Factors, other: Factors) -> bool:
        """Whether `one` is an inverse to apply to `other` by solving.

        It is not if it is orthogonal, or if only `other` is diagonal, where forming the inverse and scaling it does.
        """
        if len(one) > 1 or not one[0].inverse or Is.ORTHOGONAL in (known := self.facts.of(one[0].matrix)):
            return False
        return Is.DIAGONAL in known or Is.DIAGONAL not in self.facts.of_product(other)

    def _solve(self, inverse: Factors, other: Factors, is_right: bool) -> Plan:
        """A⁻¹ B = solve(A, B), and B A⁻¹ likewise from the right."""
        (factor,), b = inverse, self._plan(other)
        n, area = self._sides(inverse)[0], math.prod(self._sides(other))
        solving = self.facts.solvers[factor.matrix].solving
        whole = other + inverse if is_right else inverse + other
        cost = self._price(whole, solving * n * area, solving * n * n / 2 + 2 * area)

        def make() -> Term:
            rhs, flips = b.make(), (factor.trans, factor.conj)
            solution = self.through(factor, lambda s: (s.solve_right if is_right else s.solve)(rhs, *flips))
            return self._record(Formed(whole, solution, (rhs,)))

        return Plan(b.cost + cost, make)

    def _product(self, left: Factors, right: Factors) -> Plan:
        """left @ right: a scaling if one is diagonal, and if large, a product that skips zeros or a symmetric half."""
        a, b, whole = self._plan(left), self._plan(right), left + right
        (m, k), (_, n), known = self._sides(left), self._sides(right), [self.facts.of_product(x) for x in (left, right)]
        if any(Is.DIAGONAL in fact for fact in known):
            cost = self._price(whole, m * n, m * n if Is.DIAGONAL not in known[0] & known[1] else n)
            return Plan(a.cost + b.cost + cost, lambda: self._scaling(whole, a.make(), b.make(), *known))

        def multiplied(multiply: Callable[[Term, Term], Term]) -> Term:
            x, y = a.make(), b.make()
            return self._record(Formed(whole, multiply(x, y), (x, y), "product" if k != 1 else "", (left, right)))

        symmetry = self.facts.of_product(whole) & SYMMETRIES if k >= SMALLEST_STRUCTURED / 2 else NOTHING
        parts = part(known[0]), part(known[1])
        if min(m, n) < SMALLEST_STRUCTURED or (parts == ("all", "all") and not symmetry):
            cost = self._price(whole, 2 * m * k * n, m * k + k * n + m * n)
            return Plan(a.cost + b.cost + cost, lambda: multiplied(Term.__matmul__))
        cost = self._price(whole, 2 * m * k * n * float(share_of_work(*parts, bool(symmetry))), m * k + k * n + m * n)
        hermitian = Is.SYMMETRIC not in symmetry if symmetry else None
        rule = "symmetric product" if symmetry else "triangular product"
        return Plan(
            a.cost + b.cost + cost,
            lambda: self._noted(rule, multiplied(lambda x, y: structured_product(x, y, *parts, hermitian))),
        )

    def _scaling(self, factors: Factors, a: Term, b: Term, left: Is, right: Is) -> Term:
        """diag(d) B = d * B with d as a column, A diag(d) = A * dᵀ, and diag(c) diag(d) = diag(c * d)."""
        self.fired.append("diagonal scaling")
        if Is.DIAGONAL in left & right:
            return self._record(Formed(factors, a.diagonal_column() * b.diagonal_column())).as_diagonal()
        matrix, scale = (b, a.diagonal_column()) if Is.DIAGONAL in left else (a, b.diagonal_column().T)
        return self._record(Formed(factors, rescaled(matrix, "multiply", scale), (matrix,)))

    def _distributed(self, total: Factor, other: Factors, is_right: bool) -> Plan:
        """(A ± B) C = A C ± B C, or the same from the left. C is computed first and once, to keep the sum's error."""
        stand_in = Value(ArrayType(shape_of(other), total.matrix.dtype))
        group = other if len(other) == 1 and not other[0].terms else (Factor(stand_in, group=other),)
        terms = []
        for term in total.terms:
            flipped = self._reader.flipped(term, total.trans, total.conj)
            factors = group + flipped.factors if is_right else flipped.factors + group
            terms.append(Chain(factors, flipped.scalings, is_rescaled=not all(map(is_harmless, flipped.scalings))))
        whole, halves = (*other, total) if is_right else (total, *other), tuple(term.factors for term in terms)
        cost = sum(self._plan(x).cost for x in (other, *halves)) + self._price(whole, 0, math.prod(self._sides(whole)))

        def make() -> Term:
            result, operands = self._sum(tuple(terms))
            return self._noted("distribute over a sum", self._record(Formed(whole, result, operands, "sum", halves)))

        return Plan(DISTRIBUTING * cost, make)

    def _mirrored_half(self, factors: Factors) -> tuple[Factors, bool] | None:
        """If the chain is Xᵀ X or Xᵀ S X: X, and whether that transpose is conjugated."""
        half = factors[(len(factors) + 1) // 2 :]
        return next(((half, c) for c in (True, False) if self.facts.reversed(half, c) == factors[: len(half)]), None)

    def _is_whitening(self, factors: Factors, conj: bool) -> bool:
        """Whether the middle is the inverse of a matrix that has a Cholesky factor."""
        middle = factors[len(factors) // 2]
        is_plain = len(factors) % 2 and conj and middle.inverse and not middle.conj and not middle.trans
        return bool(is_plain) and isinstance(self.facts.solvers[middle.matrix], Cholesky | Either)

    def _congruences(self, factors: Factors, half: Factors, conj: bool) -> Iterator[Plan]:
        """Plans for Xᴴ X as a Gram matrix, and for Xᴴ S⁻¹ X as (L⁻¹ X)ᴴ (L⁻¹ X) if S = L Lᴴ. `half` is X."""
        x, (k, n) = self._plan(half), self._sides(half)
        if len(factors) % 2 == 0 and min(n, k) > 1 and part(self.facts.of_product(half)) == "all":
            cost = self._price(factors, n * (n + 1) * k, n * k + 1.25 * n * n)
            yield Plan(x.cost + cost, lambda: self._squared(factors, x.make(), conj))
        elif self._is_whitening(factors, conj):
            cost = self._price(factors, k * k * n + n * (n + 1) * k, k * k / 2 + 3 * n * k + 1.25 * n * n)
            yield Plan(
                x.cost + cost,
                lambda: self._whitened(factors, x.make(), lambda a, b: _gram(a, True) if a == b else a.H @ b),
            )

    def _squared(self, factors: Factors, x: Term, conj: bool) -> Term:
        return self._noted("Gram matrix", self._record(Formed(factors, _gram(x, conj), (x,))))

    def _whitened(self, factors: Factors, x: Term, combine: Callable[[Term, Term], Term]) -> Term:
        """Xᴴ S⁻¹ X is Zᴴ Z for Z = L⁻¹ X. `combine` takes the two sides of that product."""

        def work(solver: Solver) -> Term:
            if isinstance(solver, Cholesky):
                return combine(z := solver.half.solve(x, False, False), z)
            return combine(x, solver.solve(x, False, False))

        self.fired.append("quadratic form")
        return self._record(Formed(factors, self.through(factors[len(factors) // 2], work), (x,)))

    def _diagonals(self, factors: Factors) -> Iterator[Plan]:
        """The plans for the diagonal of a product: from the whole of it, from two halves, or from Z in Zᴴ Z."""
        whole = self._plan(factors)
        yield Plan(whole.cost, lambda: whole.make().diagonal_column())
        if len(factors) == 1 and self._is_whitening(factors, True):
            n = self._sides(factors)[0]
            yield Plan(self._price(factors, n**3 / 3, 2 * n * n), lambda: self._inverse_diagonal(factors[0]))
        for cut in range(1, len(factors)):
            yield self._dots(factors[:cut], factors[cut:])
        if (found := self._mirrored_half(factors)) and found[0] and self._is_whitening(factors, found[1]):
            x, (k, n) = self._plan(found[0]), self._sides(found[0])
            cost = x.cost + self._price(factors, k * k * n + 2 * k * n, k * k / 2 + 3 * n * k)
            yield Plan(cost, lambda: self._whitened(factors, x.make(), lambda a, b: (a.conj() * b).sum([-2]).T))

    def _inverse_diagonal(self, inverse: Factor) -> Term:
        """diag(S⁻¹) holds the squared lengths of the columns of L⁻¹, if S = L Lᴴ."""

        def work(solver: Solver) -> Term:
            if isinstance(solver, Cholesky):
                return ((half := solver.half.inverse()).conj() * half).sum([-2]).T
            return solver.inverse().diagonal_column()

        return self._record(Formed((inverse,), self.through(inverse, work)))

    def _dots(self, left: Factors, right: Factors) -> Plan:
        """diag(A B)[i] = Σₖ A[i, k] B[k, i], which never forms A B."""
        a, b, area = self._plan(left), self._plan(self.facts.reversed(right, False)), math.prod(self._sides(left))

        def make() -> Term:
            x, y = a.make(), b.make()
            dots = (x.T * y.T).sum([-2]).T if unflipped(x.value)[1] and unflipped(y.value)[1] else (x * y).sum([-1])
            return self._record(Formed(left + right, dots, (x, y), "dots", (left, right)))

        return Plan(a.cost + b.cost + self._price(left + right, 2 * area, 2 * area), make)


def _only_products(total: Factor) -> bool:
    return bool(total.terms) and all(
        len(term.factors) > 1 or _only_products(term.factors[0]) or term.factors[0].inverse for term in total.terms
    )


def _matrices(factor: Factor) -> list[Value]:
    return [value for inner in factor.group for value in _matrices(inner)] or [factor.matrix]


def _gram(x: Term, conj: bool) -> Term:
    """Xᵀ X, or Xᴴ X."""
    base, trans, conjugated = unflipped(x.value)
    is_hermitian = conj and x.is_complex
    gram = run(Syrk("syrk", trans=not trans, conjugate=is_hermitian), Term(base))
    return gram.flipped(False, conjugated != (trans and is_hermitian))
