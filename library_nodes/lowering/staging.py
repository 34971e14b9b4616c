"""Temporaries around a node whose kernel can't use its memlets directly."""

from __future__ import annotations

import dace

from lingraph.core.errors import GraphError
from lingraph.core.matrix_operation import MatrixOperation
from lingraph.core.operation import Operation
from lingraph.core.values import ArrayType
from lingraph.core.window import Window
from lingraph.library_nodes.lowering.error_context import bounds_test, guard
from lingraph.library_nodes.lowering.gpu_maps import spread_over_threads
from lingraph.library_nodes.lowering.nest import Nest
from lingraph.library_nodes.lowering.request import Request
from lingraph.library_nodes.lowering.spaces import ExecutionSpace, is_on_gpu
from lingraph.library_nodes.lowering.wiring import is_observed, overlap, wired
from lingraph.library_nodes.transpose import Transpose


def in_the_way(node: Operation, state: dace.SDFGState, windows: dict[str, Window]) -> list[str]:
    """The inputs that the node might overwrite before it has read them."""
    own = wired(node, windows)

    def clashes(read: str, written: str) -> bool:
        harmless = ("none", "exact") if node.may_overwrite(written, read) else ("none",)
        return own[written].edge.data.wcr is None and overlap(state, own[read], own[written]) not in harmless

    return [
        read for read in node.inputs if read in own and any(clashes(read, name) for name in node.outputs if name in own)
    ]


def combined(node: Operation, windows: dict[str, Window]) -> list[str]:
    """The outputs that have write-conflict resolution."""
    return [name for name in node.outputs if name in windows and windows[name].edge.data.wcr is not None]


def staged(request: Request, inputs: list[str]) -> dace.nodes.NestedSDFG:
    """Copies `inputs` before the node runs, and combines its outputs with their arrays afterwards."""
    node, state, windows, implementation, space, _ = request
    nest, outputs = Nest(request), combined(node, windows)
    if outputs and (node.reads_output() or len(nest.windows) < len(windows)):
        raise GraphError(f"{node.describe()} adds to {outputs[0]}, so that memlet can't also have a wcr")
    arrays = {name: f"staged{name}" if name in inputs + outputs else name for name in nest.windows}
    for name in inputs + outputs:
        memory = ExecutionSpace.GPU if is_on_gpu(state, windows[name]) else ExecutionSpace.CPU
        near = space if space is ExecutionSpace.THREAD else memory
        nest.add_temporary(arrays[name], type_ := _stored_type(windows[name]), space=near)
        if name in inputs:
            _copy(nest, name, arrays[name], type_)
    nest.run(node, arrays, implementation)
    for name in outputs:
        _combine(nest, arrays[name], name, windows[name])
    return nest.close()


def misplaced(node: Operation, state: dace.SDFGState, windows: dict[str, Window], space: ExecutionSpace) -> list[str]:
    """The operands that are in another execution space's memory, but for scalars that a kernel takes by value."""

    def is_by_value(name: str) -> bool:
        is_scalar = isinstance(state.sdfg.arrays[windows[name].edge.data.data], dace.data.Scalar)
        return (
            space is ExecutionSpace.GPU and is_scalar and name in node.inputs and not isinstance(node, MatrixOperation)
        )

    own, on_gpu = wired(node, windows) if space is not ExecutionSpace.THREAD else {}, space is ExecutionSpace.GPU
    return [name for name, window in own.items() if is_on_gpu(state, window) != on_gpu and not is_by_value(name)]


def moved(request: Request, names: list[str]) -> dace.nodes.NestedSDFG:
    """Brings operands over to the node's space and back, packed so that each is one transfer."""
    node, state, windows, implementation, space, _ = request
    nest, far = Nest(request), ExecutionSpace.CPU if space is ExecutionSpace.GPU else ExecutionSpace.GPU
    arrays = {name: f"moved{name}" if name in names else name for name in nest.windows}
    if "_res" in arrays and not is_observed(state, windows["_res"]):
        del arrays["_res"]  # a copy of it would count as reading it
    types = {name: _stored_type(windows[name]) for name in names if name in arrays}
    for name, type_ in types.items():
        nest.add_temporary(arrays[name], type_)
        nest.add_temporary(f"packed{name}", type_, space=far)
        if name in node.inputs or node.reads_output() or len(nest.windows) < len(windows):
            _copy(nest, name, f"packed{name}", type_)
            nest.transfer(f"packed{name}", arrays[name])
    nest.run(node, arrays, implementation)
    for name in (name for name in types if name in node.outputs):
        nest.transfer(arrays[name], f"packed{name}")
        _copy(nest, f"packed{name}", name, types[name])
    return nest.close()


def _stored_type(window: Window) -> ArrayType:
    """The type of a window's temporary copy: the shape that the node reads, unless that is a broadcast."""
    whole = tuple(span.extent for span in window.spans)
    return ArrayType(window.shape if window.reshaped(whole) else whole, window.dtype)


def _copy(nest: Nest, source: str, target: str, type_: ArrayType) -> None:
    nest.run(Transpose("copy", axes=range(type_.ndim)), {"_inp": source, "_out": target}, "pure")


def _combine(nest: Nest, source: str, target: str, window: Window) -> None:
    indices = [dace.symbol(f"_lg_i{axis}", dace.int64) for axis in range(len(window.spans))]
    subset = window.edge.data.subset
    positions = [start + i * step for i, (start, _, step) in zip(indices, subset.ndrange(), strict=True)]
    long = (i for i, span in zip(indices, window.spans, strict=True) if span.extent != 1)

    def element(name: str, at: list[object], wcr: str | None = None) -> dace.Memlet:
        return dace.Memlet(data=nest.memlets[name].data, subset=dace.subsets.Range([(i, i, 1) for i in at]), wcr=wcr)

    state = nest.add_state()
    _, entry, leave = state.add_mapped_tasklet(
        "combine",
        {i.name: dace.subsets.Range([(0, span.extent - 1, 1)]) for i, span in zip(indices, window.spans, strict=True)},
        {"_lg_value": element(source, [0 if extent == 1 else next(long) for extent in window.shape or (1,)])},
        "_lg_result = _lg_value",
        {"_lg_result": element(target, positions, window.edge.data.wcr)},
        schedule=dace.ScheduleType.Sequential,
        external_edges=True,
    )
    if nest.space is not ExecutionSpace.THREAD and is_on_gpu(nest.outer, window):
        spread_over_threads(state, entry)
        for edge in state.memlet_path(state.in_edges(leave)[0]):
            edge.data.wcr_nonatomic = True
    if test := bounds_test(window.spans, f"the memlet [{subset}] of {target}"):
        guard(state, nest.node.describe(), [test])
