"""Finds the form of each matrix in a function, from the steps that make it."""

from __future__ import annotations

from lingraph.core.sizes import is_fixed
from lingraph.core.structure import Assume, Blank, Diagonals, Update, View
from lingraph.core.values import Step, Value, made_by
from lingraph.library_nodes import Getrf, Getri, MatMul, Potrf, Reduce, Syrk
from lingraph.library_nodes.base import Primitive
from lingraph.library_nodes.det import LuAdjugate
from lingraph.library_nodes.elementwise import function_of
from lingraph.library_nodes.structured import Trtri
from lingraph.library_nodes.terms.term import Term, unflipped
from lingraph.transforms.graph.algebra.chains import unscaled
from lingraph.transforms.graph.algebra.facts import Facts
from lingraph.transforms.graph.forms import verify
from lingraph.transforms.graph.forms.arithmetic import MOST_TERMS, product
from lingraph.transforms.graph.forms.banded import MOST_DIAGONALS, Banded, zeros
from lingraph.transforms.graph.forms.cholesky import factorise
from lingraph.transforms.graph.forms.form import Dense, Form, Scaled
from lingraph.transforms.graph.forms.inversion import SILENT, DenseInverse, explicit
from lingraph.transforms.graph.forms.known import Known, Use, is_plain_sum, policy_of
from lingraph.transforms.graph.forms.kronecker import Kronecker
from lingraph.transforms.graph.forms.read_elementwise import diagonals_of, read_elementwise
from lingraph.transforms.graph.forms.read_views import (
    read_contraction,
    read_kronecker,
    read_spread,
    read_update,
    read_view,
)
from lingraph.transforms.graph.forms.selection import Selection
from lingraph.transforms.graph.forms.sums import Placed, low_rank, terms_of


def read(facts: Facts) -> Known:
    """Reads the steps of the function that the facts are about, in their order."""
    known = Known(facts)
    for step in facts.context.function.steps:
        value = step.outputs[0]
        if value.type.ndim < 2 or value.dtype.kind == "u" or known.is_watched(step):
            continue
        form = _form(step, value, known)
        is_long = form and (len(terms_of(form)) > MOST_TERMS or len(getattr(form, "diagonals", ())) > MOST_DIAGONALS)
        use = max(map(known.use, (value, *step.inputs)))
        if not form or is_long or (isinstance(form, Dense) and not use):
            known.uses.pop(value, None)
        else:
            known.forms[value], known.uses[value] = form, max((use, *map(_own_use, terms_of(form))))
    return known


def _own_use(form: Form) -> Use:
    match form:
        case Scaled():
            return _own_use(form.inner)
        case Placed():
            return max(Use.PRODUCTS, _own_use(form.inner))
        case Kronecker() | Selection():
            return Use.PARTS
    return Use.PARTS if isinstance(form, Banded) and form.lower + form.upper else Use.SOLVES


def _form(step: Step, value: Value, known: Known) -> Form | None:
    inputs = step.inputs
    match node := step.operation:
        case Blank():
            return zeros(value.shape[-2], value.shape[-1], value.dtype)
        case Diagonals(offsets=offsets):
            return diagonals_of(known.form(inputs[0]), offsets)
        case Assume(structure="diagonal"):
            return diagonals_of(known.form(inputs[0]), [0])
        case Assume():  # a multiple of a dense matrix is better taken whole, with its assumption
            found = known.forms.get(inputs[0])
            return None if isinstance(found, Scaled) and isinstance(found.inner, Dense) else found
        case View() if inputs[0] in known.factors and inputs[0] not in known.forms:
            known.between.update([value] * (value.shape == inputs[0].shape))
        case View(layout):
            return read_view(inputs[0], layout, known) or read_kronecker(value, inputs[0], known)
        case Update(layout):
            return read_update(inputs[0], inputs[1], layout, known)
        case MatMul() | Syrk() if value.dtype.kind in "fc" and min(x.type.ndim for x in inputs) > 1:
            return _product(step, value, known)
        case Getrf() if inputs[0] in known.forms:
            known.between.update(step.outputs)
        case Getri() | LuAdjugate() | Trtri():
            return _inverse(node, step, value, known)
        case Potrf():
            return _cholesky(node, inputs[0], value, known)
        case Reduce() if is_plain_sum(node):
            return read_contraction(value, node, inputs[0], known)
    if value.type.ndim > 3 and value.dtype.kind in "fc":
        read_spread(value, known)
    return read_elementwise(value, known) if function_of(value) else None


