"""Expanding every library node of a graph."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Collection

import dace
from dace.frontend.python.parser import DaceProgram
from dace.transformation.helpers import get_parent_map

from lingraph.core.arguments import as_graph, check_choice
from lingraph.core.dace_seams import editing, narrow_gpu_views
from lingraph.core.errors import GraphError
from lingraph.core.operation import Operation
from lingraph.library_nodes.common.environments import LingraphCuda
from lingraph.library_nodes.expansion import IMPLEMENTATIONS
from lingraph.library_nodes.lowering.error_context import add_tasklet
from lingraph.library_nodes.lowering.spaces import ExecutionSpace, execution_space, is_in_kernel
from lingraph.transforms.lift.whole import Whole, lift_expanded
from lingraph.transforms.options import TARGETS, Options
from lingraph.transforms.planner.cost_model import CostModel
from lingraph.transforms.sdfg.adopt import GPU_IMPLEMENTATIONS, adopt
from lingraph.transforms.sdfg.bounds_checks import guard_bounds
from lingraph.transforms.sdfg.gpu.host_copies import new_start
from lingraph.transforms.sdfg.gpu.offload import GLOBAL, offload
from lingraph.transforms.sdfg.optimize import optimize
from lingraph.transforms.sdfg.overlapping_writes import serialise_overlapping_writes
from lingraph.transforms.sdfg.planning import operations, plan_the_rest
from lingraph.transforms.sdfg.privatize import privatize
from lingraph.transforms.sdfg.stop_early import stop_early
from lingraph.transforms.sdfg.streams import lower_stream_arrays
from lingraph.transforms.sdfg.symbol_arithmetic import use_python_arithmetic

CUDA = LingraphCuda.full_class_path()  # type: ignore[attr-defined]


def expand(sdfg: dace.SDFG | DaceProgram, target: str = "cpu", implementation: str | None = None) -> dace.SDFG:
    """A copy of `sdfg` with every library node replaced by its code for `target`, which is as for `compile`.

    `implementation` is for the nodes that have none set: "pure", "OpenBLAS", "MKL", "cuSolverDn" or "cuBLAS".
    """
    check_choice("target", target, TARGETS)
    check_choice("implementation", implementation, (None, *IMPLEMENTATIONS))
    return lower(as_graph(sdfg), Options(target, optimize=False), implementation)


def adopted(sdfg: dace.SDFG) -> dace.SDFG:
    """A validated copy, with lingraph's nodes in the place of DaCe's."""
    result = copy.deepcopy(sdfg)
    with editing(result):
        result.fill_scope_connectors()
        use_python_arithmetic(result)
        for node, state in library_nodes(result):
            if isinstance(adopted := adopt(node, state), Operation):
                adopted.validate(state.sdfg, state)
        with warnings.catch_warnings():  # a block's number is passed in for the errors of nodes yet to be expanded
            warnings.filterwarnings("ignore", r".* maps to unused symbol\(s\): \{'lg_block\w+'\}")
            result.validate()
    return result


def planned(sdfg: dace.SDFG, options: Options, always: bool = False) -> dace.SDFG:
    """An optimised copy whose nodes each have their configuration, and which then compiles as it is."""
    with editing(result := adopted(sdfg)):
        if options.target == "cuda" or not has_gpu_data(result):
            _optimize_and_plan(result, options, always)
    return result


def lower(sdfg: dace.SDFG, options: Options, implementation: str | None = None) -> dace.SDFG:
    """A copy that is ready for code generation: optimised, on its target, and with no library nodes left."""
    lower_in_place(result := adopted(sdfg), options, implementation)
    return result


def lower_in_place(sdfg: dace.SDFG, options: Options, implementation: str | None = None) -> None:
    """As `lower`, for a valid graph that has none of DaCe's nodes which lingraph adopts."""
    with editing(sdfg):
        is_lowered = any(CUDA in getattr(x, "environments", ()) for state in sdfg.states() for x in state.nodes())
        moves = options.target == "cuda" and not is_lowered
        if options.optimize and (moves or not has_gpu_data(sdfg)):
            _optimize_and_plan(sdfg, options)
        for node, _ in library_nodes(sdfg):
            if isinstance(node, Operation):
                node.implementation = node.implementation or implementation
        if moves:
            _expand_nodes(sdfg, lambda node: not isinstance(node, Operation), implementation, "pure")
        privatize(sdfg)
        serialise_overlapping_writes(sdfg)
        if moves:
            offload(sdfg)
        if uses_gpu(sdfg) and not is_lowered:
            _prepare_for_gpu(sdfg)
        guard_bounds(sdfg)
        _expand_nodes(sdfg, lambda node: True, implementation)
        lower_stream_arrays(sdfg)
        stop_early(sdfg)
        narrow_gpu_views(sdfg)


