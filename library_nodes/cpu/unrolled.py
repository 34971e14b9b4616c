"""The code of an Unrolled node, with the entries of its batch in vector lanes."""

import math
from collections.abc import Sequence

import numpy as np

from lingraph.core.window import Window
from lingraph.library_nodes.common import cpp
from lingraph.library_nodes.lowering.formulas import (
    INDICES,
    adjacent_elements,
    batch_loops,
    batch_strides,
    unrolled_statements,
)
from lingraph.library_nodes.scalar import formula
from lingraph.library_nodes.unrolled import Unrolled


def unrolled_call(node: Unrolled, windows: dict[str, Window]) -> str:
    """Copies the elements of some entries into lanes, runs the formula across those, and copies the results back."""
    loops, rank = batch_loops(node, windows), len(node.batch)
    if math.prod(node.domain) == 1:
        return _block(unrolled_statements(node, windows, loops, {}))
    before, after, copies = list[str](), list[str](), dict[tuple[str, int], str]()
    for number, (name, positions, offset) in enumerate(adjacent_elements(node, windows)):
        lanes, strides = f"_lg_lanes{number}", batch_strides(windows[name], rank)
        along = zip(loops.shape[loops.stretches[2]], strides[loops.stretches[2]], strict=True)
        stride = next((stride for extent, stride in [*along][::-1] if extent != 1), 0)
        if stride == 0 and name in node.inputs:
            continue
        before.append(f"{cpp.element_type(windows[name].dtype)} {lanes}[{len(positions)}][_lg_group.lanes];")
        first = f"{cpp.elements(name)} + ({loops.offset(strides)} + {cpp.size(offset)})"
        method, lines = ("load", before) if name in node.inputs else ("store", after)
        lines.append(cpp.call(f"_lg_group.template {method}<{len(positions)}>", lanes, first, cpp.size(stride)))
        copies |= {(name, position): f"{lanes}[{k}][_lg_lane]" for k, position in enumerate(positions)}
    across = "#pragma omp simd", "for (int _lg_lane = 0; _lg_lane < _lg_group.lanes; ++_lg_lane)"
    body = _block([*before, *across, _block(unrolled_statements(node, windows, loops, copies)), *after])
    widest = np.result_type(np.float32, *(line.dtype for line in node.lines if line.dtype.kind == "f"))
    parameters = ", ".join([*(f"lg::Index {index}" for index in INDICES), "const auto _lg_group"])
    function, cost = f"[=]({parameters}) LG_INLINE_LAMBDA {body}", f"{formula.cost(node.lines):.1f}"
    return cpp.call(f"lg::each_group<{cpp.element_type(widest)}>", cpp.CONTEXT, *loops.extents(), cost, function)


def _block(lines: Sequence[str]) -> str:
    return "{" + "".join(f"\n    {line}" for line in lines) + "\n}"
