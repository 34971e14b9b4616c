"""Privatization: gives each iteration of a parallel map its own copy of a temporary that it uses as scratch space."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import dace
from dace.sdfg.nodes import AccessNode, MapEntry

from lingraph.core.errors import GraphError
from lingraph.library_nodes.lowering.wiring import read_by_control_flow

SCOPE = dace.AllocationLifetime.Scope


class Use(NamedTuple):
    """An access node of a temporary, and where it is."""

    state: dace.SDFGState
    node: AccessNode
    #: The maps around it, outermost first.
    maps: tuple[MapEntry, ...]


def privatize(sdfg: dace.SDFG) -> None:
    """Gives each iteration of a map its own copy of a scratch array.

    DaCe allocates an array once around all its uses, so the threads of two maps that use it would share it.
    """
    for graph in sdfg.all_sdfgs_recursive():
        uses = defaultdict(list)
        for state in graph.states():
            for node in state.data_nodes():
                array = node.desc(graph)
                if array.transient and isinstance(array, dace.data.Array | dace.data.Scalar):
                    uses[node.data].append(Use(state, node, _maps_around(state, node)))
        for name, found in uses.items():
            if any(use.maps for use in found):
                _privatize_array(graph, name, found)


def _privatize_array(sdfg: dace.SDFG, name: str, uses: Sequence[Use]) -> None:
    """Renames it in the outermost maps whose iterations share it as scratch space. Then DaCe allocates it in those."""
    is_tested = name in read_by_control_flow(sdfg)
    is_scoped = sdfg.arrays[name].lifetime == SCOPE and not is_tested
    scratch: dict[MapEntry, list[Use]] = {}
    others = []
    for use in uses:
        for entry in use.maps:
            inside = [other for other in uses if entry in other.maps]
            if not (is_scoped and len(inside) == len(uses)) and _is_scratch(name, entry, inside):
                scratch[entry] = inside
                break
        else:
            others.append(use)
    loses_writes = (is_tested or _subsets(others, writing=False)) and not _subsets(others, writing=True)
    for entry, inside in scratch.items():
        is_view = isinstance(sdfg.arrays[name], dace.data.View)
        if not is_view and (loses_writes or not _reads_only_its_own(inside)):
            raise GraphError(
                f"the iterations of the map {entry.label!r} all write the same elements of {name}, and would race, "
                "because it may also carry values into or out of that map. Give the map a temporary of its own, or "
                "lead the memlets of what it shares through its entry and exit."
            )
        _privatize_array(sdfg, _rename(name, entry, inside), inside)


def _maps_around(state: dace.SDFGState, node: dace.nodes.Node) -> tuple[MapEntry, ...]:
    entry = state.entry_node(node)
    return (*_maps_around(state, entry), *[entry] * isinstance(entry, MapEntry)) if entry else ()


def _subsets(uses: Sequence[Use], writing: bool) -> list[Any]:
    """The subsets that the uses overwrite if `writing`, and else read. A write-conflict resolution reads."""
    found = []
    for state, node, _ in uses:
        whole = dace.subsets.Range.from_array(node.desc(state))
        for edge in state.all_edges(node):
            side = edge.data.get_dst_subset if edge.dst is node else edge.data.get_src_subset
            if not edge.data.is_empty() and writing == (edge.dst is node and not edge.data.wcr):
                found.append(side(edge, state) or whole)
        found += [whole] * (writing and node.setzero)
    return found


def _is_scratch(name: str, entry: MapEntry, inside: Sequence[Use]) -> bool:
    """Whether iterations that may run at once write the same elements, and no memlet leads into or out of the map."""
    state, node, _ = inside[0]
    if entry.map.schedule == dace.ScheduleType.Sequential or entry.map.range.num_elements() == 1:
        return False
    if any(edge.data.data == name for edge in (*state.in_edges(entry), *state.out_edges(state.exit_node(entry)))):
        return False
    if isinstance(node.desc(state), dace.data.View):  # each iteration writes its pointer
        return True
    return any(subset.free_symbols.isdisjoint(entry.map.params) for subset in _subsets(inside, writing=True))


def _reads_only_its_own(uses: Sequence[Use]) -> bool:
    written = functools.reduce(dace.subsets.bounding_box_union, _subsets(uses, writing=True))
    whole = dace.subsets.Range.from_array(uses[0].node.desc(uses[0].state))
    return written.covers(whole) or all(map(written.covers, _subsets(uses, writing=False)))


def _rename(name: str, entry: MapEntry, inside: Sequence[Use]) -> str:
    state = inside[0].state
    array = state.sdfg.arrays[name].clone()
    array.lifetime = SCOPE
    own: str = state.sdfg.add_datadesc(name, array, find_new_name=True)
    for use in inside:
        use.node.data = own
    for edge in state.scope_subgraph(entry).edges():
        if edge.data.data == name:
            edge.data.data = own
    return own
