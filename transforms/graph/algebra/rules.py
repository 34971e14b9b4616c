"""Rules that each look at one value, and give a better one or None."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

from lingraph.core.layout import Layout
from lingraph.core.operation import Operation
from lingraph.core.sizes import nominal
from lingraph.core.structure import View, broadcast_to, view
from lingraph.core.values import Step, Value, ancestors, apply, made_by
from lingraph.library_nodes import Getrf, Getri, Getrs, MatMul, Potrs, Syrk, Trsm
from lingraph.library_nodes.elementwise import Elementwise, literal_of, operands_of
from lingraph.library_nodes.slogdet import LuSlogdet
from lingraph.library_nodes.terms.term import Term
from lingraph.transforms.graph.algebra.chains import unscaled
from lingraph.transforms.graph.algebra.checks import keeps_its_digits
from lingraph.transforms.graph.algebra.context import Context
from lingraph.transforms.graph.algebra.facts import Facts
from lingraph.transforms.graph.algebra.fallback import or_as_written

PRODUCTS = MatMul | Syrk | Getri | Getrs | Potrs | Trsm


def slice_before_elementwise(value: Value, facts: Facts) -> Value | None:
    """`f(X, Y)[s]` is `f(X[s], Y[s])` for an elementwise f, as in `diag(K - A @ B) = diag(K) - diag(A @ B)`.

    It applies if the view is smaller than its array, is that array's only user, and a product lies behind f. Only that
    part of the product is then computed.
    """
    if not value.step or not isinstance(value.operation, View):
        return None
    (source,), layout = value.step.inputs, value.operation.layout
    if nominal(layout.size) < nominal(source.type.size) and _hides_a_product(source, facts.context):
        return _sliced(source, layout, facts.context)
    return None


def _hides_a_product(value: Value, context: Context, depth: int = 6) -> bool:
    node = value.operation
    if not value.step or not isinstance(node, Elementwise) or node.tables or node.can_fail() or node.shape:
        return False
    inner = (x for x in value.step.inputs if x.shape == value.shape and depth and len(context.users[value]) == 1)
    return any(isinstance(x.operation, PRODUCTS) or _hides_a_product(x, context, depth - 1) for x in inner)


def _sliced(value: Value, layout: Layout, context: Context) -> Value:
    assert value.step

    def part(x: Value) -> Value:
        if x.shape == value.shape and _hides_a_product(x, context):
            return _sliced(x, layout, context)
        return view(broadcast_to(x, value.shape), layout) if x.shape else x

    return apply(value.step.operation, *map(part, value.step.inputs))[0]


def common_factor(value: Value, facts: Facts) -> Value | None:
    """`A @ B + A @ C` is `A @ (B + C)`, on either side and for solves too, if nothing else uses the two products.

    It applies where it is cheaper. Across another term it is checked as it runs: in `(A @ B - D) + A @ C`, the bracket
    may cancel before C counts.
    """
    context = facts.context
    terms = list(_terms(value, False, context))[::-1] if operands_of(value, "add", "subtract") else []
    products = [(i, term.step) for i, (term, _) in enumerate(terms) if term.step and _is_lone_product(term, context)]
    for (i, a), (j, b) in ((x, y) for x in products for y in products if x[0] < y[0]):
        if (side := _differing_operand(a, b)) is None:
            continue
        if len(terms) > 2 and context.users[a.outputs[0]] == context.users[b.outputs[0]]:
            return None  # their own sum comes first, and needs no check
        (_, negated), (_, other) = terms[i], terms[j]
        combined = Term(a.inputs[side]).map("add" if negated == other else "subtract", Term(b.inputs[side]))
        merged = apply(a.operation, *a.inputs[:side], combined.value, *a.inputs[side + 1 :])[0]
        rest = [(merged, negated) if k == i else term for k, term in enumerate(terms) if k != j]
        signed = [-Term(x) if minus else Term(x) for x, minus in rest]
        total = functools.reduce(Term.__add__, signed).broadcast_to(value.shape).value
        given = {*a.inputs, *b.inputs, *(x for x, _ in rest if x is not merged)}.__contains__
        new = ancestors([merged], given)
        if not (context.is_quicker(new, [a, b]) and context.is_never_more(new, [a, b])):
            continue
        if len(terms) == 2 or value.dtype.kind not in "fc":
            return total
        condition = keeps_its_digits(Term(total), [Term(x).broadcast_to(value.shape) for x, _ in rest])
        checked = or_as_written(condition.value, total, value, given)
        if context.checks and context.is_quicker(ancestors([checked], given), ancestors([value], given)):
            return checked
    return None


def _is_lone_product(value: Value, context: Context) -> bool:
    node = value.operation
    is_plain = isinstance(node, Getrs | Potrs | Trsm) or (type(node) is MatMul and node.beta == 0)
    return (
        is_plain and made_by(value, Operation)[0].is_rewritable and not value.index and len(context.users[value]) == 1
    )


def _terms(value: Value, negated: bool, context: Context, depth: int = 8) -> Iterator[tuple[Value, bool]]:
    """The terms of a sum from last to first, each with whether it is negated.

    A part that holds no product stays whole, because it may cancel exactly.
    """
    a, b = operands_of(value, "add", "subtract")
    for x, minus in ((b, negated != bool(operands_of(value, "subtract"))), (a, negated)):
        is_sum = depth and operands_of(x, "add", "subtract") and len(context.users[x]) == 1
        inner = list(_terms(x, minus, context, depth - 1)) if is_sum else []
        yield from inner if any(_is_lone_product(term, context) for term, _ in inner) else [(x, minus)]


def _differing_operand(a: Step, b: Step) -> int | None:
    """The position of the only operand in which two like steps differ, if they are linear in it. Otherwise None."""
    differing = [i for i, (x, y) in enumerate(zip(a.inputs, b.inputs, strict=False)) if x is not y]
    if a.operation.key() != b.operation.key() or len(differing) != 1:
        return None
    (side,) = differing
    return (
        side if (side == 1 or isinstance(a.operation, MatMul)) and a.inputs[side].type == b.inputs[side].type else None
    )


def shared_determinant(value: Value, facts: Facts) -> Value | None:
    """log |det(c S)| is log |det S| + n log |c|, and log |det S⁻¹| is -log |det S|, where S has factors anyway.

    Only for a mild c: a large one may be there to undo the scale of S, and the two logarithms would then cancel.
    """
    if not value.step or not isinstance(slogdet := value.operation, LuSlogdet) or value.index != 1:
        return None
    lu = value.step.inputs[0].step
    if not lu or not isinstance(lu.operation, Getrf) or lu.operation.check or not lu.operation.is_rewritable:
        return None
    (matrix,) = lu.inputs
    if matrix.step and isinstance(matrix.operation, Getri) and len(facts.context.users[matrix]) > 1:
        return (-Term(slogdet(*matrix.step.inputs)[1])).value
    inner, (function, number) = unscaled(matrix) or (matrix, ("", None))
    scale = abs(literal_of(number.value) or 0) if number else 0
    if not 1e-3 <= scale <= 1e3 or not facts.solvers.has_lu(inner):
        return None
    shift = Term(value).like(matrix.shape[-1]) * (math.log(scale) * (-1 if function == "divide" else 1))
    return (Term(slogdet(*lu.operation(inner)[:2])[1]) + shift).value


def outer_product(value: Value, facts: Facts) -> Value | None:
    """`alpha * (u @ vᵀ)` for a column and a row is `alpha * (u * vᵀ)`, which is elementwise and need not be stored.

    It applies if the result has more than 32 rows or columns.
    """
    node = value.operation
    if not value.step or type(node) is not MatMul or node.beta != 0 or not node.is_rewritable:
        return None
    a, b = Term(value.step.inputs[0]).flipped(node.transA, node.conjA), Term(value.step.inputs[1])
    if a.shape[-1] != 1 or max(map(facts.context.size, value.shape[-2:])) <= 32:
        return None
    return (a * b.flipped(node.transB, node.conjB) * a.like(node.alpha)).value


def scale_and_add(value: Value, facts: Facts) -> Value | None:
    """`alpha * (A @ B) + beta * C` is one MatMul, and so is `alpha * (A @ B)`.

    It applies if alpha and beta are literals of moderate size, and nothing else uses the product.
    """

    def multiple(x: Value, alone: bool = True) -> tuple[Value, complex]:
        factor: complex = 1
        for _ in range(4):
            found = unscaled(x) if not alone or len(facts.context.users[x]) == 1 else None
            if (
                not found
                or found[1][0] == "divide"
                or not (number := literal_of(n.value) if (n := found[1][1]) else -1)
            ):
                break
            x, factor, alone = found[0], factor * number, True
        return x, factor

    def is_foldable(x: Value, alpha: complex) -> bool:
        plain = type(x.operation) is MatMul and x.operation.beta == 0 and not x.operation.free_symbols
        most = 4 if 1 in x.shape[-2:] else 1e8  # BLAS may scale a vector before the product, which could overflow
        return plain and x.type == value.type and len(facts.context.users[x]) == 1 and 1 / most < abs(alpha) < most

    if value.dtype.kind not in "fc":
        return None
    terms = [multiple(x) for x in operands_of(value, "add", "subtract")]
    if operands_of(value, "subtract"):
        terms[1] = terms[1][0], -terms[1][1]
    for (product, alpha), (addend, beta) in [terms[::-1], terms] if terms else ():
        if product.step and is_foldable(product, alpha) and addend.type == value.type and 1e-8 < abs(beta) < 1e8:
            node, inputs = made_by(product, MatMul)
            folded = MatMul(
                node.name, alpha=alpha * node.alpha, beta=beta, **node.named("transA", "transB", "conjA", "conjB")
            )
            return folded.replace(**node.named("implementation", "keep", "pins"))(*inputs, addend)[0]
    product, alpha = multiple(value, alone=False)
    if product.step and product is not value and is_foldable(product, alpha):
        node, inputs = made_by(product, MatMul)
        return node.replace(alpha=alpha * node.alpha)(*inputs)[0]
    return None
