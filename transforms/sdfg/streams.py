"""Makes arrays of streams work on the CPU, where DaCe allocates a single stream for them."""

from typing import Any

import dace

from lingraph.core.errors import GraphError
from lingraph.library_nodes.common.environments import LingraphStreams


def lower_stream_arrays(sdfg: dace.SDFG) -> None:
    """Turns each into an array of lg::StreamSlot, which pushes when assigned and pops when read."""
    for graph in sdfg.all_sdfgs_recursive():
        streams = {
            name: a for name, a in graph.arrays.items() if isinstance(a, dace.data.Stream) and a.is_stream_array()
        }
        for name, stream in streams.items():
            slot = dace.opaque(f"lg::StreamSlot<{stream.dtype.ctype}>")
            graph.arrays[name] = dace.data.Array(
                slot, stream.shape, stream.transient, storage=dace.StorageType.CPU_Heap
            )
        for state in graph.states():
            for access in state.data_nodes():
                for edge in state.all_edges(access) if access.data in streams else ():
                    for leaf in state.memlet_tree(edge).leaves() if not edge.data.is_empty() else ():
                        _connect(leaf, access.data, streams[access.data].dtype, pops=edge.src is access)


def _connect(edge: Any, name: str, dtype: dace.typeclass, pops: bool) -> None:
    node, connector = (edge.dst, edge.dst_conn) if pops else (edge.src, edge.src_conn)
    connectors = node.in_connectors if pops else node.out_connectors
    if isinstance(node, dace.nodes.NestedSDFG):
        connectors[connector] = dace.typeclass(None)
        return
    one_at_a_time = edge.data.subset.num_elements() == 1 and (edge.data.dynamic or edge.data.volume == 1)
    if not (isinstance(node, dace.nodes.Tasklet) and node.language == dace.Language.Python and one_at_a_time):
        raise GraphError(
            f"{name} is an array of streams, which only Python tasklets can use, one element at a time; {node} can't"
        )
    node.environments = {*node.environments, LingraphStreams.full_class_path()}  # type: ignore[attr-defined]
    del connectors[connector]
    if pops and not edge.data.dynamic:
        # One pop, however often the code names the value.
        edge.dst_conn = f"_lg_stream_{connector}"
        node.code = dace.properties.CodeBlock(
            f"{connector} = dace.{dtype.to_string()}({edge.dst_conn})\n{node.code.as_string}"
        )
    connectors[edge.dst_conn if pops else connector] = dace.typeclass(None)
    edge.data.dynamic = True  # so that DaCe refers to the slot instead of copying it
