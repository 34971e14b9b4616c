"""Brings a value graph into the form that can be split."""

from collections.abc import Sequence

from lingraph.core.values import Function, Step, Value, apply
from lingraph.library_nodes.matmul import MatMul
from lingraph.library_nodes.syrk import Syrk
from lingraph.library_nodes.terms.term import Term
from lingraph.transforms.options import Options
from lingraph.transforms.pipeline import Stages

#: The passes that work on a function as a whole. They have run before it is split.
REWRITING = "cse", "dce", "algebra"


def prepared(function: Function, options: Options) -> Function:
    """The function just before it would be fused. cse and fusion run even without `optimize`."""
    on_cpu = options.replace(
        target="cpu", optimize=True, fallbacks=False
    )  # a branch around a whole chain can't be split
    rewritten = Stages(function, on_cpu, skip=("scalarize", *(() if options.optimize else REWRITING))).before("fuse")
    return Stages(rewritten.rewritten(_separable), Options(), skip=("scalarize", *REWRITING)).before("fuse")


def finished(block: Function) -> Function:
    """The function for one block, ready to emit. Each worker plans it for its own CPU."""
    return Stages(block, Options(), skip=REWRITING).before("plan")


def _separable(step: Step, inputs: tuple[Value, ...]) -> Sequence[Value]:
    node, result = step.operation, step.outputs[0]
    if isinstance(node, MatMul) and node.beta != 0:  # each partial product would add it again
        (product := node.replace(beta=0)).remove_in_connector("_cin")
        return ((Term(product(*inputs[:2])[0]) + Term(inputs[2]) * node.beta).value,)
    if isinstance(node, Syrk) and result.type.size > inputs[0].type.size:  # only a product's result has blocks
        a = Term(inputs[0])
        other = a.flipped(True, node.conjugate)
        return ((other @ a if node.trans else a @ other).value,)
    return apply(node, *inputs)
