"""From the code for one thread to a kernel, or inside a kernel to a loop."""

import copy
import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import dace

from lingraph.core.sizes import Size, is_fixed, pieces
from lingraph.core.values import ArrayType
from lingraph.library_nodes.common import cpp
from lingraph.library_nodes.lowering import error_context
from lingraph.library_nodes.lowering.gpu_maps import WARP, block_size, launch
from lingraph.library_nodes.lowering.nest import Nest
from lingraph.library_nodes.lowering.request import Request
from lingraph.library_nodes.lowering.tasklet import bounds_tests, implied_pointers, kernel_tasklet

THREAD = "_lg_thread"
#: Given as the implementation when one thread must do all the work, in order and without scratch arrays.
SERIAL = "serial"


class Stage(NamedTuple):
    """Code for each THREAD below a count. The next stage sees what all wrote."""

    threads: Size
    lines: Sequence[str]
    writes: Sequence[str]
    block: int = 8 * WARP


class Kernels(NamedTuple):
    """The GPU code of one node: stages that run one after another, and their scratch arrays."""

    stages: Sequence[Stage]
    #: Temporary arrays, which the stages refer to by name, like connectors.
    scratch: Mapping[str, ArrayType] = {}
    #: Whether later steps would be unsafe after a failure here, so that the host must wait for the outcome.
    is_guard: bool = False


def _indented(lines: Sequence[str]) -> str:
    return "{\n" + textwrap.indent("\n".join(lines), "    ") + "\n}"


def in_whole_warps(threads: Size) -> Size:
    """The count for a stage whose threads work together, so that all of a warp must take part."""
    return pieces(threads, WARP) * WARP


def function_of(indices: Sequence[str], lines: Sequence[str], *others: str) -> str:
    """A C++ lambda that takes some indices, and then the `others`, which come with their types."""
    parameters = ", ".join([*(f"lg::Index {name}" for name in indices), *others])
    return f"[&]({parameters}) LG_INLINE_LAMBDA {_indented(lines)}"


def in_this_thread(request: Request, work: Kernels) -> dace.nodes.Tasklet:
    """A tasklet that runs each stage as a loop, for a node that is already inside a kernel."""
    loops = [
        f"for (lg::Index {THREAD} = 0; {THREAD} < {cpp.size(stage.threads)}; ++{THREAD}) {_indented(stage.lines)}"
        for stage in work.stages
        if stage.threads != 0
    ]
    return kernel_tasklet(request, _indented(loops))


def launched(request: Request, work: Kernels) -> dace.nodes.NestedSDFG:
    """A nested SDFG that launches each stage as a GPU map."""
    nest, node = Nest(request), request.node
    variables = error_context.scope_variables(request.state, node)
    for name, type_ in work.scratch.items():
        nest.add_temporary(name, type_)
    if tests := bounds_tests(nest.windows):
        checks = f"{error_context.declaration(node.describe(), 'none', variables)}\n{' && '.join(tests)};"
        error_context.add_tasklet(nest.add_state(), "guard", checks)
    preamble = [
        *implied_pointers(node, request.windows),
        error_context.declaration(node.describe(), "none", variables, in_kernel=True),
    ]
    for stage in work.stages:
        if stage.threads != 0:
            _add_kernel(nest, stage, preamble)
    if work.is_guard:
        error_context.add_tasklet(nest.add_state(), "wait", "lg::cuda::wait();")
    if not nest.last:
        nest.add_state()
    return nest.close()


def _add_kernel(nest: Nest, stage: Stage, preamble: list[str]) -> None:
    block = block_size(stage.threads, stage.block)
    index = f"const lg::Index {THREAD} = lg::Index(_lg_block) * {block} + _lg_lane;"
    code = "\n".join([*preamble, index, f"if ({THREAD} < {cpp.size(stage.threads)}) {_indented(stage.lines)}"])
    state, words = nest.add_state(), set(re.findall(r"\w+", code))
    tasklet = state.add_tasklet(cpp.identifier(nest.node.name), {}, {}, code, dace.Language.CPP, side_effects=True)
    for name, memlet in nest.memlets.items():
        connector, pointer = cpp.pointer(name), dace.pointer(nest.sdfg.arrays[memlet.data].dtype)
        if name in stage.writes:
            tasklet.add_out_connector(connector, pointer)
            state.add_edge(tasklet, connector, state.add_write(memlet.data), None, copy.deepcopy(memlet))
        elif connector in words:
            tasklet.add_in_connector(connector, pointer)
            state.add_edge(state.add_read(memlet.data), None, tasklet, connector, copy.deepcopy(memlet))
    launch(state, tasklet, pieces(_in_64_bits(stage.threads), block), block)


def _in_64_bits(size: Size) -> Size:
    """A size that is computed in 64 bits. DaCe would otherwise use the dtypes of its symbols."""
    return size if is_fixed(size) else size.xreplace({x: dace.symbolic.int64(x) for x in size.free_symbols})
