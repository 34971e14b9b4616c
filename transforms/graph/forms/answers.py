"""Computes what a step wants of a matrix from its form."""

from __future__ import annotations

from typing import NamedTuple

from lingraph.core.sizes import difference, is_fixed
from lingraph.core.structure import View
from lingraph.core.values import Value
from lingraph.library_nodes import Getrs, MatMul, Potrs, Reduce, Syrk, Trsm
from lingraph.library_nodes.base import Primitive
from lingraph.library_nodes.det import LuDet
from lingraph.library_nodes.elementwise import operands_of
from lingraph.library_nodes.reduce import BODIES
from lingraph.library_nodes.slogdet import LuSlogdet
from lingraph.library_nodes.terms.term import Term
from lingraph.transforms.graph.forms import verify
from lingraph.transforms.graph.forms.arithmetic import inner
from lingraph.transforms.graph.forms.form import Form
from lingraph.transforms.graph.forms.inversion import SILENT, Inversion, trust
from lingraph.transforms.graph.forms.known import Known, Use, is_plain_sum, policy_of
from lingraph.transforms.graph.forms.regions import region_of

PART = "part of a structured matrix"


class Answer(NamedTuple):
    """Another way to a value, up to broadcasting, and the rule that found it."""

    term: Term
    rule: str


def answer(value: Value, known: Known) -> Answer | None:
    """None if the step behind the value is to stay."""
    step, node = value.step, value.operation
    if not step or known.is_watched(step):
        return None
    match node:
        case View() if found := _part(value, node, step.inputs[0], known):
            return found
        case _ if value in known.forms and known.use(value) == Use.ALL:
            return Answer(known.forms[value].dense(), known.rules.get(value, ""))
        case MatMul() | Syrk() if max(map(known.use, step.inputs[:2])) and min(x.type.ndim for x in step.inputs) > 1:
            return _product(value, known)
        case Getrs() | LuSlogdet() | LuDet() if matrix := known.factorised(step.inputs[0], step.inputs[-1]):
            return _from_lu(value, node, matrix, known)
        case Trsm() | Potrs() if known.is_large(step.inputs[0]) and not getattr(node, "unit_diagonal", False):
            return _from_triangle(node, step.inputs[0], step.inputs[1], known)
        case Reduce() if is_plain_sum(node) and step.inputs[0].type.ndim > 1:
            return _summed(value, node, step.inputs[0], known)
        case Reduce(kind="logical_and") if node.identity is None and not node.accumulate:
            return _all_finite(value, node, step.inputs[0], known)
    return None


def _part(value: Value, view: View, base: Value, known: Known) -> Answer | None:
    is_factor = base in known.factors and base not in known.forms
    region = region_of(view.layout, base.shape) if is_factor or known.use(base) >= Use.PARTS else None
    if not region or view.layout.repeats or not (form := known.forms.get(base) or known.factors.get(base)):
        return None
    part, k = region.part, difference(region.part.left, region.part.top)
    if is_factor and not (region.is_diagonal and k == 0):
        return None
    if (region.is_diagonal or part[2:] == (1, 1)) and is_fixed(k):
        found = form.diagonal(k).sliced(-2, part.top, part.rows)
    elif not region.is_diagonal and part != form.whole:
        found = form.block(part).dense().flipped(region.is_turned)
    else:
        return None
    whole = found.broadcast_to((*base.shape[:-2], *found.shape[-2:]))
    return Answer(whole.reshape(value.shape), known.rules.get(base, PART))


def _product(value: Value, known: Known) -> Answer | None:
    assert value.step
    if value.dtype.kind not in "fc":
        return None
    node, ((left, a), (right, b)) = value.operation, known.operands(value.step)
    # Of two forms, the one that is cheaper to write out is.
    is_left = known.use(left) and (not known.use(right) or known.context.size(b.cols) <= known.context.size(a.rows))
    term = a.times(b.dense()) if is_left else b.T.times(a.dense().T).T
    if isinstance(node, MatMul):
        term = sum((Term(c) * term.like(node.beta) for c in value.step.inputs[2:]), term * term.like(node.alpha))
    return Answer(term, known.rules.get(left if is_left else right, "structured product"))


