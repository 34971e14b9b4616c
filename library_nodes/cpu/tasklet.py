"""The tasklet around a kernel call."""

from __future__ import annotations

import dace

from lingraph.core.operation import Operation
from lingraph.core.sizes import symbols_in
from lingraph.core.window import Window
from lingraph.library_nodes.cpu import cpp
from lingraph.library_nodes.wiring import rewire, wired


def kernel_tasklet(
    node: Operation, state: dace.SDFGState, windows: dict[str, Window], call: str, cause: str = "none"
) -> dace.nodes.Tasklet:
    """Runs `call` once the memlets are known to be in bounds. `cause` is what a positive status means."""
    own = wired(node, windows)
    spans = [span for window in own.values() for span in window.spans]
    scope = sorted(symbols_in(*(span.start for span in spans)) - symbols_in(*(span.size for span in spans)))
    site = [
        "&__state->lingraph",
        cpp.string(node.describe()),
        f"lg::Cause::{cause}",
        cpp.string(",".join(scope)),
        cpp.braces(f"lg::Index({name})" for name in scope),
    ]
    lines = [f"const lg::Site {cpp.SITE}{cpp.braces(site)};"]
    for name, window in own.items():
        if tests := [f"lg::inside({', '.join(map(cpp.size, span))})" for span in window.spans if not span.is_inside()]:
            problem = cpp.string(f"the memlet [{window.edge.data.subset}] of {name} reaches outside its array")
            lines.append(f"if ({cpp.SITE}.require({' && '.join(tests)}, {problem}))")
    implied = [
        f"auto {cpp.pointer(name)} = {cpp.pointer(node.accumulators()[name])};" for name in windows if name not in own
    ]

    def pointers(names: tuple[str, ...]) -> dict[str, dace.pointer]:
        arrays = state.sdfg.arrays
        return {
            cpp.pointer(name): dace.pointer(arrays[own[name].edge.data.data].dtype) for name in names if name in own
        }

    code = "\n".join([*implied, *lines, call])
    tasklet = dace.nodes.Tasklet(
        cpp.identifier(node.name), pointers(node.inputs), pointers(node.outputs), code, dace.Language.CPP
    )
    rewire(node, {cpp.pointer(name): window for name, window in own.items()})
    return tasklet
