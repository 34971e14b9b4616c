"""Finds which parts of an array a loop or branch writes, and whether the trips of a loop keep to parts of their own."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from lingraph.core.layout import Layout
from lingraph.core.sizes import Size, difference, is_fixed, nominal, symbols_in, tidy

#: NumPy gives up on telling whether two views overlap after this many candidates.
PATIENCE = 100_000
#: Stands for a symbolic number of trips. Views that don't meet in so many meet in no fewer.
LONGEST = 2**32


class Trips(NamedTuple):
    """The values that a counter takes. A branch or a While has no counter."""

    counter: str = ""
    first: Size = 0
    length: Size = 1

    def line(self, expression: Size) -> tuple[Size, Size] | None:
        """Its value on the first trip and what each trip adds, or None if that isn't constant."""
        symbol = next((x for x in getattr(expression, "free_symbols", ()) if x.name == self.counter), None)
        if symbol is None:
            return expression, 0
        slope = tidy(tidy(expression).coeff(symbol))
        is_straight = self.counter not in symbols_in(slope, tidy(expression - slope * symbol))
        return (tidy(expression.subs(symbol, self.first)), slope) if is_straight else None

    def stacked(self, layout: Layout) -> Layout | None:
        """The views of all the trips, along a new first axis."""
        if self.counter in symbols_in(*layout.shape, *layout.strides) or not (line := self.line(layout.offset)):
            return None
        return Layout.of_axes([(self.length, line[1]), *layout.axes], line[0])

    def moves(self, layout: Layout) -> bool:
        return self.counter in symbols_in(layout.offset)


def footprints(read: Collection[Layout], written: Sequence[Layout], trips: Trips, size: Size) -> dict[Layout, Layout]:
    """For each view that may meet a write, a part of the array that holds it. Empty if there are no such parts.

    No two parts overlap. Each is the same on every trip, or else no two trips share any of it.
    """
    layouts = [*dict.fromkeys([*written, *read])]
    stacks = {layout: stack for layout in layouts if (stack := trips.stacked(layout))}
    gaps = (difference(a.offset, b.offset) for a, b in itertools.pairwise(stacks.values()))
    if len(stacks) < len(layouts) or not is_fixed(*gaps):
        return {}
    is_private = all(stacks[x].is_apart or not trips.moves(x) for x in written)
    if not is_fixed(*(n for x in stacks.values() for n in (*x.shape[1:], *x.strides))):
        return {layouts[0]: layouts[0]} if is_private and len(layouts) == 1 else {}
    if is_private and not any(a != b and _may_overlap(stacks[a], stacks[b]) for a in set(written) for b in layouts):
        return {layout: layout for layout in written}
    slope, *others = {stack.strides[0] for stack in stacks.values()}
    if not others and (row := _hull(layouts)).size <= abs(slope):
        return dict.fromkeys(layouts, row)
    if not is_fixed(trips.length):
        return {}
    hull = _hull([*stacks.values()])
    return dict.fromkeys(layouts, hull) if 2 * hull.size <= nominal(size) else {}


def _hull(layouts: Sequence[Layout]) -> Layout:
    """The shortest stretch of memory that holds the views, whose offsets differ by constants."""
    origin = layouts[0].offset
    low, high = (
        pick(difference(x.offset, origin) + sum(pick(0, (n - 1) * stride) for n, stride in x.axes) for x in layouts)
        for pick in (min, max)
    )
    return Layout.dense((high - low + 1,), origin + low)


def _may_overlap(a: Layout, b: Layout) -> bool:
    # NumPy only computes with the addresses, so one byte can stand for the array.
    byte, gap = np.empty(1, np.uint8), difference(b.offset, a.offset)
    first, second = ([n if is_fixed(n) else LONGEST for n in x.shape] for x in (a, b))
    views = as_strided(byte, first, a.strides), as_strided(byte, (2, *second), (gap, *b.strides))[1]
    try:
        return np.shares_memory(*views, max_work=PATIENCE)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
