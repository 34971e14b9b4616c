"""The call that runs a Reduce node."""

from lingraph.core.window import Window
from lingraph.library_nodes.common import cpp
from lingraph.library_nodes.lowering.reduction import folding
from lingraph.library_nodes.reduce import Reduce, is_ordered

PREBUILT = ("Sum", "Max", "Min")


def reduction_call(node: Reduce, windows: dict[str, Window]) -> str:
    """The C++ call for a Reduce node."""
    source, target = windows["_in"], windows["_out"]
    folded = node.folded_axes(source.type)
    kept = [axis for axis in range(len(source.shape)) if axis not in folded]
    loops = (
        cpp.axes(target.shape, [source.strides[axis] for axis in kept], target.strides),
        cpp.axes([source.shape[axis] for axis in folded], [source.strides[axis] for axis in folded], [0] * len(folded)),
    )
    dtype, element, operator, *values = folding(node, source.dtype, target.dtype)
    start = cpp.braces([*(value or "std::nullopt" for value in values), cpp.flag("accumulate", node.accumulate)])
    if node.kind == "custom":
        pointers = cpp.pointer("_in"), cpp.pointer("_out")
        return cpp.call(f"lg::reduction::reduce_in_order<{element}>", cpp.CONTEXT, *pointers, *loops, start, operator)
    arguments = cpp.CONTEXT, cpp.elements("_in"), cpp.elements("_out"), *loops, start
    if is_ordered(node.kind, dtype):
        return cpp.call(f"lg::reduction::reduce_in_order<{element}>", *arguments, f"lg::reduction::{operator}{{}}")
    if operator in PREBUILT and source.dtype == target.dtype == dtype:
        return cpp.call(f"{cpp.primitives(dtype)}::reduce", f"lg::reduction::Common::{operator}", *arguments)
    return cpp.call(f"lg::reduction::reduce<lg::reduction::{operator}, {element}>", *arguments)
