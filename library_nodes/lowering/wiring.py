"""Where a node's memlets lead: which may share memory, and whether a status is looked at."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import dace
from dace.sdfg.utils import get_last_view_node

from lingraph.core.operation import Operation
from lingraph.core.sizes import difference, is_fixed, same_shape
from lingraph.core.window import Span, Window


class Container(NamedTuple):
    """The array that a memlet refers to in the end."""

    sdfg: dace.SDFG
    name: str
    #: Whether a view lies between the memlet and this container, so that their indices differ.
    viewed: bool

    @property
    def array(self) -> dace.data.Data:
        return self.sdfg.arrays[self.name]


def wired(node: Operation, windows: Mapping[str, Window]) -> dict[str, Window]:
    """The windows that have edges of their own, leaving out the inputs that are read from an output."""
    return {name: window for name, window in windows.items() if name in node.outputs or window.edge.dst is node}


def rewire(node: Operation, windows: Mapping[str, Window]) -> None:
    """Renames the connectors of the node's edges, for the node that is about to take them over."""
    for connector, window in windows.items():
        if window.edge.dst is node:
            window.edge.dst_conn = connector
        else:
            window.edge.src_conn = connector


def containers(state: dace.SDFGState, edge: Any, is_input: bool) -> Iterator[Container]:
    """The array behind an edge, as each enclosing SDFG knows it, from the inside out."""
    viewed = False
    while True:
        sdfg, name = state.sdfg, edge.data.data
        if isinstance(sdfg.arrays[name], dace.data.View):
            path = state.memlet_path(edge)
            source = get_last_view_node(state, path[0].src if is_input else path[-1].dst)
            name, viewed = source.data if source else name, True
        yield Container(sdfg, name, viewed)
        nested = sdfg.parent_nsdfg_node
        if sdfg.arrays[name].transient or nested is None:
            return
        state = sdfg.parent
        edge = next(iter(state.edges_by_connector(nested, name)))
        is_input = edge.dst is nested


def overlap(state: dace.SDFGState, read: Window, written: Window) -> str:
    """How a read and a write overlap: "none", "exact" for the same elements in the same order, or "possible"."""
    *_, a = containers(state, read.edge, True)
    *_, b = containers(state, written.edge, False)
    if any(isinstance(c.array, dace.data.Reference | dace.data.View) for c in (a, b)):
        return "possible"
    if a.sdfg is not b.sdfg or a.name != b.name:
        return (
            "possible"
            if all(getattr(c.array, "may_alias", False) and not c.array.transient for c in (a, b))
            else "none"
        )
    if a.viewed or b.viewed:
        return "possible"
    if all(map(same_shape, read.spans, written.spans)) and same_shape(read.shape, written.shape):
        return "exact"
    return (
        "none"
        if any(_before(x, y) or _before(y, x) for x, y in zip(read.spans, written.spans, strict=True))
        else "possible"
    )


def _before(a: Span, b: Span) -> bool:
    gap = difference(b.start, a.last)
    return is_fixed(gap, a.step, b.step) and min(gap, a.step, b.step) > 0


def is_observed(state: dace.SDFGState, written: Window) -> bool:
    """Whether the graph reads or returns the array that a node writes."""
    chain = list(containers(state, written.edge, False))
    return not chain[-1].array.transient or any(is_read(container.sdfg, container.name) for container in chain)


def is_read(sdfg: dace.SDFG, name: str) -> bool:
    """Whether any memlet or control flow in the graph reads the array."""
    for state in sdfg.states():
        for node in state.data_nodes():
            if node.data == name and any(not edge.data.is_empty() for edge in state.out_edges(node)):
                return True
    return name in read_by_control_flow(sdfg)


def read_by_control_flow(sdfg: dace.SDFG) -> set[str]:
    """The names that conditions, loop headers and interstate edges read."""
    codes = (code for region in sdfg.all_control_flow_regions() for code in region.get_meta_codeblocks())
    names: set[str] = set().union(*(edge.data.read_symbols() for edge in sdfg.all_interstate_edges()))
    return names.union(*(code.get_free_symbols() for code in codes))
