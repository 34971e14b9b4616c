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
from lingraph.library_nodes.slogdet import LuSlogdet
from lingraph.library_nodes.terms.term import Term
from lingraph.transforms.graph.forms import verify
from lingraph.transforms.graph.forms.arithmetic import inner
from lingraph.transforms.graph.forms.form import Form
from lingraph.transforms.graph.forms.inverses import SILENT, Inversion
from lingraph.transforms.graph.forms.reader import Reader, Use, is_plain_sum, policy_of, trust
from lingraph.transforms.graph.forms.regions import region_of


class Answer(NamedTuple):
    """Another way to a value, up to broadcasting, and the rule that found it."""

    term: Term
    rule: str


def answer(value: Value, reader: Reader) -> Answer | None:
    """None if the step behind the value is to stay."""
    step, node = value.step, value.operation
    if not step or (isinstance(node, Primitive) and not node.is_rewritable):
        return None
    if isinstance(node, Primitive) and "_res" in node.outputs and reader.context.users[step.outputs[-1]]:
        return None
    match node:
        case View() if found := _part(value, node, step.inputs[0], reader):
            return found
        case _ if value in reader.forms and reader.use(value) == Use.ALL:
            return Answer(reader.forms[value].dense(), reader.rules.get(value, ""))
        case MatMul() | Syrk() if max(map(reader.use, step.inputs[:2])) and min(x.type.ndim for x in step.inputs) > 1:
            return _product(value, reader)
        case Getrs() | LuSlogdet() | LuDet() if matrix := reader.factorised(step.inputs[0], step.inputs[-1]):
            return _from_lu(value, node, matrix, reader)
        case Trsm() | Potrs() if reader.is_large(step.inputs[0]) and not getattr(node, "unit_diagonal", False):
            return _from_triangle(node, *step.inputs, reader)
        case Reduce() if is_plain_sum(node) and step.inputs[0].type.ndim > 1:
            return _summed(value, node, step.inputs[0], reader)
    return None


def _part(value: Value, view: View, base: Value, reader: Reader) -> Answer | None:
    is_factor = base in reader.factors and base not in reader.forms
    region = region_of(view.layout, base.shape) if is_factor or reader.use(base) >= Use.PARTS else None
    if not region or view.layout.repeats or not (form := reader.forms.get(base) or reader.factors.get(base)):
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
    return Answer(whole.reshape(value.shape), reader.rules.get(base, "part of a structured matrix"))


def _product(value: Value, reader: Reader) -> Answer | None:
    assert value.step
    if value.dtype.kind not in "fc":
        return None
    node, ((left, a), (right, b)) = value.operation, reader.operands(value.step)
    # Of two forms, the one that is cheaper to write out is.
    is_left = reader.use(left) and (not reader.use(right) or reader.context.size(b.cols) <= reader.context.size(a.rows))
    term = a.times(b.dense()) if is_left else b.T.times(a.dense().T).T
    if isinstance(node, MatMul):
        term = sum((Term(c) * term.like(node.beta) for c in value.step.inputs[2:]), term * term.like(node.alpha))
    return Answer(term, reader.rules.get(left if is_left else right, "structured product"))


def _solved(matrix: Form, inversion: Inversion, b: Term, trans: bool, conj: bool) -> Term:
    matrix, inverse = matrix.flipped(trans, conj), inversion.inverse.flipped(trans, conj)
    return inverse.times(b) if inversion.is_exact else verify.solved(matrix, inverse, b)


def _from_lu(value: Value, node: Primitive, matrix: Value, reader: Reader) -> Answer | None:
    assert value.step
    form, found = reader.form(matrix), reader.inversion(matrix, policy_of(node))
    if not found or (found.rule == "diagonal solve" and not reader.use(matrix)):
        return None
    if isinstance(node, Getrs):
        return Answer(_solved(form, found, Term(value.step.inputs[1]), node.trans, node.conjugate), found.rule)
    lu_users = reader.context.users[value.step.inputs[0]]
    if found.rule == "scaled solve" and all(isinstance(x and x.operation, LuSlogdet | LuDet) for x in lu_users):
        return None  # the algebra's rule for this needs no check
    one = trust(form, found)
    sign, logarithm = found.sign * one, found.logarithm * one.real
    term = sign * logarithm.map("exp") if isinstance(node, LuDet) else (sign, logarithm)[value.index]
    return Answer(term.broadcast_to((*value.shape, 1, 1)).reshape(value.shape), found.rule)


def _from_triangle(node: Trsm | Potrs, a: Value, b: Value, reader: Reader) -> Answer | None:
    form = reader.triangle(a, node.lower)
    if not form or not (found := reader.ladder.invert(form, policy_of(node) if node.check else SILENT)):
        return None
    if isinstance(node, Potrs):
        half = _solved(form, found, Term(b), not node.lower, not node.lower)
        term = _solved(form, found, half, node.lower, node.lower)
    else:
        term = _solved(form, found, Term(b).flipped(node.right), node.trans != node.right, node.conjugate).flipped(
            node.right
        )
    return Answer(term, found.rule)


def _summed(value: Value, node: Reduce, source: Value, reader: Reader) -> Answer | None:
    """A sum of rows or columns is a product with ones, and the sum of all of A ∘ B is an inner product."""
    axes, operands = (
        [axis - source.type.ndim for axis in node.folded_axes(source.type)],
        operands_of(source, "multiply"),
    )
    if value.dtype != source.dtype or value.dtype.kind not in "fc" or not {-2, -1} & {*axes}:
        return None
    if source in reader.forms and reader.use(source) >= Use.PARTS:
        form = reader.forms[source].flipped(-1 not in axes)
        term = form.times(form.constant(1, form.cols, 1)).flipped(-1 not in axes)
    elif {-2, -1} <= {*axes} and any(x in reader.forms and reader.use(x) >= Use.PARTS for x in operands):
        term = inner(*(reader.broadcast(x, source) for x in operands))
    else:
        return None
    whole = term.broadcast_to((*source.shape[:-2], *term.shape[-2:]))
    return Answer(whole.sum(axes).reshape(value.shape), "part of a structured matrix")
