"""Stops a call soon after a node fails inside a map."""

from __future__ import annotations

import dace

from lingraph.library_nodes.cpu.environments import LingraphKernels

STOP = 'lg::Site{&__state->lingraph, "", lg::Cause::none, "", {}}.stop_if_failed();'


def stop_after_maps(sdfg: dace.SDFG) -> None:
    """A node can't abandon the call from a parallel map, and a loop around it might wait for ever on NaN."""
    for state in sdfg.states():
        scope = state.scope_dict()
        for node in state.nodes():
            if isinstance(node, dace.nodes.NestedSDFG) and scope[node] is None:
                stop_after_maps(node.sdfg)
        if any(scope[node] and _runs_a_kernel(node) for node in state.nodes()):
            tasklet = state.add_tasklet("stop_if_failed", {}, {}, STOP, dace.Language.CPP, side_effects=True)
            tasklet.environments = {LingraphKernels.full_class_path()}  # type: ignore[attr-defined]


def _runs_a_kernel(node: dace.nodes.Node) -> bool:
    if isinstance(node, dace.nodes.NestedSDFG):
        return any(_runs_a_kernel(inner) for state in node.sdfg.states() for inner in state.nodes())
    return any(name.startswith(LingraphKernels.__module__) for name in getattr(node, "environments", ()))