def _solved(matrix: Form, inversion: Inversion, b: Term, trans: bool, conj: bool) -> Term:
    matrix, inverse = matrix.flipped(trans, conj), inversion.inverse.flipped(trans, conj)
    return inverse.times(b) if inversion.is_exact else verify.solved(matrix, inverse, b)


def _from_lu(value: Value, node: Primitive, matrix: Value, known: Known) -> Answer | None:
    assert value.step
    form, found = known.form(matrix), known.inversion(matrix, policy_of(node))
    if not found or (found.rule == "diagonal solve" and not known.use(matrix)):
        return None
    if isinstance(node, Getrs):
        return Answer(_solved(form, found, Term(value.step.inputs[1]), node.trans, node.conjugate), found.rule)
    lu_users = known.context.users[value.step.inputs[0]]
    if found.rule == "scaled solve" and all(isinstance(x and x.operation, LuSlogdet | LuDet) for x in lu_users):
        return None  # the algebra's rule for this needs no check
    one = trust(form, found)
    sign, logarithm = found.sign * one, found.logarithm * one.real
    term = sign * logarithm.map("exp") if isinstance(node, LuDet) else (sign, logarithm)[value.index]
    return Answer(term.broadcast_to((*value.shape, 1, 1)).reshape(value.shape), found.rule)


def _from_triangle(node: Trsm | Potrs, a: Value, b: Value, known: Known) -> Answer | None:
    form = known.triangle(a, node.lower)
    if not form or not (found := known.ladder.invert(form, policy_of(node) if node.check else SILENT)):
        return None
    if isinstance(node, Potrs):
        half = _solved(form, found, Term(b), not node.lower, not node.lower)
        term = _solved(form, found, half, node.lower, node.lower)
    else:
        term = _solved(form, found, Term(b).flipped(node.right), node.trans != node.right, node.conjugate).flipped(
            node.right
        )
    return Answer(term, found.rule)


def _summed(value: Value, node: Reduce, source: Value, known: Known) -> Answer | None:
    """A sum along rows or columns is a product. The sum of all of A ∘ B is an inner product."""
    axes, operands = _axes(node, source), operands_of(source, "multiply")
    if value.dtype != source.dtype or value.dtype.kind not in "fc" or not {-2, -1} & {*axes}:
        return None
    is_down = -1 not in axes
    if known.use(source) >= Use.PARTS:
        form = known.forms[source].flipped(is_down)
        term = form.times(form.constant(1, form.cols, 1)).flipped(is_down)
    elif {-2, -1} <= {*axes} and any(known.use(x) >= Use.PARTS for x in operands):
        term = inner(*(known.broadcast(x, source) for x in operands))
    else:
        return None
    return _reduced(term, value, source, node)


def _all_finite(value: Value, node: Reduce, source: Value, known: Known) -> Answer | None:
    """SciPy's test of its inputs. NaN or infinity anywhere shows in a product with a column that can't overflow."""
    (matrix,) = operands_of(source, "isfinite") or (source,)
    if matrix is source or matrix not in known.forms or not {-2, -1} <= {*_axes(node, source)}:
        return None
    form = known.forms[matrix]
    return _reduced(form.times(form.constant(2.0**-40, form.cols, 1)).map("isfinite"), value, source, node)


def _axes(node: Reduce, source: Value) -> list[int]:
    return [axis - source.type.ndim for axis in node.folded_axes(source.type)]


def _reduced(term: Term, value: Value, source: Value, node: Reduce) -> Answer:
    """Finishes a reduction that has been begun within each matrix."""
    whole = term.broadcast_to((*source.shape[:-2], *term.shape[-2:]))
    return Answer(whole.sum(_axes(node, source), BODIES[node.kind]).reshape(value.shape), PART)
