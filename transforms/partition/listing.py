"""A strategy as a table and as a drawing."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from lingraph.core.sizes import pieces
from lingraph.core.text import aligned, duration
from lingraph.transforms.partition.strategy import Strategy, Workers
from lingraph.transforms.planner import drawing
from lingraph.transforms.planner.summary import HEURISTIC, name_of


class Row(NamedTuple):
    """One step in the listing of a strategy."""

    name: str
    shape: str
    #: The number of blocks along each dimension that is cut.
    blocks: dict[str, int]
    computing: float
    combining: float
    moving: float
    #: The rows whose results it reads.
    sources: tuple[int, ...]

    @property
    def split(self) -> str:
        return ", ".join(f"{name} in {count}" for name, count in self.blocks.items()) or "whole"


@dataclass(frozen=True, repr=False)
class Listing(drawing.Drawable):
    """A strategy as a table for the user. All its times are predicted, and none is measured."""

    workers: Workers
    rows: list[Row]
    seconds: float
    first_axis_seconds: float
    is_exact: bool

    def __repr__(self) -> str:
        cells = [(x.name, x.shape, x.split, *(duration(t) if t else "" for t in x[3:6])) for x in self.rows]
        table = aligned([("step", "shape", "split", "computing", "combining", "moving"), *cells], 3)
        other = duration(self.first_axis_seconds) if self.first_axis_seconds < math.inf else "too much memory"
        head = f"On {self.workers.number} workers: {duration(self.seconds)} modelled; by the first axis only: {other}"
        return "\n  ".join([head, *table, *[HEURISTIC] * (not self.is_exact)])

    def _boxes(self) -> list[drawing.Box]:
        return [
            drawing.Box((x.name, x.shape, f"{x.split}: {duration(sum(x[3:6]))}"), x.sources, bool(x.blocks))
            for x in self.rows
        ]


def listing_of(strategy: Strategy) -> Listing:
    """A strategy as a table, with each step's blocks and costs."""
    number, rows = {split.space.step: i for i, split in enumerate(strategy.splits)}, []
    for split in strategy.splits:
        space, step = split.space, split.space.step
        blocks = {space.names[i]: pieces(space.extents[i], split.sizes[i]) for i in split.cut}
        sources = tuple(dict.fromkeys(number[x.base.step] for x in space.operands if x.base.step in number))
        shape = "×".join(map(str, step.outputs[0].shape)) or "scalar"
        rows.append(
            Row(name_of(step.operation), shape, blocks, split.computing, split.combining, split.moving, sources)
        )
    return Listing(strategy.workers, rows, strategy.seconds, strategy.first_axis_seconds, strategy.is_exact)
