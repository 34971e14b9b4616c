"""Works out what a step on small arrays gives, element by element."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lingraph.core.layout import Layout
from lingraph.core.sizes import Shape, is_fixed
from lingraph.core.structure import Assume, Blank, Update, View
from lingraph.core.values import Step, Value
from lingraph.library_nodes import MatMul, Reduce, Syrk
from lingraph.library_nodes.elementwise import Elementwise, literal_of
from lingraph.library_nodes.scalar.table import SCALARS
from lingraph.transforms.graph.sparsity.scalars import Elements

#: The most operations that a step is written out with: alone, where its own kernel could use vectors; in a batch,
#: whose entries fill the vectors; and if at most a third of its operations are left.
MOST_ALONE, MOST_IN_BATCH, MOST_IF_SPARSE = 64, 400, 1200
#: Alone, a function like exp is quicker in vectors for more elements than this.
MOST_COSTLY = 6


class Entry(NamedTuple):
    """One entry of a batch of small arrays."""

    #: An array of objects. Each is an Element, or None where nothing is known.
    elements: np.ndarray
    #: Whether its zeros come from the directions of a Jacobian.
    is_tangent: bool = False
    #: Whether the step that made it skips enough zeros to be worth writing out, with the steps around it.
    gains: bool = False


def each(function: Callable[..., Any], *arrays: Any) -> np.ndarray:
    """The function of each element of the broadcast arrays, as an array of objects."""
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def zeros_in(elements: np.ndarray) -> np.ndarray:
    """Where a product may take the elements for zero."""
    return each(lambda x: bool(x) and x.in_products.number == 0, elements).astype(bool)


def positions(layout: Layout, rank: int) -> np.ndarray | None:
    """Where the elements of a view's first entry are, if that is known. Its first `rank` axes are the batch."""
    shape, strides = layout.shape[rank:], layout.strides[rank:]
    if not is_fixed(layout.offset, *strides):
        return None
    return np.asarray(np.tensordot(np.array(strides, int), np.indices(shape), 1) + layout.offset)


