"""The gradient of a likelihood that is written with a Cholesky factor L, in the time of one symmetric inverse.

Potrf's rule is L⁻ᵀ S L⁻¹, where S mirrors the lower triangle of Lᵀ G. Here G is a diagonal D, from the logarithm of
the determinant, plus thin products C, from the solves. If Lᵀ C is symmetric as it is, the result is
C L⁻¹ + L⁻ᵀ diag(L) D L⁻¹.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter

from lingraph.core.layout import Layout
from lingraph.core.sizes import nominal
from lingraph.core.structure import Update, View, broadcast_to, reshape
from lingraph.core.values import Value, apply, made_by
from lingraph.library_nodes import Potrf, Trsm
from lingraph.library_nodes.elementwise import band_of, literal_of, operands_of
from lingraph.library_nodes.structured import SMALLEST_STRUCTURED, Trtri
from lingraph.library_nodes.terms.term import Term, run, unflipped
from lingraph.transforms.graph.algebra.chains import Reader, unscaled
from lingraph.transforms.graph.algebra.factors import Chain, Factor, plain_product
from lingraph.transforms.graph.algebra.facts import Facts

LOWER = (-math.inf, 0)


def cholesky_likelihood(value: Value, facts: Facts) -> Value | None:
    """L⁻ᵀ S L⁻¹ = C L⁻¹ + L⁻ᵀ diag(L) D L⁻¹, in the notation of this module's docstring.

    It applies to Potrf's derivative, for a real L with at least SMALLEST_STRUCTURED rows, if Lᵀ C is symmetric.
    """
    match = _potrf_rule(value)
    if not match or facts.context.size(value.shape[-1]) < SMALLEST_STRUCTURED:
        return None
    factor, gradient = match
    diagonals, products = _parts(gradient, False)
    reader = facts.reader(lambda value: True)
    for step in facts.context.function.steps:
        reader.inside(step.outputs[0])
    assert value.step
    inverse = facts.solvers.inverse_in(value.step)
    if not inverse or not _is_symmetric(
        [c for p in products for c in _expanded(reader.operand(p.value), reader)], inverse, facts
    ):
        return None
    terms = [_right_solve(made_by(value, Trsm)[0], factor, product) for product in products]
    if diagonals:
        weights = functools.reduce(Term.__add__, (_times_diagonal(x, factor) for x in diagonals))
        half = run(Trtri("trtri", check=False), factor)
        terms.append(half.T @ (weights.reshape((*weights.shape, 1)) * half))
    return functools.reduce(Term.__add__, terms).broadcast_to(value.shape).value if terms else None


def _times_diagonal(weights: Term, factor: Term) -> Term:
    """The weights times the factor's diagonal. Those from its logarithm were divided by it, and may be one number."""
    top, bottom = operands_of(weights.value, "divide") or (weights.value,) * 2
    own = factor.diagonal().value.step
    is_undone = own and bottom.step and (bottom.step.inputs, bottom.operation) == (own.inputs, own.operation)
    return Term(top).broadcast_to(weights.shape) if is_undone else weights * factor.diagonal()


def _right_solve(solve: Trsm, factor: Term, product: Term) -> Term:
    """(A B) L⁻¹ = A (B L⁻¹), used if B has fewer rows than columns.

    It needs no range check: the sum of these terms is symmetric, so the B L⁻¹ are as far in range as the A are.
    """
    base, trans, _ = unflipped(product.value)
    if not (pair := plain_product(base)):
        return run(solve, factor, product)
    a, b = (pair[1].T, pair[0].T) if trans else pair
    return a @ run(solve, factor, b) if nominal(b.shape[-2]) < nominal(b.shape[-1]) else run(solve, factor, product)


def _potrf_rule(value: Value) -> tuple[Term, Value] | None:
    """(L, G) if the value has the form of Potrf's derivative, L⁻ᵀ S L⁻¹. Otherwise None."""

    def solved(x: Value, trans: bool) -> tuple[Value, ...]:
        if not x.step or x.index or not isinstance(node := x.operation, Trsm) or not node.lower or node.unit_diagonal:
            return ()
        return x.step.inputs if (node.trans, node.right) == (trans, not trans) else ()

    if value.dtype.kind != "f" or not (outer := solved(value, False)) or not (inner := solved(outer[1], True)):
        return None
    mask, product, mirror = operands_of(inner[1], "where") or (value,) * 3
    if band_of(mask) != LOWER or unflipped(mirror) != (product, True, False) or not (pair := plain_product(product)):
        return None
    left = pair[0].T.value
    is_triangle = _masked(left, LOWER) or (isinstance(potrf := unflipped(left)[0].operation, Potrf) and potrf.clean)
    left = _masked(left, LOWER) or left
    if not is_triangle or len({unflipped(x) for x in (left, inner[0], outer[0])}) > 1:
        return None
    return Term(outer[0]), pair[1].value


