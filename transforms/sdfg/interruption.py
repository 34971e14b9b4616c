"""Lets a signal such as Ctrl-C end a long loop."""

import dace
from dace.sdfg.state import LoopRegion
from dace.transformation.helpers import get_parent_map
from dace.transformation.passes.simplification.control_flow_raising import ControlFlowRaising

from lingraph.core.sizes import as_size, is_fixed
from lingraph.library_nodes.lowering.error_context import add_tasklet

#: A loop looks at the clock when its trips have moved so many elements. As `Failure::tick` has it.
PATIENCE = 1 << 16


def make_interruptible(sdfg: dace.SDFG) -> None:
    """Adds a check for signals such as Ctrl-C to the graph's loops.

    It skips those in maps, which an exception can't leave, and plain counted loops, which would no longer vectorise.
    """
    if any(region.has_cycles() for region in sdfg.all_control_flow_regions(recursive=True)):
        ControlFlowRaising().apply_pass(sdfg, {})
    for loop in [region for region in sdfg.all_control_flow_regions(recursive=True) if isinstance(region, LoopRegion)]:
        outer = loop.sdfg.parent_nsdfg_node
        if not loop.nodes() or (outer and get_parent_map(loop.sdfg.parent, outer)):
            continue
        nodes = [node for state in loop.states() for node in state.nodes()]
        is_plain = all(
            isinstance(x, dace.nodes.AccessNode | dace.nodes.Tasklet) and not getattr(x, "environments", ())
            for x in nodes
        )
        has_loops = any(isinstance(block, LoopRegion) for block in loop.all_control_flow_blocks())
        if has_loops or not (is_plain and loop.loop_variable):
            start = loop.add_state_before(loop.start_block, is_start_block=True)
            add_tasklet(start, "tick", f"__state->lingraph.tick({PATIENCE if has_loops else _weight(loop)});")


def _weight(loop: LoopRegion) -> int:
    sizes = [
        as_size(edge.data.subset.num_elements())
        for state in loop.states()
        for edge in state.edges()
        if not edge.data.is_empty() and not all(isinstance(end, dace.nodes.AccessNode) for end in (edge.src, edge.dst))
    ]
    return min(16 + sum(sizes), PATIENCE) if is_fixed(*sizes) else PATIENCE
