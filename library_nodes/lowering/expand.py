"""Decides what a node expands into, and asks a back end for the code."""

from collections.abc import Callable
from typing import NamedTuple

import dace

from lingraph.core.matrix_operation import MatrixOperation
from lingraph.core.operation import Operation
from lingraph.library_nodes.base import Composite
from lingraph.library_nodes.expansion import expand
from lingraph.library_nodes.lowering import staging
from lingraph.library_nodes.lowering.chain import chain_of
from lingraph.library_nodes.lowering.nest import Nest
from lingraph.library_nodes.lowering.request import Request
from lingraph.library_nodes.lowering.spaces import ExecutionSpace, execution_space
from lingraph.library_nodes.lowering.tiles import is_batched


class Backend(NamedTuple):
    """What a back end registers, so that nodes can be lowered for its execution space."""

    #: Whether the chain runs in one piece, as on small tiles. It raises GraphError for a node that can't run there.
    runs_whole: Callable[[Request], bool]
    #: The code for a primitive, a node that is no matrix node, or if the flag says so, a whole chain.
    lower: Callable[[Request, bool], dace.nodes.CodeNode]


#: Each back end adds itself, under the name that `Operation.backends` has for it.
BACKENDS: dict[str, Backend] = {}


@expand.register(Operation)
def _expand(node: Operation, state: dace.SDFGState, implementation: str) -> dace.nodes.CodeNode:
    windows = node.windows(state)
    space = execution_space(node, state, windows, implementation)
    chain = chain_of(node, *(windows[name].type for name in node.inputs)) if isinstance(node, MatrixOperation) else []
    request = Request(node, state, windows, implementation, space, chain)
    backend = BACKENDS["cpu" if space is ExecutionSpace.CPU else "cuda"]
    is_whole = backend.runs_whole(request)
    # One such matrix is read whole before anything is written, so its output may overlap its input.
    to_copy = [] if is_whole and not is_batched(chain) else staging.in_the_way(node, state, windows)
    if to_copy or staging.combined(node, windows):
        return staging.staged(request, to_copy)
    if elsewhere := staging.misplaced(node, state, windows, space):
        return staging.moved(request, elsewhere)
    return _nested(request) if isinstance(node, Composite) and not is_whole else backend.lower(request, is_whole)


def _nested(request: Request) -> dace.nodes.NestedSDFG:
    """A composite as a nested graph of its primitives."""
    nest, node = Nest(request), request.node
    for link in request.chain:
        arrays = {connector: name for connector, name in link.arrays.items() if connector != "_res"}
        for connector, name in arrays.items():
            if name not in nest.memlets:
                nest.add_temporary(name, link.types[connector], connector in link.primitive.column_major)
        primitive = link.primitive.replace(squeeze=node.squeeze, planned=node.configuration.fields())
        nest.run(primitive, arrays, request.implementation)
    return nest.close()
