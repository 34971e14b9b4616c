"""Wraps a node that can't be lifted, so that a gradient is refused only if it has to pass through it."""

import copy
from typing import Any

import dace

from lingraph.core.layout import Layout
from lingraph.core.structure import Opaque
from lingraph.core.values import apply
from lingraph.transforms.lift.frame import Frame, NotLiftable


def read_opaque(frame: Frame, state: dace.SDFGState, node: Any, cause: NotLiftable) -> None:
    """Wraps a node or a whole map that can't be lifted as an Opaque step, which runs but has no derivative."""
    if state.entry_node(node):  # the whole map is wrapped instead
        raise cause
    is_map = isinstance(node, dace.nodes.MapEntry)
    nodes, last = (state.scope_subgraph(node).nodes(), state.exit_node(node)) if is_map else ([node], node)
    description = f"{node} in state {state.label!r} can't be differentiated, because of {cause}"
    reads, writes = (
        [edge for edge in edges if not edge.data.is_empty()] for edges in (state.in_edges(node), state.out_edges(last))
    )
    ends = [*(edge.dst for edge in writes), *(edge.src for edge in reads)]
    if isinstance(node, dace.nodes.AccessNode) or not all(_is_plain(frame, end) for end in ends) or not writes:
        raise NotLiftable(description)

    sdfg, shared = dace.SDFG("opaque"), list(dict.fromkeys(end.data for end in ends))
    private = [other.data for other in nodes if isinstance(other, dace.nodes.AccessNode)]
    private += [edge.data.data for edge in state.all_edges(*nodes) if edge.data.data]
    for name in dict.fromkeys([*shared, *private]):
        array = copy.deepcopy(frame.sdfg.arrays[name])
        if name in shared:
            array = dace.data.Array(array.dtype, Frame(frame.sdfg, frame.memory, frame.tally).shape(array.shape))
        sdfg.add_datadesc(name, array)
    for target, code in frame.sdfg.global_code.items():
        sdfg.append_global_code(code.as_string, target)
    inner = sdfg.add_state()
    new = {other: copy.deepcopy(other) for other in nodes}
    for edge in dict.fromkeys(state.all_edges(*nodes)):
        if (edge.src in new and edge.dst in new) or not edge.data.is_empty():
            source = new.get(edge.src) or inner.add_read(edge.src.data)
            target = new.get(edge.dst) or inner.add_write(edge.dst.data)
            inner.add_edge(source, edge.src_conn, target, edge.dst_conn, copy.deepcopy(edge.data))
    for name in sorted(sdfg.free_symbols):
        sdfg.symbols.setdefault(name, frame.sdfg.symbols.get(name, dace.int64))

    symbols = tuple((name, frame.size(name)) for name in sorted(sdfg.free_symbols))
    whole = [(frame.slot(name), type_ := frame.type_of(name), Layout.dense(type_.shape)) for name in shared]
    opaque = Opaque(sdfg, tuple(shared), len({edge.dst.data for edge in writes}), symbols, description)
    for access, value in zip(whole, apply(opaque, *(frame.memory.read(*access) for access in whole)), strict=False):
        frame.memory.write(*access, value)


def _is_plain(frame: Frame, node: Any) -> bool:
    if not isinstance(node, dace.nodes.AccessNode) or isinstance(node.desc(frame.sdfg), dace.data.View):
        return False
    return frame.layout_of(node.data).is_dense and not any(node.desc(frame.sdfg).offset)
