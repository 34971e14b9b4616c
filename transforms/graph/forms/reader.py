"""Finds the form of each matrix in a function, from the steps that make it."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence

from lingraph.core.layout import Layout
from lingraph.core.sizes import difference, is_fixed, same_shape, same_size
from lingraph.core.structure import Assume, Blank, Diagonals, Update, View, broadcast_to, reshape
from lingraph.core.values import INDEX, Step, Value, apply, made_by
from lingraph.library_nodes import Getrf, Getri, MatMul, Potrf, Reduce, Syrk
from lingraph.library_nodes.base import Fallible, Primitive
from lingraph.library_nodes.det import LuAdjugate
from lingraph.library_nodes.elementwise import band_of, function_of, literal_of, operands_of
from lingraph.library_nodes.structured import Trtri
from lingraph.library_nodes.terms.term import Term, compact, unflipped
from lingraph.transforms.graph.algebra.chains import unscaled
from lingraph.transforms.graph.algebra.facts import Facts
from lingraph.transforms.graph.algebra.properties import Is
from lingraph.transforms.graph.algebra.solvers import ErrorPolicy
from lingraph.transforms.graph.forms import verify
from lingraph.transforms.graph.forms.arithmetic import MOST_TERMS, as_banded, product
from lingraph.transforms.graph.forms.banded import MOST_DIAGONALS, Banded, zeros
from lingraph.transforms.graph.forms.cholesky import factorise
from lingraph.transforms.graph.forms.form import Dense, Form, Scaled
from lingraph.transforms.graph.forms.inverses import SILENT, DenseInverse, Inversion, Ladder
from lingraph.transforms.graph.forms.kronecker import Kronecker, contracted, kronecker
from lingraph.transforms.graph.forms.regions import region_of
from lingraph.transforms.graph.forms.selection import Selection
from lingraph.transforms.graph.forms.sums import Placed, low_rank, placed, terms_of, total, without

#: A smaller matrix stays dense, where its kernels run on tiles.
SMALLEST = 17
#: The functions that keep a zero, whatever other operand they have.
KEEP_ZEROS = "negative", "positive", "conjugate", "cast", "real", "imag", "absolute", "square", "sqrt", "stop_gradient"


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


class Reader:
    """Reads the steps of one function in their order."""

    def __init__(self, facts: Facts) -> None:
        self.facts, self.context, self.ladder = facts, facts.context, Ladder(facts.context.size)
        self.forms: dict[Value, Form] = {}
        self.uses: dict[Value, Use] = {}
        #: The rule behind each inverse or factor that has a form.
        self.rules: dict[Value, str] = {}
        #: The factor in each output of Potrf, whose other triangle may hold anything.
        self.factors: dict[Value, Form] = {}
        #: The values on the way to a form that have none themselves, such as the four axes of a Kronecker product.
        self.between: set[Value] = set()
        self._inversions: dict[tuple[Value, ErrorPolicy], Inversion | None] = {}
        for step in self.context.function.steps:
            self._visit(step)

    def form(self, value: Value) -> Form:
        if value in self.forms:
            return self.forms[value]
        if literal_of(value) == 0:
            return zeros(*value.shape[-2:], value.dtype)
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
            self._inversions[key] = self.ladder.invert(self.forms[value], key[1]) if is_worth else None
        return self._inversions[key]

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

    def _visit(self, step: Step) -> None:
        value = step.outputs[0]
        if value.type.ndim < 2 or value.dtype.kind == "u" or not getattr(step.operation, "is_rewritable", True):
            return
        if "_res" in getattr(step.operation, "outputs", ()) and self.context.users[step.outputs[-1]]:
            return
        form = self._read(step, value)
        if not form or len(terms_of(form)) > MOST_TERMS or len(getattr(form, "diagonals", ())) > MOST_DIAGONALS:
            return
        if not isinstance(form, Dense) or value in self.uses:
            self.forms[value], inherited = form, max(map(self.use, (value, *step.inputs)))
            self.uses[value] = max(inherited, *map(_own_use, terms_of(form)), Use.SOLVES)

    def _read(self, step: Step, value: Value) -> Form | None:
        inputs = step.inputs
        match node := step.operation:
            case Blank():
                return zeros(*value.shape[-2:], value.dtype)
            case Diagonals(offsets=offsets):
                return self._diagonals(self.form(inputs[0]), offsets)
            case Assume(structure="diagonal"):
                return self._diagonals(self.form(inputs[0]), [0])
            case Assume():
                found = self.forms.get(inputs[0])
                return None if isinstance(found, Scaled) and isinstance(found.inner, Dense) else found
            case View(layout):
                return self._viewed(inputs[0], layout) or self._kronecker(value)
            case Update(layout):
                return self._updated(*inputs, layout)
            case MatMul() | Syrk() if value.dtype.kind in "fc" and min(x.type.ndim for x in inputs) > 1:
                return self._product(step, value)
            case Getri() | LuAdjugate() | Trtri():
                return self._inverse(node, step, value)
            case Potrf():
                return self._cholesky(node, inputs[0], value)
            case Reduce() if is_plain_sum(node):
                return self._contraction(node, inputs[0], value)
        return self._elementwise(value) if function_of(value) else None

    @staticmethod
    def _diagonals(form: Form, offsets: Sequence[int]) -> Form | None:
        return Banded.of(form, ((k, form.diagonal(k)) for k in offsets)) if len(offsets) <= MOST_DIAGONALS else None

    def _viewed(self, base: Value, layout: Layout) -> Form | None:
        region = region_of(layout, base.shape) if base in self.forms else None
        if not region or region.is_diagonal:
            return None
        batch = [extent for extent, stride in layout.axes[:-2] if extent == 1 or stride != 0]
        is_aligned = all(x == y for x, y in zip(batch[::-1], base.shape[-3::-1], strict=False))
        if not is_aligned or layout.shape[-2:] != region.part.flipped(region.is_turned)[2:]:
            return None
        return self.forms[base].block(region.part).flipped(region.is_turned)

    def _updated(self, base: Value, new: Value, layout: Layout) -> Form | None:
        region, old = region_of(layout, base.shape), self.form(base)
        if not region or isinstance(old, Dense) or layout.repeats:
            return None
        part, new = region.part, broadcast_to(new, layout.shape)
        if region.is_diagonal:
            if not is_fixed(k := difference(part.left, part.top)):
                return None
            column, room = Term(new).reshape((*base.shape[:-2], part.rows, 1)), (part.top, old.rows - part.bottom)
            if isinstance(old, Banded) and k in old.diagonals:
                whole = old.diagonals[k].broadcast_to((*base.shape[:-1], 1))
                written = whole.updated(Layout.dense(whole.shape).sliced(-2, part.top, part.rows), column)
                return Banded.of(old, {**old.diagonals, k: written}.items())
            column = column if isinstance(old, Banded) else column - old.diagonal(k).sliced(-2, part.top, part.rows)
            return total([old, Banded.of(old, [(k, column.padded(-2, *room))])])
        shape = (*base.shape[:-2], *part.flipped(region.is_turned)[2:])
        source = compact(new) if compact(new) in self.forms else reshape(new, shape)
        if source.shape[-2:] != shape[-2:] or len(source.shape) > len(shape) or not (rest := without(old, part)):
            return None
        return total([rest, placed(self.form(source).flipped(region.is_turned), part, old.rows, old.cols)])

    def _kronecker(self, value: Value) -> Form | None:
        """A product of arrays with the axes (p, 1, q, 1) and (1, r, 1, s), or a sum of such, as p r × q s matrices."""
        (base,) = made_by(value, View)[1]
        if base.type.ndim != value.type.ndim + 2 or value.operation != View(Layout.dense(value.shape)):
            return None
        *batch, p, r, q, s = base.shape
        return (
            self._spread(base) if same_shape((*batch, p * r, q * s), value.shape) and value.dtype.kind in "fc" else None
        )

    def _spread(self, value: Value) -> Form | None:
        operands, found = operands_of(value, "add", "multiply"), None
        if function_of(value) == "add" and all(x.shape == value.shape for x in operands):
            parts = [*map(self._spread, operands)]
            found = total(filter(None, parts)) if all(parts) else None
        elif operands:
            (p, r, q, s), pair = value.shape[-4:], [*map(self._four_axes, operands)]
            for a, b in pair, pair[::-1]:
                if (a.shape[-4:], b.shape[-4:]) == ((p, 1, q, 1), (1, r, 1, s)):
                    found = kronecker([self._matrix(a, p, q), self._matrix(b, r, s)])
        self.between.update([value] * bool(found))
        return found

    @staticmethod
    def _four_axes(value: Value) -> Value:
        small = compact(value)
        return reshape(small, (1,) * (4 - small.type.ndim) + small.shape)

    def _matrix(self, value: Value, rows: int, cols: int) -> Form:
        """The form of an array that has axes of extent 1 among those of its matrices."""
        shape = (*value.shape[:-4], rows, cols)
        if (operands := operands_of(value, "cast")) and isinstance(
            inner := self._matrix(operands[0], rows, cols), Banded
        ):
            self.between.add(value)
            return inner.mapped(lambda _, x: x.astype(value.dtype), value.dtype)
        matrix = reshape(value, shape)
        viewed = (
            matrix.step
            and isinstance(matrix.operation, View)
            and self._viewed(matrix.step.inputs[0], matrix.operation.layout)
        )
        return viewed or self.form(matrix)

    def _contraction(self, node: Reduce, source: Value, value: Value) -> Form | None:
        """The gradient of a Kronecker product's factor: the sum of G, with four axes, times the other factor."""
        axes, operands = (
            [axis - source.type.ndim for axis in node.folded_axes(source.type)],
            operands_of(source, "multiply"),
        )
        for spread, other in (operands, operands[::-1]) if operands and axes in ([-3, -1], [-4, -2]) else ():
            whole = (
                spread.step.inputs[0]
                if spread.step and spread.operation == View(Layout.dense(source.shape))
                else spread
            )
            (p, r, q, s), other = source.shape[-4:], self._four_axes(other)  # noqa: PLW2901
            keeps_first = axes == [-3, -1]
            if self.use(whole) < Use.PARTS or not same_shape(whole.shape, (*source.shape[:-4], p * r, q * s)):
                continue
            if other.shape[-4:] == ((1, r, 1, s) if keeps_first else (p, 1, q, 1)):
                factor = Term(other).reshape((*other.shape[:-4], *((r, s) if keeps_first else (p, q))))
                self.uses[value] = Use.ALL
                self.between |= {source, spread}
                return contracted(self.forms[whole], factor, keeps_first)
        return None

    def operands(self, step: Step) -> list[tuple[Value, Form]]:
        """The two sides of a MatMul or Syrk."""
        node, a = step.operation, step.inputs[0]
        if isinstance(node, MatMul):
            flips = (node.transA, node.conjA), (node.transB, node.conjB)
            return [(x, self.form(x).flipped(*flip)) for x, flip in zip(step.inputs, flips, strict=False)]
        assert isinstance(node, Syrk)
        return [(a, self.form(a)), (a, self.form(a).flipped(True, node.conjugate))][:: -1 if node.trans else 1]

    def _product(self, step: Step, value: Value) -> Form | None:
        if getattr(step.operation, "beta", 0) != 0 or not self.is_large(value):
            return None
        (left, a), (right, b) = self.operands(step)
        is_known = is_fixed(a.cols) or not self.context.sizes_vary
        if is_known and self.ladder.is_narrow(a.cols, Dense(Term(value))):
            found: Form | None = low_rank(
                *(
                    x.dense() if self.use(y) else _as_written(step, i)
                    for i, (y, x) in enumerate(((left, a), (right, b)))
                )
            )
        else:
            found = (
                self._inverse_gram(left, right, step)
                or (left in self.forms and right in self.forms and product(a, b))
                or None
            )
        if found and max(self.use(left), self.use(right)):
            self.uses[value] = Use.ALL
        alpha = getattr(step.operation, "alpha", 1)
        return found and (found if alpha == 1 else found.scaled(Term(value).like(alpha)))

    def _inverse_gram(self, left: Value, right: Value, step: Step) -> Form | None:
        """L⁻ᵀ (c L⁻¹) = c A⁻¹ for a real Cholesky factor L of A, as the gradient of a likelihood has it."""
        half, (function, number) = unscaled(right) or (right, ("multiply", None))
        is_gram = half is left and function == "multiply" and step.operation.attributes() == {"transA": True}
        if not is_gram or left not in self.forms or not isinstance(left.operation, Trtri) or left.dtype.kind != "f":
            return None
        (factor,) = made_by(left, Trtri)[1]
        if factor not in self.factors:
            return None
        matrix = product(self.factors[factor], self.factors[factor].H) or self.forms[made_by(factor, Potrf)[1][0]]
        found = self.ladder.invert(matrix, SILENT)
        return found and explicit(matrix, found).scaled(number or matrix.constant(1))

    def _inverse(self, node: Primitive, step: Step, value: Value) -> Form | None:
        policy = policy_of(node)
        if isinstance(node, Trtri):
            matrix = self.triangle(step.inputs[0], node.lower) if self.is_large(value) else None
            found = matrix and self.ladder.invert(matrix, policy)
        elif source := self.factorised(*step.inputs):
            matrix, found = self.form(source), self.inversion(source, policy)
            if not found and isinstance(node, Getri):
                return DenseInverse(Term(source), policy)
        else:
            return None
        if not matrix or not found:
            return None
        self.rules[value] = found.rule
        self.uses[value] = Use.SOLVES if found.rule == "diagonal solve" else Use.ALL
        if isinstance(node, LuAdjugate):  # adj A = det A · A⁻¹, unless A is singular
            determinant = found.sign * found.logarithm.map("exp")
            holds = determinant.map("isfinite") & ~determinant.equals(0)
            return explicit(matrix, found).scaled(determinant * verify.one_if(holds, value.dtype))
        return explicit(matrix, found)

    def _cholesky(self, node: Potrf, source: Value, value: Value) -> Form | None:
        matrix = self.forms[source].flipped(not node.lower, not node.lower) if source in self.forms else None
        if not matrix or not self.is_large(value) or not (found := factorise(matrix, self.ladder, policy_of(node))):
            return None
        lower = found.lower
        lower = lower if found.is_exact else lower.scaled(verify.one_if(verify.is_factor(matrix, lower), value.dtype))
        self.factors[value], self.rules[value] = lower.flipped(not node.lower, not node.lower), found.rule
        self.uses.update({value: Use.ALL} if node.clean else {})
        return self.factors[value] if node.clean else None

    def _elementwise(self, value: Value) -> Form | None:
        function, like = function_of(value), Dense(Term(value))
        if (limits := band_of(value)) and math.isfinite(limits[1] - limits[0]):
            return self._diagonals(Dense(like.constant(True, *value.shape)), range(int(limits[0]), int(limits[1]) + 1))
        operands = operands_of(value, function)
        if function == "where" and operands:
            return self._chosen(value, *operands)
        if function == "cast" and operands and (selection := _selection(operands[0], value)):
            return selection
        if not operands or not (self.is_large(value) or any(x in self.forms for x in operands)):
            return None
        forms = [self.broadcast(x, value) for x in operands]
        for i in range(2 if function == "multiply" else 1):
            if isinstance(band := forms[i], Banded) and function in (*KEEP_ZEROS, "multiply", "divide"):
                return band.mapped(
                    lambda k, _: Term(apply(value.step.operation, *(x.diagonal(k).value for x in forms))[0]),
                    value.dtype,  # type: ignore[union-attr]
                )
        if value.dtype.kind not in "fc":
            return (
                total(forms)
                if function == "add" and value.dtype.kind == "i" and all(isinstance(x, Banded) for x in forms)
                else None
            )
        return self._linear(function, value, operands, forms)

    def _linear(self, function: str, value: Value, operands: tuple[Value, ...], forms: list[Form]) -> Form | None:
        if found := unscaled(value):
            number, inner = found[1][1] or Term(value).like(-1), self.form(found[0])
            return inner.scaled(number.map("reciprocal") if function == "divide" else number)
        if function in ("conjugate", "stop_gradient"):
            return forms[0].flipped(False, function == "conjugate") if operands[0] in self.forms else None
        thin = [_outer(x, value) for x in operands]
        if function == "multiply" and all(thin) and {compact(x).shape[-1:] == (1,) for x in operands} == {True, False}:
            column, row = sorted((Term(compact(x)) for x in operands), key=lambda x: x.shape[-1:] != (1,))
            row = row.reshape((1,) * (2 - len(row.shape)) + row.shape)
            return (
                low_rank(column, row)
                if (column.shape[-2:-1], row.shape[-1:]) == (value.shape[-2:-1], value.shape[-1:])
                else None
            )
        if function in ("add", "subtract") and any(x in self.forms for x in operands):
            a, b = (x if not isinstance(x, Dense) else outer or x for x, outer in zip(forms, thin, strict=True))
            summed = total([a, b.scaled(b.constant(-1)) if function == "subtract" else b])
            is_lost = any(isinstance(x.inner if isinstance(x, Scaled) else x, Dense) for x in terms_of(summed))
            return None if is_lost and not max(map(self.use, operands)) else summed
        return None

    def broadcast(self, operand: Value, result: Value) -> Form:
        """The form of an operand of an elementwise step."""
        if operand.shape[-2:] == result.shape[-2:]:
            return self.form(operand)
        return self.form(broadcast_to(operand, (*operand.shape[:-2], *result.shape[-2:])))

    def _chosen(self, value: Value, mask: Value, kept: Value, other: Value) -> Form | None:
        """where(mask, A, 0), for a mask that is a band or a triangle."""
        if literal_of(other) != 0 or mask.shape[-2:] != value.shape[-2:]:
            return None
        form, (low, high) = self.broadcast(kept, value), band_of(mask) or (-math.inf, math.inf)
        if isinstance(chooser := self.forms.get(mask), Banded):
            is_whole = math.isfinite(high - low)
            return chooser.mapped(lambda k, x: form.diagonal(k) if is_whole else x.where(form.diagonal(k)), value.dtype)
        if not band_of(mask):
            return None
        if isinstance(form, Banded):
            return form.within(low, high)
        if 0 in (low, high) and (triangle := self.triangle(kept, high == 0)):
            self.uses[value] = Use.ALL
            return triangle
        if (inner := operands_of(kept, "where")) and literal_of(inner[2]) == 0 and (limits := band_of(inner[0])):
            low, high = max(low, limits[0]), min(high, limits[1])
            if math.isfinite(high - low) and inner[0].shape == mask.shape:
                self.between.add(kept)
                return self._diagonals(self.broadcast(inner[1], value), range(int(low), int(high) + 1))
        return None