class Reading(NamedTuple):
    """A step whose output is a batch of small arrays."""

    step: Step
    batch: Shape
    make: Elements
    #: Gives an input's entry, once axes of extent 1 have brought it to a rank.
    operand: Callable[[Value, int], Entry | None]

    @property
    def output(self) -> Value:
        return self.step.outputs[0]

    @property
    def shape(self) -> Shape:
        return self.output.shape[len(self.batch) :]

    def entry(self) -> Entry | None:
        """The output's entry, or None if the step can't be written out, or is quicker as it is."""
        match node := self.step.operation:
            case Blank():
                return Entry(np.full(self.shape, self.make.literal(0, self.output.dtype)))
            case Assume():
                return self.operand(self.step.inputs[0], self.output.type.ndim)
            case View(layout):
                return self._view(layout)
            case Update(layout):
                return self._update(layout)
            case Elementwise() if len(node.lines) == 1 and not node.tables and not node.can_fail():
                return self._elementwise(node)
            case Reduce() if node.kind == "sum" and node.identity is None and not node.accumulate:
                return self._sum(node)
            case MatMul() | Syrk() if node.is_rewritable and not node.pins and not node.free_symbols:
                return self._product(node)
        return None

    def _operands(self, rank: int) -> list[Entry]:
        entries = [self.operand(x, rank) for x in self.step.inputs]
        return [x for x in entries if x] if all(entries) else []

    def _in_own_entry(self, layout: Layout) -> tuple[Entry, np.ndarray] | None:
        """The first input's entry and the positions in it, if each entry of the view lies in the same of that input."""
        base, rank = self.step.inputs[0], len(self.batch)
        if layout.axes[:rank] != Layout.dense(base.shape).axes[:rank] or not is_fixed(*layout.shape[rank:]):
            return None
        entry, found = self.operand(base, base.type.ndim), positions(layout, rank)
        if not entry or found is None or not ((found >= 0) & (found < entry.elements.size)).all():
            return None
        return entry, found

    def _view(self, layout: Layout) -> Entry | None:
        if not (found := self._in_own_entry(layout)):
            return None
        return Entry(np.asarray(found[0].elements.ravel()[found[1]], object), found[0].is_tangent)

    def _update(self, layout: Layout) -> Entry | None:
        found, part = self._in_own_entry(layout), self.operand(self.step.inputs[1], len(layout.shape))
        if not found or not part or self.step.inputs[1].dtype != self.output.dtype:
            return None
        elements = found[0].elements.flatten()
        elements[found[1].ravel()] = np.broadcast_to(part.elements, found[1].shape).ravel()
        return Entry(elements.reshape(self.shape), found[0].is_tangent or part.is_tangent)

    def _elementwise(self, node: Elementwise) -> Entry | None:
        (line,), dtype = node.lines, self.output.dtype
        if line.function == "literal":
            number = literal_of(self.output)
            return None if number is None else Entry(np.full(self.shape, self.make.literal(number, dtype)))
        if line.function == "iota":
            indices = None if self.batch else np.indices(self.shape)[int(line.arguments[0])]
            return None if indices is None else Entry(each(lambda i: self.make.literal(i, dtype), indices))
        if line.operands != node.inputs or not (operands := self._operands(self.output.type.ndim)):
            return None
        is_tangent, before = any(x.is_tangent for x in operands), len(self.make)
        arrays = (np.broadcast_to(x.elements, self.shape) for x in operands)
        elements = each(lambda *xs: self.make.apply(line.function, dtype, xs, is_tangent), *arrays)
        count = len({x for x in elements.flat if x.serial >= before and x.operands})
        if not self.batch and SCALARS[line.function].is_costly and count > MOST_COSTLY:
            return None
        gains = is_tangent and (elements.size > 1 or not self.batch)  # a batch of single numbers is better fused
        return Entry(elements, is_tangent, gains) if self._is_short(count, elements.size) else None

    def _sum(self, node: Reduce) -> Entry | None:
        (source,), rank = self.step.inputs, len(self.batch)
        axes = [axis - rank for axis in node.folded_axes(source.type)]
        if source.dtype != self.output.dtype or source.shape[:rank] != self.batch or min(axes, default=-1) < 0:
            return None
        if not (terms := self.operand(source, source.type.ndim)):
            return None
        if not self._is_short(int((~zeros_in(terms.elements)).sum()), terms.elements.size):
            return None
        rows = np.moveaxis(terms.elements, axes, range(-len(axes), 0)).reshape(math.prod(self.shape), -1)
        totals = [self.make.sum(row, terms.is_tangent) for row in rows.tolist()]
        return Entry(np.array(totals).reshape(self.shape), terms.is_tangent, terms.is_tangent)

    def _product(self, node: MatMul | Syrk) -> Entry | None:
        dtype = self.output.dtype
        if dtype.kind != "f" or len(self.shape) < 2 or not (operands := self._operands(self.output.type.ndim)):
            return None
        if isinstance(node, Syrk):
            operands, flips, scales, is_symmetric = operands * 2, (node.trans, not node.trans), (1, 0), True
        else:
            flips, scales, is_symmetric = (node.transA, node.transB), (node.alpha, node.beta), bool(node.structures)
        a, b = (x.elements.mT if flip else x.elements for x, flip in zip(operands, flips, strict=False))
        left, dense = int(((~zeros_in(a)).astype(int) @ ~zeros_in(b)).sum()), math.prod(self.shape) * a.shape[-1]
        if not self._is_short(left // (1 + is_symmetric), dense // (1 + is_symmetric)):
            return None
        a, b = (np.broadcast_to(x, (*self.shape[:-2], *x.shape[-2:])) for x in (a, b))
        alpha, beta = (self.make.literal(x, dtype) for x in scales)
        addend = np.broadcast_to(operands[2].elements if operands[2:] else np.array(beta), self.shape)
        elements = np.empty(self.shape, object)
        for *outer, i, j in np.ndindex(self.shape):
            row, column = sorted((i, j)) if is_symmetric else (i, j)
            total = self.make.dot(zip(a[*outer, row], b[*outer, :, column], strict=True), dtype)
            elements[*outer, i, j] = self.make.dot([(alpha, total), (beta, addend[*outer, row, column])], dtype)
        return Entry(elements, any(x.is_tangent for x in operands), 4 * left <= 3 * dense)

    def _is_short(self, count: int, dense: int) -> bool:
        return count <= (MOST_IN_BATCH if self.batch else MOST_ALONE) or count <= min(dense // 3, MOST_IF_SPARSE)
