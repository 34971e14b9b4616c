"""The CUDA back end. A node becomes kernels, a library call from the host, or a loop inside a kernel."""

import functools

import dace

from lingraph.core.errors import GraphError
from lingraph.core.operation import Operation
from lingraph.core.window import Window
from lingraph.library_nodes.cuda.large import is_plain_solve, library_call, solve_call, transpose_call
from lingraph.library_nodes.cuda.launch import SERIAL, Kernels, in_this_thread, launched
from lingraph.library_nodes.cuda.loops import (
    copy_kernels,
    cumsum_kernels,
    elementwise_kernels,
    scatter_kernels,
    unrolled_kernels,
)
from lingraph.library_nodes.cuda.reduce import map_reduce_kernels, reduce_kernels
from lingraph.library_nodes.cuda.small import THREAD_RULE, default_kernel, own_kernels, runs_in_a_thread, small_kernel
from lingraph.library_nodes.cumsum import Cumsum
from lingraph.library_nodes.elementwise import Elementwise, MapReduce
from lingraph.library_nodes.expansion import ANY_DEVICE, GPU_LIBRARIES
from lingraph.library_nodes.lowering.expand import BACKENDS, Backend
from lingraph.library_nodes.lowering.request import Request
from lingraph.library_nodes.lowering.spaces import ExecutionSpace
from lingraph.library_nodes.lowering.tasklet import kernel_tasklet
from lingraph.library_nodes.reduce import Reduce
from lingraph.library_nodes.scatter import Scatter
from lingraph.library_nodes.transpose import Transpose
from lingraph.library_nodes.unrolled import Unrolled


@functools.singledispatch
def kernels(node: Operation, windows: dict[str, Window], implementation: str) -> Kernels | str:
    """The kernels of a node that is no matrix node, or a C++ statement for the host. Each such class registers its own.

    Inside a kernel, the implementation is SERIAL.
    """
    raise GraphError(f"{node.describe()} has no code for the GPU")


kernels.register(Elementwise, elementwise_kernels)
kernels.register(MapReduce, map_reduce_kernels)
kernels.register(Reduce, reduce_kernels)
kernels.register(Cumsum, cumsum_kernels)
kernels.register(Scatter, scatter_kernels)
kernels.register(Unrolled, unrolled_kernels)


@kernels.register
def _transpose(node: Transpose, windows: dict[str, Window], implementation: str) -> Kernels | str:
    source, target = windows["_inp"], windows["_out"]
    order, rank = node.order(source.type), len(source.shape)
    if (
        implementation in GPU_LIBRARIES
        and source.dtype.kind in "fc"
        and order == [*range(rank - 2), rank - 1, rank - 2]
    ):
        return transpose_call(windows, node.conjugate, implementation)
    return copy_kernels(tuple(source.strides[axis] for axis in order), target, node.conjugate)


def _kernel_for(request: Request) -> str:
    """The kind of kernel that runs a matrix node."""
    if request.space is ExecutionSpace.THREAD:
        return "tiles"
    if request.implementation not in ANY_DEVICE:
        return "library"
    if chosen := request.node.configuration.kernel:
        return chosen if chosen in own_kernels(request.chain) else "library"
    return default_kernel(request.chain)


def _runs_whole(request: Request) -> bool:
    node, _, windows, implementation, space, chain = request
    inputs = (windows[name].type for name in node.inputs)
    if space is ExecutionSpace.THREAD and not runs_in_a_thread(node, implementation, *inputs):
        raise GraphError(f"{node.describe()} is in a GPU map, where only {THREAD_RULE} can run")
    return bool(chain) and (_kernel_for(request) != "library" or is_plain_solve(request))


def _lower(request: Request, is_whole: bool) -> dace.nodes.CodeNode:
    node, _, windows, implementation, space, chain = request
    work: Kernels | str
    if chain and (kind := _kernel_for(request)) != "library":
        work = small_kernel(request, kind)
    elif chain:
        work = solve_call(request) if is_whole else library_call(request)
    else:
        work = kernels(node, windows, SERIAL if space is ExecutionSpace.THREAD else implementation)
    if isinstance(work, str):
        return kernel_tasklet(request, work, *request.causes()[-1:])
    return (in_this_thread if space is ExecutionSpace.THREAD else launched)(request, work)


BACKENDS["cuda"] = Backend(_runs_whole, _lower)
