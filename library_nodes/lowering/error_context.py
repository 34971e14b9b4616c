"""Declares the lg::ErrorContext that names a node in errors, and writes the run-time checks on its memlets."""

from collections.abc import Iterable, Iterator

import dace
from dace.sdfg.state import LoopRegion

from lingraph.core.sizes import is_fixed
from lingraph.core.window import Span
from lingraph.library_nodes.common import cpp
from lingraph.library_nodes.common.environments import LingraphKernels
from lingraph.library_nodes.lowering.spaces import is_in_kernel


def scope_variables(state: dace.SDFGState, node: dace.nodes.Node | None) -> list[str]:
    """The variables of the maps and loops around a node that it can see, outermost first."""
    names: list[str] = []
    while node and (node := state.entry_node(node)):
        names[:0] = node.map.params if isinstance(node, dace.nodes.MapEntry) else []
    region = state.parent_graph
    while region is not state.sdfg:
        names[:0] = [region.loop_variable] if isinstance(region, LoopRegion) and region.loop_variable else []
        region = region.parent_graph
    if nested := state.sdfg.parent_nsdfg_node:
        outer = scope_variables(state.sdfg.parent, nested)
        names[:0] = [
            name for name in outer if str(nested.symbol_mapping.get(name)) == name and name in state.sdfg.symbols
        ]
    # Failures are ordered by these, and a block of a batch counts as the start of its index.
    shown = (name for name in dict.fromkeys(names) if not name.startswith("_lg_"))
    return sorted(shown, key=lambda name: name.startswith("lg_block"))


def declaration(origin: str, cause: str, variables: list[str], in_kernel: bool = False) -> str:
    """The C++ that declares the error context: the node's origin, its kind of failure and the loop variables."""
    values = cpp.braces(f"lg::Index({name})" for name in variables)
    fields = cpp.string(origin), f"lg::Cause::{cause}", cpp.string(",".join(variables)), values
    if in_kernel:
        return f"const lg::cuda::ErrorContext {cpp.CONTEXT}{cpp.braces(fields)};"
    return f"const lg::ErrorContext {cpp.CONTEXT}{cpp.braces(['&__state->lingraph', *fields])};"


def bounds_test(spans: Iterable[Span], what: str) -> str | None:
    """A C++ test that fails the call if a span leaves its array, or None if no span can."""
    tests = list(_tests(spans))
    problem = cpp.string(f"{what} reaches outside its array")
    return f"{cpp.CONTEXT}.require({' && '.join(tests)}, {problem})" if tests else None


def _tests(spans: Iterable[Span]) -> Iterator[str]:
    for span in spans:
        if not is_fixed(span.step):  # the extent is divided by it
            yield f"{cpp.size(span.step)} > 0"
        if not span.is_inside():
            yield f"lg::inside({', '.join(map(cpp.size, span))})"


def add_tasklet(state: dace.SDFGState, label: str, code: str, outputs: Iterable[str] = ()) -> dace.nodes.Tasklet:
    """Adds a C++ tasklet that has access to the program's record of a failure."""
    tasklet = state.add_tasklet(label, {}, dict.fromkeys(outputs), code, dace.Language.CPP, side_effects=True)
    tasklet.environments = {LingraphKernels.full_class_path()}  # type: ignore[attr-defined]
    return tasklet


def guard(state: dace.SDFGState, origin: str, tests: list[str]) -> None:
    """Runs the C++ `tests` before a state.

    Inside a map, where a failure can't unwind, it returns from the nested graph.
    """
    before = state.parent_graph.add_state_before(state, is_start_block=state is state.parent_graph.start_block)
    context = declaration(origin, "none", scope_variables(state, None), is_in_kernel(state, None))
    add_tasklet(before, "guard", f"{context}\nif (!({' && '.join(tests)})) return;")