def _optimize_and_plan(sdfg: dace.SDFG, options: Options, always: bool = False) -> None:
    for node, _ in operations(sdfg):  # an earlier plan may be for another machine or target
        node.planned = {}
    # What is lifted gets lingraph's own kernels, which beat a map's on the GPU even if nothing else is gained.
    optimize(sdfg, options, always or options.target == "cuda")
    plan_the_rest(sdfg, CostModel(options.replace(target="cuda" if options.target == "cuda" else "cpu")))


def has_gpu_data(sdfg: dace.SDFG) -> bool:
    """Whether any array, in nested graphs too, is in GPU memory."""
    return any(array.storage in (GLOBAL, *dace.dtypes.GPU_STORAGES) for *_, array in sdfg.arrays_recursive())


def uses_gpu(sdfg: dace.SDFG) -> bool:
    """Whether any array is in GPU memory, or any node is planned or set to run there."""
    return (
        has_gpu_data(sdfg)
        or any(node.configuration.side == "gpu" for node, _ in operations(sdfg))
        or any((node.implementation or "").startswith(GPU_IMPLEMENTATIONS) for node, _ in library_nodes(sdfg))
    )


def _prepare_for_gpu(sdfg: dace.SDFG) -> None:
    add_tasklet(new_start(sdfg), "cuda", "").environments = {CUDA}
    # Only the thread that makes the call may use the GPU.
    for node, state in list(sdfg.all_nodes_recursive()):
        if isinstance(node, Operation):
            space = execution_space(node, state, node.windows(state), node.implementation or "auto")
            is_gpu_work = space is ExecutionSpace.GPU
        else:
            is_gpu_work = isinstance(node, dace.nodes.AccessNode) and node.desc(state).storage == GLOBAL
        if is_gpu_work and not is_in_kernel(state, node):
            scope = node, state
            while scope := get_parent_map(scope[1], scope[0]):
                scope[0].map.schedule = dace.ScheduleType.Sequential


def _expand_nodes(
    sdfg: dace.SDFG, wanted: Callable[[dace.nodes.LibraryNode], bool], default: str | None, foreign: str | None = None
) -> None:
    """Expands the `wanted` nodes. `foreign` is the implementation for other packages' nodes that have it."""
    while pending := [(node, state) for node, state in library_nodes(sdfg) if wanted(node)]:
        for node, state in pending:
            if wanted(adopted := adopt(node, state)):
                if not isinstance(adopted, Operation) and foreign in adopted.implementations:
                    adopted.implementation = foreign
                _expand_node(adopted, state, default)


def lift_whole(sdfg: dace.SDFG, wanted: Collection[str] = ()) -> Whole:
    """All of `sdfg` as a value graph. DaCe's nodes that have no counterpart here are first expanded into maps."""

    def is_open(node: dace.nodes.LibraryNode) -> bool:
        return type(node).__module__.startswith("dace.") and "pure" in node.implementations

    _expand_nodes(sdfg, is_open, None, "pure")
    return lift_expanded(sdfg, wanted)


def _expand_node(node: dace.nodes.LibraryNode, state: dace.SDFGState, default: str | None) -> None:
    if isinstance(node, dace.nodes.UnregisteredLibraryNode):
        raise GraphError(f"the class of node {node.name!r} could not be found when the graph was loaded")
    if not isinstance(node, Operation):
        # Left to its library's default, one of DaCe's nodes may ask for a system BLAS.
        unset = not (node.implementation or node.default_implementation) and type(node).__module__.startswith("dace.")
        node.expand(state, "pure" if unset and "pure" in node.implementations else None)
        return
    chosen = node.implementation or default or "auto"
    if chosen not in IMPLEMENTATIONS:
        raise GraphError(f"{node.describe()} has no implementation {chosen!r}, only {', '.join(IMPLEMENTATIONS)}")
    node.expand(state, chosen)


def library_nodes(sdfg: dace.SDFG) -> list[tuple[dace.nodes.LibraryNode, dace.SDFGState]]:
    """Every library node with its state, in nested graphs too."""
    return [(node, state) for node, state in sdfg.all_nodes_recursive() if isinstance(node, dace.nodes.LibraryNode)]
