"""Moves a graph to the GPU: its arrays into device memory, and its maps and tasklets into kernels."""

import copy
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

import dace
from dace.dtypes import GPU_SCHEDULES

from lingraph.core.errors import GraphError
from lingraph.core.operation import Operation
from lingraph.core.sizes import as_size, is_fixed
from lingraph.library_nodes import Transpose
from lingraph.library_nodes.common.environments import LingraphKernels
from lingraph.library_nodes.cuda.small import MOST_LOCAL_BYTES, runs_in_a_thread
from lingraph.library_nodes.lowering.gpu_maps import launch, spread_over_threads
from lingraph.library_nodes.lowering.spaces import is_in_kernel
from lingraph.transforms.sdfg.gpu.host_copies import copy_control_reads_to_host, upload
from lingraph.transforms.sdfg.planning import operations

SEQUENTIAL, GLOBAL = dace.ScheduleType.Sequential, dace.StorageType.GPU_Global


def offload(sdfg: dace.SDFG) -> None:
    """Moves a graph to the GPU. Its array arguments are then expected in GPU memory, and scalars still by value."""
    for _, name, array in sdfg.arrays_recursive():
        if isinstance(array, dace.data.Stream | dace.data.Reference | dace.data.Structure):
            raise GraphError(f"{name} is a {type(array).__name__}, which can't be moved to the GPU")
    for node, _ in operations(sdfg):  # a plan that chose between CPU and GPU no longer holds
        node.planned = {name: value for name, value in node.planned.items() if name != "side"}
    by_value = [
        name for name, array in sdfg.arrays.items() if isinstance(array, dace.data.Scalar) and not array.transient
    ]
    _offload_graph(sdfg, by_value)


def _offload_graph(sdfg: dace.SDFG, given_on_host: Collection[str]) -> None:
    written = sdfg.read_and_write_sets()[1]
    viewed = {
        edge.data.data
        for state in sdfg.states()
        for edge in state.edges()
        if isinstance(edge.dst, dace.nodes.AccessNode) and isinstance(edge.dst.desc(sdfg), dace.data.View)
    }
    on_host = {*given_on_host, *(sdfg.arrays.keys() & sdfg.constants.keys())}
    for name in sorted(on_host):
        if name in written or name in viewed or not isinstance(sdfg.arrays[name], dace.data.Scalar):
            upload(sdfg, name)
    for state in sdfg.states():
        _offload_scope(state, None, on_host)
    kernels = _kernels_using(sdfg)
    on_host |= copy_control_reads_to_host(sdfg, sdfg.arrays.keys() - on_host)
    for name in sdfg.arrays.keys() - on_host:
        if sdfg.arrays[name].transient and len(kernels[name]) == 1 and None not in kernels[name]:
            _keep_in_thread(sdfg.arrays[name])  # only one kernel uses it, so each thread has its own
        else:
            _move_to_gpu(sdfg, name)
    _offload_nested_in(sdfg)


def _offload_nested(state: dace.SDFGState, node: dace.nodes.NestedSDFG) -> None:
    outer = {
        edge.dst_conn if edge.dst is node else edge.src_conn: state.sdfg.arrays[edge.data.data]
        for edge in state.all_edges(node)
        if not edge.data.is_empty()
    }
    if not is_in_kernel(state, node):
        _offload_graph(node.sdfg, [name for name, array in outer.items() if array.storage != GLOBAL])
        return
    for name, array in node.sdfg.arrays.items():
        if name in outer and not isinstance(array, dace.data.Scalar):
            array.storage = outer[name].storage
        else:
            _keep_in_thread(array)
    _offload_nested_in(node.sdfg)


def _offload_nested_in(sdfg: dace.SDFG) -> None:
    for state in sdfg.states():
        for node in state.nodes():
            if isinstance(node, dace.nodes.NestedSDFG):
                _offload_nested(state, node)


def _keep_in_thread(array: dace.data.Data) -> None:
    if array.storage not in (GLOBAL, dace.StorageType.GPU_Shared):
        array.storage = dace.StorageType.Register


def _move_to_gpu(sdfg: dace.SDFG, name: str) -> None:
    array = sdfg.arrays[name]
    if isinstance(array, dace.data.Scalar):  # DaCe would pass it by value
        sdfg.arrays[name] = array = dace.data.Array(array.dtype, (1,), array.transient, lifetime=array.lifetime)
    array.storage = GLOBAL


