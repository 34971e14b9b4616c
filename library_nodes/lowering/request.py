"""A node that is to be lowered, with what every part of the lowering needs to know of it."""

from typing import NamedTuple

import dace

from lingraph.core.operation import Operation
from lingraph.core.window import Window
from lingraph.library_nodes.base import Fallible
from lingraph.library_nodes.lowering.chain import Link
from lingraph.library_nodes.lowering.spaces import ExecutionSpace
from lingraph.library_nodes.lowering.wiring import is_observed


class Request(NamedTuple):
    """A node that is to be lowered, with its operands, implementation and execution space."""

    node: Operation
    state: dace.SDFGState
    windows: dict[str, Window]
    implementation: str
    space: ExecutionSpace
    #: The primitives that the node is made of. Empty unless it is a matrix node.
    chain: list[Link]

    def causes(self) -> list[str]:
        """For each link, what a positive status means. It is "none" if it is not to be raised."""
        is_read = "_res" in self.windows and is_observed(self.state, self.windows["_res"])
        primitives = (link.primitive for link in self.chain)
        return [x.failure if isinstance(x, Fallible) and x.check and not is_read else "none" for x in primitives]
