"""Checks, as the graph runs, the slices that reach nodes through views and copies."""

from collections.abc import Iterator

import dace

from lingraph.core.operation import Operation
from lingraph.core.sizes import is_fixed
from lingraph.core.window import spans_of
from lingraph.library_nodes.lowering.error_context import bounds_test, guard


def guard_bounds(sdfg: dace.SDFG) -> None:
    """Adds bounds checks for the slices that a `@dace.program` takes before a node can check its own memlets."""
    for graph in list(sdfg.all_sdfgs_recursive()):
        for state in list(graph.states()):
            if tests := [test for test in dict.fromkeys(_tests(state)) if test]:
                guard(state, f"state {state.label!r}", tests)


def _tests(state: dace.SDFGState) -> Iterator[str | None]:
    scope = state.scope_dict()
    for edge in state.edges():
        memlet, ends = edge.data, (edge.src, edge.dst)
        if memlet.is_empty() or memlet.dynamic or memlet.allow_oob or scope[edge.src] or scope[edge.dst]:
            continue
        is_copy = all(isinstance(end, dace.nodes.AccessNode) for end in ends)
        if is_copy:
            subsets = [
                (edge.src.data, memlet.get_src_subset(edge, state)),
                (edge.dst.data, memlet.get_dst_subset(edge, state)),
            ]
        else:
            subsets = [(memlet.data, memlet.subset)] * any(isinstance(end, Operation) for end in ends)
        for name, subset in subsets:
            if type(subset) is dace.subsets.Range and isinstance(state.sdfg.arrays.get(name), dace.data.Array):
                # A node's temporaries are sized before it checks anything, which a step of 0 would not survive.
                spans = [span for span in spans_of(state.sdfg, name, subset) if is_copy or not is_fixed(span.step)]
                yield bounds_test(spans, f"the memlet {name}[{subset}]")
