"""The ways to apply an inverse, and the ladder that picks one for a matrix."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from lingraph.core.structure import Blank, StructuralOp, either
from lingraph.core.values import ArrayType, Step, Value, made_by
from lingraph.library_nodes import Getrf, Getri, Getrs, Potrf, Potrs, Trsm
from lingraph.library_nodes.base import Fallible, primitive_of
from lingraph.library_nodes.det import LuDet
from lingraph.library_nodes.elementwise import band, iota
from lingraph.library_nodes.slogdet import LuSlogdet
from lingraph.library_nodes.structured import Nonzero, Trtri, structured_product
from lingraph.library_nodes.terms.term import Term, run, unflipped
from lingraph.transforms.graph.algebra.context import Context
from lingraph.transforms.graph.algebra.factors import Factor, Spelling, plain_product
from lingraph.transforms.graph.algebra.properties import TRIANGLES, Is

#: Below this side, a factorisation is too cheap to be worth trying another first.
SMALLEST_TRIED = 24


@dataclass(unsafe_hash=True)
class ErrorPolicy:
    """Whether a singular matrix raises, and what the error then names."""

    origin: str
    check: bool

    def __call__(self, node: Fallible) -> Fallible:
        return node.replace(origin=self.origin, check=self.check)


@dataclass(frozen=True)
class Solver:
    """A way to apply the inverse of one matrix A. Each method builds the steps for its result."""

    policy: ErrorPolicy
    #: The rule that chose it, for reports.
    rule: ClassVar[str] = ""
    #: The operations of a solve over n² for each column, and of the inverse over n³.
    solving: ClassVar[float] = 2
    inverting: ClassVar[float] = 4 / 3

    def solve(self, b: Term, trans: bool, conj: bool) -> Term:
        """A⁻¹ B, with A transposed or conjugated as the flags say."""
        raise TypeError(f"{type(self).__name__} can't solve")

    def solve_right(self, b: Term, trans: bool, conj: bool) -> Term:
        """B A⁻¹ = (A⁻ᵀ Bᵀ)ᵀ, with A transposed or conjugated as the flags say."""
        return self.solve(b.T, not trans, conj).T

    def inverse(self) -> Term:
        raise TypeError(f"{type(self).__name__} can't invert")

    def determinant(self, node: LuDet | LuSlogdet) -> Sequence[Term]:
        """What `node` gives for A: its determinant, or the sign and the logarithm."""
        raise TypeError(f"{type(self).__name__} has no determinant")

    def using(self, work: Callable[[Solver], Sequence[Term]]) -> Sequence[Term]:
        """Calls `work` with the solver to use. `Either` calls it for both of its own, in a branch."""
        return work(self)


@dataclass(frozen=True)
class Lu(Solver):
    """A = P L U, so A⁻¹ B = U⁻¹ L⁻¹ Pᵀ B and det A = ±∏ Uᵢᵢ. It is for any matrix that has no better solver."""

    lu: Term
    pivots: Term

    def solve(self, b: Term, trans: bool, conj: bool) -> Term:
        return run(self.policy(Getrs("getrs", trans=trans, conjugate=conj)), self.lu, b, self.pivots)

    def inverse(self) -> Term:
        return run(self.policy(Getri("getri")), self.lu, self.pivots)

    def determinant(self, node: LuDet | LuSlogdet) -> Sequence[Term]:
        return [*map(Term, node(self.lu.value, self.pivots.value))]


@dataclass(frozen=True)
class Triangular(Solver):
    """A⁻¹ B by substitution, and det A = ∏ Aᵢᵢ, for a triangular A. With `unit`, its diagonal is taken for ones."""

    a: Term
    lower: bool
    unit: bool = False
    rule, solving, inverting = "triangular solve", 1, 1 / 3

    def _trsm(self, b: Term, **options: bool) -> Term:
        a, trans, conj = unflipped(self.a.value)
        options["trans"] ^= trans
        options["conjugate"] ^= conj
        return run(self.policy(Trsm("trsm", self.lower != trans, unit_diagonal=self.unit, **options)), Term(a), b)

    def solve(self, b: Term, trans: bool, conj: bool) -> Term:
        return self._trsm(b, trans=trans, conjugate=conj)

    def solve_right(self, b: Term, trans: bool, conj: bool) -> Term:
        return self._trsm(b, trans=trans, conjugate=conj, right=True)

    def inverse(self) -> Term:
        if self.unit:
            return self.solve(self.a.identity(), False, False)
        return run(self.policy(Trtri("trtri", self.lower)), self.a)

    def determinant(self, node: LuDet | LuSlogdet) -> Sequence[Term]:
        unmoved = (Term(iota(self.a.shape[-1])) + 1).astype(np.dtype("int32"))
        return Lu(self.policy, self.a, unmoved).determinant(node)


def rescaled(matrix: Term, function: str, vector: Term) -> Term:
    """The matrix multiplied or divided by a row or a column, in the layout that it has."""
    return matrix.T.map(function, vector.T).T if unflipped(matrix.value)[1] else matrix.map(function, vector)


@dataclass(frozen=True)
class Diagonal(Solver):
    """diag(d)⁻¹ B = B / d with d as a column, and det = ∏ dᵢ. A zero in d counts as singular."""

    column: Term
    rule, solving, inverting = "diagonal solve", 0, 0

    def _divisors(self) -> Term:
        return run(self.policy(Nonzero("nonzero")), self.column)

    def solve(self, b: Term, trans: bool, conj: bool) -> Term:
        return rescaled(b, "divide", self._divisors().flipped(False, conj))

    def solve_right(self, b: Term, trans: bool, conj: bool) -> Term:
        return rescaled(b, "divide", self._divisors().flipped(True, conj))

    def inverse(self) -> Term:
        d = self._divisors()  # which is all NaN for a failure that doesn't raise
        return Term(band("equal", d.shape[-2], d.shape[-2])).where(d.map("reciprocal"), d.map("isnan").where(d))

    def determinant(self, node: LuDet | LuSlogdet) -> Sequence[Term]:
        square = self.column.broadcast_to((*self.column.shape[:-1], self.column.shape[-2]))
        return Triangular(self.policy, square, True).determinant(node)


@dataclass(frozen=True)
class Divisor(Diagonal):
    """The user's own division by a row or a column, in which a zero gives infinity and not an error.

    It stays a division, because the reciprocal could overflow.
    """

    def _divisors(self) -> Term:
        return self.column


@dataclass(frozen=True)
class Cholesky(Solver):
    """A = L Lᴴ, so A⁻¹ B = L⁻ᴴ L⁻¹ B and det A = |∏ Lᵢᵢ|². It is for an A that is assumed spd or comes with its L."""

    factor: Term
    lower: bool
    rule, inverting = "Cholesky solve", 2 / 3

    @property
    def half(self) -> Triangular:
        """L in A = L Lᴴ."""
        return Triangular(self.policy, self.factor if self.lower else self.factor.H, True)

    def solve(self, b: Term, trans: bool, conj: bool) -> Term:
        other = trans != conj  # the transpose is the conjugate
        return run(self.policy(Potrs("potrs", self.lower)), self.factor, b.flipped(False, other)).flipped(False, other)

    def inverse(self) -> Term:
        half = self.half.inverse()
        return structured_product(half.H, half, "upper", "lower", hermitian=True)

    def determinant(self, node: LuDet | LuSlogdet) -> Sequence[Term]:
        first, *logarithm = Triangular(self.policy, self.factor, True).determinant(node)
        return [first * first.conj(), *(x * 2 for x in logarithm)]


@dataclass(frozen=True)
class Either(Solver):
    """Cholesky if that factorisation succeeds as the program runs, and else LU. It is for an A that may be definite."""

    went_well: Term
    cholesky: Cholesky
    lu: Lu
    rule, inverting = "Cholesky, or else LU", 2 / 3

    def using(self, work: Callable[[Solver], Sequence[Term]]) -> Sequence[Term]:
        return _either(self.went_well, lambda: work(self.cholesky), lambda: work(self.lu))


def _either(choice: Term, likely: Callable[[], Sequence[Term]], other: Callable[[], Sequence[Term]]) -> Sequence[Term]:
    return [*map(Term, either(choice.value, lambda: [x.value for x in likely()], lambda: [x.value for x in other()]))]


def _tried(a: Term, policy: ErrorPolicy, taken: Value | None) -> Either:
    """A solver that tries Cholesky, with the factor `taken` if the source has one, and falls back on LU.

    A pivot that is all rounding error counts as a failure too, so that LU decides whether the matrix is singular.
    """
    factor = Term(taken) if taken else run(Potrf("potrf", clean=True, check=False), a)
    noise = a.diagonal().real * (a.real.like(a.shape[-1]) * float(16 * np.finfo(a.dtype).eps))
    went_well = noise.map("sqrt").map("less", factor.diagonal().real).all()
    # Without `keep`, the next round would put another Cholesky factorisation in front of this LU.
    getrf = Getrf("getrf", check=False).replace(keep=True)
    types = getrf.infer(a.value.type)[:2]
    factors = _either(went_well, lambda: [run(Blank(t)) for t in types], lambda: [*map(Term, getrf(a.value)[:2])])
    return Either(
        policy, went_well, Cholesky(policy, factor, not taken or made_by(taken, Potrf)[0].lower), Lu(policy, *factors)
    )


@dataclass(frozen=True, eq=False)
class Factorised(StructuralOp):
    """Stands for the matrix behind LU factors that came from elsewhere. It is never computed."""

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        return inputs[:1]

    def key(self) -> Hashable:
        return self


class Solvers:
    """The solver of each matrix that a function inverts."""

    def __init__(self, context: Context, facts: Spelling) -> None:
        self.context, self.facts = context, facts
        self._solvers: dict[Value, Solver] = {}
        #: The matrices whose solver is not the one that was written.
        self.replaced: set[Value] = set()
        #: The matrices whose inverse the source forms.
        self.inverted: set[Value] = set()
        self._inverses: dict[Step, Factor | None] = {}

    def __getitem__(self, matrix: Value) -> Solver:
        return self._solvers[matrix]

    def inverse_in(self, step: Step) -> Factor | None:
        """The inverse that a step solves with, or takes the determinant of. None if the step has to stay."""
        if step not in self._inverses:
            node = primitive_of(step)
            is_watched = "_res" in node.outputs and self.context.users[step.outputs[-1]]
            factor = self._inverses[step] = self._find(step) if node.is_rewritable and not is_watched else None
            if factor and isinstance(node, Getri):
                self.inverted.add(factor.matrix)
            policy = self[factor.matrix].policy if factor else None
            if policy and not policy.check and isinstance(node, Fallible) and node.check:
                policy.origin, policy.check = node.describe(), True
        return self._inverses[step]

    def divisor(self, diagonal: Value) -> Factor:
        """The inverse of a diagonal matrix that stands for a division."""
        solver = Divisor(ErrorPolicy("", False), Term(diagonal).diagonal_column())
        return self._given(("divisor", diagonal), Term(diagonal), solver)

    def _find(self, step: Step) -> Factor:
        node, a, policy = step.operation, Term(step.inputs[0]), ErrorPolicy(primitive_of(step).describe(), False)
        if isinstance(node, Potrs):
            half = a.triangle(node.lower).flipped(not node.lower, not node.lower)
            return self._given(("potrs", a, node.lower), half @ half.H, Cholesky(policy, a, node.lower))
        if isinstance(node, Trsm):
            base, trans, conj = unflipped(a.value)
            a, lower, unit = Term(base), node.lower != trans, node.unit_diagonal
            is_clean = (Is.LOWER if lower else Is.UPPER) in self.facts.of(base) and not unit
            matrix = a if is_clean else a.triangle(lower, unit) + a.identity() if unit else a.triangle(lower)
            return self._given(("trsm", a, lower, unit), matrix, Triangular(policy, a, lower, unit))._replace(
                trans=trans, conj=conj
            )
        pivots, getrf = Term(step.inputs[-1]), a.value.step
        lu = Lu(policy, a, pivots)
        if (
            not getrf
            or not isinstance(getrf.operation, Getrf)
            or pivots.value is not getrf.outputs[1]
            or not self._only_solves(getrf)
        ):
            return self._given(("getrs", a, pivots), run(Factorised(), a, pivots), lu)
        matrix = Term(getrf.inputs[0])
        if getrf.operation.check:
            policy.origin, policy.check = getrf.operation.describe(), True
        base, trans, conj = unflipped(matrix.value)
        if base not in self._solvers and (better := self._ladder(Term(base), policy)):
            self._solvers[base] = better
            self.replaced.add(base)
        elif base not in self._solvers and self.has_lu(base):
            self._solvers[base] = Lu(policy, *map(Term, getrf.operation(base)[:2]))
        if base not in self._solvers:
            return self._given(("getrs", a, pivots), matrix, lu)
        return Factor(base, trans, conj, inverse=True)

    def has_lu(self, matrix: Value) -> bool:
        """Whether the source takes the LU factors of this very matrix, here or outside the loop.

        Only then does a solve with its transpose use them. Otherwise the transpose is factorised as written, because
        which pivots are exactly zero depends on that.
        """
        outside = (self.context.function.parameters[i] for i in self.context.loop.factorised)
        return matrix in outside or any(
            user and isinstance(user.operation, Getrf) for user in self.context.users[matrix]
        )

    def _given(self, key: Any, matrix: Term, solver: Solver) -> Factor:
        value = self.facts.one_of(key, matrix.value)
        self._solvers.setdefault(value, solver)
        return Factor(value, inverse=True)

    def _only_solves(self, getrf: Step) -> bool:
        users = [user for value in getrf.outputs for user in self.context.users[value]]
        solves = all(user and isinstance(user.operation, Getrs | Getri | LuSlogdet | LuDet) for user in users)
        return solves and primitive_of(getrf).is_rewritable

    def _own_factor(self, a: Value) -> Term | None:
        """L, where the matrix was computed as L Lᴴ."""
        if not (pair := plain_product(a)):
            return None
        left, right = pair
        if unflipped(left.H.value) != unflipped(right.value) or Is.LOWER not in self.facts.of(left.value):
            return None
        return left

    def _ladder(self, a: Term, policy: ErrorPolicy) -> Solver | None:
        """The first solver that fits the structure of `a`, or None if it stays with LU.

        In order: diagonal, triangular, Cholesky if it is computed as L Lᴴ or assumed spd, and Cholesky with LU as a
        fallback if it is Hermitian, large enough, and either likely definite or factorised by Cholesky anyway.
        """
        known = self.facts.of(a.value)
        if Is.DIAGONAL in known:
            return Diagonal(policy, a.diagonal_column())
        if known & TRIANGLES:
            return Triangular(policy, a, Is.LOWER in known)
        if Is.HERMITIAN not in known:
            return None
        if factor := self._own_factor(a.value):
            return Cholesky(policy, factor, True)
        taken = next((u.outputs[0] for u in self.context.users[a.value] if u and isinstance(u.operation, Potrf)), None)
        if Is.ASSUMED_DEFINITE in known and taken and (potrf := made_by(taken, Potrf)[0]).check:
            return Cholesky(policy, Term(taken), potrf.lower)
        # In a loop that may not run, only what can't raise is moved out.
        if Is.ASSUMED_DEFINITE in known and (self.context.loop.surely_runs or not self.context.is_invariant(a.value)):
            potrf = Potrf("potrf", clean=True).replace(origin=f"{policy.origin}, of a matrix assumed to be spd")
            return Cholesky(policy, run(potrf, a), True)
        if (taken or Is.LIKELY_DEFINITE in known) and self.context.size(a.shape[-1]) >= SMALLEST_TRIED:
            return _tried(a, policy, taken)
        return None
