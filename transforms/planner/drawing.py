"""Boxes and arrows, as DOT for Graphviz and as SVG that needs no other program."""

from __future__ import annotations

import abc
import html
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

#: For plain boxes and for marked ones.
FILLS = "#e3edf7", "#d9f0d3"
#: In pixels.
LETTER, LINE, GAP = 7.3, 16, 28

SVG = '<svg xmlns="http://www.w3.org/2000/svg" width="{0:.0f}" height="{1:.0f}" viewBox="{2:.0f} -4 {0:.0f} {1:.0f}">'
TIP = '<marker id="tip" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="7" markerHeight="7" orient="auto">'
TIP += '<path d="M0 0L8 4L0 8z" fill="#555" /></marker>'
ARROW = '<path d="{}" fill="none" stroke="#555" marker-end="url(#tip)" />'
RECTANGLE = '<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}" rx="6" fill="{}" stroke="#555" />'
TEXT = '<text x="{:.1f}" y="{:.1f}" text-anchor="middle" font-family="monospace" font-size="12">{}</text>'


class Box(NamedTuple):
    """One step in a drawing of a plan."""

    lines: tuple[str, ...]
    #: The earlier boxes that point to it.
    sources: tuple[int, ...]
    is_marked: bool


class Drawable(abc.ABC):
    """A plan that can be drawn as Graphviz text or as SVG."""

    @abc.abstractmethod
    def _boxes(self) -> list[Box]: ...

    def to_dot(self) -> str:
        """The plan as a graph in Graphviz's language."""
        lines = ["digraph plan {", '  node [shape=box, style="rounded,filled", fontname=monospace];']
        for number, box in enumerate(self._boxes()):
            texts = (_printable(x).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for x in box.lines)
            label = "\\n".join(texts)
            lines.append(f'  n{number} [label="{label}", fillcolor="{FILLS[box.is_marked]}"];')
            lines += (f"  n{source} -> n{number};" for source in box.sources)
        return "\n".join([*lines, "}", ""])

    def to_svg(self) -> str:
        """The plan as an SVG image, which needs no Graphviz."""
        boxes = self._boxes()
        widths = [LETTER * max(map(len, box.lines)) + LINE for box in boxes]
        height = LINE * (max((len(box.lines) for box in boxes), default=0) + 0.6)
        places = _places(boxes, widths, height)
        half = max((abs(x) + width / 2 for (x, _), width in zip(places, widths, strict=True)), default=0) + 3 * GAP
        size = 2 * half, max((y for _, y in places), default=0) + height + 8
        parts = [SVG.format(*size, -half), TIP]
        for box, (x, y) in zip(boxes, places, strict=True):
            for source in box.sources:
                from_x, from_y = places[source][0], places[source][1] + height
                # An arrow that passes rows of boxes swings out beside them.
                swing = 0 if y - from_y < 2 * GAP else (half if from_x + x >= 0 else -half) * 1.1 - (from_x + x) / 2
                points = from_x, from_y, from_x + swing, from_y + GAP / 2, x + swing, y - GAP / 2, x, y
                parts.append(ARROW.format("M{:.0f} {:.0f}C{:.0f} {:.0f} {:.0f} {:.0f} {:.0f} {:.0f}".format(*points)))
        for box, (x, y), width in zip(boxes, places, widths, strict=True):
            parts.append(RECTANGLE.format(x - width / 2, y, width, height, FILLS[box.is_marked]))
            for number, line in enumerate(box.lines, 1):
                parts.append(TEXT.format(x, y + LINE * number, html.escape(_printable(line), quote=False)))
        return "".join([*parts, "</svg>"])

    _repr_svg_ = to_svg


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _places(boxes: Sequence[Box], widths: Sequence[float], height: float) -> list[tuple[float, float]]:
    """The middle of each box's top edge. A box goes in the row below its last source, in the order of its sources."""
    depths: list[int] = []
    rows = defaultdict(list)
    for number, box in enumerate(boxes):
        depths.append(1 + max((depths[source] for source in box.sources), default=-1))
        rows[depths[-1]].append(number)
    places = [(0.0, 0.0)] * len(boxes)
    for depth, row in sorted(rows.items()):
        left = -sum(widths[number] + GAP for number in row) / 2
        for number in sorted(
            row, key=lambda i: sum(places[s][0] for s in boxes[i].sources) / max(len(boxes[i].sources), 1)
        ):
            places[number] = left + (widths[number] + GAP) / 2, depth * (height + GAP)
            left += widths[number] + GAP
    return places
