"""Boxes and arrows, as DOT for Graphviz and as SVG that needs no other program."""

from __future__ import annotations

import abc
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple
from xml.etree import ElementTree

#: For plain boxes and for marked ones.
FILLS = "#e3edf7", "#d9f0d3"
#: In pixels.
LETTER, LINE, GAP = 7.3, 16, 28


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
        return as_dot(self._boxes())

    def to_svg(self) -> str:
        """The plan as an SVG image, which needs no Graphviz."""
        return as_svg(self._boxes())

    _repr_svg_ = to_svg


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def as_dot(boxes: Sequence[Box]) -> str:
    """The boxes as a graph in Graphviz's language."""
    lines = ["digraph plan {", '  node [shape=box, style="rounded,filled", fontname=monospace];']
    for number, box in enumerate(boxes):
        texts = (_printable(x).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for x in box.lines)
        label = "\\n".join(texts)
        lines.append(f'  n{number} [label="{label}", fillcolor="{FILLS[box.is_marked]}"];')
        lines += (f"  n{source} -> n{number};" for source in box.sources)
    return "\n".join([*lines, "}", ""])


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


def as_svg(boxes: Sequence[Box]) -> str:
    """The boxes as an SVG image, laid out without Graphviz."""
    widths = [LETTER * max(map(len, box.lines)) + LINE for box in boxes]
    height = LINE * (max((len(box.lines) for box in boxes), default=0) + 0.6)
    places = _places(boxes, widths, height)
    half = max((abs(x) + width / 2 for (x, _), width in zip(places, widths, strict=True)), default=0) + 3 * GAP
    size = 2 * half, max((y for _, y in places), default=0) + height + 8
    root = ElementTree.Element("svg", xmlns="http://www.w3.org/2000/svg")

    def add(parent: ElementTree.Element, tag: str, **attributes: Any) -> ElementTree.Element:
        spelled = {
            name.replace("_", "-"): f"{x:.1f}" if isinstance(x, float) else str(x) for name, x in attributes.items()
        }
        return ElementTree.SubElement(parent, tag, spelled)

    root.attrib |= {
        "width": f"{size[0]:.0f}",
        "height": f"{size[1]:.0f}",
        "viewBox": f"{-half:.0f} -4 {size[0]:.0f} {size[1]:.0f}",
    }
    add(
        add(root, "marker", id="tip", viewBox="0 0 8 8", refX=8, refY=4, markerWidth=7, markerHeight=7, orient="auto"),
        "path",
        d="M0 0L8 4L0 8z",
        fill="#555",
    )
    for box, (x, y) in zip(boxes, places, strict=True):
        for source in box.sources:
            from_x, from_y = places[source][0], places[source][1] + height
            # An arrow that passes rows of boxes swings out beside them.
            swing = 0 if y - from_y < 2 * GAP else (half if from_x + x >= 0 else -half) * 1.1 - (from_x + x) / 2
            points = from_x, from_y, from_x + swing, from_y + GAP / 2, x + swing, y - GAP / 2, x, y
            curve = "M{:.0f} {:.0f}C{:.0f} {:.0f} {:.0f} {:.0f} {:.0f} {:.0f}".format(*points)
            add(root, "path", d=curve, fill="none", stroke="#555", marker_end="url(#tip)")
    for box, (x, y), width in zip(boxes, places, widths, strict=True):
        add(
            root,
            "rect",
            x=x - width / 2,
            y=y,
            width=width,
            height=height,
            rx=6,
            fill=FILLS[box.is_marked],
            stroke="#555",
        )
        for number, line in enumerate(box.lines, 1):
            add(
                root, "text", x=x, y=y + LINE * number, text_anchor="middle", font_family="monospace", font_size=12
            ).text = _printable(line)
    return ElementTree.tostring(root, "unicode")
