"""The CPU back end. A node becomes a tasklet with one call."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Mapping

import dace

from lingraph.core.errors import GraphError
from lingraph.core.operation import Operation
from lingraph.core.sizes import Size, nominal
from lingraph.core.window import Window
from lingraph.library_nodes.callback import Callback
from lingraph.library_nodes.common import cpp
from lingraph.library_nodes.cpu.large import large_call, tuned
from lingraph.library_nodes.cpu.loops import elementwise_call, map_reduce_call
from lingraph.library_nodes.cpu.reduce import reduction_call
from lingraph.library_nodes.cpu.small import fits_on_tiles, is_small, small_call
from lingraph.library_nodes.cpu.unrolled import unrolled_call
from lingraph.library_nodes.cumsum import Cumsum
from lingraph.library_nodes.elementwise import Elementwise, MapReduce
from lingraph.library_nodes.expansion import ANY_DEVICE
from lingraph.library_nodes.lowering.expand import BACKENDS, Backend
from lingraph.library_nodes.lowering.request import Request
from lingraph.library_nodes.lowering.tasklet import kernel_tasklet
from lingraph.library_nodes.nonzero import Nonzero
from lingraph.library_nodes.reduce import Reduce
from lingraph.library_nodes.routine import Routine
from lingraph.library_nodes.scatter import Scatter
from lingraph.library_nodes.transpose import Transpose
from lingraph.library_nodes.unrolled import Unrolled


@functools.singledispatch
def kernel_call(node: Operation, windows: dict[str, Window]) -> str:
    """The C++ statement that runs a node which is no matrix node. Each such class registers its own."""
    raise GraphError(f"{node.describe()} has no code for the CPU")


kernel_call.register(Elementwise, elementwise_call)
kernel_call.register(MapReduce, map_reduce_call)
kernel_call.register(Reduce, reduction_call)
kernel_call.register(Unrolled, unrolled_call)


@kernel_call.register
def _transpose(node: Transpose, windows: dict[str, Window]) -> str:
    source, target = windows["_inp"], windows["_out"]
    axes = cpp.axes(target.shape, [source.strides[axis] for axis in node.order(source.type)], target.strides)
    arguments = cpp.elements("_inp"), cpp.elements("_out"), axes, cpp.flag("conjugate", node.conjugate)
    return cpp.call(f"{cpp.primitives(source.dtype)}::transpose", *arguments)


@kernel_call.register
def _cumsum(node: Cumsum, windows: dict[str, Window]) -> str:
    source, target = windows["_in"], windows["_out"]
    axes = (cpp.axis(*axis) for axis in zip(source.shape, source.strides, target.strides, strict=True))
    return cpp.call("lg::cumsum", cpp.CONTEXT, cpp.elements("_in"), cpp.elements("_out"), *axes)


def _vector(name: str, windows: Mapping[str, Window]) -> str:
    (length,), (stride,) = windows[name].shape, windows[name].strides
    return f"lg::column({cpp.pointer(name)}, {cpp.extent(length)}, {cpp.size(stride)})"


@kernel_call.register
def _scatter(node: Scatter, windows: dict[str, Window]) -> str:
    vectors = (_vector(name, windows) for name in node.inputs + node.outputs)
    return cpp.call("lg::scatter", cpp.CONTEXT, *vectors, cpp.flag("add", node.add))


@kernel_call.register
def _nonzero(node: Nonzero, windows: dict[str, Window]) -> str:
    return cpp.call("lg::nonzero", _vector("_mask", windows), _vector("_positions", windows), cpp.pointer("_count"))


def _python_call(function: str, settings: Iterable[int], work: Size, windows: Mapping[str, Window]) -> str:
    def operand(name: str, x: Window) -> str:
        layout = cpp.extents(x.shape), cpp.braces(map(cpp.size, x.strides))
        return cpp.braces([cpp.pointer(name), cpp.string(x.dtype.name), str(x.dtype.itemsize), *layout])

    operands = cpp.braces(itertools.starmap(operand, windows.items()))
    numbers = cpp.braces(map(str, settings)), f"{nominal(work):.1f}"
    return cpp.call("lg::callback", cpp.CONTEXT, cpp.string(function), *numbers, operands)


@kernel_call.register
def _routine(node: Routine, windows: dict[str, Window]) -> str:
    operands = {name: windows[name] for name in ("_in", "_out")}
    return _python_call(node.function, [node.length, *node.ranks], node.flops(windows["_in"].type), operands)


@kernel_call.register
def _callback(node: Callback, windows: dict[str, Window]) -> str:
    operands = {name: windows[name] for name in (*node.inputs[1:], *node.outputs[1:])}
    return f"{{ {_python_call('', [node.number], 0, operands)} *{cpp.pointer('_done')} = true; }}"


def _uses_tiles(request: Request) -> bool:
    node, chain = request.node, request.chain
    if not chain or request.implementation not in ANY_DEVICE:
        return False
    if (kernel := node.configuration.kernel) == "tiles" and not fits_on_tiles(chain):
        raise GraphError(f"{node.describe()} is pinned to tiles, but its matrices are too large or not of fixed size")
    return kernel == "tiles" if kernel else is_small(chain)


def _lower(request: Request, on_tiles: bool) -> dace.nodes.Tasklet:
    node, _, windows, implementation, _, chain = request
    chosen = node.configuration
    if on_tiles:
        call, definition = small_call(request)
        tasklet = kernel_tasklet(request, tuned(call, chosen))
        tasklet.code_global = dace.properties.CodeBlock(definition, dace.Language.CPP)
        return tasklet
    call = large_call(chain[0], windows, implementation, chosen) if chain else kernel_call(node, windows)
    return kernel_tasklet(request, tuned(call, chosen), *request.causes())


BACKENDS["cpu"] = Backend(_uses_tiles, _lower)
