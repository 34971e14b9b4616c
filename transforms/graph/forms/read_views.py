"""The forms that views and updates give. A Kronecker product is a view of a product with four axes."""

from __future__ import annotations

from lingraph.core.layout import Layout
from lingraph.core.sizes import difference, is_fixed, same_shape
from lingraph.core.structure import View, broadcast_to, reshape
from lingraph.core.values import Value
from lingraph.library_nodes import Reduce
from lingraph.library_nodes.elementwise import operands_of
from lingraph.library_nodes.terms.term import Term, compact
from lingraph.transforms.graph.forms.banded import Banded
from lingraph.transforms.graph.forms.contraction import contracted
from lingraph.transforms.graph.forms.form import Dense, Form
from lingraph.transforms.graph.forms.known import Known, Use
from lingraph.transforms.graph.forms.kronecker import kronecker
from lingraph.transforms.graph.forms.regions import Rectangle, region_of
from lingraph.transforms.graph.forms.sums import placed, total, without


def read_view(base: Value, layout: Layout, known: Known) -> Form | None:
    """The form of a block or a transpose, or of the same matrices in a larger batch."""
    region = region_of(layout, base.shape) if base in known.forms else None
    if not region or region.is_diagonal or layout.shape[-2:] != region.part.flipped(region.is_turned)[2:]:
        return None
    batch = [extent if stride != 0 else 1 for extent, stride in layout.axes[:-2]]
    is_aligned = all(x == y for x, y in zip(batch[::-1], base.shape[-3::-1], strict=False))
    return known.forms[base].block(region.part).flipped(region.is_turned) if is_aligned else None


def _form_of(value: Value, known: Known) -> Form:
    """That of a view which is no step of the function."""
    node = value.operation
    viewed = read_view(value.step.inputs[0], node.layout, known) if value.step and isinstance(node, View) else None
    return viewed or known.form(value)


def read_update(base: Value, new: Value, layout: Layout, known: Known) -> Form | None:
    """The form of a matrix with a new block, or a new run of a diagonal."""
    region, old = region_of(layout, base.shape), known.form(base)
    if not region or isinstance(old, Dense) or layout.repeats:
        return None
    part = region.part
    if region.is_diagonal:
        return _with_diagonal(old, part, base, new, layout)
    block = reshape(broadcast_to(new, layout.shape), (*base.shape[:-2], *part.flipped(region.is_turned)[2:]))
    form, rest = _form_of(block, known).flipped(region.is_turned), without(old, part)
    return rest and total([rest, placed(form, part, old.rows, old.cols)])


def _with_diagonal(old: Form, part: Rectangle, base: Value, new: Value, layout: Layout) -> Form | None:
    """The old matrix plus a diagonal. A band's elements are replaced, and those of other forms are taken away."""
    if not is_fixed(k := difference(part.left, part.top)):
        return None

    def is_old(x: Value) -> bool:
        return x.step is not None and x.step.inputs == (base,) and x.operation == View(layout)

    terms = operands_of(new, "add")
    added = next((y for x, y in (terms, terms[::-1]) if is_old(x)), None) if terms else None
    column = Term(added or new).broadcast_to(layout.shape).reshape((*base.shape[:-2], part.rows, 1))
    if not added and isinstance(old, Banded) and k in old.diagonals:
        whole = old.diagonals[k].broadcast_to((*base.shape[:-1], 1))
        written = whole.updated(Layout.dense(whole.shape).sliced(-2, part.top, part.rows), column)
        return Banded.of(old, {**old.diagonals, k: written}.items())
    if not added and not isinstance(old, Banded):
        column -= old.diagonal(k).sliced(-2, part.top, part.rows)
    return total([old, Banded.of(old, [(k, column.padded(-2, part.top, old.rows - part.bottom))])])


def _is_spread(spread: Value, whole: Value) -> bool:
    """Whether an array of (p, r, q, s) has the shape of p r × q s matrices."""
    *batch, p, r, q, s = spread.shape if spread.type.ndim == whole.type.ndim + 2 else (0,) * 4
    return whole.dtype.kind in "fc" and same_shape((*batch, p * r, q * s), whole.shape) and p != 0


def read_kronecker(value: Value, base: Value, known: Known) -> Form | None:
    """The form of a product of arrays of (p, 1, q, 1) and (1, r, 1, s), or of a sum of such, that is reshaped."""
    is_reshaped = value.operation == View(Layout.dense(value.shape)) and _is_spread(base, value)
    return known.spreads.get(base) if is_reshaped else None


def read_spread(value: Value, known: Known) -> None:
    """Notes the form that a value would have as a matrix, if it is a Kronecker product with four axes, or a sum."""
    terms, operands = operands_of(value, "add"), operands_of(value, "multiply")
    if terms and all(x in known.spreads and x.shape == value.shape for x in terms):
        known.spreads[value] = total(known.spreads[x] for x in terms)
    for a, b in (operands, operands[::-1]) if operands else ():
        if (first := _factor(a, value, True, known)) and (second := _factor(b, value, False, known)):
            known.spreads[value] = kronecker([first, second])


def _factor(operand: Value, spread: Value, is_first: bool, known: Known) -> Form | None:
    """The form of an operand that has only the first factor's axes of `spread`, or only the second's."""
    (p, r, q, s), small = spread.shape[-4:], compact(operand)
    if ((1,) * 4 + small.shape)[-4:] != ((p, 1, q, 1) if is_first else (1, r, 1, s)):
        return None
    for uncast in operands_of(small, "cast"):
        if isinstance(band := _factor(uncast, spread, is_first, known), Banded):
            known.between.add(small)
            return band.mapped(lambda _, x: x.astype(small.dtype), small.dtype)
    return _form_of(reshape(small, (*small.shape[:-4], *((p, q) if is_first else (r, s)))), known)


def read_contraction(value: Value, node: Reduce, source: Value, known: Known) -> Form | None:
    """The form of the gradient of a Kronecker product's factor: a sum of G, with four axes, times the other factor."""
    axes, operands = (
        [axis - source.type.ndim for axis in node.folded_axes(source.type)],
        operands_of(source, "multiply"),
    )
    for spread, other in (operands, operands[::-1]) if operands and axes in ([-3, -1], [-4, -2]) else ():
        is_reshaped = spread.step and spread.operation == View(Layout.dense(source.shape))
        whole, keeps_first = spread.step.inputs[0] if spread.step and is_reshaped else spread, axes == [-3, -1]
        if whole not in known.forms or not _is_spread(source, whole):
            continue
        if factor := _factor(other, source, not keeps_first, known):
            known.uses[value] = Use.ALL
            known.between |= {source, spread}
            return contracted(known.forms[whole], factor, keeps_first)
    return None
