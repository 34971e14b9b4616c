"""Recognises the rows of one array in a list, so that what a loop has appended is joined in a single step."""

from collections.abc import Sequence

from lingraph.core.layout import Layout
from lingraph.core.sizes import is_fixed
from lingraph.frontend.tracer import Tracer


def runs(parts: Sequence[Tracer]) -> list[Tracer]:
    """The parts, in as few stacks as can be views: each holds neighbours that lie evenly apart in one cell."""
    stacks, start = [], 0
    while start < len(parts):
        first, end, step = parts[start], start + 1, 0
        while end < len(parts) and _is_beside(first, parts[end]):
            gap = parts[end].layout.offset - parts[end - 1].layout.offset
            if not is_fixed(gap) or (end > start + 1 and gap != step):
                break
            end, step = end + 1, gap
        stacks.append(first.viewed(Layout.of_axes([(end - start, step), *first.layout.axes], first.layout.offset)))
        start = end
    return stacks


def _is_beside(a: Tracer, b: Tracer) -> bool:
    return a.cell is b.cell and a.shift is b.shift and a.layout.axes == b.layout.axes