def explicit(matrix: Form, inversion: Inversion) -> Form:
    """The inverse, with the check that it needs."""
    return inversion.inverse if inversion.is_exact else inversion.inverse.scaled(trust(matrix, inversion))


def trust(matrix: Form, inversion: Inversion) -> Term:
    """1, as long as the inversion passes any check that it needs."""
    if inversion.is_exact:
        return matrix.constant(1)
    return verify.one_if(verify.is_inverse(matrix, inversion.inverse), matrix.dtype)


def _as_written(step: Step, side: int) -> Term:
    """One side of a product, as the array that the source has."""
    node = step.operation
    if isinstance(node, MatMul):
        return Term(step.inputs[side]).flipped(*((node.transA, node.conjA), (node.transB, node.conjB))[side])
    assert isinstance(node, Syrk)
    return Term(step.inputs[0]).flipped(node.trans != side, node.conjugate and node.trans != side)


def _own_use(form: Form) -> Use:
    match form:
        case Scaled():
            return _own_use(form.inner)
        case Placed():
            return max(Use.PRODUCTS, _own_use(form.inner))
        case Kronecker() | Selection():
            return Use.PARTS
    return Use.PARTS if isinstance(form, Banded) and form.lower + form.upper else Use.SOLVES


def _outer(operand: Value, result: Value) -> Form | None:
    """A number, a row or a column that is broadcast to the result's matrices, as a matrix of rank one."""
    small, (rows, cols) = Term(compact(operand)), result.shape[-2:]
    small = small.reshape((1, 1)[len(small.shape) :] + small.shape)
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
            row, column = (Term(reshape(x, (1, 1)[x.type.ndim :] + x.shape)).flipped(trans) for x in (counted, indices))
            if row.shape[-2:] == (1, cols) and column.shape[-2:] == (rows, 1):
                return Selection(column, cols, result.dtype, trans)
    return None
