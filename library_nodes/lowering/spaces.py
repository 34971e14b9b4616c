"""Whether a node runs on the CPU or the GPU."""

import enum
from collections.abc import Mapping

import dace
from dace.sdfg.scope import is_devicelevel_gpu

from lingraph.core.operation import Operation
from lingraph.core.window import Window
from lingraph.library_nodes.expansion import ANY_DEVICE, GPU_LIBRARIES


class ExecutionSpace(enum.Enum):
    """Where a node's code runs. Each member's value is the storage of its temporaries."""

    CPU = dace.StorageType.CPU_Heap
    #: The host starts kernels and calls libraries.
    GPU = dace.StorageType.GPU_Global
    #: Inside a kernel, so one thread does all.
    THREAD = dace.StorageType.Register


def is_in_kernel(state: dace.SDFGState, node: dace.nodes.Node | None) -> bool:
    """Whether the node runs inside a GPU kernel, or if it is None, whether the whole state does."""
    if node is not None:
        return bool(is_devicelevel_gpu(state.sdfg, state, node))
    nested = state.sdfg.parent_nsdfg_node
    return nested is not None and is_in_kernel(state.sdfg.parent, nested)


def is_on_gpu(state: dace.SDFGState, window: Window) -> bool:
    """Whether the window's array is in the GPU's global memory."""
    return bool(state.sdfg.arrays[window.edge.data.data].storage == dace.StorageType.GPU_Global)


def execution_space(
    node: Operation, state: dace.SDFGState, windows: Mapping[str, Window], implementation: str
) -> ExecutionSpace:
    """Where a node runs: on the CPU, on the GPU by launches from the host, or in one thread of a kernel."""
    if is_in_kernel(state, node):
        return ExecutionSpace.THREAD
    if "cuda" not in node.backends:
        return ExecutionSpace.CPU
    if implementation not in ANY_DEVICE:
        return ExecutionSpace.GPU if implementation in GPU_LIBRARIES else ExecutionSpace.CPU
    if chosen := node.configuration.side:
        return ExecutionSpace[chosen.upper()]
    return ExecutionSpace.GPU if any(is_on_gpu(state, window) for window in windows.values()) else ExecutionSpace.CPU
