"""Keeps a map with little work from waking threads."""

import ast
import math
from collections.abc import Iterator

import dace
import sympy
from dace.sdfg.state import LoopRegion

from lingraph.core.sizes import Size, as_size, canonical, is_fixed, symbols_in
from lingraph.library_nodes.common import cpp

#: In rough processor cycles: the least work that is shared, as in cpu/threads.h, and a call such as exp.
WORTH_SHARING, CALL = 150_000, 30


def thresholds(sdfg: dace.SDFG) -> Iterator[tuple[dace.nodes.Map, str]]:
    """The maps that may be too short for threads, each with the C++ condition under which it is long enough."""
    for node, state in sdfg.all_nodes_recursive():
        is_host_map = isinstance(node, dace.nodes.MapEntry) and node.map.schedule not in dace.dtypes.GPU_SCHEDULES
        if is_host_map and not node.map.omp_num_threads:
            work = _work(node, state)
            # Only the symbols of its own range are sure to be declared where the map starts.
            if work is None or not symbols_in(work) <= set(map(str, node.map.range.free_symbols)):
                continue
            if _may_divide_by_zero(work):
                continue
            if not is_fixed(work):
                yield node.map, f"{cpp.size(work)} >= {WORTH_SHARING}"
            elif work < WORTH_SHARING:
                yield node.map, "false"


def _may_divide_by_zero(work: Size) -> bool:
    """The estimate is made even for an empty map, whose inner ranges are never evaluated."""
    parts = sympy.preorder_traversal(canonical(work))
    return any(
        (x.is_Pow and x.exp.is_negative) or (x.is_Function and not isinstance(x, sympy.floor | sympy.Min | sympy.Max))
        for x in parts
    )


def _work(node: dace.nodes.Node, state: dace.SDFGState) -> Size | None:
    """An upper estimate of a node's cycles, or None if it may run for any time."""
    if isinstance(node, dace.nodes.MapEntry):
        body = _total([_work(inner, state) for inner in state.scope_children()[node]])
        return None if body is None else _over_trips(body, node.map)
    if isinstance(node, dace.nodes.NestedSDFG):
        if any(x.has_cycles() or isinstance(x, LoopRegion) for x in node.sdfg.all_control_flow_regions()):
            return None
        body = _total([_work(x, inner) for inner in node.sdfg.states() for x in inner.scope_children()[None]])
        return body if is_fixed(body) else None
    if isinstance(node, dace.nodes.MapExit):
        return 0
    elements = sum(canonical(x.data.subset.num_elements()) for x in state.all_edges(node) if not x.data.is_empty())
    if isinstance(node, dace.nodes.AccessNode):
        return as_size(elements)
    if not isinstance(node, dace.nodes.Tasklet):
        return None
    if node.language != dace.Language.Python:  # lingraph's kernels do less than the square of their elements
        is_own = any(name.startswith("lingraph.") for name in node.environments)
        return as_size(CALL + elements**2) if is_own else None
    parts = [part for statement in node.code.code for part in ast.walk(statement)]
    if any(isinstance(part, ast.For | ast.While) for part in parts):
        return None
    return 1 + sum(CALL if isinstance(x, ast.Call | ast.Pow) else isinstance(x, ast.operator) for x in parts)


def _total(works: list[Size | None]) -> Size | None:
    return None if any(work is None for work in works) else as_size(sum(works))


def _over_trips(body: Size, map_: dace.nodes.Map) -> Size:
    """The work of all trips. If it varies between them, as in a triangle, that of the longer end counts for each."""
    work = canonical(body)
    for name, (first, last, _) in zip(map_.params, map_.range.ndrange(), strict=True):
        work = sympy.Max(*(work.subs(canonical(sympy.Symbol(name)), canonical(as_size(x))) for x in (first, last)))
    return as_size(work * math.prod(canonical(as_size(trips)) for trips in map_.range.size()))