def _masked(value: Value, diagonals: tuple[float, float]) -> Value | None:
    """A, if the value is A with zeros outside these diagonals. Otherwise None."""
    mask, kept, other = operands_of(value, "where") or (value,) * 3
    return kept if band_of(mask) == diagonals and literal_of(other) == 0 and kept.shape == value.shape else None


def _parts(value: Value, trans: bool, depth: int = 12) -> tuple[list[Term], list[Term]]:
    """Diagonals and other matrices, whose sum has the lower triangle of the value, or of its transpose."""
    base, flipped, _ = unflipped(value)
    trans, step = trans != flipped, base.step
    if literal_of(base) == 0:
        return [], []
    if depth and (kept := _masked(base, (0, math.inf) if trans else LOWER)):
        return _parts(kept, trans, depth - 1)
    if depth and (both := operands_of(base, "add")) and all(x.shape == base.shape for x in both):
        (a, b), (c, d) = (_parts(x, trans, depth - 1) for x in both)
        return a + c, b + d
    if depth and step and base.operation == Update(layout := Layout.dense(base.shape).diagonal()):
        whole, new = step.inputs
        old, added = operands_of(new, "add") or (new, new)
        if old.step and old.operation == View(layout) and old.step.inputs[0] is whole:
            diagonals, others = _parts(whole, trans, depth - 1)
            return [*diagonals, Term(added).broadcast_to(layout.shape)], others
    return [], [Term(base).flipped(trans)]


def _expanded(chain: Chain, reader: Reader, depth: int = 4) -> list[Chain]:
    """The chain as a sum of chains, with every sum multiplied out and every number taken out of the factors."""
    choices = []
    for factor in chain.factors:
        inner: list[Chain] = []
        matrix = _unreshaped(factor.matrix)
        if depth and not factor.inverse and (found := unscaled(matrix)):
            inner = [reader.operand(found[0]).scaled(*found[1])]
        elif depth and not factor.inverse and (both := operands_of(matrix, "add")):
            inner = [reader.operand(x) for x in both] if all(x.shape == matrix.shape for x in both) else []
        flipped = [reader.flipped(term, factor.trans, False) for term in inner]
        choices.append([c for term in flipped for c in _expanded(term, reader, depth - 1)] or [_alone(factor)])
    combined = itertools.islice(itertools.product(*choices), 65)
    expanded = [functools.reduce(Chain.times, choice, Chain((), chain.scalings)) for choice in combined]
    return expanded if len(expanded) <= 64 else [chain]


def _unreshaped(value: Value) -> Value:
    """Moves a reshape into arithmetic: reshape(a + b) = reshape(a) + reshape(b), and so for *, / and negation."""
    if not value.step or value.operation != View(Layout.dense(value.shape)):
        return value
    (base,) = value.step.inputs
    operands = operands_of(base, "add", "multiply", "divide", "negative") if base.type.size == value.type.size else ()
    columns = (reshape(broadcast_to(x, base.shape), value.shape) for x in operands)
    return apply(base.step.operation, *columns)[0] if base.step and operands else value


def _alone(factor: Factor) -> Chain:
    is_number = factor.shape[-2:] == (1, 1) and not factor.inverse
    return Chain((), (("multiply", Term(factor.matrix)),)) if is_number else Chain((factor,))


def _is_symmetric(chains: list[Chain], inverse: Factor, facts: Facts) -> bool:
    """Whether Lᵀ times the sum of the chains is symmetric.

    Each chain must start with L⁻ᵀ, and what follows must be its own transpose or that of what follows in another.
    """
    if any(chain.factors[:1] != (facts.flipped(inverse, True, False),) for chain in chains):
        return False
    rests = [(chain.factors[1:], frozenset(Counter(chain.scalings).items())) for chain in chains]
    return Counter(rests) == Counter((facts.reversed(factors, False), scalings) for factors, scalings in rests)
