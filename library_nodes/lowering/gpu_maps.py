"""Putting nodes of a state into the maps that DaCe makes kernels of."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import dace
import sympy

from lingraph.core.sizes import Size, as_size, is_fixed, nominal, range_length

WARP = 32
#: How many blocks a grid may have along its second and third axis.
MOST_ROWS = 65535


def enclose(
    state: dace.SDFGState, node: dace.nodes.Node, counts: Mapping[str, Size], schedule: dace.ScheduleType
) -> dace.nodes.MapEntry:
    """Puts a node, or a map with all that is in it, into a new map whose variables count from 0."""
    last = state.exit_node(node) if isinstance(node, dace.nodes.EntryNode) else node
    incoming, outgoing = state.in_edges(node), state.out_edges(last)
    ranges = {name: dace.subsets.Range([(0, count - 1, 1)]) for name, count in counts.items()}
    entry, leave = state.add_map(node.label, ranges, schedule)
    for scope, edges in ((entry, incoming), (leave, outgoing)):
        for number, edge in enumerate(edges):
            state.remove_edge(edge)
            inward, onward = (None, None) if edge.data.is_empty() else (f"IN_{number}", f"OUT_{number}")
            if inward:
                scope.add_scope_connectors(str(number))
            state.add_edge(edge.src, edge.src_conn, scope, inward, edge.data)
            state.add_edge(scope, onward, edge.dst, edge.dst_conn, copy.deepcopy(edge.data))
    if not incoming:
        state.add_nedge(entry, node, dace.Memlet())
    if not outgoing:
        state.add_nedge(last, leave, dace.Memlet())
    return entry


def block_size(threads: Size, usual: int) -> int:
    """Few threads go into small blocks, which spread over the whole card."""
    return WARP if is_fixed(threads) and threads < 128 * usual else usual


def launch(state: dace.SDFGState, node: dace.nodes.Node, blocks: Size, threads: int) -> None:
    """Makes a kernel in which the node runs once for each `_lg_block` and `_lg_lane`."""
    inner = enclose(state, node, {"_lg_lane": threads}, dace.ScheduleType.GPU_ThreadBlock)
    outer = enclose(state, inner, {"_lg_block": blocks}, dace.ScheduleType.GPU_Device)
    if threads <= WARP:  # without a least number of blocks, ptxas may spill a few registers to fit more of them
        outer.map.gpu_launch_bounds = f"{threads}, 1"


def spread_over_threads(state: dace.SDFGState, entry: dace.nodes.MapEntry) -> None:
    """Makes a kernel of a map of any size. A thread takes every so many iterations along the grid's short axes."""
    ranges: list[Any] = [tuple(map(as_size, bounds)) for bounds in entry.map.range.ndrange()]
    lengths = [range_length(*bounds) for bounds in ranges]
    axes = sorted(range(len(ranges)), key=lambda axis: nominal(lengths[axis]))
    # Neighbouring threads take neighbouring elements, if there are enough.
    across = len(ranges) - 1 if nominal(lengths[-1]) >= WARP else axes[-1]
    counts = {}
    for axis in [*[axis for axis in axes if axis != across][-2:], across]:
        start, last, step = ranges[axis]
        first = start + dace.symbol(name := f"_lg_thread{axis}", dace.int64) * step
        counts[name] = lengths[axis] if axis == across else sympy.Min(lengths[axis], MOST_ROWS)
        ranges[axis] = (first, first, 1) if axis == across else (first, last, step * MOST_ROWS)
    entry.map.range, entry.map.schedule = dace.subsets.Range(ranges), dace.ScheduleType.Sequential
    block = block_size(math.prod(counts.values()), 4 * WARP)
    enclose(state, entry, counts, dace.ScheduleType.GPU_Device).map.gpu_block_size = [block, 1, 1]
