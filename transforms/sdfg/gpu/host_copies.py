"""Copies of an array in the other execution space: for the host's branches to read, and for kernels to read."""

from collections.abc import Collection

import dace

from lingraph.library_nodes.lowering.wiring import read_by_control_flow


def upload(sdfg: dace.SDFG, name: str) -> None:
    """Makes the graph work on a copy of an argument or constant, made as it starts."""
    copy = _add_copy(sdfg, name, "gpu")
    for state in sdfg.states():
        for node in state.data_nodes():
            node.data = copy if node.data == name else node.data
        for edge in state.edges():
            edge.data.data = copy if edge.data.data == name else edge.data.data
    _rename_in_control_flow(sdfg, name, copy)
    _copy(new_start(sdfg), name, copy)


def copy_control_reads_to_host(sdfg: dace.SDFG, on_gpu: Collection[str]) -> set[str]:
    """Has conditions and assignments read host copies, which are renewed after each write. Gives their names."""
    host_copies = set()
    for name in sorted(read_by_control_flow(sdfg).intersection(on_gpu)):
        host_copies.add(copy := _add_copy(sdfg, name, "host"))
        _rename_in_control_flow(sdfg, name, copy)
        for state in list(sdfg.states()):
            if any(node.data == name and state.in_degree(node) for node in state.data_nodes()):
                _copy(state.parent_graph.add_state_after(state, f"fetch_{name}"), name, copy)
        array = sdfg.arrays[name]
        if not array.transient or array.lifetime == dace.AllocationLifetime.Persistent:
            _copy(new_start(sdfg), name, copy)
    return host_copies


def _add_copy(sdfg: dace.SDFG, name: str, space: str) -> str:
    array = sdfg.arrays[name].clone()
    array.transient, array.storage = True, dace.StorageType.Default
    if array.lifetime == dace.AllocationLifetime.Persistent:
        array.lifetime = dace.AllocationLifetime.SDFG
    return str(sdfg.add_datadesc(f"{name.strip('_')}_on_{space}", array, find_new_name=True))


def new_start(sdfg: dace.SDFG) -> dace.SDFGState:
    """Adds a first state. Unlike with `add_state_before`, it stays out of any loop that returns to the first block."""
    first, state = sdfg.start_block, sdfg.add_state(is_start_block=True)
    sdfg.add_edge(state, first, dace.InterstateEdge())
    return state


def _copy(state: dace.SDFGState, source: str, target: str) -> None:
    memlet = state.sdfg.make_array_memlet(source)
    memlet.other_subset = dace.subsets.Range.from_array(state.sdfg.arrays[target])
    state.add_nedge(state.add_read(source), state.add_write(target), memlet)


def _rename_in_control_flow(sdfg: dace.SDFG, old: str, new: str) -> None:
    for edge in sdfg.all_interstate_edges():
        edge.data.replace_dict({old: new}, replace_keys=False)
    for region in sdfg.all_control_flow_regions():
        region.replace_meta_accesses({old: new})
