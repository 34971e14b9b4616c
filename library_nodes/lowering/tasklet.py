"""The tasklet around a kernel call."""

from __future__ import annotations

import dace

from lingraph.core.operation import Operation
from lingraph.core.window import Window
from lingraph.library_nodes.common import cpp
from lingraph.library_nodes.lowering import error_context
from lingraph.library_nodes.lowering.request import Request
from lingraph.library_nodes.lowering.spaces import ExecutionSpace
from lingraph.library_nodes.lowering.wiring import rewire, wired


def kernel_tasklet(request: Request, call: str, cause: str = "none") -> dace.nodes.Tasklet:
    """Runs `call` once the memlets are known to be in bounds. `cause` is what a positive status means."""
    node, state, windows, _, space, _ = request
    own, variables = wired(node, windows), error_context.scope_variables(state, node)
    lines = [error_context.declaration(node.describe(), cause, variables, space is ExecutionSpace.THREAD)]
    lines += (f"if ({test})" for test in bounds_tests(own))

    def pointers(names: tuple[str, ...]) -> dict[str, dace.pointer]:
        arrays = state.sdfg.arrays
        return {
            cpp.pointer(name): dace.pointer(arrays[own[name].edge.data.data].dtype) for name in names if name in own
        }

    code = "\n".join([*implied_pointers(node, windows), *lines, call or ";"])
    tasklet = dace.nodes.Tasklet(
        cpp.identifier(node.name), pointers(node.inputs), pointers(node.outputs), code, dace.Language.CPP
    )
    rewire(node, {cpp.pointer(name): window for name, window in own.items()})
    return tasklet


def bounds_tests(windows: dict[str, Window]) -> list[str]:
    """The C++ tests for those memlets that can't be shown to be in bounds while compiling."""
    tests = (
        error_context.bounds_test(w.spans, f"the memlet [{w.edge.data.subset}] of {name}")
        for name, w in windows.items()
    )
    return [test for test in tests if test]


def implied_pointers(node: Operation, windows: dict[str, Window]) -> list[str]:
    """C++ that declares the pointers of unwired inputs, which are read from an output."""
    names = windows.keys() - wired(node, windows).keys()
    return [f"auto {cpp.pointer(name)} = {cpp.pointer(node.accumulators()[name])};" for name in sorted(names)]