def _product(step: Step, value: Value, known: Known) -> Form | None:
    """A rank that may grow from call to call doesn't count as low."""
    if getattr(step.operation, "beta", 0) != 0 or not known.is_large(value):
        return None
    (left, a), (right, b) = known.operands(step)
    if (is_fixed(a.cols) or not known.context.sizes_vary) and known.ladder.is_narrow(a.cols, Dense(Term(value))):
        found: Form | None = low_rank(*(_as_written(step, side) for side in range(2)))
    elif left in known.forms and right in known.forms:
        found = _inverse_gram(left, right, step, known) or product(a, b)
        known.uses[value] = Use.ALL if known.use(left) or known.use(right) else Use.SOLVES
    else:
        return None
    alpha = getattr(step.operation, "alpha", 1)
    return found and (found if alpha == 1 else found.scaled(Term(value).like(alpha)))


def _as_written(step: Step, side: int) -> Term:
    """One side of a product, as the array that the source has."""
    node = step.operation
    if isinstance(node, MatMul):
        return Term(step.inputs[side]).flipped(*((node.transA, node.conjA), (node.transB, node.conjB))[side])
    assert isinstance(node, Syrk)
    return Term(step.inputs[0]).flipped(node.trans != side, node.conjugate and node.trans != side)


def _inverse_gram(left: Value, right: Value, step: Step, known: Known) -> Form | None:
    """L⁻ᵀ (c L⁻¹) = c A⁻¹ for a real Cholesky factor L of A, as the gradient of a likelihood has it."""
    half, (function, number) = unscaled(right) or (right, ("multiply", None))
    is_gram = half is left and function == "multiply" and step.operation.attributes() == {"transA": True}
    if not is_gram or not isinstance(left.operation, Trtri) or not left.operation.lower or left.dtype.kind != "f":
        return None
    (given,) = made_by(left, Trtri)[1]
    if (stored := unflipped(given)[0]) not in known.factors or not (lower := known.triangle(given, True)):
        return None
    matrix = product(lower, lower.H) or known.forms[made_by(stored, Potrf)[1][0]]
    found = known.ladder.invert(matrix, SILENT)
    return found and explicit(matrix, found).scaled(number or matrix.constant(1))


def _inverse(node: Primitive, step: Step, value: Value, known: Known) -> Form | None:
    policy = policy_of(node)
    if isinstance(node, Trtri):
        matrix = known.triangle(step.inputs[0], node.lower) if known.is_large(value) else None
        found = matrix and known.ladder.invert(matrix, policy)
    elif source := known.factorised(*step.inputs):
        matrix, found = known.form(source), known.inversion(source, policy)
        if not found and isinstance(node, Getri):
            return DenseInverse(Term(source), policy)
    else:
        return None
    if not matrix or not found:
        return None
    known.rules[value], known.uses[value] = found.rule, Use.SOLVES if found.rule == "diagonal solve" else Use.ALL
    if isinstance(node, LuAdjugate):  # adj A = det A · A⁻¹, unless A is singular
        determinant = found.sign * found.logarithm.map("exp")
        holds = determinant.map("isfinite") & ~determinant.equals(0)
        return explicit(matrix, found).scaled(determinant * verify.one_if(holds, value.dtype))
    return explicit(matrix, found)


def _cholesky(node: Potrf, source: Value, value: Value, known: Known) -> Form | None:
    matrix = known.forms[source].flipped(not node.lower, not node.lower) if source in known.forms else None
    if not matrix or not known.is_large(value) or not (found := factorise(matrix, known.ladder, policy_of(node))):
        return None
    lower = found.lower
    lower = lower if found.is_exact else lower.scaled(verify.one_if(verify.is_factor(matrix, lower), value.dtype))
    known.factors[value], known.rules[value] = lower.flipped(not node.lower, not node.lower), found.rule
    known.uses[value] = Use.ALL
    return known.factors[value] if node.clean else None
