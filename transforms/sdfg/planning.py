"""Plans for the nodes of an SDFG that were not lifted, each on its own."""

from collections.abc import Iterator

import dace
from dace.transformation.helpers import get_parent_map

from lingraph.core.operation import Operation
from lingraph.core.values import ArrayType
from lingraph.transforms.planner.cost_model import CostModel


def operations(sdfg: dace.SDFG) -> Iterator[tuple[Operation, dace.SDFGState]]:
    """Each of lingraph's nodes with its state, in nested graphs too."""
    return ((node, state) for node, state in sdfg.all_nodes_recursive() if isinstance(node, Operation))


def input_types(node: Operation, state: dace.SDFGState) -> list[ArrayType]:
    """The shape and dtype of each of a node's inputs, from its memlets."""
    windows = node.windows(state)
    return [windows[name].type for name in node.inputs]


def plan_the_rest(sdfg: dace.SDFG, model: CostModel) -> None:
    """Plans the nodes that were not lifted. Their arrays stay as they are, so only the kernel is chosen."""
    for node, state in operations(sdfg):
        if not node.planned and not get_parent_map(state, node):
            choices = model.candidates(node, input_types(node, state))
            node.planned = min(choices, key=lambda option: option[1])[0]._replace(side="", layout="").fields()
