"""What is wanted of a chain: all of it, or only a slice, a sum or the diagonal."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from lingraph.core.layout import Layout
from lingraph.core.sizes import nominal, same_size
from lingraph.core.structure import View, reshape
from lingraph.core.values import Value
from lingraph.library_nodes import MatMul, Reduce
from lingraph.library_nodes.elementwise import operands_of
from lingraph.library_nodes.terms.term import Term, unflipped
from lingraph.transforms.graph.algebra.blocks import Range, block_of
from lingraph.transforms.graph.algebra.chains import Reader
from lingraph.transforms.graph.algebra.factors import Chain, Factor
from lingraph.transforms.graph.algebra.properties import Is
from lingraph.transforms.graph.algebra.solvers import Divisor


class Request(NamedTuple):
    """A chain, and which part of its product a value needs."""

    chain: Chain
    #: "matrix", "diagonal" or "trace".
    kind: str = "matrix"
    rule: str = ""
    #: Gives the value from what the chain gave, before that is reshaped.
    finish: Callable[[Term], Term] = lambda term: term


def request(value: Value, reader: Reader) -> Request | None:
    """The request that computes `value`, or None if the value is not a product or a part of one.

    Besides the kinds below, sum(diag(A B)) = tr(A B), if nothing else uses the diagonal.
    """
    node = value.operation
    if value.step and type(node) is MatMul and value.shape[1:] == (1, 1) and (node.alpha, node.beta) == (1, 0):
        is_plain = (
            node.is_rewritable
            and not (node.conjA or node.conjB)
            and {x.shape[:-2] for x in value.step.inputs} == {value.shape[:1]}
        )
        if is_plain and (found := _dots(_rows_of(value.step.inputs[0]), _rows_of(value.step.inputs[1]), [1], reader)):
            return found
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
    if (pair := operands_of(source, "multiply")) and len(reader.facts.context.users[source]) == 1:
        found = _dots(pair[0], pair[1], axes, reader) if axes else None
        if found:
            return found
    return _summed(chain, source, axes, reader) if (chain := _product(source, reader)) else None


def _product(value: Value, reader: Reader) -> Chain | None:
    chain = reader.inside(value) if reader.opens(value) else None
    return None if not chain or (len(chain.factors) == 1 and not chain.factors[0].inverse) else chain


def _diagonal(chain: Chain, product: Value, layout: Layout) -> Request | None:
    """diag(A B), without the rest of A B. It applies if `layout` is the main diagonal of a square product."""
    is_diagonal = same_size(*product.shape[-2:]) and layout == Layout.dense(product.shape).diagonal()
    return Request(chain, "diagonal", "diagonal of a product") if is_diagonal and product.shape[-1] != 1 else None


def _summed(chain: Chain, product: Value, axes: list[int], reader: Reader) -> Request | None:
    """(A B).sum(rows) = 1ᵀ A B and (A B).sum(columns) = A B 1. It applies if `axes` has one of the last two."""
    rank, ones = product.type.ndim, Term(product).like
    rows, cols = (axis in axes and product.shape[axis] != 1 for axis in (rank - 2, rank - 1))
    chain = reader.leaf(ones(1, (1, product.shape[-2])).value).times(chain) if rows else chain
    chain = chain.times(reader.leaf(ones(1, (product.shape[-1], 1)).value)) if cols else chain
    return Request(chain, rule="sum of a product", finish=lambda small: small.sum(axes)) if rows or cols else None


def _slice(chain: Chain, product: Value, layout: Layout, reader: Reader) -> Request | None:
    """(A B)[rows, cols] = A[rows, :] B[:, cols]. It applies if `layout` is a block smaller than the product."""
    block = block_of(layout, product.shape) if nominal(layout.size) < nominal(product.type.size) else None
    if not block:
        return None
    turned = _rows(reader.flipped(_rows(chain, block.rows, reader), True, False), block.cols, reader)
    return Request(reader.flipped(turned, not block.is_turned, False), rule="slice of a product")


def _dots(a: Value, b: Value, axes: list[int], reader: Reader) -> Request | None:
    """(A * B).sum(-1) = diag(A Bᵀ), (A * B).sum(-2) = diag(Aᵀ B), and the sum over both is tr(A Bᵀ).

    It applies if A and B are different matrices of one shape, and one of them is a product.
    """
    rank = a.type.ndim
    if a.shape != b.shape or rank < 2 or 1 in a.shape[-2:] or a is b or not {rank - 2, rank - 1} >= set(axes):
        return None
    if not any(_product(unflipped(x)[0], reader) for x in (a, b)):
        return None
    down = rank - 1 not in axes
    chain = reader.flipped(reader.operand(a), down, False).times(reader.flipped(reader.operand(b), not down, False))
    return Request(chain, "trace" if len(axes) == 2 else "diagonal", "diagonal of a product")


def _rows_of(stack: Value) -> Value:
    """The matrix whose rows a batch of vectors is, as `einsum` makes them."""
    return reshape(stack, (stack.shape[0], stack.shape[1] * stack.shape[2]))


def _rows(chain: Chain, rows: Range, reader: Reader) -> Chain:
    """The chain for some rows of a product: (A B)[r] = A[r] B, (D B)[r] = D[r, r] B[r], and A⁻¹[r] = I[r] A⁻¹."""
    first, *rest = chain.factors
    if rows == (0, first.shape[-2], 1):
        return chain

    def of(matrix: Term) -> Term:
        return matrix.view(Layout.dense(matrix.shape).sliced(-2, *rows))

    matrix = Term(first.matrix).flipped(first.trans, first.conj)
    divides = first.inverse and isinstance(reader.solvers[first.matrix], Divisor)
    if rest and (divides or (Is.DIAGONAL in reader.facts.of(first.matrix) and not first.inverse)):
        diagonal = of(matrix.diagonal_column()).as_diagonal().value
        scale = (reader.solvers.divisor(diagonal),) if divides else reader.leaf(diagonal).factors
        others = _rows(Chain(tuple(rest), order=chain.order[1:]), rows, reader)
        return chain._replace(factors=scale + others.factors, order=(chain.order[0], *others.order))
    if first.inverse:  # rows of the identity pick from it, before anything else happens
        picked = reader.leaf(of(matrix.identity()).value).factors
        return chain._replace(factors=picked + chain.factors, order=(min((1, *chain.order)) - 1, *chain.order))
    return chain._replace(factors=(*reader.leaf(of(matrix).value).factors, *rest))


def leaves(factors: tuple[Factor, ...]) -> list[Value]:
    """The values that computing a chain may read."""
    return [v for f in factors for v in ([x for term in f.terms for x in leaves(term.factors)] or [f.matrix])]