def _offload_scope(state: dace.SDFGState, scope: dace.nodes.MapEntry | None, on_host: Collection[str]) -> None:
    """Keeps this scope on the host, and makes a kernel of each thing in it."""
    for node in list(state.scope_children()[scope]):
        for edge in state.out_edges(node) if isinstance(node, dace.nodes.Tasklet) else ():
            _store_between_tasklets(state, edge)
    for node in list(state.scope_children()[scope]):
        if isinstance(node, dace.nodes.MapEntry):
            _offload_map(state, node, on_host)
        elif isinstance(node, dace.nodes.Tasklet) and any(not edge.data.is_empty() for edge in state.all_edges(node)):
            if any(name.startswith(LingraphKernels.__module__) for name in node.environments):
                raise GraphError(f"{node.label!r} was expanded for the CPU; give the graph as it was before lg.expand")
            launch(state, node, 1, 1)
        elif isinstance(node, dace.nodes.AccessNode) and (node.data not in on_host or not node.desc(state).transient):
            for edge in state.out_edges(node):
                _copy_by_kernel(state, edge)


def _store_between_tasklets(state: dace.SDFGState, edge: Any) -> None:
    if isinstance(edge.dst, dace.nodes.Tasklet) and not edge.data.is_empty():
        access = state.add_access(edge.data.data)
        state.remove_edge(edge)
        state.add_edge(edge.src, edge.src_conn, access, None, edge.data)
        state.add_edge(access, None, edge.dst, edge.dst_conn, copy.deepcopy(edge.data))


def _copy_by_kernel(state: dace.SDFGState, edge: Any) -> None:
    """Replaces a copy by a kernel, since DaCe's strided copies exceed a grid's limits. Those that reshape stay."""
    is_copy = isinstance(edge.dst, dace.nodes.AccessNode) and "views" not in (edge.src_conn, edge.dst_conn)
    if not is_copy or edge.data.is_empty() or edge.src.data in state.sdfg.constants:
        return
    subsets = edge.data.get_src_subset(edge, state), edge.data.get_dst_subset(edge, state)
    source, target = (
        dace.Memlet(data=end.data, subset=copy.deepcopy(subset) or dace.subsets.Range.from_array(end.desc(state)))
        for end, subset in zip((edge.src, edge.dst), subsets, strict=True)
    )
    target.wcr = edge.data.wcr
    node = Transpose("copy", axes=range(sum(extent != 1 for extent in source.subset.size())))
    state.add_edge(edge.src, None, node, "_inp", source)
    state.add_edge(node, "_out", edge.dst, None, target)
    try:
        node.windows(state)
    except GraphError:
        state.remove_node(node)
    else:
        state.remove_edge(edge)


def _offload_map(state: dace.SDFGState, entry: dace.nodes.MapEntry, on_host: Collection[str]) -> None:
    inside, is_dynamic = list(_within(state, entry)), bool(dace.sdfg.dynamic_map_inputs(state, entry))
    if entry.map.schedule not in GPU_SCHEDULES and not all(_suits_a_thread(*pair) for pair in inside):
        if is_dynamic:
            raise GraphError(
                f"the map {entry.label!r} reads its range from an array, and holds work too large for a thread"
            )
        entry.map.schedule = SEQUENTIAL
        _offload_scope(state, entry, on_host)
        return
    for node, _ in inside:
        if isinstance(node, dace.nodes.MapEntry) and node.map.schedule not in GPU_SCHEDULES:
            node.map.schedule = SEQUENTIAL
    if entry.map.schedule in GPU_SCHEDULES:
        return
    if entry.map.schedule == SEQUENTIAL or is_dynamic or entry.map.range.num_elements() == 1:
        entry.map.schedule = SEQUENTIAL
        launch(state, entry, 1, 1)
    else:
        spread_over_threads(state, entry)


def _within(state: dace.SDFGState, entry: dace.nodes.MapEntry) -> Iterator[tuple[Any, Any]]:
    """Each node in a map, at any depth, and its state."""
    for node in state.scope_subgraph(entry, include_entry=False, include_exit=False).nodes():
        yield node, state
        if isinstance(node, dace.nodes.NestedSDFG):
            yield from node.sdfg.all_nodes_recursive()


def _suits_a_thread(node: Any, state: dace.SDFGState) -> bool:
    if isinstance(node, Operation):
        windows = node.windows(state)
        return runs_in_a_thread(node, node.implementation, *(windows[name].type for name in node.inputs))
    if isinstance(node, dace.nodes.AccessNode) and (array := node.desc(state)).transient:
        size = as_size(array.total_size, state.sdfg.constants)
        return isinstance(array, dace.data.View) or (is_fixed(size) and size * array.dtype.bytes <= MOST_LOCAL_BYTES)
    return True


def _kernels_using(sdfg: dace.SDFG) -> dict[str, set[dace.nodes.MapEntry | None]]:
    """The kernels that use each array, where None stands for the host."""
    kernels = defaultdict(set)
    for state in sdfg.states():
        scopes = state.scope_dict()
        for edge in state.edges():
            for node in (edge.src, edge.dst):
                scope = scopes[node]
                while scope and scope.map.schedule != dace.ScheduleType.GPU_Device:
                    scope = scopes[scope]
                kernels[node.data if isinstance(node, dace.nodes.AccessNode) else edge.data.data].add(scope)
    return kernels
