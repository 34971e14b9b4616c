"""What is wanted of a chain: all of it, or only a slice, a sum or the diagonal."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import sympy

from lingraph.core.layout import Layout
from lingraph.core.sizes import Size, is_fixed, nominal, same_size, tidy
from lingraph.core.structure import View
from lingraph.core.values import Value
from lingraph.library_nodes import Reduce
from lingraph.library_nodes.elementwise import operands_of
from lingraph.library_nodes.term import Term
from lingraph.transforms.algebra.chains import Chain, Factor, Reader
from lingraph.transforms.algebra.properties import Is

Range = tuple[Size, Size, Size]  # start, extent, step


class Request(NamedTuple):
    chain: Chain
    #: "matrix", "diagonal" or "trace".
    kind: str = "matrix"
    rule: str = ""
    #: Gives the value from what the chain gave, before that is reshaped.
    finish: Callable[[Term], Term] = lambda term: term


def request(value: Value, reader: Reader) -> Request | None:
    node = value.operation
    if chain := reader.inside(value):
        # A sum or a scaling that is not part of a product is left to fusion.
        is_elementwise = operands_of(value, "add", "subtract", "multiply", "divide", "negative")
        return None if is_elementwise else Request(chain)
    if not value.step or not isinstance(node, View | Reduce):
        return None
    (source,) = value.step.inputs
    if isinstance(node, View):
        chain = _product(source, reader)
        return (_diagonal(chain, source, node.layout) or _slice(chain, source, node.layout, reader)) if chain else None
    if node.kind != "sum" or node.identity is not None:
        return None
    axes, rank = node.folded_axes(source.type), source.type.ndim
    if (
        source.step
        and isinstance(source.operation, View)
        and rank - 1 in axes
        and len(reader.facts.context.users[source]) == 1
    ):
        found = request(source, reader)
        if found and found.kind == "diagonal":
            return Request(found.chain, "trace", "trace of a product", lambda trace: trace.sum(axes[:-1]))
    return _summed(chain, source, axes, reader) if (chain := _product(source, reader)) else None


def _product(value: Value, reader: Reader) -> Chain | None:
    chain = reader.inside(value) if reader.opens(value) else None
    return None if not chain or (len(chain.factors) == 1 and not chain.factors[0].inverse) else chain


def _diagonal(chain: Chain, product: Value, layout: Layout) -> Request | None:
    is_diagonal = same_size(*product.shape[-2:]) and layout == Layout.dense(product.shape).diagonal()
    return Request(chain, "diagonal", "diagonal of a product") if is_diagonal and product.shape[-1] != 1 else None


def _summed(chain: Chain, product: Value, axes: list[int], reader: Reader) -> Request | None:
    rank, ones = product.type.ndim, Term(product).like
    rows, cols = (axis in axes and product.shape[axis] != 1 for axis in (rank - 2, rank - 1))
    chain = reader.leaf(ones(1, (1, product.shape[-2])).value).times(chain) if rows else chain
    chain = chain.times(reader.leaf(ones(1, (product.shape[-1], 1)).value)) if cols else chain
    return Request(chain, rule="sum of a product", finish=lambda small: small.sum(axes)) if rows or cols else None


def _slice(chain: Chain, product: Value, layout: Layout, reader: Reader) -> Request | None:
    """Rows and columns of every matrix in the batch."""
    (*batch, height, width), axes = product.shape, [axis for axis in layout.axes if axis[0] != 1]
    leading = [axis for axis in Layout.dense(product.shape).axes[: len(batch)] if axis[0] != 1]
    if axes[: len(leading)] != leading or not 0 < nominal(layout.size) < nominal(product.type.size):
        return None
    top, left = _divided(layout.offset, width)
    ranges: dict[bool, Range] = {}  # by whether it runs down
    for extent, stride in axes[len(leading) :]:
        down, across = _divided(stride, width)
        runs_down = across == 0
        step = down if runs_down else stride
        if runs_down in ranges or not is_fixed(step) or step == 0:
            return None
        ranges[runs_down] = top if runs_down else left, extent, step
    rows, cols = ranges.get(True, (top, 1, 1)), ranges.get(False, (left, 1, 1))
    if not _is_inside(rows, height) or not _is_inside(cols, width):
        return None
    sliced = reader.flipped(_rows(reader.flipped(_rows(chain, rows, reader), True, False), cols, reader), True, False)
    is_turned = list(ranges) == [False, True]
    return Request(sliced, rule="slice of a product", finish=lambda part: part.flipped(is_turned))


def _divided(size: Size, width: Size) -> tuple[Size, Size]:
    if is_fixed(size, width):
        return divmod(size, width)  # type: ignore[no-any-return]
    quotient, remainder = sympy.div(size, width)
    return (tidy(quotient), tidy(remainder)) if quotient.is_integer else (0, size)


def _is_inside(indices: Range, size: Size) -> bool:
    """As far as it can be told. A symbolic size is taken to hold a fixed index, as the view itself has it."""
    start, extent, step = indices
    ends = start, tidy(start + (extent - 1) * step)
    return all(
        (is_fixed(end) and end >= 0 and (end == 0 or (is_fixed(size) and end < size))) or same_size(end, size - 1)
        for end in ends
    )


def _rows(chain: Chain, rows: Range, reader: Reader) -> Chain:
    first, *rest = chain.factors
    if rows == (0, first.shape[-2], 1):
        return chain

    def of(matrix: Term) -> Term:
        return matrix.view(Layout.dense(matrix.shape).sliced(-2, *rows))

    matrix = Term(first.matrix).flipped(first.trans, first.conj)
    if first.inverse:
        return reader.leaf(of(matrix.identity()).value).times(chain)
    if rest and Is.DIAGONAL in reader.facts.of(first.matrix):
        scale = reader.leaf(of(matrix.diagonal_column()).as_diagonal().value)
        return scale.times(_rows(chain._replace(factors=tuple(rest)), rows, reader))
    return reader.leaf(of(matrix).value).times(chain._replace(factors=tuple(rest)))


def leaves(factors: tuple[Factor, ...]) -> list[Value]:
    """The values that computing a chain may read."""
    return [v for f in factors for v in ([x for term in f.terms for x in leaves(term.factors)] or [f.matrix])]
