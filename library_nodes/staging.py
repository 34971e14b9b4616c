"""Temporaries around a node whose kernel can't use its memlets directly."""

from __future__ import annotations

import copy

import dace

from lingraph.core.errors import GraphError
from lingraph.core.operation import Operation
from lingraph.core.values import ArrayType
from lingraph.core.window import Window
from lingraph.library_nodes.cpu.site import bounds_test, guard
from lingraph.library_nodes.nest import Nest
from lingraph.library_nodes.wiring import overlap, wired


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


def staged(
    node: Operation, state: dace.SDFGState, windows: dict[str, Window], inputs: list[str], implementation: str
) -> dace.nodes.NestedSDFG:
    """Copies `inputs` before the node runs, and combines its outputs with their arrays afterwards."""
    from lingraph.library_nodes.transpose import Transpose  # noqa: PLC0415 - itself expanded through this module

    nest, outputs = Nest(node, state, windows), combined(node, windows)
    if outputs and (node.reads_output() or len(nest.windows) < len(windows)):
        raise GraphError(f"{node.describe()} adds to {outputs[0]}, so that memlet can't also have a wcr")
    arrays = {name: f"staged{name}" if name in inputs + outputs else name for name in nest.windows}
    for name in inputs + outputs:
        window = windows[name]
        # In the shape that the node reads it, unless that stretches it.
        whole = tuple(span.extent for span in window.spans)
        shape = window.shape if window.reshaped(whole) else whole
        nest.add_temporary(arrays[name], ArrayType(shape, window.dtype))
        if name in inputs:
            nest.run(Transpose("copy", axes=range(len(shape))), {"_inp": name, "_out": arrays[name]}, "pure")
    nest.run(copy.deepcopy(node), arrays, implementation)
    for name in outputs:
        _combine(nest, arrays[name], name, windows[name])
    return nest.close()


def _combine(nest: Nest, source: str, target: str, window: Window) -> None:
    indices = [dace.symbol(f"_lg_i{axis}", dace.int64) for axis in range(len(window.spans))]
    subset = window.edge.data.subset
    positions = [start + i * step for i, (start, _, step) in zip(indices, subset.ndrange(), strict=True)]
    long = (i for i, span in zip(indices, window.spans, strict=True) if span.extent != 1)

    def element(name: str, at: list[object], wcr: str | None = None) -> dace.Memlet:
        return dace.Memlet(data=nest.memlets[name].data, subset=dace.subsets.Range([(i, i, 1) for i in at]), wcr=wcr)

    state = nest.add_state()
    state.add_mapped_tasklet(
        "combine",
        {i.name: dace.subsets.Range([(0, span.extent - 1, 1)]) for i, span in zip(indices, window.spans, strict=True)},
        {"_lg_value": element(source, [0 if extent == 1 else next(long) for extent in window.shape or (1,)])},
        "_lg_result = _lg_value",
        {"_lg_result": element(target, positions, window.edge.data.wcr)},
        schedule=dace.ScheduleType.Sequential,
        external_edges=True,
    )
    if test := bounds_test(window.spans, f"the memlet [{subset}] of {target}"):
        guard(state, nest.node.describe(), [test])
