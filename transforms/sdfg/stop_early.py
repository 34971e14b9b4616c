"""Stops a call soon after a node fails inside a map.

A node can't abandon the call from a parallel map, and a loop might wait for ever on the NaN that it leaves.
"""

import dace
from dace.properties import CodeBlock
from dace.sdfg.state import BreakBlock, ConditionalBlock, ControlFlowRegion, LoopRegion

from lingraph.library_nodes.common import cpp
from lingraph.library_nodes.common.environments import LingraphKernels
from lingraph.library_nodes.lowering.error_context import add_tasklet, declaration
from lingraph.library_nodes.lowering.spaces import is_in_kernel


def stop_early(sdfg: dace.SDFG, in_a_map: bool = False) -> None:
    """Adds checks that end the call after a node in a map has failed, since no exception can leave a map."""
    for state in list(sdfg.states()):
        scope = state.scope_dict()
        for node in state.nodes():
            if isinstance(node, dace.nodes.NestedSDFG):
                stop_early(node.sdfg, in_a_map or scope[node] is not None)
        # It may run before the map as well as after: a loop comes round to it again.
        if not in_a_map and any(scope[node] and _runs_a_kernel(node) for node in state.nodes()):
            add_tasklet(state, "stop_if_failed", f"{_setup(state)}\n{cpp.CONTEXT}.stop_if_failed();")
    for loop in list(sdfg.all_control_flow_regions()) if in_a_map else ():
        is_open_ended = isinstance(loop, LoopRegion) and not loop.loop_variable
        if is_open_ended and any(_runs_a_kernel(node) for state in loop.states() for node in state.nodes()):
            _break_on_failure(loop)


def _break_on_failure(loop: LoopRegion) -> None:
    failed, _ = loop.sdfg.add_scalar("_lg_failed", dace.bool_, transient=True, find_new_name=True)
    start, ask = loop.start_block, loop.add_state(is_start_block=True)
    tasklet = add_tasklet(ask, "has_failed", f"{_setup(ask)}\n_lg_answer = {cpp.CONTEXT}.has_failed();", ["_lg_answer"])
    ask.add_edge(tasklet, "_lg_answer", ask.add_write(failed), None, dace.Memlet(failed))
    branch, leave = ConditionalBlock(f"if{failed}"), ControlFlowRegion(f"leave{failed}", loop.sdfg)
    loop.add_node(branch)
    branch.add_branch(CodeBlock(failed), leave)
    leave.add_node(BreakBlock(f"break{failed}"), is_start_block=True)
    loop.add_edge(ask, branch, dace.InterstateEdge())
    loop.add_edge(branch, start, dace.InterstateEdge())


def _runs_a_kernel(node: dace.nodes.Node) -> bool:
    if isinstance(node, dace.nodes.NestedSDFG):
        return any(_runs_a_kernel(inner) for state in node.sdfg.states() for inner in state.nodes())
    return any(name.startswith(LingraphKernels.__module__) for name in getattr(node, "environments", ()))


def _setup(state: dace.SDFGState) -> str:
    return declaration("", "none", [], is_in_kernel(state, None))
