"""The forms that elementwise steps give."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lingraph.core.layout import Layout
from lingraph.core.structure import View
from lingraph.core.values import INDEX, Value
from lingraph.library_nodes.elementwise import band_of, evaluate, function_of, literal_of, operands_of
from lingraph.library_nodes.terms.term import Term, compact
from lingraph.transforms.graph.algebra.chains import unscaled
from lingraph.transforms.graph.forms.arithmetic import product
from lingraph.transforms.graph.forms.banded import MOST_DIAGONALS, Banded
from lingraph.transforms.graph.forms.form import Dense, Form, Scaled, as_matrix
from lingraph.transforms.graph.forms.known import Known, Use
from lingraph.transforms.graph.forms.selection import Selection
from lingraph.transforms.graph.forms.sums import low_rank, terms_of, total

#: The functions of one operand that keep a zero.
KEEP_ZEROS = "negative", "positive", "conjugate", "cast", "real", "imag", "absolute", "square", "sqrt", "stop_gradient"


def read_elementwise(value: Value, known: Known) -> Form | None:
    """The form of the result of one scalar function, if it has one."""
    function = function_of(value)
    if (limits := band_of(value)) and math.isfinite(limits[1] - limits[0]):
        return diagonals_of(Dense(Term(value).like(True, value.shape)), range(int(limits[0]), int(limits[1]) + 1))
    if not (operands := operands_of(value, function)):
        return None
    if function == "where":
        return _chosen(value, operands, known)
    if function == "cast" and (selection := _selection(operands[0], value)):
        known.between.add(operands[0])
        return selection
    if not known.is_large(value) and not any(x in known.forms for x in operands):
        return None
    forms = [known.broadcast(x, value) for x in operands]
    deciding = forms if function == "multiply" else forms[:1] if function in (*KEEP_ZEROS, "divide") else []
    if band := next((x for x in deciding if isinstance(x, Banded)), None):

        def diagonal(k: int, _: Term) -> Term:
            return Term(evaluate(function, value.dtype, *(compact(x.diagonal(k).value) for x in forms)))

        return band.mapped(diagonal, value.dtype)
    if function in ("add", "subtract") and value.dtype.kind != "b" and any(x in known.forms for x in operands):
        return _sum(value, operands, forms, known)
    if value.dtype.kind not in "fc":
        return None
    if function in ("conjugate", "stop_gradient") and operands[0] in known.forms:
        return forms[0].flipped(False, function == "conjugate")
    return _scaled(value, operands, known) if function in ("multiply", "divide", "negative") else None


def diagonals_of(form: Form, offsets: Sequence[int]) -> Form | None:
    """The band that has these diagonals of the matrix, unless they are too many."""
    return Banded.of(form, ((k, form.diagonal(k)) for k in offsets)) if len(offsets) <= MOST_DIAGONALS else None


def _sum(value: Value, operands: Sequence[Value], forms: Sequence[Form], known: Known) -> Form | None:
    """A dense term spoils a sum, unless that goes on to be sliced, as a gradient does."""
    a, b = ((isinstance(form, Dense) and _outer(x, value)) or form for x, form in zip(operands, forms, strict=True))
    summed = total([a, b.scaled(b.constant(-1)) if function_of(value) == "subtract" else b])
    if value.dtype.kind == "i":
        return summed if isinstance(summed, Banded) else None
    is_spoilt = any(isinstance(x.inner if isinstance(x, Scaled) else x, Dense) for x in terms_of(summed))
    return None if is_spoilt and max(map(known.use, operands)) < Use.ALL else summed


def _scaled(value: Value, operands: Sequence[Value], known: Known) -> Form | None:
    """A matrix times a number, a row or a column, or a column times a row."""
    divides = function_of(value) == "divide"
    if found := unscaled(value):
        number = found[1][1] or Term(value).like(-1)
        return known.form(found[0]).scaled(number.map("reciprocal") if divides else number)
    for a, b in [operands, operands[::-1]][: 2 - divides]:
        left, right = as_matrix(a), as_matrix(b)
        right = right.map("reciprocal") if divides else right
        if (left.shape[-2:], right.shape[-2:]) == ((value.shape[-2], 1), (1, value.shape[-1])):
            return low_rank(left, right)
        if a in known.forms and a.shape[-2:] == value.shape[-2:] and 1 in right.shape[-2:]:
            is_row = right.shape[-2] == 1
            scaled = product(Banded.of_column(right.flipped(is_row)), known.forms[a].flipped(is_row))
            return scaled and scaled.flipped(is_row)
    return None


def _chosen(value: Value, operands: Sequence[Value], known: Known) -> Form | None:
    """where(mask, A, 0), for a mask that is a band or a triangle."""
    mask, kept, other = operands
    if literal_of(other) != 0 or mask.shape[-2:] != value.shape[-2:]:
        return None
    form, limits = known.broadcast(kept, value), band_of(mask)
    if isinstance(chooser := known.forms.get(mask), Banded):
        return chooser.mapped(lambda k, x: form.diagonal(k) if limits else x.where(form.diagonal(k)), value.dtype)
    if not limits:
        return None
    if isinstance(form, Banded):
        return form.within(*limits)
    if 0 in limits and kept.shape == value.shape and (triangle := known.triangle(kept, limits[1] == 0)):
        known.uses[value] = Use.ALL
        return triangle
    inner_mask, inner, rest = operands_of(kept, "where") or (kept,) * 3
    if literal_of(rest) == 0 and inner_mask.shape == mask.shape and (more := band_of(inner_mask)):
        low, high = max(limits[0], more[0]), min(limits[1], more[1])
        if math.isfinite(high - low):
            known.between.add(kept)
            known.uses[value] = known.use(inner)
            return diagonals_of(known.broadcast(inner, value), range(int(low), int(high) + 1))
    return None


def _outer(operand: Value, result: Value) -> Form | None:
    """A number, a row or a column that is broadcast to the result's matrices, as a matrix of rank one."""
    small, (rows, cols) = as_matrix(operand), result.shape[-2:]
    if small.shape[-1] == 1:
        return low_rank(small.broadcast_to((*small.shape[:-2], rows, 1)), small.like(1, (1, cols)))
    return low_rank(small.like(1, (rows, 1)), small) if small.shape[-2] == 1 else None


def _selection(mask: Value, result: Value) -> Form | None:
    """`indices[:, None] == np.arange(n)` as numbers, or its transpose."""
    operands = [compact(x) for x in operands_of(mask, "equal") if x.dtype == INDEX]
    for counted, indices in (operands, operands[::-1]) if operands and result.dtype.kind in "fc" else ():
        source = (
            counted.step.inputs[0]
            if counted.step and counted.operation == View(Layout.dense(counted.shape))
            else counted
        )
        if function_of(source) != "iota" or sum(extent != 1 for extent in source.shape) != 1:
            continue
        for trans in False, True:
            rows, cols = result.shape[-2:][:: -1 if trans else 1]
            row, column = (as_matrix(x).flipped(trans) for x in (counted, indices))
            if row.shape[-2:] == (1, cols) and column.shape[-2:] == (rows, 1):
                return Selection(column, cols, result.dtype, trans)
    return None
