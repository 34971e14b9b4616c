"""Brings a value graph into the form that can be split."""

from __future__ import annotations

from collections.abc import Sequence

from lingraph.core.values import Function, Step, Value, apply
from lingraph.library_nodes.matmul import MatMul
from lingraph.library_nodes.syrk import Syrk
from lingraph.library_nodes.term import Term
from lingraph.transforms.algebra.context import Settings
from lingraph.transforms.improve import rewritten
from lingraph.transforms.simplify import hoist


def prepared(function: Function, optimize: bool = True) -> Function:
    """Rewritten as a whole, but not yet fused. A branch with a whole chain as its fallback could not be split."""
    function = hoist(rewritten(function, Settings(checks=False)) if optimize else function)
    return hoist(function.rewritten(_separable))


def _separable(step: Step, inputs: tuple[Value, ...]) -> Sequence[Value]:
    node, result = step.operation, step.outputs[0]
    if isinstance(node, MatMul) and node.beta != 0:  # each partial product would add it again
        (product := node.but(beta=0)).remove_in_connector("_cin")
        return ((Term(product(*inputs[:2])[0]) + Term(inputs[2]) * node.beta).value,)
    if isinstance(node, Syrk) and result.type.size > inputs[0].type.size:  # only a product's result has blocks
        a = Term(inputs[0])
        other = a.flipped(True, node.conjugate)
        return ((other @ a if node.trans else a @ other).value,)
    return apply(node, *inputs)
