"""Keeps a race out of maps like `c[i + j] += a[i] * b[j]`."""

import dace

from lingraph.core.sizes import symbols_in


def serialise_overlapping_writes(sdfg: dace.SDFG) -> None:
    """Makes a map sequential if its write-conflict writes may overlap where DaCe emits no atomic.

    DaCe leaves out the atomic write wherever an index grows with each of a map's variables on its own.
    """
    for node, state in sdfg.all_nodes_recursive():
        if isinstance(node, dace.nodes.MapExit):
            ranges = (r for edge in state.in_edges(node) if edge.data.wcr for r in edge.data.subset.ndrange())
            if any(len(symbols_in(start).intersection(node.map.params)) > 1 for start, _, _ in ranges):
                node.map.schedule = dace.ScheduleType.Sequential
