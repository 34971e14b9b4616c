"""The forms that have been found in one function, and what they may be used for."""

from __future__ import annotations

import enum
import math

import numpy as np

from lingraph.core.sizes import same_size
from lingraph.core.structure import broadcast_to
from lingraph.core.values import Step, Value, made_by
from lingraph.library_nodes import Getrf, Getrs, MatMul, Potrf, Reduce, Syrk
from lingraph.library_nodes.base import Fallible, Primitive
from lingraph.library_nodes.elementwise import literal_of
from lingraph.library_nodes.terms.term import Term, unflipped
from lingraph.transforms.graph.algebra.facts import Facts
from lingraph.transforms.graph.algebra.properties import TRIANGLES, Is
from lingraph.transforms.graph.algebra.solvers import ErrorPolicy
from lingraph.transforms.graph.forms.arithmetic import as_banded
from lingraph.transforms.graph.forms.banded import zeros
from lingraph.transforms.graph.forms.form import Dense, Form
from lingraph.transforms.graph.forms.indefinite import SMALLEST_INDEFINITE, by_symmetry
from lingraph.transforms.graph.forms.inversion import SILENT, Inversion
from lingraph.transforms.graph.forms.ladder import Ladder

#: A smaller matrix stays dense, where its kernels run on tiles.
SMALLEST = 17


class Use(enum.IntEnum):
    """What a form is used for. Each level includes those before it."""

    #: Inverses and factors. The algebra orders the products of diagonal and low-rank matrices, with its own checks.
    SOLVES = 0
    #: Products too. To slice an array that was put together from blocks costs nothing.
    PRODUCTS = 1
    #: Blocks, diagonals and sums too.
    PARTS = 2
    #: The matrix itself too, since a dense product or inverse lies behind it.
    ALL = 3


def policy_of(node: Primitive) -> ErrorPolicy:
    return ErrorPolicy(node.describe(), isinstance(node, Fallible) and node.check)


def is_plain_sum(node: object) -> bool:
    return isinstance(node, Reduce) and node.kind == "sum" and node.identity is None and not node.accumulate


class Known:
    """What `reader.py` has found, and the questions that the steps of the function ask of it."""

    def __init__(self, facts: Facts) -> None:
        self.facts, self.context, self.ladder = facts, facts.context, Ladder(facts.context.size)
        self.forms: dict[Value, Form] = {}
        self.uses: dict[Value, Use] = {}
        #: The rule behind each inverse or factor that has a form.
        self.rules: dict[Value, str] = {}
        #: The factor in each output of Potrf, whose other triangle may hold anything.
        self.factors: dict[Value, Form] = {}
        #: The Kronecker products that still have four axes.
        self.spreads: dict[Value, Form] = {}
        #: The values on the way to a form or from one that have none, such as LU factors.
        self.between: set[Value] = set()
        self._inversions: dict[tuple[Value, ErrorPolicy], Inversion | None] = {}

    def is_structured(self, value: Value) -> bool:
        return any(value in each for each in (self.forms, self.factors, self.spreads, self.between))

    def form(self, value: Value) -> Form:
        if value in self.forms:
            return self.forms[value]
        if literal_of(value) == 0:
            return zeros(value.shape[-2], value.shape[-1], value.dtype)
        return Dense(Term(value), self.is_large(value) and Is.LIKELY_DEFINITE in self.facts.of(value))

    def use(self, value: Value) -> Use:
        return self.uses.get(value, Use.SOLVES)

    def is_large(self, value: Value) -> bool:
        return value.type.ndim > 1 and min(map(self.context.size, value.shape[-2:])) >= SMALLEST

    def inversion(self, value: Value, policy: ErrorPolicy) -> Inversion | None:
        """That of a matrix which has a better one than LU. The algebra does as well on a diagonal or triangular one."""
        key = value, policy if policy.check else SILENT
        if key not in self._inversions:
            is_worth = value in self.forms and self.is_large(value) and same_size(*value.shape[-2:])
            found = self.ladder.invert(self.forms[value], key[1]) if is_worth else None
            self._inversions[key] = found or (by_symmetry(Term(value)) if self._is_indefinite(value) else None)
        return self._inversions[key]

    def _is_indefinite(self, value: Value) -> bool:
        """Whether it is large, Hermitian, no case for Cholesky, and only solved with, since a solve can be refined.

        In single precision, too few digits would be left to refine.
        """
        side, is_double = self.context.size(value.shape[-1]), np.finfo(value.dtype).bits == 64
        if side < SMALLEST_INDEFINITE or not is_double or not self.context.is_on_cpu:
            return False
        facts, users = self.facts.of(value), [*filter(None, self.context.users[value])]
        if Is.HERMITIAN not in facts or Is.LIKELY_DEFINITE in facts or facts & TRIANGLES:
            return False
        solves = (x for lu in users if isinstance(lu.operation, Getrf) for x in self.context.users[lu.outputs[0]])
        return not any(isinstance(x.operation, Potrf) for x in users) and all(
            x and isinstance(x.operation, Getrs) and self.context.size(x.inputs[1].shape[-1]) < side / 50
            for x in solves
        )

    def factorised(self, lu: Value, pivots: Value) -> Value | None:
        """The matrix that these are the LU factors of."""
        node = lu.operation
        is_plain = lu.step and isinstance(node, Getrf) and node.is_rewritable and not node.check
        return lu.step.inputs[0] if lu.step and is_plain and pivots is lu.step.outputs[1] else None

    def triangle(self, value: Value, lower: bool) -> Form | None:
        """One triangle of a band or a Cholesky factor."""
        base, trans, conj = unflipped(value)
        if base in self.factors:
            return (
                self.factors[base].flipped(trans, conj) if made_by(base, Potrf)[0].lower == (lower != trans) else None
            )
        band = as_banded(self.forms[value]) if value in self.forms else None
        return band and band.within(*((-math.inf, 0) if lower else (0, math.inf)))

    def operands(self, step: Step) -> list[tuple[Value, Form]]:
        """The two sides of a MatMul or Syrk."""
        node, a = step.operation, step.inputs[0]
        if isinstance(node, MatMul):
            flips = (node.transA, node.conjA), (node.transB, node.conjB)
            return [(x, self.form(x).flipped(*flip)) for x, flip in zip(step.inputs, flips, strict=False)]
        assert isinstance(node, Syrk)
        return [(a, self.form(a)), (a, self.form(a).flipped(True, node.conjugate))][:: -1 if node.trans else 1]

    def broadcast(self, operand: Value, result: Value) -> Form:
        """The form of an operand of an elementwise step."""
        if operand.shape[-2:] == result.shape[-2:]:
            return self.form(operand)
        return self.form(broadcast_to(operand, (*operand.shape[:-2], *result.shape[-2:])))

    def is_watched(self, step: Step) -> bool:
        """Whether a step has to stay, because its implementation was chosen or its status is read."""
        node = step.operation
        has_status = isinstance(node, Primitive) and "_res" in node.outputs and self.context.users[step.outputs[-1]]
        return isinstance(node, Primitive) and (not node.is_rewritable or bool(has_status))
