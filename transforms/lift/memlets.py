"""The elements that the memlets of one state reach, through any views."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import dace
from dace.sdfg.utils import get_view_edge

from lingraph.core.layout import Layout
from lingraph.core.operation import Operation
from lingraph.core.sizes import Size, same_shape
from lingraph.core.values import ArrayType, Value
from lingraph.core.window import Span, spans_of
from lingraph.library_nodes.elementwise import cast, evaluate
from lingraph.library_nodes.reduce import COMBINERS, kind_of
from lingraph.transforms.lift.frame import Counter, Frame, Slot, dtype_of, require


class Access(NamedTuple):
    """The part of an array that a memlet selects."""

    slot: Slot
    type: ArrayType
    layout: Layout


@dataclass(frozen=True)
class Memlets:
    """Lifts the memlets of one state."""

    frame: Frame
    state: dace.SDFGState

    def access(self, node: Any, subset: Any, counters: Mapping[str, Counter] | None = None, owner: str = "") -> Access:
        """The elements that a subset of an access node's array, or of its view, selects."""
        frame = self.frame
        require(isinstance(node, dace.nodes.AccessNode) and type(subset) is dace.subsets.Range, "a memlet")
        require(all(tile == 1 for tile in subset.tile_sizes), "a tiled memlet")
        array = node.desc(frame.sdfg)
        spans = [Span(*frame.shape(span)) for span in spans_of(frame.sdfg, node.data, subset)]
        for span, (_, limit, _) in zip(spans, subset.ndrange(), strict=True):
            where = f"{owner}the memlet {node.data}[{subset}]"
            frame.check_inside(span, frame.size(limit), {**frame.counters, **(counters or {})}, where)
        if isinstance(array, dace.data.ArrayView):
            edge = get_view_edge(self.state, node)
            require(edge is not None and edge.data.wcr is None, "a view")
            base, subset = end_of_copy(edge, self.state, edge.dst is node)
            slot, type_, whole = self.access(base, subset)
            fits = same_shape((whole.size,), (Layout.dense(frame.shape(array.shape)).size,))
            require((fits or frame.doubts) and dtype_of(array.dtype) == type_.dtype, "a view that reinterprets")
            if frame.doubts and not fits:
                frame.doubts.unproven = True
            offset = whole.offset
        else:
            slot, type_, offset = frame.slot(node.data), frame.type_of(node.data), 0
        pairs = list(zip(spans, frame.shape(array.strides), strict=True))
        offset += sum(span.start * stride for span, stride in pairs)
        return Access(
            slot, type_, Layout.of_axes(((span.extent, stride * span.step) for span, stride in pairs), offset)
        )

    def at_edge(self, edge: Any, reads: bool, counters: Mapping[str, Counter] | None = None) -> Access:
        require(not edge.data.dynamic or reads or self.frame.doubts, "a write that may not happen")
        path = self.state.memlet_path(edge)
        node = path[0].src if reads else path[-1].dst
        require(getattr(node, "data", None) == edge.data.data, "a memlet of another array")
        user = edge.dst if reads else edge.src
        return self.access(
            node, edge.data.subset, counters, f"{user.describe()}: " if isinstance(user, Operation) else ""
        )

    def conflict(self, wcr: str, access: Access) -> str:
        """The kind of a write-conflict resolution. Only a sum is lifted, since DaCe's max and min lose NaN.

        Where the whole graph must be lifted, so are products, max and min.
        """
        kinds = ("sum", "product", "max", "min") if self.frame.doubts else ("sum",)
        require(kind_of(wcr) in kinds and access.type.dtype.kind != "b", f"the write conflict {wcr}")
        return kind_of(wcr)

    def write(self, access: Access, value: Value, wcr: str | None) -> None:
        if wcr:
            old, dtype = self.frame.memory.read(*access), access.type.dtype
            value = evaluate(COMBINERS[self.conflict(wcr, access)], dtype, old, cast(value, dtype))
        self.frame.memory.write(*access, value)


def end_of_copy(edge: Any, state: dace.SDFGState, source: bool) -> tuple[Any, Any]:
    """One end of a copy, and its subset. One that the memlet leaves out is the whole array."""
    path = state.memlet_path(edge)
    node = path[0].src if source else path[-1].dst
    require(isinstance(node, dace.nodes.AccessNode), "a view of something that is no array")
    if len(path) > 1:  # through a map, a memlet's own subset is that of the array that it names
        subset = edge.data.subset if edge.data.data == node.data else edge.data.other_subset
    else:
        subset = edge.data.get_src_subset(edge, state) if source else edge.data.get_dst_subset(edge, state)
    return node, subset or dace.subsets.Range.from_array(node.desc(state.sdfg))


def reshaped(access: Access, shape: tuple[Size, ...]) -> Access:
    """The access with axes of extent 1 added or dropped to give `shape`. Any other change raises NotLiftable."""
    long = [axis for axis in access.layout.axes if axis[0] != 1]
    require(
        same_shape(tuple(extent for extent, _ in long), tuple(extent for extent in shape if extent != 1)), "a reshaping"
    )
    strides = (stride for _, stride in long)
    return access._replace(
        layout=Layout(shape, tuple(0 if extent == 1 else next(strides) for extent in shape), access.layout.offset)
    )
